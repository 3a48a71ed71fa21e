"""A second run of a model reuses its binding, but only where a new one would be the same."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from problems import KALMAN, UNSCENTED, rows, same, walk
from scipy import stats

import seqbayes as sb

DATA = rows([0.5, np.nan, 3.0, 9.0, 8.0])
SETTINGS = {}


def assert_as_if_new(model, data, method, **options):
    assert sb.run(model, data, method, **options).identical(sb.run(replace(model), data, method, **options))


@pytest.mark.parametrize("method", [UNSCENTED, sb.ParticleFilter(200)])
def test_a_binding_is_kept_and_takes_other_data_and_seeds(method):
    model = walk(lambda x: np.sin(x), q=9.0)
    sb.run(model, DATA, method, rng=1)
    (kept,) = model.shelf.values()
    assert_as_if_new(model, rows([2.0, 1.0], time=[3, 5]), method, rng=2)
    assert [*model.shelf.values()] == [kept]


def test_a_smoother_is_kept_for_its_own_lag_and_without_its_history():
    model = walk(q=1.0)
    for lag, data in ((1, DATA), (1, rows(np.arange(9.0))), (None, DATA), (2, DATA)):
        assert sb.smooth(model, data, KALMAN, lag=lag).identical(sb.smooth(replace(model), data, KALMAN, lag=lag))
        assert not any(kept.history.beliefs.size for kept in model.shelf.values())
    assert_as_if_new(model, DATA, KALMAN)


CHANGES = {
    "a global": lambda parts: SETTINGS.update(slope=0.3),
    "a branch far from the prior": lambda parts: SETTINGS.update(limit=4.0),
    "a default": lambda parts: setattr(parts["move"], "__defaults__", (1.0,)),
    "a noise": lambda parts: parts["sd"].fill(3.0),
    "a matrix": lambda parts: parts["matrix"].fill(2.0),
    "a bound": lambda parts: parts["upper"].fill(2.0),
    "the method's points": lambda parts: parts["spread"].fill(2.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_place_is_seen(change):
    def move(x, push=0.0):
        return np.where(x > SETTINGS["limit"], 0.0, SETTINGS["slope"] * x + np.sin(x) + push)

    SETTINGS.update(slope=0.9, limit=100.0)
    parts = {
        "move": move,
        "sd": np.ones(1),
        "matrix": np.ones((1, 1)),
        "upper": np.array(99.0),
        "spread": np.ones(1),
    }
    model = sb.Model(
        state={"x": sb.Variable(stats.norm(0, 1), bounds=(None, parts["upper"]))},
        transition=sb.Transition(move, sb.Gaussian(sd=2)),
        sensors=sb.Sensor("y", sb.Linear(parts["matrix"]), sb.Gaussian(sd=parts["sd"])),
    )
    method = sb.UnscentedKalmanFilter(parts["spread"])
    before = sb.run(model, DATA, method)
    assert model.shelf
    CHANGES[change](parts)
    assert not sb.run(model, DATA, method).equals(before)
    assert_as_if_new(model, DATA, method)


def test_data_of_other_shapes_and_units_get_their_own_binding():
    model = walk(see=lambda x, weight: x * np.sum(weight), q=1.0)
    for weight in (2.0, ("time", [1, 2, 3, 4, 5]), ("part", [1.0, 2.0]), ("part", [1.0, 2.0, 3.0])):
        assert_as_if_new(model, DATA.assign(weight=weight), KALMAN)
    metres = DATA.assign(weight=2.0, y=DATA.y.assign_attrs(units="m"))
    assert sb.run(model, metres, KALMAN).y_predicted.units == "m"


def test_a_warning_of_one_run_is_not_repeated_in_the_next():
    model = walk(see=lambda x, shift: np.sqrt(x + shift), q=0.1)
    with pytest.warns(sb.SeqbayesWarning, match="failed"):
        sb.run(model, rows([1.0]).assign(shift=0.5), UNSCENTED)
    assert "failed" not in sb.run(model, rows([3.0]).assign(shift=9.0), UNSCENTED)


def test_threads_and_copies_share_no_binding():
    model, series = walk(same, q=1.0), [rows(np.full(2000, level)) for level in np.arange(8.0)]
    expected = [sb.run(model, each, KALMAN) for each in series]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(lambda a, b: a.identical(b), pool.map(lambda y: sb.run(model, y, KALMAN), series), expected))
    assert model.shelf and not copy.deepcopy(model).shelf and not pickle.loads(pickle.dumps(model)).shelf
