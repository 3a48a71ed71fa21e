"""Maximum-likelihood parameters, with their standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import ModelError, SeqbayesError, warn
from seqbayes.filters.protocol import Filter
from seqbayes.inference.likelihood import Likelihood, likelihood_of, possible_start
from seqbayes.inference.maximum import maximise
from seqbayes.inference.posterior import series_axes
from seqbayes.kernels.compiled import Flags, Matrix, Vector
from seqbayes.kernels.moments import wrapped
from seqbayes.model.declarations import Variable
from seqbayes.model.model import Model
from seqbayes.model.space import Unknown
from seqbayes.montecarlo.arguments import check_count
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.runner import seed_from

_QUARTILE = 0.6745
_NOISIEST = 0.75  # the standard error of the log-likelihood, past which its maximum is mostly chance


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit` found. An estimate that is on a bound, or that the data leave open, has no standard error."""

    parameters: dict[str, Any]
    standard_errors: dict[str, Any]
    log_likelihood: float
    model: Model
    """The same model, with the estimates as numbers."""
    converged: bool
    doubts: tuple[str, ...]
    """Each reason not to trust the result; `fit` also warns of them."""
    log_likelihood_se: float
    """The Monte Carlo error under a random method, and otherwise zero."""
    evaluations: int
    _labels: Any
    _columns: dict[str, Any]
    _root: Matrix

    @property
    def table(self) -> pd.DataFrame:
        """A row for each estimated number: `estimate`, `standard_error` and `note`."""
        return pd.DataFrame(self._columns, self._labels)

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the estimates, from the curvature at the maximum."""
        return pd.DataFrame(self._root @ self._root.T, self._labels, self._labels)

    @property
    def aic(self) -> float:
        """Akaike's criterion: of models for the same data, the lower forecasts better."""
        return 2 * (len(self._labels) - self.log_likelihood)

    def __repr__(self) -> str:
        error = f" ± {self.log_likelihood_se:.2f}" * bool(self.log_likelihood_se)
        outcome = "converged" if self.converged else "NOT converged"
        table = self.table if self.table.note.any() else self.table.drop(columns="note")
        return "\n".join([
            f"Fit: log-likelihood {self.log_likelihood:.3f}{error}, {outcome} in {self.evaluations:,} evaluations",
            table.to_string(float_format="{:.5g}".format, na_rep="-", max_rows=40),
            *(f"Doubt: {doubt}" for doubt in self.doubts),
        ])  # fmt: skip


