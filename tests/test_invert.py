"""Kalman inversion against known posteriors."""

import warnings

import arviz
import numpy as np
import pytest
import xarray as xr
from problems import rows
from problems import static as scalar
from scipy import integrate, linalg, stats
from static_problems import ANSWERS, PELTS, TWO_MODES, linear, lynx_and_hare, rosenbrock, static

import seqbayes as sb
from seqbayes import EnsembleKalmanInversion as Ensemble
from seqbayes.errors import SeqbayesWarning

UNSCENTED = sb.UnscentedKalmanInversion()
DEFAULTS = {"unscented": UNSCENTED, "mean-field": Ensemble()}
KALMAN = DEFAULTS | {
    "adaptive": Ensemble(30, scheme="tempering"),
    "stochastic": Ensemble(30, update="stochastic"),
    "equal steps": Ensemble(30, steps=4),
    "given steps": Ensemble(30, steps=[0.1, 0.2, 0.7], update="stochastic"),
}
ALDI = Ensemble(30, scheme="aldi")
STILL = 3e-3  # what the default tolerances leave of a linear problem's error, in standard deviations


def each_of(methods):
    return pytest.mark.parametrize("method", methods.values(), ids=methods)


def errors(result, name):
    """Of the mean and of the covariance, in standard deviations, and of the log evidence."""
    *mean, c11, c12, c22, log_evidence = ANSWERS[name][1]
    summary, sds = result["summary"], np.sqrt([c11, c22])
    return (
        abs((summary.theta.values - mean) / sds).max(),
        abs((summary.covariance.values - [[c11, c12], [c12, c22]]) / np.outer(sds, sds)).max(),
        abs(summary.log_likelihood.item() - log_evidence),
    )


def assert_gaussian(summary, mean, covariance):
    sds = np.sqrt(np.diag(covariance))
    found = np.hstack([summary[name] for name in dict.fromkeys(x.split("[")[0] for x in summary.unknown.values)])
    np.testing.assert_allclose((found - mean) / sds, 0, atol=STILL)
    np.testing.assert_allclose((summary.covariance - covariance) / np.outer(sds, sds), 0, atol=STILL)


def exact(design, y, noise, prior):
    """The mean, covariance and log evidence of a linear problem."""
    total = design @ prior.cov @ design.T + noise
    gain = np.linalg.solve(total, design @ prior.cov).T
    evidence = stats.multivariate_normal(design @ prior.mean, total).logpdf(y)
    return prior.mean + gain @ (y - design @ prior.mean), prior.cov - gain @ design @ prior.cov, evidence


@each_of(KALMAN)
@pytest.mark.parametrize("name", ["overdetermined", "underdetermined"])
def test_a_linear_problem_is_solved_exactly(name, method):
    result = sb.invert(*ANSWERS[name][0], method, rng=0)
    assert max(errors(result, name)) < STILL
    assert result["summary"].nonlinearity < 1e-8


@each_of(DEFAULTS)
@pytest.mark.parametrize("name", ["mild Rosenbrock", "elliptic", "elliptic, wide prior"])
def test_the_defaults_come_close_to_a_mildly_curved_posterior(name, method):
    for seed in range(5):
        assert max(errors(sb.invert(*ANSWERS[name][0], method, rng=seed), name)) < 0.2


def test_unscented_inversion_reaches_its_known_fixed_points():
    with pytest.warns(SeqbayesWarning, match="far from linear"):
        curved = sb.invert(*rosenbrock(1), UNSCENTED)
    np.testing.assert_allclose(curved["summary"].theta, [0.9725281, 0.9123949], atol=5e-4)
    elliptic = sb.invert(*ANSWERS["elliptic"][0], UNSCENTED)
    np.testing.assert_allclose(elliptic["summary"].theta, [-2.7856454, 104.1415107], atol=5e-5)


def test_a_slow_crawl_is_not_taken_for_convergence():
    name = "elliptic, wide prior"
    assert max(errors(sb.invert(*ANSWERS[name][0], UNSCENTED, restarts=0), name)) < 0.2


@pytest.mark.parametrize("name", ["overdetermined", "underdetermined", "elliptic"])
def test_aldi_samples_the_posterior(name):
    result = sb.invert(*ANSWERS[name][0], ALDI, rng=0)
    size = arviz.ess(result["posterior"].to_dataset()).theta.min().item()
    mean, covariance, _ = errors(result, name)
    assert size > 200 and mean < 4 / np.sqrt(size) and covariance < 4 * np.sqrt(2 / size)


