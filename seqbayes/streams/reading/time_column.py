"""Which column holds the time, and how it becomes a sorted dimension."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError, warn
from seqbayes.streams.reading.dates import read_times
from seqbayes.streams.reading.frames import plain_array

TimeNames = str | Sequence[str] | Literal[False] | None

_USUAL_NAMES = ("time", "timestamp", "date", "year")


@dataclass(frozen=True)
class TimeColumn:
    """What the user said about the time: where it is, and how its dates are spelled."""

    names: TimeNames = None
    dayfirst: bool | None = None
    date_format: str | None = None

    @property
    def _wanted(self) -> list[str]:
        if self.names is None or self.names is False:
            return []
        return list(map(str, self.names if pd.api.types.is_list_like(self.names) else [self.names]))

    def candidates(self, columns: Iterable[Hashable]) -> list[str]:
        """The columns whose names say that they hold the time, or part of it."""
        if self.names is None:
            return [str(column) for column in columns if str(column).lower() in _USUAL_NAMES]
        return [str(column) for column in columns if column in self._wanted]

    def is_among(self, columns: Iterable[Hashable]) -> bool:
        """Whether the columns include the time, with all its parts."""
        return len(set(self.candidates(columns))) >= max(len(self._wanted), 1)

    def choose(self, columns: Sequence[Hashable]) -> list[str]:
        """The time column, or its parts in order."""
        found = self.candidates(columns)
        if self.names is not None:
            if absent := [name for name in self._wanted if name not in found]:
                raise DataError(f"time= names {absent[0]!r}, which is not among {list(columns)}.")
            return self._wanted
        if not found:
            raise DataError(
                f"None of {list(columns)} is called time, timestamp, date or year. Name the time column "
                "with time= (dim= in sb.run), or pass time=False if there is none; frame.rename_axis('time') "
                "makes a DataFrame's index the time. A file without a header takes names=."
            )
        if len(found) > 1:
            raise DataError(
                f"Any of {found} could be the time. Pass time={found[0]!r} to choose one, "
                f"or time={found} if they are its parts."
            )
        return found

    def index_table(self, table: pd.DataFrame) -> xr.Dataset:
        """One variable per column, along `time`."""
        parts = self.choose(list(table.columns))
        columns = {name: plain_array(table[name]) for name in table.columns}
        if not parts:
            rows = {"row": np.arange(len(table))}
            return xr.Dataset({name: ("row", values) for name, values in columns.items()}, rows)

        times = self._read(pd.DataFrame({name: columns.pop(name) for name in parts}, index=table.index))
        if self.names is None:
            _warn_of_doubtful_default(parts[0], times, columns)
        if "time" in columns:
            columns["original_time"] = columns.pop("time")
        variables = {name: ("time", values) for name, values in columns.items()}
        return _oldest_first(xr.Dataset(variables, {"time": times}))

    def index_dataset(self, dataset: xr.Dataset) -> xr.Dataset:
        """The Dataset along `time`; one that has no times is a single observation, and stays as it is."""
        names = [name for name, variable in dataset.variables.items() if variable.ndim == 1]
        if self.names is None and "time" in dataset.dims:
            names = ["time"] if "time" in names else []
        if self.names is False or (self.names is None and not self.candidates(names)):
            return dataset.copy()
        parts = self.choose(names)
        dim, *other_dims = {dataset[name].dims[0] for name in parts}
        if other_dims:
            raise DataError(f"The parts of the time, {parts}, lie along different dimensions.")

        first = dataset[parts[0]].variable
        times = self._read(pd.DataFrame({name: dataset[name].to_numpy() for name in parts}).rename_axis("row"))
        axis = xr.Variable("time", times)
        if len(parts) == 1 and times.dtype.kind == first.dtype.kind:
            axis.attrs, axis.encoding = first.attrs, first.encoding

        dataset = dataset.drop_vars(parts)
        if "time" in dataset.variables or (dim != "time" and "time" in dataset.dims):
            dataset = dataset.rename(time="original_time")
            dim = "original_time" if dim == "time" else dim
        if dim != "time" and dim in dataset.dims:
            dataset = dataset.drop_indexes([dim], errors="ignore").rename_dims({dim: "time"})
        return _oldest_first(dataset.assign_coords(time=axis))

    def _read(self, parts: pd.DataFrame) -> np.ndarray:
        return read_times(parts, self.dayfirst, self.date_format)


def _warn_of_doubtful_default(name: str, times: np.ndarray, other_columns: Iterable[str]) -> None:
    months = [column for column in other_columns if column.lower() == "month"]
    if name.lower() == "year" and months:
        warn(f"The time is the year alone. Pass time={[name, *months]} to use both, or time={name!r}.")
    if name.lower() == "date" and times.dtype.kind in "if" and np.any((times > 10_000) & (times < 80_000)):
        warn(
            f"Column {name!r} holds numbers such as {times[0]}. Pass date_format='excel' if they are "
            f"a spreadsheet's dates, or time={name!r} to keep them as numbers."
        )


def _oldest_first(dataset: xr.Dataset) -> xr.Dataset:
    times = dataset.indexes["time"]
    if times.is_monotonic_increasing:
        return dataset
    if times.is_monotonic_decreasing:
        # In a newest-first log, the rows that share a time are newest first too.
        return dataset.isel(time=slice(None, None, -1))
    return dataset.isel(time=np.argsort(times.to_numpy(), kind="stable"))
