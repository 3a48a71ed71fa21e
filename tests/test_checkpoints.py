import dataclasses

import checkpoint_fixtures as fixtures
import netCDF4
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_stream import CART, METHODS, UKF, Bootstrap, assert_same, carts, feed, walk

import seqbayes as sb
from seqbayes.filters.gaussian_belief import GaussianBelief
from seqbayes.streams.live.forms import FORMS, Form


@pytest.mark.parametrize("path", sorted(fixtures.FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_a_checkpoint_of_an_earlier_release_goes_on(path):
    model, method, _ = fixtures.CASES[path.stem.split("-", 2)[2]]
    stream, data = sb.Stream.load(path, model), fixtures.data()
    assert type(stream.method) is type(method)
    held = stream.forecast(data.time[fixtures.SAVED_ROWS - 2], cart="left")
    for name, value in stream.attrs.items():
        assert held[name].item() == pytest.approx(value, rel=1e-12)

    later = {"time": slice(fixtures.SAVED_ROWS, None)}
    result, exact = stream.run(data.isel(later)), sb.run(model, data, sb.KalmanFilter(), series="cart").isel(later)
    error = 4 / np.sqrt(fixtures.POINTS / 4) if method.random else 1e-9  # a quarter of the points count
    for name in ("x", "v"):
        assert (abs(result[name] - exact[name]) < error * exact[f"{name}_sd"]).all()
        np.testing.assert_allclose(result[f"{name}_sd"], exact[f"{name}_sd"], rtol=error / np.sqrt(2))


def test_every_kind_of_belief_has_a_fixture():
    assert {path.stem for path in fixtures.FOLDER.glob("version-1-*.nc")} == {
        f"version-1-{name}" for name in fixtures.CASES
    }


def test_a_late_row_reaches_back_into_an_earlier_release():
    stream, data = sb.Stream.load(fixtures.FOLDER / "version-1-gaussian.nc", fixtures.MOVING), fixtures.data()
    stream.update(data.time[14], cart="left", y=9, gauge="ccc")
    data.y[14] = 9
    exact = sb.run(fixtures.MOVING, data, sb.KalmanFilter(), series="cart")
    np.testing.assert_allclose(stream.run(data.isel(time=[20])).x, exact.x[20])


def test_a_field_that_a_file_predates_is_that_of_a_new_belief(tmp_path, monkeypatch):
    stream, data = sb.Stream(CART, UKF, "cart"), carts()
    updates = feed(stream, data.isel(time=slice(20)))
    with monkeypatch.context() as patch:
        patch.setitem(FORMS, GaussianBelief, Form("a Gaussian", "mean root"))
        stream.save(tmp_path / "a.nc")
    updates += feed(sb.Stream.load(tmp_path / "a.nc", CART), data.isel(time=slice(20, None)))
    assert_same(updates, sb.run(CART, data, UKF, series="cart"))


def test_static_particles_go_on_with_the_same_numbers(tmp_path):
    model, method, _ = fixtures.CASES["static-particles"]
    stream, data, updates = sb.Stream(model, method, rng=0), fixtures.data().drop_vars(["push", "cart"]), []
    for start in range(0, 24, 5):
        updates += feed(stream, data.isel(time=slice(start, start + 5)))
        stream.save(tmp_path / "a.nc")
        stream = sb.Stream.load(tmp_path / "a.nc", model)
    assert_same(updates, sb.run(model, data, method, rng=0))


def test_a_localized_ensemble_goes_on_with_its_adaptive_inflation(tmp_path):
    model = sb.models.lorenz96(sites=8)
    near = sb.Localization({"site": 2}, period={"site": 8})
    method = sb.EnsembleKalmanFilter(6, inflation="adaptive", localization=near)
    data = sb.simulate(model, np.arange(12) * 0.05, rng=0)[1]
    stream = sb.Stream(model, method, rng=0)
    stream.run(data.isel(time=slice(8)))
    stream.save(tmp_path / "a.nc")
    updates = feed(sb.Stream.load(tmp_path / "a.nc", model), data.isel(time=slice(8, None)))
    assert_same(updates, sb.run(model, data, method, rng=0).isel(time=slice(8, None)))


def test_a_truncated_damaged_or_newer_file_is_refused_by_name(tmp_path):
    whole, path = (fixtures.FOLDER / "version-1-particles.nc").read_bytes(), tmp_path / "a.nc"
    flipped = bytearray(whole)
    flipped[whole.index(b"weighted particles")] ^= 1
    for content in (b"", whole[:100], whole[: len(whole) // 2], whole[:-1], flipped):
        path.write_bytes(content)
        with pytest.raises(sb.DataError, match=r"a\.nc is truncated or damaged"):
            sb.Stream.load(path, fixtures.MOVING)
    (path := tmp_path / "b.nc").write_bytes(whole)
    with netCDF4.Dataset(path, "a") as file:
        file.format_version = 99
    with pytest.raises(sb.DataError, match="format version 99"):
        sb.Stream.load(path, fixtures.MOVING)


def test_a_checkpoint_keeps_the_method_the_options_and_attrs(tmp_path):
    method = sb.UnscentedKalmanFilter(alpha=0.5, iterations=1)
    stream = sb.Stream(walk(), method, "id", lateness=pd.Timedelta("1min"), keep="sd")
    stream.attrs["offset"] = {"partition": 2**70}
    stream.save(tmp_path / "a.nc")
    loaded = sb.Stream.load(tmp_path / "a.nc", walk())
    for name in ("method", "series", "seed", "lateness", "keep", "attrs"):
        assert getattr(loaded, name) == getattr(stream, name)


def test_another_model_or_method_is_refused_by_name(tmp_path):
    stream, path = sb.Stream(CART, UKF, "cart"), tmp_path / "a.nc"
    stream.run(carts(5))
    stream.save(path)
    for model, method, cause in [
        (walk(), None, r"state \['x', 'v'\], not \['x'\]"),
        (dataclasses.replace(CART, parameters={"drag": 0.1}), None, "unknown parameters"),
        (dataclasses.replace(CART, parameters={"drag": stats.uniform(0, 1)}), None, "'drag'.*prior has changed"),
        (dataclasses.replace(CART, time_unit="day"), None, "time unit"),
        (CART, METHODS[1], "UnscentedKalmanFilter, not of ParticleFilter"),
        (CART, sb.UnscentedKalmanFilter(iterations=1), "iterations=100, not 1"),
    ]:
        with pytest.raises(sb.ModelError, match=cause):
            sb.Stream.load(path, model, method)
    sb.Stream(CART, Bootstrap()).save(path)
    with pytest.raises(sb.ModelError, match=r"Bootstrap.*pass it as method="):
        sb.Stream.load(path, CART)


def test_what_is_not_plain_data_is_refused_and_the_old_checkpoint_stays(tmp_path):
    stream, path = sb.Stream(walk(), UKF), tmp_path / "a.nc"
    stream.save(path)
    before, stream.attrs["callback"] = path.read_bytes(), print
    with pytest.raises(sb.SeqbayesError, match="not plain data"):
        stream.save(path)
    assert path.read_bytes() == before
