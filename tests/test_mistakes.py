"""A mistaken model or mistaken data gives an error that says where to look."""

import numba
import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from problems import KALMAN, SMALL, STANDARD, UNIT_NOISE, each_of, rows, same, walk
from scipy import stats

import seqbayes as sb

DATA = rows([0.1, 0.2, 0.3, 0.4], [70, 71, 72, 73], z=[0.0] * 4, width=[1, 1, -1, 1], boat=["ada"] * 4)


def pair(move=lambda a, b: (a, b), noise=UNIT_NOISE, see=lambda a, b: (a, b)):
    return sb.Model(
        {"a": STANDARD, "b": STANDARD}, {}, sb.Transition(move, noise), [sb.Sensor(["y", "z"], see, UNIT_NOISE)]
    )


def assert_mentions(error, words):
    text = "\n".join([str(error.value), *getattr(error.value, "__notes__", [])])
    assert [word for word in words if word not in text] == [], text


MODELS = {
    "unknown name": (lambda: walk(lambda x, sped: x, parameters={"speed": 1}), ["sped", "speed", "transition"]),
    "unknown setting": (lambda: walk(noise=sb.Gaussian(sd="wdth")), ["wdth", "width"]),
    "observed as input": (lambda: walk(lambda x, y: x + y), ["'y'", "transition"]),
    "name twice": (lambda: walk(parameters={"x": 1}), ["'x'", "twice"]),
    "reserved name": (lambda: walk(parameters={"dt": 1}), ["'dt'"]),
    "unfrozen prior": (lambda: walk(prior=stats.norm), ["'x'", "stats.norm(0, 1)"]),
    "negative prior width": (lambda: walk(prior=stats.norm(0, -1)), ["'x'"]),
    "prior of nan": (lambda: walk(prior=nan), ["'x'"]),
    "covariance of wrong shape": (
        lambda: pair(noise=sb.Gaussian(cov=[[1, 1]])),
        ["transition", "(1, 2)", "(2, 2)"],
    ),
    "too many sds": (lambda: pair(noise=sb.Gaussian(sd=[1, 1, 1])), ["transition", "(3,)"]),
    "indefinite covariance": (lambda: pair(noise=sb.Gaussian(cov=[[1, 2], [2, 1]])), ["transition", "cov"]),
    "lopsided covariance": (lambda: pair(noise=sb.Gaussian(cov=[[1, 0.5], [0, 1]])), ["transition", "symmetric"]),
    "one value for two": (lambda: pair(see=lambda a: a), ["sensor of y, z", "2"]),
    "three values for two": (lambda: pair(lambda a, b: (a, b, a)), ["transition", "a, b"]),
    "nothing returned": (lambda: walk(lambda x: None), ["transition", "None"]),
    "matrix of wrong shape": (lambda: pair(sb.Linear(np.eye(3))), ["transition", "(3, 3)", "(2, 2)"]),
    "negative variance": (lambda: walk(q=-1), ["transition", "-1"]),
    "negative sd at a row": (lambda: walk(noise=sb.Gaussian(sd="width")), ["sensor of y", "72", "ada"]),
    "negative variance at a row": (lambda: walk(q="width"), ["transition", "73", "ada"]),
    "nan from a transition": (lambda: walk(lambda x, width: x * np.sqrt(width)), ["transition", "73", "ada"]),
    "nan from a sensor": (lambda: walk(see=lambda x, width: x + np.log(width)), ["sensor of y", "72", "ada"]),
    "infinity from a sensor": (lambda: walk(see=lambda x, width: x / (width + 1)), ["sensor of y", "72"]),
    "array for one value": (lambda: walk(see=lambda x: x * np.ones(3)), ["sensor of y", "(3,)", "dims="]),
    "absent dimension": (
        lambda: sb.Model(parameters={"x": STANDARD}, sensors=sb.Sensor("y", same, UNIT_NOISE, dims="site")),
        ["'site'", "dims="],
    ),
    "unknown as index": (lambda: walk(see=lambda x: np.arange(9)[x]), ["sensor of y", "int("]),
    "bare ufunc": (lambda: walk(see=np.exp), ["exp", "lambda"]),
    "unnamed width": (lambda: walk(noise=sb.Gaussian(1)), ["sd=", "cov="]),
    "list of priors": (lambda: walk(prior=[STANDARD, STANDARD]), ["'x'", "[norm(0, 1), norm(0, 1)]"]),
    "histogram that reads a parameter": (
        lambda: walk(prior=lambda a: stats.rv_histogram(([1], [a, a + 1])), parameters={"a": STANDARD}),
        ["prior of 'x'", "family"],
    ),
    "no noise": (lambda: walk(noise=None), ["sensor of y", "noise"]),
    "no degrees of freedom": (lambda: walk(noise=sb.StudentT(0)), ["df"]),
    "sd and cov": (lambda: walk(noise=sb.Gaussian(sd=1, cov=1)), ["sd=", "cov="]),
    "no transition": (
        lambda: sb.Model({"x": STANDARD}, sensors=[sb.Sensor("y", same, UNIT_NOISE)]),
        ["transition"],
    ),
    "step with dt": (lambda: walk(lambda x, dt: x, step=1), ["step"]),
}