@each_of(DEFAULTS)
@pytest.mark.parametrize("name", ANSWERS)
def test_refinement_reaches_every_known_posterior(name, method):
    result = sb.invert(*ANSWERS[name][0], method, refine=8000, rng=0)
    error, (mean, covariance, evidence) = 4 / np.sqrt(result["summary"].ess), errors(result, name)
    # The square of Rosenbrock's second unknown has a standard deviation of 3 variances; a Gaussian's has √2.
    assert error < 0.08 and mean < error and covariance < 3 * error and evidence < error


def test_refinement_is_unbiased_where_the_gaussian_answer_is_wrong():
    results = [sb.invert(*rosenbrock(1), UNSCENTED, refine=4000, rng=seed)["summary"] for seed in range(6)]
    assert all(each.runs < 4200 for each in results)
    error = np.sqrt(4.4 / sum(each.ess for each in results))
    assert abs(np.mean([each.theta[1] for each in results]) - 1.7587157) < 4 * error < 0.1


def test_refinement_finds_a_second_mode():
    result = sb.invert(*TWO_MODES, UNSCENTED, refine=20_000, rng=0)
    error = 4 * np.sqrt(1 / result["summary"].ess + 1 / 4000)
    assert abs((result["posterior"].theta < 0).mean() - 0.186721) < 0.39 * error < 0.05
    assert abs(result["summary"].theta - 0.622852) < 0.78 * error


@each_of(KALMAN)
def test_a_curved_problem_does_not_pass_as_the_posterior(method):
    with pytest.warns(SeqbayesWarning) as caught:
        result = sb.invert(*rosenbrock(1), method, rng=0)
    assert any("far from linear" in str(each.message) for each in caught)
    assert "far from linear" in result.attrs["doubts"]


def test_tempering_that_has_gone_astray_says_so():
    with pytest.warns(SeqbayesWarning, match="from where tempering ended"):
        result = sb.invert(*ANSWERS["elliptic"][0], Ensemble(steps=4), rng=1)
    assert errors(result, "elliptic")[0] > 1


@each_of({"unscented": UNSCENTED, "mean-field": Ensemble(102), "tempering": Ensemble(102, steps=2)})
def test_a_hundred_unknowns_behind_a_hilbert_matrix(method):
    matrix = linalg.hilbert(100)
    problem = static(
        sb.vectorized(lambda theta: matrix @ theta), matrix.sum(axis=1), 0.1, stats.norm(np.zeros(100), 1)
    )
    summary = sb.invert(*problem, method, rng=0)["summary"]
    assert np.linalg.norm(summary.theta) == pytest.approx(9.591778, rel=STILL)
    assert (summary.theta_sd**2).sum() == pytest.approx(96.983949, rel=STILL)


@each_of({"mean-field": Ensemble(40), "tempering": Ensemble(40, scheme="tempering")})
def test_fewer_members_than_unknowns_find_what_the_data_determine(method):
    matrix = np.random.default_rng(0).normal(size=(3, 300)) / np.sqrt(300)
    y = np.array([1.0, -2, 0.5])
    problem = static(sb.vectorized(lambda theta: matrix @ theta), y, 0.1, stats.norm(np.zeros(300), 1))
    draws = sb.invert(*problem, method, rng=0)["posterior"].theta.values[0]
    mean, covariance, _ = exact(matrix, y, 0.01 * np.eye(3), stats.multivariate_normal(np.zeros(300)))
    np.testing.assert_allclose(matrix @ draws.mean(axis=0), matrix @ mean, atol=0.03)
    np.testing.assert_allclose(np.cov(matrix @ draws.T), matrix @ covariance @ matrix.T, atol=2e-4)
    assert draws.var(axis=0, ddof=1).sum() == pytest.approx(np.trace(covariance), rel=0.1)


def test_an_ensemble_too_large_to_map_at_once_keeps_its_priors():
    model, data = static(sb.vectorized(lambda theta: theta[:1]), [40], 0.5, stats.norm(np.full(30_000, 50), 10))
    summary = sb.invert(model, data, Ensemble(80, steps=2), rng=0)["summary"]
    assert summary.theta[0] == pytest.approx(40, abs=0.1) and summary.theta_sd[0] == pytest.approx(0.5, abs=0.01)
    assert summary.theta.mean() == pytest.approx(50, abs=0.1)
    assert (summary.theta_sd**2).mean() == pytest.approx(100, rel=0.03)


