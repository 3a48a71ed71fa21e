"""A local ensemble update from all of one series' data, for points on the scale where the prior is N(0, I)."""

import numpy as np

from seqbayes.errors import DataError
from seqbayes.filters.analysis import neighbourhoods
from seqbayes.filters.atlas import Atlas
from seqbayes.filters.localization import Localization
from seqbayes.inference.problem import Series, StaticProblem
from seqbayes.kernels.compiled import Matrix


class Locality:
    """A correlated prior's standard coordinates have no places, so its unknowns are updated as they are."""

    def __init__(self, localization: Localization, problem: StaticProblem, series: Series) -> None:
        model, atlas, positions = problem.model, Atlas(localization, problem.model), []
        for row, y in zip(series.seen, series.y, strict=True):
            problem.observations.table.load(row, model)
            for sensor in model.sensors:
                if (present := ~np.isnan(y[sensor.first : sensor.first + sensor.size])).any():
                    positions.append(atlas.locate(sensor)[present])
        data = np.vstack(positions)
        if np.isnan(data).all():
            names = " and ".join(map(repr, localization.names))
            raise DataError(f"Localization cannot tell where anything is observed; give the data {names}")
        self.around, self.slots = (
            neighbourhoods(localization, atlas.unknowns[problem.free], data),
            np.arange(len(data)),
        )
        self.correlated = [
            (np.isin(problem.free, np.arange(model.size)[each.slots]), root, np.linalg.pinv(root))
            for each in model.space.unknowns
            if each.prior.correlated
            for root in [each.prior.roots[0].T]
        ]

    def update(self, points: Matrix, misfits: Matrix, noise: Matrix | None) -> Matrix:
        placed = points.copy() if self.correlated else points
        for own, root, _ in self.correlated:
            placed[own] = root @ points[own]
        moved = self.around.update(placed, misfits, self.slots, noise)
        for own, _, inverse in self.correlated:
            moved[own] = points[own] + inverse @ (moved[own] - placed[own])
        return moved