@each_of(*SMALL)
@pytest.mark.parametrize("mistake", MODELS)
def test_a_mistaken_model_is_named(method, mistake):
    make, words = MODELS[mistake]
    with pytest.raises(sb.SeqbayesError) as error:
        sb.run(make(), DATA, method, series="boat", rng=0)
    assert_mentions(error, words)


MISTAKEN_DATA = {
    "infinity": (walk(), rows([1, inf], [70, 71]), ["'y'", "71"]),
    "infinite input": (walk(see=lambda x, bias: x + bias), rows([1, 1], [70, 71], bias=[0, inf]), ["bias", "71"]),
    "time backwards": (walk(), rows([1, 1, 1], [70, 72, 71]), ["71", "backwards"]),
    "time missing": (walk(), rows([1, 1], [70, nan]), ["time"]),
    "date missing": (walk(), rows([1, 1], pd.to_datetime(["2020", None])), ["time"]),
    "before the start": (walk(start=71), rows([1, 1], [70, 71]), ["70", "start"]),
    "variable absent": (walk(), rows([1]).rename(y="why"), ["'y'", "why"]),
    "text observed": (walk(), rows(["a", "b"]), ["'y'"]),
    "input never given": (walk(lambda x, push: x + push), rows([1, 1], [70, 71], push=[nan, 1]), ["push", "71"]),
    "negative count": (walk(prior=stats.norm(9, 1), noise=sb.Poisson()), rows([9, -1], [70, 71]), ["y", "71"]),
    "zero under log-normal": (
        walk(prior=stats.norm(9, 1), noise=sb.LogNormal(1)),
        rows([9, 0], [70, 71]),
        ["y", "71"],
    ),
    "not a dataset": (walk(), [1, 2], ["Dataset"]),
}


@each_of(*SMALL)
@pytest.mark.parametrize("mistake", MISTAKEN_DATA)
def test_mistaken_data_is_named(method, mistake):
    model, data, words = MISTAKEN_DATA[mistake]
    with pytest.raises(sb.SeqbayesError) as error:
        sb.run(model, data, method, rng=0)
    assert_mentions(error, words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"series": "ship"}, ["ship", "boat"]),
        ({"keep": ["mean"]}, ["mean", "sd"]),
        ({"rng": "seed"}, ["rng="]),
        ({"dim": "day"}, ["day"]),
        ({"keep": ["members"]}, ["ParticleFilter"]),
    ],
)
def test_a_mistaken_keyword_is_named(options, words):
    with pytest.raises(sb.SeqbayesError) as error:
        sb.run(walk(), DATA, KALMAN, **options)
    assert_mentions(error, words)


def test_a_method_without_its_brackets_is_named():
    with pytest.raises(sb.ModelError, match=r"KalmanFilter\(\)"):
        sb.run(walk(), DATA, sb.KalmanFilter)


def fragile(x, t):
    if t == 72:
        raise ZeroDivisionError("the gauge broke")
    return x


@each_of(*SMALL)
@pytest.mark.parametrize(
    "see", [fragile, numba.njit(fragile), sb.vectorized(fragile)], ids=["plain", "njit", "vectorized"]
)
def test_a_function_that_raises_shows_its_own_line_and_the_row(method, see):
    with pytest.raises((sb.ModelError, ZeroDivisionError)) as error:
        sb.run(walk(see=see), DATA, method, series="boat", rng=0)
    assert_mentions(error, ["the gauge broke", "72", "ada"])
    assert 'raise ZeroDivisionError("the gauge broke")' in str(error.getrepr(style="short"))


@each_of(KALMAN, *SMALL)
def test_a_state_that_overflows_is_an_error_and_not_nan(method):
    with pytest.raises(sb.ModelError, match="transition"):
        sb.run(walk(lambda x: 1e100 * x), rows([1, *[nan] * 5]), method, rng=0)


def test_arithmetic_on_a_number_in_quotes_names_the_text():
    with pytest.raises(sb.ModelError, match=r"the data give it '2\.5', which is no number"):
        sb.run(walk(see=lambda x, u: x + u), rows([1.0, 2.0], u=["2.5", "3"]), sb.UnscentedKalmanFilter())
