"""Converted filterpy filters, against filterpy itself."""

import copy
import math

import numpy as np
import pytest
import xarray as xr
from filterpy import kalman
from problems import KALMAN, assert_normal, rows, walk
from reference import random_linear

import seqbayes as sb

POINTS = [
    kalman.MerweScaledSigmaPoints(3, alpha=0.3, beta=2, kappa=0),
    kalman.MerweScaledSigmaPoints(3, alpha=1, beta=2, kappa=-1),
    kalman.JulierSigmaPoints(3, kappa=1.5),
    kalman.SimplexSigmaPoints(3),
]
PROBLEM = random_linear(3, missing=0)
CURVED = np.random.default_rng(0).normal([21, 0.4], [0.7, 0.05], (15, 2))


def configured(kf, column=False, **changes):
    kf.x, kf.P = PROBLEM.m0.reshape((-1, 1) if column else -1).copy(), PROBLEM.P0.copy()
    kf.Q, kf.R = PROBLEM.Q, PROBLEM.R
    for name, value in changes.items():
        setattr(kf, name, value)
    return kf


def linear(column=False, **changes):
    return configured(kalman.KalmanFilter(3, 2), column, **{"F": PROBLEM.F, "H": PROBLEM.H} | changes)


def table(zs, **inputs):
    return rows(zs[:, 0], z1=zs[:, 1], **inputs).rename(y="z0")


def assert_same(result, kf, zs, predict=lambda kf: kf.predict(), error=1e-9, **options):
    for k, z in enumerate(zs):
        predict(kf)
        kf.update(z.reshape(-1, *kf.x.shape[1:]), **options)
        np.testing.assert_allclose(result.x[k], kf.x.ravel(), atol=error)
        np.testing.assert_allclose(result.covariance[k], kf.P, atol=error)
        assert result.log_likelihood[k] == pytest.approx(kf.log_likelihood, abs=error)


def swing(x, dt):
    x[0], x[1] = x[0] + dt * math.cos(x[2]), x[1] + dt * math.sin(x[2])  # in place, as filterpy allows
    return x


def radar(x):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


def wrapping(index, period):
    def residual(a, b):
        difference = a - b
        difference[index] = (difference[index] + period / 2) % period - period / 2
        return difference

    return residual


def unscented(points=POINTS[0], **options):
    kf = kalman.UnscentedKalmanFilter(3, 2, 0.5, radar, swing, points, **options)
    return configured(kf, x=np.array([20.0, 7, 0.3]), R=np.array([[0.5, 0.01], [0.01, 0.003]]))


@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("update_first", [False, True])
def test_a_kalman_filter_gives_its_batch_filters_numbers(column, update_first):
    kf, zs = linear(column), PROBLEM.Y.copy()
    zs[4] = np.nan
    data = xr.Dataset({"z": (("time", "channel"), zs)}, {"time": np.arange(len(zs)) ** 2})
    result = sb.run(sb.from_filterpy(kf, dims="channel", update_first=update_first), data, KALMAN)
    means, covariances, _, _ = kf.batch_filter(
        [None if np.isnan(z[0]) else z.reshape(-1, *kf.x.shape[1:]) for z in zs], update_first=update_first
    )
    np.testing.assert_allclose(result.x, means.reshape(-1, 3), atol=1e-10)
    np.testing.assert_allclose(result.covariance, covariances, atol=1e-10)


def test_smoothing_gives_filterpys_rts_smoother():
    kf = linear()
    result = sb.smooth(sb.from_filterpy(kf), table(PROBLEM.Y), KALMAN)
    means, covariances, _, _ = kf.rts_smoother(*kf.batch_filter(PROBLEM.Y)[:2])
    np.testing.assert_allclose(result.x, means, atol=1e-9)
    np.testing.assert_allclose(result.covariance, covariances, atol=1e-9)


def test_a_constant_control_acts_through_b():
    kf = linear(B=np.array([[1.0, 0], [2, 1], [0, -1]]))
    result = sb.run(sb.from_filterpy(kf, u=[0.3, -1]), table(PROBLEM.Y), KALMAN)
    assert_same(result, kf, PROBLEM.Y, lambda kf: kf.predict(np.array([0.3, -1])))


def test_a_control_in_the_data_drives_the_step_after_its_row():
    kf, thrust = linear(True, B=np.array([[1.0], [2], [0]])), np.sin(np.arange(len(PROBLEM.Y)))
    result = sb.run(sb.from_filterpy(kf, u="thrust", update_first=True), table(PROBLEM.Y, thrust=thrust), KALMAN)
    np.testing.assert_allclose(
        result.x, kf.batch_filter(PROBLEM.Y[..., None], us=thrust, update_first=True)[0][..., 0]
    )


def test_one_state_with_numbers_for_matrices_is_copied_and_left_alone():
    kf = kalman.KalmanFilter(1, 1)
    kf.x, kf.P, kf.F, kf.H, kf.Q, kf.R = np.array([2]), 3, 0.5, np.array([1]), 0.25, 1
    model = sb.from_filterpy(kf, "y")
    assert (kf.x, kf.P) == (2, 3)
    kf.H *= 7
    assert_normal(sb.run(model, rows([3]), KALMAN), KALMAN, 2, 0.5)


