"""The table in a text file: its separator, its header and its rows.

The rows are split by `csv`, since `pandas.read_csv` pads a short row in silence and forgets line numbers.
"""

import csv
import io
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Literal

import numpy as np
import pandas as pd

from seqbayes.errors import DataError
from seqbayes.streams.reading.cells import Notation, decimal_mark, is_missing, is_text_type
from seqbayes.streams.reading.time_column import TimeColumn

Record = tuple[int, list[str]]  # the number of a line, from 1, and its cells

SPACES = r"\s+"
SEPARATORS = ("\t", ";", "|", ",", SPACES)  # commas and spaces last, since they also occur inside cells
_SAMPLE = 500  # records that decide the separator and the header


@dataclass(frozen=True)
class Options:
    """The options of `pandas.read_csv` that a table of observations needs."""

    sep: str | None = None
    delimiter: str | None = None
    quotechar: str = '"'
    comment: str | None = None
    skiprows: int | Collection[int] | Callable[[int], bool] = 0
    skipfooter: int = 0
    nrows: int | None = None
    header: int | Literal["infer"] | None = "infer"
    names: Sequence[str] | None = None
    usecols: Collection[str | int] | None = None
    dtype: Any = None
    na_values: Any = None
    decimal: str | None = None
    thousands: str | None = None


def read_delimited(text: str, time: TimeColumn, **reader_options: Any) -> pd.DataFrame:
    """The table's values, indexed by line number."""
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in reader_options if name not in known]:
        raise DataError(
            f"Delimited text takes no {unknown[0]}=, only {', '.join(known)}, dayfirst, date_format and, "
            "with a path, encoding. For more, read it with pandas and pass the DataFrame."
        )
    options = Options(**reader_options)
    lines = _lines(unicodedata.normalize("NFC", text), options)  # so that one label has one spelling
    sep = options.sep or options.delimiter or _separator(lines, options.quotechar)
    header_line, names = _header(lines, sep, time, options)
    time.choose(names)  # a wrong header is better reported as such than by the rows that do not fit it

    # Where labels come first, "#12" is one of them, not a comment.
    marks = ("#",) if names[0] in time.candidates(names) or sep == SPACES else ("# ", "##")
    lines[:header_line] = [""] * header_line
    records = _records(_without_comments(lines, marks, sep), sep, options.quotechar)
    cells = _cells(islice(records, options.nrows), names)
    return _values(_selected(cells, options.usecols, time), sep, time, options)


def _lines(text: str, options: Options) -> list[str]:
    """The file's lines, with those that the user excludes left blank so that the others keep their number."""
    if "\0" in text:
        raise DataError("The file is not text, or needs encoding='utf-16'. A NetCDF file's name ends in .nc.")
    lines = list(io.StringIO(text.removesuffix("\n") + "\n", newline=None))
    del lines[max(len(lines) - options.skipfooter, 0) :]
    if skip := options.skiprows:
        if not callable(skip):
            skip = set(range(skip) if isinstance(skip, int) else skip).__contains__
        lines = ["" if skip(number) else line for number, line in enumerate(lines)]
    if options.comment:
        lines = [line.partition(options.comment)[0] for line in lines]
    return lines


def _without_comments(lines: list[str], marks: tuple[str, ...] = ("#",), sep: str = "#") -> Iterator[str]:
    def is_comment(line: str) -> bool:
        return line.lstrip().startswith(marks) or (line.lstrip().startswith("#") and sep not in line)

    return ("" if "#" in line and is_comment(line) else line for line in lines)


def _records(lines: Iterator[str], sep: str, quotechar: str) -> Iterator[Record]:
    """The records that hold anything."""
    if sep in (SPACES, " "):
        sep, lines = " ", (line.replace("\t", " ").strip() for line in lines)
    if len(sep) != 1:
        raise DataError(f"sep= is one character, or r'\\s+' for runs of spaces, not {sep!r}.")
    reader = csv.reader(lines, delimiter=sep, quotechar=quotechar, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            if (cells and cells[0].strip()) or "".join(cells).strip():
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"Line {start} cannot be split into cells ({error}). Is a quote left open?") from error


