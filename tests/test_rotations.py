"""The rotations and products of padded roots, against exact rational arithmetic and NumPy."""

from fractions import Fraction

import numpy as np
import pytest
from problems import KALMAN
from scipy import stats

import seqbayes as sb
from seqbayes.kernels.compiled import padded
from seqbayes.kernels.rotations import Stack


def absorbed(root, rows):
    stack, root = Stack(*rows.shape), padded(root)
    stack.rows[:] = rows
    stack.absorb_into(root, len(root))
    assert not root[:, len(root) :].any()
    return root[:, : len(root)]


def exact_pivots(rows):
    """The variance of each variable given those before it."""
    rows = np.vectorize(Fraction)(rows)
    covariance, pivots = rows.T @ rows, []
    while len(covariance):
        pivots.append(covariance[0, 0])
        covariance = covariance[1:, 1:] - np.outer(covariance[0, 1:], covariance[0, 1:]) / pivots[-1]
    return np.array(pivots, float)


@pytest.mark.parametrize("size", [1, 3, 4, 5, 9])
@pytest.mark.parametrize("decades", [0, 15, 120])
def test_every_pivot_keeps_its_digits_however_the_rows_differ_in_size(size, decades):
    rng = np.random.default_rng(size)
    for height in (1, size, 2 * size + 1):
        root = np.diag(rng.uniform(1, 2, size)) * 10.0**-decades
        rows = rng.normal(size=(height, size)) * 10.0 ** rng.uniform(-decades, decades / 4, (height, 1))
        result = absorbed(root, rows)
        assert not np.tril(result, -1).any()
        np.testing.assert_allclose(result.diagonal() ** 2, exact_pivots(np.vstack([root, rows])), rtol=1e-10)


def test_a_chain_of_tiny_pivots_loses_no_row():
    rows = np.vstack([np.eye(9)[0], 1e-60 * np.eye(9) + np.eye(9, k=1)])
    result = absorbed(np.zeros((9, 9)), rows)
    np.testing.assert_allclose(result.T @ result, rows.T @ rows, atol=1e-14)


@pytest.mark.parametrize("rank", [0, 2, 5])
def test_rows_of_low_rank_give_their_covariance(rank):
    rng = np.random.default_rng(rank)
    rows = rng.normal(size=(11, rank)) @ rng.normal(size=(rank, 7))
    result = absorbed(np.zeros((7, 7)), rows)
    np.testing.assert_allclose(result.T @ result, rows.T @ rows, atol=1e-12)


def test_an_overflow_in_one_series_of_a_stream_leaves_nothing_in_the_padding():
    model = sb.Model(
        state={"x": stats.norm(np.ones(3), 1)},
        transition=sb.Transition(lambda x, gain: gain * x[::-1] + x, sb.Gaussian(sd=1)),
        sensors=sb.Sensor("y", lambda x: x.sum(), sb.Gaussian(sd=1)),
    )
    troubled, calm = sb.Stream(model, KALMAN, series="name"), sb.Stream(model, KALMAN, series="name")
    for stream in (troubled, calm):
        stream.update(0, name="a", y=1.0, gain=0.5)
    troubled.update(0, name="b", y=1.0, gain=1e300)
    with pytest.raises(sb.ModelError, match="finite"):
        troubled.update(1, name="b", y=1.0, gain=1.0)
    results = [stream.update(1, name="a", y=2.0, gain=0.5) for stream in (troubled, calm)]
    np.testing.assert_equal(*results)
