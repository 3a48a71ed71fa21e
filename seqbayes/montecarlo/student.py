"""A Student-t fitted to the path of Markov chains, for them to propose from."""

import math
from typing import NamedTuple

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.montecarlo.arguments import Array

_TAILS = 5  # degrees of freedom


class Student(NamedTuple):
    """A proposal that ignores where a chain stands. Its heavy tails keep a chain from sticking in the target's."""

    centre: Matrix
    root: Matrix
    whitener: Matrix

    @classmethod
    def fit(cls, history: Array) -> "Student | None":
        """`None` if the chains have moved too little to span the space."""
        if np.count_nonzero(np.diff(history).any(axis=0)) < 5 * len(history):
            return None
        points = history.reshape(len(history), -1)
        centre = points.mean(axis=1, keepdims=True)
        root = np.transpose(np.linalg.qr((points - centre).T / math.sqrt(points.shape[1]), mode="r"))
        return cls(centre, root, np.linalg.inv(root))

    def draw(self, count: int, rng: np.random.Generator) -> Matrix:
        stretch = np.sqrt(_TAILS / rng.chisquare(_TAILS, count))
        return self.centre + self.root @ rng.standard_normal((len(self.root), count)) * stretch

    def log_density(self, points: Matrix) -> Vector:
        squares = ((self.whitener @ (points - self.centre)) ** 2).sum(axis=0)
        return -(_TAILS + len(points)) / 2 * np.log1p(squares / _TAILS)