@each_of(KALMAN)
def test_a_transition_correlated_noise_and_gaps_give_the_exact_posterior(method):
    noise, prior = np.array([[0.5, 0.3], [0.3, 0.4]]), stats.multivariate_normal([1, -1, 0.5], np.diag([4, 1, 2]))
    model = sb.Model(
        {"a": stats.norm(1, 2), "b": stats.norm(-1, 1)},
        {"push": stats.norm(0.5, np.sqrt(2))},
        sb.Transition(lambda a, b, push: (0.9 * a + 0.2 * b, b + push)),
        sb.Sensor(["y", "z"], lambda a, b: (a, a - b), sb.Gaussian(cov=noise)),
    )
    y, times = np.array([[1.2, 2.0], [np.nan, 0.7], [0.4, np.nan], [1.5, -0.9]]), [0, 1, 3, 4]
    step = np.array([[0.9, 0.2, 0], [0, 1, 1], [0, 0, 1]])
    design = np.vstack([[[1, 0, 0], [1, -1, 0]] @ np.linalg.matrix_power(step, time) for time in times])
    seen = ~np.isnan(y.ravel())
    *moments, evidence = exact(design[seen], y.ravel()[seen], np.kron(np.eye(4), noise)[seen][:, seen], prior)
    summary = sb.invert(model, rows(y[:, 0], times, z=y[:, 1]), method, rng=0)["summary"]
    assert_gaussian(summary, *moments)
    assert summary.log_likelihood == pytest.approx(evidence, abs=1e-6)


@each_of(DEFAULTS)
def test_lynx_and_hare_on_every_seed(method):
    problem, (means, sds) = lynx_and_hare(sigma=0.25), np.transpose(list(PELTS.values()))
    for seed in range(10):
        result = sb.invert(*problem, method, rng=seed)
        table = arviz.summary(result["posterior"].to_dataset(), kind="stats", round_to="none")
        assert (abs(table["mean"] - means) < 0.6 * sds).all() and (abs(table["sd"] / sds - 1) < 0.2).all()
        assert method is not UNSCENTED or result["summary"].runs < 1000


def test_a_local_optimum_is_left_by_a_restart():
    problem = static(lambda theta: theta**2, [4], 0.2, stats.norm(0, 2))  # flat at the prior's mean
    with pytest.warns(SeqbayesWarning) as caught:
        sb.invert(*problem, UNSCENTED, restarts=0)
    assert "the misfit is 400 for 1 data" in str(caught[0].message)
    summary = sb.invert(*problem, UNSCENTED)["summary"]
    assert summary.restarts > 0 and abs(summary.theta) == pytest.approx(2, abs=0.01)


def test_a_local_optimum_that_nearly_fits_is_left_too():
    prior = {"a": stats.lognorm(1), "b": stats.norm(), "c": stats.norm(np.zeros(3))}
    sensor = sb.Sensor("y", lambda a, b, c, t: a * np.exp(-b * t) + c[0] * t, sb.Gaussian(sd=0.1))
    model = sb.Model(parameters=prior, sensors=sensor)
    truth, data = sb.simulate(model, np.linspace(0, 2, 30), rng=1)
    trapped, free = (sb.invert(model, data, UNSCENTED, restarts=each)["summary"] for each in (0, None))
    assert trapped.b > 2 and (abs(free.b - truth.b) < 4 * free.b_sd).all()


@each_of(DEFAULTS)
def test_a_wrong_model_is_named_and_still_gets_its_posterior(method):
    with pytest.warns(SeqbayesWarning, match="for 3 data, after 5 restarts.*noise is wrong"):
        summary = sb.invert(
            scalar(stats.norm(), noise=sb.Gaussian(sd=0.1)), rows([1, 6, -4]), method, rng=0
        ).summary
    assert_gaussian(summary, [300 / 301], [[1 / 301]])


def test_running_out_of_iterations_is_said():
    with pytest.warns(SeqbayesWarning, match="did not converge"):
        result = sb.invert(*ANSWERS["elliptic"][0], sb.UnscentedKalmanInversion(max_iterations=9))
    assert not result["summary"].converged and result["history"].sizes["iteration"] == 9


@each_of(DEFAULTS)
def test_a_simulator_that_rounds_its_output_still_converges(method):
    summary = sb.invert(
        scalar(stats.norm(0, 5), lambda x: round(20 * float(x)) / 20), rows([1, 2, 3]), method, rng=0
    )
    assert summary["summary"].x == pytest.approx(6 / 3.04, abs=0.05) and len(summary["history"].runs) < 40


