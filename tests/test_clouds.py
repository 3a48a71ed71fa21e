"""The compiled passes over a cloud, at sizes that leave ragged blocks."""

import numpy as np
import pytest
from problems import rows
from scipy import special, stats

import seqbayes as sb
from seqbayes.kernels.clouds import BLOCK, weighted_covariances, weighted_moments
from seqbayes.kernels.weights import normalise

COUNT = 2 * BLOCK + 21


@pytest.mark.parametrize("first", [1e9, 0.0, -1e200])
def test_moments_far_from_zero_are_exact_wherever_a_weightless_point_lies(first):
    rng = np.random.default_rng(0)
    values, weights = 1e9 + rng.normal(size=COUNT), rng.dirichlet(np.ones(COUNT))
    mean, variance = weighted_moments(np.append(first, values), np.append(0, weights), 0.0)
    assert mean == pytest.approx(1e9 + weights @ (values - 1e9), rel=3e-16)
    assert variance == pytest.approx(np.cov(values - 1e9, aweights=weights, ddof=0), rel=1e-12)


@pytest.mark.parametrize("size", [2, 4, 6])
def test_covariances_are_numpys_and_take_angles_the_short_way(size):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(size, size)) @ rng.normal(size=(size, COUNT)), rng.dirichlet(np.ones(COUNT))
    expected, means, periods = np.cov(points, aweights=weights, ddof=0), points @ weights, np.eye(size)[1] * 360
    points[1] %= 360
    weighted_covariances(points, weights, means, periods, out := np.full((size, size), np.nan))
    np.testing.assert_allclose(np.tril(out, -1), np.tril(expected, -1), atol=1e-12)


@pytest.mark.parametrize("head", [0, -25, -800, -np.inf])
def test_weights_are_normalised_however_light_the_first_are(head):
    rng = np.random.default_rng(0)
    before, log_weights = rng.dirichlet(np.ones(COUNT)), rng.normal(size=COUNT)
    log_weights[:100] += head
    expected, weights, earlier = special.softmax(log_weights), before.copy(), np.empty(COUNT)
    measures = special.logsumexp(log_weights), 1 / (expected @ expected), 1 / (expected**2 / before).sum()
    np.testing.assert_allclose(normalise(log_weights, weights, earlier), measures, rtol=1e-13)
    np.testing.assert_allclose([weights, np.exp(log_weights)], [expected] * 2, rtol=1e-13)
    np.testing.assert_array_equal(earlier, before)


SHAPE = np.array([[2.0, 1], [1, 3]])
DENSITIES = [
    (lambda s: sb.Gaussian(sd=s), lambda y, m, s: stats.norm.logpdf(y, m, s)),
    (lambda s: sb.LogNormal(s), lambda y, m, s: stats.lognorm.logpdf(y, s, scale=m)),
    (lambda s: sb.StudentT(4, s), lambda y, m, s: stats.t.logpdf(y, 4, m, s)),
    (lambda s: sb.StudentT(s, 2), lambda y, m, s: stats.t.logpdf(y, s, m, 2)),
    (lambda s: sb.Poisson(), lambda y, m, s: stats.poisson.logpmf(y, m)),
    (lambda s: sb.NegativeBinomial(s), lambda y, m, s: stats.nbinom.logpmf(y, s, s / (s + m))),
    (
        lambda s: sb.Gaussian(cov=(lambda s: s * SHAPE) if s == "s" else s * SHAPE),
        lambda y, m, s: -((y - m) * np.linalg.solve(SHAPE, y - m) / s + np.log(2 * np.pi * s * 5**0.5)) / 2,
    ),
]


@pytest.mark.parametrize("setting", [1.5, "s"])
@pytest.mark.parametrize(("noise", "log_density"), DENSITIES)
def test_each_particle_is_weighted_by_its_own_density(noise, log_density, setting):
    model = sb.Model(
        {"m": stats.uniform(1, 2), "s": stats.uniform(1, 1)},
        transition=sb.Transition(lambda m, s: (m, s)),
        sensors=sb.Sensor(["y", "z"], lambda m: (m, 2 * m), noise(setting)),
    )
    data = rows([0.0 if noise(1).family == sb.Poisson.family else 2.0]).assign(z=("time", [3.0]))
    result = sb.run(model, data, sb.ParticleFilter(COUNT, "bootstrap"), rng=0, keep=["members"]).isel(time=0)
    m, s = result.m_members.values, result.s_members.values if setting == "s" else setting
    expected = log_density(data.to_dataarray().values, np.array([m, 2 * m]), s).sum(axis=0)
    np.testing.assert_allclose(result.weight, special.softmax(expected), rtol=1e-11)
    assert result.log_likelihood == pytest.approx(special.logsumexp(expected) - np.log(COUNT), rel=1e-12)
