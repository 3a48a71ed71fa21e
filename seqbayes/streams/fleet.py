"""Taking every series of a table through the loop, on all cores where that pays."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from seqbayes.errors import SeqbayesError, warn
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Indices
from seqbayes.kernels.threads import cores, taken_from
from seqbayes.streams.legs import Legs, in_use, paces_of, plan
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.runner import Runner, Track
from seqbayes.streams.table import Table
from seqbayes.tracing.function import VECTORIZED

_WORK_FOR_A_THREAD = 20_000  # rows × points; less does not repay binding the model again
_WORK_IN_A_SERIES = 50  # with less, threads would mostly wait for each other's Python
_SERIES_TO_A_PACE = 30  # with fewer, starting them together saves nothing
_PIECES_FOR_A_THREAD = 6
_MOST_PACES = 50  # each takes a pass over the whole table


def filter_all(runner: Runner, observations: Observations, out: Report, progress: bool | None = False) -> None:
    """Take every series from its prior to its last row, and warn of what is doubtful."""
    lone = observations.series_count == 1
    legs = plan(observations, paces_of(observations), in_use(observations, lone), lone)
    for message in filter_legs(runner, observations, legs, out, progress).values():
        warn(message)


def filter_legs(
    runner: Runner,
    observations: Observations,
    legs: Legs,
    out: Report,
    progress: bool | None = False,
    tracks: dict[int, Track] | None = None,
    threads: bool = True,
) -> dict[str, str]:
    """Returns a warning for each reason to doubt the result. Series go on from `tracks`, and are left there."""
    threads_used = min(cores(), len(legs)) if threads and _worth_threads(runner, legs, out) else 1
    runners, abandoned = [runner], threading.Event()
    # Each thread takes the next piece when it is free, since cores and series differ in speed.
    pending = deque(legs.pieces(_PIECES_FOR_A_THREAD * threads_used) if threads_used > 1 else [legs])

    with progress_bar(len(legs.rows), progress) as show:

        def advance(done: int) -> None:
            if abandoned.is_set():
                raise _Abandoned
            show(done)

        def work(runner: Runner, own: Report) -> None:
            try:
                with _naming_the_row(observations, own), np.errstate(all="ignore"):
                    for piece in taken_from(pending):
                        advance_legs(runner, observations, piece, tracks, own, advance)
            except _Abandoned:
                pass
            except BaseException:
                abandoned.set()
                raise

        if threads_used == 1:
            work(runner, out)
        else:
            with ThreadPoolExecutor(threads_used - 1) as pool:
                try:
                    others = []
                    for _ in range(threads_used - 1):  # one runner is at work while the next is bound
                        others.append(pool.submit(work, runners[-1], out.for_another_thread()))
                        runners.append(runner.twin())
                    work(runners[-1], out)
                    for other in others:
                        other.result()
                finally:
                    abandoned.set()  # after Ctrl-C, or the pool would wait for the other threads
    return _reservations(runners, observations, out)


class _Abandoned(BaseException):
    """Another thread has failed, or been interrupted."""


def advance_legs(
    runner: Runner,
    observations: Observations,
    legs: Legs,
    tracks: dict[int, Track] | None,
    out: Report,
    progress: Callable[[int], Any],
) -> None:
    """Filter these series in this thread."""
    table = observations.table
    if tracks is None and len(legs) > 1 and (lines := lined_up(runner, table, legs, out)):
        for line in lines:
            runner.proceed(*line, out, progress)
        return
    for series, pace, rows in legs:
        if tracks is None or (track := tracks.get(series)) is None:
            labels = observations.labels(rows[0]).values() if runner.method.random else ()
            track = runner.new_track(table, pace, labels)
            if legs.blank:
                runner.begin(track, table, rows[0], out)
            if tracks is not None:
                tracks[series] = track
        runner.advance(track, table, rows, out, progress)


def lined_up(runner: Runner, table: Table, legs: Legs, out: Report) -> list[tuple[Track, Table, Indices]]:
    """For each pace, what `Runner.proceed` needs to take all its series at once; empty if they must go singly."""
    if not runner.takes_series_together or len(legs.paces) > min(1 + len(legs) // _SERIES_TO_A_PACE, _MOST_PACES):
        return []
    by_pace = ((pace, legs.where(legs.pace_numbers == number)) for number, pace in enumerate(legs.paces))
    return [
        (*runner.line_up(table, pace, each.rows, each.lengths, out), each.rows) for pace, each in by_pace if each
    ]


@contextmanager
def _naming_the_row(observations: Observations, out: Report) -> Iterator[None]:
    try:
        yield
    except SeqbayesError as error:
        error.args = (f"at {observations.locate(out.index)}: {error}",)
        raise
    except Exception as error:
        error.add_note(f"seqbayes was at {observations.locate(out.index)}")
        raise


def _worth_threads(runner: Runner, legs: Legs, out: Report) -> bool:
    if len(legs) < 2 or not runner.compiled or out.keeps_more:
        return False
    in_python = any(function.route >= VECTORIZED for function in runner.model.functions)
    work = len(legs.rows) * getattr(runner.method, "particles", 1)
    starts = 0 if runner.takes_series_together else len(legs)
    return not in_python and work >= max(_WORK_FOR_A_THREAD, _WORK_IN_A_SERIES * starts)


def _reservations(runners: list[Runner], observations: Observations, out: Report) -> dict[str, str]:
    doubts = runners[0].method.reservations(dict(zip(out.health_names, out.healths.T, strict=True)))
    found = [(reason, reason, rows) for reason, rows in doubts.items()]
    if count := (ignored := observations.table.ignored).sum():
        reason = f"{count} observed values count as missing, because an input of their sensor is missing"
        found.append(("ignored", reason, ignored))
    for complaint in [runner.model.row.complaint for runner in runners if runner.model.row.complaint][:1]:
        found.append(
            ("failed", f"some points failed and were set aside (see `failed`), as when {complaint}", out.failures)
        )
    messages = {}
    for kind, reason, rows in found:
        if count := np.count_nonzero(rows):
            first = observations.locate(int(np.flatnonzero(rows)[0]))
            messages[kind] = f"{reason}: in {count} of {len(rows)} rows, the first at {first}"
    return messages
