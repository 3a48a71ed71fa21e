"""Drawing from a `Conditional`, and its exact density."""

import math

import numpy as np
from scipy import special

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Indices, Matrix, Vector, compiled, flat, interpreted, simd
from seqbayes.kernels.elementary import TINY, log_of_ordinary
from seqbayes.kernels.random import Random
from seqbayes.kernels.roots import whiten
from seqbayes.kernels.vectors import assign, wrap
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import GAUSSIAN, LOG_NORMAL, NO_NOISE, OWN_LIKELIHOOD, POISSON, STUDENT_T
from seqbayes.model.part import Part
from seqbayes.model.row import Row
from seqbayes.model.space import Space

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Sampler(Conditional):
    """A `Conditional` for methods that work with draws."""

    shocks: Matrix  # the standard draws behind the latest `draw`
    residual: Vector
    selected: Matrix

    def __init__(self, part: Part, space: Space, count: int) -> None:
        super().__init__(part, space, count)
        self.shocks = np.empty((part.size, count))  # a sensor's stays untouched, and so takes no memory
        self.residual, self.selected = np.empty(part.size), np.empty_like(self.root)

    @property
    def has_shocks(self) -> bool:
        """Whether a draw is a smooth function of `shocks`, with no other randomness."""
        return self.part.family in (GAUSSIAN, STUDENT_T, LOG_NORMAL) and not self.part.random

    def saved(self) -> tuple[Matrix, ...]:
        return self.values.copy(), self.spreads.copy(), self.dfs.copy()

    def copy_points(self, saved: tuple[Matrix, ...], chosen: Indices) -> None:
        """Become the distribution at some of the points of another, which was `saved` in this row."""
        self.values[:] = saved[0].take(chosen, axis=1)
        for function, own, theirs in (
            (self.part.spread, self.spreads, saved[1]),
            (self.part.df, self.dfs, saved[2]),
        ):
            if not function.shared:
                own[:] = theirs.take(chosen, axis=1)

    @compiled
    def draw(self, rng: Random, out: Matrix) -> None:
        """One draw for each point, into the first rows of `out`."""
        family = self.part.family
        if family >= POISSON:
            self.draw_counts(rng, out)
            return
        if family != NO_NOISE:
            rng.fill_normal(flat(self.shocks))
        if family == STUDENT_T:
            self.fatten_shocks(rng)
        self.shift(self.shocks, out)

    @interpreted
    def draw_counts(self, rng: Random, out: Matrix) -> None:
        rates = np.maximum(self.values, 0)
        if self.part.family != POISSON:
            rates = rng.gamma(self.spreads, rates / self.spreads)
        if rates.max() > 1e18:
            raise ModelError(f"{self.part.function.label} gave {rates.max():g}, too large a mean for a count")
        out[: self.part.size] = rng.poisson(rates)

    @interpreted
    def fatten_shocks(self, rng: Random) -> None:
        self.shocks[:] *= np.sqrt(self.dfs / rng.chisquare(self.dfs, self.shocks.shape))

    def shocks_from_normal(self, draws: Matrix) -> Matrix:
        if self.part.family != STUDENT_T:
            return draws
        return np.copysign(special.stdtrit(self.dfs, np.maximum(special.ndtr(-abs(draws)), 1e-300)), draws)

    @compiled
    def shift(self, shocks: Matrix, out: Matrix) -> None:
        """The draws that these standard ones stand for."""
        part, values, count = self.part, self.values, self.count
        for j in range(part.size):
            if part.correlated or part.family == NO_NOISE:
                assign(out[j], values[j])
            elif part.family == LOG_NORMAL:
                for p in range(count):
                    out[j, p] = values[j, p] * math.exp(self.spread(j, p) * shocks[j, p])
            elif part.spread.shared:
                _add_scaled(values[j], self.spreads[j, 0], shocks[j], out[j])
            else:
                _add_products(values[j], self.spreads[j], shocks[j], out[j])
        if part.correlated:
            stride = count if part.spread.shared else 1
            for start in range(0, count, stride):
                self.factorise_at(start, self.residual)
                for i in range(part.size):
                    for j in range(i, part.size):
                        if self.root[i, j] != 0:
                            target = out[j][start : start + stride]
                            _add_to(target, self.root[i, j], shocks[i][start : start + stride])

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
            _add_to(total, 1.0, self.values[0])
        elif part.correlated:
            self.add_correlated(y, count, total)
        else:
            for j in self.present[:count]:
                if part.family == GAUSSIAN:
                    self.add_normal(j, y[part.first + j], total)
                else:
                    self.add_other(j, y[part.first + j], total)
        if self.failures:
            self.rule_out_failures(total)

    @compiled
    def rule_out_failures(self, log_weights: Vector) -> None:
        for p in range(self.count):
            if self.failed[p]:
                log_weights[p] = -np.inf

    @simd
    def add_normal(self, j: int, y: float, total: Vector) -> None:
        period, values, spreads = self.part.periods[j], self.values[j], self.spreads[j]
        if len(spreads) == 1:
            if spreads[0] == 0:
                self.refuse_no_noise()
            precision, constant = 1 / spreads[0], math.log(spreads[0]) + LOG_ROOT_TWO_PI
            for p in range(self.count):
                total[p] -= 0.5 * (wrap(y - values[p], period) * precision) ** 2 + constant
            return
        for p in range(self.count):
            cost = 0.5 * (wrap(y - values[p], period) / spreads[p]) ** 2 + log_of_ordinary(spreads[p])
            total[p] -= cost + LOG_ROOT_TWO_PI if spreads[p] >= TINY else np.inf

    @compiled
    def add_correlated(self, y: Vector, count: int, total: Vector) -> None:
        part, residual, constant = self.part, self.residual, 0.0
        for p in range(self.count):
            if p == 0 or not part.spread.shared:
                self.factorise_at(p, total)
                self.select_root(count, self.selected)
                constant = 0.0
                for k in range(count):
                    constant += math.log(self.selected[k, k]) + LOG_ROOT_TWO_PI
                if constant == -np.inf:
                    self.refuse_no_noise()
            for k in range(count):
                j = self.present[k]
                residual[k] = wrap(y[part.first + j] - self.values[j, p], part.periods[j])
            total[p] -= 0.5 * whiten(self.selected, residual, count) + constant

    @compiled
    def add_other(self, j: int, y: float, total: Vector) -> None:
        family, values = self.part.family, self.values[j]
        setting, constant = np.nan, -math.lgamma(y + 1) if family == POISSON else 0.0
        for p in range(self.count):
            mean = max(values[p], 0.0)
            if family == POISSON:
                total[p] += (y * math.log(mean) if y > 0 else 0.0) - mean + constant
                continue
            spread = self.spread(j, p)
            if spread == 0:
                if self.part.spread.shared:
                    self.refuse_no_noise()
                total[p] = -np.inf
            elif family == LOG_NORMAL:
                total[p] -= 0.5 * (math.log(y / mean) / spread) ** 2 + math.log(spread * y) + LOG_ROOT_TWO_PI
            elif family == STUDENT_T:
                df = self.df(j, p)
                if df != setting:
                    setting, constant = df, student_constant(df)
                distance = wrap(y - values[p], self.part.periods[j]) / spread
                total[p] += constant - math.log(spread) - (df + 1) / 2 * math.log1p(distance**2 / df)
            else:
                if spread != setting:
                    setting, constant = spread, _log_rising(spread, y) - math.lgamma(y + 1)
                odds = y * math.log(mean / (mean + spread)) if y > 0 else 0.0
                total[p] += constant + odds - spread * math.log1p(mean / spread)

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


@simd
def _add_scaled(base: Vector, scale: float, values: Vector, out: Vector) -> None:
    for p in range(len(out)):
        out[p] = base[p] + scale * values[p]


@simd
def _add_products(base: Vector, scales: Vector, values: Vector, out: Vector) -> None:
    for p in range(len(out)):
        out[p] = base[p] + scales[p] * values[p]


@simd
def _add_to(total: Vector, scale: float, values: Vector) -> None:
    for p in range(len(total)):
        total[p] += scale * values[p]