def _sample(lines: Iterator[str], sep: str, quotechar: str) -> list[Record]:
    """The first records, each from a single line: a wrong separator can leave a quote open."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return [
        (number, [cell.strip() for cell in cells])
        for number, line in islice(numbered, _SAMPLE)
        for _, cells in _records(iter([line]), sep, quotechar)
    ]


def _separator(lines: list[str], quotechar: str) -> str:
    """The first separator that splits most lines."""
    for sep in SEPARATORS:
        sample = _sample(_without_comments(lines), sep, quotechar)
        if sum(len(cells) > 1 for _, cells in sample) > len(sample) / 2:
            return sep
    return ","


def _header(lines: list[str], sep: str, time: TimeColumn, options: Options) -> tuple[int, list[str]]:
    """The header's line, or 0 without one, and the names of the columns."""
    sample = _sample(_without_comments(lines), sep, options.quotechar)
    if not sample:
        raise DataError("The file holds no table: it is empty, or all its lines are comments or skipped.")
    if isinstance(options.header, int):
        if options.header >= len(sample):
            raise DataError(f"header={options.header} lies beyond the table. Pass skiprows= instead.")
        line, names = sample[options.header]
        return line, list(map(str, options.names or names))
    if options.names is not None or options.header is None:
        return 0, list(map(str, options.names or range(len(sample[0][1]))))

    # The header is the line that names the time. Titles may precede it, and it may be marked as a comment.
    [(width, _)] = Counter(len(cells) for _, cells in sample).most_common(1)
    preamble = lines[: sample[0][0] - 1]
    marked = _sample(iter(preamble), sep, options.quotechar)
    unmarked = _sample((line.lstrip("# ") for line in preamble), sep, options.quotechar)
    comments = [record for record in unmarked[::-1] + marked[::-1] if len(record[1]) == width]
    headers = [record for record in sample + comments if time.is_among(record[1])]
    return next((record for record in headers if len(record[1]) == width), (headers or sample)[0])


def _cells(records: Iterator[Record], names: list[str]) -> pd.DataFrame:
    """The stripped cells under their names, after checking that every row has them all."""
    lines, widths, flat = [], [], []
    for line, cells in records:
        lines.append(line)
        widths.append(len(cells))
        flat += cells
    if not lines:
        raise DataError("The file has a header but no rows.")
    if flat[-1].endswith("\n"):
        raise DataError(f"Line {lines[-1]} opens a quote that never closes. Close it, or pass quotechar=.")

    # A separator may end every row, or the header alone, and shift nothing.
    named = max((place for place, name in enumerate(names, 1) if name), default=0)
    width = widths[0]
    surplus = (cell for place in range(len(names), width) for cell in flat[place::width])
    if len(set(widths)) > 1 or width < named or any(map(str.strip, surplus)):
        usual = Counter(widths).most_common(1)[0][0]
        line, count = next(
            (row for row in zip(lines, widths, strict=True) if row[1] not in (usual, len(names))),
            next(row for row in zip(lines, widths, strict=True) if row[1] != len(names)),
        )
        raise DataError(
            f"Line {line} has {count} cells for the {len(names)} columns {names}. Mend it, leave it out with "
            f"skiprows=[{line - 1}], or pass sep= or names= if the columns are wrong."
        )

    index = pd.Index(np.array(lines), name="line")
    columns: dict[str, pd.Series] = {}
    for place, name in enumerate(names[:width]):
        if name in columns:
            raise DataError(f"Two columns are called {name!r}. Rename them with header=0 and names=.")
        column = pd.Series(list(map(str.strip, flat[place::width])), index, dtype=str)
        if name or (column != "").any():
            columns[name or f"column_{place}"] = column
    return pd.DataFrame(columns)


def _selected(cells: pd.DataFrame, usecols: Collection[str | int] | None, time: TimeColumn) -> pd.DataFrame:
    """The columns that the user wants, and the time."""
    if usecols is None:
        return cells
    places = dict(enumerate(cells.columns))
    wanted = [places.get(column, column) if isinstance(column, int) else column for column in usecols]
    _check_columns("usecols", wanted, cells)
    wanted += time.choose(list(cells.columns))
    return cells.loc[:, np.isin(cells.columns, wanted)]


def _values(cells: pd.DataFrame, sep: str, time: TimeColumn, options: Options) -> pd.DataFrame:
    dtypes = _per_column("dtype", options.dtype, cells)
    times = time.choose(list(cells.columns))
    labels = [name for name, dtype in dtypes.items() if is_text_type(dtype)]
    implied = {".": ",", ",": "."}.get(options.thousands or "")
    decimal = options.decimal or implied or decimal_mark(cells.drop(columns=labels), sep)
    notation = Notation(decimal, options.thousands)

    for name, marks in _per_column("na_values", options.na_values, cells.drop(columns=times)).items():
        marks = marks if pd.api.types.is_list_like(marks) else [marks]
        cells = cells.assign(**{name: cells[name].mask(is_missing(cells[name], marks, decimal), "")})

    def read(name: str) -> pd.Series:
        if name not in times:
            return notation.values(cells[name], dtypes.get(name))
        return cells[name].mask(cells[name] == "") if time.date_format else notation.times(cells[name])

    return pd.DataFrame({name: read(name).reindex(cells.index) for name in cells.columns})


def _per_column(option: str, setting: Any, cells: pd.DataFrame) -> dict[str, Any]:
    """A setting that was given for all columns, or by name for some."""
    if not isinstance(setting, Mapping):
        return {} if setting is None else dict.fromkeys(cells.columns, setting)
    _check_columns(option, list(map(str, setting)), cells)
    return {str(name): value for name, value in setting.items()}


def _check_columns(option: str, names: Collection[str | int], cells: pd.DataFrame) -> None:
    if absent := [name for name in names if name not in cells]:
        raise DataError(f"{option}= names {absent[0]!r}, which is not among {list(cells.columns)}.")
