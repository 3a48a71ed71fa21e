"""What every `Filter` must get right, as checks that need no test runner."""

import pickle
import random
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import linalg, stats

from seqbayes.errors import ModelError
from seqbayes.filters.protocol import Filter
from seqbayes.inference.smooth import smooth
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.model.declarations import Linear, Sensor, Transition
from seqbayes.model.model import Model
from seqbayes.model.noise import Gaussian
from seqbayes.streams.live.stream import Stream
from seqbayes.streams.run import run

__all__ = ["check_filter"]

_COPIES = 20  # of the series, each with its own random numbers, to measure a random filter's standard error
_START, _SPREAD = np.array([1.0, -0.5]), np.array([[1.0, 0.3], [0.3, 0.5]])
_RATES, _DIFFUSION = np.array([[-0.1, 0.6], [-0.2, -0.3]]), np.array([[0.5, -0.2], [-0.2, 0.4]])
_SEEN, _NOISE = np.array([[1.0, 0.0], [0.7, -1.0]]), np.array([[0.8, 0.3], [0.3, 1.2]])
_TIMES = [0.0, 0.5, 2.0, 2.3, 3.0, 3.0, 4.0]
_Y = np.array([[1.6, 0.9], [0.2, 1.9], [np.nan, 0.4], [-0.9, 0.6], [-1.4, np.nan], [-0.3, -0.8], [-1.8, 0.1]])
_DATA = xr.Dataset({"y": (("time", "channel"), _Y)}, {"time": _TIMES})
_MODEL = Model(
    state={"x": stats.multivariate_normal(_START, _SPREAD)},
    transition=Transition(lambda x, dt: x + dt * _RATES @ x, Gaussian(cov=lambda dt: dt * _DIFFUSION)),
    sensors=[Sensor("y", Linear(_SEEN), Gaussian(cov=_NOISE), dims="channel")],
)


def check_filter(method: Filter, *, bias: float | None = None) -> None:
    """Raise an `AssertionError` that lists each way in which a filter breaks the contract.

    Args:
        method: The filter, with settings that suit a linear Gaussian model of two states.
        bias: How far it may be from the exact answer, in standard deviations or in log-likelihood, beyond five
            of its standard errors. By default 0.03 for a random filter, and 10⁻⁶ for any other.
    """
    bias = (0.03 if method.random else 1e-6) if bias is None else bias
    checks: dict[str, Callable[[], None]] = {
        "filters exactly": lambda: _agrees(method, bias, smoothed=False),
        "smooths exactly, or refuses to": lambda: _smooths(method, bias),
        "draws only from rng": lambda: _repeats(method),
        "keeps series apart": lambda: _keeps_series_apart(method),
        "passes over empty rows": lambda: _passes_over_empty_rows(method),
        "resumes from a checkpoint": lambda: _resumes(method),
        "applies or refuses a gate": lambda: _gates(method),
        "reports its health": lambda: _reports_health(method),
    }
    failures = {}
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            failures[name] = error
    if failures:
        lines = "".join(f"\n- {name}: {error}" for name, error in failures.items())
        raise AssertionError(f"{type(method).__name__} fails these checks:{lines}") from next(
            iter(failures.values())
        )


def _agrees(method: Filter, bias: float, smoothed: bool) -> None:
    result = (smooth if smoothed else run)(_MODEL, _DATA.expand_dims(copy=_COPIES), method, rng=0)
    for row in range(len(_TIMES)):
        mean, covariance, _ = _exact(row, len(_TIMES) if smoothed else row + 1)
        (earlier, spread, before), sd = _exact(row, row), np.sqrt(covariance.diagonal())
        forecast_sd = np.sqrt(np.diag(_SEEN @ spread @ _SEEN.T + _NOISE))
        exact_and_unit = {
            "x": (mean, sd),
            "covariance": (covariance, np.outer(sd, sd)),
            "log_likelihood": (_exact(row, row + 1)[2] - before, 1.0),
            "y_predicted": (_SEEN @ earlier, forecast_sd),
            "y_predicted_sd": (forecast_sd, forecast_sd),
        }
        for name, (exact, unit) in exact_and_unit.items():
            values = result[name].isel(time=row).transpose("copy", ...).values
            found, error = values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(_COPIES)
            if not np.all(abs(found - exact) <= bias * unit + 5 * error):
                raise AssertionError(f"in row {row}, {name} is {found.round(6)} and not {np.round(exact, 6)}")


