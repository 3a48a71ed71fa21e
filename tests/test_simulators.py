"""Inversion of simulators that are slow, that fail, or that run elsewhere."""

import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from problems import rows
from scipy import stats
from static_problems import ANSWERS, static

import seqbayes as sb
from seqbayes import EnsembleKalmanInversion as Ensemble
from seqbayes.errors import SeqbayesWarning

UNSCENTED = sb.UnscentedKalmanInversion()
METHODS = {
    "unscented": UNSCENTED,
    "mean-field": Ensemble(10),
    "stochastic": Ensemble(10, steps=3, update="stochastic"),
    "aldi": Ensemble(10, scheme="aldi", steps=8, tolerance=0.1),
}
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
MATRIX, PRIOR = np.array([[1.0, 2], [3, 4], [5, 6]]), stats.norm([0, 0], 1)
MEAN = ANSWERS["overdetermined"][1][:2]
ELSEWHERE = static(None, [3, 7, 10], 0.1, PRIOR)


def simulator(theta):
    return MATRIX @ [float(f"{value:.17g}") for value in theta]  # by way of text, which cannot be traced


def here(function=simulator):
    return static(function, [3, 7, 10], 0.1, PRIOR)


def outputs_of(inversion):
    return np.array([simulator(theta) for theta in inversion.ask().theta.values])


def finished(inversion):
    while not inversion.done:
        inversion.tell(outputs_of(inversion))
    return inversion.result()


def assert_same(first, second):
    for group in ("posterior", "summary", "history"):
        xr.testing.assert_equal(first[group].to_dataset(), second[group].to_dataset())


def test_an_executor_gets_every_run_and_changes_no_number():
    threads = []

    def watched(theta):
        outputs = simulator(theta)
        threads.append(threading.current_thread())
        return outputs

    with ThreadPoolExecutor(2) as pool:
        result = sb.invert(*here(watched), Ensemble(10), refine=100, executor=pool, rng=0)
    assert_same(result, sb.invert(*here(), Ensemble(10), refine=100, rng=0))
    assert len(threads) == result["summary"].runs and threading.current_thread() not in threads


def test_runs_can_go_to_other_processes():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        result = sb.invert(*here(), UNSCENTED, executor=pool)
    np.testing.assert_allclose(result["summary"].theta, MEAN, atol=1e-4)


def test_runs_can_go_to_a_dask_client(tmp_path):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "local_directory": tmp_path}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=1, processes=False, scheduler_kwargs=scheduler, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        result = sb.invert(*here(), UNSCENTED, executor=client)
    assert_same(result, sb.invert(*here(), UNSCENTED))


def test_a_transition_goes_to_the_executor_step_by_step():
    model = sb.Model(
        {"x": stats.norm(1, 1)},
        {"rate": stats.norm(0, 1)},
        sb.Transition(lambda x, rate: float(x) + float(rate)),
        sb.Sensor("y", lambda x: x, sb.Gaussian(sd=0.5)),
    )
    with ThreadPoolExecutor(2) as pool:
        result = sb.invert(model, rows([1, 2, 2.5]), UNSCENTED, executor=pool)
    assert_same(result, sb.invert(model, rows([1, 2, 2.5]), UNSCENTED))


def test_the_progress_bar_counts_runs(capsys):
    runs = sb.invert(*here(), UNSCENTED, progress=True)["summary"].runs
    assert f"{runs:.0f} runs" in capsys.readouterr().err
    sb.invert(*here(), UNSCENTED)
    assert not capsys.readouterr().err


def failing(count, of, failure):
    calls = []

    def unreliable(theta):
        outputs = simulator(theta)
        calls.append(None)
        return failure() if (len(calls) - 1) % of >= of - count else outputs

    return here(unreliable)


@pytest.mark.parametrize("failure", [lambda: np.nan, lambda: [1, np.inf, 1], lambda: 1 / 0])
@pytest.mark.parametrize("method, runs", [(UNSCENTED, 5), (Ensemble(10), 10), (Ensemble(10, steps=3), 10)])
def test_a_failed_run_in_every_iteration_is_counted_and_costs_a_linear_answer_nothing(method, runs, failure):
    with pytest.warns(SeqbayesWarning, match=r"\d+ of \d+ model runs failed"):
        summary = sb.invert(*failing(1, runs, failure), method, rng=0)["summary"]
    assert summary.failed_runs == summary.runs / runs
    np.testing.assert_allclose(summary.theta, MEAN, atol=1e-3)
    np.testing.assert_allclose(summary.theta_sd**2, [0.0224849, 0.0140545], rtol=3e-3)


