"""How far each observation fell from its forecast, on a scale that is standard normal if the model is right."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from seqbayes.errors import DataError
from seqbayes.evaluation.intervals import COUNTS, count_law
from seqbayes.evaluation.layout import Layout, difference

_VAGUE = 5  # a series' first forecasts only repeat its prior while they are this many times their usual width
_USUAL_DF = 4.0  # of a Student-t noise whose own is not one known number


class Innovations:
    """Of one observed variable, in the shape of its forecast.

    `scores` is NaN where nothing was observed, and where the forecast was too vague to be judged.
    """

    def __init__(self, layout: Layout, data: xr.Dataset, name: str) -> None:
        self.forecast = forecast = layout.result[f"{name}_predicted"]
        about, mean = layout.observed[name], forecast.values
        self.noise, self.df = about["noise"], about["df"] or _USUAL_DF
        self.sds = layout.result[f"{name}_predicted_sd"].values
        self.observed = layout.matched(data, name, forecast)
        self.errors = difference(self.observed, mean, about["period"])
        usable = np.isfinite(self.errors) & np.isfinite(self.sds) & (self.sds > 0)
        usable &= ~_vague_start(layout, forecast, np.where(usable, self.sds, np.nan))
        if about["period"] is not None:  # a forecast that reaches round the circle cannot be missed by much
            usable &= self.sds < np.divide(about["period"], 5)
        self.scores = np.full(forecast.shape, np.nan)
        self.scores[usable] = self._normal_scores(self.errors[usable], mean[usable], self.sds[usable])

    def _normal_scores(self, error: Any, mean: Any, sd: Any) -> Any:
        """Through the distribution of the noise's family that has the forecast's mean and variance."""
        if self.noise == "LogNormal":
            variance = np.log1p((sd / mean) ** 2)
            return (np.log1p(np.maximum(error / mean, 1e-16 - 1)) + variance / 2) / np.sqrt(variance)
        if self.noise == "StudentT" and self.df > 2:
            return _student_scores(error / sd, self.df)
        if self.noise in COUNTS:
            return _count_scores(np.round(mean + error), count_law(mean, sd))
        return error / sd

    @property
    def slack(self) -> float:
        """How large the scores may be by right: a Student-t sensor's forecast can be as good as normal."""
        if self.noise != "StudentT" or self.df <= 2:
            return 1.0
        return float(np.std(_student_scores(special.ndtri(np.linspace(0.005, 0.995, 100)), self.df)))


def innovations_of(layout: Layout, data: Any) -> dict[str, Innovations]:
    """For each observed variable that has a forecast."""
    data = layout.as_dataset(data)
    names = [name for name in layout.observed if f"{name}_predicted_sd" in layout.result]
    for name in (name for name in names if name not in data.variables):
        raise DataError(f"the data has no variable {name!r}; give the data that the result was made from")
    return {name: Innovations(layout, data, name) for name in names}


def _vague_start(layout: Layout, like: xr.DataArray, sds: Any) -> Any:
    if layout.dim is None:
        return np.zeros(like.shape, bool)
    vague = np.zeros(like.shape, bool)
    sds, marks = (np.moveaxis(each, like.dims.index(layout.dim), -1) for each in (sds, vague))
    for positions in layout.groups:
        own = sds[..., positions]
        middle = (np.isfinite(own).sum(axis=-1, keepdims=True) - 1) // 2
        usual = np.take_along_axis(np.sort(own), middle, axis=-1)  # NaN sorts last
        marks[..., positions] = ~np.logical_or.accumulate(own <= _VAGUE * usual, axis=-1)
    return vague


def _student_scores(standardised: Any, df: float) -> Any:
    tail = special.stdtr(df, -abs(standardised) * np.sqrt(df / (df - 2)))
    return -np.sign(standardised) * special.ndtri(np.maximum(tail, 1e-300))


def _count_scores(count: Any, law: Any) -> Any:
    """Each count takes a random place within its own probability, so that the scores are continuous."""
    share, mass = np.random.default_rng(20_250_101).random(count.shape), law.pmf(count)
    below, above = law.cdf(count - 1) + share * mass, law.sf(count) + (1 - share) * mass
    return np.sign(above - below) * special.ndtri(np.clip(np.minimum(below, above), 1e-300, 0.5))