def fit(
    model: Model,
    data: Any,
    method: Filter | None = None,
    *,
    start: Mapping[str, Any] | None = None,
    max_iterations: int = 200,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Find the parameters under which the data are most likely. All series share them.

    The parameters that have a distribution are estimated. It supplies only their bounds, and its median a start.

    Args:
        method: The filter that gives the likelihood. Without transition noise none is needed, and the starting
            state is then estimated too.
        start: Values to start from, by name.
        max_iterations: Of each climb.
        rng: A seed or a NumPy `Generator`, for a random method.
    """
    check_count("max_iterations", max_iterations, least=1)
    observations, seed = Observations(model, data, dim, series), seed_from(rng)
    likelihood = likelihood_of(observations, method, "fit", seed)
    point, scales, (lower, upper) = _starting(likelihood, start)
    free = scales > 0

    def heights(values: Matrix) -> Vector:
        points = point[:, None].repeat(values.shape[1], axis=1)
        points[free] = values
        return likelihood(points)

    with progress_bar(None, progress, "run") as likelihood.show:
        point = possible_start(likelihood, point)
        settings = max_iterations, np.random.default_rng(seed), likelihood.random
        first = point[free]
        for _ in range(2):
            found = maximise(heights, first, scales[free], (lower[free], upper[free]), *settings)
            point[free], first = found.point, np.where(found.at_bound, first, found.point)
            if not likelihood.reconsider(point):
                break
    for unknown, place in likelihood.places:
        if unknown.variable.period is not None:
            period = unknown.each("period", unknown.variable.period)
            point[place] = wrapped(point[place], period)

    labels = _labels(likelihood, len(point))[free]
    open_ended = found.at_bound | found.undetermined
    root = np.where(open_ended[:, None], np.nan, found.root)
    errors = np.zeros(len(point))
    errors[free] = np.where(open_ended, np.nan, np.linalg.norm(root, axis=1))
    notes = np.where(found.at_bound, "on a bound", np.where(found.undetermined, "undetermined", ""))

    doubts = likelihood.reservations(point)
    if not found.converged:
        doubts.append("the fit did not converge; try another start=, or a prior that ends where the model does")
    elif found.undetermined.any():
        doubts.append(f"the data do not determine {', '.join(labels[found.undetermined][:10])}")
    if found.error > _NOISIEST:
        doubts.append("the likelihood is too noisy to place its maximum well; use more particles or members")
    for doubt in doubts:
        warn(doubt)
    estimates = _by_name(likelihood, observations, point, free)
    return Fit(
        estimates,
        _by_name(likelihood, observations, errors, free),
        float(found.height),
        _with_numbers(model, estimates),
        bool(found.converged),
        tuple(doubts),
        float(found.error),
        likelihood.evaluations,
        labels,
        {"estimate": point[free], "standard_error": errors[free], "note": notes},
        root,
    )


def _starting(likelihood: Likelihood, start: Any) -> tuple[Vector, Vector, tuple[Vector, Vector]]:
    """The first point, the prior's width about it, and the bounds."""
    size, supports = sum(place.size for _, place in likelihood.places), likelihood.space.supports
    low, point, high = likelihood.quantiles(np.array([-_QUARTILE, 0.0, _QUARTILE])).T.copy()
    lower, upper, scales = np.empty(size), np.empty(size), abs(high - low)
    for unknown, place in likelihood.places:
        if unknown.prior.discrete:
            raise ModelError(f"fit cannot climb along {unknown.name!r}, which is discrete; use sb.sample")
        lower[place], upper[place] = (limit[unknown.slots] for limit in supports)
    places = {unknown.name: place for unknown, place in likelihood.places if scales[place].any()}
    if not places:
        raise ModelError("fit has nothing to estimate: give a parameter or a start a distribution")
    if not isinstance(start, Mapping | None):
        raise SeqbayesError(f"start= must map names to values, not {start!r}")
    for name, value in (start or {}).items():
        if name not in places:
            raise SeqbayesError(f"start= names {name!r}, but fit estimates only {', '.join(places)}")
        place = places[name]
        try:
            point[place] = np.ravel(value) if np.size(value) != place.size else np.reshape(value, place.shape)
        except (TypeError, ValueError):
            raise SeqbayesError(f"the start of {name!r} must be {place.size} number(s), not {value!r}") from None
        if not np.all(np.isfinite(point[place]) & (lower[place] <= point[place]) & (point[place] <= upper[place])):
            raise SeqbayesError(f"the start of {name!r}, {value}, lies outside the bounds that its prior sets")
    inward = 1e-3 * scales * ((point == lower) * 1.0 - (point == upper))
    return point + inward, scales, (lower, upper)


def _labels(likelihood: Likelihood, size: int) -> Any:
    labels = np.empty(size, object)
    for unknown, place in likelihood.places:
        if place.ndim == 1:
            labels[place] = unknown.labels
        else:
            labels[place] = [[each + label for label in unknown.labels] for each in likelihood.names.values()]
    return labels


def _by_name(likelihood: Likelihood, observations: Observations, values: Vector, free: Flags) -> dict[str, Any]:
    def shaped(unknown: Unknown, place: Any) -> Any:
        if place.ndim == 1:
            return values[place].reshape(unknown.shape) if unknown.shape else values[place].item()
        every = np.full((observations.series_count, place.shape[1]), np.nan)
        every[list(likelihood.names)] = values[place]
        sizes, coords = series_axes(observations)
        coords = {name: each for name, each in coords.items() if set(each.dims) <= set(sizes)}
        return xr.DataArray(every.reshape(*sizes.values(), *unknown.shape), coords, (*sizes, *unknown.dims))

    return {each.name: shaped(each, place) for each, place in likelihood.places if free[place].any()}


def _with_numbers(model: Model, estimates: dict[str, Any]) -> Model:
    """A start that differs from series to series has no one number, and keeps its prior."""

    state, parameters = dict(model.state), dict(model.parameters)
    for name, value in estimates.items():
        group = state if name in state else parameters
        if not isinstance(value, xr.DataArray):
            group[name] = replace(group[name], prior=value) if isinstance(group[name], Variable) else value
    return replace(model, state=state, parameters=parameters)
