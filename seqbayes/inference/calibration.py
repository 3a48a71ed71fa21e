"""What `invert` and `Inversion` share: a search for each series, and the result that they come to."""

from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import ModelError, warn
from seqbayes.filters.ensemble_inversion import EnsembleKalmanInversion
from seqbayes.filters.requirements import require_moments
from seqbayes.filters.unscented_inversion import UnscentedKalmanInversion
from seqbayes.inference.answer import plausible
from seqbayes.inference.locality import Locality
from seqbayes.inference.posterior import Posterior
from seqbayes.inference.problem import Series, StaticProblem
from seqbayes.inference.refinement import Refinement
from seqbayes.inference.schemes import Rules
from seqbayes.inference.search import CURVED, Iteration, Search
from seqbayes.inference.whitening import Whitening
from seqbayes.kernels.compiled import Flags
from seqbayes.montecarlo.arguments import check_count
from seqbayes.streams.results import provenance
from seqbayes.streams.runner import require_method, seed_from

METHODS = {method.__name__: method for method in (EnsembleKalmanInversion, UnscentedKalmanInversion)}
DRAWS = 4000
_HEALTH = ("misfit", "data", "nonlinearity", "converged", "restarts", "runs", "failed_runs")


class Calibration:
    def __init__(self, problem: StaticProblem, method: Any, rng: Any, restarts: int | None, keep: Any) -> None:
        require_method(method)
        if not isinstance(method, EnsembleKalmanInversion | UnscentedKalmanInversion):
            raise ModelError(f"an inversion needs {' or '.join(METHODS)}, not {type(method).__name__}; use sb.run")
        if restarts is not None:
            check_count("restarts", restarts, least=0)
        require_moments(problem.model, type(method).__name__)
        for unknown in (unknown for unknown in problem.model.space.unknowns if unknown.prior.discrete):
            raise ModelError(f"a Kalman inversion cannot move {unknown.name!r}, which is discrete; use sb.sample")
        self.problem, self.method, self.keep = problem, method, keep
        self.seed = seed_from(0 if rng is None and not method.random else rng)
        Posterior(problem.model, problem.observations, _HEALTH, keep=keep)  # to refuse clashing names now
        self.searches = [self._search(each, restarts) for each in problem.series]

    def _search(self, series: Series, restarts: int | None) -> Search:
        problem, rules = self.problem, Rules(self.method)
        if localization := self.method.settings.get("localization"):
            rules = Rules(self.method, Locality(localization, problem, series).update)
        return Search(
            rules, problem.size, Whitening(problem.model, series.y), restarts, problem.rng(series, self.seed)
        )

    def refuse_failures(self, search: Search, series: Series, failed: Flags | None, cause: str) -> None:
        if failed is not None and search.gives_up(failed):
            raise ModelError(
                f"{self.problem.name(series)}{failed.sum()} of {len(failed)} model runs failed in iteration "
                f"{len(search.history) + 1}, which leaves too few to go on with: {cause}"
            )

    def result(self, refinements: list[Refinement] | None = None) -> xr.DataTree:
        problem, doubts = self.problem, dict[str, list[str]]()
        health = (*_HEALTH, *["ess", "pareto_k"] * bool(refinements))
        posterior = Posterior(problem.model, problem.observations, health, keep=self.keep)
        for place, (series, search) in enumerate(zip(problem.series, self.searches, strict=True)):
            numbers, refined = _health(search), refinements[place] if refinements else None
            assert search.best is not None
            normal = search.draws(DRAWS) if refined is None else refined.draws(DRAWS)[:, None]
            draws = problem.natural(normal.reshape(len(normal), -1), series).reshape(-1, *normal.shape[1:])
            del normal
            if refined is None:
                posterior.add(series.number, draws, search.best.log_evidence, **numbers)
            else:
                sample = refined.sample
                numbers["runs"] += sample.draws
                numbers["failed_runs"] += refined.failed
                # The extra runs may have found the fit that the inversion missed.
                least = max(2 * (search.best.log_constant - refined.highest_log_likelihood), 0)
                numbers["misfit"] = numbers["misfit"] if search.best.fits else min(numbers["misfit"], least)
                numbers |= {"ess": sample.ess, "pareto_k": sample.pareto_k}
                posterior.add(series.number, draws, refined.log_evidence, **numbers)
                posterior.out.write_sample(problem.natural(sample.points, series), sample.weights, 1.0)
            for kind, doubt in _doubts(search, numbers, refined, problem.complaint).items():
                doubts.setdefault(kind, []).append(problem.name(series) + doubt)
        said = [
            each[0] + f" (likewise in {len(each) - 1} more series)" * (len(each) > 1) for each in doubts.values()
        ]
        for doubt in said:
            warn(doubt)
        attrs = provenance(self.method, problem.model, self.seed) | {"doubts": "\n".join(said)}
        return posterior.tree(self._history(posterior), attrs)

    def _history(self, posterior: Posterior) -> xr.Dataset:
        length = max(len(search.history) for search in self.searches)
        table = np.full((len(Iteration._fields), self.problem.observations.series_count, length), np.nan)
        for series, search in zip(self.problem.series, self.searches, strict=True):
            table[:, series.number, : len(search.history)] = np.transpose(search.history)
        columns = zip(Iteration._fields, table, strict=True)
        variables = {name: posterior.labelled(values, ("iteration",)) for name, values in columns}
        return posterior.dataset(variables, iteration=np.arange(1, length + 1))


