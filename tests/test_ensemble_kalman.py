"""The ensemble Kalman filter: exact where it can be, and as good as the published tunings on Lorenz's models."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from problems import KALMAN, UNSCENTED, rows, walk
from reference import random_linear
from scipy import stats
from test_linear import HARD, SIZES, assert_exact, in_fractions

import seqbayes as sb
from seqbayes.demo import ferries

EnKF = sb.EnsembleKalmanFilter
RING = sb.Localization({"site": 7.28}, period={"site": 40})
both_updates = pytest.mark.parametrize("update", ["transform", "stochastic"])

# Each with the inflation and the error that DAPPER publishes for it.
PUBLISHED = {
    "stochastic": (EnKF(40, "stochastic"), 1.06, 0.22),
    "transform": (EnKF(24), 1.013, 0.18),
    "local": (EnKF(7, localization=RING), 1.04, 0.22),
}


@cache
def weather(seed, cycles):
    return sb.simulate(sb.models.lorenz96(), 0.05 * np.arange(cycles), rng=seed)


def lorenz96_error(method, seed, cycles, model=None):
    truth, data = weather(seed, cycles)
    result = sb.run(model or sb.models.lorenz96(), data, method, rng=seed + 100, keep=[])
    return np.sqrt(((result.x - truth.x) ** 2).mean("site"))[200:].mean().item()


@both_updates
@pytest.mark.parametrize(("states", "observed"), SIZES)
def test_the_defaults_give_the_kalman_filter_on_a_linear_model(update, states, observed):
    problem = random_linear(states, states, observed)
    assert_exact(sb.run(problem.model, problem.data, EnKF(update=update), rng=0), problem.exact)


@both_updates
def test_adaptive_inflation_fades_where_a_linear_model_is_not_seen_to_be_one(update):
    problem = random_linear(1)
    move = sb.vectorized(lambda x: problem.F @ x + problem.offset[:, None])
    model, exact = replace(problem.model, transition=sb.Transition(move, sb.Gaussian(cov=problem.Q))), problem.exact
    for members in (30, 300, 3000):
        result = sb.run(model, problem.data, EnKF(members, update), rng=0)
        assert result.inflation.max() > 1
        np.testing.assert_allclose((result.x - exact.means) / exact.sds, 0, atol=10 / members)
        np.testing.assert_allclose(result.x_sd, exact.sds, rtol=10 / members)


@both_updates
@pytest.mark.parametrize("case", HARD)
def test_ill_conditioned_problems_match_exact_arithmetic(update, case):
    problem = HARD[case]
    means, covariances = in_fractions(problem)
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    scale = np.where(sds > 0, sds, 0.1)
    result = sb.run(problem.model, problem.data, EnKF(update=update), rng=0)
    np.testing.assert_allclose((result.x - means) / scale, 0, atol=1e-4)
    np.testing.assert_allclose((result.covariance - covariances) / scale[:, None] / scale[..., None], 0, atol=1e-4)


@both_updates
def test_the_defaults_follow_the_ferries(update):
    result, reference = (
        sb.run(ferries.model, ferries.reports(), method, series="vessel", rng=0)
        for method in (EnKF(update=update), UNSCENTED)
    )
    names = ["east", "north", "v_east", "v_north"]
    errors = np.array(
        [(result[name].values - reference[name].values) / reference[f"{name}_sd"].values for name in names]
    )
    assert np.sqrt(np.mean(errors**2)) < 0.15
    # Perturbed data add sampling error to the evidence. One textbook update for each sensor is off by over 1,000.
    assert result.log_likelihood.sum() == pytest.approx(-14171.64, abs=15 if update == "transform" else 25)


@pytest.mark.parametrize("name", PUBLISHED)
def test_lorenz96_gets_the_published_errors(name):
    method, inflation, published = PUBLISHED[name]
    # A run's error scatters by 0.007, and the published figure is rounded.
    errors = [lorenz96_error(replace(method, inflation=inflation), seed, 1000) for seed in range(3)]
    assert np.median(errors) == pytest.approx(published, abs=0.02)


@pytest.mark.parametrize("name", PUBLISHED)
def test_lorenz96_needs_no_tuning_and_never_diverges(name):
    method, _, published = PUBLISHED[name]
    errors = [lorenz96_error(method, seed, 500) for seed in range(20)]
    assert np.mean(errors) < 1.15 * published
    assert max(errors) < 0.3  # the sensors' own error is 1, and a lost filter's is over 3


def test_without_inflation_a_small_ensemble_loses_lorenz96():
    assert lorenz96_error(EnKF(40, "stochastic", inflation=1), 0, 1000) > 1


def test_adaptive_inflation_holds_on_under_a_wrong_model():
    wrong, method = sb.models.lorenz96(forcing=7.0), EnKF(7, localization=RING)
    assert (
        lorenz96_error(method, 0, 1000, wrong)
        < 0.8
        < lorenz96_error(replace(method, inflation=1.02), 0, 1000, wrong)
    )


@pytest.mark.parametrize("inflation", [1.02, "adaptive"])
def test_lorenz63_gets_the_published_error(inflation):
    model = sb.models.lorenz63()
    truth, data = sb.simulate(model, 0.25 * np.arange(3000), rng=0)
    errors = (sb.run(model, data, EnKF(10, inflation=inflation), rng=0) - truth)[["x", "y", "z"]].to_dataarray()
    assert np.sqrt((errors**2).mean("variable"))[64:].mean() == pytest.approx(0.60, abs=0.08)


@pytest.mark.parametrize("name", PUBLISHED)
def test_smoothing_lorenz96_cuts_the_error_and_says_by_how_much(name):
    truth, data = weather(0, 300)
    filtered, smoothed = (
        verb(sb.models.lorenz96(), data, PUBLISHED[name][0], rng=0) for verb in (sb.run, sb.smooth)
    )
    before, after, claimed = (
        np.sqrt((each[120:] ** 2).mean()) for each in (filtered.x - truth.x, smoothed.x - truth.x, smoothed.x_sd)
    )
    assert after < 0.8 * before
    assert 2 / 3 < claimed / after < 3 / 2


def test_a_fixed_inflation_multiplies_the_anomalies_once_for_each_observed_row():
    result = sb.run(walk(), rows([1, np.nan, 1]), EnKF(inflation=1.5), rng=0)
    np.testing.assert_allclose(result.x_sd**2, [1.125, 1.125, 2.25 * 1.125 / 2.125])
    np.testing.assert_allclose(result.inflation, [1.5, np.nan, 1.5])
    assert result.x[0] == pytest.approx(0.5)


@pytest.mark.parametrize("members", [3, 6, 7, 30])
def test_a_rotation_moves_the_members_and_keeps_their_moments(members):
    problem, keep = random_linear(2, states=5, rows=1, missing=0), ["members", "covariance"]
    still, turned = (
        sb.run(problem.model, problem.data, EnKF(members, rotation=each), rng=0, keep=keep)
        for each in (False, True)
    )
    np.testing.assert_allclose(turned.x, still.x)
    np.testing.assert_allclose(turned.covariance, still.covariance, atol=1e-12)
    assert abs(turned.x_members - still.x_members).max() > 0.1


def test_adaptive_inflation_does_not_blow_up_what_nothing_observes():
    base = sb.models.lorenz96(forcing=7.0)
    model = replace(base, parameters={**base.parameters, "idle": stats.norm(0, 1)})
    result = sb.run(model, weather(0, 500)[1], EnKF(24), rng=0)
    assert (result.idle_sd.diff("time") < 1e-12).all()


def test_a_bounded_state_and_a_bounded_parameter_stay_inside():
    model = sb.Model(
        {"x": sb.Variable(stats.norm(1, 1), bounds=(0, None))},
        {"decay": stats.uniform(0, 1)},
        sb.Transition(lambda x, decay: decay * x + 0.2, sb.Gaussian(sd=0.3)),
        sb.Sensor("y", lambda x: x, sb.Gaussian(sd=0.3)),
    )
    _, data = sb.simulate(model, np.arange(200), parameters={"decay": 0.7}, rng=0)
    result = sb.run(model, data, EnKF(30, inflation=1.01, rotation=True), rng=0, keep=["sd", "members"])
    assert result.x_members.min() == 0
    assert 0 < result.decay_members.min() < result.decay_members.max() < 1
    assert abs(result.decay[-1] - 0.7) < 3 * result.decay_sd[-1] < 0.5


@pytest.mark.parametrize(
    "noise", [sb.StudentT(4, scale=2), sb.LogNormal(sd=0.1), sb.Poisson(), sb.NegativeBinomial(30)], ids=repr
)
def test_every_noise_is_taken_as_the_unscented_filter_takes_it(noise):
    model = walk(prior=stats.norm(50, 3), q=1, noise=noise)
    _, data = sb.simulate(model, np.arange(40), rng=0)
    result, reference = (sb.run(model, data, method, rng=0) for method in (EnKF(), UNSCENTED))
    np.testing.assert_allclose((result.x - reference.x) / reference.x_sd, 0, atol=0.1)
    np.testing.assert_allclose(result.x_sd, reference.x_sd, rtol=0.05)
    np.testing.assert_allclose(result.log_likelihood, reference.log_likelihood, rtol=0.03)


def test_a_gate_skips_what_it_skips_in_the_kalman_filter():
    model = replace(walk(q=0.1), sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1), gate=0.999))
    result, exact = (sb.run(model, rows([0.3, 40, -0.5, 1]), method, rng=0) for method in (EnKF(), KALMAN))
    assert result.rejected.values.tolist() == [False, True, False, False]
    for name in ("x", "x_sd", "nis", "log_likelihood"):
        np.testing.assert_allclose(result[name], exact[name])


@pytest.mark.parametrize(
    "setting",
    [{"members": 1}, {"update": "sqrt"}, {"localization": 5}, {"rotation": "yes"}]
    + [{"inflation": each} for each in (0.05, np.nan, True, None, "auto", [1.1])],
    ids=str,
)
def test_a_meaningless_setting_is_refused(setting):
    with pytest.raises(sb.ModelError, match=next(iter(setting))):
        EnKF(**setting)
