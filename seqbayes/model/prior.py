"""The joint prior of all the unknowns, in which a state's may depend on parameters and inputs."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from seqbayes.errors import DataError, ModelError
from seqbayes.kernels.compiled import Matrix, Vector, padded
from seqbayes.kernels.rotations import Stack
from seqbayes.model.distributions import Distribution, describe
from seqbayes.model.families import carries_its_own_numbers
from seqbayes.model.row import Row
from seqbayes.model.scope import Scope
from seqbayes.model.space import Space, Unknown
from seqbayes.tracing.arguments import CONSTANT
from seqbayes.tracing.function import Function
from seqbayes.tracing.layout import Layout


class Prior:
    """Points are on the scale on which the method moves them; see `Space`."""

    def __init__(self, space: Space, row: Row, functions: dict[str, Any], scope: Scope) -> None:
        self.space, self.row = space, row
        self.dependent: dict[str, Function] = {}
        for unknown in space.unknowns:
            if unknown.name in functions and (bound := _bind(unknown, functions[unknown.name], scope)):
                self.dependent[unknown.name] = bound
        self._moments: tuple[Vector, Matrix] | None = None

    def from_normal(self, draws: Matrix) -> Matrix:
        """Points with the prior's distribution, from standard normal ones of the same shape."""
        points = np.zeros(draws.shape)
        for unknown in reversed(self.space.unknowns):  # parameters first
            slots = unknown.slots
            warped = self.space.warps[unknown.start] >= 0
            points[slots] = draws[slots] if warped else self.given(unknown, points).from_normal(draws[slots])
        self.space.confine(points)
        return points

    def moments(self) -> tuple[Vector, Matrix]:
        """The mean and a root of the covariance; do not change them."""
        if self._moments is None or self.dependent:
            self._moments = self._find_moments()
        return self._moments

    def _find_moments(self) -> tuple[Vector, Matrix]:
        space, unknowns = self.space, self.space.unknowns
        mean, roots = np.zeros(space.size), {}
        points = mean[:, None]
        for unknown in (unknown for unknown in unknowns if not unknown.moves):
            if space.warps[unknown.start] >= 0:
                roots[unknown.name] = np.eye(unknown.prior.size)
            else:
                points[unknown.slots], roots[unknown.name] = unknown.prior.moments
        # States that depend on parameters are averaged over cubature points of those.
        linked = any(not function.shared for function in self.dependent.values())
        if linked:
            axes = np.zeros((space.size, space.size - space.states))
            axes[space.states :] = linalg.block_diag(*roots.values()).T * np.sqrt(axes.shape[1])
            points = np.hstack([points + axes, points - axes])
            roots = {name: 0 * root for name, root in roots.items()}
        for unknown in (unknown for unknown in unknowns if unknown.moves):
            points[unknown.slots], roots[unknown.name] = self.given(unknown, points).moments
        mean, root = points.mean(axis=1), np.zeros((space.size, space.size))
        for unknown in unknowns:
            root[unknown.slots, unknown.slots] = roots[unknown.name]
        if linked:
            root, deviations = padded(root), Stack(*points.T.shape)
            deviations.rows[:] = (points.T - mean) / np.sqrt(points.shape[1])
            deviations.absorb_into(root, space.size)
            root = root[:, : space.size]
        space.confine(mean.reshape(-1, 1))
        return mean, root

    def given(self, unknown: Unknown, points: Matrix) -> Distribution:
        """One unknown's prior, given the parameters among `points`."""
        if (function := self.dependent.get(unknown.name)) is None:
            return unknown.prior
        if np.isnan(self.row.values[function.row_slots]).any():
            raise DataError(f"an input that the prior of {unknown.name!r} takes is missing")
        values = function(self.space.natural(points[:, :1] if function.shared else points), self.row.values)
        example = unknown.prior.arguments
        parts = np.split(values, np.cumsum([len(each) for each in example.values()])[:-1])
        return replace(unknown.prior, arguments=dict(zip(example, parts, strict=True))).checked()


def _bind(unknown: Unknown, function: Any, scope: Scope) -> Function | None:
    """The numbers that describe a state's prior, as a function; `None` if they never change."""
    owner, example = f"the prior of {unknown.name!r}", unknown.prior
    call, arguments = scope.positional(owner, function)
    if all(argument.source == CONSTANT for argument in arguments):
        return None
    if carries_its_own_numbers(example.family):
        raise ModelError(f"{owner} reads unknowns or inputs, so it must return a family such as stats.gamma(a)")
    shapes = {key: example.shape * (2 if key == "cov" else 1) for key in example.arguments}
    kind = type(example.family)

    def numbers(*values: Any) -> tuple[Any, ...]:
        family, described = describe(call(*values))
        if type(family) is not kind or described.keys() != shapes.keys():
            raise ModelError(f"{owner} must always return the same kind of distribution")
        return tuple(described[key] * np.ones(shape) for key, shape in shapes.items())

    return Function.of(owner, numbers, arguments, Layout(shapes), scope.probe)
