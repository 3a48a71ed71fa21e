"""Resampling is unbiased in every scheme, and the random numbers behind it are what they claim to be."""

import copy

import numpy as np
import pytest
from scipy import stats

from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import SCHEMES, resample
from seqbayes.kernels.weights import normalised

every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def seeded(seed=0):
    return Random(np.random.SeedSequence(seed))


def family_sizes(weights, count, scheme, repeats=5000):
    rng, weights = seeded(), np.array(weights, float)
    ancestors = (resample(weights, count, rng, scheme) for _ in range(repeats))
    return np.array([np.bincount(each, minlength=len(weights)) for each in ancestors])


def assert_mean_is(expected, repeats):
    error = repeats.std(axis=0) / np.sqrt(len(repeats))
    assert np.all(np.abs(repeats.mean(axis=0) - expected) <= 4 * error + 1e-12)


@every_scheme
@pytest.mark.parametrize("count", [1, 4, 7])
@pytest.mark.parametrize("weights", [(0.5, 0.3, 0.15, 0.05), (0.05, 0.15, 0.3, 0.5)])
def test_each_particle_is_drawn_as_often_as_its_weight_says(scheme, count, weights):
    assert_mean_is(count * np.array(weights), family_sizes(weights, count, scheme))


@every_scheme
def test_resampled_particles_keep_their_weighted_mean(scheme):
    weights, _ = normalised(np.log([0.1, 0.2, 0.3, 0.4]))
    assert_mean_is(2, family_sizes(weights, 4, scheme) @ np.arange(4) / 4)


@every_scheme
@pytest.mark.parametrize("weights", [(0, 0, 0.3, 0, 0.7, 0), (1, 0, 0), (0, 0, 1), (0, *[0.1] * 10, 0)])
@pytest.mark.parametrize("count", [1, 10, 33])
def test_a_particle_of_zero_weight_is_never_drawn(scheme, weights, count):
    sizes = family_sizes(weights, count, scheme, repeats=300)
    assert not sizes[:, np.array(weights) == 0].any()


@every_scheme
def test_weights_that_sum_to_less_than_one_still_pass_over_a_zero(scheme):
    assert not family_sizes((0, 0.5, 0.499, 0), 100, scheme, repeats=300)[:, [0, 3]].any()


def test_systematic_families_are_within_one_of_their_expected_size():
    weights = seeded().dirichlet(np.ones(50))
    assert np.abs(family_sizes(weights, 200, "systematic", repeats=300) - 200 * weights).max() < 1


def test_multinomial_families_are_binomial():
    observed = np.bincount(family_sizes((0.5, 0.3, 0.15, 0.05), 4, "multinomial")[:, 1])
    assert stats.chisquare(observed, 5000 * stats.binom(4, 0.3).pmf(range(5))).pvalue > 1e-3


@pytest.mark.parametrize("scheme", ["systematic", "stratified", "residual"])
@pytest.mark.parametrize("count", [10, 49, 64, 1000])
def test_equal_weights_keep_every_particle(scheme, count):
    assert (family_sizes(np.full(count, 1 / count), count, scheme, repeats=20) == 1).all()


@pytest.fixture(scope="module")
def normals():
    return seeded().normals(4_000_000)


def test_normal_draws_have_the_normal_moments(normals):
    power = np.ones(len(normals))
    for moment in [0, 1, 0, 3, 0, 15]:
        power *= normals
        assert_mean_is(moment, power)


def test_normal_draws_fill_bins_of_equal_probability_evenly(normals):
    counts = np.bincount((1000 * stats.norm.cdf(normals)).astype(int))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_successive_normal_draws_are_uncorrelated(normals):
    assert_mean_is(0, normals[1:] * normals[:-1])
    assert_mean_is(1, (normals[1:] * normals[:-1]) ** 2)


def test_normal_draws_reach_into_both_tails():
    rng = seeded()
    batches = (rng.normals(1_000_000) for _ in range(30))
    far = np.concatenate([batch[np.abs(batch) > 3.5] for batch in batches])
    for edge in [3.5, 4, 4.2, 4.5, 4.8]:
        expected = 30e6 * stats.norm.sf(edge)
        for side in (far, -far):
            assert abs(np.count_nonzero(side > edge) - expected) < 4 * np.sqrt(expected)


def mixed_draws(rng):
    """From the compiled stream and from NumPy's, whose 32-bit draws leave half a word behind."""
    return np.concatenate([rng.normals(5), rng.integers(100, size=3, dtype=np.uint32), rng.normal(size=2)])


def test_a_restored_snapshot_or_a_copy_repeats_the_coming_draws():
    rng = seeded()
    mixed_draws(rng)
    snapshot, twin = rng.snapshot(), copy.deepcopy(rng)
    coming = mixed_draws(rng)
    for other in (twin, seeded(1).restore(snapshot), rng.restore(snapshot)):
        np.testing.assert_array_equal(mixed_draws(other), coming)


def test_normal_draws_do_not_depend_on_how_they_are_batched():
    rng = seeded()
    np.testing.assert_array_equal(np.append(rng.normals(3), rng.normals(2, 500)), seeded().normals(1003))
