"""Filtering rows as they arrive."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import Arrangement, as_dataset, require_model
from seqbayes.streams.limits import require_room
from seqbayes.streams.live import checkpoint, chunks
from seqbayes.streams.live.chunks import Key
from seqbayes.streams.live.engine import Engine, place, voice
from seqbayes.streams.live.lag import Windows
from seqbayes.streams.live.series import Series
from seqbayes.streams.live.single import FIRST, first_row
from seqbayes.streams.live.values import as_time, is_missing
from seqbayes.streams.live.variables import Variables
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import check_names, fields, provenance, to_dataset, what_to_keep
from seqbayes.streams.runner import require_method, seed_from
from seqbayes.streams.smoother import require_lag, require_smoothable
from seqbayes.streams.storage import PathLike
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import Timeline


class _Filtered(NamedTuple):
    """Some rows' report, and what the stream becomes if it takes them."""

    state: checkpoint.State
    engine: Engine
    keep: Collection[str]
    out: Report
    observations: Arrangement


class Stream:
    """The online form of `run`, with the same numbers: it keeps a belief and a clock for each series.

    Args:
        series: The name of the label that says which series a row belongs to. A new label starts from the prior.
        rng: A seed or a NumPy `Generator`.
        lateness: How far a row may be behind its series' latest: a duration such as `"5min"`, or a number in
            the units of `t`. The series is then rewound, and ends as if its rows had come in order.
        lag: How many steps `smoothed` looks back. Each series then holds the rows of that many steps.
        keep: What to report, as in `run`.
        dim: The time dimension of the chunks.

    A call that fails changes nothing. `attrs` is a dict for your own plain data, such as your place in a feed,
    which is saved and loaded with the stream.
    """

    def __init__(
        self,
        model: Model,
        method: Filter,
        series: str | None = None,
        rng: Any = None,
        *,
        lateness: Any = None,
        lag: int | None = None,
        keep: Collection[str] | None = None,
        dim: str = "time",
    ) -> None:
        require_model(model)
        require_method(method)
        require_lag(lag, moves=bool(model.state))
        if lateness is not None:
            Timeline([np.datetime64(0, "s")], model).span(lateness, "lateness")  # to refuse a wrong one at once
        self.model, self.method, self.series, self.seed = model, method, series, seed_from(rng)
        self.lateness, self.keep, self.dim = lateness, None if keep is None else what_to_keep(keep, 0), dim
        self.lag = None if lag is None else int(lag)
        self.attrs: dict[str, Any] = {}
        self._state = checkpoint.State(naming=() if series is None else (series,))
        self._engine: Engine | None = None  # bound at the first row, and again after a failure
        self._voiced: set[str] = set()
        self._wanted = {*model.observed, *model.input_names}

    def __repr__(self) -> str:
        state, lines = self._state, [f"<seqbayes.Stream of {', '.join(self.model.priors)}>"]
        clocks = [each.track.clock for each in state.series.values()]
        latest = max(([clock.latest, clock.latest_part] for clock in clocks), default=None)
        facts = {
            "method": self.method,
            "observes": ", ".join(self.model.observed),
            "series": f"{len(clocks):,} by {', '.join(map(str, state.naming))}" if state.naming else None,
            "latest": "no row yet"
            if latest is None
            else pd.Index(chunks.times_at(np.array([latest]), state.times))[0],
            "lateness": self.lateness,
            "lag": self.lag,
            "seed": self.seed if self.method.random else None,
        }
        return "\n".join(lines + [f"  {name + ':':<10}{fact}" for name, fact in facts.items() if fact is not None])

    def __getstate__(self) -> dict[str, Any]:
        """For `copy.deepcopy`. An engine holds views of its own memory, and is made again when needed."""
        return vars(self) | {"_engine": None}

    @property
    def labels(self) -> list[Any]:
        """The series that the stream holds; a tuple for each, where several dimensions name them."""
        return [key[0] if len(key) == 1 else key for key in self._state.series if key]

    def update(self, time: Any, **values: Any) -> dict[str, Any]:
        """Take one row, in which an omitted value is missing, and return its result as numbers and arrays."""
        state, engine = self._state, self._engine
        key = self._key_from(values) if state.naming else ()
        if state.takes_time:
            values[self.dim] = as_time(time)
        if len(values) > len(self._wanted) and values.keys() >= self._wanted:  # no other name can be a misspelling
            values = {name: value for name, value in values.items() if name in self._wanted}
        if engine is None or not (single := engine.single).fill(time, values):
            return self._update_as_chunk(time, values, key)

        def doubt() -> None:
            reservations = engine.reservations(single.table, single.out, single.health)
            voice(reservations, self._voiced, lambda _: self._locate(time, key))

        series = state.series.get(key)
        try:
            if series and single.goes_in_place(series, state.lateness):
                return single.filter_in_place(series, state.lateness, doubt)
            with np.errstate(all="ignore"):
                series = self._working_copy(engine, key, table := single.fresh_table(), key)
                series.advance(engine.runner, table, FIRST, single.out, state.lateness)
            result = single.result(doubt)
        except BaseException as error:
            self._abandon(error, self._locate(time, key))
            raise
        state.series[key] = series
        return result

    def run(self, chunk: Any) -> xr.Dataset:
        """Take the rows of a Dataset or DataFrame, and return their result as `sb.run` does."""
        data = as_dataset(chunk, self.dim)
        if self.dim in data.variables and not data.variables[self.dim].dims:
            data = data.expand_dims(self.dim)
        if self.dim not in data.variables:
            raise DataError(
                f"the chunk has no coordinate {self.dim!r}, which a stream needs to join it to the last"
            )
        if not data.variables.keys() & {*self.model.observed, *self.model.input_names}:
            raise DataError(
                f"the chunk has none of {', '.join(self.model.observed)}; it has {list(data.variables)}"
            )
        if not data.sizes[self.dim]:
            return data.drop_vars(data.data_vars)
        result = self._dataset(filtered := self._filter(data))
        self._state, self._engine = filtered.state, filtered.engine
        return result

    def forecast(self, times: Any, *, keep: Collection[str] | None = None, **inputs: Any) -> xr.Dataset:
        """What is expected at these times if nothing more is observed; the stream stays as it is.

        An input has one value, or one for each time. Name one series by its label, or none to get them all.
        The state and the observations always come with their standard deviations; `keep=["quantiles"]` adds more.
        """
        naming, keys = self._state.naming, list(self._state.series)
        given = {name: inputs.pop(str(name)) for name in naming if name in inputs}
        if naming and not keys:
            raise DataError("the stream holds no series to forecast")
        data = chunks.of_forecast(self.model, self._state.variables, self.dim, times, inputs)
        more = {"sd", "predicted", *what_to_keep(keep or (), 0)}
        return self._dataset(self._filter(chunks.labelled(data, naming, given, keys), forecast=more))

    def smoothed(self, **labels: Any) -> xr.Dataset:
        """Fixed-lag estimates of the rows of each series' latest call, and of the `lag` times before them.

        They are those of `sb.smooth(lag=)` on all the rows so far, so after one `update` the first row has seen
        its whole lag. Name one series by its label, or none to get them all. The stream stays as it is.
        """
        if self.lag is None:
            raise SeqbayesError("the stream keeps no past rows to smooth; make it with lag=, such as lag=10")
        for name in (name for name in labels if name not in self._state.naming):
            raise DataError(f"{name!r} names no series; they are named by {list(self._state.naming)}")
        windows = Windows(self.model, self._state, labels, self.dim, self.series)
        engine, self._engine = self._engine_for(self._state.variables, windows.rows), None
        with np.errstate(all="ignore"):
            out = windows.smooth(engine, self.lag)
        self._engine = engine
        result = self._dataset(_Filtered(self._state, engine, engine.keep, out, windows.rows))
        return result.assign_attrs(smoothing=f"lag {self.lag}")

    def drop(self, label: Any) -> None:
        """Forget a series. If its label comes again, it starts from the prior."""
        if self._state.series.pop(label if isinstance(label, tuple) else (label,), None) is None:
            raise DataError(f"the stream holds no series {label!r}")

    def save(self, path: PathLike) -> None:
        """Write a NetCDF checkpoint, which is whole and on disk before it replaces an earlier one."""
        options = {"series": self.series, "rng": self.seed, "lateness": self.lateness}
        options |= {"lag": self.lag, "keep": self.keep, "dim": self.dim}
        checkpoint.save(path, self.model, self.method, options, self.attrs, self._state)

    @classmethod
    def load(cls, path: PathLike, model: Model, method: Filter | None = None) -> Self:
        """Go on from a checkpoint. A method of your own must be given again, since a file never supplies code."""
        method, options, attrs, state = checkpoint.load(path, model, method)
        self = cls(model, method, **options)
        self.attrs, self._state = attrs, state
        return self

    def _key_from(self, values: dict[Any, Any]) -> Key:
        """Take a row's labels from its values, among which they stay only if a function reads them."""
        key = []
        for name in self._state.naming:
            label: Any = values.get(name) if name in self.model.input_names else values.pop(name, None)
            if type(label) not in (str, int) and (is_missing(label) or np.ndim(label)):
                raise DataError(f"every row needs the label of its series as {name}=, not {label!r}")
            key.append(np.asarray(label)[()] if hasattr(label, "dims") else label)
        return tuple(key)

    def _update_as_chunk(self, time: Any, values: dict[str, Any], key: Key) -> dict[str, Any]:
        labels = dict(zip(self._state.naming, key, strict=True))
        values = {name: value for name, value in values.items() if name not in (*labels, self.dim)}
        data = chunks.of_row(self.model, self._state.variables, self.dim, time, values)
        filtered = self._filter(data.assign_coords(labels))
        result = first_row(filtered.engine.runner, filtered.out, filtered.keep)
        self._state, self._engine = filtered.state, filtered.engine
        return result

    def _filter(self, data: xr.Dataset, forecast: Collection[str] = ()) -> _Filtered:
        """Work on copies of the series, and leave the stream as it is. `forecast` is what one must also keep."""
        state = self._state
        data, absent = chunks.completed(data, self.model, [*state.naming, self.dim])
        observations = Observations(self.model, data, self.dim, self.series)
        timeline, naming = observations.timeline, state.naming_for(observations)
        keeps_rows = self.lateness is not None or self.lag is not None
        lateness = timeline.span(self.lateness or 0, "lateness") if keeps_rows else None
        engine = self._engine_for(state.variables.learning(observations, absent), observations)
        runner, table = engine.runner, engine.table_of(observations)
        keep, changed = {*engine.keep, *forecast}, {}
        require_room(self.model, runner.model.schema, self.method, observations.rows, keep)
        out = Report(runner.model, observations.rows, keep, self.method.health)
        check_names(fields(runner.model, out, keep), [*observations.grid, self.series])
        try:
            with np.errstate(all="ignore"):
                for _, rows in observations.each_series():
                    out.index, labels = rows[0], observations.labels(rows[0])
                    key = tuple(labels[name] for name in naming)
                    if key in changed or (forecast and naming and key not in state.series):
                        raise DataError(
                            "two series share these labels" if key in changed else "there is no such series"
                        )
                    changed[key] = series = self._working_copy(engine, key, table, labels.values())
                    if forecast and not series.track.clock.started:
                        runner.begin(series.track, table, rows[0], out)
                    series.advance(runner, table, rows, out, None if forecast else lateness)
        except BaseException as error:
            self._abandon(error, observations.locate(out.index))
            raise
        health = dict(zip(out.health_names, out.healths.T, strict=True))
        voice(engine.reservations(table, out, health), self._voiced, observations.locate)
        after = replace(state, series=state.series | changed, variables=engine.variables, naming=naming)
        after.times, after.lateness, after.takes_time = timeline.kind, lateness, self.dim in self.model.input_names
        return _Filtered(after, engine, keep, out, observations)

    def _engine_for(self, variables: Variables, observations: Arrangement) -> Engine:
        if self._engine is not None and self._engine.variables is variables:
            return self._engine
        require_room(self.model, variables.schema, self.method, 1, self.keep)
        engine = Engine(self.model, self.method, self.seed, self.keep, variables, observations.timeline)
        if self.lag is not None:
            require_smoothable(engine.runner, self.lag)
        return engine

    def _working_copy(self, engine: Engine, key: Key, table: Table, labels: Any) -> Series:
        if series := self._state.series.get(key):
            return series.copy(engine.variables, self.model, self.method.random)
        track = engine.runner.new_track(table, table.timeline.declared_pace, labels)
        return Series(engine.variables, track, lag=self.lag)

    def _abandon(self, error: BaseException, where: str) -> None:
        place(error, where)
        self._engine = None  # its scratch space may hold half a row's work

    def _locate(self, time: Any, key: Key) -> str:
        places: list[tuple[Hashable, Any]] = [(self.dim, time), *zip(self._state.naming, key, strict=True)]
        return ", ".join(f"{name} {label}" for name, label in places)

    def _dataset(self, filtered: _Filtered) -> xr.Dataset:
        model = filtered.engine.runner.model
        attrs = provenance(self.method, model, self.seed)
        return to_dataset(fields(model, filtered.out, filtered.keep), model, filtered.observations, attrs)
