import json
from dataclasses import replace
from functools import cache

import arviz
import numpy as np
import pytest
import xarray as xr
from problems import rows
from scipy import special, stats

import seqbayes as sb
from seqbayes.inference.likelihood import filtered

PRIORS = {"rho": stats.uniform(-1, 2), "q": stats.halfnorm(scale=2)}
MODEL = sb.Model(
    state={"x": stats.norm(1, 2)},
    parameters=PRIORS,
    transition=sb.Transition(lambda x, rho: rho * x + 0.5, sb.Gaussian(sd="q")),
    sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1)),
)


@cache
def observed(count):
    data = sb.simulate(MODEL, np.arange(count), parameters={"rho": 0.7, "q": 0.8}, rng=1)[1]
    return data.where(data.time % 7 != 3)


def by_quadrature(data):
    """Each parameter's posterior mean and standard deviation, from a scalar Kalman filter on a grid."""
    grids = dict(zip(PRIORS, np.meshgrid(np.arange(-0.995, 1, 0.01), np.arange(0.005, 3, 0.01)), strict=True))
    rho, q = grids.values()
    mean, variance, total = 1.0, 4.0, PRIORS["q"].logpdf(q)
    for y in data.y.values:
        if not np.isnan(y):
            total = total - 0.5 * ((y - mean) ** 2 / (variance + 1) + np.log(variance + 1))
            mean, variance = mean + variance / (variance + 1) * (y - mean), variance / (variance + 1)
        mean, variance = rho * mean + 0.5, rho**2 * variance + q**2
    weights = special.softmax(total)
    means = {name: (weights * grid).sum() for name, grid in grids.items()}
    return {name: (mean, np.sqrt((weights * (grids[name] - mean) ** 2).sum())) for name, mean in means.items()}


@pytest.mark.parametrize("method", [sb.KalmanFilter(), sb.ParticleFilter(60)], ids=["exact", "particles"])
def test_the_chains_match_quadrature_and_arviz_agrees_about_them(method, tmp_path):
    found = sb.sample(MODEL, observed(40), method, draws=600, rng=0)
    summary, error = found.summary, 4 / np.sqrt(found.summary.ess.item())
    assert summary.ess > 200
    for name, (mean, sd) in by_quadrature(observed(40)).items():
        assert abs(summary[name] - mean) < error * sd
        assert abs(summary[f"{name}_sd"] / sd - 1) < error
    draws = found.posterior.to_dataset()
    assert draws.rho.dims == ("chain", "draw")
    assert arviz.ess(draws).to_dataarray().min() == pytest.approx(summary.ess.item(), rel=0.1)
    assert arviz.rhat(draws).to_dataarray().max() == pytest.approx(summary.r_hat.item(), abs=0.01)
    assert json.loads(found.attrs["settings"]).get("proposal") != "auto"  # whose estimate is not exactly unbiased
    found.to_netcdf(tmp_path / "posterior.nc")


@pytest.mark.filterwarnings("ignore:these draws cannot be trusted")
def test_threads_change_no_number(monkeypatch):
    monkeypatch.setattr(filtered, "_SECONDS_FOR_A_THREAD", 0.0)
    found = []
    for count in (1, 3):
        monkeypatch.setattr(filtered, "cores", lambda count=count: count)
        found.append(sb.sample(MODEL, observed(40), sb.ParticleFilter(60), draws=20, burn_in=20, rng=0))
    xr.testing.assert_identical(*found)


def test_chains_that_are_too_short_say_so():
    with pytest.warns(sb.SeqbayesWarning, match="cannot be trusted.*raise draws="):
        sb.sample(MODEL, observed(40), sb.KalmanFilter(), draws=10, burn_in=0, rng=0)


def test_a_discrete_parameter_of_a_static_model_gets_its_exact_shares():
    model = sb.Model(parameters={"n": stats.poisson(5)}, sensors=sb.Sensor("y", lambda n: n, sb.Gaussian(sd=1)))
    found = sb.sample(model, rows([7.2, 7.9]), sb.ParticleFilter(), draws=300, rng=0)
    sizes = np.arange(30)
    share = special.softmax(stats.poisson(5).logpmf(sizes) - 0.5 * ((7.2 - sizes) ** 2 + (7.9 - sizes) ** 2))[7]
    assert abs((found.posterior.n == 7).mean() - share) < 2 / np.sqrt(found.summary.ess)


def test_parameters_carried_beside_a_state_keep_their_variety_and_their_posterior():
    data = observed(600)
    last = sb.run(MODEL, data, sb.ParticleFilter(4000), rng=0, keep=["sd", "members"]).isel(time=-1)
    for name, (mean, sd) in by_quadrature(data).items():
        assert len(np.unique(last[f"{name}_members"])) == 4000
        assert abs(last[name] - mean) < sd
        assert 0.7 < last[f"{name}_sd"] / sd < 1.3


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (MODEL, {"max_sweeps": 3}, "max_sweeps= is for tempered SIR"),
        (MODEL, {"method": None, "burn_in": 3}, "burn_in= is for Markov chains"),
        (MODEL, {"method": sb.KalmanFilter}, "must be an instance"),
        (replace(MODEL, parameters={"rho": 0.5, "q": stats.uniform(-2, 1)}), {}, "negative"),
    ],
)
def test_a_mistake_is_named(model, keywords, message):
    with pytest.raises(sb.SeqbayesError, match=message):
        sb.sample(model, observed(40), **{"method": sb.KalmanFilter()} | keywords)
