"""Localisation, against a dense local Kalman filter and against the global ensemble."""

import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import linalg, stats

import seqbayes as sb
from seqbayes.kernels import threads

EnKF = sb.EnsembleKalmanFilter
RING, WIDE = (sb.Localization({"site": width}, period={"site": 40}) for width in (7.28, 1e9))
UNIT = sb.Gaussian(sd=1)
LORENZ = sb.models.lorenz96()


@pytest.fixture(scope="module")
def weather():
    return sb.simulate(LORENZ, 0.05 * np.arange(400), rng=0)


def rmse(result, truth):
    return np.sqrt(((result.x - truth.x) ** 2)[150:].mean()).item()


def taper(r):
    """Gaspari and Cohn's (1999) equation 4.10."""
    inner = -(r**5) / 4 + r**4 / 2 + 5 * r**3 / 8 - 5 * r**2 / 3 + 1
    outer = r**5 / 12 - r**4 / 2 + 5 * r**3 / 8 + 5 * r**2 / 3 - 5 * r + 4 - 2 / (3 * np.maximum(r, 1))
    return np.where(r <= 1, inner, np.where(r < 2, outer, 0))


def field(coords, sensor, dims=()):
    state = {"x": sb.Variable(stats.norm(1, 2), dims=dims, coords=coords)}
    return sb.Model(state, transition=sb.Transition(lambda x: x), sensors=sensor)


def stations(y, **coords):
    """A row of nothing, to show the prior's members, and then these values."""
    coords = {name: ("station", each) for name, each in coords.items()}
    return xr.Dataset({"y": (("time", "station"), [np.nan * y, y])}, {"time": [0, 1], **coords})


def assert_local_kalman(model, data, localization, H, distances, members=8):
    """Each member against Hunt, Kostelich and Szunyogh's transform, for unit noise and distances in half-widths"""
    method = EnKF(members, inflation=1, localization=localization, rotation=False)
    result = sb.run(model, data, method, rng=0, keep=["members", "predicted"])
    before, after = result.x_members.values.reshape(2, -1, members)
    seen = ~np.isnan(y := data.y.values[1].ravel())
    anomalies = before - before.mean(axis=1, keepdims=True)
    Y, innovation = (H @ anomalies)[seen], (y - H @ before.mean(axis=1))[seen]
    for i, weights in enumerate(taper(distances)[:, seen]):
        P = np.linalg.inv((members - 1) * np.eye(members) + (Y.T * weights) @ Y)
        transform = (P @ (Y.T * weights) @ innovation)[:, None] + linalg.sqrtm((members - 1) * P).real
        np.testing.assert_allclose(after[i], before[i].mean() + anomalies[i] @ transform, atol=1e-8)
    return result


def opaque(H):
    """A sensor that does not show which unknowns it reads."""
    return sb.Sensor("y", sb.vectorized(lambda x: H @ x.reshape(H.shape[1], -1)), UNIT, dims="station")


@pytest.mark.parametrize("members", [4, 30])
@pytest.mark.parametrize("period", [None, 90])
def test_a_line_and_a_ring_with_gaps_in_the_data(period, members):
    rng, site = np.random.default_rng(0), np.arange(90)
    y = np.where(rng.random(90) < 0.2, np.nan, rng.normal(size=90))
    gaps = abs(site[:, None] - site)
    assert_local_kalman(
        field({"site": site}, sb.Sensor("y", lambda x: x, UNIT)),
        stations(y).rename(station="site"),
        sb.Localization({"site": 3.3}, period=period and {"site": period}),
        np.eye(90),
        (np.minimum(gaps, period - gaps) if period else gaps) / 3.3,
        members,
    )


@pytest.mark.parametrize("name", ["site", "station_site", "y_site"])
def test_stations_lie_where_their_coordinate_says(name):
    rng, site = np.random.default_rng(1), np.linspace(-5, 5, 12)
    H, places = rng.normal(size=(5, 12)), rng.uniform(-5, 5, 5)
    model, data = field({"site": site}, opaque(H)), stations(rng.normal(size=5), **{name: places})
    result = assert_local_kalman(model, data, sb.Localization({"site": 2}), H, abs(site[:, None] - places) / 2)
    np.testing.assert_array_equal(result.site, site)
    np.testing.assert_array_equal(result["station_site" if name == "site" else name], places)


