"""The rows under a header, split into columns by pandas' parser.

That parser pads a short row in silence and forgets line numbers. So every line is given one more cell, a mark, and
`csv` looks at the rows in which the mark is out of place.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from seqbayes.errors import DataError
from seqbayes.streams.reading.cells import stripped

Record = tuple[int, list[str]]  # the number of a line, from 1, and its cells

SPACES = r"\s+"
_HEAD = 100  # records that suggest what each column holds
_END = "\x1f"
_STAND_INS = "\x1e\x1d"  # for a separator and a quote of several bytes, which the parser does not take
# Before version 3.1, pandas misses a float's last bit unless asked not to.
_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _OLD_PANDAS else {}


def lines_of(text: str) -> Iterator[str]:
    """One at a time, since mostly only the first few are wanted."""
    return (line[0] for line in re.finditer(".*\n", text))


def records(lines: Iterable[str], sep: str, quotechar: str, start: int = 1) -> Iterator[Record]:
    """The records that hold anything."""
    if sep in (SPACES, " "):
        sep, lines = " ", map(_trimmed, lines)
    if len(sep) != 1:
        raise DataError(f"sep= is one character, or r'\\s+' for runs of spaces, not {sep!r}.")
    reader, line = csv.reader(lines, delimiter=sep, quotechar=quotechar, skipinitialspace=True), start
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = start + reader.line_num
    except csv.Error as error:
        raise DataError(f"Line {line} cannot be split into cells ({error}). Is a quote left open?") from error


class Rows:
    """The rows in `text`, which begins on line `start`. Columns are known by their places."""

    def __init__(self, text: str, start: int, sep: str, quotechar: str, names: list[str], most: int | None) -> None:
        self.text, self.start, self.sep, self.quotechar, self.names = text, start, sep, quotechar, names
        if most is not None:
            for line, _ in islice(self._records(), most, most + 1):
                self.text = text = "".join(islice(lines_of(text), line - start))
        head = [[cell.strip() for cell in cells] for _, cells in islice(self._records(), _HEAD)]
        if not head:
            raise DataError("The file has a header but no rows.")
        self.head, self.width = list(zip(*head, strict=False)), len(head[0])
        # A separator may end every row, or the header alone, and shift nothing.
        if len(self.head) < self.width or any(names[self.width :]):
            self._explain_fault()

        if sep in (SPACES, " "):
            sep, text = " ", "\n".join(map(_trimmed, text.split("\n")))
        marks = zip((sep, quotechar), _STAND_INS, strict=True)
        self._stand_ins = {mark: stand_in for mark, stand_in in marks if not mark.isascii()}
        for mark, stand_in in self._stand_ins.items():
            text = text.replace(mark, stand_in)
        self._sep, self._quote = (self._stand_ins.get(mark, mark) for mark in (sep, quotechar))
        plain = text.encode(errors="surrogatepass")
        self._marked = plain.replace(b"\n", f"{self._sep}{_END}\n".encode())
        self._line_count = (len(self._marked) - len(plain)) // 2

    def columns(self, numeric: Mapping[int, Collection[str]], decimal: str) -> dict[int, pd.Series]:
        """Each column by line number, as stripped text.

        Those in `numeric`, which gives their spellings of a gap, are instead whatever the parser makes of them.
        """
        table = self._parse(range(self.width + 1), numeric, decimal)
        fits = (table.pop(self.width) == _END).to_numpy()
        spans, self._has_breaks = np.ones(len(table), int), len(table) < self._line_count
        if self._has_breaks:
            for _, cells in table.select_dtypes(exclude=["number", "boolean"]).items():
                spans += cells.astype(str).str.count("\n").fillna(0).to_numpy(int)
            if spans.sum() < self._line_count:  # the rest are in cells beyond the last column
                self._explain_fault()
        self._lines = pd.Index(self.start + spans.cumsum() - spans, name="line")
        self._kept: Any = slice(None)
        columns = {place: cells if place in numeric else self._text(cells) for place, cells in table.items()}

        blank = np.arange(len(table))
        for place in sorted(columns, key=lambda place: place not in numeric):
            cells = columns[place].iloc[blank]
            is_empty = (
                cells.isna() if cells.dtype.kind in "iufb" else cells.fillna("").astype(str).str.strip() == ""
            )
            if not len(blank := blank[is_empty.to_numpy(bool)]):
                break
        if len(doubtful := np.union1d(blank, np.flatnonzero(~fits))):
            self._kept = np.delete(np.arange(len(table)), self._blank_among(doubtful, spans))
        columns = {place: self._numbered(cells) for place, cells in columns.items()}
        if any((columns.pop(place) != "").any() for place in range(len(self.names), self.width)):
            self._explain_fault()
        return columns

    def as_text(self, places: Collection[int]) -> dict[int, pd.Series]:
        """Some of the `columns` again, as stripped text."""
        table = self._parse(places, {}, ".") if places else {}
        return {place: self._numbered(self._text(cells)) for place, cells in table.items()}

    def _parse(self, places: Collection[int], numeric: Mapping[int, Collection[str]], decimal: str) -> pd.DataFrame:
        try:
            return pd.read_csv(
                io.BytesIO(self._marked),
                sep=self._sep,
                quotechar=self._quote,
                skipinitialspace=True,
                skip_blank_lines=False,
                header=None,
                names=range(self.width + 1),
                index_col=False,
                usecols=list(places),
                dtype={place: object for place in places if place not in numeric} | {self.width: "category"},
                dtype_backend="numpy_nullable",  # so that integers with gaps stay integers
                keep_default_na=False,
                na_values={place: [*gaps, _END] for place, gaps in numeric.items()},
                decimal=decimal,
                low_memory=False,  # which would infer each column's type anew for each chunk
                encoding_errors="surrogatepass",
                **_EXACT,
            )
        except pd.errors.ParserError:
            self._explain_fault()

    def _text(self, cells: pd.Series) -> pd.Series:
        if self._has_breaks:
            cells = cells.str.replace(f"{self._sep}{_END}\n", "" if self._sep == " " else "\n")
        for mark, stand_in in self._stand_ins.items():
            cells = cells.str.replace(stand_in, mark)
        return stripped(cells)

    def _numbered(self, cells: pd.Series) -> pd.Series:
        return cells.set_axis(self._lines).iloc[self._kept]

    def _blank_among(self, rows: np.ndarray, spans: np.ndarray) -> list[int]:
        """Which of these rows hold nothing. The others must have all their cells."""
        lines, blank = self.text.split("\n"), []
        for row, first in zip(rows.tolist(), (self._lines[rows] - self.start).tolist(), strict=True):
            own = (f"{line}\n" for line in lines[first : first + spans[row]])
            if (record := next(records(own, self.sep, self.quotechar), None)) is None:
                blank.append(row)
            elif len(record[1]) != self.width:
                self._explain_fault()
        return blank

    def _records(self) -> Iterator[Record]:
        return records(lines_of(self.text), self.sep, self.quotechar, self.start)

    def _explain_fault(self) -> NoReturn:
        rows = [(line, len(cells), cells[-1].endswith("\n")) for line, cells in self._records()]
        usual, expected = Counter(count for _, count, _ in rows).most_common(1)[0][0], len(self.names)
        misfits = [(line, count) for line, count, _ in rows if count != expected]
        if rows[-1][2] or not misfits:
            raise DataError(f"Line {rows[-1][0]} opens a quote that never closes. Close it, or pass quotechar=.")
        line, count = next((row for row in misfits if row[1] != usual), misfits[0])
        raise DataError(
            f"Line {line} has {count} cells for the {expected} columns {self.names}. Mend it, leave it out with "
            f"skiprows=[{line - 1}], or pass sep= or names= if the columns are wrong."
        )


def _trimmed(line: str) -> str:
    return line.replace("\t", " ").strip()
