"""The likelihood that a filter gives.

The model is bound once. The filter finds the parameters in its row, as it does an input, so that new values cost
no tracing and no compilation.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from seqbayes.errors import DataError, ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.inference.likelihood.protocol import (
    BEARABLE_NOISE,
    ignore,
    marginal,
    noise_at,
)
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.threads import cores, taken_from
from seqbayes.model.names import Names
from seqbayes.model.schema import Column
from seqbayes.model.space import Space
from seqbayes.streams.fleet import advance_legs, filter_legs, lined_up
from seqbayes.streams.legs import in_use, paces_of, plan
from seqbayes.streams.limits import require_room
from seqbayes.streams.observations import Observations
from seqbayes.streams.runner import Runner
from seqbayes.tracing.function import VECTORIZED

_SECONDS_FOR_A_THREAD = 1e-3  # of one run; shorter ones would mostly wait for each other's Python

Worker = tuple[Runner, Report, list[Any]]  # and its series, if they can be lined up


class FilterLikelihood:
    """A random method gets a new seed for each point, drawn in order, so that threads change no number."""

    def __init__(self, observations: Observations, method: Filter, verb: str, seed: int) -> None:
        self.observations, self.random = observations, method.random
        self.space = space = _parameters(observations, verb)
        self.places = [(each, np.arange(space.size)[each.slots]) for each in space.unknowns]
        require_room(observations.model, observations.schema, method, observations.rows, ())
        self.names: dict[int, str] = {}
        self.evaluations = 0
        self.show: Callable[[int], Any] = ignore
        self._legs = plan(observations, paces_of(observations), in_use(observations, False), False)
        self._seeds, self._seconds = np.random.default_rng([seed, 1]), 0.0
        # "auto" decides from a row's draws whether to draw again. That is slow at poor parameters, and leaves a
        # slight bias, whereas Markov chains keep the posterior exactly only under an unbiased estimate.
        blind = replace(method, proposal="bootstrap") if getattr(method, "proposal", "") == "auto" else method  # type: ignore[type-var]
        self._guided = None if blind is method else method
        self._use(blind)

    @property
    def routes(self) -> dict[str, str]:
        return self._workers[0][0].model.routes

    def __call__(self, points: Matrix) -> Vector:
        count, totals = points.shape[1], np.empty(points.shape[1])
        seeds = [int(self._seeds.integers(2**63)) if self.random else 0 for _ in range(count)]
        threads = min(cores(), count) if self._parallel and self._seconds > _SECONDS_FOR_A_THREAD else 1
        self._workers += [self._new_worker() for _ in range(threads - len(self._workers))]
        pending, self._abandoned = deque(range(count)), False

        def work(worker: Worker) -> None:
            with np.errstate(all="ignore"):
                for p in taken_from(pending):
                    totals[p] = self._run(*worker, points[:, p], seeds[p])
                    self.show(1)

        if threads == 1:
            work(self._workers[0])
        else:
            with ThreadPoolExecutor(threads - 1) as pool:
                try:
                    others = [pool.submit(work, worker) for worker in self._workers[1:threads]]
                    work(self._workers[0])
                    for other in others:
                        other.result()
                finally:
                    self._abandoned = True  # after Ctrl-C, or the pool would wait for the other threads' runs
        self.evaluations += count
        return totals

    def quantiles(self, normal: Vector) -> Matrix:
        return np.vstack([marginal(each.prior, normal) for each in self.space.unknowns])

    def reconsider(self, point: Vector) -> bool:
        if self._guided is None or (blind_noise := noise_at(self, point)) < BEARABLE_NOISE:
            return False
        blind, guided, self._guided = self.method, self._guided, None
        self._use(guided)
        if blind_noise < 1.3 * noise_at(self, point):
            self._use(blind)
        return self.method is guided

    def reservations(self, point: Vector) -> list[str]:
        runner, out, _ = self._workers[0]
        runner.seed, runner.model.row.complaint = int(self._seeds.integers(2**63)), ""
        runner.model.row.give(point)
        return list(filter_legs(runner, self.observations, self._legs, out, threads=False).values())

    def _run(self, runner: Runner, out: Report, lines: list[Any], point: Vector, seed: int) -> float:
        observations, began = self.observations, time.perf_counter()
        runner.seed = seed
        runner.model.row.give(point)
        try:
            for track, table, rows in lines:
                runner.proceed(track, table, rows, out, self._stop_if_abandoned)
            if not lines:
                advance_legs(runner, observations, self._legs, None, out, self._stop_if_abandoned)
        except SeqbayesError:
            return -np.inf
        self._seconds = time.perf_counter() - began
        return out.log_likelihoods.sum()

    def _stop_if_abandoned(self, rows: int) -> None:
        if self._abandoned:
            raise CancelledError

    def _use(self, method: Filter) -> None:
        self.method = method
        self._workers = [self._new_worker()]
        runner = self._workers[0][0]
        self._parallel = runner.compiled and all(each.route < VECTORIZED for each in runner.model.functions)

    def _new_worker(self) -> Worker:
        declared = self.observations.model
        given = {
            each.name: Column(each.dims, each.shape, each.prior.typical[:, 0], integer=each.prior.discrete)
            for each in self.space.unknowns
        }
        known = {name: value for name, value in declared.parameters.items() if name not in given}
        schema = replace(self.observations.schema, given=given)
        runner = Runner(replace(declared, parameters=known), schema, self.method, 0)
        out = Report(runner.model, self.observations.rows, (), self.method.health)
        return runner, out, lined_up(runner, self.observations.table, self._legs, out)


def _parameters(observations: Observations, verb: str) -> Space:
    model = observations.model
    unknowns = [each for each in Names(model, observations.schema).unknowns if not each.moves]
    if not unknowns:
        raise ModelError(f"{verb} has nothing to estimate: give a parameter a distribution in place of its number")
    if np.isnan(observations.table.y).all():
        raise DataError(f"{verb} needs data, but every value of {', '.join(model.observed)} is missing")
    for sensor in (sensor for sensor in model.sensors if sensor.gate is not None):
        raise ModelError(
            f"{verb} cannot use the gate= of {', '.join(sensor.names)}, since it would favour parameters that "
            "reject the data; sb.StudentT noise resists outliers"
        )
    return Space([replace(each, start=each.start - unknowns[0].start) for each in unknowns], gaussian=False)
