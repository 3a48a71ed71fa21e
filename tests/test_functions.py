"""A function means what it means at one point, whichever way it is run."""

import json
import math
import random

import numba
import numpy as np
import pytest
from numpy import nan
from problems import EXTENDED, SMALL, UNIT_NOISE, UNSCENTED, each_of, rows, walk
from scipy import special, stats

import seqbayes as sb

A = np.array([[1.0, 2, 0], [0, 1, 3], [-1, 0, 1]])


def one_step(move, prior=None, count=50):
    """The points before and after the transition, and how it ran."""
    model = sb.Model(
        {"x": stats.norm([0.5, -1, 8], 2) if prior is None else prior},
        {"n": 2},
        sb.Transition(move),
        [sb.Sensor("y", lambda x: x[0], UNIT_NOISE)],
    )
    result = sb.run(model, rows([nan, nan]), sb.ParticleFilter(count), rng=0, keep=["members"])
    before, after = result.x_members.transpose("time", "member", ...).values
    return (
        before,
        after,
        next(route for name, route in json.loads(result.functions).items() if "transition" in name),
    )


def filled_in(x):
    out = np.zeros(3)
    for i in range(3):
        out[i] = x[i - 1] * i
    return out


def changed_in_place(x):
    x[0] += x[1]
    x *= 2
    return x


def branching(x):
    if np.any(x > 10):
        return x / 2
    return x + 1


def rare_branch(x):
    return -x if x[2] > 12 else x


def looping(x):
    while abs(x[2]) > 1:
        x = x / 2
    return x


def guarded(x):
    try:
        return x + math.log(x[0])
    except Exception:
        return x


def whole_numbers(x):
    out = np.zeros(3, dtype=int)
    out[:] = x
    return out


def aliased(x):
    out = x.copy()
    view = out[1:]
    view += x[0]
    return out


def masked(x):
    out = x.copy()
    out[out < 0] = 0
    return out


TRACEABLE = {
    "matrix": lambda x: A @ x,
    "norm": lambda x: x / np.linalg.norm([x[0], x[1]]),
    "reductions": lambda x: x - x.mean() + np.sum(x**2) / np.prod(1 + x**2),
    "roll": lambda x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x,
    "where": lambda x: np.where(x > 0, np.sqrt(x), -x),
    "clip": lambda x: np.clip(x, -1, 2),
    "expit": lambda x: special.expit(x),
    "angles": lambda x: np.array([np.arctan2(x[0], x[1]), np.degrees(x[1]) % 360, np.hypot(x[0], x[2])]),
    "floor division": lambda x: x // 0.7 + x % -1.3,
    "comparisons": lambda x: (x > 0) * x + (x <= 1),
    "filled in": filled_in,
}
OTHERS = {
    "math": lambda x: [math.sin(x[0]), math.exp(x[1]), math.atan2(x[2], x[0])],
    "builtins": lambda x: [max(x[0], 0), min(x), abs(x[1]) + sum(x)],
    "rounding": lambda x: [round(x[0]), int(x[1]), np.round(x[2], 1)],
    "extremes": lambda x: x.max() - np.min(x) + np.maximum(x, 0) + np.argmax(x),
    "sorting": lambda x: np.sort(x) + np.median(x) + np.cumsum(x) + np.std(x),
    "solve": lambda x: np.linalg.solve(A + np.diag(x**2), x),
    "products": lambda x: np.cross(x, A[0]) + np.outer(x, x) @ A[1] + np.einsum("ij,j", A, x),
    "interpolation": lambda x: np.interp(x, [0, 1, 5], [1, 3, 2]) + np.polyval([1, 2, 3], x),
    "sum of truths": lambda x: x + ((x > 0) + (x > 1)),
    "count of truths": lambda x: x + np.sum(x > 0) + (~(x > 0) & (x > -2)),
    "cast": lambda x: x.astype(int) + np.asarray(x, dtype=float),
    "single precision": lambda x: x.astype(np.float32),
    "complex": lambda x: np.abs(np.exp(1j * x) + 1) + np.real(np.fft.fft(x)),
    "type test": lambda x: x + (1 if isinstance(x[0], float) else 2),
    "equality": lambda x: x + (1 if np.floor(x[2]) == 11 else 0),
    "lookup": lambda x: A[int(x[0] > 0)] * x,
    "scipy": lambda x: stats.norm.cdf(x) + special.gammaln(1 + x**2),
    **{
        each.__name__: each
        for each in (changed_in_place, branching, rare_branch, looping, guarded, whole_numbers, aliased, masked)
    },
}


