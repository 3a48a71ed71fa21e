"""What `fit` and `sample` ask of a likelihood, and what can be done with any."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.distributions import Distribution
from seqbayes.model.space import Space, Unknown

BEARABLE_NOISE = 1.5  # in a log-likelihood; with more, chains stick
_REPEATS = 16
_TRIES = 24


class Likelihood(Protocol):
    """Points are columns, in natural units."""

    space: Space
    places: list[tuple[Unknown, Any]]  # each one's rows in a point; for a start, by series if there are several
    names: dict[int, str]  # for each series that has starts of its own, its number and what its labels begin with
    random: bool
    evaluations: int
    show: Callable[[int], Any]  # is told of each evaluation

    def __call__(self, points: Matrix) -> Vector:
        """The logarithm at each point; −inf where the model fails."""

    def quantiles(self, normal: Vector) -> Matrix:
        """Each prior's quantiles at these standard normal values; a start's are given the median parameters."""

    def reconsider(self, point: Vector) -> bool:
        """Change to a costlier way of estimating the likelihood, if this point needs one; true if so."""

    def reservations(self, point: Vector) -> list[str]:
        """Reasons to distrust the likelihood at a point. Where the model fails there, this raises the cause."""

    @property
    def routes(self) -> dict[str, str]: ...


def noise_at(likelihood: Likelihood, point: Vector) -> float:
    """The standard deviation of the logarithm from one evaluation to the next."""
    if not likelihood.random:
        return 0.0
    heights = likelihood(point[:, None].repeat(_REPEATS, axis=1))
    return float(heights.std(ddof=1)) if np.isfinite(heights).all() else np.inf


def possible_start(likelihood: Likelihood, point: Vector) -> Vector:
    """The point itself unless the model fails there, and then the likeliest of some of the prior's quantiles."""
    if likelihood(point[:, None])[0] > -np.inf:
        return point
    levels, rng = likelihood.quantiles(np.linspace(-3, 3, _TRIES + 1)), np.random.default_rng(0)
    trials = np.hstack([levels, rng.permuted(levels, axis=1)])
    if (heights := likelihood(trials)).max() > -np.inf:
        return trials[:, heights.argmax()]
    if likelihood.reconsider(point):
        return possible_start(likelihood, point)
    try:
        likelihood.reservations(point)
    except SeqbayesError as error:
        error.args = (f"{error} (at the start, and no other parameters that were tried did better)",)
        raise
    return point


def marginal(prior: Distribution, normal: Vector) -> Matrix:
    if prior.correlated:
        return prior.arguments["loc"] + np.linalg.norm(prior.roots[0], axis=0)[:, None] * normal
    return prior.from_normal(np.tile(normal, (prior.size, 1)))


def ignore(_: int) -> None:
    pass
