"""Tempered SIR: reach the target by small steps, through start^(1−λ) × target^λ as λ goes from 0 to 1.

Each stage reweights, resamples and moves the points. Its mean weight is the ratio of two neighbouring
constants, so the stages' product is the evidence. That product falls short when the points find the main
mode late, as they do for many differential equations; a bridge from the final draws does not.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from seqbayes.errors import SeqbayesError, warn
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.metropolis import Population, renew
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.weights import effective_size, next_temperature, normalised
from seqbayes.montecarlo.arguments import (
    Array,
    Function,
    Seed,
    check_count,
    generator,
    log_density_at,
    values_at,
)
from seqbayes.montecarlo.bridge import bridged_log_evidence
from seqbayes.montecarlo.distributions import Distribution, as_distribution
from seqbayes.montecarlo.plain import Estimate, independent_mean

# What the moves may leave of a point's correlation with its past. The last stage's points are the answer.
_CORRELATION_ON_THE_WAY, _CORRELATION_AT_THE_END = 0.3, 0.05
_SWEEPS_AT_THE_END = 12  # at least: it takes that many to notice a slow climb into the tails
_STUCK = 0.7
_FEWEST_POSSIBLE = 10
_MOST_STAGES = 1000


class Unreachable(SeqbayesError):
    """The target is zero at nearly every draw from the start."""


class Stage(NamedTuple):
    """The temperature reached, the weights' effective size, and how the moves went."""

    temperature: float
    ess: float
    sweeps: int
    acceptance: float
    correlation: float
    settled: bool

    @property
    def inflation(self) -> float:
        """The factor by which points that remember their past inflate a variance, as in an autoregression."""
        return (1 + self.correlation) / max(1 - self.correlation, 1e-3)


@dataclass(frozen=True, eq=False)
class TemperedSample:
    """Equally weighted draws from the target, on the last axis of `points`, with its log density at each."""

    points: Array = field(repr=False)
    log_density: Vector = field(repr=False)
    stages: tuple[Stage, ...] = field(repr=False)
    log_evidence: Estimate
    stagewise_log_evidence: Estimate = field(repr=False)
    evaluations: int
    family_order: Indices = field(repr=False)  # of the draws, in which relatives are neighbours

    def estimate(self, function: Function | None = None) -> Estimate:
        """The target's mean of `function`, or of the point. The error is approximate."""
        value, error = independent_mean(values_at(self.points, function))
        return Estimate(value, error * math.sqrt(self.stages[-1].inflation))

    @property
    def doubts(self) -> list[str]:
        """Each reason not to trust the estimates or their errors."""
        doubts = []
        if stuck := sum(stage.correlation > _STUCK for stage in self.stages):
            doubts.append(f"the points hardly moved in {stuck} of {len(self.stages)} stages")
        if not self.stages[-1].settled:
            doubts.append("the points were still climbing at the end")
        return doubts

    @property
    def trusted(self) -> bool:
        """Whether there are no `doubts`."""
        return not self.doubts


def tempered_sir(
    log_target: Function,
    start: Any,
    draws: int = 2000,
    *,
    kept: float = 0.5,
    max_sweeps: int = 50,
    rng: Seed = None,
) -> TemperedSample:
    """Carry draws from the distribution `start` to a target known up to a constant, and find that constant.

    `start` is the prior, or any approximation that is positive wherever the target is. Each stage's weights
    keep the fraction `kept` of the sample's worth, and it makes up to `max_sweeps` moves of every point.
    """
    check_count("draws", draws, least=2 * _FEWEST_POSSIBLE)
    check_count("max_sweeps", max_sweeps, least=1)
    if not 0 < kept < 1:
        raise SeqbayesError(f"kept must lie between 0 and 1, not {kept!r}")
    random, path = generator(rng), _Path(log_target, as_distribution(start))
    population = path.begin(draws, random)

    stages: list[Stage] = []
    temperature, step, log_evidence, variance = 0.0, 1.0, 0.0, 0.0
    while temperature < 1:
        if len(stages) == _MOST_STAGES:
            raise SeqbayesError(
                f"{_MOST_STAGES} stages reached only the temperature {temperature:.3g}; "
                "check that the target has a finite integral, and start nearer to it"
            )
        rise = next_temperature(population.log_likelihood, 1 - temperature, kept)
        temperature = temperature + rise if rise < 1 - temperature else 1.0
        weights, log_total = normalised(rise * population.log_likelihood)
        ess = effective_size(weights)
        log_evidence += log_total - math.log(draws)
        variance += max(0.0, 1 / ess - 1 / draws) * (stages[-1].inflation if stages else 1)

        population = population.take(resample(weights, draws, random))
        population, moves = renew(
            population,
            path.evaluate,
            random,
            temperature=temperature,
            step=step,
            correlation=_CORRELATION_ON_THE_WAY if temperature < 1 else _CORRELATION_AT_THE_END,
            min_sweeps=1 if temperature < 1 else _SWEEPS_AT_THE_END,
            max_sweeps=max_sweeps,
        )
        step = moves.step
        stages.append(Stage(temperature, ess, moves.sweeps, moves.acceptance, moves.correlation, moves.settled))

    stagewise = Estimate(log_evidence, math.sqrt(variance))
    bridged = bridged_log_evidence(population, path.evaluate, random)
    # Relatives are neighbours; shuffled, any slice of the draws is a fair sample.
    population = population.take(shuffle := random.permutation(draws))
    sample = TemperedSample(
        path.unflatten(population.points),
        population.log_density(1),
        tuple(stages),
        bridged or stagewise,
        stagewise,
        path.evaluations,
        np.argsort(shuffle),
    )
    if sample.doubts:
        warn(f"These draws cannot be trusted: {'; '.join(sample.doubts)}. Raise draws or max_sweeps.")
    return sample


class _Path:
    """The start as a prior, and the target's ratio to it as a likelihood, on flattened points."""

    def __init__(self, log_target: Function, start: Distribution) -> None:
        self.log_target, self.start, self.evaluations = log_target, start, 0

    def begin(self, draws: int, rng: np.random.Generator) -> Population:
        points, _ = self.start.points_with_density(draws, rng)
        self.shape, points = points.shape[:-1], points.reshape(-1, draws)
        if (points == np.round(points)).all(axis=1).any() or not np.ptp(points, axis=1).all():
            raise SeqbayesError("tempered_sir moves the points, so every unknown of start must be continuous")
        population = self.evaluate(points)
        possible = np.count_nonzero(population.log_likelihood > -np.inf)
        if possible < _FEWEST_POSSIBLE:
            raise Unreachable(
                f"the target is positive at only {possible} of {draws} draws from the start; "
                "use a start that reaches it, or more draws"
            )
        return population

    def evaluate(self, points: Matrix) -> Population:
        log_start = self.start.log_density_at(self.unflatten(points))
        log_ratio = np.full(len(log_start), -np.inf)
        # Outside the start's support the target need not be defined.
        if (inside := log_start > -np.inf).any():
            log_target = log_density_at(self.unflatten(points[:, inside]), self.log_target, "log_target")
            log_ratio[inside] = log_target - log_start[inside]
            self.evaluations += len(log_target)
        return Population(points, log_start, log_ratio)

    def unflatten(self, points: Matrix) -> Array:
        return points.reshape(*self.shape, -1)
