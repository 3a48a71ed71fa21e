"""A tape gives what Python gives at every point, or the function is not traced."""

import itertools
import math
import random

import numba
import numpy as np
import pytest
from numpy import inf, nan
from scipy import special, stats

from seqbayes.tracing.arguments import Argument
from seqbayes.tracing.densities import FAMILIES
from seqbayes.tracing.function import ROUTES, Function, Probe
from seqbayes.tracing.layout import Layout
from seqbayes.tracing.symbols import ROW, UNKNOWN

# Functions take three unknowns `x`, a whole input `n` and a real input `u`.
ARGUMENTS = [Argument(UNKNOWN, 0, (3,)), Argument(ROW, 0, integer=True), Argument(ROW, 1)]
PROBE = Probe(np.array([[1, 0.3], [0.45, 0.2], [0.1, 0.7]]), np.array([1, 0.6]))
ROWS = np.array([[1, 0.6], [3, -1.5], [-2, inf], [0, nan], [2, -inf]])
POINTS = np.hstack([3 * np.random.default_rng(0).normal(size=(3, 12)), [[1, -2, 2], [1, 3, -1], [-1, 2, 2]]])


def route_if_faithful(function, points=POINTS, rows=ROWS, note=""):
    with np.errstate(all="ignore"):
        shape = np.shape(function(PROBE.points[:, 0].copy(), np.int64(1), np.float64(0.6)))
        bound = Function.of("f", function, ARGUMENTS, Layout({"value": shape}), PROBE)
        plain = getattr(function, "py_func", function)
        for row in rows:
            expected = np.array([np.ravel(plain(x.copy(), np.int64(row[0]), row[1])) for x in points.T], float)
            np.testing.assert_allclose(bound(points, row), expected.T, rtol=1e-8, atol=1e-10, err_msg=note)
    return ROUTES[bound.route]


UNARY = "negative abs sqrt exp log log1p expm1 tanh arcsin arctan sign floor ceil square cbrt".split()  # noqa: SIM905
BINARY = "power maximum minimum fmax hypot logaddexp".split()  # noqa: SIM905
FORMS = [
    *(f"np.{name}({{}})" for name in UNARY),
    *(f"np.{name}({{}}, {{}})" for name in BINARY),
    *(f"({{}} {operator} {{}})" for operator in "+-*+-*"),
    "np.divide({}, np.abs({}))",  # a product with 0 may lose its sign
    *(f"({{}} if {{}} {test} {{}} else {{}})" for test in ("<", "<=", ">", ">=", "==", "!=")),
    "(({} > 1) * {})",
    "(1.0 * (({} >= {}) & ({} < 2)))",
]
LEAVES = ["x[0]", "x[1]", "x[2]", "u", "(n / 2)", "(n % 3 + n // 2 * 1.0)"] * 2
LEAVES += [f"np.float64({constant})" for constant in ("0", "1", "-1", "2", "0.5", "np.inf", "-np.inf", "np.nan")]


def random_expression(rng, depth):
    form = rng.choice(FORMS if depth else LEAVES)
    return form.format(*(random_expression(rng, depth - 1) for _ in range(form.count("{}"))))


def test_random_expressions_are_traced_with_their_branches_nans_and_infinities():
    routes = []
    for seed in range(300):
        source = random_expression(random.Random(seed), 3)
        routes.append(route_if_faithful(eval(f"lambda x, n, u: {source}", {"np": np}), note=source))
    assert routes.count("point by point") <= 6  # those with too many branches


def test_random_expressions_give_the_same_through_njit():
    sources = ", ".join(random_expression(random.Random(seed), 2) for seed in range(20))
    function = eval(f"lambda x, n, u: ({sources}, x[abs(n) % 3])", {"np": np})  # the index prevents tracing
    assert route_if_faithful(numba.njit(function, error_model="numpy")) == "njit"


NOISE = stats.t(3, scale=2)


class Gauge:
    def read(self, x, n, u):
        return math.exp(x[0]) * n


