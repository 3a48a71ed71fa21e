"""Kalman inversion of a model that can be run from here."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import xarray as xr

from seqbayes.errors import ModelError
from seqbayes.filters.protocol import Filter
from seqbayes.inference.calibration import DRAWS, Calibration
from seqbayes.inference.problem import Series, StaticProblem
from seqbayes.inference.refinement import FEWEST_RUNS, Refinement
from seqbayes.inference.search import Search
from seqbayes.inference.simulators import Simulators
from seqbayes.kernels.blas import blas_as_found, blas_for
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.model import Model
from seqbayes.montecarlo.arguments import check_count
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar


def invert(
    model: Model,
    data: Any,
    method: Filter,
    *,
    refine: int = 0,
    restarts: int | None = None,
    executor: Any = None,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    keep: Collection[str] | None = None,
    progress: bool | None = None,
) -> xr.DataTree:
    """The posterior of the parameters and the starting state, from all the data at once, series by series.

    Args:
        model: One without transition noise.
        method: `UnscentedKalmanInversion()` or `EnsembleKalmanInversion(members)`.
        refine: How many more model runs to spend, for each series, on correcting the Gaussian answer by importance
            sampling.
        restarts: How often to start again while the misfit is far above the number of data. By default five
            times, or never with fixed `steps=` or no more members than unknowns.
        executor: A `concurrent.futures` executor or a Dask client, which gets each run of the simulator.
        keep: What the summary holds, from "sd", "covariance" and "quantiles".

    The other arguments are those of `run`.

    Returns:
        A tree of `posterior` (draws over `chain` and `draw`), `summary` (one row in the layout of `run`, whose
        `log_likelihood` is the log evidence) and `history` (the iterations).
    """
    problem = StaticProblem(Observations(model, data, dim, series), "sb.invert")
    calibration = Calibration(problem, method, rng, restarts, keep)
    if refine != 0:
        check_count("refine", refine, least=FEWEST_RUNS)
        if not calibration.searches[0].spans:
            raise ModelError(f"refine= needs more members than the {problem.size} unknowns, to draw from them all")
    simulators, refinements = Simulators(problem.model, executor), []
    with progress_bar(None, progress, " runs") as show:
        for each, search in zip(problem.series, calibration.searches, strict=True):
            while not search.done:
                _iterate(calibration, each, search, simulators)
                show(search.normal.shape[1])
            if refine:
                log_likelihood = partial(_log_likelihood, problem, each, show)
                draws = search.draws(DRAWS).reshape(problem.size, -1)
                with blas_for(problem.size * refine):
                    refinements.append(Refinement(log_likelihood, draws, refine, search.rng))
    problem.complaint = simulators.complaint or problem.complaint
    return calibration.result(refinements)


def _iterate(calibration: Calibration, series: Series, search: Search, simulators: Simulators) -> None:
    problem = calibration.problem
    # Points that were lifted from a basis are large, and will be lifted afresh.
    record, crashed = problem.record(
        search.normal, series, search.scheme.weights, overwrite=search.basis is not None
    )
    residuals, failed = search.whitening.residuals(record.outputs, crashed)
    try:
        cause = simulators.complaint or problem.complaint or "their outputs are beyond 1e100"
        calibration.refuse_failures(search, series, failed, cause)
    except ModelError as error:
        raise error from simulators.error
    search.whitening.read_noise(record)
    search.assimilate(residuals, failed)


def _log_likelihood(problem: StaticProblem, series: Series, show: Callable[[int], Any], normal: Matrix) -> Vector:
    show(normal.shape[1])
    with blas_as_found():
        return problem.log_likelihood(normal, series)
