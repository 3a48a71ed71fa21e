"""The likelihood of all the data as a function of the parameters: exact, or by a filter.

The model is bound once. A filter finds the parameters in its row, as it does an input, so that new values cost
no tracing and no compilation.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from seqbayes.errors import DataError, ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.inference.problem import StaticProblem
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.distributions import Distribution
from seqbayes.model.names import Names
from seqbayes.model.schema import Column
from seqbayes.model.space import Space, Unknown
from seqbayes.streams.fleet import cores, filter_legs, in_use, paces_of, plan
from seqbayes.streams.limits import require_room
from seqbayes.streams.observations import Observations
from seqbayes.streams.runner import Runner, require_method
from seqbayes.tracing.function import VECTORIZED

BEARABLE_NOISE = 1.5  # in a log-likelihood; with more, chains stick
_REPEATS = 16
_TRIES = 24
_SECONDS_FOR_A_THREAD = 1e-3  # of one run; shorter ones would mostly wait for each other's Python


class Likelihood(Protocol):
    """Points are columns, in natural units."""

    space: Space
    places: list[tuple[Unknown, Any]]  # each one's rows in a point; for a start, by series if there are several
    names: dict[int, str]  # for each series that has starts of its own, its number and what its labels begin with
    random: bool
    evaluations: int
    show: Callable[[int], Any]  # is told of each evaluation

    def __call__(self, points: Matrix) -> Vector:
        """The logarithm at each point; −inf where the model fails."""

    def quantiles(self, normal: Vector) -> Matrix:
        """Each prior's quantiles at these standard normal values; a start's are given the median parameters."""

    def reconsider(self, point: Vector) -> bool:
        """Change to a costlier way of estimating the likelihood, if this point needs one; true if so."""

    def reservations(self, point: Vector) -> list[str]:
        """Reasons to distrust the likelihood at a point. Where the model fails there, this raises the cause."""

    @property
    def routes(self) -> dict[str, str]: ...


def likelihood_of(observations: Observations, method: Filter | None, verb: str, seed: int) -> Likelihood:
    if method is not None:
        require_method(method)
    # In a static model with its parameters given, every filter has nothing left to do but evaluate the sensors.
    if method is None or not observations.model.state:
        return ExactLikelihood(observations, verb)
    return FilterLikelihood(observations, method, verb, seed)


def noise_at(likelihood: Likelihood, point: Vector) -> float:
    """The standard deviation of the logarithm from one evaluation to the next."""
    if not likelihood.random:
        return 0.0
    heights = likelihood(point[:, None].repeat(_REPEATS, axis=1))
    return float(heights.std(ddof=1)) if np.isfinite(heights).all() else np.inf


def possible_start(likelihood: Likelihood, point: Vector) -> Vector:
    """The point itself unless the model fails there, and then the likeliest of some of the prior's quantiles."""
    if likelihood(point[:, None])[0] > -np.inf:
        return point
    levels, rng = likelihood.quantiles(np.linspace(-3, 3, _TRIES + 1)), np.random.default_rng(0)
    trials = np.hstack([levels, rng.permuted(levels, axis=1)])
    if (heights := likelihood(trials)).max() > -np.inf:
        return trials[:, heights.argmax()]
    if likelihood.reconsider(point):
        return possible_start(likelihood, point)
    try:
        likelihood.reservations(point)
    except SeqbayesError as error:
        error.args = (f"{error} (at the start, and no other parameters that were tried did better)",)
        raise
    return point


