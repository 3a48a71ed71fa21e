"""DataFrames of any index and dtype, as flat tables of plain NumPy columns."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from seqbayes.errors import DataError, warn

if TYPE_CHECKING:
    from seqbayes.streams.reading.time_column import TimeColumn

LARGEST_EXACT_FLOAT = 2**53


def flat_table(frame: pd.DataFrame, time: "TimeColumn") -> pd.DataFrame:
    """The frame with its index among its columns, and its rows numbered for error messages."""
    if isinstance(frame.columns, pd.MultiIndex):
        raise DataError("The columns have several levels: stack all but the one that names the variables.")
    table = frame.rename(columns=str).reset_index(drop=True).rename_axis(index="row", columns=None)
    if table.columns.has_duplicates:
        raise DataError(f"Two columns are called {table.columns[table.columns.duplicated()][0]!r}.")

    levels = [frame.index.get_level_values(level).copy() for level in range(frame.index.nlevels)]
    dated = [level for level in levels if level.inferred_type.startswith(("date", "period", "timedelta"))]
    # An index of dates is the time, whatever it is called.
    if len(dated) == 1 and time.names in (None, "time") and not time.is_among(frame.index.names):
        dated[0].name = dated[0].name if "time" in table else "time"
    for level in levels:
        if level.name is not None and str(level.name) not in table:
            table[str(level.name)] = level

    for name, column in table.items():
        if pd.api.types.is_string_dtype(column.dtype) and not time.candidates([name]):
            _warn_of_numbers_as_text(column.dropna().head(1000))
    return table


def _warn_of_numbers_as_text(cells: pd.Series) -> None:
    # Digits alone may well be labels; fractions, or numbers beside strings, were misread upstream.
    has_fractions = cells.astype(str).str.fullmatch(r" *[+-]?\d+[.,]\d+ *").sum() > len(cells) / 2
    kinds = set(map(type, cells))
    if str in kinds and (has_fractions or kinds & {int, float}):
        warn(
            f"Column {cells.name!r} holds numbers but is kept as text. "
            "Convert it with pandas.to_numeric, or with .astype('category') if they are labels."
        )


def plain_array(column: pd.Series) -> np.ndarray:
    """Numbers with NaN where missing, times in naive UTC, or objects such as strings."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy(copy=True)
    if column.dtype.kind == "f" and hasattr(column.dtype, "numpy_dtype"):
        return column.to_numpy(column.dtype.numpy_dtype, na_value=np.nan, copy=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp().to_numpy()

    if pd.api.types.infer_dtype(cells := np.asarray(column), skipna=False) == "string":
        return cells.astype(object)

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
