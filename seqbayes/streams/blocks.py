"""What Dask's workers do: survey one block of the data, or filter it from where the block before left off."""

import sys
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import xarray as xr

from seqbayes.errors import SeqbayesWarning
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.model.bound import BoundModel
from seqbayes.model.model import Model
from seqbayes.model.schema import Schema
from seqbayes.streams.fleet import filter_legs
from seqbayes.streams.legs import in_use, plan
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import fields, on_grid
from seqbayes.streams.runner import Runner, Track, count_points
from seqbayes.streams.timeline import Pace


@dataclass(frozen=True)
class Job:
    """What all the blocks of a run share."""

    make_runner: Callable[..., Runner]
    model: Model
    method: Filter
    dim: str | None
    series: str | None
    seed: int
    keep: tuple[str, ...]
    schema: Schema
    paces: list[Pace]  # of each group of rows, from the whole time axis
    lone: bool
    threads: bool  # whether Dask has no other series to occupy the cores with

    def report(self, model: BoundModel, rows: int) -> Report:
        """A report with room for members even if no series fills it, since every block must have one shape."""
        out = Report(model, rows, self.keep, self.method.health)
        if "members" in self.keep:
            points = count_points(self.method)
            out.members, out.weights = np.full((rows, model.size, points), np.nan), np.full((rows, points), np.nan)
        return out


@dataclass(frozen=True)
class Block:
    """Some cells over some times."""

    frame: xr.Dataset  # its coordinates, and the variables that were in memory
    lazy: dict[str, tuple[tuple[Hashable, ...], dict[Any, Any]]]  # the others' dimensions and attributes
    groups: Any  # the numbers that its groups of rows have on the whole time axis
    last: bool

    def read(self, job: Job, arrays: list[Any], earlier: Schema) -> Observations:
        described = zip(self.lazy.items(), arrays, strict=True)
        data = self.frame.assign({name: (dims, values, attrs) for (name, (dims, attrs)), values in described})
        return Observations(job.model, data, job.dim, job.series, earlier)


@dataclass
class Carry:
    """What passes from one block to the next in time."""

    schema: Schema
    tracks: dict[int, Track] = field(default_factory=dict)
    voiced: set[str] = field(default_factory=set)


def survey(job: Job, block: Block, arrays: list[Any], earlier: Any) -> Any:
    """By cell and group, the series in use in this block or an earlier one."""
    here = in_use(block.read(job, arrays, job.schema), job.lone)
    used = np.zeros((len(here), len(job.paces)), bool) if earlier is None else earlier.copy()
    used[:, block.groups] |= here
    return used


def filter_block(
    job: Job, block: Block, arrays: list[Any], used: Any, earlier: bytes | None, turn: None
) -> dict[Hashable, Any]:
    """The result's arrays by name, and under `None` the carry. `turn` is only waited for.

    The carry travels as bytes, which nothing can change: Dask runs a task again when it loses a worker.
    """
    carry = Carry(job.schema) if earlier is None else cloudpickle.loads(earlier)
    observations = block.read(job, arrays, carry.schema)
    runner = job.make_runner(job.model, observations.schema, job.method, job.seed)
    out = job.report(runner.model, observations.rows)

    used = in_use(observations, job.lone) if used is None else used[:, block.groups]
    numbers = (np.arange(len(used))[:, None] * len(job.paces) + block.groups).ravel()
    legs = plan(observations, [job.paces[group] for group in block.groups], used, job.lone)
    legs = replace(legs, series=numbers[legs.series])
    tracks = None if earlier is None and block.last else carry.tracks
    reservations = filter_legs(runner, observations, legs, out, False, tracks, job.threads)

    for kind in sorted(reservations.keys() - carry.voiced):
        # On a cluster, only its own `warn` reaches the user.
        message = (
            reservations[kind].replace(" (see `failed`)", "") + " (counted in one chunk; later ones may have more)"
        )
        sys.modules.get("distributed", warnings).warn(message, SeqbayesWarning)
    carry.schema, carry.voiced = observations.schema, carry.voiced | reservations.keys()
    variables = on_grid(fields(runner.model, out, job.keep), observations)
    arrays_by_name = {name: variable.data for name, variable in variables.items()}
    return {**arrays_by_name, None: None if block.last else cloudpickle.dumps(carry)}


def carry_of(filtered: dict[Hashable, Any], *_: Any) -> bytes:
    return filtered[None]
