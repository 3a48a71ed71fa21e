"""Ctrl-C stops long work. The delay is counted in the processor's time, which other programs do not lengthen."""

import gc
import signal
import threading
import time

import numpy as np
import pytest
import xarray as xr
from problems import KALMAN, rows, same, walk
from scipy import stats

import seqbayes as sb
from seqbayes.inference.likelihood import filtered
from seqbayes.streams import fleet

MANY = sb.ParticleFilter(20_000, "bootstrap")
LONG = rows(np.sin(np.arange(100_000)))


def assert_stops(work, rehearsal):
    """The rehearsal compiles what the work needs."""

    def press():
        while time.process_time() < began + 0.2:
            if finished.wait(0.01):
                return
        pressed.append(time.process_time())
        signal.raise_signal(signal.SIGINT) if not hasattr(signal, "pthread_kill") else signal.pthread_kill(
            main, signal.SIGINT
        )

    rehearsal()
    began, pressed, finished, main = time.process_time(), [], threading.Event(), threading.get_ident()
    threads, handler = threading.active_count(), signal.signal(signal.SIGINT, signal.default_int_handler)
    (finger := threading.Thread(target=press)).start()
    gc.disable()  # Python ignores an interruption that falls in a finaliser
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        gc.enable()
        finished.set(), finger.join()
        signal.signal(signal.SIGINT, handler)
    assert time.process_time() - pressed[0] < 1
    assert threading.active_count() <= threads


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    for module in (fleet, filtered):
        monkeypatch.setattr(module, "cores", lambda: 2)


@pytest.mark.parametrize("verb", [sb.run, sb.smooth])
def test_a_long_series(verb):
    def work(data):
        verb(walk(q=1), data, MANY, **{"lag": 2} if verb is sb.smooth else {})

    assert_stops(lambda: work(LONG), lambda: work(LONG.head(time=3)))


def test_threads_over_series():
    data = LONG.expand_dims(site=2)
    assert_stops(lambda: sb.run(walk(q=1), data, MANY), lambda: sb.run(walk(q=1), data.head(time=3), MANY))


@pytest.mark.parametrize("verb", [sb.fit, sb.sample])
def test_threads_over_parameters(verb, monkeypatch):
    model = walk(lambda x, a: a * x, q=1, parameters={"a": stats.uniform(0, 1)})
    run = filtered.FilterLikelihood._run

    def quick_at_first(likelihood, *arguments):
        """Threads start only after a run has been timed, which here would take too long."""
        if threading.active_count() > alone:
            return run(likelihood, *arguments)
        likelihood._seconds = 1.0
        return 0.0

    alone = threading.active_count() + 1
    monkeypatch.setattr(filtered.FilterLikelihood, "_run", quick_at_first)
    monkeypatch.setattr(filtered.FilterLikelihood, "reconsider", lambda *_: False)
    assert_stops(lambda: verb(model, LONG, MANY, rng=0), lambda: sb.run(model, LONG.head(time=3), MANY))


def test_a_long_interval_of_an_ode():
    model = sb.Model(
        state={"x": stats.norm()},
        transition=sb.ODE(lambda x: np.sin(x), max_step=1e-3),
        sensors=[sb.Sensor("y", same, sb.Gaussian(sd=1))],
    )
    unscented = sb.UnscentedKalmanFilter()
    assert_stops(
        lambda: sb.run(model, rows([0, 1], [0, 3e4]), unscented), lambda: sb.run(model, rows([0, 1]), unscented)
    )


def test_a_stream_goes_on_as_if_the_call_had_not_been_made():
    stream, twin = (sb.Stream(walk(q=1), MANY, rng=0) for _ in range(2))
    first, second, rest = LONG.head(time=2), LONG.isel(time=slice(2, 4)), LONG.isel(time=slice(2, None))
    assert_stops(lambda: stream.run(rest), lambda: (stream.run(first), twin.run(first)))
    xr.testing.assert_identical(stream.run(second), twin.run(second))


def test_slow_rows_from_the_start():
    model = sb.Model(
        state={"x": stats.norm(np.zeros(250))},
        transition=sb.Transition(sb.Linear(np.eye(250) / 2 + 1e-3), sb.Gaussian(sd=1)),
        sensors=[sb.Sensor("y", lambda x: x[0], sb.Gaussian(sd=1))],
    )
    assert_stops(
        lambda: sb.run(model, LONG.head(time=1000), KALMAN), lambda: sb.run(model, LONG.head(time=2), KALMAN)
    )


def test_threads_of_which_the_first_has_finished():
    data = rows(np.zeros(10_002), np.r_[0, 1, np.arange(10_000)], site=["a"] * 2 + ["b"] * 10_000)
    assert_stops(
        lambda: sb.run(walk(q=1), data, MANY, series="site"),
        lambda: sb.run(walk(q=1), data.head(time=4), MANY, series="site"),
    )


def test_a_long_gap():
    model = walk(q=1, step=1)
    assert_stops(lambda: sb.run(model, rows([0, 1], [0, 30_000]), MANY), lambda: sb.run(model, rows([0, 1]), MANY))
