"""What must hold for any model, tried on random ones."""

import copy
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from problems import ALL, GAUSSIAN, KALMAN, KALMAN_TYPE, UNSCENTED, each_of, rows, static
from reference import LinearProblem, random_linear
from scipy import stats

import seqbayes as sb

EVERY = (*ALL[:-1], sb.ParticleFilter(1000))
SEEDS = range(4)


def random_problem(seed):
    states, observed = np.random.default_rng(seed).integers(2, [7, 4])
    return random_linear(100 + seed, states, observed, rows=10)


def in_other_terms(problem, A, B):
    """The same problem for the state Ax and the observations By; B scales and permutes."""
    inverse, (_, order) = np.linalg.inv(A), B.nonzero()
    F, Q, H, R, m0, P0, Y, offset = vars(problem).values()
    Y = Y[:, order] * B.sum(axis=1)
    return LinearProblem(
        A @ F @ inverse, A @ Q @ A.T, B @ H @ inverse, B @ R @ B.T, A @ m0, A @ P0 @ A.T, Y, A @ offset
    )


@each_of(*KALMAN_TYPE)
def test_any_units_and_any_order_of_variables_give_the_exact_filter(method):
    for seed in SEEDS:
        problem, rng = random_problem(seed), np.random.default_rng(seed)
        A, B = (rng.permutation(np.diag(10 ** rng.uniform(-2, 2, size))) for size in problem.H.shape[::-1])
        other, exact = in_other_terms(problem, A, B), problem.exact
        result, back = sb.run(other.model, other.data, method, rng=seed), np.linalg.inv(A)
        jacobian = ~np.isnan(other.Y) @ np.log(B.sum(axis=1))
        np.testing.assert_allclose(result.x.values @ back.T, exact.means, atol=1e-8)
        np.testing.assert_allclose(back @ result.covariance.values @ back.T, exact.covariances, atol=1e-8)
        np.testing.assert_allclose(result.log_likelihood + jacobian, exact.log_likelihoods, atol=1e-8)


def curved(seed, unit=1.0):
    """A random curved model of x / unit, with fixed steps."""
    (a, b, c), problem = np.random.default_rng(seed).uniform(0.1, 0.4, 3), random_linear(seed, 2, 2, rows=10)
    model = sb.Model(
        state={"x": stats.multivariate_normal(unit * problem.m0, unit**2 * problem.P0)},
        transition=sb.Transition(
            lambda x: problem.F @ x + unit * (a * np.sin(x / unit) + problem.offset),
            sb.Gaussian(cov=unit**2 * problem.Q),
            step=1,
        ),
        sensors=[
            sb.Sensor(
                "y",
                lambda x: problem.H @ x / unit + b * np.tanh(c * x / unit),
                sb.Gaussian(cov=problem.R),
                dims="channel",
            )
        ],
    )
    return model, problem.data


@each_of(*EVERY[1:])
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_units_change_no_answer_of_a_curved_model(method, unit):
    plain, scaled = (sb.run(*curved(1, each), method, rng=0) for each in (1.0, unit))
    np.testing.assert_allclose(scaled.x / unit, plain.x, atol=1e-8)
    np.testing.assert_allclose(scaled.x_sd / unit, plain.x_sd, rtol=1e-8)
    np.testing.assert_allclose(scaled.log_likelihood, plain.log_likelihood, atol=1e-8)