TRACED = {
    "greater": lambda x, n, u: np.where(x > 0, 1, x >= u),
    "count": lambda x, n, u: np.sum(x > 1) + sum([x[0] > 1, x[1] > 1]) + np.mean(x > 0),
    "any and all": lambda x, n, u: x / 2 if np.any(x > 3) else x * (x > -1).all(),
    "float": lambda x, n, u: float(x[0] > 1) + float(x[1] > 1) + np.zeros(2, dtype=float) + float("1.5"),
    "isscalar": lambda x, n, u: x[0] if x[0] < 2 or np.isscalar(x[0]) else 0,
    "builtin max": lambda x, n, u: [max(np.log(x[0]), 0.0), max(0.0, np.log(x[0])), min(x)],
    "extremes": lambda x, n, u: [np.log(x).max(), np.amin(x * u), x.argmax()],
    "norms": lambda x, n, u: [np.linalg.norm(np.log(x + 1), order) for order in (None, 1, 2, inf)],
    "select": lambda x, n, u: np.select([x > 2, x > u], [x, 5], -x),
    "round": lambda x, n, u: [np.round(x[0]), np.round(x[1], 2), np.round(20 * x[2], -1), round(x[0] / 2)],
    "spread": lambda x, n, u: [np.var(x), np.std(x, ddof=1), np.trapezoid(x), np.sinc(x[0] - 1)],
    "pad": lambda x, n, u: [np.pad(x, (1, 2), mode) for mode in ("constant", "edge", "reflect", "wrap")],
    "convolve": lambda x, n, u: np.concatenate(
        [np.convolve(x, v, mode) for mode in ("full", "same", "valid") for v in ([1, 2], [1, -3, 2, 5])]
    ),
    "solve": lambda x, n, u: np.linalg.solve(np.array([[0, x[0], 1], [x[1], 0.3, 0], [0.7, x[2], n + 0.1]]), x),
    "inverse": lambda x, n, u: np.linalg.inv(np.outer(x, x[::-1]) + 0.3 * np.eye(3)),
    "interp": lambda x, n, u: np.interp(np.log(x), [-1, 0, 1], [2, 3, -1]),
    "infinity": lambda x, n, u: x * np.isinf(u) + np.isfinite(u) - 1.0 * np.isnan(u),
    "frozen density": lambda x, n, u: NOISE.logpdf(x - u) + stats.norm(x[0], 2).logpdf(x).sum(),
    "method": Gauge().read,
}


@pytest.mark.parametrize("name", TRACED)
def test_ordinary_code_is_traced(name):
    assert route_if_faithful(TRACED[name]) == "traced"


def truths_among_floats(x, n, u):
    values = np.zeros(2)
    values[0], values[1] = x[0] > 2, x[1] > 2
    return values[0] + values[1]


def handled(x, n, u):
    try:
        return math.log(x[0])
    except ValueError:
        return 0.0


REFUSED = {
    "truths added": lambda x, n, u: (x[0] > 2) + (x[1] > 2),
    "truths in a list": lambda x, n, u: np.sum([x[0] > 2, x[1] > 2]),
    "truths among floats": truths_among_floats,
    "handler": handled,
    "type test": lambda x, n, u: x[0] * (2 if n > 1 and isinstance(n, np.integer) else 1),
    "index": lambda x, n, u: x[n % 3],
    "mask": lambda x, n, u: x[x > 1].sum(),
    "bits": lambda x, n, u: x[0] + (n & 1),
    "whole part": lambda x, n, u: int(x[0]),
    "nansum": lambda x, n, u: np.nansum(np.log(x)),
    "nan_to_num": lambda x, n, u: np.nan_to_num(np.log(x)),
    "logsumexp": lambda x, n, u: special.logsumexp(x),
    "endless branches": lambda x, n, u: next(k for k in itertools.count() if k > x[0]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_tape_cannot_represent_runs_point_by_point(name):
    assert route_if_faithful(REFUSED[name]) == "point by point"


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_traced_density_is_scipys_inside_and_outside_its_support(family):
    name, count, discrete = family.name, family.numargs, isinstance(family, stats.rv_discrete)
    points = np.array(list(itertools.product([-800, -2, 0, 0.3, 1, 5, 900], [-1, 0, 0.4, 1, 3], [0, 0.3, 2.5]))).T
    for method in ("logpmf", "pmf") if discrete else ("logpdf", "pdf", "cdf", "sf", "logcdf", "logsf"):

        def density(x, n, u, method=method):
            shapes = [np.floor(7 * x[1]) if name == "binom" else x[1], x[2]][:count]
            return getattr(getattr(stats, name), method)(x[0], *shapes, **({} if discrete else {"scale": x[2]}))

        with np.errstate(all="ignore"):
            bound = Function.of("f", density, ARGUMENTS, Layout({"value": ()}), PROBE)
            assert ROUTES[bound.route] == "traced" or method in ("logcdf", "logsf")
            if ROUTES[bound.route] == "traced":
                np.testing.assert_allclose(bound(points, PROBE.row)[0], density(points, 0, 0), 1e-9, 1e-300)


def test_a_product_and_a_sum_round_as_in_python():
    def move(x, y):
        return x * x - y * y, 0.1 * x + y, y - 0.3 * x, x * (x + y) - 0.7

    points = np.random.default_rng(0).normal(size=(1, 99)).repeat(2, axis=0)
    arguments = [Argument(UNKNOWN, 0), Argument(UNKNOWN, 1)]
    bound = Function.of("f", move, arguments, Layout({"value": (4,)}), Probe(points[:, :2], np.zeros(0)))
    assert ROUTES[bound.route] == "traced"
    np.testing.assert_array_equal(bound(points, np.zeros(0)), move(*points))
