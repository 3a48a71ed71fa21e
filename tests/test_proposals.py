"""The particle filter's proposals, and its ways with a transition that has little noise or none."""

import numpy as np
import pytest
from problems import KALMAN, rows, static, walk
from reference import random_linear
from scipy import stats

import seqbayes as sb


def errors(result, exact, name="x"):
    return (result[name] - exact[name]) / exact[f"{name}_sd"]


@pytest.mark.parametrize("proposal", ["auxiliary", "regularised"])
def test_proposals_converge_to_the_kalman_filter(proposal):
    problem, count = random_linear(0), 200_000
    result = sb.run(problem.model, problem.data, sb.ParticleFilter(count, proposal), rng=0)
    exact = sb.run(problem.model, problem.data, KALMAN)
    allowed = 5 / np.sqrt(result.ess.min().item() / 2)
    assert abs(errors(result, exact)).max() < allowed
    assert abs(errors(result, exact, "y_predicted")).max() < allowed
    assert abs(result.x_sd / exact.x_sd - 1).max() < allowed


def test_the_auxiliary_evidence_is_unbiased():
    model, data = walk(lambda x: 0.9 * x + 0.3, q=0.2), rows([0.5, 2.5, np.nan, -1.0, 1.5])
    exact = sb.run(model, data, KALMAN).log_likelihood.sum()
    result = sb.run(model, data.expand_dims(copy=1500), sb.ParticleFilter(8, "auxiliary", resample_below=1), rng=0)
    ratios = np.exp(result.log_likelihood.sum("time") - exact)
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(ratios.size)


def test_looking_ahead_evens_the_weights():
    model, data = walk(q=0.01, prior=stats.norm(0, 3)), rows([np.nan, 4.0])
    blind, ahead = (
        sb.run(model, data, sb.ParticleFilter(2000, each), rng=0) for each in ("bootstrap", "auxiliary")
    )
    assert ahead.ess[1] > 3 * blind.ess[1]


@pytest.mark.parametrize("q", [0, 1e-12, 1e-8, 1e-6])
def test_the_default_does_not_dwindle_however_small_the_noise(q):
    model = sb.Model(
        state={"x": stats.norm(0, 10), "v": stats.norm(0, 1)},
        transition=sb.Transition(lambda x, v: (x + v, v), sb.Gaussian(cov=q * np.array([[2, 3], [3, 6]]) / 6)),
        sensors=[sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1))],
    )
    data = sb.simulate(model, np.arange(500), rng=0)[1]
    result, exact = sb.run(model, data, sb.ParticleFilter(2000), rng=0), sb.run(model, data, KALMAN)
    allowed = 3 / np.sqrt(2000 / 20)  # the errors of some twenty resamplings add up
    assert np.sqrt((errors(result, exact) ** 2).mean()) < allowed
    assert abs((result.x_sd / exact.x_sd).mean() - 1) < allowed


def test_narrow_modes_are_not_smeared():
    model = walk(see=lambda x: x**2, prior=stats.norm(0, 10), q=1e-3, noise=sb.Gaussian(sd=2))
    result = sb.run(model, rows([100.0] * 30), sb.ParticleFilter(5000), rng=0, keep=["members"])
    assert abs(abs(result.x_members[5:]) - 10).max() < 0.6


def test_regularised_particles_stay_inside_the_bounds():
    model = walk(prior=sb.Variable(stats.uniform(0, 1), bounds=(0, 1)), noise=sb.Gaussian(sd=0.3))
    result = sb.run(model, rows([-0.2] * 40), sb.ParticleFilter(500, "regularised"), rng=0, keep=["members"])
    assert result.x_members.min() > 0
    assert len(np.unique(result.x_members[-1])) == 500


@pytest.mark.filterwarnings("ignore:the particles collapsed")
@pytest.mark.parametrize("proposal", ["regularised", "auto"])
def test_lorenz_63_gets_the_published_error(proposal):
    model = sb.models.lorenz63()
    truth, data = sb.simulate(model, np.arange(600) / 4, rng=0)
    result = sb.run(model, data, sb.ParticleFilter(800, proposal), rng=0)
    misses = np.sqrt(sum((result[name] - truth[name]) ** 2 for name in "xyz") / 3).values[100:]
    blocks = misses.reshape(10, -1).mean(axis=1)
    assert abs(blocks.mean() - 0.28) < min(4 * stats.sem(blocks), 0.1)


@pytest.mark.parametrize("proposal", ["auxiliary", "regularised"])
def test_a_proposal_for_the_transition_is_refused_without_one(proposal):
    with pytest.raises(sb.ModelError, match="has none"):
        sb.run(static(stats.norm()), rows([1.0]), sb.ParticleFilter(100, proposal))
