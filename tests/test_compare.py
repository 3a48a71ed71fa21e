"""The scores of a comparison, and how it prints."""

import time

import numpy as np
import pytest
import xarray as xr
from numba.core.compiler_lock import global_compiler_lock
from problems import ENSEMBLE, KALMAN, UNSCENTED, rows, walk
from reference import random_linear
from scipy import integrate, stats

import seqbayes as sb

EXACT = {"exact": KALMAN}


def crps_by_quadrature(mean, sd, value):
    law = stats.norm(mean, sd)
    below = integrate.quad(lambda x: law.cdf(x) ** 2, -np.inf, value)[0]
    return below + integrate.quad(lambda x: law.sf(x) ** 2, value, np.inf)[0]


def test_scores_are_what_their_definitions_say():
    data, truth = rows([1, np.nan, 4]), rows([0, 0, 0], x=[0.2, 3.5, np.nan])
    found = sb.compare(walk(q=1), data, EXACT, truth).isel(method=0)
    # The estimates are N(1/2, 1/2) and N(1/2, 3/2); the forecasts of the two data, N(0, 2) and N(1/2, 7/2).
    estimates, forecasts = [(0.5, 0.5**0.5, 0.2), (0.5, 1.5**0.5, 3.5)], [(0, 2**0.5, 1), (0.5, 3.5**0.5, 4)]
    assert found.x_crps == pytest.approx(np.mean([crps_by_quadrature(*each) for each in estimates]))
    assert found.y_forecast_crps == pytest.approx(np.mean([crps_by_quadrature(*each) for each in forecasts]))
    assert found.y_forecast_rmse == pytest.approx(np.sqrt((1 + 3.5**2) / 2))
    assert found.nees == pytest.approx((0.3**2 / 0.5 + 3**2 / 1.5) / 2)
    assert found.x_coverage == found.y_forecast_coverage == 0.5


def test_nees_uses_the_whole_covariance():
    model = random_linear(1).model
    truth, data = sb.simulate(model, 30, rng=0)
    found = sb.compare(model, data, EXACT, truth).isel(method=0)
    errors = (found.x - truth.x).values
    assert found.nees == pytest.approx(
        np.mean(errors * np.linalg.solve(found.covariance, errors[..., None])[..., 0])
    )


def test_members_are_scored_as_they_are_and_not_as_a_normal():
    model = walk(see=lambda x: x**2, prior=stats.norm(0, 3))
    methods, truth = {"p": sb.ParticleFilter(500)}, rows([0], x=[3.0])
    found = sb.compare(model, rows([9]), methods, truth, keep=["members"], rng=0).isel(method=0, time=0)
    x, weights = found.x_members.values, found.weight.values
    assert found.x_crps == pytest.approx(weights @ abs(x - 3) - weights @ abs(x[:, None] - x) @ weights / 2)


@pytest.mark.parametrize("keep", [None, ["sd", "predicted", "quantiles"]])
def test_ninety_per_cent_intervals_cover_ninety_per_cent(keep):
    model = walk(lambda x: 0.5 * x, q=1)
    truth, data = sb.simulate(model, 1500, rng=0)
    methods = {"kalman": KALMAN, "unscented": UNSCENTED, "ensemble": ENSEMBLE, "particles": sb.ParticleFilter()}
    found = sb.compare(model, data, methods, truth, rng=1, keep=keep)
    np.testing.assert_allclose([found.x_coverage, found.y_forecast_coverage], 0.9, atol=4 * np.sqrt(0.09 / 1500))
    np.testing.assert_allclose(found.nees, 1, atol=4 * np.sqrt(2 / 1500))


def test_the_truth_is_matched_by_time_and_series():
    model, boats = walk(q=lambda dt: dt), ["a", "b"] * 3
    data, truth = rows([1, 5, 2, 6, 3, 7], [0, 0, 1, 1, 2, 2], boat=boats), [1.0, 4, 2, 5, 3, 6]
    truth = data.assign(x=("time", truth))
    straight = sb.compare(model, data, EXACT, truth, series="boat")
    shuffled = sb.compare(model, data, EXACT, truth.isel(time=[1, 3, 5, 4, 2, 0]), series="boat")
    assert shuffled.x_rmse == straight.x_rmse


def test_a_vague_start_does_not_swamp_the_forecast_scores():
    model = sb.models.local_level()
    _, data = sb.simulate(model, 200, {"level": 2000}, rng=0)
    assert sb.compare(model, data, EXACT).y_forecast_rmse < 2


def test_a_comparison_prints_as_a_table_and_is_a_dataset():
    truth, data = sb.simulate(walk(q=1), 50, rng=0)
    found = sb.compare(walk(q=1), data, {"exact": KALMAN, "<b>": sb.ParticleFilter(30)}, truth, rng=0)
    lines = str(found).splitlines()
    assert lines[0].split() == ["exact", "<b>"]
    assert lines[1].split()[:2] == ["x_rmse", f"{float(found.x_rmse[0]):#.3g}"]
    assert "<b>" not in found._repr_html_()
    assert isinstance(found, xr.Dataset) and type(found.isel(time=0)) is xr.Dataset
    assert found.seqbayes.scores().loc["exact", "nees"] == found.nees[0]


def test_the_time_that_the_compiler_takes_is_not_counted(monkeypatch):
    clock = [0.0]

    class Compiling(sb.KalmanFilter):
        def prepare(self, model):
            clock[0] += 5
            with global_compiler_lock:
                clock[0] += 1000
            return super().prepare(model)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("numba.core.event.timer", lambda: clock[0])
    assert sb.compare(walk(q=1), rows([1, 2]), {"slow": Compiling()}).seconds == 5
