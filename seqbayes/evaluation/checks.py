"""The tests of a run: of its innovations, and of its particles or members."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from seqbayes.evaluation.innovations import Innovations
from seqbayes.evaluation.intervals import COUNTS
from seqbayes.evaluation.layout import Labels, Layout
from seqbayes.evaluation.stretches import Statistic, agreement_statistic, scan, spread_statistic, threshold

FEWEST_PARTICLES = 5
_CLIP = 4.0  # standard deviations; what lies beyond is an outlier, and must not pass for a wrong noise
_MEMORIES = (1, 8)  # an innovation is compared with the last one, and with the sum of the last few
# Smaller departures are no cause for distrust, however surely a long run shows them.
_SPREAD, _CORRELATION, _BIAS = 1.15, 0.1, 0.2


class Finding(NamedTuple):
    """One thing wrong, over `rows` rows from `start` to `end`.

    `where` labels the series and component; it is `None` for what shows only over all of them together.
    """

    kind: str
    variable: str
    size: float
    where: Labels | None
    start: Any
    end: Any
    rows: int
    throughout: bool = False
    method: Any = None


class Rows:
    """The finite values of a variable, as one sequence in time for each series and component."""

    def __init__(self, layout: Layout, name: str, like: xr.DataArray, values: Any) -> None:
        self.layout, self.name, self.like = layout, name, like
        order = np.concatenate(layout.groups)
        table = layout.along_time(like, values)[:, order]
        self.places, columns = np.nonzero(np.isfinite(table))
        self.values, self.positions = table[self.places, columns], order[columns]
        sequence = self.places * len(layout.groups) + layout.codes[self.positions]
        self.edges = np.flatnonzero(np.diff(sequence, prepend=-1, append=-1))

    def finding(self, kind: str, size: float, first: int, last: int, rows: int) -> Finding:
        where = self.layout.labels(self.like, self.places[first], self.layout.codes[self.positions[first]])
        whole = rows > 1 and [first, first + rows] == self.edges[self.edges.searchsorted(first) :][:2].tolist()
        start, end = self.layout.times[self.positions[[first, last]]] if self.layout.dim else (None, None)
        return Finding(kind, self.name, float(size), where, start, end, int(rows), whole)

    def search(self, statistic: Statistic, kinds: tuple[str, str], false_alarms: float) -> Iterator[Finding]:
        """Each sequence, and then what remains of them all together. `kinds` names a low and a high statistic."""
        remain = np.ones(len(self.values), bool)
        for start, end, deviate, size in scan(statistic, self.edges, false_alarms / 2):
            remain[start:end] = False
            yield self.finding(kinds[int(deviate > 0)], size, start, end - 1, end - start)
        if not remain.any():
            return
        deviate, size = statistic.judge(*(statistic.terms @ remain))
        # Series are independent, but the components of one row may all say the same.
        components = self.like.size / self.layout.result.get("log_likelihood", self.like).size
        if abs(deviate) > threshold(false_alarms / 2) * np.sqrt(components) and statistic.matters(size):
            pooled = self.finding(kinds[int(deviate > 0)], size, 0, -1, remain.sum())
            if len(self.edges) > 2:
                times = self.layout.times
                pooled = pooled._replace(where=None, start=times[0], end=times[-1])
            yield pooled._replace(throughout=True)

    def marked(self, kind: str, marks: Any, sizes: Any, worst: Any) -> Iterator[Finding]:
        """For each sequence with marked rows: the first, the last, how many, and the worst of their sizes."""
        found = np.flatnonzero(marks)
        for own in np.split(found, np.unique(found.searchsorted(self.edges))):
            if len(own):
                yield self.finding(kind, worst(sizes[own]), own[0], own[-1], len(own))

    def recent(self, values: Any, memory: int) -> Any:
        """The sum of the values before each, within its sequence."""
        index, sums = np.arange(len(values)), np.r_[0, values.cumsum()]
        return sums[index] - sums[np.maximum(index - memory, np.repeat(self.edges[:-1], np.diff(self.edges)))]


def check_innovations(layout: Layout, name: str, found: Innovations, false_alarms: float) -> list[Finding]:
    scores, share = found.scores, false_alarms / (2 + len(_MEMORIES))
    if "rejected" in layout.result:  # a gate has dealt with these outliers
        rejected = layout.result["rejected"].variable.set_dims(dict(found.forecast.sizes)).values == 1
        scores = np.where(rejected & (abs(scores) > _CLIP), np.nan, scores)
    rows = Rows(layout, name, found.forecast, scores)
    if not len(rows.values):
        return []
    clipped = np.clip(rows.values, -_CLIP, _CLIP)

    spread = spread_statistic(rows.values**2, _CLIP**2, 1 / _SPREAD, _SPREAD * found.slack)
    findings = list(rows.search(spread, ("too small", "too large"), share))
    even = np.clip(clipped, -1.5, 1.5)  # lest one noisy stretch speak for its whole series
    for memory in _MEMORIES:
        statistic = agreement_statistic(even, rows.recent(even, memory), _CORRELATION)
        if correlated := list(rows.search(statistic, ("correlated",) * 2, share)):
            findings += correlated
            break
    # Innovations that are correlated throughout stray to one side for a while by chance.
    straying = [each for each in findings if each.kind == "correlated" and each.throughout]
    biased = rows.search(agreement_statistic(clipped, np.ones(len(clipped)), _BIAS), ("biased",) * 2, share)
    findings += [each for each in biased if each.throughout or not any(contains(own, each) for own in straying)]

    # Forecasts of counts, or by particles, can have heavier tails than their mean and variance imply.
    heavy = "particles" in layout.settings or found.noise in COUNTS
    far = max(5.0, threshold(share, len(clipped))) * (2 if heavy else found.slack)
    large = [each for each in findings if each.kind == "too large"]
    outliers = rows.marked("outliers", abs(rows.values) > far, abs(rows.values), np.max)
    return findings + [each for each in outliers if not any(contains(other, each) for other in large)]


def check_together(layout: Layout, innovations: dict[str, Innovations], false_alarms: float) -> Iterator[Finding]:
    """`nis` also sees whether the values of one row differ from each other as much as they should."""
    result, found = layout.result, innovations.values()
    if "nis" not in result or any(each.noise != "Gaussian" for each in found):
        return
    nis = result["nis"]

    def count(masks: Iterator[Any]) -> Any:
        return sum(mask.reshape(*nis.shape, -1).sum(axis=-1) for mask in masks)

    if all(each.forecast.dims[: nis.ndim] == nis.dims for each in found):
        seen = count(np.isfinite(each.observed) for each in found)
        usable = (seen > 1) & (seen == count(np.isfinite(each.scores) for each in found))
        usable &= result["rejected"].values != 1 if "rejected" in result else True
        usable &= 4 * seen < layout.settings.get("members", np.inf)  # fewer cannot estimate the joint covariance
        rows = Rows(layout, " and ".join(innovations), nis, np.where(usable, nis.values / seen.clip(1), np.nan))
        if len(rows.values):
            spread = spread_statistic(rows.values, _CLIP**2, 1 / _SPREAD, _SPREAD)
            yield from rows.search(spread, ("too small", "too large"), false_alarms)


def check_health(layout: Layout) -> Iterator[Finding]:
    result = layout.result
    if "ess" in result:
        rows = Rows(layout, "ess", result["ess"], None)
        yield from rows.marked("collapsed", rows.values < FEWEST_PARTICLES, rows.values, np.min)
        for name in (name for name in layout.unknowns if f"{name}_sd" in result and "particles" in layout.settings):
            mean, sd = result[name], result[f"{name}_sd"].values
            rows = Rows(layout, name, mean, sd)
            # What was never uncertain, or is a whole number, may rightly be known exactly.
            once = np.maximum.accumulate(np.nan_to_num(layout.along_time(mean, sd)), axis=1)
            once, means = (each[rows.places, rows.positions] for each in (once, layout.along_time(mean)))
            tiny = 1e-12 * abs(means)
            lost = (rows.values < tiny) & (once > 1e6 * tiny) & (abs(means - means.round()) > 1e3 * tiny)
            yield from rows.marked("one value", lost, rows.values, np.min)
    for name in (name for name in ("failed", "rejected") if name in result):
        rows = Rows(layout, name, result[name], result[name].values.astype(float))
        observed = np.count_nonzero(np.nan_to_num(result.get("log_likelihood", result[name]).values))
        if name == "failed" or rows.values.sum() > observed / 3:
            yield from rows.marked(name, rows.values > 0, rows.values, np.max)


def check_ensemble(findings: list[Finding]) -> Iterator[Finding]:
    """An ensemble that is too narrow ignores the data, so that its errors are large and they persist."""
    persistent = [each for each in findings if each.kind == "correlated" and each.size > 0.5]
    for each in (each for each in findings if each.kind == "too large" and each.size > 1.5):
        if any(other.variable == each.variable and overlaps(other, each) for other in persistent):
            yield each._replace(kind="ensemble collapsed")


def contains(outer: Finding, inner: Finding) -> bool:
    if outer.throughout:
        return outer.where in (None, inner.where)
    return outer.where == inner.where and (
        outer.start is None or outer.start <= inner.start <= inner.end <= outer.end
    )


def overlaps(one: Finding, other: Finding) -> bool:
    return None in (one.where, other.where) or (
        one.where == other.where and one.start <= other.end and other.start <= one.end
    )
