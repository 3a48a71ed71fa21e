"""The particle filter for a static model: each posterior is the next row's prior, renewed by Metropolis moves.

Nothing moves the unknowns between rows, so resampling alone would leave ever fewer distinct particles. The moves
keep the posterior so far, which takes every past row to evaluate; they are needed ever more rarely.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from seqbayes.errors import DataError
from seqbayes.filters.gating import screen
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled
from seqbayes.kernels.metropolis import Population, renew
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.vectors import assign
from seqbayes.kernels.weights import effective_size, next_temperature, normalised
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import OWN_LIKELIHOOD
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler

_CORRELATION = 0.1  # what the moves may leave of a particle's correlation with its past
_MOST_STAGES = 1000  # in one row


class StaticParticles(NamedTuple):
    normal: Matrix  # unknowns × particles, on the scale where the prior is N(0, I): no bounds, nothing discrete
    points: Matrix  # the same, in their own units
    weights: Vector
    log_weights: Vector
    log_likelihoods: Vector  # of all the past rows
    past: Matrix  # each row's `values` and then its `y`, with room for more
    rows: int
    streaks: Vector  # for each sensor, how many times running its gate has rejected it
    step: float  # of the moves
    ess: float  # the least within the latest update


class Likelihood(Struct):
    """The sensors, played over stored rows."""

    sensors: tuple[Sampler, ...]
    row: Row

    def __init__(self, model: BoundModel, count: int, tolerant: bool) -> None:
        self.sensors = tuple(Sampler(sensor, model.space, count) for sensor in model.sensors)
        self.row = Row(model.row.inputs, model.observed) if tolerant else model.row
        for sensor in self.sensors:
            sensor.tolerant = tolerant

    def __call__(self, points: Matrix, rows: Matrix, rng: Random) -> Vector:
        totals = np.zeros(points.shape[1])
        self.add_up(points, rows, rng, totals)
        return np.fmax(totals, -np.inf)  # NaN counts as impossible

    @compiled
    def add_up(self, points: Matrix, rows: Matrix, rng: Random, totals: Vector) -> None:
        row = self.row
        for stored in rows:
            y = stored[len(row.values) :]
            assign(row.values, stored[: len(row.values)])
            for sensor in self.sensors:
                if sensor.part.select(y, sensor.present):
                    sensor.observe(points, row, y, rng)
                    sensor.add_log_density(y, totals)


class StaticParticleSteps:
    """A row that would leave under half of the particles' least allowed worth is taken in by tempered stages.

    `proposal="bootstrap"` takes every row whole.
    """

    def __init__(self, method: Any, model: BoundModel) -> None:
        self.model, self.count, self.scheme = model, method.particles, method.resampling
        self.least_ess = method.resample_below * self.count
        self.tempers_below = self.least_ess / 2 if method.proposal == "auto" else 0.0
        self.gated = any(sensor.gates.size for sensor in model.sensors)
        # A proposal may fail where no particle would go, and that is nothing to report.
        self.at_particles, self.at_proposals = (Likelihood(model, self.count, each) for each in (False, True))

    def start(self, model: BoundModel, rng: Random) -> StaticParticles:
        normal, count = rng.normals(model.size, self.count), self.count
        weights, past = np.full(count, 1 / count), np.zeros((0, len(model.row.values) + model.observed))
        points, streaks = model.prior.from_normal(normal), np.zeros(len(model.sensors))
        return StaticParticles(
            normal, points, weights, np.log(weights), np.zeros(count), past, 0, streaks, 1.0, count
        )

    def predict(
        self, belief: StaticParticles, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> StaticParticles:
        return belief

    def forecast(self, belief: StaticParticles, model: BoundModel, row: Row, out: Report) -> None:
        for sensor in self.at_particles.sensors:
            if sensor.part.family != OWN_LIKELIHOOD and sensor.part.has_inputs(row):
                sensor.at(belief.points, row, model.no_rng)
                sensor.centre_on_means()
                out.write_forecast(sensor, belief.weights, 1.0)

    def update(
        self, belief: StaticParticles, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> tuple[StaticParticles, float]:
        if self.gated:
            belief = belief._replace(streaks=belief.streaks.copy())
            screen(belief.points, belief.weights, belief.streaks, model, y)
        newest = np.concatenate([row.values, y])[None]
        latest = self.at_particles(belief.points, newest, rng)
        remaining, log_evidence, least = 1.0, 0.0, float(self.count)
        for stage in range(1, _MOST_STAGES + 1):
            rise = remaining
            weights, log_total = normalised(belief.log_weights + rise * latest)
            if log_total == -np.inf:
                raise DataError(
                    "the observation is impossible under every particle; check it, and the sensor's noise"
                )
            if (ess := effective_size(weights)) < self.tempers_below and stage < _MOST_STAGES:
                rise = next_temperature(latest, remaining)
                weights, log_total = normalised(belief.log_weights + rise * latest)
                ess = effective_size(weights)
            log_weights = belief.log_weights + rise * latest - log_total
            belief = belief._replace(weights=weights, log_weights=log_weights)
            remaining, log_evidence, least = remaining - rise, log_evidence + log_total, min(least, ess)
            if remaining or ess < self.least_ess:
                belief, latest = self._renew(belief, latest, newest, 1 - remaining, rng)
                least = min(least, len(np.unique(belief.normal[0])))
            if not remaining:
                break
        past = _with_room(belief.past, belief.rows + 1)
        past[belief.rows] = newest
        totals = belief.log_likelihoods + latest
        return belief._replace(log_likelihoods=totals, past=past, rows=belief.rows + 1, ess=least), log_evidence

    def report(self, belief: StaticParticles, model: BoundModel, out: Report) -> None:
        out.write_sample(belief.points, belief.weights, 1.0)
        out.healths[out.index, 0] = belief.ess if out.observed else effective_size(belief.weights)

    def _renew(
        self, belief: StaticParticles, latest: Vector, newest: Matrix, temperature: float, rng: Random
    ) -> tuple[StaticParticles, Vector]:
        """Resample and move, with the posterior of the past rows as the prior of the newest."""
        prior, past = self.model.prior, belief.past[: belief.rows]

        def evaluate(normal: Matrix) -> Population:
            points = prior.from_normal(normal)
            earlier = self.at_proposals(points, past, rng)
            return Population(normal, _log_prior(normal) + earlier, self.at_proposals(points, newest, rng))

        population = Population(belief.normal, _log_prior(belief.normal) + belief.log_likelihoods, latest)
        population = population.take(np.sort(resample(belief.weights, self.count, rng, self.scheme)))
        (normal, log_prior, latest), moves = renew(
            population, evaluate, rng, temperature=temperature, step=belief.step, correlation=_CORRELATION
        )
        belief = belief._replace(
            normal=normal,
            points=prior.from_normal(normal),
            weights=np.full(self.count, 1 / self.count),
            log_weights=np.full(self.count, -math.log(self.count)),
            log_likelihoods=log_prior - _log_prior(normal),
            step=moves.step,
        )
        return belief, latest


def _log_prior(normal: Matrix) -> Vector:
    return -0.5 * (normal**2).sum(axis=0)


def _with_room(past: Matrix, rows: int) -> Matrix:
    return past if rows <= len(past) else np.pad(past, [(0, rows), (0, 0)])