def test_stations_with_no_coordinate_lie_among_the_unknowns_that_they_read():
    H, site = np.zeros((3, 12)), np.arange(12)
    H[0, 4], H[1, [11, 0]], H[2] = 1, 0.5, 1 / 12
    gaps = abs(site[:, None] - [4, 11.5, 0])
    distances = np.minimum(gaps, 12 - gaps) / 2 * [1, 1, 0]  # the average of all is everywhere
    model, data = (
        field({"site": site}, sb.Sensor("y", sb.Linear(H), UNIT, dims="station")),
        stations(np.arange(3.0)),
    )
    assert_local_kalman(model, data, sb.Localization({"site": 2}, period={"site": 12}), H, distances)


def test_stations_that_move_are_followed():
    rng, site = np.random.default_rng(2), np.arange(12.0)
    places = np.array([[0, 1, 2], [9.5, 3.2, 6.1]])

    def bumps(station_site):
        return np.exp(-((station_site[:, None] - site) ** 2))

    model = field(
        {"site": site}, sb.Sensor("y", lambda x, station_site: bumps(station_site) @ x, UNIT, dims="station")
    )
    data = stations(rng.normal(size=3)).assign(station_site=(("time", "station"), places))
    data = xr.concat([data.isel(time=[0]).fillna(0.5), data.isel(time=[1])], "time")
    assert_local_kalman(
        model, data, sb.Localization({"site": 1.5}), bumps(places[1]), abs(site[:, None] - places[1]) / 1.5
    )


def test_each_dimension_has_its_own_half_width_and_a_station_without_one_reaches_all_along_it():
    rng, coords = np.random.default_rng(3), {"depth": [0, 10, 50], "east": np.arange(5), "north": np.arange(4)}
    H, (east, north) = rng.normal(size=(6, 60)), rng.uniform(0, 4, (2, 6))
    _, x, y = (each.reshape(-1, 1) for each in np.meshgrid(*coords.values(), indexing="ij"))
    localization = sb.Localization({"east": 1, "north": 2, "depth": 5})
    data = stations(rng.normal(size=6), east=east, north=north)
    assert_local_kalman(field(coords, opaque(H)), data, localization, H, np.hypot(x - east, (y - north) / 2))


@pytest.mark.parametrize("mesh", [False, True])
def test_latitude_and_longitude_hold_across_the_pole_and_the_date_line(mesh):
    rng, grid = np.random.default_rng(4), {"lat": [-20, 0, 70, 85], "lon": np.arange(0, 360, 45)}
    lat, lon = (each.ravel() for each in np.meshgrid(*grid.values(), indexing="ij"))
    H, places = rng.normal(size=(3, 32)), {"lat": [89, 0, -10], "lon": [10, -179, -2]}
    (a, b), (c, d) = np.radians([lat[:, None], lon[:, None]]), np.radians(list(places.values()))
    chords = 2 * 6371 * np.sqrt(np.sin((a - c) / 2) ** 2 + np.cos(a) * np.cos(c) * np.sin((b - d) / 2) ** 2)
    model = field(grid, opaque(H))
    if mesh:
        variable = sb.Variable(
            stats.norm(np.ones(32), 2), dims="cell", coords={"lat": ("cell", lat), "lon": ("cell", lon)}
        )
        model = replace(model, state={"x": variable})
    localization = sb.Localization({("lat", "lon"): 1500})
    result = assert_local_kalman(model, stations(rng.normal(size=3), **places), localization, H, chords / 1500)
    assert (result.station_lat.dims, result.lat.dims) == (("station",), ("cell" if mesh else "lat",))


