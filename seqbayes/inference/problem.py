"""A model without transition noise and all its data, as one static problem."""

import copy
import functools
from typing import NamedTuple

import numpy as np

from seqbayes.errors import DataError, ModelError, SeqbayesError, warn
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.inference.trajectories import Paths, Record, Trajectories, TrajectorySteps
from seqbayes.kernels.compiled import Flags, Indices, Matrices, Matrix, Vector
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.model import Model
from seqbayes.streams.loop import rows_before_start
from seqbayes.streams.observations import Observations
from seqbayes.streams.runner import Runner
from seqbayes.streams.timeline import CONTINUOUS, Pace

_BLOCK = 2**21  # numbers mapped to their own units at once, since that takes several copies of them


class Series(NamedTuple):
    """One series in which something is observed."""

    number: int  # its place among all the series
    pace: Pace
    rows: Indices
    seen: Indices  # the rows with an observation
    y: Matrix  # for each of those, NaN where missing
    opening: Vector  # the row's values where the prior holds


class StaticProblem:
    """The unknowns are the parameters and the starting state, on the scale where their prior is N(0, I).

    Points are columns. For one series they have `size` rows, since a known start takes none. For all the series
    at once they have `joint_size`: each series' own start, and then the parameters, which all share.
    A point at which the model fails has no likelihood, and raises no error.
    """

    def __init__(self, observations: Observations, verb: str, model: Model | None = None) -> None:
        """`verb` is for messages; `model` may stand in for the one that read the data."""
        self.observations = observations
        self._runner = Runner(model or observations.model, observations.schema, Trajectories(), 0)
        self.model = bound = self._runner.model
        _require_static(bound, verb)
        self._steps = functools.lru_cache(maxsize=3)(functools.partial(TrajectorySteps, bound))
        self._out = Report(bound, 0, (), ())
        self._out.log_likelihoods, self._out.failures = np.zeros((2, observations.rows))
        self._out.means = self._out.sds = np.empty((observations.rows, 0))
        self._out.rejections = np.zeros(observations.rows, bool)

        self.free = _free_slots(bound)
        self.size, self._starts = len(self.free), int(np.count_nonzero(self.free < bound.space.states))
        if not self.size:
            raise ModelError(f"{verb} has nothing to estimate: give a parameter or a start a distribution")
        every = (self._read(number, *each) for number, each in enumerate(observations.each_series()))
        self.series = [series for series in every if len(series.seen)]
        if ignored := observations.table.ignored.sum():
            warn(f"{ignored} observed values count as missing, because an input of their sensor is missing")
        if not self.series:
            raise DataError(
                f"{verb} needs data, but every value of {', '.join(bound.declared.observed)} is missing"
            )
        self.joint_size = self.size + self._starts * (len(self.series) - 1)
        self.complaint = ""  # about the latest point that failed

    def natural(self, normal: Matrix, series: Series, overwrite: bool = False) -> Matrix:
        """One series' points in their own units, with a row for each of the model's unknowns."""
        if normal.shape[1] > (width := max(_BLOCK // self.model.size, 1)):
            in_place = overwrite and self.size == self.model.size
            points = normal if in_place else np.empty((self.model.size, normal.shape[1]))
            for first in range(0, normal.shape[1], width):
                points[:, first : first + width] = self.natural(normal[:, first : first + width], series)
            return points
        if self.size < self.model.size:
            normal, free = np.zeros((self.model.size, normal.shape[1])), normal
            normal[self.free] = free
        self.model.row.values[:] = series.opening
        with np.errstate(all="ignore"):
            return self.model.prior.from_normal(normal)

    def log_likelihood(self, normal: Matrix, series: Series) -> Vector:
        """The exact log p(one series' data | point)."""
        return self._follow(self.natural(normal, series), series, None)

    def joint_natural(self, normal: Matrix) -> Matrices:
        """All the series × unknowns × points; NaN for the start of a series with nothing observed."""
        points = np.full((self.observations.series_count, self.model.size, normal.shape[1]), np.nan)
        for place, series in enumerate(self.series):
            points[series.number] = self.natural(self._own(normal, place), series)
        states = self.model.space.states
        points[:, states:] = points[self.series[0].number, states:]
        return points

    def joint_log_likelihood(self, normal: Matrix) -> Vector:
        """The exact log p(all the data | point)."""
        each = (self.log_likelihood(self._own(normal, place), series) for place, series in enumerate(self.series))
        return functools.reduce(np.add, each)

    def record(
        self, normal: Matrix, series: Series, weights: Vector, told: Matrices | None = None, overwrite: bool = False
    ) -> tuple[Record, Flags]:
        """The sensors' outputs and noise over one series' `seen` rows, and which points failed."""
        record = Record(self.model, len(series.seen), weights, told)
        return record, self._follow(self.natural(normal, series, overwrite), series, record) == -np.inf

    def rng(self, series: Series, seed: int) -> Random:
        """The generator that a random filter would get for this series, keyed by its labels."""
        runner, observations = copy.copy(self._runner), self.observations
        runner.method, runner.seed = Filter(), seed
        return runner.new_track(observations.table, series.pace, observations.labels(series.rows[0]).values()).rng

    def name(self, series: Series) -> str:
        """What starts a message about one series among several."""
        labels = self.observations.labels(series.rows[0]) if self.observations.series_count > 1 else {}
        return "".join(f"{name} {label}: " for name, label in labels.items())

    def _own(self, normal: Matrix, place: int) -> Matrix:
        starts = self._starts
        return np.vstack([normal[place * starts : (place + 1) * starts], normal[len(self.series) * starts :]])

    def _follow(self, points: Matrix, series: Series, record: Record | None) -> Vector:
        runner, table, steps = self._runner, self.observations.table, self._steps(points.shape[1])
        idle, steps.paths, steps.recording = (steps.paths, steps.record), Paths(points), record is not None
        steps.record = record or steps.record
        runner.steps, runner.spare = steps, None
        track = runner.new_track(table, series.pace, ())
        try:
            with np.errstate(all="ignore"):
                runner.advance(track, table, series.rows, self._out, lambda _: None)
        except SeqbayesError as error:
            error.args = (f"at {self.observations.locate(self._out.index)}: {error}",)
            raise
        finally:
            steps.paths, steps.record = idle
            runner.spare = None
        totals = np.where(np.isnan(track.belief.totals), -np.inf, track.belief.totals)
        for sampler in (*steps.sensors, steps.transition):
            self.complaint = vars(sampler).pop("complaint", self.complaint)
        return totals

    def _read(self, number: int, positions: Indices, rows: Indices) -> Series:
        runner, model, table = self._runner, self.model, self.observations.table
        seen = {row: model.row.y.copy() for row in rows.tolist() if table.load(row, model)}
        pace = self.observations.timeline.pace(positions)
        if seen:
            rows = rows[rows <= max(seen)]  # a failure after the last observation is none
        if seen and model.prior.dependent:
            track, first = runner.new_track(table, pace, ()), 0
            if pace.kind == CONTINUOUS and table.timeline.start is None:
                first = rows_before_start(track.clock, model, table, rows, self._out)
            runner.begin(track, table, rows[first], self._out)
        return Series(number, pace, rows, np.array([*seen]), np.array([*seen.values()]), model.row.values.copy())


def has_transition_noise(model: BoundModel) -> bool:
    return bool(model.transition.noisy.any())


def _require_static(model: BoundModel, verb: str) -> None:
    if has_transition_noise(model):
        raise ModelError(
            f"{verb} needs a transition without noise, so that the start and the parameters decide the whole path; "
            "use sb.smooth for the states, or sb.fit or sb.sample with a method for the parameters"
        )
    for sensor in (sensor for sensor in model.sensors if len(sensor.gates)):
        raise ModelError(
            f"{verb} takes all the data at once, so {sensor.name} can have no gate=; "
            "sb.StudentT noise resists outliers"
        )


def _free_slots(model: BoundModel) -> Indices:
    """The unknowns whose prior has any width."""
    free = np.ones(model.size, bool)
    for unknown in (unknown for unknown in model.space.unknowns if unknown.prior.normal):
        function = model.prior.dependent.get(unknown.name)
        # Of a prior that only calls can show, the one example proves nothing.
        if not unknown.prior.correlated and (function is None or function.outputs is not None):
            free[unknown.slots] = unknown.prior.arguments["scale"][:, 0] != 0
    return np.flatnonzero(free)
