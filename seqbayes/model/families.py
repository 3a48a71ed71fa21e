"""SciPy's distributions that need no freezing, as a family and its arguments like any frozen one."""

from typing import Any

import numpy as np
from scipy import stats

from seqbayes.errors import ModelError


def is_complete(value: Any) -> bool:
    """Whether it is a histogram, a table of probabilities, or a random variable such as `stats.Normal()`."""
    return isinstance(value, stats.rv_histogram) or hasattr(value, "pk") or _is_random_variable(value)


def family_of(value: Any) -> tuple[Any, dict[str, Any]]:
    if not _is_random_variable(value):
        return value, {"loc": 0.0}
    if isinstance(value, stats.Normal):
        return stats.norm, {"loc": value.mean(), "scale": value.standard_deviation()}
    lower, upper = value.support()
    if isinstance(value, stats.Uniform):
        return stats.uniform, {"loc": lower, "scale": upper - lower}
    if np.ndim(lower) or any(kind.__name__ == "DiscreteDistribution" for kind in type(value).__mro__):
        raise ModelError(f"the prior {value} is discrete or an array; give it as a frozen distribution instead")
    return _RandomVariable(value), {"loc": 0.0}


def carries_its_own_numbers(family: Any) -> bool:
    """Whether a family's arguments fall short of describing it."""
    return isinstance(family, _RandomVariable) or is_complete(family)


def _is_random_variable(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.stats") and hasattr(value, "iccdf")


class _RandomVariable(stats.rv_continuous):
    def __init__(self, variable: Any) -> None:
        self.variable = variable
        lower, upper = variable.support()
        super().__init__(a=lower, b=upper, name=str(variable))

    def _pdf(self, x: Any) -> Any:
        return self.variable.pdf(x)

    def _cdf(self, x: Any) -> Any:
        return self.variable.cdf(x)

    def _sf(self, x: Any) -> Any:
        return self.variable.ccdf(x)

    def _ppf(self, q: Any) -> Any:
        return self.variable.icdf(q)

    def _isf(self, q: Any) -> Any:
        return self.variable.iccdf(q)

    def _stats(self) -> tuple[Any, ...]:
        return self.variable.mean(), self.variable.variance(), None, None
