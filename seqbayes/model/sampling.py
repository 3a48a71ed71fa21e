"""Drawing from a `Conditional`, and its exact density."""

import math

import numpy as np
from scipy import special

from seqbayes.errors import ModelError
from seqbayes.kernels.clouds import BLOCK, gather_columns, mix_rows, offset
from seqbayes.kernels.compiled import Indices, Matrix, Vector, compiled, flat, interpreted, simd
from seqbayes.kernels.elementary import exp_each, log_each
from seqbayes.kernels.log_densities import add_negative_binomial, add_normal, add_poisson, add_student
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import add_scaled, assign, fill
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import (
    GAUSSIAN,
    LOG_NORMAL,
    NEGATIVE_BINOMIAL,
    NO_NOISE,
    OWN_LIKELIHOOD,
    POISSON,
    STUDENT_T,
)
from seqbayes.model.part import Part
from seqbayes.model.row import Row
from seqbayes.model.space import Space

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Sampler(Conditional):
    """A `Conditional` for methods that work with draws."""

    selected: Matrix
    work: Matrix  # these hold one block of points
    constants: Vector
    repeated: Matrix  # a spread and a df that all points share

    def __init__(self, part: Part, space: Space, count: int) -> None:
        super().__init__(part, space, count)
        block, self.selected = min(count, BLOCK), np.empty_like(self.root)
        self.work = np.empty((max(len(self.root), 2), block))
        self.constants, self.repeated = np.empty(block), np.empty((2, block))

    @property
    def has_shocks(self) -> bool:
        """Whether a draw is a smooth function of standard shocks, with no other randomness."""
        return self.part.family in (GAUSSIAN, STUDENT_T, LOG_NORMAL) and not self.part.random

    def saved(self) -> tuple[Matrix, ...]:
        return self.values.copy(), self.spreads.copy(), self.dfs.copy()

    def copy_points(self, saved: tuple[Matrix, ...], chosen: Indices) -> None:
        """Become the distribution at some of the points of another, which was `saved` in this row."""
        gather_columns(saved[0], chosen, self.values)
        for function, own, theirs in (
            (self.part.spread, self.spreads, saved[1]),
            (self.part.df, self.dfs, saved[2]),
        ):
            if not function.shared:
                gather_columns(theirs, chosen, own)

    @compiled
    def draw(self, rng: Random, out: Matrix) -> None:
        """One draw for each point, into the first rows of `out`."""
        family, values = self.part.family, flat(self.values)
        if family >= POISSON:
            self.draw_counts(rng, out)
        elif family == NO_NOISE:
            assign(flat(out), values)
        else:
            rng.fill_normal(flat(out)[: len(values)])
            if family == STUDENT_T:
                self.fatten_shocks(rng, out)
            self.shift_in_place(out)

    @interpreted
    def draw_counts(self, rng: Random, out: Matrix) -> None:
        rates = np.maximum(self.values, 0)
        if self.part.family != POISSON:
            rates = rng.gamma(self.spreads, rates / self.spreads)
        if rates.max() > 1e18:
            raise ModelError(f"{self.part.function.label} gave {rates.max():g}, too large a mean for a count")
        out[: self.part.size] = rng.poisson(rates)

    @interpreted
    def fatten_shocks(self, rng: Random, out: Matrix) -> None:
        out[: self.part.size] *= np.sqrt(self.dfs / rng.chisquare(self.dfs, self.values.shape))

    def shocks_from_normal(self, draws: Matrix) -> Matrix:
        if self.part.family != STUDENT_T:
            return draws
        return np.copysign(special.stdtrit(self.dfs, np.maximum(special.ndtr(-abs(draws)), 1e-300)), draws)

    def shift(self, shocks: Matrix, out: Matrix) -> None:
        """The draws that these standard ones stand for, into the first rows of `out`."""
        out[: self.part.size] = shocks
        self.shift_in_place(out)

    @compiled
    def shift_in_place(self, out: Matrix) -> None:
        part, count = self.part, self.count
        if part.correlated:
            stride = count if part.spread.shared else 1
            for start in range(0, count, stride):
                self.factorise_at(start, self.constants)
                mix_rows(self.root, out, part.size, start, start + stride, False)
            add_scaled(flat(out)[: part.size * count], 1.0, flat(self.values))
            return
        for j in range(part.size):
            self.repeat_settings(j)
            for start in range(0, count, BLOCK):
                spreads = self.repeated[0] if part.spread.shared else self.spreads[j][start:]
                shocks, values = out[j][start : start + BLOCK], self.values[j][start:]
                if part.family == LOG_NORMAL:
                    _multiply_by_exponentials(values, spreads, self.work, shocks)
                else:
                    _scale_and_shift(values, spreads, shocks)

    @compiled
    def repeat_settings(self, j: int) -> None:
        """So that one loop serves whether or not the points share them."""
        if self.part.spread.size:
            fill(self.repeated[0], self.spreads[j, 0])
        if self.part.df.size:
            fill(self.repeated[1], self.dfs[j, 0])

    @compiled
    def observe(self, points: Matrix, row: Row, y: Vector, rng: Random) -> None:
        """`at`, for a sensor; one that has its own likelihood reads `y` from the row."""
        if self.part.family == OWN_LIKELIHOOD:
            assign(row.values[len(row.values) - len(y) :], y)
        self.at(points, row, rng)

    @compiled
    def add_log_density(self, y: Vector, total: Vector) -> None:
        """Add, for each point, the log density of the sensor's values in `y` that are not missing."""
        part = self.part
        count = part.select(y, self.present)
        if part.family == OWN_LIKELIHOOD:
            add_scaled(total, 1.0, self.values[0])
        elif part.correlated:
            self.add_correlated(y, count, total)
        else:
            for j in self.present[:count]:
                self.add_independent(j, y[part.first + j], total)
        if self.failures:
            self.rule_out_failures(total)

    @compiled
    def rule_out_failures(self, log_weights: Vector) -> None:
        for p in range(self.count):
            if self.failed[p]:
                log_weights[p] = -np.inf

    @compiled
    def add_independent(self, j: int, y: float, total: Vector) -> None:
        part, work, constants = self.part, self.work, self.constants
        family, period, shared = part.family, part.periods[j], part.spread.shared and part.df.shared
        self.repeat_settings(j)
        if part.spread.size and part.spread.shared and self.spreads[j, 0] == 0:
            self.refuse_no_noise()
        for start in range(0, self.count, BLOCK):
            centres, block = self.values[j][start:], total[start : start + BLOCK]
            spreads = self.repeated[0] if part.spread.shared else self.spreads[j][start:]
            dfs = self.repeated[1] if part.df.shared else self.dfs[j][start:]
            if start == 0 or not shared:
                _find_constants(family, y, spreads, dfs, 1 if shared else len(block), constants)
                if shared:
                    fill(constants, constants[0])
            if family == GAUSSIAN:
                add_normal(y, centres, period, spreads, constants, block)
            elif family == LOG_NORMAL:
                log_each(centres, work[0], len(block))
                add_normal(math.log(y), work[0], 0.0, spreads, constants, block)
            elif family == STUDENT_T:
                add_student(y, centres, period, spreads, dfs, constants, work, block)
            elif family == POISSON:
                add_poisson(y, centres, constants, work, block)
            else:
                add_negative_binomial(y, centres, spreads, constants, work, block)

    @compiled
    def add_correlated(self, y: Vector, count: int, total: Vector) -> None:
        part, residuals, constant = self.part, self.work, 0.0
        for start in range(0, self.count, BLOCK):
            size = min(BLOCK, self.count - start)
            for k in range(count):
                j = self.present[k]
                _find_offsets(
                    y[part.first + j], self.values[j][start : start + size], part.periods[j], residuals[k]
                )
            stride = size if part.spread.shared else 1
            for p in range(0, size, stride):
                if start == 0 or not part.spread.shared:
                    constant = self.prepare_whitening(start + p, count)
                mix_rows(self.selected, residuals, count, p, p + stride, True)
                fill(self.constants[p : p + stride], constant)
            _add_whitened(residuals, count, self.constants, total[start : start + size])

    @compiled
    def prepare_whitening(self, point: int, count: int) -> float:
        """Make `selected` the steps of forward substitution in the root; returns the log density at the centre."""
        self.factorise_at(point, self.constants)
        self.select_root(count, self.selected)
        steps, constant = self.selected, 0.0
        for j in range(count):
            if steps[j, j] == 0:
                self.refuse_no_noise()
            constant -= math.log(steps[j, j]) + LOG_ROOT_TWO_PI
            steps[j, j] = 1 / steps[j, j]
            for i in range(j):
                steps[i, j] *= -steps[j, j]
        return constant

    @interpreted
    def refuse_no_noise(self) -> None:
        raise ModelError(
            f"{self.part.name} has no noise in some direction, so no draw can match it exactly; "
            "give it a little, or use UnscentedKalmanFilter or KalmanFilter"
        )


