"""Finding the stretches of time over which a statistic is off, at a chosen rate of false alarms."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

_SHORTEST = 8  # rows in a window; each size is twice the last, and overlaps its neighbours by half
_APART = 16.0  # in squared deviates: how much better a stretch must explain a sequence than its whole does


class Statistic(NamedTuple):
    """`terms` has a column for each row of data, and `judge` takes sums of columns.

    It returns a deviate that is standard normal under the right model, and the size of the effect.
    `matters` says whether such a size is worth reporting.
    """

    terms: Any
    judge: Callable[..., tuple[Any, Any]]
    matters: Callable[[Any], Any]


class Stretch(NamedTuple):
    start: int
    end: int
    deviate: float
    size: float


def threshold(false_alarms: float, tries: Any = 1) -> Any:
    return -special.ndtri(false_alarms / 2 / tries)


def scan(statistic: Statistic, edges: Any, false_alarms: float) -> Iterator[Stretch]:
    """Search each sequence, which runs from one of the `edges` to the next."""
    sums = np.pad(statistic.terms.cumsum(axis=1), ((0, 0), (1, 0)))

    def judge(start: Any, end: Any) -> tuple[Any, Any]:
        return statistic.judge(*(sums.T[end] - sums.T[start]).T)

    windows, alarms = list(_windows(edges)), []
    for starts, ends in windows:
        deviates, sizes = judge(starts, ends)
        off = (abs(deviates) > threshold(false_alarms, len(windows) * len(starts))) & statistic.matters(sizes)
        alarms.append((starts[off], ends[off], deviates[off]))
    starts, ends, deviates = map(np.concatenate, zip(*alarms, strict=True))
    sequences = edges.searchsorted(starts, "right") - 1
    order = np.lexsort((-abs(deviates), sequences))
    for own in np.split(order, np.flatnonzero(np.diff(sequences[order])) + 1) if len(order) else ():
        first, last = edges[sequences[own[0]] :][:2]
        found = _separate(judge, starts[own], ends[own], first, last)
        yield from (each for each in found if statistic.matters(each.size))


def _windows(edges: Any) -> Iterator[tuple[Any, Any]]:
    lengths, half = np.diff(edges), _SHORTEST // 2
    counts = np.maximum((lengths - 1) // half, 1)
    while counts.any():
        steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        starts = np.repeat(edges[:-1], counts) + half * steps
        yield starts, np.minimum(starts + 2 * half, np.repeat(edges[1:], counts))
        half *= 2
        counts = (lengths - 1) // half


def _separate(judge: Callable[..., Any], starts: Any, ends: Any, first: int, last: int) -> list[Stretch]:
    """From one sequence's windows, the worst first, to stretches that do not overlap; or to the whole of it."""
    found: list[Stretch] = []
    while len(starts):
        start, end = starts[0], ends[0]
        reach = 2 * (end - start)
        low = max([first, start - reach, *(each.end for each in found if each.end <= start)])
        high = min([last, end + reach, *(each.start for each in found if each.start >= end)])
        side = np.sign(judge(start, end)[0])
        for _ in range(2):
            start = low + np.argmax(side * judge(np.arange(low, end), end)[0])
            end = start + 1 + np.argmax(side * judge(start, np.arange(start + 1, high + 1))[0])
        stretch = Stretch(start, end, *judge(start, end))
        if not found:
            whole = Stretch(first, last, *judge(first, last))
            rest = [judge(*part)[0] for part in ((first, start), (end, last)) if part[0] < part[1]]
            if stretch.deviate**2 + np.sum(np.square(rest)) < whole.deviate**2 + _APART:
                return [whole]
        found.append(stretch)
        clear = (ends <= start) | (starts >= end)
        clear[0] = False
        starts, ends = starts[clear], ends[clear]
    return found


def spread_statistic(squares: Any, most: float, smallest: float, largest: float) -> Statistic:
    """The root mean square, judged with each square cut down to `most`.

    Heavy tails make a mean square less sure, so they count for fewer rows.
    """
    cut = np.minimum(squares, most)
    weight = 2 / max(2.0, cut.var() / max(cut.mean(), 1e-12) ** 2)

    def judge(total: Any, uncut: Any, count: Any) -> tuple[Any, Any]:
        mean = np.maximum(total / count, 1e-12)
        deviate = np.sign(mean - 1) * np.sqrt(weight * count * np.maximum(mean - 1 - np.log(mean), 0))
        # Where much was cut, the values are large on the whole and the cut would hide by how much.
        return deviate, np.sqrt(np.where(mean > most / 8, uncut / count, mean))

    terms = np.array([cut, np.minimum(squares, 1e12), np.ones(len(cut))])
    return Statistic(terms, judge, lambda rms: (rms < smallest) | (rms > largest))


def agreement_statistic(scores: Any, guesses: Any, least: float) -> Statistic:
    """The correlation about zero of the scores with guesses made before them; the scores' scale plays no part."""

    def judge(product: Any, product_square: Any, square: Any, guess_square: Any) -> tuple[Any, Any]:
        return product / np.sqrt(product_square + 1e-9), product / np.sqrt(square * guess_square + 1e-18)

    terms = np.array([scores * guesses, (scores * guesses) ** 2, scores**2, guesses**2])
    return Statistic(terms, judge, lambda correlation: abs(correlation) > least)
