"""The one time loop. It runs compiled for a filter whose steps are, and as plain Python for any other."""

from typing import Any

from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import (
    Indices,
    Vector,
    compiled,
    compiled_for_structs,
    duplicate,
    pack,
    prefetch,
    unpack,
)
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import INTERVAL
from seqbayes.streams.clock import Clock
from seqbayes.streams.table import Table


@compiled_for_structs
def filter_rows(
    steps: Any,
    belief: Any,
    spare: Any,
    rng: Random,
    spare_rng: Random,
    clock: Clock,
    model: BoundModel,
    table: Table,
    indices: Indices,
    out: Report,
) -> Any:
    """Carry one series' belief through these rows. The spares serve rows that must leave it untouched."""
    row, history = model.row, out.history
    for place in range(len(indices)):
        out.index = index = indices[place]
        if place + 1 < len(indices) and indices[place + 1] != index + 1:
            fetch_row(table, out, indices[place + 1])
        out.observed = observed = table.load(index, model)
        passing = clock.passes_by(table, index, observed)
        if len(table.firsts):
            if table.firsts[index]:
                if history.recording:
                    history.end_series(belief)
                unpack(belief, table.prior)
                clock.reset(table, index)
            if not clock.started:
                if passing:
                    clock.see(table, index)
                    if history.recording:
                        history.place(index, -1.0)
                    continue
                clock.start_at_row(table, index)
        current, draws = (duplicate(belief, spare), spare_rng) if passing else (belief, rng)

        count = clock.steps_to(table, index, model)
        for step in range(count):
            clock.depart(row, step, count)
            if history.recording and not passing:
                history.depart(current, row)
            current = steps.predict(current, model, row, row.y if step == count - 1 else row.nothing, draws)
            if history.recording and not passing:
                history.arrive(current)
        if history.recording:
            history.place(index, row.values[INTERVAL] if passing else 0.0)
        if out.predicted.shape[1]:
            steps.forecast(current, model, row, out)
        log_likelihood = 0.0
        if observed:
            current, log_likelihood = steps.update(current, model, row, row.y, draws)
        steps.report(current, model, out)
        out.finish_row(row, log_likelihood)

        if not passing:
            belief = current
            clock.arrive(table, index)
    return belief


@compiled
def fetch_row(table: Table, out: Report, index: int) -> None:
    """The rows of interleaved series lie far apart, and waiting for memory would take as long as the filter."""
    for matrix in (table.y, table.inputs, out.means, out.sds, out.predicted, out.predicted_sds, out.healths):
        prefetch(matrix, index)
    prefetch(table.ticks, table.position(index))
    prefetch(table.firsts, index)
    prefetch(out.covariances, index)
    prefetch(out.log_likelihoods, index)
    prefetch(out.failures, index)
    prefetch(out.rejections, index)


@compiled
def rows_before_start(clock: Clock, model: BoundModel, table: Table, indices: Indices, out: Report) -> int:
    """How many rows pass by before the one at which a series' prior holds."""
    for skipped in range(len(indices)):
        out.index = index = indices[skipped]
        if not clock.passes_by(table, index, table.load(index, model)):
            return skipped
        clock.see(table, index)
    return len(indices)


@compiled
def pack_belief(belief: Any, packed: Vector) -> None:
    pack(belief, packed)


@compiled
def back_up(belief: Any, spare: Any, clock: Clock, spare_clock: Clock) -> None:
    duplicate(belief, spare)
    duplicate(clock, spare_clock)
