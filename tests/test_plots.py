"""Plots draw the right numbers, under the right labels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot as plt
from matplotlib.patches import Ellipse
from problems import KALMAN, STANDARD, UNSCENTED, rows, static, walk
from reference import random_linear
from scipy import stats

import seqbayes as sb


@pytest.fixture(autouse=True)
def every_figure_renders():
    yield
    figures = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    for figure in figures:
        figure.draw_without_rendering()


def line(ax, label):
    return next(each for each in ax.lines if each.get_label() == label)


def test_an_estimate_is_drawn_with_its_band_over_the_data_also_from_a_file(tmp_path):
    data = rows([1, 2, np.nan, 4], pd.date_range("2020", periods=4))
    result = sb.run(walk(prior=sb.Variable(STANDARD, units="$_^$"), q=1), data, KALMAN)
    result.to_netcdf(tmp_path / "result.nc")
    _, given = plt.subplots()
    ax = xr.load_dataset(tmp_path / "result.nc").seqbayes.plot(data, level=0.8, ax=given)
    assert ax is given and ax.get_ylabel() == r"x [\$_^\$]"
    np.testing.assert_array_equal(line(ax, "estimate").get_ydata(), result.x)
    np.testing.assert_array_equal(line(ax, "y").get_ydata(), [1, 2, 4])
    edges = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(edges, np.sort(stats.norm(result.x, result.x_sd).interval(0.8), axis=None))


def test_data_on_another_scale_gets_a_panel_of_its_own():
    model = walk(see=lambda x: 100 + 10 * x, q=1)
    _, data = sb.simulate(model, 20, rng=0)
    assert [ax.get_ylabel() for ax in sb.run(model, data, KALMAN).seqbayes.plot(data)] == ["x", "y"]


def test_each_series_has_its_own_line_and_one_selected_finds_its_data():
    data = rows([1, 5, 2, 6], [0, 0, 1, 1], boat=["a", "b", "a", "b"])
    result = sb.run(walk(q=1), data, KALMAN, series="boat")
    np.testing.assert_array_equal(line(result.seqbayes.plot(), "boat b").get_ydata(), result.x[1::2])
    assert line(result.sel(boat="b").seqbayes.plot("y", data), "data").get_ydata().tolist() == [5, 6]


def test_an_angles_line_is_cut_where_it_wraps():
    model = walk(prior=sb.Variable(stats.norm(170, 5), period=360), q=100, period=360)
    ax = sb.run(model, rows([170, 178, 186, 194]), KALMAN).seqbayes.plot()
    assert np.nanmax(abs(np.diff(line(ax, "estimate").get_ydata()))) < 10


def test_a_long_run_is_thinned_but_keeps_its_extremes():
    _, data = sb.simulate(walk(q=1), 50_000, rng=0)
    result = sb.run(walk(q=1), data, KALMAN)
    drawn = line(result.seqbayes.plot(data), "estimate").get_ydata()
    assert len(drawn) < 5000 and (drawn.min(), drawn.max()) == (result.x.min(), result.x.max())


@pytest.mark.parametrize("calendar", ["duration", "noleap"])
def test_other_kinds_of_time_can_be_drawn(calendar):
    days = pd.to_timedelta(np.arange(40), "D")
    times = (
        days if calendar == "duration" else xr.date_range("2000", periods=40, calendar=calendar, use_cftime=True)
    )
    data = rows(10 * np.cos(np.arange(40)), times)
    result = sb.run(walk(q=1), data, KALMAN)
    assert result.seqbayes.plot("x", data).get_xlabel() in ("time [s]", "time [year]")
    assert result.seqbayes.plot_diagnostics(data)[0].get_legend_handles_labels()[1][1] == "too large"


def test_a_field_is_drawn_as_colour_and_one_row_of_it_as_points():
    model = sb.models.lorenz96(sites=16)
    truth, data = sb.simulate(model, 0.05 * np.arange(5), rng=0)
    result = sb.run(model, data, UNSCENTED)
    np.testing.assert_array_equal(result.seqbayes.plot().collections[0].get_array(), result.x.T)
    last = result.isel(time=-1).seqbayes.plot(truth=truth)
    np.testing.assert_array_equal(line(last, "truth").get_ydata(), truth.x[-1])


def test_an_ellipse_holds_the_stated_probability():
    problem = random_linear(1)
    result = sb.run(problem.model, problem.data, KALMAN)
    ax = result.seqbayes.plot_track("x[1]", "x[0]", ellipses=1, level=0.8)
    (ellipse,) = (each for each in ax.patches if isinstance(each, Ellipse))
    turn = np.linspace(0, 6, 7)
    offsets = (
        ellipse.get_patch_transform().transform(np.c_[np.cos(turn), np.sin(turn)]) - result.x.values[-1, [1, 0]]
    )
    precision = np.linalg.inv(result.covariance.values[-1][np.ix_([1, 0], [1, 0])])
    np.testing.assert_allclose(np.sum(offsets @ precision * offsets, axis=1), stats.chi2(2).ppf(0.8))


def test_a_comparison_is_drawn_method_by_method():
    truth, data = sb.simulate(walk(q=1), 30, rng=0)
    found = sb.compare(walk(q=1), data, {"exact": KALMAN, "$p$": sb.ParticleFilter()}, truth, rng=0)
    np.testing.assert_array_equal(line(found.seqbayes.plot(data), r"\$p\$").get_ydata(), found.x[1])
    assert [each.get_xdata()[0] for each in found.seqbayes.plot_scores()[0].lines] == found.x_rmse.values.tolist()
    assert len(found.sel({"method": "$p$"}).seqbayes.plot_diagnostics(data)) == 3
    assert len(found.sel({"method": "exact"}).seqbayes.plot_diagnostics(data)) == 2


def test_a_posterior_and_its_history_are_drawn_also_from_a_file(tmp_path):
    model, data = static(sb.Variable(STANDARD, units="m")), rows([1, 2, 3])
    sb.invert(model, data, sb.UnscentedKalmanInversion()).to_netcdf(tmp_path / "tree.nc")
    with xr.open_datatree(tmp_path / "tree.nc") as inverted:
        for tree in (inverted, sb.sample(model, data, rng=0)):
            ax = tree.seqbayes.plot(truth={"x": 1})
            assert ax.get_xlabel() == "x [m]"
            np.testing.assert_allclose(
                line(ax, "90% interval").get_xdata(), stats.norm(1.5, 0.5).interval(0.9), atol=0.1
            )
            assert tree.seqbayes.plot_convergence()[0].get_xlabel() == "iteration"
            assert tree.seqbayes.plot_convergence("x").get_xlabel() == "draw"


def test_mistaken_requests_are_refused():
    plots = sb.run(walk(q=1), rows([1, 2]), KALMAN).seqbayes
    for request, words in [
        (lambda: plots.plot("z"), "choose from x, y"),
        (lambda: plots.plot(level=90), "probability"),
        (lambda: plots.plot(["x", "y"], ax=plt.gca()), "2 panels"),
        (lambda: plots.plot(rows([1, 2]).rename(y="z")), "none of the observed"),
        (plots.plot_track, "two unknowns"),
        (plots.plot_scores, "sb.compare"),
    ]:
        with pytest.raises(sb.SeqbayesError, match=words):
            request()