@each_of(DEFAULTS)
def test_precise_data_do_not_throw_the_mean_out_of_the_prior(method):
    ages = np.linspace(0, 10, 2000)
    model = sb.Model(
        parameters={"a": stats.lognorm(1), "k": stats.uniform(0, 2)},
        sensors=sb.Sensor("y", lambda a, k, age: a * np.exp(-k * age), sb.Gaussian(sd=0.05)),
    )
    data = rows(np.random.default_rng(0).normal(3 * np.exp(-0.4 * ages), 0.05), age=ages)
    summary = sb.invert(model, data, method, rng=0)["summary"]
    assert abs(summary.a - 3) < 4 * summary.a_sd < 0.03 and abs(summary.k - 0.4) < 4 * summary.k_sd


NON_GAUSSIAN = {
    "bounded": (stats.uniform(0, 1), sb.Gaussian(sd=0.1), lambda x: stats.norm(x, 0.1).pdf, [0.8, 0.9]),
    "log-normal": (stats.gamma(2), sb.LogNormal(sd=0.3), lambda x: stats.lognorm(0.3, scale=x).pdf, [3, 4]),
    "few counts": (stats.gamma(1, scale=0.01), sb.Poisson(), lambda x: stats.poisson(x).pmf, [0, 0, 1]),
    "many counts": (stats.gamma(9), sb.Poisson(), lambda x: stats.poisson(x).pmf, [15, 18, 16]),
    "outlier": (stats.norm(0, 9), sb.StudentT(4, scale=1), lambda x: stats.t(4, x).pdf, [1, 1.5, 0.5, 1.2, 60]),
}


@pytest.mark.parametrize("name", NON_GAUSSIAN)
def test_other_priors_and_noises_agree_with_quadrature(name):
    prior, noise, density, y = NON_GAUSSIAN[name]
    grid = np.linspace(*prior.ppf([1e-9, 1 - 1e-9]), 20_000)
    joint = prior.pdf(grid) * density(grid[:, None])(y).prod(axis=1)
    evidence, first, second = (integrate.trapezoid(joint * grid**power, grid) for power in range(3))
    mean, sd = first / evidence, np.sqrt(second / evidence - (first / evidence) ** 2)
    for method, refine in ((UNSCENTED, 0), (Ensemble(), 0), (UNSCENTED, 4000)):
        result = sb.invert(scalar(prior, noise=noise), rows(y), method, refine=refine, rng=0)
        summary, error = result["summary"], 4 / np.sqrt(result["summary"].ess) if refine else 0.5
        assert abs(summary.x - mean) < error * sd and abs(summary.x_sd / sd - 1) < error
        assert abs(summary.log_likelihood - np.log(evidence)) < (error if refine else 1)
        assert prior.pdf(result["posterior"].x).all()


@each_of(DEFAULTS)
def test_an_upper_bound_mirrors_a_lower_one(method):
    def mean(sign, bounds):
        model = scalar(sb.Variable(stats.norm(sign, 2), bounds=bounds), noise=sb.Gaussian(sd=0.3))
        return sign * sb.invert(model, rows([sign]), method, rng=0)["summary"].x.item()

    assert mean(-1, (None, 0)) == pytest.approx(mean(1, (0, None)), abs=0.03 if method.random else 1e-9)


@each_of(KALMAN)
def test_a_vague_prior_an_exact_sensor_and_an_angle(method):
    assert_gaussian(sb.invert(scalar(stats.norm(0, 1e4)), rows([1]), method, rng=0).summary, [1], [[1]])
    summary = sb.invert(scalar(stats.norm(), noise=sb.Gaussian(sd=0)), rows([2]), method, rng=0).summary
    assert summary.x == pytest.approx(2) and summary.x_sd < 1e-6
    compass = sb.Sensor("y", lambda x: x, sb.Gaussian(sd=2), period=360)
    model = sb.Model(parameters={"x": sb.Variable(stats.norm(179, 2), period=360)}, sensors=compass)
    assert_gaussian(sb.invert(model, rows([-177]), method, rng=0).summary, [-179], [[2]])