@pytest.mark.parametrize("count", [9, 10])
def test_mostly_failed_runs_are_a_prompt_error_with_the_cause(count):
    with pytest.raises(sb.ModelError, match=f"{count} of 10 .* in iteration 1.*ZeroDivisionError") as caught:
        sb.invert(*failing(count, 10, lambda: 1 / 0), Ensemble(10), rng=0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@each_method
def test_asking_and_telling_is_inverting(method):
    told, run = finished(sb.Inversion(*ELSEWHERE, method, rng=0)), sb.invert(*here(), method, rng=0)
    np.testing.assert_allclose(told["posterior"].theta, run["posterior"].theta, rtol=1e-9)


@each_method
def test_saving_and_loading_at_every_iteration_changes_no_number(method, tmp_path):
    inversion = sb.Inversion(*ELSEWHERE, method, rng=0)
    while not inversion.done:
        outputs = outputs_of(inversion)
        inversion.save(tmp_path / "state.nc")
        inversion = sb.Inversion.load(tmp_path / "state.nc", ELSEWHERE[0])
        inversion.tell(outputs)
    assert_same(inversion.result(), finished(sb.Inversion(*ELSEWHERE, method, rng=0)))
    assert [each.name for each in tmp_path.iterdir()] == ["state.nc"]


def test_restarts_survive_saving(tmp_path):
    model, data = static(None, [3, 7, 20], 0.1, PRIOR)
    inversion = sb.Inversion(model, data, UNSCENTED, restarts=1)
    while not inversion.done:
        inversion.tell(outputs_of(inversion))
        inversion.save(tmp_path / "state.nc")
        inversion = sb.Inversion.load(tmp_path / "state.nc", model)
    with pytest.warns(SeqbayesWarning, match="after 1 restarts"):
        assert_same(inversion.result(), finished(sb.Inversion(model, data, UNSCENTED, restarts=1)))


def test_another_process_resumes_from_the_file(tmp_path):
    inversion, path = sb.Inversion(*ELSEWHERE, METHODS["stochastic"]), tmp_path / "state.nc"
    inversion.tell(outputs_of(inversion))
    inversion.save(path)
    program = (
        f"import sys; sys.path[:0] = {sys.path!r}\n"
        "from test_simulators import *\n"
        "inversion = sb.Inversion.load(sys.argv[1], ELSEWHERE[0])\n"
        "inversion.tell(outputs_of(inversion))\n"
        "inversion.save(sys.argv[1])\n"
    )
    subprocess.run([sys.executable, "-c", program, path], check=True)
    resumed = sb.Inversion.load(path, ELSEWHERE[0])
    assert resumed.iteration == 2
    assert_same(finished(resumed), finished(inversion))


def test_a_file_of_format_version_1_still_loads():
    inversion = sb.Inversion.load(Path(__file__).with_name("inversion_v1.nc"), ELSEWHERE[0])
    assert inversion.iteration == 2
    np.testing.assert_allclose(finished(inversion)["summary"].theta, MEAN, atol=1e-3)


def test_a_file_refuses_another_model_and_damage(tmp_path):
    sb.Inversion(*ELSEWHERE, UNSCENTED).save(path := tmp_path / "state.nc")
    with pytest.raises(sb.ModelError, match="the prior of 'theta' differs"):
        sb.Inversion.load(path, static(None, [3, 7, 10], 0.1, stats.norm([0, 0], 2))[0])
    with pytest.raises(sb.ModelError, match="the noise differs"):
        sb.Inversion.load(path, static(None, [3, 7, 10], 0.2, PRIOR)[0])
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(sb.DataError, match="truncated or damaged"):
        sb.Inversion.load(path, ELSEWHERE[0])


def test_outputs_over_time_and_series_are_matched_by_their_labels():
    def model(function):
        sensor = sb.Sensor(["y", "z"], function, sb.Poisson())
        return sb.Model(parameters={"rate": stats.gamma(20)}, sensors=sensor)

    counts, dims = np.array([[20, 31], [44, np.nan], [58, 80]]), ("time", "site")
    data = xr.Dataset({"y": (dims, counts), "z": (dims, 2 * counts), "dose": ("time", [1.0, 2, 3])})
    data = data.assign_coords(time=[0, 1, 2], site=["a", "b"])
    inversion = sb.Inversion(model(None), data, UNSCENTED)
    while not inversion.done:
        y = data.dose * inversion.ask().rate
        with pytest.raises(sb.DataError, match="'site' is labelled"):
            inversion.tell(xr.Dataset({"y": y, "z": 2 * y}).isel(site=[1, 0]))
        inversion.tell(xr.Dataset({"y": y, "z": 2 * y}))
    expected = sb.invert(model(lambda rate, dose: (rate * dose, 2 * rate * dose)), data, UNSCENTED)
    xr.testing.assert_allclose(inversion.result()["summary"].to_dataset(), expected["summary"].to_dataset())


def test_a_refused_telling_changes_nothing():
    inversion = sb.Inversion(*ELSEWHERE, Ensemble(10), rng=0)
    asked, outputs = inversion.ask(), outputs_of(inversion)
    for wrong, message in [
        (outputs.T, r"shape \(3, 10\)"),
        ({"z": outputs}, "no 'y'"),
        (np.full((10, 3), "text"), "array of numbers"),
        (np.where(np.arange(10)[:, None] > 3, np.nan, outputs), "6 of 10 model runs failed"),
        (xr.Dataset({"y": (("member", "datum"), outputs)}, attrs={"iteration": 4}), "of iteration 4"),
    ]:
        with pytest.raises(sb.SeqbayesError, match=message):
            inversion.tell(wrong)
        xr.testing.assert_identical(inversion.ask(), asked)
    with pytest.raises(sb.SeqbayesError, match="not finished"):
        inversion.result()
    assert_same(finished(inversion), sb.invert(*here(), Ensemble(10), rng=0))
    with pytest.raises(sb.SeqbayesError, match="is done"):
        inversion.ask()
