"""DataFrames of any index and dtype, as flat tables of plain NumPy columns."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from seqbayes.errors import DataError

if TYPE_CHECKING:
    from seqbayes.streams.time_column import TimeColumn

LARGEST_EXACT_FLOAT = 2**53


def flat_table(frame: pd.DataFrame, time: "TimeColumn") -> pd.DataFrame:
    """The frame with its index among its columns, and its rows numbered for error messages."""
    if isinstance(frame.columns, pd.MultiIndex):
        raise DataError("The columns have several levels: stack all but the one that names the variables.")
    table = frame.rename(columns=str).reset_index(drop=True).rename_axis(index="row", columns=None)
    if table.columns.has_duplicates:
        raise DataError(f"Two columns are called {table.columns[table.columns.duplicated()][0]!r}.")

    needs_time = time.names is None and not time.is_among([*table.columns, *frame.index.names])
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        holds_times = level.inferred_type.startswith(("date", "period", "timedelta"))
        name = "time" if holds_times and needs_time else level.name
        if name is not None and str(name) not in table:
            table[str(name)] = level
    return table


def plain_array(column: pd.Series) -> np.ndarray:
    """Numbers with NaN where missing, times in naive UTC, or objects such as strings."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy(copy=True)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp().to_numpy()

    missing = column.isna().to_numpy()
    present = column[~missing].astype(object)
    values = np.full(len(column), np.nan, dtype=object)
    values[~missing] = present
    match pd.api.types.infer_dtype(present):
        case "datetime" | "datetime64" | "date":
            return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
        case "timedelta":
            return pd.to_timedelta(values).to_numpy()
        case "boolean" if not missing.any():
            return values.astype(bool)
        case "integer" if not missing.any() and present.abs().max() < 2**63:
            return values.astype(np.int64)
        case "integer" if present.abs().max() > LARGEST_EXACT_FLOAT:
            values[~missing] = present.map(str)  # as floats, neighbouring ids would merge
        case "boolean" | "integer" | "floating" | "mixed-integer-float" | "decimal" | "empty":
            return values.astype(float)
    return values
