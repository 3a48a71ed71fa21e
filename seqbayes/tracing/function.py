"""A user's function, evaluated at many points by the fastest route that keeps its meaning."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import is_jitted

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.kernels.blas import blas_as_found
from seqbayes.kernels.compiled import Indices, Matrix, Struct, Vector, Words, compiled, interpreted
from seqbayes.kernels.compiled.addresses import address_of, call_compiled
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import fill
from seqbayes.tracing import analysis, calculus
from seqbayes.tracing.arguments import RNG, Argument
from seqbayes.tracing.by_row import RowTapes
from seqbayes.tracing.layout import Layout, Misshapen
from seqbayes.tracing.namespace import accepting_symbols, draws_random_numbers
from seqbayes.tracing.native import Native, with_python_errors
from seqbayes.tracing.symbols import ROW, UNKNOWN, Graph, Symbol, Untraceable, name_of
from seqbayes.tracing.tape import Tape
from seqbayes.tracing.vectorized import Vectorized
from seqbayes.tracing.watch import Watch

ROUTES = ("constant", "traced", "njit", "vectorized", "point by point")
CONSTANT, TRACED, NJIT, VECTORIZED, POINTWISE = range(len(ROUTES))

NO_RNG = Random(np.random.SeedSequence(0))  # for calls that draw nothing
_LARGEST_ENSEMBLE = 2_000
_NO_TAPE, _NO_NATIVE = Tape([]), Native.__new__(Native)


class Probe(NamedTuple):
    """Plausible arguments, on which a faster route is checked against plain calls."""

    points: Matrix
    row: Vector


class Function(Struct):
    """Maps `points` (unknowns × count) and a row's values to `out` (size × count).

    Made by `constant`, `traced` or `of`.
    """

    route: int
    size: int
    shared: bool  # the same for all points, and so held in `value`
    value: Matrix  # size × 1
    watch: Watch  # settled while `value` and the tape hold what follows from the row
    version: int  # counts the changes of `value`
    tape: Tape
    play_at: int  # the address of `Tape.play`, which is so compiled once for all its callers
    native: Native
    row_slots: Indices
    solved: bool  # whether its values come from a solver, which compiled code knows only by address
    solver: int
    solve: int
    solver_count: int  # the number of points that the solver is for
    no_draws: Words  # if not empty, any generator but the one with these words goes to `draw_path` instead
    rates: Any = None  # the function that the solver integrates
    row_tapes: Any = None  # for one that may be traceable within a row
    record: Any = None  # equal for two traces only if they did the same arithmetic
    label: str
    random: bool
    outputs: list[Any] | None  # symbols, if it was traced
    matrix: Any = None  # its derivatives, if it was declared linear and is too large to trace
    arguments: list[Argument]
    layout: Layout
    call: Callable[..., Any]

    def __init__(self, label: str, route: int, size: int, arguments: list[Argument]) -> None:
        self.label, self.route, self.size, self.arguments = label, route, size, arguments
        self.tape, self.native, self.outputs, self.random = _NO_TAPE, _NO_NATIVE, None, False
        self.no_draws = NO_RNG.words[:0]
        self.row_slots = np.array([slot for each in arguments if each.source == ROW for slot in each.slots])
        self.watch, self.value = Watch(self.row_slots), np.empty((size, 1))

    @classmethod
    def constant(cls, label: str, value: Any) -> "Function":
        self = cls(label, CONSTANT, np.size(value), [])
        self.value, self.shared, self.version = np.array(value).reshape(-1, 1), True, 1
        self.watch.settled = True
        return self

    @classmethod
    def traced(cls, label: str, outputs: list[Any], arguments: list[Argument]) -> "Function":
        if not any(type(output) is Symbol for output in outputs):
            return cls.constant(label, outputs)
        self = cls(label, TRACED, len(outputs), arguments)
        self.outputs, self.tape = outputs, Tape(outputs)
        self.play_at = address_of(Tape.play, Tape, Matrix, Vector, bool, Matrix)
        self.shared = not any(map(analysis.varies, outputs))
        return self

    @classmethod
    def of(cls, label: str, function: Any, arguments: list[Argument], layout: Layout, probe: Probe) -> "Function":
        """`function` takes the `arguments` in order, and returns what `layout` describes."""
        together = isinstance(function, Vectorized)
        self = cls(label, VECTORIZED if together else POINTWISE, layout.size, arguments)
        self.layout, self.call = layout, with_python_errors(function) if is_jitted(function) else function
        self.random = any(each.source == RNG for each in arguments) or draws_random_numbers(function)
        self.shared = not self.random and not any(each.source == UNKNOWN for each in arguments)
        with np.errstate(all="ignore"):
            if together:
                self._check_points_are_independent(probe)
                return self
            # Whatever goes wrong here happens again in a plain call, which can say when and where.
            with contextlib.suppress(Untraceable, Exception):
                return self._trace(function, layout, probe)
            if is_jitted(function):
                with contextlib.suppress(Exception):
                    example = function(*(next(iter(each.for_each(*probe, NO_RNG, 1))) for each in arguments))
                    self.native, self.route = Native(function, arguments, layout, example), NJIT
        if self.route == POINTWISE and len(self.row_slots) and not (self.shared or self.random):
            self.row_tapes = RowTapes(
                lambda fixed: cls(label, POINTWISE, layout.size, fixed)._trace(function, layout, probe),
                arguments,
                self.row_slots,
                probe.row,
            )
        return self

    def __call__(self, points: Matrix, row: Vector, rng: Random = NO_RNG) -> Matrix:
        out = np.empty((self.size, points.shape[1]))
        self.evaluate(np.ascontiguousarray(points, float), row, rng, out)
        return out

    @property
    def affine(self) -> bool | None:
        """`None` where only calls could tell."""
        if self.shared or self.matrix is not None:
            return True
        return None if self.outputs is None else analysis.is_affine(self.outputs)

    def unknowns_read(self) -> list[frozenset[int]]:
        """For each output, the unknowns that it may depend on."""
        if self.outputs is not None:
            return analysis.unknowns_read(self.outputs)
        taken = (each.slots for each in self.arguments if each.source == UNKNOWN)
        return [frozenset().union(*taken)] * self.size

    def jacobian(self, unknowns: int) -> "Function":
        """The exact derivatives of a traced or shared function, size × unknowns, flattened."""
        if self.matrix is not None:
            return Function.constant(
                self.label, np.pad(self.matrix, [(0, 0), (0, unknowns - self.matrix.shape[1])])
            )
        derivatives = calculus.jacobian(self.outputs or [0.0] * self.size, unknowns)
        return Function.traced(f"the derivative of {self.label}", derivatives, self.arguments)

    def differential(self, unknowns: int) -> "Function | None":
        """The exact derivative along a direction, which follows the unknowns in each point; `None` if unknown."""
        if self.outputs is None or not calculus.is_differentiable(self.outputs):
            return None
        changes = calculus.differential(self.outputs, unknowns)
        return Function.traced(f"the derivative of {self.label}", changes, self.arguments)

    @compiled
    def evaluate(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        """Fill `out`, which for a shared function may be its own `value`."""
        new_row = self.watch.notices(row)
        if new_row or not self.shared:
            self.watch.settled = False  # in case it raises
            target = self.value if self.shared else out
            if len(self.no_draws) and rng.words is not self.no_draws:
                self.draw_path(points, row, rng, target)
            elif self.solved:
                if self.solver_count != target.shape[1] or not self.solver:
                    self.choose_solver(target.shape[1])
                call_compiled(self.solve, (self.solver, points, row, target))
            elif self.route == TRACED:
                call_compiled(self.play_at, (self.tape, points, row, new_row, target))
            elif self.route != NJIT or not self.native.play(points, row, target):
                self.call_python(points, row, rng, target)
            self.watch.settled, self.version = True, self.version + 1
        if self.shared and out is not self.value:
            for k in range(self.size):
                fill(out[k], self.value[k, 0])

    @interpreted
    def choose_solver(self, count: int) -> None:
        raise NotImplementedError

    @interpreted
    def draw_path(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        raise NotImplementedError

    @interpreted
    def call_python(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        count = out.shape[1]
        if self.row_tapes is not None and self.row_tapes.play(points, row, rng, out):
            return
        if points.shape[1] != count:
            points = points[:, :count]
        try:
            with blas_as_found():
                out[:] = self._values(points, row, rng, count)
        except Misshapen as error:
            raise ModelError(f"{self.label} returned {error}") from None
        except SeqbayesError:
            raise
        except Exception as error:
            advice = "; an unknown is a float, so index with int(...)" * ("valid indices" in str(error))
            if self.route == VECTORIZED and isinstance(error, ValueError):
                advice = f"; it is vectorized, so each unknown has a last axis of {count} points"
            texts = [each for each in self.arguments if each.labels and not each.shape]
            if texts and isinstance(error, TypeError):
                advice = f"; the data give it {str(texts[0].in_row(row))!r}, which is no number"
            raise ModelError(f"{self.label} raised {type(error).__name__}: {error}{advice}") from error

    def _values(self, points: Matrix, row: Vector, rng: Random, count: int) -> Matrix:
        if self.route == VECTORIZED:
            result = self.call(*[each.for_all(points, row, rng) for each in self.arguments])
            return self.layout.flatten(result, () if self.shared else (count,)).reshape(self.size, -1)
        columns = [each.for_each(points, row, rng, count) for each in self.arguments]
        results = map(self.call, *columns) if columns else (self.call() for _ in range(count))
        # A function may fill and return the same array every time.
        return self.layout.stack([r if type(r) is tuple else copy.copy(r) for r in results])

    def _trace(self, function: Any, layout: Layout, probe: Probe) -> "Function":
        if self.random:
            raise Untraceable
        outputs, record = trace(function, self.arguments, layout)
        traced = Function.traced(self.label, outputs, self.arguments)
        plain = Function(self.label, POINTWISE, self.size, self.arguments)
        plain.layout, plain.call = layout, getattr(function, "py_func", function)
        expected = plain(*probe)
        if not _agree(traced(*probe), expected):
            self.random = not _agree(plain(*probe), expected)
            self.shared &= not self.random
            raise Untraceable
        traced.layout, traced.call, traced.record = plain.layout, plain.call, record
        return traced

    def _check_points_are_independent(self, probe: Probe) -> None:
        if self.random or self.shared:
            return
        try:
            together, alone = self(*probe), self(probe.points[:, -1:], probe.row)
        except ModelError:
            self._check_points_are_not_components(probe)
            return
        if not _agree(together[:, -1:], alone, tolerance=1e-2) and _agree(together, self(*probe)):
            raise ModelError(
                f"{self.label} is declared vectorized, but its value at one point depends on the other points; "
                "keep the last axis out of any sum, norm or test, or drop sb.vectorized"
            )

    def _check_points_are_not_components(self, probe: Probe) -> None:
        """A function with its axes confused would still run if there were as many points as components."""

        def runs(count: int) -> bool:
            with contextlib.suppress(ModelError):
                self(probe.points[:, np.arange(count) % 2], probe.row)
                return True
            return False

        for size in {size for each in self.arguments if each.source == UNKNOWN for size in each.shape}:
            if size <= _LARGEST_ENSEMBLE and not runs(size + 1) and runs(size):
                raise ModelError(
                    f"{self.label} is declared vectorized, but works only for {size} points, so it takes them for "
                    "components; the points lie along the last axis, as in matrix @ x or vector[:, None] * x"
                )


def trace(function: Any, arguments: list[Argument], layout: Layout) -> tuple[list[Any], Any]:
    """A function's outputs as symbols or numbers, and a record of how they came about."""
    graph, symbolic = Graph(), accepting_symbols(function)

    def run() -> list[Any]:
        result = layout.flatten(symbolic(*[each.symbolic(graph) for each in arguments]))
        return [each if type(each) is Symbol else float(each) for each in result]

    outputs = graph.follow_every_path(run)
    return outputs, [*graph.symbols, *map(name_of, outputs)]


def _agree(a: Matrix, b: Matrix, tolerance: float = 1e-7) -> bool:
    close = (a == b) | (abs(a - b) <= tolerance * np.minimum(abs(a), abs(b)))
    return bool(close.all() or (close | (np.isnan(a) & np.isnan(b))).all())
