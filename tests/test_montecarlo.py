"""Each sampler against closed forms and quadrature, with tolerances from its own standard errors."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import linalg, signal, stats

from seqbayes import montecarlo as mc
from seqbayes.errors import SeqbayesError, SeqbayesWarning
from seqbayes.kernels.metropolis import Population, renew
from seqbayes.kernels.mixtures import Mixture
from seqbayes.tracing.vectorized import vectorized

doubts_allowed = pytest.mark.filterwarnings("ignore::seqbayes.errors.SeqbayesWarning")


def log_normal(x, mean=0.0, sd=1.0):
    return -(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


bell = vectorized(lambda x: -(x**2) / 2)


def assert_agrees(estimate, truth, worst_error=np.inf):
    assert np.all(np.abs(estimate.value - truth) <= 4 * estimate.standard_error), (estimate, truth)
    assert np.all(estimate.standard_error < worst_error)


def assert_mean_is(truth, repeats):
    assert_agrees(mc.Estimate(np.mean(repeats), stats.sem(repeats)), truth)


class Problem(NamedTuple):
    """Two unknowns with independent Gaussian priors and noise. `covariance` is (C₁₁, C₁₂, C₂₂)."""

    forward: Any
    data: Any
    noise_sd: Any
    prior_mean: Any
    prior_sd: float
    mean: Any
    covariance: Any
    log_evidence: float

    @property
    def prior(self):
        return stats.norm(self.prior_mean, self.prior_sd)

    def log_likelihood(self, theta):
        return log_normal(np.transpose(self.forward(*theta)), self.data, self.noise_sd).sum(axis=-1)

    def log_posterior(self, theta):
        return self.log_likelihood(theta) + log_normal(theta.T, self.prior_mean, self.prior_sd).sum(axis=-1)

    def check(self, sample):
        assert_agrees(sample.estimate(), self.mean, 0.15 * np.sqrt(self.covariance[::2]))
        products = vectorized(lambda theta: (theta.T - self.mean).T[[[0, 0, 1], [0, 1, 1]], :].prod(axis=0))
        assert_agrees(sample.estimate(products), self.covariance)
        if hasattr(sample, "log_evidence"):
            assert_agrees(sample.log_evidence, self.log_evidence, 0.1)


def pressures(a, b):
    return [b * x + np.exp(-a) * x * (1 - x) / 2 for x in (0.25, 0.75)]


# fmt: off
PROBLEMS = {
    "overdetermined": Problem(
        lambda a, b: [a + 2 * b, 3 * a + 4 * b, 5 * a + 6 * b], (3, 7, 10), 0.1, (0, 0), 1,
        (0.3508617, 1.4026439), (0.0224849, -0.0176635, 0.0140545), -11.447217),
    "underdetermined": Problem(
        lambda a, b: [a + 2 * b], 3, 0.1, (0, 0), 1,
        (0.5988024, 1.1976048), (0.8003992, -0.3992016, 0.2015968), -2.622860),
    "mild Rosenbrock": Problem(
        lambda a, b: [b - 0.01 * a**2, a], (0, 1), np.array([0.1, 1]), (0, 0), 10,
        (0.9900913, 0.0197017), (0.9900874, 0.0196035, 0.0105832), -6.453028),
    "Rosenbrock": Problem(
        lambda a, b: [b - a**2, a], (0, 1), np.array([0.1, 1]), (0, 0), 10,
        (0.9262203, 1.7587157), (0.9010074, 1.5969151, 4.4031643), -6.495434),
    "elliptic": Problem(
        pressures, (27.5, 79.7), 0.1, (0, 100), 1,
        (-2.7694828, 104.1676800), (0.0110288, 0.0256729, 0.0758509), -14.464407),
    "wide elliptic": Problem(
        pressures, (27.5, 79.7), 0.1, (0, 0), 10,
        (-2.7138485, 104.3457578), (0.0129108, 0.0288241, 0.0807812), -60.593868),
}
# fmt: on
NEARLY_GAUSSIAN = [name for name in PROBLEMS if name != "Rosenbrock"]


def two_mode_likelihood(theta):
    return log_normal(theta**2, 1, 0.2)


two_modes = vectorized(lambda theta: two_mode_likelihood(theta) + log_normal(theta, 3, 2))


def check_two_modes(sample):
    assert_agrees(sample.estimate(vectorized(lambda theta: [theta < 0, theta])), (0.186721, 0.622852), 0.05)


# The plain estimate


@pytest.mark.parametrize("draws", [10, 100, 1000])
def test_the_plain_estimate_is_unbiased_and_its_error_falls_as_the_variance_over_the_draws(draws):
    rng, normal = np.random.default_rng(0), stats.norm()
    runs = [mc.estimate(vectorized(np.square), normal, draws, rng=rng) for _ in range(300)]
    values, errors = np.transpose(runs)
    assert_mean_is(1, values)
    assert_mean_is(2 / draws, (values - 1) ** 2)
    assert_mean_is(2 / draws, errors**2)


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        (stats.poisson(3), 3),
        (stats.norm([[1, 2, 3], [4, 5, 6]]), [[1, 2, 3], [4, 5, 6]]),
        (stats.multivariate_normal([1, 2], [[2, 1], [1, 2]]), [1, 2]),
        ([stats.expon(), stats.uniform()], [1, 0.5]),
        (mc.Distribution(lambda count, rng: rng.normal(7, size=count)), 7),
    ],
)
def test_every_kind_of_distribution_gives_points_of_its_own_shape(distribution, mean):
    result = mc.estimate(lambda x: x, distribution, 500, rng=0)
    assert np.shape(result.value) == np.shape(mean)
    assert_agrees(result, mean)


def test_a_function_of_one_point_is_never_handed_all_of_them():
    assert_agrees(mc.estimate(np.linalg.norm, stats.norm([0, 0]), 2000, rng=0), np.sqrt(np.pi / 2))


# Importance sampling


@pytest.mark.parametrize("name", NEARLY_GAUSSIAN)
def test_importance_sampling_from_a_rough_fit_finds_the_posterior_and_the_evidence(name):
    problem = PROBLEMS[name]
    shape = 2 * np.array(problem.covariance)[[[0, 1], [1, 2]]]
    proposal = stats.multivariate_t(np.round(problem.mean, 2), shape, df=4)
    problem.check(mc.importance_sample(vectorized(problem.log_posterior), proposal, rng=0))


@doubts_allowed
@pytest.mark.parametrize(("name", "divergence"), [("mild Rosenbrock", 506.27), ("Rosenbrock", 538.97)])
def test_importance_sampling_from_the_prior_finds_rosenbrocks_chi_squared(name, divergence):
    problem = PROBLEMS[name]
    sample = mc.importance_sample(vectorized(problem.log_posterior), problem.prior, 500_000, rng=0)
    problem.check(sample)
    assert 1 + sample.chi_squared == pytest.approx(divergence, rel=4 / np.sqrt(sample.ess))
    assert sample.bias_bound == pytest.approx(2 / sample.ess)
    assert sample.mean_squared_error_bound == pytest.approx(4 / sample.ess)


@doubts_allowed
@pytest.mark.parametrize("draws", [20, 200])
def test_importance_sampling_stays_inside_both_bounds(draws):
    """From N(0, 1) to N(1, 1), 1 + χ² is e, and the mean of sign(x − 1) is zero."""
    target, sign = vectorized(lambda x: log_normal(x, 1)), vectorized(lambda x: np.sign(x - 1))
    rng, proposal = np.random.default_rng(0), stats.norm()
    runs = (mc.importance_sample(target, proposal, draws, rng=rng) for _ in range(400))
    errors = np.array([run.estimate(sign).value for run in runs])
    assert abs(errors.mean()) < 2 * np.e / draws
    assert np.mean(errors**2) < 4 * np.e / draws


def test_importance_sampling_says_when_it_cannot_be_trusted():
    with pytest.warns(SeqbayesWarning, match="cannot be trusted.*Pareto k"):
        assert not mc.importance_sample(bell, stats.norm(0, 0.1), rng=0).trusted
    with pytest.warns(SeqbayesWarning, match="worth only"):
        assert not mc.importance_sample(bell, stats.norm(0, 1000), rng=0).trusted


def test_a_perfect_proposal_is_trusted_however_small_the_target_is():
    sample = mc.importance_sample(vectorized(lambda x: log_normal(x) - 5000), stats.norm(), 1000, rng=0)
    assert sample.trusted
    assert (sample.ess, sample.log_evidence.value) == pytest.approx((1000, -5000))


def test_a_function_is_not_called_where_the_target_is_zero():
    sample = mc.importance_sample(lambda x: -x if x > 0 else -np.inf, stats.cauchy(), 4000, rng=0)
    assert_agrees(sample.estimate(np.log), -np.euler_gamma)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k_recovers_the_shape_of_a_pareto_tail(shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=0)
    assert mc.pareto_k(np.log(weights)) == pytest.approx(shape, abs=4 * (1 + shape) / np.sqrt(949))


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "residual", "multinomial", "rejection"])
def test_any_slice_of_the_resampled_points_follows_the_target(scheme):
    sample = mc.importance_sample(two_modes, stats.norm(3, 2), 50_000, rng=0)
    assert_mean_is(sample.estimate().value, sample.resample(4000, scheme, rng=0)[:2000])


# SIR with both constants unknown


def test_sir_needs_neither_constant():
    sample = mc.markov_sir(two_modes, vectorized(lambda x: 300 - x**2 / 8), 0.0, rng=0)
    check_two_modes(sample)
    grid = np.linspace(-3, 3, 2001)
    ratio = np.log(np.trapezoid(np.exp(two_modes(grid)), grid) / np.sqrt(8 * np.pi)) - 300
    assert_agrees(sample.log_integral_ratio, ratio, 0.05)


@doubts_allowed
def test_the_intervals_of_sir_cover_because_they_count_the_autocorrelation():
    target, proposal = vectorized(lambda x: -((x - 1) ** 2) / 2), vectorized(lambda x: -(x**2) / 4)
    runs, covered, naively_covered = 200, 0, 0
    for seed in range(runs):
        sample = mc.markov_sir(target, proposal, 0.0, 250, chains=12, burn_in=50, rng=seed)
        result = sample.estimate()
        low, high = result.interval()
        covered += low < 1 < high
        naive_error = np.linalg.norm(sample.weights * (sample.points - result.value))
        naively_covered += abs(result.value - 1) < 1.96 * naive_error
    assert covered / runs == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / runs))
    assert naively_covered / runs < 0.8


def test_an_index_drawn_by_accept_and_reject_follows_the_weights():
    weights = np.array([0.5, 0.3, 0.15, 0.05])
    counts = np.bincount(mc.rejection_indices([-np.inf, *np.log(weights) - 900], 20_000, rng=0))
    assert counts[0] == 0
    assert stats.chisquare(counts[1:], 20_000 * weights).pvalue > 1e-3


# Rejection from the prior


@pytest.mark.parametrize("name", ["underdetermined", "mild Rosenbrock", "Rosenbrock"])
def test_rejection_from_the_prior_finds_the_posterior_and_the_evidence(name):
    problem = PROBLEMS[name]
    likelihood, bound = vectorized(problem.log_likelihood), np.sum(log_normal(0, 0, problem.noise_sd))
    problem.check(mc.rejection_sample(likelihood, problem.prior, 500, log_bound=bound, rng=0))


def test_rejection_from_the_prior_finds_both_modes():
    bound = two_mode_likelihood(1)
    sample = mc.rejection_sample(vectorized(two_mode_likelihood), stats.norm(3, 2), log_bound=bound, rng=0)
    assert sample.points.shape == (1000,)
    check_two_modes(sample)


# Adaptive Metropolis


@pytest.mark.parametrize("name", NEARLY_GAUSSIAN)
def test_metropolis_finds_the_posterior(name):
    problem = PROBLEMS[name]
    target = vectorized(problem.log_posterior)
    chains = mc.adaptive_metropolis(target, np.round(problem.mean, -1), 1000, chains=8, burn_in=1500, rng=0)
    assert chains.points.shape == (2, 8, 1000)
    problem.check(chains)


def test_metropolis_learns_scales_that_differ_by_a_million():
    scales = np.array([1e-3, 1, 1e3])
    target = vectorized(lambda x: log_normal(x.T / scales).sum(axis=-1))
    chains = mc.adaptive_metropolis(target, np.zeros(3), 2000, rng=0)
    assert_agrees(chains.estimate(vectorized(np.square)), scales**2, 0.1 * scales**2)


def test_metropolis_is_exact_with_a_noisy_unbiased_density():
    """The noise grows with x, so a chain that recomputed its current density would drift to the left."""
    noise = np.random.default_rng(1)

    @vectorized
    def noisy(x):
        sd = np.where(x > 0, 1.7, 1.0)
        return log_normal(x) + noise.normal(-(sd**2) / 2, sd)

    chains = mc.adaptive_metropolis(noisy, 0.0, 3000, chains=16, burn_in=1000, rng=0)
    assert_agrees(chains.estimate(vectorized(lambda x: [x, x**2])), (0, 1), 0.05)


def test_metropolis_calls_the_density_once_a_step():
    calls = []
    mc.adaptive_metropolis(lambda x: calls.append(x) or -(x**2), 0, 600, chains=2, burn_in=100, rng=0)
    assert len(calls) == 2 * (1 + 100 + 600)


def test_a_chain_that_starts_where_the_density_is_zero_starts_again():
    exponential = vectorized(lambda x: np.where(x > 0, -x, -np.inf))
    assert_agrees(mc.adaptive_metropolis(exponential, stats.norm(), 1000, chains=8, rng=0).estimate(), 1)


def test_metropolis_says_when_its_chains_sit_in_different_modes():
    apart = vectorized(lambda x: log_normal(np.abs(x), 1, 0.001))
    starts = mc.Distribution(lambda count, rng: np.array([-1, -1, 1, 1]))
    with pytest.warns(SeqbayesWarning, match="chains disagree"):
        assert not mc.adaptive_metropolis(apart, starts, 200, burn_in=100, cov=1e-6, rng=0).trusted


def test_the_effective_size_of_an_autoregression_is_what_theory_says():
    draws = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4, 20_000)))
    assert mc.effective_sample_size(draws) == pytest.approx(draws.size * 0.2 / 1.8, rel=0.1)
    assert mc.effective_sample_size(np.exp(5 * draws)) == mc.effective_sample_size(draws)


def test_r_hat_sees_a_shift_a_wider_chain_and_a_drift_even_without_moments():
    draws = np.random.default_rng(0).standard_cauchy((4, 1000))
    first = np.eye(4, 1)
    faulty = [draws + 3 * first, draws * (1 + 9 * first), draws + np.linspace(0, 5, 1000)]
    assert mc.r_hat(draws) < 1.01
    assert np.all(mc.r_hat(faulty) > 1.05)


# Tempered SIR


@pytest.mark.parametrize("name", PROBLEMS)
def test_tempering_from_the_prior_finds_the_posterior_and_the_evidence(name):
    problem = PROBLEMS[name]
    sample = mc.tempered_sir(vectorized(problem.log_posterior), problem.prior, 1000, rng=0)
    problem.check(sample)
    assert_agrees(sample.stagewise_log_evidence, problem.log_evidence)
    np.testing.assert_allclose(sample.log_density, problem.log_posterior(sample.points))


@pytest.mark.parametrize("seed", range(5))
def test_tempering_finds_both_modes(seed):
    check_two_modes(mc.tempered_sir(two_modes, stats.norm(3, 2), 1000, rng=seed))


def test_tempering_corrects_a_gaussian_answer_to_rosenbrock():
    problem = PROBLEMS["Rosenbrock"]
    start = stats.multivariate_t([0.97, 0.91], [[2, 1.9], [1.9, 7.6]], df=4)
    problem.check(mc.tempered_sir(vectorized(problem.log_posterior), start, rng=0))


@doubts_allowed
def test_tempering_keeps_moving_while_the_points_climb_into_tails_that_the_start_lacks():
    problem = PROBLEMS["Rosenbrock"]
    start = stats.multivariate_normal([0.97, 0.91], [[1, 1.9], [1.9, 3.8]])
    sample = mc.tempered_sir(vectorized(problem.log_posterior), start, rng=0)
    assert sample.stages[-1].sweeps > 25
    assert_agrees(sample.estimate(), problem.mean)


def test_tempering_solves_the_hilbert_problem_in_a_hundred_unknowns():
    matrix = linalg.hilbert(100)
    data = matrix.sum(axis=1)
    target = vectorized(lambda x: (log_normal(x.T) + log_normal((matrix @ x).T, data, 0.1)).sum(axis=-1))
    wider = np.linalg.inv(np.eye(100) + matrix @ matrix / 0.02)
    start = stats.multivariate_normal(wider @ matrix @ data / 0.02, wider)
    sample = mc.tempered_sir(target, start, 600, rng=0)
    mean = np.linalg.solve(0.01 * np.eye(100) + matrix @ matrix, matrix @ data)
    assert np.linalg.norm(mean) == pytest.approx(9.591778)
    assert_agrees(sample.estimate(), mean)
    assert_agrees(sample.estimate(lambda x: np.sum((x - mean) ** 2)), 96.983949)


def test_tempering_gives_the_same_answer_in_any_units():
    problem, units = PROBLEMS["Rosenbrock"], np.array([1e-6, 1e6])
    target = vectorized(lambda x: problem.log_posterior((x.T / units).T))
    sample = mc.tempered_sir(target, stats.norm(0, 10 * units), 1000, rng=0)
    assert_agrees(sample.estimate(), problem.mean * units, 0.1 * units)
    assert_agrees(sample.log_evidence, problem.log_evidence, 0.1)


def test_tempering_never_calls_the_target_outside_the_start():
    calls = []

    def target(p):
        calls.append(p)
        return 9 * np.log(p) + np.log1p(-p)

    sample = mc.tempered_sir(target, stats.uniform(), 500, rng=0)
    assert 0 < min(calls) < max(calls) < 1
    assert sample.evaluations == len(calls)
    assert_agrees(sample.estimate(), 10 / 12)
    assert_agrees(sample.log_evidence, -np.log(110))


def test_tempering_counts_impossible_draws_in_the_evidence():
    tail = vectorized(lambda x: np.where(x > 1, log_normal(x), -np.inf))
    sample = mc.tempered_sir(tail, stats.norm(), 1000, rng=0)
    assert_agrees(sample.estimate(), stats.truncnorm(1, np.inf).mean())
    assert_agrees(sample.log_evidence, stats.norm.logsf(1))
    assert_agrees(sample.stagewise_log_evidence, stats.norm.logsf(1))


def test_tempering_says_when_its_points_hardly_move():
    ring = vectorized(lambda x: log_normal(np.hypot(*x), 1, 1e-5))
    with pytest.warns(SeqbayesWarning, match="hardly moved"):
        assert not mc.tempered_sir(ring, stats.norm([0, 0]), 100, max_sweeps=2, rng=0).trusted


@pytest.mark.parametrize("step", [0.2, 0.7, 1.0])
def test_a_mixtures_step_leaves_it_unchanged(step):
    rng, shares, centres, scales = np.random.default_rng(0), [0.3, 0.7], [-1.0, 2.0], [0.5, 2.0]
    mixture = Mixture(np.array(shares), np.reshape(centres, (2, 1, 1)), np.reshape(scales, (2, 1, 1)) ** 2)
    points = mixture.propose(np.zeros((1, 20_000)), 1.0, rng)
    for _ in range(5):
        points = mixture.propose(points, step, rng)
    parts = stats.t(8, centres, scales)
    assert stats.kstest(points[0], lambda x: parts.cdf(x[:, None]) @ shares).pvalue > 1e-3
    np.testing.assert_allclose(np.exp(mixture.log_density(points)), parts.pdf(points.T) @ shares)


def test_renewal_spreads_copies_over_the_tempered_posterior():
    def evaluate(points):
        return Population(points, log_normal(points[0]), log_normal(points[0], 2, 0.5))

    rng, posterior = np.random.default_rng(0), stats.norm(1, np.sqrt(0.5))
    copies = evaluate(np.repeat(posterior.rvs((1, 40), random_state=rng), 50, axis=1))
    renewed, moves = renew(copies, evaluate, rng, temperature=0.25, correlation=0.01)
    assert moves.correlation <= 0.01
    assert stats.kstest(renewed.points[0], posterior.cdf).pvalue > 1e-3


# What every sampler shares

SAMPLERS = {
    "importance": lambda density, rng: mc.importance_sample(density, stats.norm(0, 2), 200, rng=rng),
    "sir": lambda density, rng: mc.markov_sir(density, bell, 0.0, 50, burn_in=10, rng=rng),
    "rejection": lambda density, rng: mc.rejection_sample(
        density, stats.norm(), 50, log_bound=0, max_evaluations=1000, rng=rng
    ),
    "metropolis": lambda density, rng: mc.adaptive_metropolis(density, 0.0, 50, burn_in=10, rng=rng),
    "tempering": lambda density, rng: mc.tempered_sir(density, stats.norm(0, 2), 100, rng=rng),
}
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)


@doubts_allowed
@every_sampler
def test_the_seed_alone_decides_the_draws(sampler):
    before = np.random.get_state()  # noqa: NPY002
    points = sampler(bell, 1).points
    np.testing.assert_array_equal(sampler(bell.function, np.random.default_rng(1)).points, points)
    assert not np.array_equal(sampler(bell, 2).points, points)
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@every_sampler
@pytest.mark.parametrize(
    ("density", "complaint"),
    [
        (lambda x: np.nan if x > 0 else 0.0, "NaN or [+]inf at the point"),
        (lambda x: np.inf, "NaN or [+]inf at the point"),
        (lambda x: None, "returned None"),
        (lambda x: [0.0, 0.0], r"one number for a point, not shape \(2,\)"),
        (vectorized(np.sum), "last axis"),
        (lambda x: -np.inf, "zero at all|-inf at the start|only 0 of"),
        (stats.norm(), "must be a function"),
    ],
)
def test_a_faulty_density_is_refused_with_the_cause(sampler, density, complaint):
    with pytest.raises(SeqbayesError, match=complaint):
        sampler(density, 0)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: mc.rejection_sample(bell, stats.norm(), log_bound=-0.1, rng=0), "is no bound"),
        (lambda: mc.rejection_sample(bell, stats.norm(), log_bound=np.inf), "finite number"),
        (lambda: mc.estimate(bell, stats.norm(), 1e4), "draws must be an integer"),
        (lambda: mc.estimate(bell, stats.norm(), rng="seed"), "rng must be"),
        (lambda: mc.estimate(lambda x: np.nan, stats.norm()), "not finite at the point"),
        (lambda: mc.estimate(bell, [0, 1]), "expected a frozen"),
        (lambda: mc.estimate(bell, mc.Distribution(lambda count, rng: np.ones((count, 2)))), "last axis"),
        (lambda: mc.importance_sample(bell, mc.Distribution(lambda count, rng: np.ones(count))), "give it a"),
        (lambda: mc.importance_sample(bell, stats.norm(), rng=0).resample(5, "best"), "scheme must be"),
        (lambda: mc.adaptive_metropolis(bell, np.nan), "finite point"),
        (lambda: mc.adaptive_metropolis(bell, 0.0, cov=[1, 1]), "cov must be a number"),
        (lambda: mc.adaptive_metropolis(bell, 0.0, cov=-1), "positive definite"),
        (lambda: mc.adaptive_metropolis(lambda x: 0.0, 0.0, rng=0), "finite integral"),
        (lambda: mc.tempered_sir(bell, stats.poisson(3)), "continuous"),
        (lambda: mc.tempered_sir(bell, stats.norm(), kept=1), "kept must"),
        (lambda: mc.rejection_indices([0, np.nan], 5), "without NaN"),
        (lambda: mc.r_hat(np.ones((100, 4))), "chain, draw"),
    ],
)
def test_a_faulty_argument_is_refused_with_the_cause(call, complaint):
    with pytest.raises(SeqbayesError, match=complaint):
        call()
