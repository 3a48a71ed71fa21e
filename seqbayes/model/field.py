"""What an ODE's stepper integrates: the states' rates, and those of the covariance that diffusion builds up."""

import math

import numpy as np

from seqbayes.kernels.compiled import LANES, IndexTable, Indices, Matrix, Struct, Vector, compiled, flat
from seqbayes.kernels.compiled.lanes import load, store
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import assign, fill
from seqbayes.model.row import DEPARTURE
from seqbayes.model.space import Space
from seqbayes.model.switches import switches_of
from seqbayes.tracing.function import NO_RNG, Function, Probe

NO_DIFFUSION = Function.constant("no diffusion", [])
_HALVINGS = 30  # of a step, in the search for a switch
_SURVEYED = 16  # switches in an interval


class Field(Struct):
    """The values are the states and then, given a diffusion D, the entries of Q, where Q′ = JQ + QJᵀ + D.

    J holds the derivatives of the rates along the path, by central differences. States that no rate reads
    together are nudged together, so a sparse J costs a few evaluations, however many the states.
    """

    rates: Function
    diffusion: Function  # a matrix, or its diagonal
    space: Space
    states: int
    size: int
    bounded: Indices
    usual_sizes: Vector  # of each state, by its prior
    usual_rates: Vector  # of a state that starts at zero
    resting: Indices  # such states as have no rate until a switch
    anywhere: bool  # whether the result is the same from any point, so that `points` can keep a typical one
    row: Vector
    points: Matrix  # unknowns × the block's points
    ahead: Matrix
    behind: Matrix
    centres: Matrix  # the states, and where they are nudged to
    aboves: Matrix
    belows: Matrix
    entries: IndexTable  # (i, j) of J, group by group
    groups: Indices  # where each starts, and the last ends
    spreading: Matrix
    switches: Function
    branches: Matrix  # their values at a step's start, and later
    later_branches: Matrix
    no_rng: Random

    def __init__(self, rates: Function, diffusion: Function, space: Space, probe: Probe, width: int) -> None:
        self.rates, self.diffusion, self.space, self.no_rng = rates, diffusion, space, NO_RNG
        self.states = states = space.states
        self.size = states + states**2 * bool(diffusion.size)
        self.bounded = np.flatnonzero(np.isfinite(space.lower[:states]) | np.isfinite(space.upper[:states]))
        self.usual_sizes, self.usual_rates = abs(probe.points[:states]).max(axis=1), np.zeros(states)
        self.resting = np.empty(0, int)
        self.row, self.points = probe.row.copy(), probe.points[:, :1].repeat(width, axis=1)
        self.ahead, self.behind, self.centres, self.aboves, self.belows = np.zeros((5, states, width))
        self.spreading = np.zeros((diffusion.size, width))
        self.switches = switches_of(rates)
        self.branches, self.later_branches = np.zeros((2, self.switches.size, width))
        groups = _entries_by_group(rates.unknowns_read()) if diffusion.size else []
        self.entries = np.array([entry for group in groups for entry in group]).reshape(-1, 2)
        self.groups = np.cumsum([0, *map(len, groups)])

    @compiled
    def load(self, points: Matrix, start: int, count: int, values: Matrix) -> None:
        """Take a block of points; the last of them fills any room that is left."""
        fill(flat(values), 0.0)
        for i in range(len(self.points)):
            for p in range(values.shape[1]):
                if not self.anywhere:
                    self.points[i, p] = points[i, min(start + p, count - 1)]
                if i < self.states:
                    values[i, p] = 0.0 if self.anywhere else self.points[i, p]

    @compiled
    def clip(self, values: Matrix) -> None:
        for i in self.bounded:
            for p in range(values.shape[1]):
                values[i, p] = min(max(values[i, p], self.space.lower[i]), self.space.upper[i])

    @compiled
    def survey(self, time: float, interval: float) -> None:
        """Give resting states a scale from the rates at the switches, or rounding in a dose's onset would count."""
        if not (self.switches.size and len(self.resting)):
            return
        for i in self.resting:
            self.usual_rates[i] = 0.0
        done = 0.0
        for _ in range(_SURVEYED):
            done += self.until_switch(time + done, interval - done)
            self.row[DEPARTURE] = time + done
            self.rates.evaluate(self.points, self.row, self.no_rng, self.ahead)
            for i in self.resting:
                for rate in self.ahead[i]:
                    if self.usual_rates[i] < abs(rate) < np.inf:
                        self.usual_rates[i] = abs(rate)
            if done >= interval:
                break
        fastest = 0.0
        for i in self.resting:
            fastest = max(fastest, self.usual_rates[i])
        for i in self.resting:  # those downstream are not fed yet
            self.usual_rates[i] = self.usual_rates[i] or fastest

    @compiled
    def until_switch(self, time: float, step: float) -> float:
        """The step, cut to end just past the first switch: its error shows one jump, but not two that cancel."""
        if not self.switches.size:
            return step
        self.row[DEPARTURE] = time
        self.switches.evaluate(self.points, self.row, self.no_rng, self.branches)
        if not self.has_switched(time + step):
            return step
        before, after = 0.0, step
        for _ in range(_HALVINGS):
            middle = (before + after) / 2
            before, after = (before, middle) if self.has_switched(time + middle) else (middle, after)
        return after

    @compiled
    def has_switched(self, time: float) -> bool:
        self.row[DEPARTURE] = time
        self.switches.evaluate(self.points, self.row, self.no_rng, self.later_branches)
        early, late, switched = flat(self.branches), flat(self.later_branches), False
        for k in range(len(early)):
            switched |= abs(late[k] - early[k]) > 0
        return switched

    @compiled
    def slope(self, time: float, values: Matrix, out: Matrix) -> None:
        count = self.states * values.shape[1]
        self.row[DEPARTURE] = time
        assign(flat(self.points), flat(values)[:count])
        self.clip(self.points)
        self.rates.evaluate(self.points, self.row, self.no_rng, self.ahead)
        assign(flat(out), flat(self.ahead))
        if self.diffusion.size:
            self.slope_of_covariance(values, out)

    @compiled
    def slope_of_covariance(self, values: Matrix, out: Matrix) -> None:
        states, width = self.states, values.shape[1]
        covariance, change = flat(values)[states * width :], flat(out)[states * width :]
        fill(change, 0.0)
        assign(flat(self.centres), flat(self.points)[: states * width])
        for j in range(states):
            for p in range(width):
                variance = values[states + j * states + j, p]
                reach, centre = 1e-3 * math.sqrt(abs(variance)) + 1e-7 * abs(self.centres[j, p]), self.centres[j, p]
                self.aboves[j, p] = min(centre + reach, self.space.upper[j])
                self.belows[j, p] = max(centre - reach, self.space.lower[j])
        for group in range(len(self.groups) - 1):
            entries = self.entries[self.groups[group] : self.groups[group + 1]]
            self.rates_with(entries, self.aboves, self.ahead)
            self.rates_with(entries, self.belows, self.behind)
            for entry in range(len(entries)):
                i, j = entries[entry, 0], entries[entry, 1]
                for p in range(width):
                    span, self.points[j, p] = self.aboves[j, p] - self.belows[j, p], self.centres[j, p]
                    self.ahead[i, p] = (self.ahead[i, p] - self.behind[i, p]) / span if span > 0 else 0.0
                _add_products(self.ahead[i], covariance, j * states * width, change, i * states * width, states)
        self.add_transpose_and_diffusion(out)

    @compiled
    def rates_with(self, entries: IndexTable, nudged: Matrix, out: Matrix) -> None:
        for entry in range(len(entries)):
            j = entries[entry, 1]
            for p in range(nudged.shape[1]):
                self.points[j, p] = nudged[j, p]
        self.rates.evaluate(self.points, self.row, self.no_rng, out)

    @compiled
    def add_transpose_and_diffusion(self, out: Matrix) -> None:
        states, full = self.states, self.diffusion.size > self.states
        for i in range(states):
            for k in range(i + 1):
                upper, lower = out[states + k * states + i], out[states + i * states + k]
                for p in range(len(upper)):
                    upper[p] = lower[p] = upper[p] + lower[p]
        self.diffusion.evaluate(self.points, self.row, self.no_rng, self.spreading)
        for entry in range(len(self.spreading)):
            for p in range(out.shape[1]):
                out[states + (entry if full else entry * (states + 1)), p] += self.spreading[entry, p]


def _entries_by_group(reads: list[frozenset[int]]) -> list[list[tuple[int, int]]]:
    """The entries (i, j) of J that may not be zero. No rate i comes twice in a group, nor a state j in two."""
    groups: list[dict[int, int]] = []
    for state in range(len(reads)):
        readers = {rate: state for rate, read in enumerate(reads) if state in read}
        group = next((group for group in groups if group.keys().isdisjoint(readers)), None)
        if group is None:
            groups.append(group := {})
        group |= readers
    return [list(group.items()) for group in groups if group]


@compiled
def _add_products(factors: Vector, source: Vector, start: int, out: Vector, to: int, count: int) -> None:
    """Over `count` stretches with a value for each point, add the source times that point's factor."""
    width = len(factors)
    alone = width == 1  # then the lanes run along the stretches, which for one point are single values
    length = count if alone else width
    for stretch in range(1 if alone else count):
        read, write, k = start + stretch * width, to + stretch * width, 0
        while k + LANES <= length:
            values = load(source, read + k)
            store(
                out, write + k, load(out, write + k) + (factors[0] * values if alone else load(factors, k) * values)
            )
            k += LANES
        for i in range(k, length):
            out[write + i] += factors[0 if alone else i] * source[read + i]