@pytest.mark.parametrize("points", POINTS, ids=lambda points: type(points).__name__)
def test_an_unscented_filter_gives_filterpys_numbers_with_its_points(points):
    kf = unscented(points)
    result = sb.run(sb.from_filterpy(kf), table(CURVED), sb.UnscentedKalmanFilter(points, iterations=1))
    assert_same(result, kf, CURVED)
    assert "point by point" not in result.functions


def test_an_extended_filter_needs_no_jacobian_and_keeps_its_angle():
    def jacobian(x):
        (east, north), square = x[:2, 0], x[0, 0] ** 2 + x[1, 0] ** 2
        return np.array([[east, north, 0] / np.sqrt(square), [-north, east, 0] / square])

    kf = configured(kalman.ExtendedKalmanFilter(3, 2), x=np.array([[-20.0], [-1], [0]]), F=np.eye(3) + 0.01)
    zs, residual = CURVED + np.array([0, 2.7]), wrapping(1, 2 * np.pi)
    model = sb.from_filterpy(kf, hx=radar, residual=residual)
    result = sb.run(model, table(zs), sb.ExtendedKalmanFilter(iterations=1))
    assert_same(result, kf, zs, HJacobian=jacobian, Hx=radar, residual=residual)


def test_angles_are_found_in_the_residual_functions():
    model = sb.from_filterpy(unscented(residual_x=wrapping(2, 2 * np.pi), residual_z=wrapping(1, 400)), ["r", "b"])
    assert model.sensors[0].period == pytest.approx({"b": 400})
    assert model.state["x"].period.tolist() == [0, 0, 2 * np.pi]
    truth, data = sb.simulate(model, np.arange(30), rng=0)
    scores = sb.compare(model, data, {"ukf": sb.UnscentedKalmanFilter()}, truth=truth)
    assert abs(scores.x[..., 2]).max() <= np.pi
    assert np.isfinite(scores.x_rmse).all()


def test_two_updates_in_a_row_are_right_where_filterpy_reuses_its_points():
    points = kalman.MerweScaledSigmaPoints(1, 1, 2, 0)
    kf = kalman.UnscentedKalmanFilter(1, 1, 1, lambda x: x, lambda x, dt: x, points)
    kf.Q = 0
    result = sb.run(sb.from_filterpy(kf, "y"), rows([1, 1], [0, 0]), sb.UnscentedKalmanFilter(points))
    assert_normal(result.isel(time=-1), KALMAN, 2 / 3, 1 / 3)


def test_sigma_points_are_recorded_by_their_numbers():
    assert sb.UnscentedKalmanFilter(POINTS[0]) == sb.UnscentedKalmanFilter("merwe", alpha=0.3, beta=2, kappa=0)
    with pytest.raises(sb.ModelError, match="alpha="):
        sb.UnscentedKalmanFilter(POINTS[0], alpha=1)


def test_a_simplex_has_no_partner_to_stand_in_for_a_failed_point():
    with pytest.raises(sb.ModelError, match="gave NaN"):
        sb.run(walk(see=lambda x: np.sqrt(x + 0.5)), rows([1]), sb.UnscentedKalmanFilter("simplex"))


class Robot(kalman.ExtendedKalmanFilter):
    def predict_x(self, u=0):
        self.x = swing(copy.copy(self.x), 1)


@pytest.mark.parametrize(
    ("kf", "options", "message"),
    [
        (kalman.InformationFilter(3, 2), {}, "not InformationFilter"),
        (kalman.ExtendedKalmanFilter(3, 2), {}, "hx="),
        (Robot(3, 2), {"hx": radar}, "predict_x.*fx="),
        (linear(alpha=1.02), {}, "fading memory"),
        (linear(M=np.ones((3, 2))), {}, "kf.M"),
        (linear(Q=np.ones(3)), {}, r"kf.Q has shape \(3,\)"),
        (linear(R=-1), {}, "kf.R is not"),
        (linear(), {"observed": "z"}, "observes 2 values"),
        (linear(), {"u": 1}, "no B"),
        (linear(B=np.ones((3, 2))), {"u": 1}, "kf.B takes 2"),
        (linear(B=np.ones((3, 1))), {"u": "thrust"}, "update_first=True"),
        (unscented(residual_z=lambda a, b: np.clip(a - b, -1, 1)), {}, "residual_z does more"),
        (unscented(state_add=lambda x, dx: np.maximum(x + dx, 0)), {}, "state_add does more"),
        (unscented(x_mean_fn=lambda sigmas, weights: sigmas[0]), {}, "x_mean_fn"),
    ],
)
def test_what_cannot_be_converted_is_named(kf, options, message):
    with pytest.raises(sb.ModelError, match=message):
        sb.from_filterpy(kf, **options)