@pytest.mark.parametrize("style", TRACEABLE | OTHERS)
def test_a_function_gives_what_plain_calls_give(style):
    move = (TRACEABLE | OTHERS)[style]
    before, after, route = one_step(move, count=200)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(after, [move(point.copy()) for point in before], rtol=1e-12, atol=1e-12)
    assert route == "traced" or style in OTHERS


def test_a_whole_parameter_keeps_pythons_arithmetic():
    before, after, _ = one_step(lambda x, n: x * 10**-n + sum(x[i] for i in range(n)))
    np.testing.assert_allclose(after, before / 100 + before[:, :2].sum(axis=1, keepdims=True))


@pytest.mark.parametrize("move", [branching, filled_in, changed_in_place], ids=lambda move: move.__name__)
def test_njit_gives_what_plain_calls_give(move):
    before, after, route = one_step(numba.njit(move))
    np.testing.assert_allclose(after, [move(point.copy()) for point in before], rtol=1e-12)
    assert route in ("njit", "traced")


@each_of(*SMALL)
def test_the_four_routes_give_one_result(method):
    def branch(x):
        return x + np.sin(x) / 2 if int(np.ceil(x)) > 0 else x / 2  # `int` prevents tracing

    def select(x):
        return np.where(x > 0, x + np.sin(x) / 2, x / 2)

    routes = {
        "traced": select,
        "njit": numba.njit(branch),
        "vectorized": sb.vectorized(select),
        "point by point": branch,
    }
    results = []
    for route, function in routes.items():
        model = walk(function, function, prior=stats.norm(0.3, 1), q=1)  # off the kink, where no slope exists
        results.append(sb.run(model, rows([1, nan, 0, 1]), method, rng=0))
        assert route in json.loads(results[-1].functions).values()
        differences = 1e-7 * (method is EXTENDED)  # which stand in for a tape's exact slopes
        np.testing.assert_allclose(results[-1].x, results[0].x, rtol=1e-9, atol=differences)


HIDDEN = np.random.default_rng(0)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, rng: x + rng.normal(),
        lambda x: x + HIDDEN.normal(),
        lambda x: x + random.gauss(),
        lambda x: x + stats.norm.rvs(random_state=HIDDEN),
    ],
    ids=["rng", "global generator", "random", "scipy"],
)
def test_each_point_draws_its_own_random_number(move):
    before, after, _ = one_step(move)
    assert len(np.unique(np.round(after - before, 9)[:, 0])) == len(before)


def test_a_function_that_reduces_over_points_cannot_be_declared_vectorized():
    with pytest.raises(sb.ModelError, match="vectorized"):
        one_step(sb.vectorized(lambda x: x / np.linalg.norm(x)))


def test_a_vectorized_function_cannot_take_its_points_for_components():
    with pytest.raises(sb.ModelError, match="components"):
        one_step(sb.vectorized(lambda x: x @ A.T), count=3)


def test_an_njit_simulator_runs_compiled_and_draws_from_the_seed():
    move = numba.njit(lambda x, rng: x + rng.normal())
    before, after, _ = one_step(move)
    assert move.signatures
    assert len(np.unique(np.round(after - before, 9)[:, 0])) == len(before)
    np.testing.assert_array_equal(one_step(move)[1], after)


def test_a_lookup_by_label_is_called_by_the_row_and_not_by_the_particle():
    calls = []

    def see(x, mark):
        calls.append(mark)
        return math.hypot(x, {"near": 1, "far": 5}[mark])

    data, method = rows([1.2, 5, 2, 6], mark=["near", "far"] * 2), sb.ParticleFilter(5000)
    plain = sb.vectorized(lambda x, mark: np.hypot(x, 1 if mark == "near" else 5))
    result, expected = (sb.run(walk(see=each, q=1), data, method, rng=0) for each in (see, plain))
    np.testing.assert_allclose(result.x, expected.x)
    assert len(calls) < 20


GAIN = 1.0


def test_a_changed_closure_global_or_array_is_seen_by_the_next_run(monkeypatch):
    gain, table = 1.0, np.ones(1)
    model = walk(see=lambda x: gain * GAIN * table[0] * x)

    def estimate():
        return float(sb.run(model, rows([1]), UNSCENTED).x[0])

    assert estimate() == pytest.approx(1 / 2)
    gain = 2.0
    assert estimate() == pytest.approx(2 / 5)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert estimate() == pytest.approx(4 / 17)
    table[0] = 2.0
    assert estimate() == pytest.approx(8 / 65)
