"""A stream's method, bound to what is known of its data, and the reservations that it has."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from seqbayes.errors import ModelError, SeqbayesError, warn
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.model.model import Model
from seqbayes.streams.live.single import SingleRow
from seqbayes.streams.live.variables import Variables
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import what_to_keep
from seqbayes.streams.runner import Runner
from seqbayes.streams.smoother import Smoother
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import Timeline


class Engine:
    """It holds nothing that a result depends on, so a new one may take over at any row."""

    def __init__(
        self, model: Model, method: Filter, seed: int, keep: Any, variables: Variables, timeline: Timeline
    ) -> None:
        self.variables, self.timeline = variables, timeline.at(timeline.ticks[:1])
        self.runner = bind(model, variables, method, seed)
        self.keep = what_to_keep(keep, self.runner.model.size)
        self._smoother: Smoother | None = None

    @cached_property
    def single(self) -> SingleRow:
        return SingleRow(self.runner, self.variables, self.timeline, self.keep)

    def smoother(self, lag: int) -> Smoother:
        if self._smoother is None:
            runner = self.runner
            self._smoother = Smoother(runner.model.declared, runner.model.schema, runner.method, runner.seed, lag)
        return self._smoother

    def table_of(self, observations: Observations) -> Table:
        variables, theirs, table = self.variables, observations.schema, observations.table
        y = variables.recoded(table.y, theirs.observed, variables.schema.observed)
        inputs = variables.recoded(table.inputs, theirs.inputs, variables.schema.inputs)
        return Table(observations.timeline, y, inputs, variables.events(observations.model))

    def reservations(self, table: Table, out: Report, health: dict[str, Any]) -> dict[str, Any]:
        """Reasons to distrust these rows, each with those that it concerns."""
        reservations = self.runner.method.reservations(health)
        if table.inputs.size:
            reservations["observed values count as missing, because an input of their sensor is"] = table.ignored
        if complaint := self.runner.model.row.complaint:
            reservations[f"some points failed and were set aside (see `failed`): {complaint}"] = out.failures
        return reservations


def bind(model: Model, variables: Variables, method: Filter, seed: int) -> Runner:
    try:
        return Runner(model, variables.schema, method, seed)
    except ModelError as error:
        if variables.schema.guessed:
            names = ", ".join(map(repr, variables.schema.guessed))
            error.args = (f"{error} (no row has yet shown what {names} is like, so it was taken for a number)",)
        raise


def voice(reservations: dict[str, Any], voiced: set[str], locate: Callable[[int], str]) -> None:
    """Warn once of each kind, since a stream may run for months."""
    for reservation, rows in reservations.items():
        if np.count_nonzero(rows) and (kind := reservation.partition(":")[0]) not in voiced:
            warn(f"{reservation}: first at {locate(int(np.flatnonzero(rows)[0]))}; this is not said again")
            voiced.add(kind)


def place(error: BaseException, where: str) -> None:
    """Make an error say at which row it arose."""
    if isinstance(error, SeqbayesError):
        error.args = (f"at {where}: {error}",)
    else:
        error.add_note(f"seqbayes was at {where}")