@compiled
def student_constant(df: float) -> float:
    """The log density of Student's t at zero."""
    return _log_rising(df / 2, 0.5) - 0.5 * math.log(df * math.pi)


@compiled
def _log_rising(x: float, rise: float) -> float:
    """log Γ(x + rise) − log Γ(x). For large x that difference is mostly rounding, which a fit would climb."""
    if x < 1e3:
        return math.lgamma(x + rise) - math.lgamma(x)
    return (x + rise - 0.5) * math.log1p(rise / x) + rise * (math.log(x) - 1 - 1 / (12 * x * (x + rise)))


@compiled
def reweight_student(scale: float, df: float, mean_square: float) -> tuple[float, float]:
    """The Gaussian that stands for Student-t noise, given the mean square of the residual.

    Returns its standard deviation, and the term that turns its log-likelihood into the variational bound on
    the true one, which is exact once the unknowns are certain.
    """
    excess = mean_square / scale**2
    weight = (df + 1) / (df + excess)
    student = student_constant(df) - (df + 1) / 2 * math.log1p(excess / df)
    gaussian = (math.log(weight) - weight * excess) / 2 - LOG_ROOT_TWO_PI
    return scale / math.sqrt(weight), student - gaussian


@compiled
def _find_constants(family: int, y: float, spreads: Vector, dfs: Vector, size: int, out: Vector) -> None:
    """The terms of the log density that do not depend on its centre."""
    if family >= POISSON:
        fill(out, -math.lgamma(y + 1))
    else:
        log_each(spreads, out, size)
        common = 0.0 if family == STUDENT_T else LOG_ROOT_TWO_PI + (math.log(y) if family == LOG_NORMAL else 0.0)
        _subtract_from(-common, out, size)
    if family in (STUDENT_T, NEGATIVE_BINOMIAL):
        shapes, shape, term = dfs if family == STUDENT_T else spreads, np.nan, 0.0
        for p in range(size):
            if shapes[p] != shape:
                shape = shapes[p]
                term = student_constant(shape) if family == STUDENT_T else _log_rising(shape, y)
            out[p] += term


@simd
def _subtract_from(minuend: float, values: Vector, size: int) -> None:
    for p in range(size):
        values[p] = minuend - values[p]


@simd
def _scale_and_shift(values: Vector, spreads: Vector, shocks: Vector) -> None:
    for p in range(len(shocks)):
        shocks[p] = values[p] + spreads[p] * shocks[p]


@simd
def _multiply_by_exponentials(values: Vector, spreads: Vector, work: Matrix, shocks: Vector) -> None:
    for p in range(len(shocks)):
        work[0, p] = spreads[p] * shocks[p]
    exp_each(work[0], work[1], len(shocks))
    for p in range(len(shocks)):
        shocks[p] = values[p] * work[1, p]


@simd
def _find_offsets(y: float, centres: Vector, period: float, out: Vector) -> None:
    for p in range(len(centres)):
        out[p] = offset(y, centres[p], period)


@simd
def _add_whitened(residuals: Matrix, count: int, constants: Vector, total: Vector) -> None:
    add_scaled(total, 1.0, constants)
    for k in range(count):
        for p in range(len(total)):
            total[p] -= 0.5 * residuals[k, p] ** 2
