"""The backward pass: a runner that revises what it has filtered in the light of later rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.filters.history import FILTERED, PREDICTED, History, ObjectHistory
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Indices, compiled_for_structs, duplicate, packed_length
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.model import Model
from seqbayes.model.row import DEPARTURE, INTERVAL
from seqbayes.model.schema import Schema
from seqbayes.streams.limits import require_room_for_history
from seqbayes.streams.runner import Runner, Slicer, Track, count_points
from seqbayes.streams.table import Table

_NO_LIMIT = 2**60
_BLOCK = 2**21  # numbers of history to gather, under a lag, before going back over them


@compiled_for_structs
def smooth_rows(
    steps: Any,
    latest: Any,
    smoothed: Any,
    spares: tuple[Any, Any, Any],
    rng: Random,
    spare_rng: Random,
    lag: int,
    model: BoundModel,
    indices: Indices,
    out: Report,
) -> Any:
    """Carry `smoothed` back through these rows, newest first. `latest` is the belief after the last step."""
    row, history = model.row, out.history
    for index in indices:
        out.index, node, lead = index, history.nodes[index], history.leads[index]
        horizon, next_node = min(node + lag, history.end_after(node)), node + (lead > 0)
        if lead < 0 or next_node > horizon:  # nothing later is known, so the forecast stands
            continue
        if horizon != history.horizon:
            history.horizon = history.node = horizon
            at_end = horizon == history.count
            smoothed = duplicate(latest, smoothed) if at_end else history.recall(horizon, FILTERED, smoothed)
        while history.node > next_node:
            history.node = step = history.node - 1
            history.set_row(step, row)
            filtered = history.recall(step, FILTERED, spares[0])
            predicted = history.recall(step, PREDICTED, spares[1])
            smoothed = steps.backward(filtered, predicted, smoothed, model, row, rng)

        current = smoothed
        if lead > 0:
            history.set_row(node, row)
            rest, row.values[INTERVAL] = row.values[INTERVAL] - lead, lead
            if rest > 0:  # The filter passed this row by. Stop here on a detour, which changes no other row.
                filtered = history.recall(node, FILTERED, spares[0])
                filtered = steps.predict(filtered, model, row, row.nothing, spare_rng)
                row.values[DEPARTURE], row.values[INTERVAL] = row.values[DEPARTURE] + lead, rest
                predicted = steps.predict(duplicate(filtered, spares[1]), model, row, row.nothing, spare_rng)
                current = steps.backward(filtered, predicted, duplicate(smoothed, spares[2]), model, row, spare_rng)
        steps.report(current, model, out)
        out.require_finite(0.0)
    return smoothed


class Smoother(Runner):
    """Each call of `advance` takes its last row for the end of the series."""

    def __init__(self, model: Model, schema: Schema, method: Filter, seed: int, lag: int | None = None) -> None:
        super().__init__(model, schema, method, seed)
        require_smoothable(self, lag)
        self.lag, self.model.smoothing = _NO_LIMIT if lag is None else int(lag), True
        self.history, self.back_slicer = History(), Slicer(self.slicer.size)
        self.spares: Any = (None,) * 4

    def twin(self) -> "Smoother":
        lag = None if self.lag == _NO_LIMIT else self.lag
        return Smoother(self.model.declared, self.model.schema, self.method, self.seed, lag)

    def forget_rows(self) -> None:
        self.history = History()

    def proceed(
        self, track: Track, table: Table, indices: Indices, out: Report, progress: Callable[[int], Any]
    ) -> None:
        if len(self.history.nodes) < len(table.y):
            self._equip(track.belief, len(table.y))
        out.history = history = self.history
        history.first = history.count = 0
        draws = _generators_after(track.rng) if self.method.random else (track.rng, track.spare_rng)
        length = history.beliefs.shape[1] or self.model.size * max(count_points(self.method), 1)
        firsts = np.flatnonzero(table.firsts[indices]) if len(table.firsts) else np.zeros(1, int)
        longest = int(np.diff(firsts, append=len(indices)).max())
        block, settled = max(min(self.lag, longest), _BLOCK // length, 1), 0
        for start in range(0, len(indices), block):
            rows, oldest = indices[start : start + block], history.count
            oldest = history.nodes[indices[settled]] if settled < start else oldest
            steps = track.clock.most_steps(table, rows)
            require_room_for_history(history.count - oldest + steps, history.held * length)
            history.make_room(oldest, steps)
            super().proceed(track, table, rows, out, lambda done: progress(done // 2))

            ready = indices[settled : start + block]
            if start + block < len(indices):
                in_ended_series = settled + np.arange(len(ready)) < firsts[firsts < start + block].max()
                ready = ready[in_ended_series | (history.nodes[ready] + self.lag < history.count)]
            self._go_back(track.belief, ready, draws, out, lambda done: progress(done - done // 2))
            settled += len(ready)

    def _equip(self, belief: Any, rows: int) -> None:
        if self.compiled:
            held = 2 if getattr(self.steps, "reads_predicted", True) else 1
            self.history = History(rows, packed_length(belief), len(self.model.row.values), held)
            self.spares = tuple(duplicate(belief, None) for _ in self.spares)
        else:
            self.history = ObjectHistory(rows, len(self.model.row.values))

    def _go_back(
        self, latest: Any, indices: Indices, draws: tuple[Random, ...], out: Report, progress: Callable[[int], Any]
    ) -> None:
        healths, smoothed = out.healths[indices], self.spares[0]
        out.observed, self.history.horizon = False, -1
        self.history.end = self.history.searched = self.history.count
        steps, spares, (rng, spare_rng) = self.steps, self.spares[1:], draws
        with self.blas():
            for rows in self.back_slicer(indices[::-1].copy()):
                smoothed = smooth_rows(
                    steps, latest, smoothed, spares, rng, spare_rng, self.lag, self.model, rows, out
                )
                progress(len(rows))
        out.healths[indices] = healths


def require_smoothable(runner: Runner, lag: Any) -> None:
    moves = bool(runner.model.space.states)
    if moves and getattr(type(runner.steps), "backward", Filter.backward) is Filter.backward:
        raise ModelError(
            f"{type(runner.method).__name__} cannot smooth, since it does not define "
            "backward(filtered, predicted, smoothed, model, row, rng)"
        )
    require_lag(lag, moves)


def require_lag(lag: Any, moves: bool) -> None:
    if lag is None:
        return
    if not isinstance(lag, int | np.integer) or isinstance(lag, bool) or not 0 <= lag < _NO_LIMIT:
        raise SeqbayesError(f"lag= counts steps of the transition, so it is a whole number from 0 up, not {lag!r}")
    if not moves:
        raise ModelError("lag= counts steps of the transition, and the model has none; leave it out")


def _generators_after(rng: Random) -> tuple[Random, ...]:
    """Two more, which take no draws from the filter."""
    return tuple(map(Random, np.random.SeedSequence(rng.snapshot().tolist()).spawn(2)))
