"""Finding one's way about a result: its time, its series, and the data that belongs to its rows."""

import json
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.streams.arrangement import as_dataset

Labels = dict[Hashable, Any]


class Layout:
    """A result of `run`, `smooth` or `compare`, whole or selected from, as its attribute `layout` describes it."""

    def __init__(self, result: xr.Dataset) -> None:
        try:
            about = json.loads(result.attrs["layout"])
            unknowns, self.observed = dict(about["unknowns"]), dict(about["observed"])
            dim, series = about["dim"], about["series"]
        except (KeyError, TypeError, ValueError):
            raise DataError("this Dataset is not a result of seqbayes, or has lost its attributes") from None
        self.result = result
        self.unknowns = {name: each for name, each in unknowns.items() if name in result}
        self.dim = dim if dim in result.dims else None
        self.series = series if series in result.coords else None
        self.times = result[dim].values if self.dim else np.zeros(1)

    @cached_property
    def codes(self) -> Any:
        """For each position along time, the number of its label in `series=`."""
        if self.series is None or self.result[self.series].dims != (self.dim,):
            return np.zeros(len(self.times), int)
        return pd.factorize(self.result[self.series].values)[0]

    @cached_property
    def groups(self) -> list[Any]:
        """The positions along time of each label."""
        return np.split(np.argsort(self.codes, kind="stable"), np.bincount(self.codes).cumsum()[:-1])

    @property
    def settings(self) -> dict[str, Any]:
        """Of the method; one that was selected from a comparison has them as a coordinate."""
        own = self.result.coords.get("settings")
        return json.loads(self.result.attrs.get("settings", "{}") if own is None else own.item())

    def methods(self) -> Iterator[tuple[Any, "Layout"]]:
        """Each method of a comparison by name, or else the one result, with no name."""
        if "method" not in self.result.dims:
            yield None, self
            return
        for number, name in enumerate(self.result["method"].values):
            yield name, Layout(self.result.isel(method=number))

    def period(self, name: str, observed: bool = False) -> Any:
        return (self.observed if observed else self.unknowns)[name]["period"]

    def along_time(self, like: xr.DataArray, values: Any = None) -> Any:
        """`like`, or values of its shape, with a row for each place on its other dimensions."""
        values = like.values if values is None else np.broadcast_to(values, like.shape)
        if self.dim in like.dims:
            values = np.moveaxis(values, like.dims.index(self.dim), -1)
        return values.reshape(-1, len(self.times))

    def labels(self, like: xr.DataArray, place: int, group: int) -> Labels:
        """What names a row of `along_time`, and a group within it."""
        sizes = {dim: size for dim, size in like.sizes.items() if dim != self.dim}
        indices = np.unravel_index(place, tuple(sizes.values()))
        labels = {dim: like[dim].values[index] for dim, index in zip(sizes, indices, strict=True)}
        if len(self.groups) > 1:
            labels[self.series] = self.result[self.series].values[self.groups[group][0]]
        return labels

    def as_dataset(self, data: Any) -> xr.Dataset:
        return as_dataset(data, self.dim or "time")

    def matched(self, data: xr.Dataset, name: str, like: xr.DataArray) -> Any:
        """The values of `data[name]` in the shape of `like`, matched by label; NaN where the data has none."""
        return self._shaped(self._at_own_rows(data[name], data), like)

    def true_values(self, truth: xr.Dataset, name: str, like: xr.DataArray) -> Any:
        """As `matched`, but a truth on a clock of its own is interpolated to the rows next to its times."""
        values, found, keys = self.matched(truth, name, like), truth[name], self._keys(truth)
        if not keys or self.dim not in found.dims or not _interleaved(truth[self.dim].values, self.times):
            return values
        ends, share = np.zeros((2, len(self.times)), int), np.full(len(self.times), np.nan)
        times, labelled = truth[self.dim].values, self.series in keys
        theirs = pd.Series(times).groupby(truth[self.series].values if labelled else np.zeros(len(times))).indices
        for rows in self.groups:
            label = np.broadcast_to(self.result[self.series], self.times.shape)[rows[0]] if labelled else 0
            if (own := theirs.get(label)) is not None:
                own = own[np.argsort(times[own], kind="stable")]
                places, share[rows] = _bracketed(self.times[rows], times[own])
                ends[:, rows] = own[places]
        if np.isnan(share).all():
            return values
        first, second = (self._shaped(found.isel({self.dim: places}), like) for places in ends)
        share = xr.Variable(self.dim, share).set_dims(dict(like.sizes)).values
        return np.where(np.isnan(share), values, first + share * difference(second, first, self.period(name)))

    def _shaped(self, found: xr.DataArray, like: xr.DataArray) -> Any:
        for dim in (dim for dim in found.dims if dim != self.dim and dim in like.coords and dim in found.coords):
            labels = like[dim].values
            if not np.array_equal(labels, found[dim].values):
                found = found.reindex({dim: np.atleast_1d(labels)})
                found = found if labels.ndim else found.squeeze(dim)
        if any(like.sizes.get(dim) != size for dim, size in found.sizes.items()):
            raise DataError(f"{found.name!r} has sizes {dict(found.sizes)}, but the result has {dict(like.sizes)}")
        return found.variable.set_dims(dict(like.sizes)).values.astype(float, copy=False)

    def _keys(self, data: xr.Dataset) -> list[Any]:
        """What tells rows apart, besides their order: the time and the series."""
        keys = [self.dim] if self.dim in data.coords and self.dim in self.result.coords else []
        if keys and self.series in data.variables and data[self.series].dims == (self.dim,):
            keys.append(self.series)
        return keys

    def _at_own_rows(self, found: xr.DataArray, data: xr.Dataset) -> xr.DataArray:
        keys = self._keys(data) if self.dim in found.dims else []
        if all(np.array_equal(data[key].values, self.result[key].values) for key in keys):
            return found

        def rows(source: xr.Dataset) -> pd.DataFrame:
            frame = pd.DataFrame({key: np.broadcast_to(source[key].values, source[self.dim].shape) for key in keys})
            return frame.assign(repeat=frame.groupby(keys).cumcount())

        ours, theirs = rows(self.result), rows(data)
        if not theirs["repeat"].any():
            ours["repeat"] = 0
        index = pd.MultiIndex.from_frame(theirs).get_indexer(pd.MultiIndex.from_frame(ours))
        return found.isel({self.dim: index}).where(xr.Variable(self.dim, index >= 0))


