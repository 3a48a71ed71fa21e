"""The posterior of the parameters by Markov chains on a filter's likelihood, which may be a noisy estimate.

The chains move on the scale where the prior is N(0, I). They start about the posterior's mode, with its curvature
as their first proposal, so that little of the burn-in goes to finding the way.
"""

import json
from collections.abc import Callable, Collection

import numpy as np
import xarray as xr

from seqbayes.errors import ModelError, warn
from seqbayes.filters.protocol import Filter
from seqbayes.inference.likelihood import BEARABLE_NOISE, Likelihood, likelihood_of, noise_at
from seqbayes.inference.maximum import newton, noisy
from seqbayes.inference.maximum.surface import Surface
from seqbayes.inference.posterior import Posterior
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.bound import BoundModel
from seqbayes.model.declarations import Sensor
from seqbayes.model.model import Model
from seqbayes.montecarlo.arguments import check_count
from seqbayes.montecarlo.convergence import FEWEST_DRAWS
from seqbayes.montecarlo.distributions import Distribution
from seqbayes.montecarlo.metropolis import Chains, run_chains
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.results import provenance
from seqbayes.tracing.vectorized import vectorized

_FIRST_DRAWS = 32  # from the prior, of which the best are climbed from
_NEGLIGIBLE_MODE = 15.0  # this far below the best in log density


def sample_by_chains(
    observations: Observations,
    method: Filter,
    draws: int,
    chains: int,
    burn_in: int | None,
    seed: int,
    keep: Collection[str] | None,
    progress: bool | None,
) -> xr.DataTree:
    check_count("draws", draws, least=FEWEST_DRAWS)
    likelihood, rng = likelihood_of(observations, method, "sample", seed), np.random.default_rng(seed)
    parameters = _parameters_alone(observations)
    posterior = Posterior(parameters, observations, ("r_hat", "ess"), shared=True, keep=keep)
    size, natural = parameters.size, parameters.prior.from_normal
    burn_in = (200 if likelihood.random else 400) + 50 * size if burn_in is None else burn_in
    check_count("burn_in", burn_in, least=0)

    def log_posterior(normal: Matrix) -> Vector:
        return likelihood(natural(normal)) - 0.5 * (normal**2).sum(axis=0)

    with progress_bar(None, progress, "run") as likelihood.show, np.errstate(all="ignore"):
        modes, root = _modes(log_posterior, likelihood, parameters, chains, rng)
        if likelihood.reconsider(natural(modes)[:, 0]):
            modes, root = _modes(log_posterior, likelihood, parameters, chains, rng)
        mode = natural(modes)[:, 0]
        noise, doubts = noise_at(likelihood, mode), likelihood.reservations(mode)
        starts = Distribution(lambda count, rng: modes + root @ rng.standard_normal(modes.shape))
        settings = "the posterior", starts, draws, chains, burn_in, root @ root.T, rng
        found = run_chains(vectorized(log_posterior), *settings, leaps=True, thinning=1 if likelihood.random else 3)

    if found.doubts:
        remedy = "use more particles" if noise > BEARABLE_NOISE else "raise draws= and burn_in="
        doubts.append(f"these draws cannot be trusted: {'; '.join(found.doubts)}; {remedy}")
    for doubt in doubts:
        warn(doubt)
    points = natural(found.pooled).reshape(found.points.shape)
    posterior.add(0, points, np.nan, r_hat=found.r_hat.max(), ess=found.ess.min())
    attrs = provenance(getattr(likelihood, "method", method), parameters, seed) | {
        "seed": seed if seed < 2**63 else str(seed),
        "sampler": json.dumps({"draws": int(draws), "chains": int(chains), "burn_in": int(burn_in)}),
        "functions": json.dumps(likelihood.routes),
        "model_runs": likelihood.evaluations,
        "acceptance": found.acceptance,
        "log_likelihood_noise": noise,
    }
    tree = posterior.tree(_history(found, parameters), attrs)
    tree["summary"] = tree["summary"].to_dataset().drop_vars("log_likelihood")  # chains do not give the evidence
    return tree


def _parameters_alone(observations: Observations) -> BoundModel:
    """A static model with the same parameters, for their prior and their labels."""
    model = observations.model
    alone = Model(parameters=model.parameters, sensors=Sensor(model.observed, log_likelihood=lambda: 0.0))
    return BoundModel(alone, observations.schema)


def _modes(
    log_posterior: Callable[[Matrix], Vector],
    likelihood: Likelihood,
    parameters: BoundModel,
    chains: int,
    rng: np.random.Generator,
) -> tuple[Matrix, Matrix]:
    """A mode for each chain, the best first, and a root of the covariance there.

    Where it is cheap each chain climbs from a draw of its own, so that rival modes show in R-hat.
    """
    size, surface = parameters.size, Surface(log_posterior, np.ones(parameters.size, bool))
    trials = np.hstack([np.zeros((size, 1)), rng.standard_normal((size, _FIRST_DRAWS))])
    heights = log_posterior(trials)
    if heights.max() == -np.inf and likelihood.reconsider(parameters.prior.from_normal(trials[:, :1])[:, 0]):
        heights = log_posterior(trials)
    if heights.max() == -np.inf:
        likelihood.reservations(parameters.prior.from_normal(trials[:, :1])[:, 0])  # which names the cause
        raise ModelError("the data are impossible under nearly every draw from the prior")
    best = [trials[:, each] for each in np.argsort(-heights)[:chains] if heights[each] > -np.inf]
    if likelihood.random or any(each.prior.discrete for each in parameters.space.unknowns):
        mode, root, _ = noisy.follow_cloud(surface, best[0], np.eye(size) / 2, 100, rng)
        return mode[:, None].repeat(chains, axis=1), root
    summits = [newton.climb(surface, each, np.eye(size), 50) for each in best]
    summits.sort(key=lambda each: -each.height)
    modes = [each.point for each in summits if each.height > summits[0].height - _NEGLIGIBLE_MODE]
    root = surface.shortened(summits[0].axes / np.sqrt(np.maximum(summits[0].curvatures, 0.1)), 1.0)
    return np.array([modes[chain % len(modes)] for chain in range(chains)]).T, root


def _history(found: Chains, parameters: BoundModel) -> xr.Dataset:
    labels = np.array(parameters.space.labels, object)
    return xr.Dataset(
        {
            "log_density": (("chain", "draw"), found.log_density),
            "r_hat": ("unknown", found.r_hat),
            "ess": ("unknown", found.ess),
        },
        {"unknown": labels},
    )
