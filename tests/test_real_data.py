"""The Nile, the price of oil and New York's ferries, against answers found by other means."""

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from matplotlib.image import imread
from problems import ALL, KALMAN, PARTICLES, UNSCENTED, each_of, rows, tolerance, walk
from reference import DATA
from scipy import stats
from scripts import run_example

import seqbayes as sb
from seqbayes.demo import ferries, show
from seqbayes_command import main

# From a Rao-Blackwellised filter with 800,000 particles.
FLEET_EVIDENCE, FERRY, FERRY_EVIDENCE = -14171.64, 367791540, -468.604
STATE = ["east", "north", "v_east", "v_north"]


@each_of(*ALL)
def test_the_nile_gives_durbin_and_koopmans_level(method):
    model = walk(prior=stats.norm(0, np.sqrt(1e7)), q=1469.1, noise=sb.Gaussian(cov=15099))
    result = sb.run(model, sb.open_observations(DATA / "nile.csv").rename(volume="y"), method, rng=0)
    limit = max(tolerance(method), 1e-6)
    assert result.log_likelihood.sum() == pytest.approx(-641.585578, abs=4 * limit)
    assert result.x[-1] == pytest.approx(798.37029, abs=limit * 63.5)
    assert result.x_sd[-1] == pytest.approx(np.sqrt(4032.15794), rel=limit)


def test_the_volatility_of_oil_is_that_of_quadrature():
    price = sb.open_observations(DATA / "wti.csv").price.dropna("time")
    returns = (100 * np.log(price).diff("time"))[-1000:].to_dataset(name="y")
    model = sb.Model(
        state={"h": lambda mu, rho, sigma: stats.norm(mu, sigma / np.sqrt(1 - rho**2))},
        parameters={"mu": 1.4, "rho": 0.97, "sigma": 0.18},
        transition=sb.Transition(lambda h, mu, rho: mu + rho * (h - mu), sb.Gaussian(sd="sigma"), step="row"),
        sensors=[sb.Sensor("y", lambda: 0.0, sb.Gaussian(sd=lambda h: np.exp(h / 2)))],
    )
    result = sb.run(model, returns, PARTICLES, rng=0)
    assert result.log_likelihood.sum() == pytest.approx(-2217.3795, abs=0.4)
    assert result.h[-1] == pytest.approx(2.01399, abs=0.02)


@pytest.fixture(scope="module")
def particles():
    return run_example("ferries.py")["track"]


def track(method, data=None, model=ferries.model):
    return sb.run(model, ferries.reports() if data is None else data, method, series="vessel", rng=0)


def errors(result, particles):
    """In the posterior's standard deviations."""
    return np.abs(
        [(result[name].values - particles[name].values) / particles[f"{name}_sd"].values for name in STATE]
    )


def test_particles_find_the_ferries_evidence(particles):
    assert particles.log_likelihood.sum() == pytest.approx(FLEET_EVIDENCE, abs=3)  # its scatter is 0.7
    assert particles.sel(vessel=FERRY).log_likelihood.sum() == pytest.approx(FERRY_EVIDENCE, abs=0.6)


def test_the_unscented_filter_follows_the_ferries(particles):
    result = track(UNSCENTED)
    assert result.log_likelihood.sum() == pytest.approx(-14176.1, abs=0.2)
    assert np.sqrt(np.mean(errors(result, particles) ** 2)) < 0.04
    assert errors(result, particles).max() < 0.26 + 0.17  # its own worst, and the particles'


def test_the_extended_filter_follows_the_ferries_from_rest_where_a_course_has_no_slope(particles):
    result = track(sb.ExtendedKalmanFilter())
    assert np.sqrt(np.mean(errors(result, particles) ** 2)) < 0.06
    assert errors(result, particles).max() < 0.5


def test_the_ensemble_follows_the_ferries(particles):
    result = track(sb.EnsembleKalmanInversion())
    assert result.log_likelihood.sum() == pytest.approx(FLEET_EVIDENCE, abs=8 + 4 * 1.3)
    assert np.sqrt(np.mean(errors(result, particles) ** 2)) < 0.12
    assert errors(result, particles).max() < 1.5


def test_a_ferry_alone_gets_the_particles_that_it_gets_in_the_fleet(particles):
    data = ferries.reports()
    alone = track(sb.ParticleFilter(10_000), data.isel(time=data.vessel.values == FERRY))
    xr.testing.assert_equal(alone.sel(vessel=FERRY), particles.sel(vessel=FERRY))


@pytest.mark.parametrize("degrees", [17, 45, 90, 133, 180, 222, 301])
def test_the_unscented_filter_hardly_cares_where_north_is(degrees):
    data, turn = ferries.reports(), np.exp(1j * np.radians(degrees))
    position = (data.north + 1j * data.east) * turn
    turned = track(UNSCENTED, data.assign(north=position.real, east=position.imag, course=data.course + degrees))
    upright = track(UNSCENTED)
    for prefix in ("", "v_"):
        north, east = f"{prefix}north", f"{prefix}east"
        gap = abs((turned[north] + 1j * turned[east]) / turn - (upright[north] + 1j * upright[east]))
        assert (gap / np.hypot(upright[f"{north}_sd"], upright[f"{east}_sd"])).max() < 0.26
    assert turned.log_likelihood.sum() == pytest.approx(FLEET_EVIDENCE, abs=7)


def test_the_ferries_functions_are_all_compiled(particles):
    assert "traced" in particles.functions
    assert "point by point" not in particles.functions


def test_the_demo_prints_a_comparison_and_writes_its_files(tmp_path, monkeypatch):
    data = ferries.reports()
    monkeypatch.setattr(show, "reports", lambda: data.isel(time=data.vessel.values == FERRY))
    outcome = CliRunner().invoke(main, ["demo", "--output", tmp_path / "new"], catch_exceptions=False)
    tracks = xr.load_dataset(tmp_path / "new/ferries.nc")
    np.testing.assert_allclose(tracks.log_evidence, FERRY_EVIDENCE, atol=2)
    for name, evidence in zip(show.METHODS, tracks.log_evidence.values, strict=True):
        assert any(line.startswith(name) and f"{evidence:.1f}" in line for line in outcome.output.splitlines())
    assert imread(tmp_path / "new/ferries.png").std() > 0


def test_a_filter_of_ones_own_gets_gaps_uneven_time_and_series():
    method = run_example("own_filter.py")["Bootstrap"](20_000)
    data = rows([1, np.nan, 0, 2, np.nan, -1, 1], [0, 0, 0.5, 0.7, 2, 2.1, 2.1], boat=list("abbaabb"))
    methods = {"mine": method, "exact": KALMAN}
    comparison = sb.compare(walk(q=lambda dt: dt), data, methods, series="boat", rng=0)
    for name in ("x", "x_sd", "log_likelihood", "y_predicted", "y_predicted_sd"):
        np.testing.assert_allclose(*comparison[name].values, atol=5 / np.sqrt(20_000 / 4))
