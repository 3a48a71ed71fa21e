"""Particle filters. The peers run the bootstrap filter, resampling systematically below N/2."""

import math
from functools import partial

import numpy as np

from agreement import statistically
from case import Case, Job, load_jax
from problems import Radar, SharpPositions, Volatility


def summary(log_likelihood, mean, covariance):
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    return {
        "log-likelihood": float(log_likelihood),
        "average mean": np.mean(mean, axis=0),
        "average sd": np.mean(sd, axis=0),
        "last mean": np.asarray(mean)[-1],
    }


def weighted_moments(weights, points):
    mean = weights @ points
    centred = points - mean
    return mean, (centred.T * weights) @ centred


def log_density(problem, xp):
    """log p(y | x), for one point or for points along the last axis."""
    if isinstance(problem, Volatility):
        return lambda y, x: -0.5 * (math.log(2 * math.pi) + x[0] + y[0] ** 2 * xp.exp(-x[0]))
    _, sense = problem.functions(xp)
    constant = np.log(2 * np.pi * problem.sd**2).sum()
    return lambda y, x: -0.5 * (constant + (sense(x).T - y) ** 2 @ problem.sd**-2)


def seqbayes(problem, count):
    import seqbayes as sb

    model, data, method = problem.model(), problem.dataset(), sb.ParticleFilter(count)
    return Job(
        lambda seed: sb.run(model, data, method, rng=seed),
        lambda result: summary(result.log_likelihood.sum(), **problem.moments(result)),
    )


def smcx(problem, count):
    jax = load_jax()
    from smcx import bootstrap_init, bootstrap_step

    jnp, normal, size = jax.numpy, jax.random.normal, len(problem.mean)
    move, density = problem.functions(jnp)[0], log_density(problem, jnp)
    prior_root, drift_root = np.linalg.cholesky(problem.covariance), np.linalg.cholesky(problem.drift)

    def start(key, count):
        return problem.mean + normal(key, (count, size)) @ prior_root.T

    def propagate(key, x):
        return move(x) + drift_root @ normal(key, (size,))

    def moments(checkpoint):
        return weighted_moments(jnp.exp(checkpoint.state.log_weights), checkpoint.state.particles)

    # Its one-call filter gives moments only by storing every row's particles, so scan its step instead.
    def step(checkpoint, row):
        checkpoint, _ = bootstrap_step(row[0], checkpoint, propagate, density, row[1])
        return checkpoint, moments(checkpoint)

    @jax.jit
    def run(key, y):
        keys = jax.random.split(key, len(y))
        first, _ = bootstrap_init(keys[0], start, density, y[0], count)
        last, rest = jax.lax.scan(step, first, (keys[1:], y[1:]))
        rows = [jnp.concatenate([a[None], b]) for a, b in zip(moments(first), rest, strict=True)]
        return last.state.log_marginal_likelihood, *rows

    observations = jnp.asarray(problem.observations)
    return Job(
        lambda key: jax.block_until_ready(run(key, observations)),
        lambda result: summary(*map(np.asarray, result)),
        prepare=jax.random.key,
    )


def particles(problem, count):
    from particles import SMC, FeynmanKac
    from particles.collectors import Moments

    move, density, size = problem.functions(np)[0], log_density(problem, np), len(problem.mean)
    prior_root, drift_root = np.linalg.cholesky(problem.covariance), np.linalg.cholesky(problem.drift)

    # Its lowest-level model, which saves building a distribution object for every row.
    class Bootstrap(FeynmanKac):
        def __init__(self, seed):
            super().__init__(len(problem.observations))
            self.rng = np.random.default_rng(seed)

        def M0(self, N):
            return problem.mean + self.rng.standard_normal((N, size)) @ prior_root.T

        def M(self, t, xp):
            return (move(xp.T) + np.dot(drift_root, self.rng.standard_normal((size, count)))).T

        def logG(self, t, xp, x):
            return density(problem.observations[t], x.T)

    def prepare(seed):
        np.random.seed(seed)  # noqa: NPY002 (it resamples with the global generator)
        collect = [Moments(mom_func=weighted_moments)]
        return SMC(fk=Bootstrap(seed), N=count, resampling="systematic", ESSrmin=0.5, collect=collect)

    def call(smc):
        smc.run()
        return smc

    return Job(call, lambda smc: summary(smc.logLt, *zip(*smc.summaries.moments, strict=True)), prepare)


def case(problem, rows, count, runs):
    contenders = {run.__name__: partial(run, count=count) for run in (seqbayes, smcx, particles)}
    per = (rows * count, "particle and row")
    return Case(partial(problem, rows), contenders, statistically, ratio=3, per=per, runs=runs)


def accuracy(problem, rows):
    """The error of the log-likelihood, to be read against the time that it took."""

    def remark(answers):
        errors = np.array([answer["log-likelihood"] for answer in answers]) - problem(rows).log_likelihood()
        return f"RMS error {np.sqrt(np.mean(errors**2)):.2g}"

    runs = [(run, count) for run in (seqbayes, smcx, particles) for count in (1000, 10_000)]
    contenders = {f"{run.__name__}, {count:,}": partial(run, count=count) for run, count in runs}
    return Case(partial(problem, rows), contenders, remark=remark, runs=30)


CASES = {
    "particle-volatility-1k": case(Volatility, 750, 1000, runs=30),
    "particle-volatility-100k": case(Volatility, 750, 100_000, runs=8),
    "particle-radar": case(Radar, 200, 10_000, runs=20),
    "particle-accuracy-volatility": accuracy(Volatility, 750),
    "particle-accuracy-sharp": accuracy(SharpPositions, 200),
}
