"""Columns of text as numbers, flags or labels, never one mistaken for another."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import DataError, warn
from seqbayes.streams.reading.frames import LARGEST_EXACT_FLOAT

# Missing among numbers only: among labels, NA may be Namibia.
MISSING_NUMBER = ["na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none"]
GAPS = {"", "NaN", *(spell(word) for word in MISSING_NUMBER for spell in (str.lower, str.upper, str.title))}
FLAGS = {"true": True, "false": False}
NUMBER = r"(?i)[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
# A number with something about it: $5, <0.1, (12), 1 234,5, 40 %, 3.2 m/s.
DRESSED_NUMBER = (
    "(?:[-+–<>≤≥~=(\"'$€£¥ \xa0]|[A-Z]{3} )*[.,]?[0-9][0-9.,'’_ \xa0\u202f]*(?:[eEdD][+-]?[0-9]+)?[^0-9]{0,8}[23]?"
)
DATE = r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}|[0-9]{1,2}[:/-][0-9]"
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")


def stripped(cells: pd.Series) -> pd.Series:
    """As `cells.str.strip()`, which takes several times as long where there is nothing to strip."""
    before = np.asarray(cells).tolist()
    after = list(map(str.strip, before))
    return cells.astype(str) if after == before else pd.Series(after, cells.index, str, cells.name)


def shapes(cells: pd.Series) -> set[str]:
    """The cells with every digit as 0. A million times have only a few such shapes."""
    joined = "\0".join([*np.asarray(cells).tolist(), ""]).encode(errors="replace").translate(_AS_ZEROS)
    first = joined[: joined.find(0) + 1]
    return set((first if joined == first * len(cells) else joined).decode().split("\0")[:-1])


def all_match(cells: pd.Series, pattern: str) -> bool:
    """For a pattern to which all digits are alike."""
    return all(re.fullmatch(pattern, shape) for part in (cells.iloc[:1], cells) for shape in shapes(part))


def quote_first(cells: pd.Series) -> str:
    """Where the first of these cells is, and what it holds."""
    return f"Column {cells.name!r} has {str(cells.iloc[0])!r} on {cells.index.name} {cells.index[0]}"


def how_to_skip(cells: pd.Series) -> str:
    """The option that leaves out the first of these cells' lines, if they come from a text file."""
    return f" (skiprows=[{cells.index[0] - 1}])" if cells.index.name == "line" else ""


def proved_mark(*columns: Iterable[str]) -> str | None:
    """The point or else the comma, if a number proves it; 1,234 and 1.234 prove neither."""
    found = None
    for column in columns:
        for cell in np.asarray(column) if isinstance(column, pd.Series) else column:
            if "." in cell and _has_mark(cell, ".") and not _may_group(cell, "."):
                return "."
            if not found and "," in cell and _has_mark(cell, ",") and not _may_group(cell, ","):
                found = ","
    return found


def decimal_mark(columns: list[pd.Series], sep: str) -> str:
    """The mark that the table's numbers prove, or else the point where that is safe."""
    if mark := proved_mark(*columns):
        return mark
    # Semicolons come from the countries where a point groups thousands.
    for cells in columns if sep == ";" else ():
        if not (doubtful := cells[[_has_mark(cell, ".") for cell in np.asarray(cells)]]).empty:
            raise DataError(
                f"{quote_first(doubtful)}, where the point could mark decimals or thousands. "
                "Pass decimal='.' or thousands='.'."
            )
    return "."


def _has_mark(cell: str, mark: str) -> bool:
    number = rf"[+−-]?[0-9.,]*[{mark}][0-9]+(?:[eE][+-]?[0-9]+)?"
    return mark in cell and bool(re.fullmatch(number, cell)) and not re.fullmatch(DATE, cell)


