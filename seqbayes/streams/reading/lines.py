"""Delimited text or JSON Lines, one row at a time: no line may wait for the next to be understood."""

import csv
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import DataError, warn
from seqbayes.streams.reading.cells import DATE, DRESSED_NUMBER, FLAGS, MISSING_NUMBER, NUMBER
from seqbayes.streams.reading.dates import read_times
from seqbayes.streams.reading.delimited import SEPARATORS, SPACES
from seqbayes.streams.reading.time_column import TimeColumn

Row = dict[str, Any]
LINE_OPTIONS = ("sep", "decimal", "na_values", "skiprows")

_MOST_TITLES = 20  # lines before the header, besides comments
_NUMBER = re.compile(NUMBER)
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?")


@dataclass
class LineReader:
    """Reads the time and the `wanted` values of each line. Those in `observed` must be numbers."""

    time: TimeColumn
    wanted: Sequence[str]
    observed: Sequence[str]
    series: str | None = None
    text: Collection[str] = ()
    sep: str | None = None
    decimal: str | None = None  # if not given, it is known once a number has proved it
    na_values: Any = ()
    skiprows: int | Collection[int] = 0

    def __post_init__(self) -> None:
        self.parts: list[str] = []  # of the time
        self.counts = False  # whether times are plain numbers, and not dates such as 20240131
        self.marks = _marks(self.na_values)

    def read(self, lines: Iterable[str], as_json: bool) -> Iterator[tuple[int, Row | DataError]]:
        """Each line's number, with its row or else its fault, after which reading may go on."""
        skipped = range(self.skiprows) if isinstance(self.skiprows, int) else self.skiprows
        numbered = (each for each in enumerate(lines, 1) if each[0] - 1 not in skipped and each[1].strip())
        for number, line in numbered if as_json else self._below_header(numbered):
            try:
                record = self._from_json(line) if as_json else self._from_cells(line)
                values = {name: record[name] for name in self.wanted if name in record}
                yield number, values | {"time": self._time_of(record)}
            except DataError as error:
                yield number, error

    def _from_json(self, line: str) -> Row:
        record = json_record(line, self.na_values, self.text, self.observed)
        if record.keys().isdisjoint({*self.wanted} - {self.series}) and not self.parts:
            warn(f"the first row has none of {', '.join(self.observed)}, only {', '.join(record)}")
        for name in () if self.parts else {*self.wanted} - {self.series, *self.text}:
            if isinstance(value := record.get(name), str) and _NUMBER.fullmatch(value):
                warn(f"{name!r} is {value!r} in quotes, so functions get it as text; --text {name} says that it is")
        self.parts = self.parts or self.time.choose(list(record))
        return record

    def _below_header(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """The header names the time and something observed; so may a title, but no rows fit that."""
        header, titles = None, []
        for first in lines:
            if found := self._as_header(line := first[1]):
                header = found
            elif not line.startswith("#"):
                if header and (header[0] != SPACES or len(_split(line, SPACES)) == len(header[1])):
                    break
                titles.append(line)
                if len(titles) > _MOST_TITLES:
                    raise self._no_header(titles[0])
        else:
            if titles and not header:
                raise self._no_header(titles[0])
            return
        self.sep, self.names = header
        self.parts = self.time.choose(self.names)
        for name in [*self.observed, *self.text, *filter(None, [self.series, *self.parts, *self.wanted])]:
            required = name in (*self.observed, *self.text, self.series)
            if self.names.count(name) not in (1, required):
                raise DataError(f"the header must have one column {name!r}, but has {', '.join(self.names)}")
        comment = ("#",) if self.names[0] in self.parts or self.sep == SPACES else ("# ", "##")
        yield first
        for number, line in lines:
            if not (line.startswith(comment) or not line.strip(f'{self.sep[0]}" \t\n')):
                yield number, line

    def _as_header(self, line: str) -> tuple[str, list[str]] | None:
        for sep in [self.sep] if self.sep else SEPARATORS:
            try:
                names = _split(unicodedata.normalize("NFC", line).lstrip("# "), sep)
            except DataError:
                continue
            if self.time.is_among(names) and not {*names}.isdisjoint(self.observed):
                return sep, names
        return None

    def _no_header(self, first: str) -> DataError:
        time = "a time (time, timestamp, date or year)" if self.time.names is None else "the time that was given"
        return DataError(f"no line names both {time} and {self.observed[0]!r}; the first is {first.strip()[:80]!r}")

    def _from_cells(self, line: str) -> Row:
        cells, names = _split(unicodedata.normalize("NFC", line), self.sep or ","), self.names
        if len(cells) < len(names) - (not names[-1]) or any(cells[len(names) :]):
            raise DataError(f"it has {len(cells)} cells, and the header {len(names)}")
        pairs = zip(names, cells, strict=False)
        return {name: self._value(name, cell) for name, cell in pairs if name in self.wanted or name in self.parts}

    def _value(self, name: str, cell: str) -> Any:
        if not cell or cell in self.marks:
            return None
        if name in self.text or (name in self.parts and self.time.date_format):
            return cell
        if name == self.series:
            return int(cell) if _WHOLE.fullmatch(cell) else cell
        standard = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if _NUMBER.fullmatch(standard):
            if float(standard) in self.marks:
                return None
            if standard.lstrip("+-").isdigit():
                return int(standard)
            if "." in standard:
                self._require_decimal("," if "," in cell else ".", name, cell)
            return float(standard)
        if cell.lower() in MISSING_NUMBER:
            return None
        dressed = name not in self.parts and re.fullmatch(DRESSED_NUMBER, cell) and not re.fullmatch(DATE, cell)
        if dressed or (name in self.observed and cell.lower() not in FLAGS):
            label = "" if name in self.observed else f", or --text {name} if it is a label"
            raise DataError(f"{name!r} is {cell!r}, no plain number; pass na_values= if it marks a gap{label}")
        return FLAGS.get(cell.lower(), cell)

    def _require_decimal(self, mark: str, name: str, cell: str) -> None:
        if self.decimal is None and not _GROUPED.fullmatch(cell):
            self.decimal = mark
        if mark != self.decimal and (self.decimal or mark == "," or self.sep == ";"):
            raise DataError(f"{name!r} is {cell!r}; if {mark!r} marks decimals throughout, pass decimal={mark}")

    def _time_of(self, record: Row) -> Any:
        first, spelling = record.get(self.parts[0]), self.time.date_format
        if len(self.parts) == 1 and spelling is None:
            if self.counts and type(first) in (int, float):
                return first
            if isinstance(first, str) and _ISO_DATE.fullmatch(first):
                try:
                    return pd.Timestamp(first).to_datetime64()
                except ValueError:
                    pass  # the closer look names the fault
        cells = pd.DataFrame({name: [record.get(name)] for name in self.parts}, pd.Index(["line"], name="this"))
        time = read_times(cells, self.time.dayfirst, spelling)[0]
        self.counts = isinstance(time, np.integer | np.floating)
        return time.item() if self.counts else time


def json_record(line: str, na_values: Any, text: Collection[str], numbers: Collection[str]) -> Row:
    """The values that `text` names become text, and those that `numbers` names may be quoted."""
    try:
        record, marks = dict(json.loads(line).items()), _marks(na_values)
    except (ValueError, AttributeError, RecursionError):
        raise DataError(f"it is no JSON object: {line.strip()[:60]}") from None
    for name, value in record.items():
        if isinstance(value, str):
            quoted = name in numbers and _NUMBER.fullmatch(value)
            value = float(value) if quoted else unicodedata.normalize("NFC", value)
        if isinstance(value, int | float | str):
            record[name] = None if value in marks else str(value) if name in text else value
    return record


def _split(line: str, sep: str) -> list[str]:
    if sep in (SPACES, " "):
        line, sep = line.replace("\t", " ").strip(), " "
    if len(sep) != 1:
        raise DataError(f"sep= is one character, or r'\\s+' for runs of spaces, not {sep!r}")
    try:
        cells = next(csv.reader([line.rstrip("\n") + "\n"], delimiter=sep, skipinitialspace=True), [])
    except csv.Error as error:
        raise DataError(str(error)) from None
    if cells and cells[-1].endswith("\n"):
        raise DataError("it opens a quote that it does not close; a live row takes one line")
    return [cell.strip() for cell in cells]


def _marks(na_values: Any) -> frozenset[Any]:
    """The user's marks for a missing value, as text and as numbers, so that -999 also stands for -999.0."""
    if isinstance(na_values, dict):
        raise DataError("for rows as they arrive, na_values= takes a mark or a list of them, for all columns")
    return _spellings(tuple(map(str, na_values if pd.api.types.is_list_like(na_values) else [na_values])))


@cache
def _spellings(marks: tuple[str, ...]) -> frozenset[Any]:
    return frozenset([*marks, *(float(mark) for mark in marks if _NUMBER.fullmatch(mark))])
