"""The exact likelihood of a model without transition noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.inference.likelihood.protocol import ignore, marginal
from seqbayes.inference.problem import StaticProblem
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.space import Unknown
from seqbayes.streams.observations import Observations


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
        self.show: Callable[[int], Any] = ignore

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
            points[rows] = np.vstack([marginal(prior.given(each, median), normal) for each, _ in self.places])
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