def _may_group(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[+−-]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+", cell))


def settled(parsed: pd.Series, is_time: bool) -> pd.Series | None:
    """The parser's numbers, unless only the text can tell what they are, as with 007 or a long id."""
    if parsed.dtype.kind not in ("if" if is_time else "f"):
        return None
    floats = parsed.to_numpy(float, na_value=np.nan)
    sizes = abs(floats)
    if np.isnan(sizes).all() or ((sizes >= LARGEST_EXACT_FLOAT).any() and not (np.floor(sizes) < sizes).any()):
        return None
    whole = parsed.dtype.kind == "i" and not parsed.hasnans
    return pd.Series(floats.astype(np.int64) if whole else floats, parsed.index, copy=False)


@dataclass(frozen=True)
class Notation:
    """How a file writes its numbers. Cells are stripped text, and empty where missing."""

    decimal: str
    thousands: str | None

    def values(self, cells: pd.Series, dtype: Any = None) -> pd.Series:
        """The column as `dtype`, or as what its cells show it to be."""
        codes, _ = pd.factorize(np.asarray(cells))
        # Each spelling is read once, and the first again, since a fault in that row alone suggests units.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        few = cells.iloc[np.union1d(firsts, np.flatnonzero(codes == 0)[:2])]
        return self._values(few, dtype).reindex(cells.index[firsts]).take(codes).set_axis(cells.index)

    def _values(self, cells: pd.Series, dtype: Any) -> pd.Series:
        if dtype is not None and is_text_type(dtype):
            return cells[cells != ""]
        present = cells[(cells != "") & ~cells.str.lower().isin(MISSING_NUMBER)]
        if not present.empty and present.iloc[0].lower() in FLAGS and present.str.lower().isin(FLAGS).all():
            return present.str.lower().map(FLAGS).astype(object)

        standard = self._standard(present)
        is_number = standard.str.fullmatch(NUMBER)
        if not is_number.all():
            is_dressed = present.str.fullmatch(DRESSED_NUMBER) & ~present.str.fullmatch(DATE)
            if dtype is not None or is_number.any() or is_dressed.any():
                raise _not_a_number(present[~is_number], cells.index[0])
            return cells[cells != ""]

        if dtype is not None:
            return as_requested(_numbers(standard).reindex(cells.index), dtype)
        if all_match(standard, r"[0-9]+") and (padded := standard.str.match(r"0[0-9]")).any():
            warn(
                f"{quote_first(present[padded])}, so it is kept as labels. "
                f"Pass dtype={{{cells.name!r}: str}} to confirm that, "
                f"or dtype={{{cells.name!r}: float}} for numbers."
            )
            return present
        return _numbers(standard)

    def times(self, cells: pd.Series) -> pd.Series:
        """Numbers, or else text to be read as dates."""
        spelled = pd.Series(list(shapes(cells)), dtype=str)
        if not ((spelled == "") | self._standard(spelled).str.fullmatch(NUMBER)).any():
            return cells
        present = cells[cells != ""]
        standard = self._standard(present)
        is_number = standard.str.fullmatch(NUMBER)
        if is_number.all():
            return _numbers(standard)
        if is_number.mean() >= 0.5:
            raise DataError(
                f"{quote_first(present[~is_number])}, among times that are numbers. "
                f"Mend it or remove the row{how_to_skip(present[~is_number])}."
            )
        return present

    def _standard(self, cells: pd.Series) -> pd.Series:
        """The numbers among the cells as Python spells them."""
        cells = cells.str.replace("\N{MINUS SIGN}", "-")
        if self.thousands:
            mark = "[ \xa0\u202f]" if self.thousands.isspace() else re.escape(self.thousands)
            grouped = cells.str.fullmatch(rf"[+-]?[0-9]{{1,3}}(?:{mark}[0-9]{{3}})+(?:[{self.decimal}][0-9]*)?")
            cells = cells.mask(grouped, cells.str.replace(mark, "", regex=True))
        if self.decimal != ".":
            cells = cells.mask(cells.str.contains(".", regex=False), "").str.replace(self.decimal, ".")
        return cells


def is_text_type(dtype: Any) -> bool:
    """Whether a `dtype=` asks for labels."""
    try:
        return pd.api.types.pandas_dtype(dtype).kind not in "iufb"
    except TypeError as error:
        raise DataError(f"dtype= takes types such as str and float, not {dtype!r}.") from error


def is_missing(cells: pd.Series, marks: Collection[Any], decimal: str) -> pd.Series:
    """Which cells are one of the user's marks for a missing value; -999 also stands for -999.0."""
    missing = cells.isin([str(mark) for mark in marks])
    if numbers := [float(mark) for mark in marks if re.fullmatch(NUMBER, str(mark))]:
        missing |= pd.to_numeric(cells.str.replace(decimal, "."), errors="coerce").isin(numbers)
    return missing


def _numbers(standard: pd.Series) -> pd.Series:
    """Floats, or integers of a type that loses no digit of a long id when gaps join them."""
    if standard.empty or not all_match(standard, r"[+-]?[0-9]+"):
        return standard.astype(float)
    floats = standard.astype(float)
    if floats.abs().max() < LARGEST_EXACT_FLOAT:
        return floats.astype(np.int64)
    return pd.Series([int(cell) for cell in standard], standard.index, dtype=object, name=standard.name)


def as_requested(numbers: pd.Series, dtype: Any) -> pd.Series:
    if pd.api.types.pandas_dtype(dtype).kind == "f":
        return numbers.astype(dtype)
    try:
        cast = numbers.astype(dtype)
        if (cast == numbers).all():
            return cast
    except (ValueError, TypeError, OverflowError):
        pass
    raise DataError(f"Column {numbers.name!r} has gaps or numbers that its dtype= cannot hold. Pass float instead.")


def _not_a_number(cells: pd.Series, first_line: int) -> DataError:
    cell = cells.iloc[0]
    if grouped := re.fullmatch(r"[+−-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:[.,]\d+)?", cell):
        mark = " " if grouped[1].isspace() else grouped[1]
        remedies = [f"thousands={mark!r} if that mark groups digits"]
    else:
        remedies = []
    if fraction := re.fullmatch(r"[+−-]?\d*([.,])\d+(?:[eE][+-]?\d+)?", cell):
        remedies.append(f"decimal={fraction[1]!r} if it marks decimals throughout the file")
    if list(cells.index) == [first_line] and not remedies:
        remedies.append(f"skiprows=[{first_line - 1}] if the line holds units")
    if not (grouped or fraction):
        remedies.append(f"na_values={cell!r} if it marks a missing value")
    return DataError(
        f"{quote_first(cells)}, which is not a plain number. "
        f"Pass {', '.join(remedies)}, or dtype={{{cells.name!r}: str}} if the column is text."
    )
