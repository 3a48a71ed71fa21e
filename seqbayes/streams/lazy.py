"""A run as a Dask graph: blocks of series side by side, each carried in order along its time chunks."""

import math
import operator
import uuid
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from seqbayes.errors import ModelError
from seqbayes.filters.protocol import Filter
from seqbayes.model.model import Model
from seqbayes.model.schema import Schema
from seqbayes.streams.arrangement import Arrangement, chunked_names
from seqbayes.streams.blocks import Block, Job, carry_of, filter_block, survey
from seqbayes.streams.legs import paces_of
from seqbayes.streams.limits import require_room
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import Field, check_names, fields, provenance, what_to_keep, with_coordinates
from seqbayes.streams.runner import Runner, count_points
from seqbayes.streams.task_graph import Sources, add_turn
from seqbayes.streams.timeline import CONTINUOUS

Chunks = dict[Hashable, tuple[int, ...]]  # along each dimension of the grid
Place = tuple[int, ...]  # of a block, along those


def run_lazily(
    make_runner: Callable[..., Runner],
    model: Model,
    data: xr.Dataset,
    method: Filter,
    series: str | None,
    dim: str | None,
    seed: int,
    keep: Collection[str] | None,
) -> xr.Dataset:
    if series in data.variables:
        data = _loaded(data, [series])
    rows = Arrangement(model, data, dim, series)
    chunks = _chunks(rows)
    source = _source(rows, chunks)
    paces = paces_of(rows)

    def bind(read_inputs: bool) -> tuple[Schema, Runner]:
        schema = _schema(rows, source, read_inputs)
        largest = {each: max(sizes) for each, sizes in chunks.items()}
        length = largest.pop(rows.dim, 1)
        cells = math.prod(largest.values())
        require_room(model, schema, method, cells * length, keep, cells * len(paces) if length < rows.length else 1)
        return schema, make_runner(model, schema, method, seed)

    try:
        schema, runner = bind(read_inputs=False)
    except ModelError:  # binding tries each function out, and some accept only true inputs, such as a table's keys
        schema, runner = bind(read_inputs=True)
    keep = what_to_keep(keep, runner.model.size)
    if "members" in keep and not count_points(method):
        raise ModelError("keep='members' needs a method that has members, such as ParticleFilter")
    one_column = all(len(sizes) == 1 for each, sizes in chunks.items() if each != rows.dim)
    job = Job(
        make_runner, model, method, dim, series, seed, keep, schema, paces, rows.series_count == 1, one_column
    )
    examples = list(fields(runner.model, job.report(runner.model, 1), keep))
    check_names(iter(examples), [*rows.grid, series])

    name = f"filter-{uuid.uuid4().hex}"
    graph = _graph(name, job, examples, rows, source, chunks)
    variables: dict[Hashable, xr.Variable] = {
        field.name: _gather(graph, name, field, rows, chunks) for field in examples
    }
    return with_coordinates(variables, runner.model, rows, provenance(method, runner.model, seed))


def _loaded(data: xr.Dataset, names: Collection[Any]) -> xr.Dataset:
    data = data.copy()
    for name in names:
        data.variables[name].load()
    return data


def _chunks(rows: Arrangement) -> Chunks:
    """Along each dimension, those of the first variable that has any."""
    found = [rows.variables[name].chunksizes for name in chunked_names(rows.model, rows.data)]
    return {
        dim: tuple(filter(None, next((each[dim] for each in found if dim in each), (size,))))
        for dim, size in rows.grid.items()
    }


def _source(rows: Arrangement, chunks: Chunks) -> xr.Dataset:
    """What the blocks read: the model's variables in equal chunks, and the labels of rows and series in memory."""
    across = set(rows.grid) - {rows.dim}
    dims = {name: set(rows.variables[name].dims) for name in rows.data.coords}
    labels = [name for name, own in dims.items() if own <= across or own <= rows.own - {rows.dim}]
    wanted = {*rows.model.observed, *rows.model.input_names, *labels, *rows.data.xindexes, rows.series, rows.dim}
    source = _loaded(rows.data.drop_vars([name for name in rows.variables if name not in wanted]), labels)
    # A position names its series and seeds it, so it must be the one in the whole.
    source = source.assign_coords({dim: np.arange(size) for dim, size in rows.grid.items() if dim not in source})
    for name in chunked_names(rows.model, source):
        variable = source.variables[name]
        variable.data = variable.data.rechunk(tuple(chunks.get(dim, -1) for dim in variable.dims))
    return source


def _schema(rows: Arrangement, source: xr.Dataset, read_inputs: bool) -> Schema:
    """From a made-up row, in which ones stand in for the numbers that Dask holds."""
    model, sample = rows.model, source.isel(dict.fromkeys(rows.grid, slice(1))).copy()
    for name in (name for name in (*model.observed, *model.input_names) if name in source):
        whole, variable = source.variables[name], sample.variables[name]
        stands_in = whole.chunks is not None and whole.dtype.kind in "fiub" and not read_inputs
        if name in model.observed or stands_in:
            variable.data = np.ones(variable.shape, variable.dtype)
        elif name not in source.xindexes:
            variable.data = _first_given(whole, rows.grid).reshape(variable.shape)
    schema = Observations(model, sample, rows.dim, rows.series).schema
    return replace(schema, sizes=rows.sizes, available=tuple(rows.variables.keys() - set(model.observed)))


