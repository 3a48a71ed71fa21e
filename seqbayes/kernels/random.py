"""Random numbers for Python and compiled code alike."""

import math
from typing import Any, Self

import numpy as np

from seqbayes.kernels.compiled import Struct, Vector, Words, compiled, simd

_LAYERS = 1024
_TAIL = 4.038849846109505  # where the tail must start for that many layers of equal area to fill the bell


def _ziggurat() -> Vector:
    """The layers' half-widths, from the bottom one, which holds the tail, to zero at the peak."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


_WIDTHS = _ziggurat()
_HEIGHTS, _STEPS = np.exp(-(_WIDTHS**2) / 2), _WIDTHS * 2.0**-52

State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


@compiled
def _advance(state: State) -> tuple[np.uint64, State]:
    """One step of SFC64, the fastest of NumPy's bit generators."""
    a, b, c, counter = state
    bits = a + b + counter
    rotated = (c << np.uint64(24)) | (c >> np.uint64(40))
    return bits, (b ^ (b >> np.uint64(11)), c + (c << np.uint64(3)), rotated + bits, counter + np.uint64(1))


@compiled
def _uniform(state: State) -> tuple[float, State]:
    bits, state = _advance(state)
    return (float(bits >> np.uint64(12)) + 0.5) * 2.0**-52, state


@simd
def _draw_within_layers(state: State, out: Vector, start: int) -> tuple[int, int, State]:
    """Fill `out` until a draw may lie outside the bell; returns its place and its layer, or -1 if none did."""
    for i in range(start, len(out)):
        bits, state = _advance(state)
        layer = np.int64(bits) & (_LAYERS - 1)
        out[i] = draw = float(np.int64(bits) >> 11) * _STEPS[layer]
        if not abs(draw) < _WIDTHS[layer + 1]:
            return i, int(layer), state
    return len(out), -1, state


@compiled
def _normal_tail(state: State) -> tuple[float, State]:
    while True:
        first, state = _uniform(state)
        second, state = _uniform(state)
        excess = -math.log(first) / _TAIL
        if -2 * math.log(second) > excess * excess:
            return _TAIL + excess, state


class Random(Struct, np.random.Generator):  # type: ignore[misc]
    """A NumPy `Generator` that compiled code can also draw from, several times faster than through NumPy."""

    words: Words

    def __init__(self, seed: np.random.SeedSequence) -> None:
        np.random.Generator.__init__(self, np.random.SFC64(seed))
        self.words = np.asarray(self.bit_generator.random_raw(4))

    def snapshot(self) -> Words:
        """All that the coming draws depend on."""
        inner: Any = self.bit_generator.state
        half_used = np.array([inner["has_uint32"], inner["uinteger"]], np.uint64)
        return np.concatenate([self.words, inner["state"]["state"], half_used])

    def restore(self, snapshot: Words) -> Self:
        self.words[:] = snapshot[:4]
        inner = {"state": {"state": snapshot[4:8]}, "has_uint32": snapshot[8], "uinteger": snapshot[9]}
        self.bit_generator.state = {"bit_generator": "SFC64", **inner}
        return self

    @classmethod
    def from_snapshot(cls, snapshot: Words) -> Self:
        return cls(np.random.SeedSequence(0)).restore(snapshot)

    def __reduce__(self) -> Any:
        return self.from_snapshot, (self.snapshot(),)

    def normals(self, *shape: int) -> Any:
        """A new array of standard normal draws."""
        draws = np.empty(shape)
        self.fill_normal(draws.reshape(-1))
        return draws

    @simd
    def fill_uniform(self, out: Vector) -> None:
        """Draws from the open interval (0, 1)."""
        words = self.words
        state = words[0], words[1], words[2], words[3]
        for i in range(len(out)):
            out[i], state = _uniform(state)
        words[0], words[1], words[2], words[3] = state

    @simd
    def fill_normal(self, out: Vector) -> None:
        """Standard normal draws, by Marsaglia and Tsang's ziggurat."""
        words = self.words
        state = words[0], words[1], words[2], words[3]
        filled = 0
        while filled < len(out):
            filled, layer, state = _draw_within_layers(state, out, filled)
            if layer == 0:
                tail, state = _normal_tail(state)
                out[filled] = math.copysign(tail, out[filled])
                filled += 1
            elif layer > 0:
                height, state = _uniform(state)
                height = _HEIGHTS[layer] + height * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
                filled += height < math.exp(-(out[filled] ** 2) / 2)
        words[0], words[1], words[2], words[3] = state