def _health(search: Search) -> dict[str, float]:
    best, history = search.best, search.history
    assert best is not None
    numbers = best.misfit, len(search.whitening.y), best.nonlinearity, best.scheme.converged, search.attempt
    return dict(zip(_HEALTH, (*numbers, history[-1].runs, sum(each.failed for each in history)), strict=True))


def _doubts(
    search: Search, numbers: dict[str, float], refined: Refinement | None, complaint: str
) -> dict[str, str]:
    """Each kind of reason not to trust one series' answer."""
    doubts, best = {}, search.best
    assert best is not None
    if not plausible(numbers["misfit"], len(search.whitening.y)):
        tries = f", after {search.attempt} restarts" * bool(search.attempt)
        cause = "this is a local optimum, or the model or its noise is wrong"
        if not search.spans:
            cause = (
                "there are too few members to fit them (localization= may help), or the model or its noise is wrong"
            )
        elif numbers["nonlinearity"] ** 2 > numbers["misfit"] / 20:
            cause = "the model is too curved for a Gaussian answer, or this is a local optimum"
        elif search.kind == "tempering":
            cause = (
                "tempering has lost its way (the mean-field scheme is surer), or the model or its noise is wrong"
            )
        doubts["fit"] = f"the misfit is {numbers['misfit']:.4g} for {numbers['data']:.0f} data{tries}: {cause}"
    if numbers["failed_runs"]:
        last = f", {best.failed} of them in the last iteration" * bool(best.failed)
        example = f", as when {complaint}" * bool(complaint)
        doubts["failed"] = f"{numbers['failed_runs']:.0f} of {numbers['runs']:.0f} model runs failed{last}{example}"
    if refined is not None:
        if reasons := refined.sample.doubts:
            doubts["weights"] = f"the refined posterior cannot be trusted: {'; '.join(reasons)}; raise refine="
        return doubts
    if not numbers["converged"]:
        doubts["converged"] = "the inversion did not converge; see its history, and raise max_iterations="
    if numbers["nonlinearity"] > CURVED:
        cure = "sb.invert(..., refine=) corrects it" if search.spans else "check it with more members"
        doubts["curved"] = (
            f"the model is far from linear over this answer (nonlinearity {numbers['nonlinearity']:.3g}), "
            f"so it may not be the posterior; {cure}"
        )
    elif not doubts and search.kind == "tempering" and search.spans and (offset := best.offset) > 1:
        doubts["offset"] = (
            f"the last runs put the posterior {offset:.2g} standard deviations from where tempering ended; "
            "the mean-field scheme is surer, and sb.invert(..., refine=) corrects it"
        )
    return doubts
