"""Fixed-lag smoothing of a stream: going once more through the rows that its series still hold, and back."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Matrix
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import Arrangement
from seqbayes.streams.live import chunks
from seqbayes.streams.live.checkpoint import State
from seqbayes.streams.live.chunks import Key
from seqbayes.streams.live.engine import Engine
from seqbayes.streams.live.series import split
from seqbayes.streams.table import Table


class Windows:
    """The rows that the latest calls revised, in the series that `given` names, laid out as `run` would."""

    def __init__(self, model: Model, state: State, given: dict[Any, Any], dim: str, series: str | None) -> None:
        self.state, naming = state, state.naming
        named = [(naming.index(name), label) for name, label in given.items()]
        keys = [key for key in state.series if all(key[place] == label for place, label in named)]
        if not keys:
            raise DataError("the stream holds no such series" if given else "the stream holds no rows to smooth")
        self.ticks, labels = self._time_axis(keys, naming.index(series) if series in naming else None)
        data = xr.Dataset(coords={**state.variables.coords, dim: chunks.times_at(self.ticks, state.times)})
        across: tuple[Hashable, ...] = tuple(name for name in naming if name != series)
        data = chunks.labelled(
            data,
            across,
            {name: given[name] for name in across if name in given},
            [_without(key, naming, series) for key in keys],
        )
        if series is not None:
            data.coords[series] = dim, labels
        self.rows = Arrangement(model, chunks.completed(data, model, [*across, dim])[0], dim, series)

    def smooth(self, engine: Engine, lag: int) -> Report:
        smoother, rows, schema = engine.smoother(lag), self.rows, engine.variables.schema
        model, blank = smoother.model, np.full((rows.rows, 2 + schema.observed_size + schema.input_size), np.nan)
        _, y, inputs = map(np.ascontiguousarray, split(blank, schema.observed_size))
        table = Table(engine.timeline.at(self.ticks), y, inputs, engine.variables.events(model.declared))
        out = Report(model, rows.rows, engine.keep, smoother.method.health)
        for _, indices in rows.each_series():
            labels = rows.labels(indices[0])
            if series := self.state.series.get(tuple(labels[name] for name in self.state.naming)):
                series = series.copy(engine.variables, model.declared, smoother.method.random)
                series.smooth(engine.runner, smoother, table, indices, out)
        return out

    def _time_axis(self, keys: list[Key], place: int | None) -> tuple[Matrix, list[Any]]:
        """One label's times after another's. The cells of a grid share theirs."""
        windows: dict[Any, Matrix] = {}
        for key in keys:
            series = self.state.series[key]
            ticks = np.array(series.recent[series.window_start() :])[:, :2]
            if not np.array_equal(windows.setdefault(None if place is None else key[place], ticks), ticks):
                raise DataError("the series' latest rows lie at different times; name one by its labels")
        return np.vstack(list(windows.values())), [label for label, ticks in windows.items() for _ in ticks]


def _without(key: Key, naming: tuple[Hashable, ...], name: Hashable) -> Key:
    return tuple(label for each, label in zip(naming, key, strict=True) if each != name)
