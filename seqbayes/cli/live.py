"""Filtering rows as they arrive, so that a run can be killed at any moment and taken up again."""

import hashlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from seqbayes.cli.reading import JSON_LINES, Row, Source
from seqbayes.cli.writing import Lines
from seqbayes.errors import DataError, SeqbayesError
from seqbayes.streams.live.stream import Stream
from seqbayes.streams.storage import remove_leftovers, replacing

Rows = Iterable[tuple[str, Row]]


class RefusedRow(SeqbayesError):
    """The stream has not taken a row, and is as it was before it."""


class Feed:
    """A stream and its output."""

    def __init__(self, stream: Stream, source: Source, output: Path | None) -> None:
        self.stream, self.source, self.output = stream, source, output
        self.file: IO[bytes] = sys.stdout.buffer
        self.lines: Lines | None = None

    def take(self, where: str, row: Row) -> bytes:
        """Filter a row, and write its result."""
        stream = self.stream
        if self.lines is None:
            as_json = self.source.is_json if self.output is None else self.output.suffix in JSON_LINES
            self.lines = Lines(as_json, stream.attrs.get("columns"))
        try:
            result = stream.update(**row)
        except SeqbayesError as error:
            raise RefusedRow(f"{where}: {error}") from error
        line = self.lines({name: row[name] for name in ("time", stream.series) if name} | result)
        self.file.write(line)
        self.file.flush()
        return line


def follow(stream: Stream, source: Source, output: Path | None) -> None:
    """Without a checkpoint, an output file appears only when it is complete."""
    feed = Feed(stream, source, output)
    with ExitStack() as stack:
        if output is not None:
            feed.file = stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
        for where, row in source.rows(stream.model):
            feed.take(where, row)


def follow_resumably(stream: Stream, source: Source, output: Path | None, checkpoint: Path, every: float) -> None:
    """The output is on disk before the checkpoint that counts it, and a restart cuts it back to that count."""
    feed, name = Feed(stream, source, output), output.name if output else "standard output"
    if not checkpoint.exists():
        if output is not None and output.exists():
            raise DataError(f"{output} exists but {checkpoint} does not; move it away to start anew")
        stream.attrs |= {"output": name, "written": 0, "last line": "", "inputs": {}}
        stream.save(checkpoint)
    if stream.attrs.get("output") != name:
        raise DataError(f"{checkpoint} is of a run that wrote to {stream.attrs.get('output')}, not to {name}")
    remove_leftovers(checkpoint)
    attrs, history = stream.attrs, History(stream.attrs["inputs"])
    rows = history.unseen(source.rows(stream.model))
    first = list(itertools.islice(rows, 1))  # so that the wrong input is refused before the output is touched
    with ExitStack() as stack:
        if output is not None:
            feed.file = stack.enter_context(_cut_back(output, attrs["written"], attrs["last line"].encode()))
        saver = stack.enter_context(Saver(feed, checkpoint, every))
        for where, row in itertools.chain(first, rows):
            with saver.one_row():
                line = feed.take(where, row)
                history.add(row)
                attrs["written"], attrs["last line"] = attrs["written"] + len(line), line.decode()
                attrs["columns"] = feed.lines and feed.lines.shapes


class History:
    """Knows an input that starts over, by its first row: the whole feed, or the part that the last run had.

    `inputs` maps a digest of that row to the count and the running digest of the rows that were taken from there.
    """

    def __init__(self, inputs: dict[str, tuple[int, str]]) -> None:
        self.inputs, self.current = inputs, ""

    def unseen(self, rows: Rows) -> Iterator[tuple[str, Row]]:
        count, expected, digest = 0, "", ""
        for number, (where, row) in enumerate(rows, 1):
            if number == 1:
                self.current = _chained("", row)
                count, expected = self.inputs.get(self.current, (0, ""))
            if number > count:
                yield where, row
            elif (digest := _chained(digest, row)) != expected and number == count:
                raise DataError(
                    f"the input starts as before, but its first {count} rows are not those filtered then"
                )

    def add(self, row: Row) -> None:
        kept = dict.fromkeys([next(iter(self.inputs), self.current), self.current])
        marks = {start: self.inputs.get(start, (0, "")) for start in kept}
        self.inputs.clear()
        self.inputs |= {start: (count + 1, _chained(digest, row)) for start, (count, digest) in marks.items()}


class Saver:
    """Saves between rows: `every` seconds after the last time, also while the input is silent, and at the end."""

    def __init__(self, feed: Feed, checkpoint: Path, every: float) -> None:
        self.feed, self.checkpoint, self.every = feed, checkpoint, every
        self.lock, self.ended = threading.Lock(), threading.Event()
        self.unsaved, self.torn, self.due = False, False, time.monotonic() + every
        self.watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Saver":
        self.watcher.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.ended.set()
        self.watcher.join()
        self._save()

    @contextmanager
    def one_row(self) -> Iterator[None]:
        with self.lock:
            self.torn = True  # if the row is interrupted, the stream and the output may disagree
            try:
                yield
            except RefusedRow:
                self.torn = False
                raise
            self.torn, self.unsaved = False, True
            if time.monotonic() >= self.due:
                self._save()

    def _watch(self) -> None:
        while not self.ended.wait(max(self.every, 0.05)):
            with self.lock, suppress(OSError):  # the next row meets the same error, and reports it
                if time.monotonic() >= self.due:
                    self._save()

    def _save(self) -> None:
        if self.unsaved and not self.torn:
            if self.feed.output is not None:
                os.fsync(self.feed.file.fileno())
            self.feed.stream.save(self.checkpoint)
            self.unsaved, self.due = False, time.monotonic() + self.every


@contextmanager
def _cut_back(output: Path, length: int, ending: bytes) -> Iterator[IO[bytes]]:
    with output.open("r+b" if length else "wb") as file:
        file.seek(length - len(ending))
        if length and file.read(len(ending)) != ending:
            raise DataError(f"{output} has changed since the checkpoint, so the run cannot go on writing it")
        file.truncate(length)
        yield file


def _chained(digest: str, row: Row) -> str:
    """A whole number counts as its float, since one gap later in a file turns a column of them into floats."""
    arrays = {name: np.asarray(value) for name, value in row.items()}
    values = {
        name: (each.astype(float) if each.dtype.kind in "iub" else each).tolist() for name, each in arrays.items()
    }
    return hashlib.blake2b(f"{digest}{values}".encode(), digest_size=16).hexdigest()
