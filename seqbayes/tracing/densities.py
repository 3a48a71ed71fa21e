"""The densities of `scipy.stats`, for symbols, so that a likelihood written with them runs compiled.

SciPy's public methods convert their arguments to floats. The formulas behind them, which it documents for
subclasses to define, are plain arithmetic.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from seqbayes.tracing.symbols import SymbolArray, is_symbolic

FAMILIES = [
    getattr(stats, name)
    for name in (
        "bernoulli", "beta", "binom", "cauchy", "chi2", "expon", "gamma", "geom", "gumbel_r", "halfnorm",
        "invgamma", "laplace", "logistic", "lognorm", "nbinom", "norm", "poisson", "rayleigh", "t", "uniform",
        "weibull_min",
    )
]  # fmt: skip


class Family:
    """Stands in for `stats.norm` or one of its kind."""

    def __init__(self, family: Any) -> None:
        self._family = family

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return frozen_for_symbols(self._family(*arguments, **keywords))

    def __getattr__(self, name: str) -> Any:
        original = getattr(self._family, name)
        return partial(_evaluate, self._family, name) if name in _METHODS else original


def frozen_for_symbols(frozen: Any) -> Any:
    """A copy that is still a frozen distribution, since it may be a prior."""
    copy = object.__new__(type(frozen))
    vars(copy).update(vars(frozen))
    if any(type(frozen.dist) is type(family) for family in FAMILIES):
        for name in _METHODS:
            vars(copy)[name] = lambda x, name=name: _evaluate(frozen.dist, name, x, *frozen.args, **frozen.kwds)
    return copy


def _evaluate(family: Any, name: str, x: Any, *arguments: Any, **keywords: Any) -> Any:
    if not is_symbolic([x, *arguments, *keywords.values()]):
        return getattr(family, name)(x, *arguments, **keywords)
    shapes, loc, scale = family._parse_args(*arguments, **keywords)
    x, loc, scale, *shapes = (np.asarray(each, object).view(SymbolArray) for each in (x, loc, scale, *shapes))
    standard, shapes = (x - loc) / scale, [each * 1.0 for each in shapes]
    value = _METHODS[name](family, standard, shapes, scale)
    return np.where(np.logical_and(family._argcheck(*shapes), (scale > 0) & (standard == standard)), value, np.nan)


def _log_density(family: Any, x: Any, shapes: list[Any], scale: Any) -> Any:
    if isinstance(family, stats.rv_discrete):
        lower, upper = family._get_support(*shapes)
        return np.where((lower <= x) & (x <= upper) & (np.floor(x) == x), family._logpmf(x, *shapes), -np.inf)
    formula = _FORMULAS.get(family.name, family._logpdf)
    return np.where(family._support_mask(x, *shapes), formula(x, *shapes) - np.log(scale), -np.inf)


def _tail(method: str, below: float, above: float, family: Any, x: Any, shapes: list[Any], _: Any) -> Any:
    if isinstance(family, stats.rv_discrete):
        raise NotImplementedError
    lower, upper = family._get_support(*shapes)
    return np.where(x <= lower, below, np.where(x >= upper, above, getattr(family, method)(x, *shapes)))


_METHODS: dict[str, Any] = {
    **dict.fromkeys(("logpdf", "logpmf"), _log_density),
    **dict.fromkeys(("pdf", "pmf"), lambda *arguments: np.exp(_log_density(*arguments))),
    "cdf": partial(_tail, "_cdf", 0.0, 1.0),
    "sf": partial(_tail, "_sf", 1.0, 0.0),
    "logcdf": partial(_tail, "_logcdf", -np.inf, 0.0),
    "logsf": partial(_tail, "_logsf", 0.0, -np.inf),
}

# SciPy's own for these pick elements out of arrays.
_FORMULAS: dict[str, Any] = {
    "lognorm": lambda x, s: -((np.log(x) / s) ** 2) / 2 - np.log(s * x * np.sqrt(2 * np.pi)),
    "t": lambda x, df: np.where(
        df == np.inf,
        stats.norm._logpdf(x),
        -special.betaln(df / 2, 0.5) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df),
    ),
    "cauchy": lambda x: -np.log(np.pi) - 2 * np.log(np.hypot(1.0, x)),
}
