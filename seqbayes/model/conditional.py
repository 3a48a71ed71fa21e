"""The distribution of the next state, or of an observation, given each of a set of points."""

import math

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import (
    Flags,
    Indices,
    Matrix,
    PaddedMatrix,
    Struct,
    Vector,
    compiled,
    flat,
    interpreted,
    simd,
    simd_sum,
)
from seqbayes.kernels.elementary import TINY
from seqbayes.kernels.products import clear, copy_columns
from seqbayes.kernels.random import Random
from seqbayes.kernels.roots import factorise
from seqbayes.kernels.rotations import Stack
from seqbayes.kernels.vectors import dot
from seqbayes.model.noise import GAUSSIAN, LOG_NORMAL, NEGATIVE_BINOMIAL, OWN_LIKELIHOOD, POISSON, STUDENT_T
from seqbayes.model.part import Part
from seqbayes.model.row import Row
from seqbayes.model.space import Space
from seqbayes.tracing.function import CONSTANT, TRACED, Function

HUGE = float(np.finfo(float).max)
_NO_STACK = Stack(0, 0)


class Conditional(Struct):
    """A `Part` evaluated at `count` points. Each call of `at` overwrites the last."""

    part: Part
    space: Space
    count: int
    values: Matrix  # the function's, size × count
    spreads: Matrix  # these two have one column where all points share it
    dfs: Matrix
    failures: int
    failed: Flags  # meaningful only if there are `failures`
    tolerant: bool  # of failure at most points, as when a sampler explores
    lowest: float  # the range of values that the noise allows
    least: float
    noise_is_sound: bool  # a constant spread needs checking only once
    natural: Matrix
    covariance: Matrix
    root: Matrix
    factorised: int  # the version of a shared covariance that `root` belongs to
    columns: Stack  # those of `root` that are `present`, and their own root
    selection: PaddedMatrix
    present: Indices

    def __init__(self, part: Part, space: Space, count: int) -> None:
        self.part, self.space, self.count = part, space, count
        self.values = np.empty((part.function.size, count))
        self.spreads, self.dfs = (
            f.value if f.shared else np.empty((f.size, count)) for f in (part.spread, part.df)
        )
        self.failed, self.present = np.zeros(count, bool), np.arange(part.size)
        self.natural = np.empty((space.size if space.distorts else 0, count))
        size = part.size * part.correlated
        self.covariance, self.root = np.empty((2, size, size))
        self.columns, self.selection = Stack(size, size) if size else _NO_STACK, np.zeros((size, size))
        # Sigma points may overshoot a count's floor, though the belief does not.
        floor = 0.0 if part.family in (POISSON, NEGATIVE_BINOMIAL) and not space.gaussian else -HUGE
        positive = 0.0 if not part.is_sensor else TINY
        self.lowest = {LOG_NORMAL: positive, OWN_LIKELIHOOD: -np.inf}.get(part.family, floor)
        self.least = -HUGE if part.correlated else TINY if part.family == NEGATIVE_BINOMIAL else 0.0

    @compiled
    def at(self, points: Matrix, row: Row, rng: Random) -> None:
        """Evaluate. Points that fail take another's values and are marked; more than half is an error."""
        part = self.part
        if self.space.distorts:
            self.space.to_natural(points, self.natural)
            points = self.natural
        part.function.evaluate(points, row.values, rng, self.values)
        valid = _within(part.function.value if part.function.shared else self.values, self.lowest)
        if part.spread.size and not self.noise_is_sound:
            part.spread.evaluate(points, row.values, rng, self.spreads)
            valid &= _within(self.spreads, self.least)
        if part.df.size:
            part.df.evaluate(points, row.values, rng, self.dfs)
            valid &= _within(self.dfs, TINY)
        self.failures, self.noise_is_sound = 0, valid and part.spread.route == CONSTANT
        if not valid:
            self.set_failures_aside(points, row, rng)

    @interpreted
    def set_failures_aside(self, points: Matrix, row: Row, rng: Random) -> None:
        part = self.part
        checks = [(part.function, self.values, self.lowest), (part.spread, self.spreads, self.least)]
        checks.append((part.df, self.dfs, TINY))
        self.failed[:] = False
        if part.is_sensor and part.family == LOG_NORMAL:
            self._allow_unobserved_zeros(row)
        for function, values, lowest in checks:
            invalid = ~((values >= lowest) & (values <= HUGE))
            if not invalid.any():
                continue
            self.failed |= invalid.any(axis=0)
            point = int(invalid.any(axis=0).argmax())
            if function.route == TRACED and not self.tolerant:  # where a tape gives NaN, Python may raise
                function.call_python(points[:, [point]], row.values, rng, np.empty((function.size, 1)))
            self.complaint = self._complain(function, values[:, point], invalid[:, point], points[:, point])
            if part.family == OWN_LIKELIHOOD and np.isnan(row.y[part.first : part.first + part.size]).any():
                self.complaint += "; `observed` holds NaN for each missing value, which the function must skip"
            if function.shared or (2 * self.failed.sum() > self.count and not self.tolerant):
                self.give_up()
        self.failures = self.failed.sum()
        if self.failures and not self.tolerant:
            row.failed = max(row.failed, self.failures)
            row.complaint = self.complaint
        for function, values, _ in checks:
            if not function.shared:
                values[:, self.failed] = 1.0 if self.failed.all() else values[:, [self.failed.argmin()]]

    def _allow_unobserved_zeros(self, row: Row) -> None:
        """A median of zero is a sound forecast, as of a drug before its dose; it only cannot explain a value."""
        missing = np.isnan(row.y[self.part.first : self.part.first + self.part.size])
        zero = (self.values == 0) & missing[:, None]
        self.values[zero.all(axis=1) if self.space.gaussian else zero] = TINY

    @interpreted
    def give_up(self) -> None:
        share = f"{self.failed.sum()} of {self.count} points failed: " if not self.failed.all() else ""
        raise ModelError(share + self.complaint)

    def _complain(self, function: Function, values: Vector, invalid: Flags, point: Vector) -> str:
        value = values[invalid][0]
        expected = "a finite number" if not np.isfinite(value) else "a positive number"
        read = sorted(function.unknowns_read()[int(invalid.argmax())])[:6]
        labels = self.space.labels if read else []
        where = ", ".join(f"{labels[slot]}={point[slot]:.6g}" for slot in read)
        shown = "NaN" if np.isnan(value) else f"the negative value {value:g}" if -HUGE < value < 0 else f"{value:g}"
        return f"{function.label} gave {shown}{' at ' * bool(where)}{where}; expected {expected}"

    @compiled
    def spread(self, j: int, p: int) -> float:
        return self.spreads[j, p if self.spreads.shape[1] > 1 else 0]

    @compiled
    def df(self, j: int, p: int) -> float:
        return self.dfs[j, p if self.dfs.shape[1] > 1 else 0]

    @compiled
    def centre_on_means(self) -> None:
        """Make `values` the conditional means, which for log-normal noise lie above the function's."""
        if self.part.family == LOG_NORMAL:
            for j in range(self.part.size):
                factor = 1.0
                for p in range(self.count):
                    if p < self.spreads.shape[1]:  # once, if all points share it
                        factor = math.exp(self.spreads[j, p] ** 2 / 2)
                    self.values[j, p] *= factor

    @compiled
    def centre_for_kalman(self) -> None:
        """Make `values` what a Kalman update works on: means, or a log-normal sensor's logarithms."""
        if self.part.family == LOG_NORMAL and self.part.is_sensor:
            for j in range(self.part.size):
                for p in range(self.count):
                    self.values[j, p] = math.log(self.values[j, p])
        else:
            self.centre_on_means()

    @simd_sum
    def mean_square_spread(self, j: int, weights: Vector) -> float:
        if self.spreads.shape[1] == 1:
            return self.spreads[j, 0] ** 2
        result = 0.0
        for p in range(self.count):
            result += weights[p] * self.spreads[j, p] ** 2
        return result

    @compiled
    def variance(self, j: int, weights: Vector) -> float:
        """One component's noise variance, averaged over the points, once `values` are means."""
        part, result = self.part, 0.0
        if part.correlated:
            diagonal = self.spreads[j * (part.size + 1)]
            return diagonal[0] if len(diagonal) == 1 else dot(diagonal, weights)
        if part.family == GAUSSIAN:
            return self.mean_square_spread(j, weights)
        excess = 0.0
        for p in range(self.count):
            mean = self.values[j, p]
            if part.family == LOG_NORMAL and p < self.spreads.shape[1]:
                excess = math.expm1(self.spreads[j, p] ** 2)
            if weights[p] == 0:
                continue
            if part.family == STUDENT_T:
                result += weights[p] * self.spread(j, p) ** 2 * self.df(j, p) / max(self.df(j, p) - 2, 0.0)
            elif part.family == LOG_NORMAL:
                result += weights[p] * mean**2 * excess
            elif part.family == POISSON:
                result += weights[p] * abs(mean)
            elif part.family == NEGATIVE_BINOMIAL:
                result += weights[p] * (abs(mean) + mean**2 / self.spread(j, p))
        return result

    @compiled
    def kalman_sd(self, j: int, weights: Vector) -> float:
        """The noise on the scale of `centre_for_kalman`; of a Student-t sensor, its scale before reweighting."""
        part = self.part
        if part.family == GAUSSIAN and part.spread.shared and not part.correlated:
            return self.spreads[j, 0]
        if part.is_sensor and (part.family == LOG_NORMAL or part.family == STUDENT_T):
            return math.sqrt(self.mean_square_spread(j, weights))
        variance = self.variance(j, weights)
        if variance == np.inf:
            self.refuse_infinite_variance()
        return math.sqrt(variance)

    @compiled
    def kalman_sds(self, components: Indices, weights: Vector, out: Vector) -> None:
        for k in range(len(components)):
            out[k] = self.kalman_sd(components[k], weights)

    @compiled
    def kalman_root(self, weights: Vector, count: int, out: Matrix) -> None:
        """Write the noise's root for the first `count` components in `present` into a zeroed corner of `out`."""
        if self.part.correlated:
            self.factorise_at(-1, weights)
            self.select_root(count, out)
        else:
            for k in range(count):
                out[k, k] = self.kalman_sd(self.present[k], weights)

    @compiled
    def factorise_at(self, point: int, weights: Vector) -> None:
        """Set `root` from one point's covariance, or if `point` is negative from their weighted mean."""
        spread, size = self.part.spread, self.part.size
        if spread.shared and self.factorised == spread.version:
            return
        for i in range(size):
            for j in range(size):
                averaged = point < 0 and not spread.shared
                entry = i * size + j
                self.covariance[i, j] = dot(self.spreads[entry], weights) if averaged else self.spread(entry, point)
        self.factorised = -1
        if not factorise(self.covariance, self.root):
            self.refuse_covariance()
        self.factorised = spread.version

    @compiled
    def select_root(self, count: int, out: Matrix) -> None:
        """The root for `present` components takes their columns of the whole root, and not a block of it."""
        root, size = self.root, self.part.size
        if count < size:
            copy_columns(root, self.present[:count], self.columns.rows)
            root = self.selection
            clear(root, 0, count)
            self.columns.absorb_into(root, count)
        for i in range(count):
            for k in range(i, count):
                out[i, k] = root[i, k]

    @interpreted
    def refuse_covariance(self) -> None:
        negative = (self.covariance.diagonal() < 0).any()
        fault = "has a negative variance" if negative else "is not symmetric and positive semidefinite"
        raise ModelError(f"{self.part.spread.label} {fault}:\n{self.covariance}\nexpected a covariance matrix")

    @interpreted
    def refuse_infinite_variance(self) -> None:
        raise ModelError(f"the noise of {self.part.name} has no finite variance; use ParticleFilter")


@simd
def _within(values: Matrix, lowest: float) -> bool:
    entries, outside = flat(values), 0
    for i in range(len(entries)):
        outside += not ((entries[i] >= lowest) & (entries[i] <= HUGE))
    return outside == 0
