"""Telling the rows that a restarted input repeats from those that are new."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from seqbayes.errors import DataError
from seqbayes.streams.reading.lines import Row

REMEMBERED = 1000  # rows

Placed = tuple[str, Row | DataError]


class History:
    """An input may start where the feed did, where the last run's did, or at one of the latest rows.

    `starts` maps the digest of such a row to the count and the running digest of the rows taken from there on.
    """

    def __init__(self, attrs: dict[str, Any]) -> None:
        self.starts: dict[str, tuple[int, str]] = attrs.setdefault("starts", {})
        self.recent: deque[str] = attrs.setdefault("recent", deque(maxlen=REMEMBERED))

    def unseen(self, rows: Iterable[Placed]) -> Iterator[Placed]:
        number, count, expected, running = 0, 0, "", ""
        for where, row in rows:
            if not isinstance(row, DataError):
                if (number := number + 1) == 1:
                    count, expected = self._start_at(_digest(row))
                if number <= count:
                    running = _chained(running, _digest(row))
                    if number == count and running != expected:
                        raise DataError(f"the input starts with a row that was taken, but the {count} rows from "
                                        "there differ from those that followed it then")  # fmt: skip
                    continue
            if number >= count:
                yield where, row

    def add(self, row: Row) -> None:
        self.recent.append(digest := _digest(row))
        for start, (count, running) in self.starts.items():
            self.starts[start] = count + 1, _chained(running, digest)

    def _start_at(self, first: str) -> tuple[int, str]:
        recent = list(self.recent)
        repeated = recent[len(recent) - 1 - recent[::-1].index(first) :] if first in recent else []
        mark = self.starts.setdefault(first, (len(repeated), reduce(_chained, repeated, "")))
        for start in list(self.starts)[1:]:
            if start != first:
                del self.starts[start]
        return mark


def _digest(row: Row) -> str:
    """A whole number counts as its float, since one gap later in a file turns a column of them into floats."""
    arrays = map(np.asarray, row.values())
    return _chained("", str([(each + 0.0 if each.dtype.kind in "iub" else each).tolist() for each in arrays]))


def _chained(running: str, more: str) -> str:
    return hashlib.blake2b(f"{running}{more}".encode(), digest_size=12).hexdigest()
