"""Lynx and hare on the real pelts: the error of the posterior mean, against the number of model runs."""

from functools import partial
from pathlib import Path

import numpy as np

from case import Case, Demand, Job

PELTS = Path(__file__).parents[2] / "data" / "lynx_hare.csv"
NAMES = ["u", "v", "alpha", "beta", "gamma", "delta"]
# From posteriordb, where the noise is unknown too and comes out as 0.25.
MEANS = np.array([34.04, 5.94, 0.5469, 0.02775, 0.8001, 0.02409])
SDS = np.array([2.92, 0.53, 0.0631, 0.00415, 0.0894, 0.00353])
NOISE = 0.25


def rates(u, v, alpha, beta, gamma, delta):
    return (alpha - beta * v) * u, (delta * u - gamma) * v


def priors():
    from scipy import stats

    start = stats.lognorm(1, scale=10)
    large, small = (stats.truncnorm(-mean / sd, np.inf, mean, sd) for mean, sd in ((1, 0.5), (0.05, 0.05)))
    return dict(zip(NAMES, [start, start, large, small, large, small], strict=True))


def score(means, runs):
    return {"error": np.max(np.abs(means - MEANS) / SDS), "runs": runs}


def remark(answers):
    errors, runs = (np.array([answer[name] for answer in answers]) for name in ("error", "runs"))
    return f"{np.median(errors):.2f} sd off, at worst {errors.max():.2f}, after {runs.mean():,.0f} model runs"


def seqbayes(prior, members=None, refine=0, sample=False):
    from scipy import stats

    import seqbayes as sb

    state = {name: prior.pop(name) for name in NAMES[:2]}
    sigma = stats.lognorm([1, 1], scale=np.exp(-1)) if sample else NOISE
    sensor = sb.Sensor(["hare", "lynx"], lambda u, v: (u, v), noise=sb.LogNormal(sd="sigma"))
    model, data = sb.Model(state, prior | {"sigma": sigma}, sb.ODE(rates), sensor), sb.open_observations(PELTS)
    method = sb.EnsembleKalmanInversion(members) if members else sb.UnscentedKalmanInversion()
    verb = sb.sample if sample else partial(sb.invert, method=method, refine=refine)

    def read(result):
        runs = result.attrs["model_runs"] if sample else result["summary"].runs.item()
        return score(np.array([result["summary"][name].item() for name in NAMES]), runs)

    return Job(lambda seed: verb(model, data, rng=seed), read)


def iterative_ensemble_smoother(prior, steps, members=100):
    """It gets the scales that suit it: standard normal unknowns, and the logarithms of the pelts."""
    from iterative_ensemble_smoother import ESMDA
    from scipy import special

    pelts = np.genfromtxt(PELTS, delimiter=",", names=True)
    observed = np.log(np.column_stack([pelts["hare"], pelts["lynx"]])).ravel()

    def natural(normal):
        return np.array([each.ppf(special.ndtr(row)) for each, row in zip(prior.values(), normal, strict=True)])

    def simulate(unknowns, h=0.05):
        def slope(logs):
            return np.array(rates(*np.exp(logs), *unknowns[2:])) / np.exp(logs)

        path = [np.log(unknowns[:2])]
        for _ in range(round((len(pelts) - 1) / h)):
            a = slope(x := path[-1])
            b = slope(x + h / 2 * a)
            c = slope(x + h / 2 * b)
            path.append(x + h / 6 * (a + 2 * b + 2 * c + slope(x + h * c)))
        return np.vstack(path[:: round(1 / h)])

    def call(seed):
        rng = np.random.default_rng(seed)
        normal = rng.standard_normal((len(prior), members))
        smoother = ESMDA(np.full(len(observed), NOISE**2), observed, alpha=steps, seed=rng)
        for _ in range(steps):
            smoother.prepare_assimilation(Y=simulate(natural(normal)))
            normal = smoother.assimilate_batch(X=normal)
        return natural(normal).mean(axis=1)

    return Job(call, lambda means: score(means, steps * members))


def within(limit):
    return Demand(f"≤ {limit} sd", lambda result: all(answer["error"] <= limit for answer in result.answers))


INVERSIONS = {
    "seqbayes, unscented": seqbayes,
    "seqbayes, 100 members": partial(seqbayes, members=100),
    "seqbayes, unscented, refined": partial(seqbayes, refine=3600),
} | {f"iterative_ensemble_smoother, {n} steps": partial(iterative_ensemble_smoother, steps=n) for n in (4, 20, 40)}

CASES = {
    "inversion-accuracy": Case(priors, INVERSIONS, demand=within(0.6), remark=remark, runs=8),
    "sample-lynx-hare": Case(
        priors, {"seqbayes": partial(seqbayes, sample=True)}, seconds=30, remark=remark, runs=2
    ),
}
