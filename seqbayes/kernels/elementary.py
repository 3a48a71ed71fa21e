"""The exponential, the logarithm, the sine and the angle, in arithmetic that vectorises.

NumPy's own are vectorised only for AVX-512, and elsewhere took half of a particle filter's time. These are within
a few units of the last place. Each `_of_ordinary` function holds on a stated range, and each `_each` everywhere.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from seqbayes.kernels.compiled import Vector, inlined, simd

LARGEST_EXPONENT = 700.0
TINY = float(np.finfo(float).tiny)

_LOG_TWO = math.log(2)
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 0.693147180369123816490, 1.90821492927058770002e-10  # the head has 32 bits
_QUARTER_TURN = np.array([1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21])  # in parts
_LARGEST_ANGLE = 1e5  # its quarter turns times the first two parts, of 33 bits each, are exact
_ROUNDER = 1.5 * 2.0**52  # added to a number, it leaves the nearest integer in the last bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_BIAS = 1023  # of a float's exponent
_TO_NEXT_POWER = (_BIAS << 52) - int(np.float64(math.sqrt(0.5)).view(np.int64))  # takes the bits of √½ to one's
_TAN_EIGHTH, _TAN_SIXTEENTH, _TAN_THREE_SIXTEENTHS = (math.tan(math.pi * k / 16) for k in (2, 1, 3))


def _economised(series: list[float], terms: int, low: float, high: float) -> Vector:
    """A shorter polynomial, which meets the Taylor series at the interval's Chebyshev nodes."""
    return np.array((Polynomial(series) % Chebyshev.basis(terms, [low, high]).convert(kind=Polynomial)).coef)


