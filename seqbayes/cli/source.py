"""A command's data: whole, or row by row as it arrives."""

import io
import itertools
import re
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import Arrangement
from seqbayes.streams.reading.files import open_observations
from seqbayes.streams.reading.lines import LINE_OPTIONS, LineReader, Row, json_record
from seqbayes.streams.reading.time_column import TimeColumn

JSON_LINES = (".jsonl", ".ndjson")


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
        return self.name == "-" or self.name.lower().endswith(JSON_LINES)

    @property
    def timeless(self) -> bool:
        return list(self.time) == ["none"]

    def dataset(self, numbers: Collection[str]) -> xr.Dataset:
        """`numbers` names what cannot be text."""
        time: Any = False if self.timeless else self.time or None
        options = ({"dtype": dict.fromkeys(self.text, str)} if self.text else {}) | self.options
        if not self.by_lines:
            return open_observations(self.name, time, **options)
        options.pop("encoding", None)
        with self._lines() as lines:
            if not self.is_json:
                return open_observations(io.StringIO("".join(lines)), time, **options)
            records, marks = [], options.pop("na_values", ())
            for number, line in enumerate(lines, 1):
                try:
                    records += [json_record(line, marks, self.text, numbers)] if line.strip() else []
                except DataError as error:
                    raise DataError(f"line {number}: {error}") from None
        options.pop("dtype", None)
        return open_observations(pd.DataFrame(records).infer_objects(), time, **options)

    def rows(self, model: Model) -> Iterator[tuple[str, Row | DataError]]:
        """Where each row is, and its time and what the model needs of it, or else why it cannot be read."""
        wanted = [name for name in dict.fromkeys([self.series, *model.observed, *model.input_names]) if name]
        if self.timeless:
            raise click.UsageError("rows that are filtered one by one need a time")
        if not self.by_lines:
            data = self.dataset(model.observed)
            if len(grid := Arrangement(model, data, "time", self.series).grid) != 1:
                raise DataError(f"--checkpoint takes rows along time alone, not along {', '.join(map(str, grid))}")
            rows = rows_of(data, ["time"], [name for name in ("time", *wanted) if name in data.variables])
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
            return
        for name in self.options.keys() - {*LINE_OPTIONS, "encoding", "dayfirst", "date_format"}:
            raise click.UsageError(f"--read {name}= needs a whole file, not rows as they arrive")
        time = TimeColumn(self.time or None, self.options.get("dayfirst"), self.options.get("date_format"))
        options = {name: self.options[name] for name in LINE_OPTIONS if name in self.options}
        reader = LineReader(time, wanted, model.observed, self.series, self.text, **options)
        with self._lines() as lines:
            yield from ((f"line {number}", row) for number, row in reader.read(lines, self.is_json))

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        encoding = self.options.get("encoding", "utf-8-sig")
        binary = sys.stdin.buffer if self.name == "-" else Path(self.name).open("rb")  # noqa: SIM115
        try:
            with io.TextIOWrapper(binary, encoding) as file:
                start = []
                for line in file:
                    start.append(line)
                    if line.strip():
                        if re.match(r"\s*\[\s*(\{|$)", line):
                            raise DataError(
                                "the data is a JSON array; give one object a line, as `jq -c '.[]'` does"
                            )
                        self.is_json = self.name != "-" or line.lstrip().startswith("{")
                        break
                yield itertools.chain(start, file)
        except UnicodeError:
            raise DataError(f"the data is not {encoding} text; pass --read encoding=cp1252 or the like") from None


def rows_of(data: xr.Dataset, dims: Sequence[Hashable], names: Iterable[Hashable]) -> Iterator[Row]:
    """These variables at each place along `dims`; what other dimensions they have stay arrays."""
    sizes, columns = {dim: data.sizes[dim] for dim in dims}, {}
    for name in names:
        variable = data.variables[name].to_base_variable()
        values = variable.set_dims(sizes | dict(variable.sizes)).values
        columns[str(name)] = values.reshape(-1, *values.shape[len(dims) :])
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
