"""The table in a text file: its separator, its header and what its columns hold."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Literal

import pandas as pd

from seqbayes.errors import DataError
from seqbayes.streams.reading.cells import (
    GAPS,
    NUMBER,
    Notation,
    as_requested,
    decimal_mark,
    is_missing,
    is_text_type,
    proved_mark,
    settled,
)
from seqbayes.streams.reading.rows import SPACES, Record, Rows, lines_of, records
from seqbayes.streams.reading.time_column import TimeColumn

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
    text = _wanted_lines(unicodedata.normalize("NFC", text), options)  # so that one label has one spelling
    sep = options.sep or options.delimiter or _separator(text, options.quotechar)
    header_line, names = _header(text, sep, time, options)
    time.choose(names)  # a wrong header is better reported as such than by the rows that do not fit it

    # Where labels come first, "#12" is one of them, not a comment.
    marks = ("#",) if names[0] in time.candidates(names) or sep == SPACES else ("# ", "##")
    text = text[sum(map(len, islice(lines_of(text), header_line))) :]
    if "#" in text:
        text = "".join(_without_comments(lines_of(text), marks, sep))
    return _values(Rows(text, header_line + 1, sep, options.quotechar, names, options.nrows), time, options)


def _wanted_lines(text: str, options: Options) -> str:
    """The file's lines, with those that the user excludes left blank so that the others keep their number."""
    if "\0" in text:
        raise DataError("The file is not text, or needs encoding='utf-16'. A NetCDF file's name ends in .nc.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.endswith("\n"):
        text += "\n"
    if options.skipfooter > 0:
        kept, *dropped = text.rsplit("\n", options.skipfooter + 1)
        text = f"{kept}\n" if len(dropped) > options.skipfooter else ""
    if skip := options.skiprows:
        if not callable(skip):
            skip = set(range(skip) if isinstance(skip, int) else skip).__contains__
        text = "".join("\n" if skip(number) else line for number, line in enumerate(lines_of(text)))
    return re.sub(f"{re.escape(options.comment)}.*", "", text) if options.comment else text


def _without_comments(lines: Iterable[str], marks: tuple[str, ...] = ("#",), sep: str = "#") -> Iterator[str]:
    def is_comment(line: str) -> bool:
        return line.lstrip().startswith(marks) or (line.lstrip().startswith("#") and sep not in line)

    return ("\n" if "#" in line and is_comment(line) else line for line in lines)


def _sample(lines: Iterator[str], sep: str, quotechar: str) -> list[Record]:
    """The first records, each from a single line: a wrong separator can leave a quote open."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    return [
        (number, [cell.strip() for cell in cells])
        for number, line in islice(numbered, _SAMPLE)
        for _, cells in records([line], sep, quotechar)
    ]


def _separator(text: str, quotechar: str) -> str:
    """The first separator that splits most lines."""
    for sep in SEPARATORS:
        sample = _sample(_without_comments(lines_of(text)), sep, quotechar)
        if sum(len(cells) > 1 for _, cells in sample) > len(sample) / 2:
            return sep
    return ","


def _header(text: str, sep: str, time: TimeColumn, options: Options) -> tuple[int, list[str]]:
    """The header's line, or 0 without one, and the names of the columns."""
    sample = _sample(_without_comments(lines_of(text)), sep, options.quotechar)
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
    preamble = list(islice(lines_of(text), sample[0][0] - 1))
    marked = _sample(iter(preamble), sep, options.quotechar)
    unmarked = _sample((line.lstrip("# ") for line in preamble), sep, options.quotechar)
    comments = [record for record in unmarked[::-1] + marked[::-1] if len(record[1]) == width]
    headers = [record for record in sample + comments if time.is_among(record[1])]
    return next((record for record in headers if len(record[1]) == width), (headers or sample)[0])


def _values(rows: Rows, time: TimeColumn, options: Options) -> pd.DataFrame:
    """The parser's numbers where they leave no doubt, and otherwise what `Notation` makes of the text."""
    times = time.choose(rows.names)
    stated = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
    decimal = stated or proved_mark(cell for cells in rows.head for cell in cells) or "."
    numeric = _likely_numbers(rows, time, decimal, options)
    parsed = rows.columns(numeric, decimal if numeric else ".")
    places = _selected(_named(parsed, rows.names), options.usecols, time)
    dtypes = _per_column("dtype", options.dtype, places)
    labels = [name for name, dtype in dtypes.items() if is_text_type(dtype)]

    tried = {name: settled(parsed[place], name in times) for name, place in places.items() if place in numeric}
    numbers = {name: column for name, column in tried.items() if column is not None}
    parsed |= rows.as_text([places[name] for name in tried if name not in numbers])
    if not stated:
        # The parser takes no number with the other mark, so only the text columns can overrule the first rows.
        shown = (
            rows.head[at] if name in numbers else parsed[at] for name, at in places.items() if name not in labels
        )
        if proved_mark(*shown) != decimal:
            fractional = [name for name, column in numbers.items() if column.dtype.kind == "f"]
            parsed |= rows.as_text([places[name] for name in fractional])
            numbers = {name: column for name, column in numbers.items() if name not in fractional}
            texts = [parsed[at].rename(name) for name, at in places.items() if name not in (*numbers, *labels)]
            decimal = decimal_mark(texts, rows.sep)
    notation = Notation(decimal, options.thousands)
    na_values = _per_column("na_values", options.na_values, [name for name in places if name not in times])

    def read(name: str) -> pd.Series:
        cells = parsed[places[name]].rename(name)
        if name in numbers:
            return (
                numbers[name]
                if name in times or dtypes.get(name) is None
                else as_requested(numbers[name].rename(name), dtypes[name])
            )
        if name in times:
            return cells.mask(cells == "") if time.date_format else notation.times(cells).reindex(cells.index)
        if name in na_values:
            marks = na_values[name] if pd.api.types.is_list_like(na_values[name]) else [na_values[name]]
            cells = cells.mask(is_missing(cells, marks, decimal), "")
        return notation.values(cells, dtypes.get(name))

    return pd.DataFrame({name: read(name) for name in places}, copy=False)


def _likely_numbers(rows: Rows, time: TimeColumn, decimal: str, options: Options) -> dict[int, Collection[str]]:
    """The columns worth parsing as numbers, by their first rows, and how each may spell a gap."""
    if decimal not in (".", ",") or decimal == options.thousands:
        return {}
    times, likely = time.choose(rows.names), dict[int, Collection[str]]()
    for place, (name, cells) in enumerate(zip(rows.names, rows.head, strict=False)):
        dtype, marks = (
            {str(key): value for key, value in setting.items()}.get(name)
            if isinstance(setting, Mapping)
            else setting
            for setting in (options.dtype, options.na_values)
        )
        if not name or (dtype is not None and is_text_type(dtype)):
            continue
        if name in times:
            if not time.date_format and re.fullmatch(NUMBER, cells[0].replace(decimal, ".")):
                likely[place] = [""]
        elif marks is None and (any(decimal in cell for cell in cells) or set(cells) <= GAPS):
            likely[place] = GAPS
    return likely


def _named(columns: dict[int, pd.Series], names: list[str]) -> dict[str, int]:
    """The place of each column that has a name or holds anything."""
    places: dict[str, int] = {}
    for place, column in columns.items():
        if (name := names[place]) in places:
            raise DataError(f"Two columns are called {name!r}. Rename them with header=0 and names=.")
        if name or (column != "").any():
            places[name or f"column_{place}"] = place
    return places


def _selected(places: dict[str, int], usecols: Collection[str | int] | None, time: TimeColumn) -> dict[str, int]:
    """The columns that the user wants, and the time."""
    if usecols is None:
        return places
    names = dict(enumerate(places))
    wanted = [names.get(column, column) if isinstance(column, int) else column for column in usecols]
    _check_columns("usecols", wanted, places)
    wanted += time.choose(list(places))
    return {name: place for name, place in places.items() if name in wanted}


def _per_column(option: str, setting: Any, columns: Collection[str]) -> dict[str, Any]:
    """A setting that was given for all columns, or by name for some."""
    if not isinstance(setting, Mapping):
        return {} if setting is None else dict.fromkeys(columns, setting)
    _check_columns(option, list(map(str, setting)), columns)
    return {str(name): value for name, value in setting.items()}


def _check_columns(option: str, names: Collection[str | int], columns: Collection[str]) -> None:
    if absent := [name for name in names if name not in columns]:
        raise DataError(f"{option}= names {absent[0]!r}, which is not among {list(columns)}.")
