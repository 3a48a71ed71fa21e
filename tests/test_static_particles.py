import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import seqbayes as sb

COUNT = 4000
ERROR = 4 / np.sqrt(COUNT / 4)  # four standard errors, in standard deviations, at a quarter of the particles' worth


def run(model, y, method=None, **keywords):
    data = y if isinstance(y, xr.Dataset) else xr.Dataset({"y": ("time", np.array(y, float))})
    return sb.run(model, data, method or sb.ParticleFilter(COUNT), rng=0, **keywords)


def assert_matches(result, name, mean, sd, log_evidence):
    last = result.isel(time=-1)
    assert abs(last[name] - mean) < ERROR * sd
    assert abs(last[f"{name}_sd"] / sd - 1) < ERROR
    assert abs(result.log_likelihood.sum() - log_evidence) < 0.25  # about four standard errors of ten stages


def regression(rows):
    rng = np.random.default_rng(1)
    x = rng.normal(2, 1, rows)
    y = np.where(rng.random(rows) < 0.1, np.nan, 3 - 2 * x + 0.001 * np.arange(rows) + rng.normal(0, 0.3, rows))
    model = sb.Model(
        parameters={"a": stats.norm(1, 100), "b": stats.norm(-1, 10), "c": stats.norm(0, 1)},
        sensors=sb.Sensor("y", lambda a, b, c, x, t: a + b * x + c * t, noise=sb.Gaussian(sd=0.3)),
    )
    return model, xr.Dataset({"y": ("time", y), "x": ("time", x)}, {"time": np.arange(rows)})


@pytest.mark.parametrize("resampling", ["systematic", "residual", "multinomial"])
def test_a_thousand_rows_one_by_one_give_the_exact_posterior(resampling):
    model, data = regression(1000)
    exact = sb.run(model, data, sb.KalmanFilter())
    result = run(model, data, sb.ParticleFilter(COUNT, resampling=resampling))
    for name in "abc":
        assert (abs(result[name] - exact[name]) < ERROR * exact[f"{name}_sd"]).all()
        assert (abs(result[f"{name}_sd"] / exact[f"{name}_sd"] - 1) < ERROR).all()
    assert (abs(result.y_predicted - exact.y_predicted) < ERROR * exact.y_predicted_sd).all()
    assert abs(result.log_likelihood.sum() - exact.log_likelihood.sum()) < 0.4  # thirty stages


@pytest.mark.parametrize("rows", [1, 1000])
def test_both_modes_keep_their_shares(rows):
    sensor = sb.Sensor("y", lambda theta: theta**2, noise=sb.Gaussian(sd=0.2))
    model = sb.Model(parameters={"theta": stats.norm(3, 2)}, sensors=sensor)
    last = run(model, np.ones(rows), keep=["members"]).isel(time=-1)
    share = 0.186721 if rows == 1 else special.expit(-1.5)
    assert abs(last.weight[last.theta_members < 0].sum() - share) < ERROR * np.sqrt(share * (1 - share))


def test_a_bounded_prior_gives_the_conjugate_posterior():
    counts = np.random.default_rng(2).poisson(0.02, 500)
    model = sb.Model(parameters={"rate": stats.gamma(0.5)}, sensors=sb.Sensor("y", lambda rate: rate, sb.Poisson()))
    shape, rate = 0.5 + counts.sum(), 1 + len(counts)
    evidence = (
        special.gammaln(shape) - special.gammaln(0.5) - shape * np.log(rate) - special.gammaln(counts + 1).sum()
    )
    assert_matches(run(model, counts), "rate", shape / rate, np.sqrt(shape) / rate, evidence)


def test_a_discrete_prior_with_its_own_likelihood_stays_discrete_and_right():
    y, sizes = np.random.default_rng(3).normal(17.45, 3, 200), np.arange(100)
    sensor = sb.Sensor("y", log_likelihood=lambda n, observed: -0.5 * ((observed - n) / 3) ** 2)
    result = run(sb.Model(parameters={"n": stats.poisson(30)}, sensors=sensor), y, keep=["members", "sd"])
    joint = stats.poisson(30).logpmf(sizes) - 0.5 * (((y[:, None] - sizes) / 3) ** 2).sum(axis=0)
    mean = special.softmax(joint) @ sizes
    assert (result.n_members % 1 == 0).all()
    last, sd = result.isel(time=-1), np.sqrt(special.softmax(joint) @ (sizes - mean) ** 2)
    assert abs(last.n - mean) < ERROR * sd
    assert abs(result.log_likelihood.sum() - special.logsumexp(joint)) < 0.25


def test_a_row_far_sharper_than_the_prior_is_tempered():
    model = sb.Model(
        parameters={"x": stats.norm(0, 1e4)}, sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=0.01))
    )
    assert_matches(run(model, [5e4]), "x", 5e4, 0.01, stats.norm(0, 1e4).logpdf(5e4))
    with pytest.warns(sb.SeqbayesWarning, match="collapsed"):
        run(model, [5e4], sb.ParticleFilter(COUNT, "bootstrap"))


def test_without_resampling_the_particles_stay_the_priors():
    model = sb.Model(parameters={"x": stats.norm()}, sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1)))
    members = run(model, np.ones(30), sb.ParticleFilter(COUNT, resample_below=0), keep=["members"]).x_members
    assert (members[0] == members[-1]).all()


def test_a_gated_outlier_stays_out_of_the_replayed_past():
    sensor = sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1), gate=0.9999)
    model, y = sb.Model(parameters={"x": stats.norm(0, 3)}, sensors=sensor), np.r_[1, 1, 500, np.ones(200)]
    assert abs(run(model, y).x[-1] - 202 / (202 + 1 / 9)) < ERROR / np.sqrt(202)


def test_a_series_gets_the_same_numbers_alone_and_among_others():
    model, data = regression(60)
    data["site"] = ("time", np.arange(60) % 2)
    together, alone = (
        run(model, each, sb.ParticleFilter(300), series="site")
        for each in (data, data.isel(time=slice(1, None, 2)))
    )
    np.testing.assert_array_equal(together.a[1::2], alone.a)
