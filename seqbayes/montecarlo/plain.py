"""The plain estimate: a mean of J draws is unbiased, with mean squared error Var[f]/J."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from seqbayes.errors import SeqbayesError
from seqbayes.montecarlo.arguments import Array, Function, Seed, check_count, generator, values_at
from seqbayes.montecarlo.convergence import autocorrelation_time
from seqbayes.montecarlo.distributions import as_distribution


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error, both shaped like the quantity estimated."""

    value: Any
    standard_error: Any

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The ends of a confidence interval, by the central limit theorem."""
        if not 0 < level < 1:
            raise SeqbayesError(f"level must lie between 0 and 1, not {level!r}")
        reach = special.ndtri((1 + level) / 2) * self.standard_error
        return self.value - reach, self.value + reach


def estimate(function: Function, distribution: Any, draws: int = 10_000, *, rng: Seed = None) -> Estimate:
    """The mean of `function` under a distribution that can be drawn from."""
    check_count("draws", draws, least=2)
    return independent_mean(values_at(as_distribution(distribution).points(draws, generator(rng)), function))


def independent_mean(values: Array) -> Estimate:
    """Over the last axis."""
    return Estimate(values.mean(axis=-1), values.std(axis=-1, ddof=1) / np.sqrt(values.shape[-1]))


def markov_mean(values: Array, chains: int) -> Estimate:
    """Over the last axis, along which Markov chains lie end to end."""
    value, error = independent_mean(values)
    by_chain = values.reshape(*values.shape[:-1], chains, -1)
    return Estimate(value, error * np.sqrt(autocorrelation_time(by_chain)))
