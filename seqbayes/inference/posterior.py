"""Draws from a posterior as a `DataTree`: `posterior` for ArviZ, `summary` in the result layout, and `history`."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import ModelError
from seqbayes.filters.report import QUANTILES, Report
from seqbayes.model.bound import BoundModel
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import check_names, fields, what_to_keep


class Posterior:
    """Collects each series' draws, in natural units, and labels them.

    Where `shared`, all series have the same parameters and one evidence, which then have no series dimension.
    """

    def __init__(
        self,
        model: BoundModel,
        observations: Observations,
        health: tuple[str, ...] = (),
        shared: bool = False,
        keep: Collection[str] | None = None,
    ) -> None:
        self.model, self.shared = model, shared
        self.keep = [name for name in what_to_keep(keep, model.size) if name not in ("predicted", "members")]
        self.sizes, self.coords = series_axes(observations)
        self.out = Report(model, observations.series_count, self.keep, health)
        self.out.log_likelihoods[:] = np.nan
        self.draws: dict[int, Any] = {}
        for name in {"chain", "draw"} & {*model.declared.variables, *self.sizes, *model.declared.own_dims}:
            raise ModelError(f"the posterior has its own dimension {name!r}; rename the model's or the data's")
        check_names(fields(model, self.out, self.keep), self.sizes)

    def add(self, series: int, draws: Any, log_evidence: float, **health: float) -> None:
        """`draws` are equally weighted, unknowns × chains × draws.

        To summarise by something more exact than they are, write to `out` straight afterwards.
        """
        self.draws[series], self.out.index = draws, series
        points = np.ascontiguousarray(draws.reshape(len(draws), -1))
        count = points.shape[1]
        self.out.write_sample(points, np.full(count, 1 / count), count / max(count - 1, 1))
        self.out.log_likelihoods[series] = log_evidence
        self.out.health(**health)

    def tree(self, history: xr.Dataset, attrs: Mapping[str, Any]) -> xr.DataTree:
        groups = {
            "posterior": self.unknowns(self.draws, ("chain", "draw")),
            "summary": self._summary(),
            "history": history,
        }
        groups = {name: group.assign_attrs(attrs) for name, group in groups.items()}
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(attrs)), **groups})

    def unknowns(self, points: Mapping[int, Any], dims: tuple[str, ...]) -> xr.Dataset:
        """Label each series' points, which are unknowns × `dims`, and put those dimensions first."""
        first, count = next(iter(points.values())), len(self.out.means)
        absent = np.broadcast_to(np.nan, first.shape)
        every = first[None] if count == 1 else np.stack([points.get(number, absent) for number in range(count)])
        variables = {}
        for unknown in self.model.space.unknowns:
            values = every[:, unknown.slots].reshape(count, *unknown.shape, *first.shape[1:])
            variable = self.labelled(values, (*unknown.dims, *dims), unknown.variable.units, not unknown.moves)
            variables[unknown.name] = variable.transpose(*dims, ...)
        return self.dataset(variables, **dict(zip(dims, map(np.arange, first.shape[1:]), strict=True)))

    def _summary(self) -> xr.Dataset:
        unknowns = self.model.space.unknowns
        own = {each.name + suffix for each in unknowns if each.moves for suffix in ("", "_sd", "_quantiles")}
        own |= {"covariance"} if own else set()
        variables = {
            name: self.labelled(values, dims, units, name not in own)
            for name, dims, values, units in fields(self.model, self.out, self.keep)
        }
        labels = np.array(self.model.space.labels if "covariance" in variables else [], object)
        return self.dataset(variables, unknown=labels, unknown_2=labels, quantile=QUANTILES)

    def labelled(
        self, values: Any, dims: tuple[Hashable, ...], units: str | None = None, common: bool = False
    ) -> xr.Variable:
        attrs = {"units": units} if units else None
        if common and self.shared:
            return xr.Variable(dims, values[next(iter(self.draws))], attrs)
        return xr.Variable((*self.sizes, *dims), values.reshape((*self.sizes.values(), *values.shape[1:])), attrs)

    def dataset(self, variables: Mapping[str, xr.Variable], **labels: Any) -> xr.Dataset:
        used = {dim for variable in variables.values() for dim in variable.dims}
        coords: dict[Hashable, xr.Variable] = {name: xr.Variable(name, values) for name, values in labels.items()}
        known = {**declared_coords(self.model), **coords, **self.coords}
        kept = {name: each for name, each in known.items() if set(each.dims) <= used and name not in variables}
        return xr.Dataset(variables, kept)


def declared_coords(model: BoundModel) -> dict[Hashable, xr.Variable]:
    declared = (each for unknown in model.space.unknowns for each in unknown.variable.coords.items())
    return dict(xr.Coordinates(dict(declared)).variables)


def series_axes(observations: Observations) -> tuple[dict[Hashable, int], dict[Hashable, xr.Variable]]:
    """The dimensions that run over the series in their order, and the data's coordinates other than time's."""
    data, dim, series = observations.data, observations.dim, observations.series
    sizes = {name: size for name, size in observations.grid.items() if name != dim}
    coords = {name: data.variables[name] for name in data.coords if dim not in data.variables[name].dims}
    if series is not None and data.variables[series].dims == (dim,):
        firsts = list(dict.fromkeys(positions[0] for positions, _ in observations.each_series()))
        sizes[series], coords[series] = len(firsts), xr.Variable(series, data.variables[series].values[firsts])
    return sizes, coords
