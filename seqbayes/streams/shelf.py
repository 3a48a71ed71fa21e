"""Keeping a model's runner from one `run` or `smooth` for the next, since binding takes longer than a short run."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from seqbayes.filters.protocol import Filter
from seqbayes.model.model import Model
from seqbayes.model.schema import Schema
from seqbayes.streams.runner import Runner

_MOST_NUMBERS = 20_000  # in a belief; a larger runner would hold on to megabytes


@contextmanager
def borrowed_runner(
    make: Callable[..., Runner], model: Model, schema: Schema, method: Filter, seed: int
) -> Iterator[Runner]:
    """It is off the shelf while in use, so that no two threads share one, and stays off if the run fails."""
    key = _what_binding_reads(make, model, schema, method)
    runner = model.shelf.pop(key, None)
    if runner is None or not runner.model.is_current():
        runner = make(model, schema, method, seed)
    runner.seed, runner.model.schema, runner.model.row.complaint = seed, schema, ""
    yield runner
    size = max(runner.model.size, runner.model.observed)
    if key and runner.compiled and max(runner.entries, size**2) <= _MOST_NUMBERS:
        runner.forget_rows()
        model.shelf.clear()
        model.shelf[key] = runner


def _what_binding_reads(make: Any, model: Model, schema: Schema, method: Filter) -> bytes | None:
    """Besides the model's functions. A user's own method may read anything."""
    if not type(method).__module__.startswith("seqbayes."):
        return None
    inputs = {
        name: replace(column, example=None, labels=column.labels and []) for name, column in schema.inputs.items()
    }
    sizes = [schema.sizes.get(dim) for dim in model.own_dims]
    ranges: list[Any] = [(each.bounds, each.period) for each in model.variables.values()]
    with suppress(pickle.PicklingError, AttributeError, TypeError):  # a setting or a unit may be any object
        return pickle.dumps((make, method, schema.observed, inputs, sizes, ranges, schema.available))
    return None