@each_of(KALMAN | {"aldi": Ensemble(10, scheme="aldi", steps=40)})
def test_units_change_no_answer(method):
    def draws(unknown, datum):
        def outputs(theta):
            return datum * (theta[1] - 0.01 * (theta[0] / unknown) ** 2), theta[0] / unknown

        problem = static(outputs, [0.3 * datum, 1], [0.1 * datum, 1], stats.norm([unknown, 2], [3 * unknown, 3]))
        return sb.invert(*problem, method, rng=0)["posterior"].theta / [unknown, 1]

    for units in ((1e6, 1), (1, 1e6), (1e-6, 1e-6)):
        np.testing.assert_allclose(draws(*units), draws(1, 1), atol=1e-6)


@each_of(DEFAULTS)
def test_a_series_gets_the_same_numbers_alone_and_among_others(method):
    y, model = [[1, np.nan, 3], [2, np.nan, np.nan]], scalar(stats.norm())
    data = xr.Dataset({"y": (("time", "site"), y)}, {"time": [0, 1], "site": ["a", "b", "c"]})
    result = sb.invert(model, data, method, rng=0)
    np.testing.assert_allclose(result["summary"].x, [1, np.nan, 1.5], atol=STILL)
    alone = sb.invert(model, data.sel(site=["c"]), method, rng=0)
    np.testing.assert_array_equal(alone["posterior"].x.sel(site="c"), result["posterior"].x.sel(site="c"))
    records = rows([1, 3, 2], [0, 0, 1], site=["a", "c", "a"])
    found = sb.invert(model, records, method, series="site", rng=0)["summary"].x
    np.testing.assert_allclose(found.sel(site=["a", "c"]), [1, 1.5], atol=STILL)


def test_arviz_reads_the_result_from_its_file(tmp_path):
    result = sb.invert(*ANSWERS["elliptic"][0], UNSCENTED, keep=["sd", "quantiles"])
    result.to_netcdf(tmp_path / "posterior.nc")
    draws = arviz.from_netcdf(tmp_path / "posterior.nc").posterior.theta
    np.testing.assert_allclose(draws.median(["chain", "draw"]), result.summary.theta_quantiles[:, 3], rtol=1e-4)


def test_every_option_changes_the_result():
    unscented = [sb.UnscentedKalmanInversion(**each) for each in ({}, {"step_size": 0.3}, {"tolerance": 0.01})]
    options = [{}, {"step_size": 0.3}, {"tolerance": 0.05}, {"max_iterations": 3}, {"scheme": "tempering"}]
    options += [{"update": "stochastic"}, {"steps": 2}, {"steps": [0.1, 0.9]}, {"scheme": "aldi", "steps": 8}]
    options += [{"scheme": "aldi", "steps": 8, "step_size": 0.01}]
    methods = [*unscented, *(Ensemble(20, **each) for each in options)]
    with warnings.catch_warnings(action="ignore", category=SeqbayesWarning):
        means = {sb.invert(*ANSWERS["elliptic"][0], each, rng=0).summary.theta[0].item() for each in methods}
    assert len(means) == len(methods)


def test_mistakes_are_named():
    problem = linear(np.eye(4), [1, 2, 3, 4])
    noisy = sb.Model({"x": stats.norm()}, {}, sb.ODE(lambda x: -x, diffusion=1), scalar(stats.norm()).sensors)
    for call, message in [
        (lambda: sb.invert(noisy, rows([1, 2]), UNSCENTED), "without noise.*sb.smooth"),
        (lambda: sb.invert(*problem, sb.KalmanFilter()), "needs EnsembleKalmanInversion or Unscented"),
        (lambda: sb.invert(*problem, UNSCENTED, refine=5), "refine must be"),
        (lambda: sb.invert(*problem, Ensemble(4), refine=500), "more members than the 4 unknowns"),
        (lambda: sb.invert(*problem, Ensemble(5, scheme="aldi")), "ALDI needs more than 5 members"),
        (lambda: sb.invert(*problem, UNSCENTED, executor=4), "executor= must be"),
        (lambda: sb.invert(scalar(stats.poisson(3)), rows([1]), UNSCENTED), "discrete; use sb.sample"),
        (lambda: sb.invert(*lynx_and_hare(stats.lognorm(1)), UNSCENTED), "only a noise reads"),
        (lambda: sb.run(scalar(stats.norm()), rows([1]), ALDI), "use sb.invert"),
        (lambda: Ensemble(steps=[0.5, 0.6]), "sum to one"),
        (lambda: Ensemble(scheme="mean-field", update="stochastic"), "no use for update="),
    ]:
        with pytest.raises(sb.SeqbayesError, match=message):
            call()