def _interleaved(theirs: Any, ours: Any) -> bool:
    """Whether two clocks count alike, and yet differ."""
    kinds = {theirs.dtype.kind, ours.dtype.kind}
    return (kinds <= set("iuf") or kinds in ({"M"}, {"m"})) and not np.array_equal(theirs, ours)


def _bracketed(times: Any, samples: Any) -> tuple[Any, Any]:
    """The two samples about each time, and its share of the way between them.

    That is NaN at a sample itself, and where the nearest is no nearer than the next time: a sparse truth says
    nothing of the rows in its gaps.
    """
    after = np.searchsorted(samples, times)
    places = np.clip([after - 1, after], 0, len(samples) - 1)
    (early, late), distinct = samples[places], np.unique(times)
    position = np.searchsorted(distinct, times)
    previous, following = distinct[np.clip([position - 1, position + 1], 0, len(distinct) - 1)]
    usable = (early < times) & (times < late) & ((previous < early) | (late < following))
    share = np.full(len(times), np.nan)
    share[usable] = (times - early)[usable] / (late - early)[usable]
    return places, share


def difference(a: Any, b: Any, period: Any) -> Any:
    """a − b, the short way round for an angle."""
    if period is None:
        return a - b
    return a - b - period * np.floor((a - b) / np.where(period, period, np.inf) + 0.5)


def describe(labels: Labels) -> str:
    return ", ".join(f"{name} {text(label)}" for name, label in labels.items())


def text(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    if isinstance(label, np.timedelta64):
        return str(pd.Timedelta(label))
    return f"{label:.12g}" if isinstance(label, float) else str(label)
