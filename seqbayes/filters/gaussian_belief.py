"""The belief of a Kalman filter."""

import numpy as np

from seqbayes.kernels.compiled import Matrix, PaddedMatrix, PaddedVector, Struct, Vector, compiled
from seqbayes.kernels.products import set_identity
from seqbayes.model.space import Space


class GaussianBelief(Struct):
    """For a smoother it is also held in the standard coordinates w of the prediction that it came from."""

    mean: PaddedVector
    root: PaddedMatrix  # upper triangular; the covariance is root.T @ root
    streaks: Vector  # for each sensor, how many times running its gate has rejected it
    steps: int  # how many predictions have led here
    standardised: bool  # whether nothing but Kalman updates has happened since the last, so that these hold:
    shift: PaddedVector  # the mean and the root of w
    shrink: PaddedMatrix

    def __init__(self, mean: Vector, root: Matrix, sensors: int) -> None:
        self.mean, self.root, self.streaks = mean, root, np.zeros(sensors)
        self.shift, self.shrink = np.zeros(mean.shape), np.zeros(root.shape)

    @compiled
    def become_prediction(self) -> None:
        self.steps, self.standardised = self.steps + 1, True
        set_identity(self.shrink)
        for i in range(len(self.shift)):
            self.shift[i] = 0.0

    @compiled
    def confine(self, space: Space) -> None:
        for slot in space.confined:
            if not space.lower[slot] <= self.mean[slot] <= space.upper[slot]:
                self.standardised = False
            self.mean[slot] = space.confine_value(slot, self.mean[slot])

    @compiled
    def widen(self, states: int, factor: float) -> None:
        self.standardised = False
        for j in range(states):
            for i in range(j, states):
                self.root[j, i] *= factor