def _first_given(variable: xr.Variable, grid: Collection[Hashable]) -> Any:
    """An input's first value that is not missing, for each of its components, from as few chunks as possible."""
    own = [dim for dim in variable.dims if dim not in grid]
    values, size = variable.transpose(..., *own).data, math.prod(variable.sizes[dim] for dim in own)
    found = np.empty((0, size), values.dtype)
    for block in values.blocks.ravel() if variable.chunks else [values]:
        found = np.vstack([found, np.asarray(block).reshape(-1, size)])
        found = found[pd.isna(found).argmin(axis=0), np.arange(size)][None]
        if not pd.isna(found).any():
            break
    return found


def _blocks(rows: Arrangement, source: xr.Dataset, chunks: Chunks) -> Iterator[tuple[Place, Block]]:
    lazy = {name: (source[name].dims, source[name].attrs) for name in chunked_names(rows.model, source)}
    frame = source.drop_vars(lazy)
    slices = [[slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])] for sizes in chunks.values()]
    for place in np.ndindex(*map(len, slices)):
        part = {dim: each[at] for dim, each, at in zip(chunks, slices, place, strict=True)}
        times = part.get(rows.dim, slice(0, 1))
        yield place, Block(frame.isel(part), lazy, pd.unique(rows.codes[times]), times.stop == rows.length)


def _graph(
    name: str, job: Job, examples: list[Field], rows: Arrangement, source: xr.Dataset, chunks: Chunks
) -> dict[Any, Any]:
    arrays = [source.variables[each] for each in chunked_names(job.model, source)]
    blocks = dict(_blocks(rows, source, chunks))

    def keys(place: Place) -> list[Any]:
        at = dict(zip(chunks, place, strict=True))
        return [(array.data.name, *(at.get(dim, 0) for dim in array.dims)) for array in arrays]

    sources = Sources([array.data for array in arrays], {place: keys(place) for place in blocks})
    graph = {**sources.shared, f"job-{name}": DataNode(f"job-{name}", job)}
    # Whether a series has anything at all decides what its first rows report, so a first pass looks ahead.
    length = len(chunks.get(rows.dim, (1,)))
    surveys = length > 1 and (not job.lone or job.paces[0].kind == CONTINUOUS)

    for place, block in blocks.items():
        column, step = (place[:-1], place[-1]) if rows.dim is not None else (place, 0)
        given = TaskRef(f"job-{name}"), DataNode(None, block), List(*map(TaskRef, keys(place)))
        used, carry = (
            TaskRef((f"{kind}-{name}", *column, step - 1)) if step else None for kind in ("survey", "carry")
        )
        if surveys:
            key = f"survey-{name}", *place
            graph[key] = sources.within(Task(key, survey, *given, used), place)
        used = TaskRef((f"survey-{name}", *column, length - 1)) if surveys else None
        turn = add_turn(graph, name, place) if length > 1 else None
        graph[name, *place] = sources.within(Task((name, *place), filter_block, *given, used, carry, turn), place)
        picks = {_pick_key(name, field, place, rows): field.name for field in examples}
        graph |= {key: Task(key, operator.getitem, TaskRef((name, *place)), field) for key, field in picks.items()}
        if not block.last:  # it waits for the picks, or a busy scheduler would leave them, and the block, till last
            key = f"carry-{name}", *place
            graph[key] = Task(key, carry_of, TaskRef((name, *place)), *map(TaskRef, picks))
    return graph


def _pick_key(name: str, field: Field, place: Place, rows: Arrangement) -> tuple[Any, ...]:
    """That of one block of one variable of the result."""
    at = dict(zip(rows.grid, place, strict=True))
    return f"{field.name}-{name}", *(at[dim] for dim in rows.order), *[0] * len(field.dims)


def _gather(graph: dict[Any, Any], name: str, field: Field, rows: Arrangement, chunks: Chunks) -> xr.Variable:
    """One variable of the result, of which `field` has an example row, from all the blocks."""
    own, row = f"{field.name}-{name}", field.values[0]
    keys = (_pick_key(name, field, place, rows) for place in np.ndindex(*map(len, chunks.values())))
    layers = HighLevelGraph({name: graph, own: {key: graph[key] for key in keys}}, {name: set(), own: {name}})
    sizes = *(chunks[dim] for dim in rows.order), *((size,) for size in row.shape)
    attrs = {"units": field.units} if field.units else None
    return xr.Variable((*rows.order, *field.dims), da.Array(layers, own, sizes, row.dtype), attrs)
