"""Filtering rows as they arrive, so that a run can be killed at any moment and taken up again."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from seqbayes.cli.history import History
from seqbayes.cli.source import JSON_LINES, Source
from seqbayes.cli.writing import Lines
from seqbayes.errors import DataError, SeqbayesError, warn
from seqbayes.streams.live.stream import Stream
from seqbayes.streams.reading.lines import Row
from seqbayes.streams.storage import remove_leftovers, replacing


class RefusedRow(SeqbayesError):
    """The stream has not taken a row, and is as it was before it."""


class Feed:
    """A stream between its input and its output."""

    def __init__(self, stream: Stream, source: Source, output: Path | None, skips: bool) -> None:
        self.stream, self.source, self.output, self.skips = stream, source, output, skips
        self.file: IO[bytes] = sys.stdout.buffer
        self.lines: Lines | None = None

    def take(self, where: str, row: Row | DataError) -> bytes:
        """Filter a row, and write its result; returns what was written."""
        stream = self.stream
        if self.lines is None:
            as_json = self.source.is_json if self.output is None else self.output.suffix in JSON_LINES
            self.lines = Lines(as_json, stream.attrs.get("columns"))
        try:
            if isinstance(row, DataError):
                raise row
            result = stream.update(**row)
        except SeqbayesError as error:
            if not (self.skips and isinstance(error, DataError)):
                raise RefusedRow(f"{where}: {error}") from error
            warn(f"skipped {where}: {error}")
            return b""
        line = self.lines({name: row[name] for name in ("time", stream.series) if name} | result)
        self.file.write(line)
        self.file.flush()
        return line


def follow(feed: Feed) -> None:
    """Without a checkpoint, an output file appears only when it is complete."""
    with ExitStack() as stack:
        if feed.output is not None:
            feed.file = stack.enter_context(stack.enter_context(replacing(feed.output)).open("wb"))
        for where, row in feed.source.rows(feed.stream.model):
            feed.take(where, row)


def follow_resumably(feed: Feed, checkpoint: Path, every: float | None, seeded: bool) -> None:
    """The output is on disk before the checkpoint that counts it, and a restart cuts it back to that count."""
    feed.stream = _resumed(feed.stream, feed.output, checkpoint, seeded)
    attrs, history = feed.stream.attrs, History(feed.stream.attrs)
    rows = history.unseen(feed.source.rows(feed.stream.model))
    first = list(itertools.islice(rows, 1))  # so that the wrong input is refused before anything is touched
    if not checkpoint.exists():
        feed.stream.save(checkpoint)
    with ExitStack() as stack:
        if feed.output is not None:
            feed.file = stack.enter_context(_cut_back(feed.output, attrs["written"], attrs["ending"].encode()))
        remove_leftovers(checkpoint)
        saver = stack.enter_context(Saver(feed, checkpoint, every))
        for where, row in itertools.chain(first, rows):
            with saver.one_row():
                if line := feed.take(where, row):
                    attrs["written"], attrs["ending"] = attrs["written"] + len(line), line.decode()
                    attrs["columns"] = feed.lines and feed.lines.shapes
                if not isinstance(row, DataError):
                    history.add(row)


def _resumed(asked: Stream, output: Path | None, checkpoint: Path, seeded: bool) -> Stream:
    name = output.name if output else "standard output"
    if not checkpoint.exists():
        if output is not None and output.exists():
            raise DataError(f"{output} exists but {checkpoint} does not; move it away to start anew")
        asked.attrs |= {"output": name, "written": 0, "ending": ""}
        return asked
    stream = Stream.load(checkpoint, asked.model, asked.method)
    if "written" not in stream.attrs:  # saved by a program, and so the start of a new output
        if output is not None and output.exists():
            raise DataError(f"{output} exists, but {checkpoint} knows nothing of it; move it away")
        stream.attrs |= {"output": name, "written": 0, "ending": ""}
        stream.save(checkpoint)
    for option in ("series", "keep", "lateness", *["seed"] * seeded):
        if (saved := getattr(stream, option)) != getattr(asked, option):
            raise DataError(f"{checkpoint} is of a run with --{option} {saved}, not {getattr(asked, option)}")
    if stream.attrs["output"] != name:
        raise DataError(f"{checkpoint} is of a run that wrote to {stream.attrs['output']}, not to {name}")
    return stream


class Saver:
    """Saves between rows: `every` seconds after the last time, also while the input is silent, and at the end.

    By default that is a second, or so much longer that saving takes a tenth of the time.
    """

    def __init__(self, feed: Feed, checkpoint: Path, every: float | None) -> None:
        self.feed, self.checkpoint, self.adapts = feed, checkpoint, every is None
        self.every = 1.0 if every is None else every
        self.lock, self.ended = threading.Lock(), threading.Event()
        self.unsaved, self.torn, self.due = False, False, time.monotonic() + self.every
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
        while not self.ended.wait(min(max(self.every, 0.05), 1)):
            with self.lock, suppress(OSError, SeqbayesError):  # the next row meets the same error, and reports it
                if time.monotonic() >= self.due:
                    self._save()

    def _save(self) -> None:
        if self.unsaved and not self.torn:
            began = time.monotonic()
            if self.feed.output is not None:
                os.fsync(self.feed.file.fileno())
            self.feed.stream.save(self.checkpoint)
            now = time.monotonic()
            self.unsaved, self.due = False, now + max(self.every, 9 * (now - began) * self.adapts)


@contextmanager
def _cut_back(output: Path, length: int, ending: bytes) -> Iterator[IO[bytes]]:
    with output.open("r+b" if length else "a+b") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DataError(f"another run is writing {output}") from None
        file.seek(length - len(ending))
        if file.read(len(ending)) != ending:
            raise DataError(f"{output} has changed since the checkpoint, so the run cannot go on writing it")
        file.truncate(length)
        yield file
