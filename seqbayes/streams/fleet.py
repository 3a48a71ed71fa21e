"""Taking every series of a table through the loop, on all cores where that pays."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from seqbayes.errors import SeqbayesError, warn
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Flags, Indices, Matrix, compiled
from seqbayes.kernels.threads import cores
from seqbayes.streams.arrangement import Arrangement
from seqbayes.streams.limits import require_few_steps
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.runner import Runner, Track
from seqbayes.streams.timeline import Pace
from seqbayes.tracing.function import VECTORIZED

_WORK_FOR_A_THREAD = 20_000  # rows × points; less does not repay binding the model again
_WORK_IN_A_SERIES = 50  # with less, threads would mostly wait for each other's Python
_SERIES_TO_A_PACE = 30  # with fewer, starting them together saves nothing


class Leg(NamedTuple):
    """The rows that one series has in a table."""

    series: int
    pace: Pace
    rows: Indices
    blank: bool = False  # a lone series of nothing but gaps, which asks for the prior's forecast


def filter_all(runner: Runner, observations: Observations, out: Report, progress: bool | None = False) -> None:
    """Take every series from its prior to its last row, and warn of what is doubtful."""
    lone = observations.series_count == 1
    legs = plan(observations, paces_of(observations), in_use(observations, lone), lone)
    for message in filter_legs(runner, observations, legs, out, progress).values():
        warn(message)


def paces_of(rows: Arrangement) -> list[Pace]:
    """For each group of rows, how often the transition is applied."""
    paces = [rows.timeline.pace(positions) for positions in rows.groups]
    require_few_steps(rows, paces)
    steps = sorted(pace for pace in set(paces) if pace.step)
    if steps and steps[-1].step > steps[0].step * 1.001:
        warn(
            f"the series' smallest spacings differ, from {steps[0].step:g} to {steps[-1].step:g}, and each "
            "takes its own as the transition's step; give Transition(step=) if they share one"
        )
    return paces


def in_use(observations: Observations, lone: bool) -> Any:
    """By cell and group, whether a series has an observation or, if it is alone, an input that moves it."""
    table, groups = observations.table, observations.groups
    given = np.zeros(observations.rows, bool)
    for values in (table.y, table.inputs[:, table.events]) if lone else (table.y,):
        _mark_rows_with_values(values, given)
    given = given.reshape(-1, observations.length)[:, np.concatenate(groups)]
    return np.logical_or.reduceat(given, np.cumsum([0, *map(len, groups[:-1])]), axis=1)


@compiled
def _mark_rows_with_values(values: Matrix, marks: Flags) -> None:
    for i in range(len(values)):
        for value in values[i]:
            marks[i] |= not np.isnan(value)


def plan(observations: Observations, paces: list[Pace], used: Any, lone: bool) -> list[Leg]:
    """The series to filter, numbered by their place in `used`. Among several, one not in use stays NaN."""
    series = zip(observations.each_series(), paces * len(used), used.ravel().tolist(), strict=True)
    return [Leg(number, pace, rows, not use) for number, ((_, rows), pace, use) in enumerate(series) if use or lone]


def filter_legs(
    runner: Runner,
    observations: Observations,
    legs: list[Leg],
    out: Report,
    progress: bool | None = False,
    tracks: dict[int, Track] | None = None,
    threads: bool = True,
) -> dict[str, str]:
    """Returns a warning for each reason to doubt the result. Series go on from `tracks`, and are left there."""
    runners = [runner]
    if threads and _worth_threads(runner, legs, out):
        runners += [runner.twin() for _ in range(min(cores(), len(legs)) - 1)]
    abandoned = threading.Event()

    with progress_bar(sum(len(leg.rows) for leg in legs), progress) as show:

        def advance(done: int) -> None:
            if abandoned.is_set():
                raise _Abandoned
            show(done)

        def take_share(number: int) -> None:
            # Neighbouring series write to neighbouring memory, so each thread takes a run of them.
            share = legs[ends[number] : ends[number + 1]]
            own = out.for_another_thread() if number else out
            try:
                _filter_share(runners[number], observations, share, tracks, own, advance)
            except _Abandoned:
                pass
            except BaseException:
                abandoned.set()
                raise

        ends = _equal_shares(legs, len(runners))
        with ThreadPoolExecutor(len(runners)) as pool:
            others = [pool.submit(take_share, number) for number in range(1, len(runners))]
            try:
                take_share(0)
                for other in others:
                    other.result()
            finally:
                abandoned.set()  # after Ctrl-C, or the pool would wait for the other shares
    return _reservations(runners, observations, out)


class _Abandoned(BaseException):
    """Another thread has failed, or been interrupted."""


def _equal_shares(legs: list[Leg], count: int) -> list[int]:
    """Where to cut the legs so that each run has as many rows."""
    lengths = np.array([len(leg.rows) for leg in legs], int)
    middles = lengths.cumsum() - lengths / 2
    return middles.searchsorted(np.arange(count + 1) * lengths.sum() / count).tolist()


def _filter_share(
    runner: Runner,
    observations: Observations,
    legs: list[Leg],
    tracks: dict[int, Track] | None,
    out: Report,
    progress: Callable[[int], Any],
) -> None:
    table = observations.table
    with _naming_the_row(observations, out), np.errstate(all="ignore"):
        if tracks is None and len(legs) > 1 and runner.takes_series_together:
            by_pace: dict[Pace, list[Indices]] = defaultdict(list)
            for leg in legs:
                by_pace[leg.pace].append(leg.rows)
            if len(by_pace) < len(legs) / _SERIES_TO_A_PACE:
                for pace, together in by_pace.items():
                    runner.advance_together(table, pace, together, out, progress)
                return
        for series, pace, rows, blank in legs:
            if tracks is None or (track := tracks.get(series)) is None:
                labels = observations.labels(rows[0]).values() if runner.method.random else ()
                track = runner.new_track(table, pace, labels)
                if blank:
                    runner.begin(track, table, rows[0], out)
                if tracks is not None:
                    tracks[series] = track
            runner.advance(track, table, rows, out, progress)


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


def _worth_threads(runner: Runner, legs: list[Leg], out: Report) -> bool:
    if len(legs) < 2 or not runner.compiled or out.keeps_more:
        return False
    in_python = any(function.route >= VECTORIZED for function in runner.model.functions)
    work = sum(len(leg.rows) for leg in legs) * getattr(runner.method, "particles", 1)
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
