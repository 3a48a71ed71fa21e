"""An `ODE` as a transition: functions for where a point ends up, and for the noise that it gathers on the way."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from scipy import sparse

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import LANES, Matrix, Vector
from seqbayes.kernels.compiled.addresses import address_of
from seqbayes.kernels.random import Random
from seqbayes.kernels.roots import root_of
from seqbayes.model.declarations import ODE
from seqbayes.model.discretisation import Discretisation, Reading
from seqbayes.model.field import NO_DIFFUSION, Field
from seqbayes.model.labelled import Covariance, NamedLayout
from seqbayes.model.noise import GAUSSIAN
from seqbayes.model.part import Part
from seqbayes.model.row import DEPARTURE, INTERVAL
from seqbayes.model.scope import Scope
from seqbayes.model.space import Space
from seqbayes.model.stepper import Stepper
from seqbayes.model.subdivision import Subdivision
from seqbayes.tracing.arguments import Argument
from seqbayes.tracing.function import CONSTANT, NO_RNG, POINTWISE, TRACED, VECTORIZED, Function
from seqbayes.tracing.layout import Layout
from seqbayes.tracing.symbols import ROW, UNKNOWN

_WIDEST = {VECTORIZED: 16_384, POINTWISE: 16}  # points that share their steps; 64 for compiled rates


class Solution(Function):
    """A function whose values come from the compiled `solve` of a solver, made for each number of points."""

    def __init__(self, label: str, size: int, flow: "Flow", solver_for: Callable[[int], Any], shared: bool) -> None:
        super().__init__(label, max(flow.rates.route, TRACED), size, flow.arguments)
        self.flow, self.rates, self.shared, self.solved = flow, flow.rates, shared, True
        self.solver_for = functools.lru_cache(8)(solver_for)
        self.reads = [frozenset[int]()] * size

    def draw_with(self, draw: Callable[[Matrix, Vector, Random, Matrix], None]) -> None:
        """For callers that bring random numbers."""
        self.draw, self.no_draws = draw, NO_RNG.words

    def draw_path(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        self.draw(points, row, rng, out)

    def choose_solver(self, count: int) -> None:
        solver = self.solver_for(count)
        kind: Any = type(solver)
        self.solver, self.solve = solver._address, address_of(kind.solve, kind, Matrix, Vector, Matrix)
        self.solver_count = count

    def call_python(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        """Let the rates raise their own error about a point that failed."""
        if self.rates.route == TRACED:
            self.rates.call_python(points, row, rng, np.empty((self.rates.size, points.shape[1])))

    @property
    def affine(self) -> bool | None:
        return self.flow.affine

    def unknowns_read(self) -> list[frozenset[int]]:
        return self.reads

    def jacobian(self, unknowns: int) -> Function:
        return self.flow.jacobian(self)


Solution._numba_type_ = Function._numba_type_  # so that nothing is compiled a second time for it


class Flow:
    """Affine rates that do not read `t` are solved exactly, and any others by a `Stepper`."""

    def __init__(self, ode: ODE, layout: Layout, scope: Scope, space: Space) -> None:
        self.ode, self.layout, self.scope, self.space = ode, layout, scope, space
        self.rates = rates = scope.function("the ODE", ode.rates, layout)
        self.diffusion = diffusion = self._bind_diffusion()
        for function in (rates, diffusion):
            if function.random:
                raise ModelError(f"{function.label} draws random numbers; an ODE's noise is its diffusion=")
        self.arguments = [Argument(ROW, INTERVAL), *rates.arguments, *diffusion.arguments]
        bounded = np.isfinite([space.lower[: space.states], space.upper[: space.states]]).any()
        self.affine = False if bounded else rates.affine
        self.exact = self.affine and DEPARTURE not in rates.row_slots
        self.exact_noise = self.exact and diffusion.shared and DEPARTURE not in diffusion.row_slots
        if self.exact:
            solver = Discretisation(rates, diffusion if self.exact_noise else NO_DIFFUSION, space.size)
            self.step = Solution(
                rates.label, rates.size * (space.size + 1 + rates.size), self, lambda _: solver, True
            )

    def part(self, name: str) -> Part:
        part = Part(name, mean := self._mean(), None, self.layout, self.scope)
        if self.diffusion.size:
            covariance = self._covariance()
            part.family, part.spread, part.correlated = GAUSSIAN, covariance, True
            if not covariance.shared:
                pieces = Subdivision(part, self._covariance(rough=True), self.rates, self.diffusion, self.space)
                mean.draw_with(pieces.draw_means)
                covariance.draw_with(pieces.last_covariances)
        return part

    def jacobian(self, mean: Function) -> Function:
        """The derivatives of an affine flow."""
        label, size = f"the derivative of {mean.label}", self.space.size
        if self.exact and not self.ode.max_step:
            return self._reading(label, mean.size * size, 0)

        def differences(point: Vector, row: Vector) -> Matrix:
            reaches = abs(point) + abs(self.scope.probe.points).max(axis=1)
            reaches[reaches == 0] = 1.0
            ends = mean(point[:, None] + np.hstack([np.zeros((size, 1)), np.diag(reaches)]), row)
            return (ends[:, 1:] - ends[:, :1]) / reaches

        arguments = [Argument(UNKNOWN, 0, (size,)), Argument(ROW, 0, self.scope.probe.row.shape)]
        function = Function(label, POINTWISE, mean.size * size, arguments)
        function.layout, function.call = Layout({"derivatives": (mean.size, size)}), differences
        return function

    def _mean(self) -> Solution:
        label, size = f"the solution of {self.rates.label}", self.rates.size
        if self.exact and not self.ode.max_step:
            mean = self._reading(label, size, -1)
        else:
            mean = Solution(label, size, self, self._stepper, False)
        mean.reads = _reachable(self.rates.unknowns_read())
        return mean

    def _covariance(self, rough: bool = False) -> Solution:
        label, states = self.diffusion.label, self.rates.size
        if self.exact_noise:
            return self._reading(label, states**2, states * (self.space.size + 1))
        shared = bool(self.affine and self.diffusion.shared)
        covariance = Solution(
            label, states**2, self, lambda count: self._stepper(count, True, shared, rough), shared
        )
        covariance.reads = [frozenset().union(*self.diffusion.unknowns_read())] * states**2
        return covariance

    def _reading(self, label: str, size: int, start: int) -> Solution:
        reading = Reading(self.step, start)
        return Solution(label, size, self, lambda _: reading, start >= 0)

    def _stepper(self, count: int, diffuses: bool = False, anywhere: bool = False, rough: bool = False) -> Stepper:
        widest = _WIDEST.get(self.rates.route, 64)
        if diffuses:  # each point then carries a matrix, and a block should stay in the cache
            widest = min(widest, 2 * LANES * max(24 * widest // self.rates.size**2, 1))
        blocks = math.ceil(count / widest)
        diffusion, probe = self.diffusion if diffuses else NO_DIFFUSION, self.scope.probe
        field = Field(self.rates, diffusion, self.space, probe, math.ceil(count / blocks) if count else 1)
        field.anywhere = anywhere
        with contextlib.suppress(ModelError):  # a real point will say so, if it fails too
            rates = np.nan_to_num(abs(self.rates(*probe)), posinf=0).max(axis=1)
            field.usual_rates = np.where(field.usual_sizes > 0, 0, rates)
            field.resting = np.flatnonzero(field.usual_sizes + rates == 0)
        return Stepper(field, None if diffuses else self.ode.max_step, rough)

    def _bind_diffusion(self) -> Function:
        owner, given, size = "the diffusion of the ODE", self.ode.diffusion, self.layout.size
        if given is None:
            return NO_DIFFUSION
        try:
            full = size > 1 and np.shape(self.scope.example(owner, given))[:2] == (size, size)
        except ValueError:  # one entry for each variable, of several shapes
            full = False
        layout = Covariance("diffusion", self.layout) if full else NamedLayout(self.layout.shapes, broadcast=True)
        diffusion = self.scope.function(owner, given, layout)
        if diffusion.route != CONSTANT:
            return diffusion
        matrix = diffusion.value.reshape(size, size) if full else diffusion.value[:, 0]
        if root_of(matrix) is None if full else not ((matrix >= 0) & (matrix < np.inf)).all():
            raise ModelError(f"{owner} is not symmetric and positive semidefinite:\n{matrix}")
        return diffusion if matrix.any() else NO_DIFFUSION


def _reachable(reads: list[frozenset[int]]) -> list[frozenset[int]]:
    """For each state, the unknowns that bear on it in time: its own start, and whatever its rate leads back to."""
    links = np.array([(state, slot) for state, read in enumerate(reads) for slot in (state, *read)]).T
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(links.max() + 1,) * 2)
    # Unknowns that all bear on each other share one set, or a large ring would take a square of memory.
    groups = sparse.csgraph.connected_components(graph, connection="strong")[1].tolist()
    slots: dict[int, set[int]] = defaultdict(set)
    sources: dict[int, set[int]] = defaultdict(set)
    for state, slot in links.T.tolist():
        slots[groups[slot]].add(slot)
        sources[groups[state]] |= {groups[slot]} - {groups[state]}
    reached: dict[int, frozenset[int]] = {}
    for group in TopologicalSorter(sources).static_order():
        reached[group] = frozenset(slots[group]).union(*(reached[source] for source in sources[group]))
    return [reached[group] for group in groups[: len(reads)]]
