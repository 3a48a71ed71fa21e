"""The times and values of one row, however Python spells them."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import DataError

NUMBERS = {float, int, np.float64, np.int64}
_ISO_DATE = re.compile(r"\d{4}-\d\d")
_DATES = (datetime.date, np.datetime64)


def is_missing(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and pd.isna(value))


def as_array(name: str, value: Any) -> Any:
    """Among numbers, `None` and masked values are missing."""
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)
        numbers = array.dtype == object and all(each is None or type(each) in NUMBERS for each in array.flat)
        return array.astype(float) if numbers else array
    except ValueError:
        raise DataError(f"{name!r} is no array, since its rows differ in length: {value!r}") from None


def as_stamp(time: Any) -> pd.Timestamp | None:
    """A date, also one in ISO 8601 text; `None` for anything else."""
    if not (isinstance(time, _DATES) or (isinstance(time, str) and _ISO_DATE.match(time))):
        return None
    try:
        return pd.Timestamp(str(time) if isinstance(time, str) else time)
    except ValueError as error:
        raise DataError(f"{time!r} is no time: {error}") from None


def as_time(time: Any) -> Any:
    """A date as NumPy's, in UTC. Any other time stays as it is."""
    if (stamp := as_stamp(time)) is not None:
        return stamp.to_datetime64()
    if hasattr(time, "data_vars") or isinstance(time, pd.DataFrame):
        raise DataError("update takes one row, as in update(time, y=1.0); give a table of rows to the stream's run")
    if isinstance(time, str) or time is None or np.ndim(time):
        raise DataError(f"a time is one number, date or duration, or text such as 2024-01-31T12:00; not {time!r}")
    return np.asarray(time)[()] if hasattr(time, "dims") else time