# What is left of each series after its leading terms, from the lowest power up.
_EXP = _economised([1 / math.factorial(k) for k in range(2, 18)], 10, -_LOG_TWO / 2, _LOG_TWO / 2)
_EXP_LOW, _EXP_HIGH = _EXP[:2], _EXP[2:]
_TWICE_ATANH = _economised([2 / k for k in range(3, 29, 2)], 8, 0, _TAN_EIGHTH**4)
_ATAN = _economised([(-1) ** (k // 2) / k for k in range(3, 29, 2)], 8, 0, _TAN_SIXTEENTH**2)
_SINE = np.array([(-1) ** (k // 2) / math.factorial(k) for k in range(3, 19, 2)])
_COSINE = np.array([(-1) ** (k // 2) / math.factorial(k) for k in range(2, 18, 2)])


@inlined
def _polynomial(c: Vector, x: float) -> float:
    """Of eight terms, by Estrin's scheme: it is the chain of dependent steps that takes the time."""
    square = x * x
    low, high = (c[0] + c[1] * x) + square * (c[2] + c[3] * x), (c[4] + c[5] * x) + square * (c[6] + c[7] * x)
    return low + square * square * high


@inlined
def exp_of_ordinary(x: float) -> float:
    """For |x| up to `LARGEST_EXPONENT`: eˣ = 2ᵏeʳ, with |r| ≤ ½ log 2."""
    rounded = x * (1 / _LOG_TWO) + (_ROUNDER + _BIAS)
    k = rounded - (_ROUNDER + _BIAS)
    r = (x - k * _LOG_TWO_HEAD) - k * _LOG_TWO_TAIL
    power, square = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64), r * r
    excess = (r + square * (_EXP_LOW[0] + _EXP_LOW[1] * r)) + square * square * _polynomial(_EXP_HIGH, r)
    return power + power * excess


@inlined
def log_of_ordinary(x: float) -> float:
    """For finite x from `TINY` up: x = 2ᵏm with m near one, and log m = 2 artanh((m − 1)/(m + 1))."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits + _TO_NEXT_POWER) >> np.uint64(52))  # AVX2 has no signed shift
    m = np.int64(bits - ((biased - _BIAS) << 52)).view(np.float64)
    k, s = np.int64(biased + _ROUNDER_BITS).view(np.float64) - (_ROUNDER + _BIAS), (m - 1) / (m + 1)
    return k * _LOG_TWO_HEAD + (2 * s + (s * s * s * _polynomial(_TWICE_ATANH, s * s) + k * _LOG_TWO_TAIL))


@inlined
def _angle_of_ordinary(y: float, x: float) -> float:
    """Fold the point into the first octant, and turn it back by the nearest multiple of π/8."""
    steep = abs(y) > abs(x)
    long, short = (abs(y), abs(x)) if steep else (abs(x), abs(y))
    far, middling = short > _TAN_THREE_SIXTEENTHS * long, short > _TAN_SIXTEENTH * long
    slope = 1.0 if far else _TAN_EIGHTH if middling else 0.0
    turn = math.pi / 4 if far else math.pi / 8 if middling else 0.0
    t = (short - slope * long) / (long + slope * short)
    angle = turn + (t + t * t * t * _polynomial(_ATAN, t * t))
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@inlined
def _sine_of_ordinary(x: float, quarters: int) -> float:
    """Of x plus so many quarter turns, from what is left after the nearest whole number of those."""
    rounded = x * (2 / math.pi) + _ROUNDER
    k, quadrant = rounded - _ROUNDER, np.float64(rounded).view(np.int64) + quarters
    r = ((x - k * _QUARTER_TURN[0]) - k * _QUARTER_TURN[1]) - k * _QUARTER_TURN[2]
    sine, cosine = r + r * r * r * _polynomial(_SINE, r * r), 1 + r * r * _polynomial(_COSINE, r * r)
    value = cosine if quadrant & 1 else sine
    return -value if quadrant & 2 else value


@simd
def sine_each(values: Vector, quarters: int, out: Vector, size: int) -> None:
    """With one of `quarters`, the cosine."""
    extremes = 0
    for p in range(size):
        out[p] = _sine_of_ordinary(values[p], quarters) if values[p] != 0 or quarters else values[p]  # keeps −0
        extremes += not abs(values[p]) <= _LARGEST_ANGLE
    for p in range(size if extremes else 0):
        if not abs(values[p]) <= _LARGEST_ANGLE:
            out[p] = math.cos(values[p]) if quarters else math.sin(values[p])


@simd
def exp_each(values: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        out[p] = exp_of_ordinary(values[p])
        extremes += not abs(values[p]) <= LARGEST_EXPONENT
    for p in range(size if extremes else 0):
        if not abs(values[p]) <= LARGEST_EXPONENT:
            out[p] = math.exp(values[p])


@simd
def log_each(values: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        value = values[p]
        out[p] = log_of_ordinary(value)
        extremes |= _negative_unless_ordinary(value)
    for p in range(size if extremes < 0 else 0):
        if not TINY <= values[p] < np.inf:
            out[p] = math.log(values[p])


@simd
def log1p_each(values: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        rounded = 1 + values[p]
        out[p] = log_of_ordinary(rounded) + (values[p] - (rounded - 1)) / rounded
        extremes += not ((rounded > 0) & (rounded < np.inf) & (values[p] != 0))
    for p in range(size if extremes else 0):
        if not -1 < values[p] < np.inf or values[p] == 0:
            out[p] = math.log1p(values[p])


@simd
def arctan2_each(y: Vector, x: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        out[p] = _angle_of_ordinary(y[p], x[p])
        extremes += _is_extreme(abs(y[p]) + abs(x[p]))
    for p in range(size if extremes else 0):
        if _is_extreme(abs(y[p]) + abs(x[p])):
            out[p] = math.atan2(y[p], x[p])


@simd
def hypot_each(a: Vector, b: Vector, out: Vector, size: int) -> None:
    """Pythagoras as it stands is ten times faster than `hypot`, and as good unless a square overflows."""
    extremes = 0
    for p in range(size):
        out[p] = math.sqrt(a[p] * a[p] + b[p] * b[p])
        extremes += _is_extreme(out[p])
    for p in range(size if extremes else 0):
        if _is_extreme(out[p]):
            out[p] = math.hypot(a[p], b[p])


@inlined
def _negative_unless_ordinary(x: float) -> int:
    """Outside the range of `log_of_ordinary`, a step of the exponent one way or the other sets the sign bit."""
    bits = np.float64(x).view(np.int64)
    return int((bits - (1 << 52)) | (bits + (1 << 52)))


@inlined
def _is_extreme(length: float) -> bool:
    return not ((length > 1e-150) & (length < 1e150))
