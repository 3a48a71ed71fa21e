"""Priors, each seen as a map from standard normal draws."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special, stats
from scipy.stats.distributions import rv_frozen

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Matrix
from seqbayes.kernels.roots import root_of
from seqbayes.model.description import brief
from seqbayes.model.families import family_of, is_complete
from seqbayes.tracing.layout import Shape

_MULTIVARIATE_NORMAL = type(stats.multivariate_normal())


def is_distribution(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.stats")


def known_value(name: str, value: Any) -> Any:
    """A number as it is, so that it may count or index, and anything else as a read-only array."""
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "fiub" or not array.size or not np.isfinite(array).all():
        raise ModelError(
            f"{name!r} must be finite numbers or one scipy.stats distribution, such as stats.norm([0, 0], [1, 2]), "
            f"not {brief(value)}"
        )
    array.flags.writeable = False
    return array if array.ndim else array.item()


def describe(value: Any) -> tuple[Any, dict[str, Any]]:
    """A prior's family and its arguments by name. A known value is a normal one of no width."""
    if isinstance(value, _MULTIVARIATE_NORMAL):
        return stats.multivariate_normal, {"loc": value.mean, "cov": value.cov}
    if is_complete(value):
        return family_of(value)
    if not isinstance(value, rv_frozen):
        return stats.norm, {"loc": value, "scale": 0.0}
    names = [*(value.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    arguments = dict(zip(names, value.args, strict=False)) | value.kwds
    normal = type(value.dist) is type(stats.norm)
    return (stats.norm, {"loc": 0.0, "scale": 1.0} | arguments) if normal else (value.dist, arguments)


@dataclass(frozen=True, eq=False)
class Distribution:
    """The prior of one variable, flattened.

    Each argument has a row for each component, and one column, or one for each of many points.
    """

    name: str
    family: Any
    shape: Shape
    arguments: dict[str, Matrix]
    truncation: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, name: str, value: Any, truncation: tuple[Any, Any] | None = None) -> Self:
        if not is_distribution(value):
            value = known_value(name, value)
        elif not (isinstance(value, rv_frozen | _MULTIVARIATE_NORMAL) or is_complete(value)):
            raise ModelError(
                f"the prior of {name!r} must be a frozen distribution of one variable, such as stats.norm(0, 1) "
                f"with numbers or arrays as arguments, or stats.multivariate_normal(mean, cov); not {brief(value)}"
            )
        family, given = describe(value)
        try:
            shape = np.broadcast_shapes(*(np.shape(each) for key, each in given.items() if key != "cov"))
            flat = {key: np.broadcast_to(v, np.shape(v) if key == "cov" else shape) for key, v in given.items()}
            arguments = {key: np.array(each, float).reshape(-1, 1) for key, each in flat.items()}
        except (TypeError, ValueError) as error:
            raise ModelError(f"the arguments of the prior of {name!r} do not fit together: {error}") from None
        if truncation is not None:
            if family is stats.multivariate_normal or isinstance(family, stats.rv_discrete):
                raise ModelError(f"bounds= cannot truncate the prior of {name!r}; choose one with that support")
            truncation = (np.reshape(truncation[0], (-1, 1)), np.reshape(truncation[1], (-1, 1)))
        return cls(name, family, shape, arguments, truncation).checked()

    def checked(self) -> Self:
        if self.normal:
            spread = self.roots if self.correlated else self.arguments["scale"]
            valid = np.isfinite(self.arguments["loc"]).all() and np.isfinite(spread).all()
            valid = valid and (self.correlated or (spread >= 0).all())
        else:
            valid = np.all(self.family.support(**self.arguments)[0] < np.inf) and np.all(self._masses[1] > 0)
        if not valid:
            given = ", ".join(f"{key}={np.squeeze(value)}" for key, value in self.arguments.items())
            raise ModelError(
                f"the prior of {self.name!r} is no distribution with {given}: look for a negative scale or "
                "variance, NaN, infinity, or bounds that leave it no room"
            )
        return self

    def repeated(self, shape: Shape) -> Self:
        """A scalar prior, independently for each component of an array."""
        arguments = {key: value.repeat(math.prod(shape), axis=0) for key, value in self.arguments.items()}
        return replace(self, shape=shape, arguments=arguments)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def correlated(self) -> bool:
        return type(self.family) is type(stats.multivariate_normal)  # by type, since pickling copies a family

    @property
    def normal(self) -> bool:
        return self.correlated or (type(self.family) is type(stats.norm) and self.truncation is None)

    @property
    def discrete(self) -> bool:
        return isinstance(self.family, stats.rv_discrete)

    @cached_property
    def support(self) -> tuple[Any, Any]:
        if self.normal:
            return -np.inf, np.inf
        lower, upper = self.family.support(**self.arguments)
        lowest, highest = self.truncation or (lower, upper)
        return np.maximum(lower, lowest).ravel(), np.minimum(upper, highest).ravel()

    @cached_property
    def roots(self) -> Any:
        """A multivariate normal's root for each column of its arguments; NaN where there is none."""
        roots = [root_of(cov.reshape(self.size, -1)) for cov in self.arguments["cov"].T]
        return np.array([np.full((self.size,) * 2, np.nan) if root is None else root for root in roots])

    @cached_property
    def _masses(self) -> tuple[Any, Any, Any]:
        """The probability below, within and above the truncation."""
        if self.truncation is None:
            return 0.0, 1.0, 0.0
        below, under_upper = (self.family.cdf(limit, **self.arguments) for limit in self.truncation)
        over_lower, above = (self.family.sf(limit, **self.arguments) for limit in self.truncation)
        return below, np.where(below < 0.5, under_upper - below, over_lower - above), above

    def from_normal(self, draws: Matrix) -> Matrix:
        """Values (size × count) with this distribution, from standard normal ones."""
        if self.correlated:
            return self.arguments["loc"] + np.einsum("...ij,i...->j...", self.roots, draws)
        if self.normal:
            return self.arguments["loc"] + self.arguments["scale"] * draws
        below, within, above = self._masses
        # Each tail is reached from its own side, where probabilities keep their digits.
        tails = [
            np.maximum(mass + within * special.ndtr(sign * draws), 1e-300)
            for mass, sign in ((below, 1), (above, -1))
        ]
        values = np.empty(tails[0].shape)
        lower = tails[0] <= 0.5
        for inverse, tail, side in ((self.family.ppf, tails[0], lower), (self.family.isf, tails[1], ~lower)):
            arguments = {key: np.broadcast_to(value, side.shape)[side] for key, value in self.arguments.items()}
            values[side] = inverse(tail[side], **arguments)
        return values

    @cached_property
    def moments(self) -> tuple[Matrix, Matrix]:
        """The mean for each column of the arguments, and a root of the covariance averaged over them."""
        if self.correlated:
            average = root_of(self.arguments["cov"].mean(axis=1).reshape(self.size, -1))
            assert average is not None
            return self.arguments["loc"], average
        if self.normal:
            mean, variance = self.arguments["loc"], self.arguments["scale"] ** 2
        else:
            mean, variance = self.family.stats(moments="mv", **self.arguments)
            mean, variance = np.atleast_2d(mean), np.atleast_2d(variance)
        if not np.isfinite(variance).all():
            raise ModelError(f"the prior of {self.name!r} has no variance to start from; use ParticleFilter")
        return mean, np.diag(np.sqrt(variance.mean(axis=1)))

    @cached_property
    def typical(self) -> Matrix:
        """Two unremarkable values, with no symmetry for a mistake to hide behind."""
        return self.from_normal(0.5 * np.sin(1.0 + np.arange(2 * self.size)).reshape(-1, 2))
