"""Times of any kind as numbers, and the step that their spacing implies."""

import copy
import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqbayes.errors import DataError, ModelError
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.model.model import Model

STATIC, CONTINUOUS, EVERY_ROW, FIXED, CALENDAR = range(5)
TOLERANCE = 1e-6

_DAY = 86_400.0
_SECONDS = {"second": 1.0, "minute": 60.0, "hour": 3_600.0, "day": _DAY, "week": 7 * _DAY}
_SECONDS |= {"month": 365.25 / 12 * _DAY, "year": 365.25 * _DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EPOCH = "seconds since 1970-01-01"


class Pace(NamedTuple):
    """How often the transition is applied."""

    kind: int
    step: float = 0.0  # in ticks if FIXED, in months if CALENDAR; zero until a spacing has been seen


class Timeline:
    """`ticks` splits each time into a whole and a fractional part, so that differences keep all their digits.

    A tick is a second on a date-time axis, and the axis's own unit on a numeric one.
    """

    def __init__(self, values: Any, model: Model, name: str = "time") -> None:
        self.values, self.model, self.name = _plain(values), model, name
        self.ticks = _ticks(self.values, name)
        self.dated = self.values.dtype.kind in "MmO"
        self.unit = _seconds(model.time_unit, "time_unit") if self.dated else 1.0
        """Ticks in one unit of `t`."""
        self.rounding = float(np.finfo(self.values.dtype).eps) if self.values.dtype.kind == "f" else 0.0
        """Relative to a time's size."""

    @property
    def kind(self) -> str:
        """Times of different kinds cannot be compared."""
        if self.values.dtype.kind == "O":
            return f"dates of the {self.values[0].calendar} calendar"
        return {"M": "dates", "m": "durations"}.get(self.values.dtype.kind, "numbers")

    def at(self, ticks: Matrix) -> "Timeline":
        """Other times on the same axis."""
        other, whole = copy.copy(self), ticks[:, 0]
        for derived in ("months", "_days"):
            vars(other).pop(derived, None)
        if self.values.dtype.kind == "O":
            import cftime

            whole = cftime.num2date(whole, _EPOCH, self.values[0].calendar)
        elif self.dated:
            whole = whole.astype(np.int64).astype(f"{self.values.dtype.kind}8[s]")
        other.values, other.ticks = whole, np.array(ticks)
        return other

    def span(self, length: Any, setting: str) -> float:
        """A duration, or a number in the units of `t`, in ticks."""
        if _is_number(length):
            if not 0 <= length < np.inf:
                raise ModelError(f"{setting}= must be a duration, or a finite number from 0 up, not {length!r}")
            return float(length) * self.unit
        if not self.dated:
            raise ModelError(f"{setting}={length!r} needs dates, but {self.name} holds numbers; give a number")
        return _seconds(length, setting)

    @cached_property
    def start(self) -> "Timeline | None":
        """Where the model says that its prior holds."""
        start = self.model.start
        if start is None:
            return None
        if self.dated == _is_number(start) and not isinstance(start, np.timedelta64):
            kind = "dates or durations" if self.dated else "numbers"
            raise ModelError(f"start={start!r} does not suit {self.name}, which holds {kind}")
        try:
            if self.values.dtype.kind == "O" and not hasattr(start, "calendar"):
                fields = pd.Timestamp(start).timetuple()[:6]
                start = self.values[0].replace(**dict(zip(_FIELDS, fields, strict=True)), microsecond=0)
            elif self.values.dtype.kind in "Mm":
                start = (pd.Timestamp if self.values.dtype.kind == "M" else pd.Timedelta)(start)
            return Timeline([start], self.model, "start=")
        except ValueError as error:
            raise ModelError(f"start={start!r} is no time: {error}") from None

    @cached_property
    def months(self) -> Vector:
        """Counted from January 1970."""
        if self.values.dtype.kind == "O":
            return np.array([12.0 * (time.year - 1970) + time.month - 1 for time in self.values])
        return self.values.astype("datetime64[M]").astype(float)

    @cached_property
    def declared_pace(self) -> Pace:
        transition = self.model.transition
        if transition is None or "dt" in self.model.transition_names:
            return Pace(STATIC if transition is None else CONTINUOUS)
        step = transition.step
        if step is None or (isinstance(step, str) and step == "row"):
            return Pace(FIXED if step is None else EVERY_ROW)
        if _is_number(step):
            if not 0 < step < np.inf:
                raise ModelError(f"step= must be positive, not {step!r}")
            return Pace(FIXED, float(step) * self.unit)
        if not self.dated:
            raise ModelError(f"step={step!r} needs dates, but {self.name} holds numbers; give a number or 'row'")
        if step in _MONTHS and self.values.dtype.kind != "m":
            return Pace(CALENDAR, _MONTHS[step])
        return Pace(FIXED, _seconds(step, "step"))

    def pace(self, rows: Indices) -> Pace:
        """For one series, whose times are at these positions."""
        return self.paces(rows, np.array([len(rows)]))[0]

    def paces(self, rows: Indices, lengths: Indices) -> list[Pace]:
        """For several, whose positions follow one another."""
        if self.declared_pace != Pace(FIXED):
            return [self.declared_pace] * len(lengths)
        firsts = lengths.cumsum() - lengths
        gaps = self._gaps(rows)
        gaps[firsts] = 0.0
        steps = np.minimum.reduceat(np.where(gaps > 0, gaps, np.inf), firsts).tolist()
        fixed = {step: Pace(FIXED, step if step < np.inf else 0.0) for step in set(steps)}
        paces, may_be_monthly = [fixed[step] for step in steps], self.values.dtype.kind in "MO"
        for number in (number for number, step in enumerate(steps) if step >= 26 * _DAY):
            own = slice(firsts[number], firsts[number] + lengths[number])
            if steps[number] < np.inf:
                paces[number] = (may_be_monthly and self._monthly(rows[own], gaps[own][1:])) or paces[number]
            elif self.start is not None and not gaps[own].any():
                from_start = Timeline(np.append(self.start.values, self.values[rows[own][0]]), self.model)
                from_start.start = None
                paces[number] = from_start.pace(np.arange(2))
        return paces

    def _gaps(self, rows: Indices) -> Vector:
        """From the position before each."""
        ticks, gaps = self.ticks.take(rows, axis=0), np.zeros(len(rows))
        differences = ticks[1:] - ticks[:-1]
        gaps[1:] = differences[:, 0] + differences[:, 1]
        return gaps

    def _monthly(self, rows: Indices, gaps: Vector) -> Pace | None:
        positive, months = gaps[gaps > 0], np.diff(self.months[rows])[gaps > 0]
        days, days_left = self._days[:, rows]
        same_day = np.ptp(days) == 0 or np.ptp(days_left) == 0
        # Mid-month stamps and last trading days wander a little.
        near = min(np.ptp(days), np.ptp(days_left)) <= 4 and (positive % positive.min()).any()
        return Pace(CALENDAR, float(months.min())) if months.all() and (same_day or near) else None

    @cached_property
    def _days(self) -> Matrix:
        """Each time's day of the month, and how many the month has left."""
        if self.values.dtype.kind == "O":
            return np.transpose([(time.day, time.daysinmonth - time.day) for time in self.values])
        index = pd.DatetimeIndex(self.values)
        return np.array([index.day, index.days_in_month - index.day])

    def describe(self, position: int) -> str:
        value = self.values[position]
        return str(pd.Timestamp(value) if self.values.dtype.kind == "M" else value)


_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, np.timedelta64)


