"""A command's data: whole, or row by row as it arrives."""

import csv
import io
import itertools
import json
import re
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.model.model import Model
from seqbayes.streams.live.values import as_time
from seqbayes.streams.observations import Observations
from seqbayes.streams.reading.dates import read_times
from seqbayes.streams.reading.files import open_observations
from seqbayes.streams.reading.time_column import TimeColumn

Row = dict[str, Any]
JSON_LINES = (".jsonl", ".ndjson")

_LINE_OPTIONS = ("sep", "na_values", "dayfirst", "date_format", "encoding")
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_NUMBER = re.compile(r"(?i)[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?")


@dataclass
class Source:
    """A file, or `-` for standard input, and how to read it."""

    name: str
    time: Sequence[str] = ()
    series: str | None = None
    text: Collection[str] = ()
    options: dict[str, Any] = field(default_factory=dict)
    is_json: bool = False  # known once the first line has been read

    @property
    def by_lines(self) -> bool:
        return self.name == "-" or self.name.endswith(JSON_LINES)

    @property
    def timeless(self) -> bool:
        return list(self.time) == ["none"]

    def dataset(self) -> xr.Dataset:
        time: Any = False if self.timeless else self.time or None
        if not self.by_lines:
            types = {"dtype": dict.fromkeys(self.text, str)} if self.text else {}
            return open_observations(self.name, time, **types | self.options)
        table = pd.DataFrame([row for _, row in self._records()]).infer_objects()
        dates = {name: self.options[name] for name in ("dayfirst", "date_format") if name in self.options}
        return open_observations(table, time, **dates)

    def rows(self, model: Model) -> Iterator[tuple[str, Row]]:
        """Where each row is, and what the model needs of it: first the time, then the label of its series."""
        wanted = [name for name in dict.fromkeys([self.series, *model.observed, *model.input_names]) if name]
        if self.timeless:
            raise click.UsageError("rows that are filtered one by one need a time")
        if not self.by_lines:
            data = self.dataset()
            if len(grid := Observations(model, data, "time", self.series).grid) != 1:
                raise DataError(f"--checkpoint takes rows along time alone, not along {', '.join(map(str, grid))}")
            rows = rows_of(data, ["time"], [name for name in ("time", *wanted) if name in data.variables])
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
            return
        parts, counts = list[str](), False
        for line, record in self._records():
            try:
                if not parts:
                    parts = TimeColumn(self.time or None).choose(list(record))
                    counts = isinstance(self._time(record, parts, counts=False), np.number)
                time = self._time(record, parts, counts)
                if not self.is_json and (absent := [name for name in model.observed if name not in record]):
                    raise DataError(f"there is no column {absent[0]!r}, only {', '.join(record)}")
            except DataError as error:
                raise DataError(f"line {line}: {error}") from None
            yield f"line {line}", {"time": time} | {n: record[n] for n in wanted if n in record and n != "time"}

    def _time(self, record: Row, parts: list[str], counts: bool) -> Any:
        """`counts` says that the first time was a plain number, and not a date such as 20240131."""
        first, spelling = record.get(parts[0]), self.options.get("date_format")
        if len(parts) == 1 and spelling is None:
            if counts and type(first) in (int, float):
                return first
            if isinstance(first, str) and _ISO_DATE.fullmatch(first):
                return as_time(first)
        cells = pd.DataFrame({name: [record.get(name)] for name in parts}).rename_axis("row")
        return read_times(cells, self.options.get("dayfirst"), spelling)[0]

    def _records(self) -> Iterator[tuple[int, Row]]:
        for name in (name for name in self.options if name not in _LINE_OPTIONS):
            raise click.UsageError(f"--read {name}= needs a whole file; lines take {', '.join(_LINE_OPTIONS)}")
        encoding = self.options.get("encoding", "utf-8-sig")
        binary = sys.stdin.buffer if self.name == "-" else Path(self.name).open("rb")  # noqa: SIM115
        with io.TextIOWrapper(binary, encoding, newline="") as file:
            try:
                for number, line in enumerate(file, 1):
                    if line.strip() and not line.startswith("#"):
                        self.is_json, lines = line.lstrip().startswith("{"), itertools.chain([line], file)
                        yield from self._json(lines, number) if self.is_json else self._csv(lines, number, line)
            except UnicodeError:
                raise DataError(
                    f"the data is not {encoding} text; pass --read encoding=cp1252 or the like"
                ) from None

    def _json(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, Row]]:
        for number, line in enumerate(lines, first):
            if line.strip():
                try:
                    record = dict(json.loads(line).items())
                except (ValueError, AttributeError, RecursionError):
                    raise DataError(f"line {number} is no JSON object: {line.strip()[:60]}") from None
                for name, value in record.items():
                    text = name in self.text and value is not None
                    record[name] = None if str(value) in self._marks else str(value) if text else value
                yield number, record

    def _csv(self, lines: Iterable[str], first: int, header: str) -> Iterator[tuple[int, Row]]:
        reader = csv.reader(lines, delimiter=self.options.get("sep") or max(",;\t", key=header.count), strict=True)
        try:
            names = [name.strip() for name in next(reader)]
            if len(set(names)) < len(names):
                raise csv.Error(f"the header repeats a name: {', '.join(names)}")
            for cells in (cells for cells in reader if any(map(str.strip, cells))):
                if len(cells) != len(names):
                    raise csv.Error(f"it has {len(cells)} cells, and the header {len(names)}")
                record = {name: self._cell(name, cell.strip()) for name, cell in zip(names, cells, strict=True)}
                yield first + reader.line_num - 1, record
        except csv.Error as error:
            raise DataError(f"line {first + reader.line_num - 1}: {error}") from None

    def _cell(self, name: str, cell: str) -> Any:
        if not cell or cell in self._marks or (_NUMBER.fullmatch(cell) and str(float(cell)) in self._marks):
            return None
        if name in self.text:
            return cell
        if _WHOLE.fullmatch(cell):
            return int(cell)
        if name == self.series:
            return cell
        return float(cell) if _NUMBER.fullmatch(cell) else None if cell.lower() in _MISSING else cell

    @cached_property
    def _marks(self) -> set[str]:
        """The user's marks for a missing value; -999 also stands for -999.0."""
        given = self.options.get("na_values", [])
        marks = set(map(str, given if isinstance(given, list | tuple) else [given]))
        return marks | {str(float(mark)) for mark in marks if _NUMBER.fullmatch(mark)}


def rows_of(data: xr.Dataset, dims: Sequence[Hashable], names: Iterable[Hashable]) -> Iterator[Row]:
    """These variables at each place along `dims`; what other dimensions they have stay arrays."""
    sizes, columns = {dim: data.sizes[dim] for dim in dims}, {}
    for name in names:
        variable = data.variables[name].to_base_variable()
        values = variable.set_dims(sizes | dict(variable.sizes)).values
        columns[str(name)] = values.reshape(-1, *values.shape[len(dims) :])
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
