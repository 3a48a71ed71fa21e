"""The Monte Carlo posterior of a model's parameters, from all the data at once."""

import json
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.inference.chains import sample_by_chains
from seqbayes.inference.posterior import Posterior
from seqbayes.inference.problem import StaticProblem
from seqbayes.kernels.blas import blas_for
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.model import Model
from seqbayes.montecarlo.arguments import check_count
from seqbayes.montecarlo.distributions import Distribution
from seqbayes.montecarlo.tempering import Stage, Unreachable, tempered_sir
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.runner import seed_from
from seqbayes.tracing.vectorized import vectorized
from seqbayes.version import __version__

_FEWEST_POINTS = 2000  # a smaller population misses modes, so fewer draws than this are thinned from it


def sample(
    model: Model,
    data: Any,
    method: Filter | None = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    burn_in: int | None = None,
    max_sweeps: int | None = None,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    keep: Collection[str] | None = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """Draw from the posterior of the parameters, which all series share.

    With a method, Markov chains run on the likelihood that it gives. Without one the transition, if any, must
    have no noise; tempered SIR then draws each series' starting state too, and finds the evidence.

    Args:
        draws: In each chain.
        chains: Without a method, groups of one population, cut so that relatives stay together.
        burn_in: With a method, the steps of each chain that tune the proposals and are dropped.
        max_sweeps: Without one, the most Metropolis moves of each point in one stage; by default 50.
        keep: From "sd", "covariance" and "quantiles", for the summary.

    Returns:
        `posterior`, the draws over `(chain, draw)`; `summary`, in the layout of one row of `run`, whose
        `log_likelihood` is the log evidence; and `history`, the stages or the chains' log densities.
    """
    check_count("draws", draws, least=1)
    check_count("chains", chains, least=1)
    observations, seed = Observations(model, data, dim, series), seed_from(rng)
    if method is None and burn_in is not None:
        raise SeqbayesError("burn_in= is for Markov chains, which sample runs only when it is given a method")
    if method is not None and max_sweeps is not None:
        raise SeqbayesError("max_sweeps= is for tempered SIR, which sample runs only when it is given no method")
    if method is not None:
        return sample_by_chains(observations, method, draws, chains, burn_in, seed, keep, progress)
    max_sweeps = 50 if max_sweeps is None else max_sweeps
    problem = StaticProblem(observations, "sample")
    posterior = Posterior(problem.model, observations, ("log_likelihood_se",), shared=True, keep=keep)
    prior = Distribution(
        lambda count, rng: rng.standard_normal((problem.joint_size, count)), vectorized(_log_normal)
    )
    thinning = math.ceil(_FEWEST_POINTS / (draws * chains))
    count = draws * chains * thinning

    with progress_bar(None, progress, "run") as show, blas_for(problem.joint_size * count):

        @vectorized
        def log_posterior(normal: Matrix) -> Vector:
            show(normal.shape[1])
            return _log_normal(normal) + problem.joint_log_likelihood(normal)

        try:
            found = tempered_sir(log_posterior, prior, count, max_sweeps=max_sweeps, rng=seed)
        except Unreachable:
            cause = f", as when {problem.complaint}" * bool(problem.complaint)
            raise ModelError(
                f"the data are impossible under nearly every draw from the prior{cause}; "
                "check the priors and the noise, or raise draws="
            ) from None

    # In family order, ArviZ's R-hat and ESS show whatever the moves have not forgotten.
    points = problem.joint_natural(np.ascontiguousarray(found.points[:, found.family_order[::thinning]]))
    log_evidence, error = found.log_evidence
    for each in problem.series:
        posterior.add(
            each.number, points[each.number].reshape(-1, chains, draws), log_evidence, log_likelihood_se=error
        )
    columns = zip(Stage._fields, zip(*found.stages, strict=True), strict=True)
    history = xr.Dataset(
        {name: ("iteration", np.array(values)) for name, values in columns},
        {"iteration": np.arange(len(found.stages))},
    )
    attrs = {
        "method": "tempered SIR",
        "settings": json.dumps({"draws": int(draws), "chains": int(chains), "max_sweeps": int(max_sweeps)}),
        "seed": seed if seed < 2**63 else str(seed),
        "seqbayes_version": __version__,
        "functions": json.dumps(problem.model.routes),
        "model_runs": found.evaluations,
    }
    return posterior.tree(history, attrs)


def _log_normal(points: Matrix) -> Vector:
    return -0.5 * ((points**2).sum(axis=0) + len(points) * math.log(2 * math.pi))
