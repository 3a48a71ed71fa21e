"""Observations from a file or a table, as a Dataset along `time`."""

import bz2
import gzip
import json
import lzma
import os
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import pandas as pd
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.streams.reading.delimited import read_delimited
from seqbayes.streams.reading.frames import flat_table
from seqbayes.streams.reading.time_column import TimeColumn, TimeNames

Source: TypeAlias = str | os.PathLike[str] | IO[str] | pd.DataFrame | xr.Dataset

_NETCDF = {".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5"}
_PARQUET = {".parquet", ".parq", ".pq"}
_COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_observations(source: Source, time: TimeNames = None, **reader_options: Any) -> xr.Dataset:
    """Read observations into a Dataset with one row per record, in order along `time`.

    `source` is a path (delimited text, NetCDF, Zarr or Parquet), an open text file, a DataFrame or a
    Dataset.

    `time` names the time column, by default the only one called time, timestamp, date or year. A list
    names its parts, such as year, month and day; `False` reads a table that has no times, along `row`.
    Numbers stay numbers, dates become naive UTC, and repeated times are kept. `dayfirst=` or
    `date_format=` settles how dates are spelled.

    The other options go to the reader. Delimited text takes `sep`, `decimal`, `thousands`, `na_values`,
    `dtype`, `names`, `header`, `usecols`, `skiprows`, `skipfooter`, `nrows`, `comment`, `quotechar` and
    `encoding`, which mean what they do in `pandas.read_csv`. NetCDF and Zarr take those of
    `xarray.open_dataset`, and stay lazy with `chunks=`; Parquet takes those of `pandas.read_parquet`.

    Whatever cannot be read without guessing raises a `DataError` that names the option to pass.
    """
    column = TimeColumn(time, reader_options.pop("dayfirst", None), reader_options.pop("date_format", None))
    records = _read(source, column, reader_options)
    return column.index_dataset(records) if isinstance(records, xr.Dataset) else column.index_table(records)


def _read(source: Source, time: TimeColumn, options: dict[str, Any]) -> xr.Dataset | pd.DataFrame:
    if isinstance(source, xr.Dataset | pd.DataFrame | pd.Series):
        if options:
            raise DataError(f"A {type(source).__name__} is already read: leave out {', '.join(options)}.")
        return source if isinstance(source, xr.Dataset) else flat_table(pd.DataFrame(source), time)
    if isinstance(source, str) and "://" in source:
        raise DataError(f"{source} is not a local path. Open it with pandas or xarray, and pass the result.")
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source).expanduser(), time, options)
    if hasattr(source, "read") and isinstance(source.read(0), str):
        return read_delimited(_text(cast(IO[str], source)), time, **options)
    raise DataError(
        "Observations come from a path, a file open in text mode, a DataFrame or a Dataset, "
        f"not from a {type(source).__name__}."
    )


def _read_path(path: Path, time: TimeColumn, options: dict[str, Any]) -> xr.Dataset | pd.DataFrame:
    suffix = path.suffix.lower()
    try:
        path.stat()
        if suffix in _PARQUET:
            _require("pyarrow", extra="parquet")
            # Nullable types, because a float cannot hold a long id whose column has gaps.
            return flat_table(pd.read_parquet(path, **{"dtype_backend": "numpy_nullable", **options}), time)
        if path.is_dir():
            _require("zarr", extra="zarr")
            _refuse_pickles(path, options.get("group") or "")
            return _read_arrays(path, engine="zarr", **{"consolidated": False, **options})
        if suffix in _NETCDF or "engine" in options:
            return _read_arrays(path, **{"engine": "netcdf4", **options})
        with _COMPRESSED.get(suffix, open)(path, "rt", encoding=options.pop("encoding", "utf-8")) as file:
            text = _text(file)
    except (OSError, EOFError, ValueError, LookupError, TypeError, lzma.LZMAError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    return read_delimited(text, time, **options)


def _read_arrays(path: Path, **options: Any) -> xr.Dataset:
    # A wave period in "seconds" is a number to a filter, not a duration.
    open_dataset = partial(xr.open_dataset, path, **{"decode_timedelta": False, **options})
    if options.get("chunks") is not None:
        if find_spec("dask") is None:
            raise DataError("chunks= needs Dask: pip install 'seqbayes[dask]'")
        return open_dataset()
    with open_dataset() as dataset:
        return dataset.load()


def _refuse_pickles(store: Path, group: str) -> None:
    """A Zarr array may name pickle as its codec, and unpickling runs code."""
    for folder in {store, store / group.strip("/")}:
        for pattern in (".zmetadata", "zarr.json", "*/.zarray", "*/zarr.json"):
            for metadata in folder.glob(pattern):
                unescaped = json.dumps(json.loads(metadata.read_bytes()))
                if re.search(r'"(id|name)": "(numcodecs\.)?pickle"', unescaped):
                    raise DataError("it holds pickled arrays, which can run code. Save them as numbers or text.")


def _text(file: IO[str]) -> str:
    try:
        return file.read().removeprefix("\N{BYTE ORDER MARK}")
    except UnicodeDecodeError as error:
        raise DataError(
            f"The file is not {error.encoding} text. Pass its encoding, such as encoding='cp1252' or "
            "encoding='utf-16'; export a spreadsheet as CSV."
        ) from error


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise DataError(f"{extra.title()} needs {module}: pip install 'seqbayes[{extra}]'")
