"""The function to be climbed, and where a climb stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqbayes.kernels.compiled import Flags, Matrix, Vector

FLAT = 1e-5  # less curvature than this is rounding


@dataclass(frozen=True)
class Surface:
    """`heights` takes points as columns, and gives −inf where they are impossible."""

    heights: Callable[[Matrix], Vector]
    stretched: Flags  # the coordinates that are logarithms, on which a long step leads onto a plateau

    def around(self, point: Vector, offsets: Matrix) -> Vector:
        return self.heights(point[:, None] + offsets)

    def shortened(self, steps: Matrix, longest: float) -> Matrix:
        """The columns, each cut so that no logarithm changes by more than `longest`."""
        return steps / np.maximum(abs(steps[self.stretched]).max(axis=0, initial=0) / longest, 1)


class Summit(NamedTuple):
    """Along each column of `axes` the surface curves by minus its `curvatures`, and no two columns interact."""

    point: Vector
    height: float
    axes: Matrix
    curvatures: Vector
    converged: bool


def principal(axes: Matrix, hessian: Matrix) -> tuple[Vector, Matrix, Matrix]:
    """The curvatures, the axes turned to lie along them, and the turn."""
    curvatures, turn = np.linalg.eigh(-hessian)
    return curvatures, axes @ turn, turn
