"""What `run`, `simulate` and `compare` give back."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import nan
from problems import (
    ALL,
    ENSEMBLES,
    KALMAN,
    SAMPLING,
    STANDARD,
    UNIT_NOISE,
    each_of,
    rows,
    tolerance,
    walk,
)
from reference import random_linear
from scipy import stats

import seqbayes as sb


@each_of(*ALL)
def test_every_method_gives_one_layout(method):
    problem = random_linear(0, rows=4)
    result = sb.run(problem.model, problem.data, method, rng=5)
    common = {"x", "x_sd", "covariance", "log_likelihood", "y_predicted", "y_predicted_sd"}
    assert set(result.data_vars) == common | set(method.health)
    assert result.x.dims == ("time", "x_dim_0")
    assert result.y_predicted.dims == ("time", "channel")
    assert result.covariance.dims == ("time", "unknown", "unknown_2")
    assert list(result.unknown.values) == ["x[0]", "x[1]", "x[2]"]
    assert result.method == type(method).__name__
    assert json.loads(result.settings) == method.settings
    assert result.attrs.get("seed") == (5 if method.random else None)
    assert result.seqbayes_version == sb.__version__


def test_a_large_covariance_is_kept_only_on_request():
    small, large = (random_linear(0, states, rows=2) for states in (32, 33))
    assert "covariance" in sb.run(small.model, small.data, KALMAN)
    assert "covariance" not in sb.run(large.model, large.data, KALMAN)
    assert "covariance" in sb.run(large.model, large.data, KALMAN, keep=["covariance"])


@each_of(*ALL)
def test_keeping_less_changes_no_number(method):
    problem = random_linear(0, rows=6)
    full, bare = (sb.run(problem.model, problem.data, method, rng=0, keep=keep) for keep in (None, []))
    assert set(bare.data_vars) == {"x", "log_likelihood", *method.health}
    xr.testing.assert_allclose(bare, full[list(bare.data_vars)], rtol=1e-9)


@each_of(*ALL)
def test_quantiles_are_the_posteriors(method):
    levels = sb.run(walk(), rows([1]), method, rng=0, keep=["quantiles"]).x_quantiles[0]
    limit = 2.5 / np.sqrt(400) if method in ENSEMBLES else tolerance(method) / 2
    np.testing.assert_allclose(stats.norm.cdf(levels, 0.5, np.sqrt(0.5)), levels["quantile"], atol=limit)


@each_of(*SAMPLING)
def test_weighted_members_average_to_the_mean(method):
    result = sb.run(walk(q=1), rows([1, nan, 2]), method, rng=0, keep=["members"])
    np.testing.assert_allclose((result.x_members * result.weight).sum("member"), result.x)


@each_of(*SAMPLING)
def test_a_recorded_seed_repeats_a_run(method):
    def run(rng):
        return sb.run(walk(see=lambda x: np.sinh(x), q=1), rows([1, 2]), method, rng=rng)

    for rng in (None, np.random.default_rng(1)):
        first = run(rng)
        assert run(first.seed).identical(first)
    assert not run(1).equals(run(2))


@pytest.mark.filterwarnings("ignore:.*(Zarr|zarr)")
@pytest.mark.parametrize("kind", ["netcdf", "zarr"])
@pytest.mark.parametrize("verb", ["run", "compare"])
def test_a_result_survives_a_file(kind, verb, tmp_path):
    data = rows([1, 2, nan, 1], pd.date_range("2020", periods=4), boat=["ada", "bo", "ada", "bo"])
    model, method = walk(prior=sb.Variable(STANDARD, units="m"), q=1), sb.ParticleFilter(100)
    if verb == "run":
        result = sb.run(model, data, method, series="boat", keep=["sd", "covariance", "quantiles", "members"])
    else:
        result = sb.compare(model, data, {"exact": KALMAN, "particles": method}, series="boat")
    getattr(result, f"to_{kind}")(tmp_path / "result")
    loaded = xr.load_dataset(tmp_path / "result", engine={"netcdf": "netcdf4"}.get(kind, kind))
    xr.testing.assert_identical(loaded.set_xindex("boat"), result.copy())  # which is a plain Dataset


def test_a_data_frame_is_data():
    frame = pd.DataFrame({"time": [2, 0, 1], "y": [3, 1, 2]})
    np.testing.assert_allclose(sb.run(walk(q=1), frame, KALMAN).x, [0.5, 1.4, 31 / 13])
    np.testing.assert_allclose(sb.run(walk(q=1), frame.set_index("time").y, KALMAN).x, [0.5, 1.4, 31 / 13])


def test_a_simulation_has_the_models_noises():
    problem = random_linear(1)
    truth, data = sb.simulate(problem.model, 20_000, rng=0)
    x, y = truth.x.values, data.y.values
    for residuals, covariance in (
        (x[1:] - x[:-1] @ problem.F.T - problem.offset, problem.Q),
        (y - x @ problem.H.T, problem.R),
    ):
        white = np.linalg.solve(np.linalg.cholesky(covariance), residuals.T)
        np.testing.assert_allclose(
            white @ white.T / len(residuals), np.eye(len(white)), atol=5 * np.sqrt(2 / len(x))
        )
    assert sb.run(problem.model, data, KALMAN).nis.mean() == pytest.approx(2, abs=5 * 2 / np.sqrt(len(x)))


def test_a_simulation_takes_times_series_and_inputs_from_a_dataset():
    plan = rows([nan] * 4, [0, 1, 2, 4], boat=["a", "b", "a", "b"], speed=[1, 10, 0, 0]).drop_vars("y")
    model = walk(lambda x, speed, dt: x + speed * dt, prior=0)
    truth, data = sb.simulate(model, plan, series="boat", rng=0)
    assert truth.x.values.tolist() == [0, 0, 2, 30]
    np.testing.assert_allclose(sb.run(model, data, KALMAN, series="boat").x, truth.x)


def test_a_simulation_uses_given_parameters_or_each_draw_of_a_posterior():
    model = walk(lambda x, drift: x + drift, prior=0, parameters={"drift": STANDARD})
    assert sb.simulate(model, 3, {"drift": 2, "x": 1}, rng=0)[0].x.values.tolist() == [1, 3, 5]
    posterior = xr.Dataset({"drift": (("chain", "draw"), np.arange(6.0).reshape(2, 3))})
    truth, data = sb.simulate(model, 3, posterior, rng=0)
    np.testing.assert_array_equal(truth.x.isel(time=2).transpose("chain", "draw"), 2 * posterior.drift)
    assert dict(data.y.sizes) == {"chain": 2, "draw": 3, "time": 3}


def test_a_comparison_holds_each_methods_own_run_and_scores():
    model, methods = walk(q=1, noise=UNIT_NOISE), {"exact": KALMAN, "particles": sb.ParticleFilter()}
    truth, data = sb.simulate(model, 10, rng=1)
    comparison = sb.compare(model, data, methods, truth, rng=0)
    for name, method in methods.items():
        found, alone = comparison.sel({"method": name}), sb.run(model, data, method, rng=0)
        np.testing.assert_array_equal(found.x, alone.x)
        assert found.log_evidence == pytest.approx(float(alone.log_likelihood.sum()))
        assert found.x_rmse == pytest.approx(float(np.sqrt(((alone.x - truth.x) ** 2).mean())))
        assert found.seconds > 0
    assert comparison.ess.sel({"method": "exact"}).isnull().all()


def test_a_comparison_measures_an_angles_error_the_short_way():
    model = walk(prior=sb.Variable(179, period=360), period=360)
    truth = rows([0], x=[-179.0])
    assert sb.compare(model, rows([179]), {"exact": KALMAN}, truth).x_rmse[0] == pytest.approx(2)