def _smooths(method: Filter, bias: float) -> None:
    with _unless_refused("cannot smooth"):
        _agrees(method, bias, smoothed=True)


def _exact(row: int, seen: int) -> tuple[Vector, Matrix, float]:
    """A row's mean and covariance given the first `seen` rows, and their evidence, from the whole path's law."""
    path = np.eye(2 * len(_TIMES)).reshape(len(_TIMES), 2, -1)  # each state, in terms of the start and the noises
    for k, dt in enumerate(intervals := np.diff(_TIMES)):
        path[k + 1] += path[k] + dt * _RATES @ path[k]
    shocks = linalg.block_diag(_SPREAD, *(dt * _DIFFUSION for dt in intervals))
    mean, covariance = path[row, :, :2] @ _START, path[row] @ shocks @ path[row].T
    if not seen:
        return mean, covariance, 0.0
    used = np.flatnonzero(~np.isnan(_Y[:seen]))
    outputs, y = np.vstack(_SEEN @ path)[used], _Y.ravel()[used]
    spread = outputs @ shocks @ outputs.T + np.kron(np.eye(seen), _NOISE)[np.ix_(used, used)]
    gain, innovation = np.linalg.solve(spread, outputs @ shocks @ path[row].T).T, y - outputs[:, :2] @ _START
    evidence = stats.multivariate_normal.logpdf(innovation, cov=spread)
    return mean + gain @ innovation, covariance - gain @ spread @ gain.T, evidence


def _repeats(method: Filter) -> None:
    before = _global_randomness()
    first, again, other = (run(_MODEL, _DATA, method, rng=seed) for seed in (0, 0, 1))
    if _global_randomness() != before:
        raise AssertionError("it drew from, or seeded, a global generator")
    _require_same(first, again, "between two runs with one seed")
    if not method.random:
        _require_same(first, other, "between seeds, although random = False")


def _keeps_series_apart(method: Filter) -> None:
    fleet = xr.concat([-_DATA, _DATA], "site").assign_coords(site=["a", "b"])
    among, alone = (run(_MODEL, each, method, rng=0).sel(site="b") for each in (fleet, fleet.sel(site=["b"])))
    _require_same(among, alone, "between a series alone and after another")


def _passes_over_empty_rows(method: Filter) -> None:
    padded = xr.concat([_DATA, _DATA.isel(time=[0]).assign_coords(time=[1.0]) * np.nan], "time")
    plain, other = (run(_MODEL, each, method, rng=0) for each in (_DATA, padded.sortby("time")))
    _require_same(plain, other.isel(time=other.time != 1), "once a row of NaN is added")


def _resumes(method: Filter) -> None:
    stream = Stream(_MODEL, method, rng=0)
    stream.run(_DATA.isel(time=slice(3)))
    with tempfile.TemporaryDirectory() as folder:
        stream.save(path := Path(folder, "stream.nc"))
        whole = run(_MODEL, _DATA, method, rng=0)  # which upsets whatever the filter keeps outside its belief
        stream = Stream.load(path, _MODEL, method=method)
    _require_same(whole.isel(time=slice(3, None)), stream.run(_DATA.isel(time=slice(3, None))), "after a restart")


def _gates(method: Filter) -> None:
    model, data = replace(_MODEL, sensors=[replace(_MODEL.sensors[0], gate=0.999)]), _DATA.copy(deep=True)
    data["y"][3] += 30
    with _unless_refused("gate"):
        if not run(model, data, method, rng=0)["rejected"][3]:
            raise AssertionError("it took in an outlier that the gate should have rejected")


def _reports_health(method: Filter) -> None:
    result = run(_MODEL, _DATA, method, rng=0)
    for name in (name for name in method.health if result[name].isnull().all()):
        raise AssertionError(f"it lists {name!r} but never gives it to out.health")


@contextmanager
def _unless_refused(words: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if words not in str(error):
            raise


def _global_randomness() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _require_same(first: Any, second: Any, when: str) -> None:
    for name in ("x", "covariance", "log_likelihood"):
        if not np.array_equal(first[name], second[name]):
            raise AssertionError(f"{name} differs {when}")
