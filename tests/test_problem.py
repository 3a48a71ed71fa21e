import numpy as np
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb
from seqbayes.inference.posterior import Posterior
from seqbayes.inference.problem import StaticProblem
from seqbayes.streams.observations import Observations

DATA = xr.Dataset(
    {
        "y": ("time", [1.1, 2.3, np.nan, 0.6, 1.2, 0.2]),
        "dose": ("time", [1.0, 2.0, 1.0, 1.0, 2.0, 1.0]),
        "animal": ("time", list("abaaba")),
    },
    {"time": [0, 0.5, 0.7, 1.0, 2.0, 3.5]},
)
NORMAL = np.random.default_rng(0).normal(size=(3, 6))


def decay(start, noise=None):
    return sb.Model(
        state={"x": start},
        parameters={"rate": stats.lognorm(0.5)},
        transition=sb.Transition(lambda x, rate, dt: x * np.exp(-rate * dt), noise),
        sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=0.3)),
    )


def exact(animal, start, rate):
    own = DATA.sel(time=DATA.animal == animal).dropna("time")
    elapsed = (own.time.values - own.time.values[0])[:, None]
    return stats.norm(start * np.exp(-rate * elapsed), 0.3).logpdf(own.y.values[:, None]).sum(axis=0)


def problem_of(model):
    return StaticProblem(Observations(model, DATA, series="animal"), "sb.invert")


def test_series_share_their_parameters_and_each_has_its_own_start():
    problem = problem_of(decay(lambda dose: stats.norm(dose, 0.2)))
    rate = np.exp(0.5 * NORMAL[2])
    expected = exact("a", 1 + 0.2 * NORMAL[0], rate) + exact("b", 2 + 0.2 * NORMAL[1], rate)
    assert problem.joint_size == 3
    np.testing.assert_allclose(problem.joint_log_likelihood(NORMAL), expected)

    posterior = Posterior(problem.model, problem.observations, shared=True)
    for number, draws in enumerate(problem.joint_natural(NORMAL)):
        posterior.add(number, draws.reshape(2, 2, 3), -1.0)
    tree = posterior.tree(xr.Dataset(), {})
    assert tree["posterior"]["x"].dims == ("chain", "draw", "animal")
    assert tree["summary"]["rate"].item() == pytest.approx(rate.mean())
    assert tree["summary"]["x"].sel(animal="b") == pytest.approx(2 + 0.2 * NORMAL[1].mean())


def test_a_known_start_is_no_unknown_and_the_outputs_are_recorded():
    problem = problem_of(decay(1.5))
    record, failed = problem.record(NORMAL[:1], problem.series[0], np.full(6, 1 / 6))
    assert problem.joint_size == 1 and not failed.any()
    np.testing.assert_allclose(record.outputs[:, 0], 1.5 * np.exp(-np.outer([0, 1, 3.5], np.exp(NORMAL[0] / 2))))
    np.testing.assert_allclose(record.sds, 0.3)


def test_points_that_fail_have_no_likelihood_even_if_they_are_most():
    sensor = sb.Sensor("y", lambda a: np.sqrt(a), sb.Gaussian(sd=1))
    problem = problem_of(sb.Model(parameters={"a": stats.norm()}, sensors=sensor))
    values = problem.joint_log_likelihood(np.array([[-1.0, 1.0, -2.0]]))
    assert list(np.isfinite(values)) == [False, True, False] and "NaN" in problem.complaint


def test_transition_noise_is_refused():
    with pytest.raises(sb.ModelError, match="smooth"):
        problem_of(decay(1.0, sb.Gaussian(sd=0.1)))
