"""Filtering a whole Dataset."""

import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import SeqbayesError, warn
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Indices
from seqbayes.model.model import Model
from seqbayes.streams.observations import Observations
from seqbayes.streams.progress import progress_bar
from seqbayes.streams.results import check_names, fields, provenance, to_dataset, what_to_keep
from seqbayes.streams.runner import Runner, seed_from
from seqbayes.streams.timeline import Pace
from seqbayes.tracing.function import VECTORIZED

_WORK_FOR_A_THREAD = 20_000  # rows × points; less does not repay binding the model again


def run(
    model: Model,
    data: Any,
    method: Filter,
    *,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    keep: Collection[str] | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate the state and the unknown parameters at each row, from that row and the earlier ones.

    Args:
        data: A Dataset or DataFrame with the sensors' variables, NaN where missing, and any inputs.
        method: Such as `UnscentedKalmanFilter()` or `ParticleFilter(10_000)`.
        series: The variable that says which series each row belongs to.
        dim: The time dimension; `None` if there is none.
        rng: A seed or a NumPy `Generator`.
        keep: From "sd", "covariance", "predicted", "quantiles" and "members"; by default the first three,
            the covariance only up to 32 unknowns.
        progress: Whether to show a bar; by default only for long work on a terminal or in a notebook.

    Returns:
        A Dataset on the data's coordinates, with `<name>` and `<name>_sd` for each unknown, `covariance`,
        `log_likelihood`, `<observed>_predicted` and its `_sd`, and the method's health.
    """
    observations = Observations(model, data, dim, series)
    runner = Runner(model, observations.schema, method, seed_from(rng))
    keep = what_to_keep(keep, runner.model.size)
    out = Report(runner.model, observations.rows, keep, method.health)
    check_names(fields(runner.model, out, keep), [*observations.grid, series])
    filter_all(runner, observations, out, progress)
    return to_dataset(
        fields(runner.model, out, keep),
        runner.model,
        observations,
        provenance(method, runner.model, runner.seed),
    )


def filter_all(runner: Runner, observations: Observations, out: Report, progress: bool | None = False) -> None:
    """Take every series from its prior to its last row, on all cores where that pays."""
    work = _plan(observations)
    runners = [runner]
    if _worth_threads(runner, observations, out):
        settings = runner.model.declared, observations.schema, runner.method, runner.seed
        runners += [Runner(*settings) for _ in range(min(_cores(), len(work)) - 1)]
    abandoned = threading.Event()

    with progress_bar(sum(len(rows) for _, rows in work), progress) as show:

        def advance(done: int) -> None:
            if abandoned.is_set():
                raise _Abandoned
            show(done)

        def take_share(number: int) -> None:
            share = work[number :: len(runners)]
            try:
                _filter_series(
                    runners[number], observations, share, out.for_another_thread() if number else out, advance
                )
            except _Abandoned:
                pass
            except BaseException:
                abandoned.set()
                raise

        with ThreadPoolExecutor(len(runners)) as pool:
            others = [pool.submit(take_share, number) for number in range(1, len(runners))]
            take_share(0)
            for other in others:
                other.result()
    _voice_reservations(runners, observations, out)


class _Abandoned(BaseException):
    """Another thread has failed."""


def _plan(observations: Observations) -> list[tuple[Pace, Indices]]:
    """The series to filter. Among several, one with nothing observed stays NaN."""
    paces: dict[int, Pace] = {}
    work = []
    several = observations.series_count > 1
    missing = np.isnan(observations.table.y)
    for positions, rows in observations.each_series():
        if not several or not missing[rows[0], 0] or not missing[rows].all():
            if positions[0] not in paces:
                paces[positions[0]] = observations.timeline.pace(positions)
            work.append((paces[positions[0]], rows))
    steps = sorted(pace for pace in set(paces.values()) if pace.step)
    if steps and steps[-1].step > steps[0].step * 1.001:
        warn(
            f"the series' smallest spacings differ, from {steps[0].step:g} to {steps[-1].step:g}, and each "
            "takes its own as the transition's step; give Transition(step=) if they share one"
        )
    return work


def _filter_series(
    runner: Runner,
    observations: Observations,
    work: list[tuple[Pace, Indices]],
    out: Report,
    progress: Callable[[int], Any],
) -> None:
    table = observations.table
    try:
        with np.errstate(all="ignore"):
            for pace, rows in work:
                labels = observations.labels(rows[0]).values() if runner.method.random else ()
                runner.advance(track := runner.new_track(table, pace, labels), table, rows, out, progress)
                if not track.clock.started:  # a lone series of nothing but gaps asks for the prior's forecast
                    runner.begin(track := runner.new_track(table, pace, labels), table, rows[0], out)
                    runner.advance(track, table, rows, out, lambda _: None)
    except SeqbayesError as error:
        error.args = (f"at {observations.locate(out.index)}: {error}",)
        raise
    except Exception as error:
        error.add_note(f"seqbayes was at {observations.locate(out.index)}")
        raise


def _worth_threads(runner: Runner, observations: Observations, out: Report) -> bool:
    if observations.series_count == 1 or not runner.compiled or out.keeps_more:
        return False
    in_python = any(function.route >= VECTORIZED for function in runner.model.functions)
    return not in_python and observations.rows * getattr(runner.method, "particles", 1) >= _WORK_FOR_A_THREAD


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _voice_reservations(runners: list[Runner], observations: Observations, out: Report) -> None:
    reservations = runners[0].method.reservations(dict(zip(out.health_names, out.healths.T, strict=True)))
    if ignored := observations.table.ignored.sum():
        reservations[f"{ignored} observed values count as missing, because an input of their sensor is missing"] = (
            observations.table.ignored
        )
    for complaint in [runner.model.row.complaint for runner in runners if runner.model.row.complaint][:1]:
        reservations[f"some points failed and were set aside (see `failed`), as when {complaint}"] = out.failures
    for reservation, rows in reservations.items():
        if count := np.count_nonzero(rows):
            first = observations.locate(int(np.flatnonzero(rows)[0]))
            warn(f"{reservation}: in {count} of {len(rows)} rows, the first at {first}")
