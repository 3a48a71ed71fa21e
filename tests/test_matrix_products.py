"""A constant matrix times a vector is traced a row at a time."""

import numpy as np
import pytest
import xarray as xr
from problems import EXTENDED, KALMAN, UNSCENTED, each_of
from scipy import stats

import seqbayes as sb

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(11, 11)) / 4
PATCHY = DENSE * (RNG.random((11, 11)) < np.linspace(0, 1, 11)[:, None])
DATA = xr.Dataset({"y": (("time", "k"), RNG.normal(size=(6, 11))), "u": (("time", "k"), RNG.normal(size=(6, 11)))})


def run(move, method):
    sensor = sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1), dims="k")
    model = sb.Model({"x": stats.norm(np.ones(11), 1)}, {}, sb.Transition(move, sb.Gaussian(sd=0.3)), sensor)
    return sb.run(model, DATA, method)


def by_sums(matrix, vector):
    return (matrix * vector).sum(axis=1)


@each_of(UNSCENTED, EXTENDED)
@pytest.mark.parametrize("matrix", [DENSE, PATCHY], ids=["dense", "patchy"])
@pytest.mark.parametrize("product", [np.matmul, np.dot, lambda matrix, x: x @ matrix.T], ids=["@", "dot", "left"])
def test_a_product_is_its_sums(product, matrix, method):
    def move_by(product):
        return lambda x, u: product(matrix, x) + product(matrix, np.tanh(x) * u) + product(matrix, u)

    result, expected = run(move_by(product), method), run(move_by(by_sums), method)
    assert "point by point" not in result.attrs["functions"]
    xr.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-12)


def test_a_product_is_known_to_be_affine():
    xr.testing.assert_allclose(run(lambda x: DENSE @ x, KALMAN), run(lambda x: by_sums(DENSE, x), KALMAN))
    with pytest.raises(sb.ModelError, match="not affine"):
        run(lambda x: DENSE @ x**2, KALMAN)


def test_zero_times_infinity_is_still_no_number():
    with pytest.raises(sb.ModelError, match="NaN"):
        run(lambda x: np.eye(11)[[1] * 11] @ (x / np.arange(11)), UNSCENTED)
