"""Ensemble Kalman inversion with localisation, on a ring of sites whose exact posterior is known."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb
from seqbayes import EnsembleKalmanInversion as Ensemble

pytestmark = pytest.mark.filterwarnings("ignore:the misfit is")  # as it should be, without localisation


def ring(size, function=lambda field: field[::2]):
    """The model, two rows of data at every other site with some missing, and the posterior's mean and sd."""
    sites, rng = np.arange(size), np.random.default_rng(0)
    gaps = abs(sites[:, None] - sites)
    covariance = np.exp(-np.minimum(gaps, size - gaps) / 3)
    prior = stats.multivariate_normal(np.full(size, 5.0), covariance)
    y = rng.normal(prior.rvs(random_state=rng)[::2], 0.5, (2, size // 2))
    y[0, ::3] = np.nan
    model = sb.Model(
        parameters={"field": sb.Variable(prior, coords={"site": sites})},
        sensors=sb.Sensor("y", function, sb.Gaussian(sd=0.5), dims="station"),
    )
    data = xr.Dataset({"y": (("time", "station"), y)}, {"time": [0, 1], "station_site": ("station", sites[::2])})
    design = np.eye(size)[np.tile(sites[::2], 2)[~np.isnan(y.ravel())]]
    spread = np.linalg.inv(np.linalg.inv(covariance) + design.T @ design / 0.25)
    return model, data, 5 + spread @ design.T @ (y[~np.isnan(y)] - 5) / 0.25, np.sqrt(spread.diagonal())


NEAR = sb.Localization({"site": 4}, period={"site": 120})
VERBS = {
    "invert": lambda *problem: sb.invert(*problem, rng=0)["summary"],
    "run": lambda *problem: sb.run(*problem, rng=0).isel(time=-1),
}


@pytest.mark.parametrize("update", ["transform", "stochastic"])
@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_localisation_lets_few_members_find_a_large_field(verb, update):
    model, data, mean, sd = ring(120)
    local, plain = (verb(model, data, Ensemble(25, steps=2, update=update, localization=x)) for x in (NEAR, None))
    near, far = (np.sqrt((((each.field - mean) / sd) ** 2).mean()) for each in (local, plain))
    assert near < 0.6 and near < far / 2
    assert (local.field_sd / sd).mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("verb", VERBS.values(), ids=VERBS)
def test_a_very_wide_localisation_gives_the_exact_posterior(verb):
    model, data, mean, sd = ring(12)
    found = verb(model, data, Ensemble(20, localization=sb.Localization({"site": 1e7})))
    np.testing.assert_allclose([found.field, found.field_sd], [mean, sd], rtol=1e-7)


def test_a_local_inversion_is_asked_told_and_saved(tmp_path):
    (model, data, *_), method = ring(120, function=None), Ensemble(25, steps=2, localization=NEAR)
    inversion = sb.Inversion(model, data, method, rng=0)
    while not inversion.done:
        inversion.tell(np.stack([inversion.ask().field.values[:, ::2]] * 2, axis=1))
        inversion.save(tmp_path / "state.nc")
        inversion = sb.Inversion.load(tmp_path / "state.nc", model)
    expected = sb.invert(*ring(120)[:2], method, rng=0)
    np.testing.assert_allclose(inversion.result()["posterior"].field, expected["posterior"].field, rtol=1e-9)


def test_mistakes_are_named():
    model, data, *_ = ring(12, function=None)
    with pytest.raises(sb.DataError, match="cannot tell where"):
        sb.Inversion(model, data.drop_vars("station_site"), Ensemble(localization=NEAR))
    with pytest.raises(sb.ModelError, match="no use for localization="):
        Ensemble(scheme="mean-field", localization=NEAR)
    with pytest.raises(sb.ModelError, match=r"must be an sb\.Localization"):
        Ensemble(localization={"site": 4})
