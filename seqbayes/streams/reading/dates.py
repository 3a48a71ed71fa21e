"""Times as people spell them, read without guessing."""

import re

import numpy as np
import pandas as pd

from seqbayes.errors import DataError, warn
from seqbayes.streams.reading.cells import all_match, how_to_skip, quote_first, stripped

_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})(?!\d),?"
_STANDARD = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9:.]+)?"
_QUARTER = r"(\d{4})[- ]?Q([1-4])"
_TWELVE_HOUR_CLOCK = r"(?i)\b(0?[1-9]|1[0-2])((?::\d\d){1,2}(?:\.\d+)?) ?([ap])\.?m\b\.?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WORDS_OF_A_DATE = rf"(?i){_MONTH}|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th|z)\b"
_ZONE = r"(?:Z|:\d\d(?:\.\d+)? ?[+-]\d\d(?::?\d\d)?)$"
_DIGITS_ONLY = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_PART_RANGES = {
    "year": (1000, 9999),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 61),
}


def read_times(parts: pd.DataFrame, dayfirst: bool | None, date_format: str | None) -> np.ndarray:
    """Numbers, naive UTC date-times or cftime dates, from a time column or from its parts."""
    for name, part in parts.items():
        if (missing := _is_missing(part)).any():
            raise DataError(
                f"The time is missing: {name!r} has none on {part.index.name} {missing.idxmax()}. "
                f"Fill it in or remove the row{how_to_skip(part[missing])}."
            )
    times = parts.iloc[:, 0]
    if len(parts.columns) == 1 and pd.api.types.infer_dtype(times).startswith(("datetime", "timedelta")):
        return _in_nanoseconds(times)
    if date_format == "excel":
        times = _from_serial_days(_joined(parts))
    elif date_format is not None:
        times = _from_format(_joined(parts), date_format)
    elif all(map(pd.api.types.is_numeric_dtype, parts.dtypes)):
        times = _from_numbers(times) if len(parts.columns) == 1 else _from_calendar_parts(parts)
    elif not (times.empty or hasattr(times.iloc[0], "calendar")):
        times = _from_text(_joined(parts), dayfirst)
    return _in_nanoseconds(times)


