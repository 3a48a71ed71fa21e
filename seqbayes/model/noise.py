"""How a value scatters about m, what its function returns.

Each setting is a constant, the name of a parameter, input or state, or a function of such names.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from seqbayes.errors import ModelError
from seqbayes.model.description import Described

NO_NOISE, GAUSSIAN, STUDENT_T, LOG_NORMAL, POISSON, NEGATIVE_BINOMIAL, OWN_LIKELIHOOD = range(7)


@dataclass(frozen=True, eq=False)
class Noise(Described):
    family: ClassVar[int]

    @property
    def settings(self) -> dict[str, Any]:
        """The setting that says how wide the noise is comes last."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, eq=False, init=False)
class Gaussian(Noise):
    """m plus normal noise, given by standard deviations (one for all, or one each) or by a covariance matrix."""

    sd: Any = None
    cov: Any = None
    family = GAUSSIAN

    def __init__(self, *unnamed: Any, sd: Any = None, cov: Any = None) -> None:
        if unnamed or (sd is None) == (cov is None):
            raise ModelError("Gaussian takes either sd= or cov=, by name")
        vars(self).update(sd=sd, cov=cov)


@dataclass(frozen=True, eq=False)
class StudentT(Noise):
    """m plus `scale` times an independent Student-t draw for each component; it forgives outliers."""

    df: Any
    scale: Any = 1.0
    family = STUDENT_T


@dataclass(frozen=True, eq=False)
class LogNormal(Noise):
    """A positive value with median m, whose logarithm has standard deviation `sd`."""

    sd: Any
    family = LOG_NORMAL


@dataclass(frozen=True, eq=False)
class Poisson(Noise):
    """A count with mean m."""

    family = POISSON


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Noise):
    """A count with mean m and variance m + m²/dispersion."""

    dispersion: Any
    family = NEGATIVE_BINOMIAL
