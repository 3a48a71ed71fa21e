"""A transition or a sensor, bound to flat arrays."""

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Indices, Struct, Vector, compiled
from seqbayes.model import noise as noises
from seqbayes.model.labelled import Covariance, NamedLayout
from seqbayes.model.noise import Noise
from seqbayes.model.row import FIRST_INPUT, Row
from seqbayes.model.scope import Scope
from seqbayes.tracing.function import CONSTANT, Function
from seqbayes.tracing.layout import Layout

_UNUSED = Function.constant("nothing", [])


class Part(Struct):
    """A function and the noise about it. `Conditional` evaluates the two at a set of points."""

    size: int
    first: int  # where a sensor's values start among all the observations
    is_sensor: bool
    family: int
    function: Function
    spread: Function  # sd, scale or dispersion for each component; if `correlated`, the covariance
    df: Function
    correlated: bool
    periods: Vector
    inputs: Indices  # the slots of the row that must not be missing
    gates: Vector  # the largest `nis` let through, for each number of values present; empty if ungated
    layout: Layout
    name: str

    def __init__(self, name: str, function: Function, noise: Noise | None, layout: Layout, scope: Scope) -> None:
        self.name, self.function, self.layout, self.size = name, function, layout, layout.size
        self.family = noises.NO_NOISE if noise is None else noise.family
        self.spread = self.df = _UNUSED
        for key, setting in ({} if noise is None else noise.settings).items():
            self.correlated = key == "cov"
            shape = Covariance("cov", layout) if self.correlated else NamedLayout(layout.shapes, broadcast=True)
            bound = scope.function(f"the noise {key} of {name}", setting, shape)
            setattr(self, "df" if key == "df" else "spread", bound)
        if self.correlated and self.spread.route == CONSTANT:
            self._simplify_constant_covariance()
        slots = {slot for each in self.functions for slot in each.row_slots.tolist()}
        self.inputs = np.array([slot for slot in sorted(slots) if slot >= FIRST_INPUT])
        self.periods, self.gates = np.zeros(self.size), np.empty(0)

    @property
    def functions(self) -> list[Function]:
        return [each for each in (self.function, self.spread, self.df) if each is not _UNUSED]

    @property
    def random(self) -> bool:
        """Whether it is a simulator, which draws noise of its own."""
        return any(function.random for function in self.functions)

    @property
    def noisy(self) -> np.ndarray:
        """For each component, whether any noise may reach it directly."""
        if self.random or self.family >= noises.POISSON or self.spread.route != CONSTANT:
            return np.ones(self.size, bool)
        if self.family == noises.NO_NOISE:
            return np.zeros(self.size, bool)
        return self.spread.value[:: self.size + 1 if self.correlated else 1, 0] != 0

    @compiled
    def has_inputs(self, row: Row) -> bool:
        for slot in self.inputs:  # noqa: SIM110 (no generators in compiled code)
            if np.isnan(row.values[slot]):
                return False
        return True

    @compiled
    def select(self, y: Vector, present: Indices) -> int:
        """List a sensor's components that are not missing from `y`, and count them."""
        count = 0
        for j in range(self.size):
            if not np.isnan(y[self.first + j]):
                present[count] = j
                count += 1
        return count

    def _simplify_constant_covariance(self) -> None:
        covariance = self.spread.value.reshape(self.size, self.size)
        variances = covariance.diagonal()
        if (variances < 0).any():
            raise ModelError(f"{self.spread.label} has a negative variance, {variances.min():g}")
        if np.count_nonzero(covariance) == np.count_nonzero(variances):
            self.spread, self.correlated = Function.constant(self.spread.label, np.sqrt(variances)), False
