"""A gated sensor skips its outliers, under every method."""

from dataclasses import replace

import numpy as np
import pytest
from numpy import nan
from problems import ALL, STANDARD, UNIT_NOISE, assert_normal, each_of, rows, same, static, tolerance, walk
from reference import kalman_filter, random_linear
from scipy import stats
from scripts import run_example

import seqbayes as sb


def gated(model, gate=0.999):
    return replace(model, sensors=[replace(model.sensors[0], gate=gate), *model.sensors[1:]])


@each_of(*ALL)
def test_a_rejected_row_is_a_missing_one(method):
    problem = random_linear(2, rows=8, missing=0)
    data = problem.data.copy(deep=True)
    data.y[3, 0] += 100
    problem.Y[3] = nan
    result, exact = sb.run(gated(problem.model), data, method, rng=0), problem.exact
    assert np.flatnonzero(result.rejected).tolist() == [3]
    assert_normal(result, method, exact.means, exact.sds**2)
    np.testing.assert_allclose(result.log_likelihood, exact.log_likelihoods, atol=2 * tolerance(method))


@each_of(*ALL)
@pytest.mark.parametrize("model", [walk(), static(STANDARD)], ids=["moving", "static"])
@pytest.mark.parametrize("gate", [0.9, 0.999])
def test_the_gate_lies_at_its_quantile(method, model, gate):
    edge = np.sqrt(2 * stats.chi2(1).ppf(gate))
    inside, outside = (sb.run(gated(model, gate), rows([y]), method, rng=0) for y in (0.97 * edge, 1.03 * edge))
    assert not inside.rejected[0] and inside.x[0] > 1
    assert outside.rejected[0]
    assert_normal(outside, method, 0, 1)


@each_of(*ALL)
def test_the_quantile_counts_only_the_values_present(method):
    model = replace(walk(), sensors=sb.Sensor(["y", "z"], lambda x: (x, 0.0), UNIT_NOISE, gate=0.9))
    y = np.sqrt(2 * 3.6)  # between the quantiles for one value, 2.7, and for two, 4.6
    assert sb.run(model, rows([y], z=[nan]), method, rng=0).rejected[0]
    assert not sb.run(model, rows([y], z=[0.0]), method, rng=0).rejected[0]


@each_of(*ALL)
def test_one_sensors_rejection_leaves_the_other_its_update(method):
    model = replace(walk(), sensors=[sb.Sensor("y", same, UNIT_NOISE, gate=0.99), sb.Sensor("z", same, UNIT_NOISE)])
    result = sb.run(model, rows([50], z=[1]), method, rng=0)
    assert result.rejected[0]
    assert_normal(result, method, 0.5, 0.5)


@each_of(*ALL)
def test_an_angle_is_not_rejected_for_crossing_the_cut(method):
    model = walk(prior=sb.Variable(stats.norm(179, 2), period=360), noise=sb.Gaussian(sd=2), period=360)
    assert sb.run(gated(model), rows([-177, 0]), method, rng=0).rejected.values.tolist() == [False, True]


@each_of(*ALL)
def test_a_lasting_jump_is_followed_in_the_end(method):
    y = np.repeat([0.0, 40], [5, 20])
    result = sb.run(gated(walk(q=0.01)), rows(y), method, rng=0)
    assert np.flatnonzero(result.rejected).tolist() == list(range(5, 13))
    settled = kalman_filter([[1]], [[0.01]], [[1]], [[1]], [40], [[1e6]], y[13:, None])
    assert result.x[-1] == pytest.approx(40, abs=settled.sds[-1, 0])


def test_a_filter_that_cannot_gate_says_so():
    with pytest.raises(sb.ModelError, match="gate="):
        sb.run(gated(walk()), rows([1]), run_example("own_filter.py")["Bootstrap"]())


@pytest.mark.parametrize("gate", [0, 1, 3, nan, "0.9"])
def test_a_gate_is_a_probability(gate):
    with pytest.raises(sb.ModelError, match="probability"):
        gated(walk(), gate)