def _plain(values: Any) -> Any:
    """Times as one NumPy array; zones become naive UTC, and only cftime dates stay objects."""
    values = np.asarray(values)
    first = values.flat[0] if values.size and values.dtype.kind == "O" else None
    if isinstance(first, datetime.date):
        return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    if isinstance(first, pd.Period):
        return pd.PeriodIndex(values).to_timestamp().to_numpy()
    return pd.to_timedelta(values).to_numpy() if isinstance(first, datetime.timedelta) else values


def _ticks(values: Any, name: str) -> Matrix:
    kind, ticks = values.dtype.kind, np.zeros((len(values), 2))
    if kind in "Mm":
        seconds = values.astype(f"{kind}8[s]")
        ticks[:, 0], ticks[:, 1] = seconds.astype(np.int64), (values - seconds) / np.timedelta64(1, "s")
    elif kind in "iu":
        ticks[:, 0] = values
        ticks[:, 1] = (values - ticks[:, 0].astype(values.dtype)).astype(np.int64)
    elif kind == "f":
        ticks[:, 0] = values
    elif all(hasattr(time, "calendar") for time in values):
        import cftime

        ticks[:, 0] = cftime.date2num(values, _EPOCH, values[0].calendar)
    else:
        raise DataError(
            f"{name} must hold numbers, dates or durations, not {values[0]!r}; see sb.open_observations"
        )
    if not np.isfinite(ticks).all():
        position = np.flatnonzero(~np.isfinite(ticks).all(axis=1))[0]
        raise DataError(f"{name} is {values[position]} at position {position}; every row needs a time")
    return ticks


def _seconds(duration: Any, setting: str) -> float:
    if isinstance(duration, str) and (named := _SECONDS.get(duration.removesuffix("s"))):
        return named
    try:
        if isinstance(duration, str | datetime.timedelta | np.timedelta64):
            counted = f"1{duration}" if isinstance(duration, str) and duration[:1].isalpha() else duration
            if (seconds := pd.Timedelta(counted) / pd.Timedelta(1, "s")) > 0:
                return float(seconds)
    except ValueError:
        pass
    raise ModelError(
        f"{setting}={duration!r} is no duration; use one of {', '.join(_SECONDS)}, or one such as '15min'"
    )