@pytest.mark.parametrize("update", ["transform", "stochastic"])
@pytest.mark.parametrize("members", [10, 50])
@pytest.mark.parametrize(
    "noise",
    [UNIT, sb.StudentT(4, scale=1), sb.Gaussian(cov=linalg.toeplitz(0.5 ** np.arange(40)))],
    ids=["sd", "t", "cov"],
)
def test_a_very_wide_localisation_is_the_global_filter(weather, update, members, noise):
    model = sb.models.lorenz96(forcing=stats.uniform(6, 4), start={"x": stats.norm(0, 1)})
    model = replace(model, sensors=sb.Sensor("y", lambda x: x, noise, dims="site", gate=0.999))
    data = weather[1].isel(time=slice(6)).copy(deep=True)
    data.y[2, ::3], data.y[4, 7] = np.nan, 100
    local, whole = (sb.run(model, data, EnKF(members, update, localization=each), rng=0) for each in (WIDE, None))
    assert whole.rejected[4]
    xr.testing.assert_allclose(local, whole, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("sd", [1e-4, 0])
def test_sharp_sensors_keep_their_digits(sd):
    model = field({"site": np.arange(5)}, sb.Sensor("y", lambda x: x, sb.Gaussian(sd=sd)))
    data = stations(np.arange(5.0)).rename(station="site")
    result = sb.run(model, data, EnKF(20, localization=sb.Localization({"site": 2})), rng=0).isel(time=1)
    np.testing.assert_allclose(result.x, np.arange(5), atol=1e-7)
    np.testing.assert_allclose(result.x_sd, sd, atol=1e-6)
    assert result.log_likelihood == pytest.approx(stats.norm(1, 2).logpdf(np.arange(5)).sum())


def test_ten_members_report_an_honest_nis_and_learn_a_parameter_that_has_no_place(weather):
    truth, data = weather
    result = sb.run(sb.models.lorenz96(forcing=stats.norm(7.5, 0.5)), data, EnKF(10, localization=RING), rng=0)
    assert rmse(result, truth) < 0.3
    assert result.nis[150:].mean() == pytest.approx(40, abs=4 * np.sqrt(80 / 250))
    assert abs(result.forcing[-1] - 8) < min(0.15, 4 * result.forcing_sd[-1])


def test_streams_checkpoints_and_dask_give_the_numbers_of_one_run(weather, tmp_path):
    model = replace(LORENZ, sensors=opaque(np.eye(40)[::2]))
    data = weather[1].isel(time=slice(12), site=slice(0, 40, 2)).rename(site="station")
    data, method = data.assign_coords(site=("station", data.station.values)), EnKF(7, localization=RING)
    whole = sb.run(model, data, method, rng=0)
    xr.testing.assert_equal(sb.run(model, data.chunk(time=5), method, rng=0).compute(), whole)
    stream = sb.Stream(model, method, rng=0)
    stream.run(data.isel(time=slice(6)))
    stream.save(tmp_path / "saved")
    stream = sb.Stream.load(tmp_path / "saved", model)
    np.testing.assert_array_equal(stream.update(data.time[6].item(), y=data.y.values[6])["x"], whole.x[6])
    np.testing.assert_array_equal(stream.run(data.isel(time=slice(7, None))).x, whole.x[7:])


def long_ring():
    sensor = sb.Sensor("y", sb.vectorized(lambda x: x), UNIT)
    model = replace(field({"site": np.arange(900)}, sensor), parameters={"bias": stats.norm(0, 1)})
    data = stations(np.sin(np.arange(900))).rename(station="site")
    return sb.run(model, data, EnKF(20, localization=sb.Localization({"site": 7})), rng=0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_any_number_of_threads_and_a_forked_process_give_the_same_numbers(monkeypatch):
    results = []
    for count in (1, 2, 5):
        monkeypatch.setattr(threads, "cores", lambda count=count: count)
        results.append(long_ring())
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            results.append(pool.apply_async(long_ring).get(timeout=120))
    for result in results[1:]:
        xr.testing.assert_equal(result, results[0])


@pytest.mark.parametrize(
    ("widths", "period", "named"),
    [
        (5, None, "half_widths"),
        ({}, None, "half_widths"),
        ({"site": 0}, None, "positive"),
        ({"site": np.nan}, None, "positive"),
        ({"site": 5}, 40, "period"),
        ({"site": 5}, {"ring": 40}, "'ring'"),
        ({("lat", "lon"): 5}, {"lon": 360}, "'lon'"),
        ({("a", "b", "c"): 5}, None, "pair"),
        ({("lat", "lon"): 5, "lat": 2}, None, "once"),
    ],
)
def test_a_meaningless_localisation_is_refused(widths, period, named):
    with pytest.raises(sb.ModelError, match=named):
        sb.Localization(widths, period=period)


def test_what_cannot_be_placed_is_named():
    model, data = field({"site": np.arange(4)}, opaque(np.eye(4))), stations(np.ones(4))
    with pytest.raises(sb.ModelError, match=r"'east'.*\['site'\]"):
        sb.run(model, data, EnKF(localization=sb.Localization({"east": 1})))
    with pytest.raises(sb.DataError, match="where 'y' is observed"):
        sb.run(model, data, EnKF(localization=sb.Localization({"site": 1})))
    with pytest.raises(sb.DataError, match="'site' to hold finite numbers"):
        sb.run(
            field({"site": list("abcd")}, opaque(np.eye(4))), data, EnKF(localization=sb.Localization({"site": 1}))
        )