class FilterLikelihood:
    """A random method gets a new seed for each point, drawn in order, so that threads change no number."""

    def __init__(self, observations: Observations, method: Filter, verb: str, seed: int) -> None:
        self.observations, self.random = observations, method.random
        self.space = space = _parameters(observations, verb)
        self.places = [(each, np.arange(space.size)[each.slots]) for each in space.unknowns]
        require_room(observations.model, observations.schema, method, observations.rows, ())
        self.names: dict[int, str] = {}
        self.evaluations = 0
        self.show: Callable[[int], Any] = _ignore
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
        seeds = self._seeds.integers(2**63, size=count).tolist() if self.random else [0] * count
        threads = min(cores(), count) if self._parallel and self._seconds > _SECONDS_FOR_A_THREAD else 1
        self._workers += [self._new_worker() for _ in range(threads - len(self._workers))]
        pending = list(range(count))

        def work(worker: tuple[Runner, Report]) -> None:
            with np.errstate(all="ignore"):
                try:
                    while (p := _take(pending)) is not None:
                        totals[p] = self._run(*worker, points[:, p], seeds[p])
                        self.show(1)
                finally:
                    pending.clear()  # after an interruption, the other threads stop too

        if threads == 1:
            work(self._workers[0])
        else:
            with ThreadPoolExecutor(threads - 1) as pool:
                others = [pool.submit(work, worker) for worker in self._workers[1:threads]]
                work(self._workers[0])
                for other in others:
                    other.result()
        self.evaluations += count
        return totals

    def quantiles(self, normal: Vector) -> Matrix:
        return np.vstack([_marginal(each.prior, normal) for each in self.space.unknowns])

    def reconsider(self, point: Vector) -> bool:
        if self._guided is None or (blind_noise := noise_at(self, point)) < BEARABLE_NOISE:
            return False
        blind, guided, self._guided = self.method, self._guided, None
        self._use(guided)
        if blind_noise < 1.3 * noise_at(self, point):
            self._use(blind)
        return self.method is guided

    def reservations(self, point: Vector) -> list[str]:
        runner, out = self._workers[0]
        runner.seed, runner.model.row.complaint = int(self._seeds.integers(2**63)), ""
        runner.model.row.give(point)
        return list(filter_legs(runner, self.observations, self._legs, out, threads=False).values())

    def _run(self, runner: Runner, out: Report, point: Vector, seed: int) -> float:
        observations, began = self.observations, time.perf_counter()
        runner.seed = seed
        runner.model.row.give(point)
        try:
            for leg in self._legs:
                labels = observations.labels(leg.rows[0]).values() if self.random else ()
                track = runner.new_track(observations.table, leg.pace, labels)
                runner.advance(track, observations.table, leg.rows, out, _ignore)
        except SeqbayesError:
            return -np.inf
        self._seconds = time.perf_counter() - began
        return out.log_likelihoods.sum()

    def _use(self, method: Filter) -> None:
        self.method = method
        self._workers = [self._new_worker()]
        runner = self._workers[0][0]
        self._parallel = runner.compiled and all(each.route < VECTORIZED for each in runner.model.functions)

    def _new_worker(self) -> tuple[Runner, Report]:
        declared = self.observations.model
        given = {
            each.name: Column(each.dims, each.shape, each.prior.typical[:, 0], integer=each.prior.discrete)
            for each in self.space.unknowns
        }
        known = {name: value for name, value in declared.parameters.items() if name not in given}
        schema = replace(self.observations.schema, given=given)
        runner = Runner(replace(declared, parameters=known), schema, self.method, 0)
        return runner, Report(runner.model, self.observations.rows, (), self.method.health)


class ExactLikelihood(StaticProblem):
    """Without transition noise. A point holds the start of each series that has data, and then the parameters."""

    random = False

    def __init__(self, observations: Observations, verb: str) -> None:
        super().__init__(observations, verb)
        self.space = space = self.model.space
        count = len(self.series)
        shared = np.arange(space.states, space.size) + space.states * (count - 1)
        starts = np.arange(space.states * count).reshape(count, -1)
        self._rows = np.hstack([starts, np.tile(shared, (count, 1))])  # for each series, those of its unknowns
        self.places = [
            (each, self._rows[slice(None) if each.moves and observations.series_count > 1 else 0, each.slots])
            for each in space.unknowns
        ]
        self.names, self.evaluations = {each.number: self.name(each) for each in self.series}, 0
        self.show: Callable[[int], Any] = _ignore

    @property
    def routes(self) -> dict[str, str]:
        return self.model.routes

    def __call__(self, points: Matrix) -> Vector:
        try:
            totals = self._add_up(points)
        except SeqbayesError:  # which spoils a whole batch for the fault of one point
            each = np.hsplit(points, points.shape[1])
            return np.concatenate([self(point) for point in each]) if len(each) > 1 else np.array([-np.inf])
        self.evaluations += len(totals)
        self.show(len(totals))
        return totals

    def quantiles(self, normal: Vector) -> Matrix:
        points, prior = np.empty((self._rows.max() + 1, len(normal))), self.model.prior
        for series, rows in zip(self.series, self._rows, strict=True):
            self.model.row.values[:] = series.opening
            median = prior.from_normal(np.zeros((self.model.size, 1)))
            points[rows] = np.vstack([_marginal(prior.given(each, median), normal) for each, _ in self.places])
        return points

    def reconsider(self, point: Vector) -> bool:
        return False

    def reservations(self, point: Vector) -> list[str]:
        if self._add_up(point[:, None])[0] == -np.inf:
            raise ModelError(self.complaint or "the data are impossible")
        return []

    def _add_up(self, points: Matrix) -> Vector:
        totals = np.zeros(points.shape[1])
        for series, rows in zip(self.series, self._rows, strict=True):
            own = points[rows]
            self.model.row.values[:] = series.opening
            for unknown in self._dependent():
                with np.errstate(all="ignore"):
                    prior = self.model.prior.given(unknown, own)
                if prior.normal and not prior.correlated:  # a start of no width follows from the parameters
                    exact = prior.arguments["scale"] == 0
                    own[unknown.slots] = np.where(exact, prior.arguments["loc"], own[unknown.slots])
            self.model.space.confine(own)
            totals += self._follow(own, series, None)
        return totals

    def _dependent(self) -> list[Unknown]:
        return [each for each in self.model.space.unknowns if each.name in self.model.prior.dependent]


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


def _marginal(prior: Distribution, normal: Vector) -> Matrix:
    if prior.correlated:
        return prior.arguments["loc"] + np.linalg.norm(prior.roots[0], axis=0)[:, None] * normal
    return prior.from_normal(np.tile(normal, (prior.size, 1)))


def _take(pending: list[int]) -> int | None:
    try:
        return pending.pop()
    except IndexError:  # asking first would leave a gap for another thread
        return None


def _ignore(_: int) -> None:
    pass