def _is_missing(part: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(np.asarray(part), skipna=False) in ("string", "integer"):
        return pd.Series(False, part.index)
    return part.isna() | part.isin([np.inf, -np.inf])


def _joined(parts: pd.DataFrame) -> pd.Series:
    first, *others = (stripped(part.astype(str)) for _, part in parts.items())
    return (first.str.cat(others, sep=" ") if others else first).rename(" ".join(parts.columns))


def _in_nanoseconds(times: pd.Series) -> np.ndarray:
    """One resolution whatever the source, unless the dates lie beyond its five centuries."""
    if times.dtype.kind != "M":
        return times.to_numpy()
    times = times.dt.tz_localize(None)
    return (times.dt.as_unit("ns") if _fit_nanoseconds(times) else times).to_numpy()


def _fit_nanoseconds(times: pd.Series) -> bool:
    return times.empty or (times.min().year >= 1678 and times.max().year <= 2261)


def _parse(text: pd.Series, date_format: str) -> pd.Series:
    return pd.to_datetime(text, format=date_format, utc=True, errors="coerce")


def _from_format(text: pd.Series, date_format: str) -> pd.Series:
    try:
        times = _parse(text, date_format)
    except (ValueError, re.error) as error:
        raise DataError(f"date_format={date_format!r} is not a format: {error}") from error
    if not (unread := text[times.isna()]).empty:
        raise DataError(f"{quote_first(unread)}, which does not fit date_format={date_format!r}.")
    if "%y" in date_format and not (future := text[times > pd.Timestamp.now("UTC")]).empty:
        warn(f"{quote_first(future)}, read as a future date: %y stands for 1969 to 2068.")
    return times


def _from_serial_days(text: pd.Series) -> pd.Series:
    days = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    # Spreadsheets count a 29 February 1900 that never was, so their count is right only from day 61.
    if not (unread := text[~days.between(61, 100_000)]).empty:
        raise DataError(f"{quote_first(unread)}, which does not fit date_format='excel'.")
    return pd.Timestamp("1899-12-30") + pd.to_timedelta((days * 86_400).round(), unit="s")


def _from_numbers(numbers: pd.Series) -> pd.Series:
    """The numbers themselves, unless each spells a date, as 20240131 does."""
    if numbers.empty or numbers.dtype.kind not in "iu":
        return numbers
    digits = len(str(numbers.min()))
    may_count_seconds = digits == 8 and not re.search("(?i)date|day|stamp", str(numbers.name))
    if digits not in _DIGITS_ONLY or may_count_seconds:
        return numbers
    dates = _parse(numbers.astype(str), _DIGITS_ONLY[digits])
    return dates if dates.dt.year.between(1678, 2261).all() else numbers


def _from_calendar_parts(parts: pd.DataFrame) -> pd.Series:
    advice = "List the parts from year, month and day down, or pass date_format=, such as '%Y %j'."
    by_name = {name.lower(): name for name in parts.columns}
    if by_name.keys() <= _PART_RANGES.keys():
        parts = parts[[by_name[unit] for unit in _PART_RANGES if unit in by_name]]
    # A day, a week or a quarter can pass for a month by its values alone.
    if len(parts.columns) > len(_PART_RANGES) or not parts.columns[1].lower().startswith("m"):
        raise DataError(f"time={list(parts.columns)} does not begin with a year and a month. {advice}")

    units = dict(zip(_PART_RANGES, (part for _, part in parts.items()), strict=False))
    for unit, part in units.items():
        fits = part.between(*_PART_RANGES[unit]) & ((part % 1 == 0) | (unit in ("hour", "minute", "second")))
        if not fits.all():
            raise DataError(f"{quote_first(part[~fits])}, which is no {unit}. {advice}")
    times = pd.to_datetime(pd.DataFrame({"day": 1} | units), errors="coerce")
    if times.isna().any():
        raise DataError(f"{quote_first(_joined(parts)[times.isna()])}, which is no date.")
    return times


def _from_text(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    if all_match(text, _STANDARD) and (times := _parse(text, "ISO8601")).notna().all():
        return times  # nothing to respell
    if all_match(text, r"[+-]?[0-9]+(?:\.[0-9]*)?"):
        return _from_numbers(pd.to_numeric(text.astype(object)))

    spelled = _standard_clock(_year_first(text, dayfirst))
    if re.fullmatch(_QUARTER, spelled.iloc[0]) and spelled.str.fullmatch(_QUARTER).all():
        spelled = spelled.str.replace(_QUARTER, lambda date: f"{date[1]}-{3 * int(date[2]) - 2}", regex=True)
    # Anything short of a full year would be completed by a guess: at the century, or with today's date.
    has_year = spelled.str.contains(r"(?:^|[\s,./-])\d{4}")
    if (in_words := _is_in_words(spelled)).any():
        spelled = spelled.mask(in_words, _parse(spelled[in_words], "mixed").astype(str).str[:-6])
    times = _parse(spelled.where(has_year), "ISO8601")
    if not (unread := text[times.isna()]).empty:
        raise DataError(
            f"{quote_first(unread)}, which is not a valid date with a four-digit year. "
            f"Pass its spelling, such as date_format='%d/%m/%y', or remove the row{how_to_skip(unread)}."
        )

    has_zone = _standard_clock(text).str.contains(_ZONE)
    if has_zone.any() and not has_zone.all():
        raise DataError(
            f"{quote_first(text[~has_zone])}, with no time zone, though other times have one. "
            "Add it, or pass date_format='ISO8601' to take such times as UTC."
        )
    return times


def _year_first(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Turn 31/01/2024 and 01/31/2024 into 2024-01-31, with one order for the whole column."""
    dates = text[text.str.match(_YEAR_LAST)]
    if dates.empty:
        return text
    if dayfirst is None:
        fields = dates.str.extract(_YEAR_LAST).astype(int)
        dayfirst, monthfirst = bool(fields[0].max() > 12), bool(fields[1].max() > 12)
        if dayfirst and monthfirst:
            raise DataError(
                f"{quote_first(dates[fields[0] > 12])}, day first, but "
                f"{quote_first(dates[fields[1] > 12])}, month first. Spell all dates one way."
            )
        if not (dayfirst or monthfirst or (ambiguous := dates[fields[0] != fields[1]]).empty):
            raise DataError(
                f"{quote_first(ambiguous)}, and no date shows whether the day or the month comes first. "
                "Pass dayfirst=True or dayfirst=False."
            )
    return text.str.replace(_YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)


def _standard_clock(text: pd.Series) -> pd.Series:
    """Turn 1:30 PM into 13:30, UTC into Z, and a decimal comma into a point."""

    def on_24_hours(clock: re.Match[str]) -> str:
        return f"{int(clock[1]) % 12 + 12 * (clock[3] in 'pP'):02}{clock[2]}"

    if text.str.contains(r"(?i)[ap]\.?m").any():
        text = text.str.replace(_TWELVE_HOUR_CLOCK, on_24_hours, regex=True)
    text = text.str.replace(r" ?(?:UTC|GMT)$", "Z", regex=True)
    return text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)


def _is_in_words(text: pd.Series) -> pd.Series:
    """Which dates name their month, with no stray word: zones such as CST are ambiguous."""
    named = text[text.str.contains(f"(?i){_MONTH}")]
    has_other_words = named.str.replace(_WORDS_OF_A_DATE, "", regex=True).str.contains("[A-Za-z]")
    return ~has_other_words.reindex(text.index, fill_value=True)
