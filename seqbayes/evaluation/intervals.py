"""Central intervals of estimates and forecasts."""

from typing import Any

import numpy as np
from scipy import special, stats

from seqbayes.evaluation.layout import Layout, difference

COUNTS = ("Poisson", "NegativeBinomial")


def estimate_interval(layout: Layout, name: str, level: float) -> tuple[Any, Any] | None:
    """From the quantiles if they were kept, else as for a normal; an angle's ends lie either side of its mean."""
    result, mean, tails = layout.result, layout.result[name].values, ((1 - level) / 2, (1 + level) / 2)
    if f"{name}_quantiles" in result and "quantile" in result.dims:
        kept = [np.flatnonzero(np.isclose(result["quantile"], tail)) for tail in tails]
        if all(map(len, kept)):
            low, high = (result[f"{name}_quantiles"].isel(quantile=each[0]).values for each in kept)
            if (period := layout.period(name)) is None:
                return low, high
            return mean + difference(low, mean, period), mean + difference(high, mean, period)
    if f"{name}_sd" not in result:
        return None
    reach = special.ndtri(tails[1]) * result[f"{name}_sd"].values
    return mean - reach, mean + reach


def forecast_interval(layout: Layout, name: str, level: float) -> tuple[Any, Any]:
    """Of the distribution in the noise's family that has the forecast's mean and variance."""
    mean, sd = layout.result[f"{name}_predicted"].values, layout.result[f"{name}_predicted_sd"].values
    noise, reach = layout.observed[name]["noise"], special.ndtri((1 + level) / 2)
    if noise == "LogNormal":
        variance = np.log1p((sd / mean) ** 2)
        low, high = (mean * np.exp(side * np.sqrt(variance) - variance / 2) for side in (-reach, reach))
        return low, high
    if noise in COUNTS:
        return count_law(mean, sd).interval(level)
    return mean - reach * sd, mean + reach * sd


def count_law(mean: Any, sd: Any) -> Any:
    """The negative binomial of these moments, or as good as a Poisson if none is so narrow."""
    mean = np.maximum(mean, 1e-12)
    dispersion = mean / np.maximum(sd**2 / mean - 1, 1e-6)
    return stats.nbinom(dispersion, dispersion / (dispersion + mean))
