"""Running one method on one model: starting each series, and taking it through the loop."""

import copy
import hashlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.filters.requirements import require_filterable
from seqbayes.kernels.blas import blas_for
from seqbayes.kernels.compiled import Indices, Struct, duplicate, packed_length
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.model import Model
from seqbayes.model.row import NOW
from seqbayes.model.schema import Schema
from seqbayes.streams.clock import Clock
from seqbayes.streams.loop import filter_rows, pack_belief, rows_before_start
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, CONTINUOUS, Pace
from seqbayes.tracing.function import NO_RNG

_SLICE_SECONDS = 0.1  # between chances to show progress and to be interrupted


@dataclass(slots=True)
class Track:
    """All that one series needs to go on."""

    clock: Clock
    rng: Random
    spare_rng: Random
    belief: Any = None


@dataclass(slots=True)
class Slicer:
    """Cuts rows into slices that each take a moment, however long a row takes."""

    size: int

    def __call__(self, indices: Indices) -> Iterator[Indices]:
        while len(indices):
            rows, indices, began = indices[: self.size], indices[self.size :], time.perf_counter()
            yield rows
            rate = len(rows) / max(time.perf_counter() - began, 1e-9)
            self.size = int(min(max(rate * _SLICE_SECONDS, 1), 8 * self.size, 2**20))


def seed_from(rng: Any) -> int:
    """A whole number that stands for `rng=`, so that it can be recorded."""
    if isinstance(rng, int | np.integer) and rng >= 0:
        return int(rng)
    if rng is None:
        return secrets.randbits(63)
    if isinstance(rng, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(rng).integers(2**63))
    raise SeqbayesError(f"rng= must be a whole number from 0 up or a NumPy Generator, not {rng!r}")


def require_method(method: Any) -> None:
    if isinstance(method, type) and issubclass(method, Filter):
        raise ModelError(f"the method must be an instance: write {method.__name__}(), with its brackets")
    if not isinstance(method, Filter):
        raise ModelError(f"the method must be a sb.Filter, such as sb.UnscentedKalmanFilter(), not {method!r}")


def count_points(method: Filter) -> int:
    """A method's particles or members; zero if it has none."""
    count = getattr(method, "particles", getattr(method, "members", 0))
    return count if isinstance(count, int) else 0


class Runner:
    """It holds scratch space, so each thread needs its own."""

    def __init__(self, model: Model, schema: Schema, method: Filter, seed: int) -> None:
        require_method(method)
        self.method, self.seed = method, seed
        with np.errstate(all="ignore"):
            self.model = BoundModel(model, schema, method.gaussian)
            if method.infers:
                require_filterable(self.model)
            self.steps = method.prepare(self.model)
        self.compiled = isinstance(self.steps, Struct)
        self.spare: Any = None
        self.entries = count_points(method) * max(self.model.size, self.model.observed)
        self.slicer = Slicer(16 if self.compiled and self.model.size < 100 and not method.random else 2)

    def twin(self) -> "Runner":
        """The same, for another thread."""
        return Runner(self.model.declared, self.model.schema, self.method, self.seed)

    def forget_rows(self) -> None:
        """Let go of whatever grew with the data."""

    def new_track(self, table: Table, pace: Pace, labels: Iterable[Any]) -> Track:
        """`labels` key the series' random numbers; only a random method looks at them."""
        clock = Clock(table.timeline, pace, self.model.row.inputs)
        if not self.method.random:
            return Track(clock, NO_RNG, NO_RNG)
        digest = hashlib.blake2b(repr(sorted(map(_canonical, labels))).encode(), digest_size=16).digest()
        key = np.frombuffer(digest, "<u4").tolist()
        rng = Random(np.random.SeedSequence(self.seed, spawn_key=[*key, 0]))
        spare = Random(np.random.SeedSequence(self.seed, spawn_key=[*key, 1])) if pace.kind == CONTINUOUS else rng
        return Track(clock, rng, spare)

    def advance(
        self, track: Track, table: Table, indices: Indices, out: Report, progress: Callable[[int], Any]
    ) -> None:
        """Filter these rows of one series. After an error, `out.index` is the row at fault."""
        clock, skipped = track.clock, 0
        if clock.kind == CALENDAR and not len(table.months):
            table.months = table.timeline.months
        if not clock.started:
            if clock.kind == CONTINUOUS and table.timeline.start is None:
                progress(skipped := rows_before_start(clock, self.model, table, indices, out))
            if skipped == len(indices):
                return
            self.begin(track, table, indices[skipped], out)
        if self.compiled and self.spare is None:  # the track was begun elsewhere
            self.spare = duplicate(track.belief, None)
        self.proceed(track, table, indices[skipped:], out, progress)

    @property
    def takes_series_together(self) -> bool:
        """Whether every series starts alike, so that the compiled loop can go from one to the next by itself."""
        return self.compiled and not (self.method.random or self.model.prior.dependent)

    def line_up(
        self, table: Table, pace: Pace, rows: Indices, lengths: Indices, out: Report
    ) -> tuple[Track, Table]:
        """A track and a table with which `proceed` filters whole series, one after another, as often as asked.

        Starting each from Python takes as long as a hundred rows.
        """
        table, track = copy.copy(table), self.new_track(table, pace, ())
        if pace.kind == CALENDAR:
            table.months = table.timeline.months
        self.begin(track, table, rows[0], out)
        table.firsts, table.prior = np.zeros(len(table.y), bool), np.empty(packed_length(track.belief))
        table.firsts[rows[lengths.cumsum() - lengths]] = True
        pack_belief(track.belief, table.prior)
        if table.timeline.start is not None:
            table.start = np.array([track.clock.time, track.clock.time_part, track.clock.month])
        return track, table

    def proceed(
        self, track: Track, table: Table, indices: Indices, out: Report, progress: Callable[[int], Any]
    ) -> None:
        """The same, for a series that has begun."""
        steps, model, draws = self.steps, self.model, (track.rng, track.spare_rng)
        with self.blas():
            for rows in self.slicer(indices):
                track.belief = filter_rows(
                    steps, track.belief, self.spare, *draws, track.clock, model, table, rows, out
                )
                progress(len(rows))

    def blas(self) -> AbstractContextManager[None]:
        """Only methods that carry a sample call BLAS."""
        return blas_for(self.entries or np.inf)

    def begin(self, track: Track, table: Table, index: int, out: Report) -> None:
        """Start from the prior, at the model's start or else at this row, whose inputs it sees."""
        clock, start, out.index = track.clock, table.timeline.start, index
        clock.start_at(*((table.timeline, index % len(table.ticks)) if start is None else (start, 0)))
        if start is not None:
            clock.held[:] = table.inputs[index]
        if self.model.prior.dependent:
            table.load(index, self.model)
            self.model.row.values[NOW] = 0.0 if clock.dated else clock.time + clock.time_part
        track.belief = self.steps.start(self.model, track.rng)
        if self.compiled and (self.spare is None or clock.kind != CONTINUOUS):
            self.spare = duplicate(track.belief, None) if clock.kind == CONTINUOUS else track.belief


def _canonical(label: Any) -> str:
    """The same text for a label however it is stored: masking turns 7 into 7.0."""
    if isinstance(label, np.datetime64):
        return str(label.astype("datetime64[us]"))
    label = label.item() if isinstance(label, np.generic) else label
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
