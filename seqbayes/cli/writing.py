"""Results as NetCDF, Zarr, CSV or JSON Lines."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import click
import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.cli.source import JSON_LINES, rows_of
from seqbayes.errors import DataError
from seqbayes.streams.reading.lines import Row
from seqbayes.streams.storage import replacing

TEXT = (".csv", *JSON_LINES)
_FORMULA = ("=", "+", "-", "@")


class Lines:
    """Turns rows into lines of text. The first row settles the columns of a CSV table."""

    def __init__(self, as_json: bool, shapes: dict[str, tuple[int, ...]] | None = None) -> None:
        self.as_json, self.shapes = as_json, shapes

    def __call__(self, row: Row) -> bytes:
        if self.as_json:
            return f"{json.dumps({name: _plain(value) for name, value in row.items()})}\n".encode()
        lines = []
        if self.shapes is None:
            self.shapes = {name: np.shape(value) for name, value in row.items()}
            places = ((name, list(index)) for name, shape in self.shapes.items() for index in np.ndindex(shape))
            lines.append([_as_text(name + str(index or "").replace(" ", "")) for name, index in places])
        lines.append([])
        for name, shape in self.shapes.items():
            value = row.get(name, 0.0)  # `failed` is there only when some points did
            if getattr(value, "shape", ()) != shape:
                raise DataError(f"{name!r} has changed its shape, which a CSV table cannot; write JSON Lines")
            lines[-1] += _plain(value.ravel()) if shape else [_as_text(_plain(value))]
        return b"".join(map(_csv_line, lines))


def check_output(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would destroy something else."""
    if output is None:
        return
    fault = _fault_of(output, (".nc", ".zarr", *TEXT), inputs)
    if output.is_dir() and not (output.suffix == ".zarr" and _is_store(output)):
        fault = "is a folder, and no Zarr store"
    elif output.suffix == ".zarr" and output.is_file():
        fault = "is a file, and no Zarr store"
    elif output.suffix == ".zarr" and find_spec("zarr") is None:
        fault = "needs zarr: pip install 'seqbayes[zarr]'"
    if fault:
        raise click.BadParameter(f"{output} {fault}", param_hint="--output")


def check_picture(picture: Path | None, inputs: Iterable[str | Path | None]) -> None:
    if picture is not None and (fault := _fault_of(picture, (".png", ".svg", ".pdf"), inputs)):
        raise click.BadParameter(f"{picture} {fault}", param_hint="--plot")


def draw(result: xr.Dataset | xr.DataTree, data: xr.Dataset, picture: Path) -> None:
    from matplotlib import pyplot as plt

    plt.switch_backend("agg")
    axes = result.seqbayes.plot() if isinstance(result, xr.DataTree) else result.seqbayes.plot(data=data)
    figure = np.ravel(axes)[0].figure
    with replacing(picture) as draft:
        figure.savefig(draft, dpi=120)
    plt.close(figure)


def write(result: xr.Dataset | xr.DataTree, output: Path | None) -> None:
    """To standard output as CSV, if there is no `output`. Of a posterior, a table holds the summary."""
    if output is None:
        _write_table(result, sys.stdout.buffer, as_json=False)
        return
    with replacing(output) as draft:
        if output.suffix == ".nc":
            result.to_netcdf(draft, engine="netcdf4")
        elif output.suffix == ".zarr":
            result.to_zarr(draft, consolidated=False)
        else:
            with draft.open("wb") as file:
                _write_table(result, file, as_json=output.suffix in JSON_LINES)


def _write_table(result: Any, file: IO[bytes], as_json: bool) -> None:
    data = result["summary"].to_dataset() if isinstance(result, xr.DataTree) else result
    dims = data["log_likelihood"].dims if "log_likelihood" in data else tuple(data.dims)
    data = data.assign_coords({dim: data[dim].values for dim in dims if dim not in data.coords})
    labels = [name for name in data.coords if {*data.variables[name].dims} <= {*dims} and name not in dims]
    file.writelines(map(Lines(as_json), rows_of(data, dims, [*dims, *labels, *data.data_vars])))
    file.flush()


def _fault_of(path: Path, suffixes: tuple[str, ...], inputs: Iterable[str | Path | None]) -> str | None:
    if path.suffix not in suffixes:
        return f"must end in one of {', '.join(suffixes)}"
    if path.resolve() in (Path(each).resolve() for each in inputs if each):
        return "is also an input or the checkpoint"
    return None if path.parent.is_dir() else "is in a folder that does not exist"


def _is_store(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup")) or not any(folder.iterdir())


def _plain(value: Any) -> Any:
    """As JSON has it: `None` where missing, and dates in ISO 8601."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray):
        return [_plain(each) for each in (value.tolist() if value.dtype.kind == "f" and value.ndim == 1 else value)]
    if isinstance(value, np.datetime64 | np.timedelta64):
        return (pd.Timestamp if isinstance(value, np.datetime64) else pd.Timedelta)(value).isoformat()
    if isinstance(value, np.generic):
        return _plain(value.item())
    return value if value is None or isinstance(value, int | str) else str(value)


def _csv_line(cells: list[Any]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(cells)  # which quotes a cell with either half of its \r\n
    return f"{text.getvalue()[:-2]}\n".encode()


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    runs = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if runs else cell