@each_of(*EVERY[1:])
@pytest.mark.parametrize("seed", SEEDS[:2])
def test_the_arrangement_of_the_rows_changes_no_number(method, seed, tmp_path):
    (model, data), rng = curved(seed), np.random.default_rng(seed)
    fleet = xr.concat([data, data + 0.2, data - 0.2], "site").assign_coords(site=list("abc"))
    whole = sb.run(model, fleet, method, rng=0)[["x", "covariance", "log_likelihood"]]

    def assert_same(part):
        xr.testing.assert_equal(part[list(whole)], whole.sel(site=part.site, time=part.time))

    assert_same(sb.run(model, fleet.isel(site=[2, 0, 1]), method, rng=0))
    assert_same(sb.run(model, fleet.drop_sel(time=5), method, rng=0))  # a row of NaN
    stream = sb.Stream(model, method, rng=0)
    for chunk in np.split(np.arange(10), np.sort(rng.choice(range(1, 10), 2, replace=False))):
        assert_same(stream.run(fleet.isel(time=chunk, site=rng.permutation(3))))
        stream.save(tmp_path / "stream.nc")
        stream = sb.Stream.load(tmp_path / "stream.nc", model)


@each_of(*GAUSSIAN)
def test_an_ill_conditioned_covariance_stays_positive_and_right_for_a_million_steps(method):
    """Two walks, 10⁷ apart in scale and turned by 30°, each of which settles at the golden ratio's variance."""
    turn, sds = np.array([[3**0.5, -1], [1, 3**0.5]]) / 2, np.array([1, 1e-7])
    model = sb.Model(
        state={"x": stats.norm([0, 0], 1)},
        transition=sb.Transition(lambda x: x, sb.Gaussian(cov=turn * sds**2 @ turn.T)),
        sensors=[sb.Sensor("y", sb.Linear(turn.T), sb.Gaussian(sd=sds), dims="channel")],
    )
    data = xr.Dataset({"y": (("time", "channel"), np.zeros((10**6, 2)))}, {"time": np.arange(10**6)})
    covariance = sb.run(model, data, method, keep=["covariance"]).covariance.values
    assert (covariance == covariance.mT).all()
    variances = np.linalg.eigvalsh(covariance[50::97])
    np.testing.assert_allclose(variances[:, 1], (5**0.5 - 1) / 2, rtol=1e-9)
    # The small one is only some fifty roundings of the large.
    np.testing.assert_allclose(variances[:, 0], (5**0.5 - 1) / 2 * 1e-14, rtol=0.05)


def streamed(model, data):
    return sb.Stream(model, UNSCENTED).run(data).x[-1]


VERBS = {
    "smooth": lambda model, data: sb.smooth(model, data, UNSCENTED).x[-1],
    "compare": lambda model, data: sb.compare(model, data, {"one": KALMAN}).x[0, -1],
    "Stream": streamed,
    "invert": lambda model, data: sb.invert(model, data, sb.EnsembleKalmanInversion(10)).summary.x,
    "fit": lambda model, data: sb.fit(model, data).parameters["x"],
    "sample": lambda model, data: sb.sample(model, data, draws=100, rng=0).summary.x,
    "simulate": lambda model, data: 4 / sb.simulate(model, data, {"x": 1.0})[1].y.mean(),
}


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_a_verb_sees_a_changed_closure_and_changes_nothing_itself(verb):
    gain, table, sd, data = 1.0, np.ones(1), np.array(1e-2), rows([4.0, np.nan, 4.0])
    model = static(stats.norm(2, 3), lambda x: gain * table[0] * x, sb.Gaussian(sd=sd))
    untouched, randomness = data.copy(deep=True), pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    assert float(verb(model, data)) == pytest.approx(4, rel=0.05)
    gain, table[0] = 2.0, 2.0
    assert float(verb(model, data)) == pytest.approx(1, rel=0.05)
    assert data.identical(untouched) and sd == 1e-2 and table == 2
    assert pickle.dumps((random.getstate(), np.random.get_state())) == randomness  # noqa: NPY002


@each_of(*EVERY)
def test_no_array_of_the_model_or_the_data_is_changed(method):
    problem = random_linear(0, rows=6)
    problem.Y[3] += 100  # a gate blanks what it rejects
    before, model = copy.deepcopy(problem), problem.model
    sb.smooth(replace(model, sensors=[replace(model.sensors[0], gate=0.999)]), problem.data, method, rng=0)
    np.testing.assert_equal(vars(problem), vars(before))
