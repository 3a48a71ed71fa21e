import arviz
import numpy as np
import pytest
import xarray as xr
from scipy import linalg, stats
from static_problems import ANSWERS, PELTS, TWO_MODES, lynx_and_hare, rosenbrock, static

import seqbayes as sb
from seqbayes.inference.sample import sample

ERROR = 4 / np.sqrt(3000)  # four standard errors of 4,000 nearly independent draws, in standard deviations


@pytest.mark.parametrize("name", ANSWERS)
def test_static_problems_have_their_known_moments_and_evidence(name):
    problem, (*mean, c11, c12, c22, log_evidence) = ANSWERS[name]
    result = sample(*problem, rng=0)
    summary, offsets = result["summary"], result["posterior"].theta.values.reshape(-1, 2) - mean
    assert (abs(summary.theta - mean) < ERROR * np.sqrt([c11, c22])).all()
    spreads = (offsets[:, :, None] * offsets[:, None]).std(axis=0)
    assert (abs(summary.covariance - np.array([[c11, c12], [c12, c22]])) < ERROR * spreads).all()
    assert abs(summary.log_likelihood - log_evidence) < 4 * summary.log_likelihood_se < 0.1


def test_a_hundred_unknowns_behind_a_hilbert_matrix():
    matrix = linalg.hilbert(100)
    y, covariance = matrix.sum(axis=1), np.linalg.inv(np.eye(100) + matrix @ matrix / 0.01)
    model, data = static(sb.vectorized(lambda theta: matrix @ theta), y, 0.1, stats.norm(np.zeros(100), 1))
    summary = sample(model, data, draws=500, rng=0)["summary"]
    assert (abs(summary.theta - covariance @ matrix @ y / 0.01) < 4.5 / np.sqrt(1000) * summary.theta_sd).all()
    assert (summary.theta_sd**2).sum() == pytest.approx(96.983949, abs=4 * np.sqrt(2 * 97 / 1000))


def test_both_modes_are_found():
    theta = sample(*TWO_MODES, rng=0)["posterior"].theta
    assert abs((theta < 0).mean() - 0.186721) < ERROR * 0.39
    assert abs(theta.mean() - 0.622852) < ERROR * theta.std()


def test_lynx_and_hare_match_posteriordb_and_arviz_reads_them():
    model, data = lynx_and_hare(sigma=stats.lognorm([1, 1], scale=np.exp(-1)))
    table = arviz.summary(sample(model, data, draws=500, rng=0)["posterior"].to_dataset(), round_to="none")
    means, sds = np.transpose([*PELTS.values(), (0.248, 0.043), (0.251, 0.043)])
    assert (abs(table["mean"] - means) < 4 * np.hypot(table["mcse_mean"], sds / 100)).all()
    assert (abs(table["sd"] - sds) < 4 * np.hypot(table["mcse_sd"], sds / 100)).all()
    assert table["r_hat"].max() < 1.02 and table["ess_bulk"].min() > 1000


def test_series_share_the_parameters_and_have_their_own_starts(tmp_path):
    sensor = sb.Sensor("y", lambda x: x, noise=sb.Gaussian(sd=0.5))
    model = sb.Model({"x": stats.norm(1, 2)}, {"speed": stats.norm(1, 2)}, sb.ODE(lambda speed: speed), sensor)
    times, sites, y = np.array([0, 0, 1, 2, 3.0]), np.array([0, 1, 0, 1, 0]), np.array([0.1, 3, 0.9, 4.2, 2.0])
    data = xr.Dataset({"y": ("time", y), "site": ("time", np.array(["a", "b"])[sites])}, {"time": times})
    design = np.column_stack([np.eye(2)[sites], times])
    covariance = np.linalg.inv(np.eye(3) / 4 + design.T @ design / 0.25)
    result = sample(model, data, series="site", rng=0)
    found = np.r_[result["summary"].x, result["summary"].speed]
    assert (abs(found - covariance @ (0.25 + design.T @ y / 0.25)) < ERROR * np.sqrt(covariance.diagonal())).all()
    evidence = stats.multivariate_normal(design.sum(axis=1), 4 * design @ design.T + 0.25 * np.eye(5)).logpdf(y)
    assert abs(result["summary"].log_likelihood - evidence) < 4 * result["summary"].log_likelihood_se
    assert result["posterior"].x.dims == ("chain", "draw", "site")
    result.to_netcdf(tmp_path / "posterior.nc")
    assert arviz.from_netcdf(tmp_path / "posterior.nc").posterior.speed.shape == (4, 1000)


def test_units_change_no_answer_and_a_seed_repeats():
    def draws(unit):
        problem = static(lambda theta: theta**2, [unit**2], 0.2 * unit**2, stats.norm(3 * unit, 2 * unit))
        return sample(*problem, draws=30, chains=2, rng=5)["posterior"].theta / unit

    assert draws(1.0).shape == (2, 30)
    np.testing.assert_allclose(draws(1e6), draws(1.0), rtol=1e-6)


def test_mistakes_are_named():
    sensor, data = sb.Sensor("y", lambda x: x, noise=sb.Gaussian(sd=1)), xr.Dataset({"y": ("time", [1.0, 2.0])})
    with pytest.raises(sb.ModelError, match="sample needs a transition without noise"):
        sample(sb.Model({"x": stats.norm()}, {}, sb.ODE(lambda x: -x, diffusion=1), sensor), data)
    with pytest.raises(sb.ModelError, match=r"impossible under nearly every draw.*gave NaN"):
        sample(*static(lambda theta: np.sqrt(theta), [1], 1, stats.norm(-9, 1)), rng=0)
    with pytest.raises(sb.SeqbayesError, match="draws must be"):
        sample(*rosenbrock(1), draws=0)
