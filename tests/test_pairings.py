"""Every method under every verb on every kind of model: it gives a sensible answer, or is refused by name.

docs/pairings.md is made from the outcomes. To write it again, run `python tests/test_pairings.py`.
"""

import re
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from problems import rows, same
from reference import ROOT
from scipy import stats

import seqbayes as sb

PAGE = ROOT / "docs/pairings.md"
METHODS = {
    "KF": sb.KalmanFilter(),
    "EKF": sb.ExtendedKalmanFilter(),
    "UKF": sb.UnscentedKalmanFilter(),
    "UKI": sb.UnscentedKalmanInversion(),
    "EnKF": sb.EnsembleKalmanFilter(),
    "EKI": sb.EnsembleKalmanInversion(),
    "PF": sb.ParticleFilter(),
    "none": None,
}
NOISE, SENSOR_NOISE = sb.Gaussian(sd=0.3), sb.Gaussian(sd=0.6)


def step(x, a):
    return x + a - 0.8


def observed(function=same, noise=SENSOR_NOISE, **options):
    return {"sensors": [sb.Sensor("y", function, noise, **options)]}


# What each kind changes in a linear Gaussian model with a state `x` and an unknown parameter `a`.
KINDS = {
    "linear": {},
    "noisy transition": {"transition": sb.Transition(step, NOISE)},
    "static": {"transition": None},
    "no unknown parameter": {"a": 0.8},
    "curved transition": {"transition": sb.Transition(lambda x, a: x + 0.3 * np.sin(x) + a - 0.8)},
    "curved sensor": observed(lambda x: x**2 / 4),
    "ODE": {"transition": sb.ODE(lambda x, a: a - x**2 / 20)},
    "ODE with diffusion": {"transition": sb.ODE(lambda x, a: a - 0.2 * x, diffusion=0.09)},
    "simulator with `rng`": {
        "transition": sb.Transition(sb.vectorized(lambda x, a, rng: rng.normal(step(x, a), 0.3)))
    },
    "Poisson counts": observed(noise=sb.Poisson()),
    "Student-t noise": observed(noise=sb.StudentT(4, scale=0.6)),
    "log-normal noise": observed(noise=sb.LogNormal(sd=0.15)),
    "own likelihood": observed(None, None, log_likelihood=lambda x, observed: -2 * abs(observed - x)),
    "angles": {"x": sb.Variable(stats.norm(4, 0.5), period=8), **observed(period=8)},
    "bounded state": {"x": sb.Variable(stats.norm(4, 0.5), bounds=(0, 5.5))},
    "bounded parameter": {"a": stats.gamma(16, scale=0.05)},
    "discrete parameter": {"a": stats.bernoulli(0.8)},
    "gate": observed(gate=0.999),
    "noise that reads the state": observed(noise=sb.Gaussian(sd=lambda x: 0.15 * x)),
    "unknown noise level": {"s": stats.lognorm(0.2, scale=0.6), **observed(noise=sb.Gaussian(sd="s"))},
}
DATA, TWO_ROWS = rows([5.0, np.nan, 4.0]), rows([5.0, 4.0])
TRANSITIONS = {"noisy": sb.Transition(step, NOISE), "exact": sb.Transition(step), "static": None}


def model_of(kind, motion):
    parts = {"x": stats.norm(4, 0.5), "a": stats.norm(0.8, 0.2), "transition": TRANSITIONS[motion]}
    parts |= observed() | KINDS[kind]
    transition, sensors = parts.pop("transition"), parts.pop("sensors")
    state = {"x": parts.pop("x")} if transition else {}
    return sb.Model(state=state, parameters=parts, transition=transition, sensors=sensors)


@cache
def reference(kind, motion):
    return sb.smooth(model_of(kind, motion), DATA, sb.ParticleFilter(10_000), rng=1)


def run(model, method):
    return sb.run(model, DATA, method, rng=0).x[-1], -1


def smooth(model, method):
    return sb.smooth(model, DATA, method, rng=0).x[0], 0


def compare(model, method):
    return sb.compare(model, DATA, {"one": method}, rng=0).x.squeeze("method")[-1], -1


def stream(model, method):
    live = sb.Stream(model, method, rng=0)
    live.update(0, y=5.0), live.update(1)
    with tempfile.TemporaryDirectory() as folder:
        live.save(path := Path(folder, "stream.nc"))
        estimate = sb.Stream.load(path, model).update(2, y=4.0)["x"]
    assert estimate == live.update(2, y=4.0)["x"]
    return estimate, -1


def fit(model, method):
    found = sb.fit(model, TWO_ROWS, method, max_iterations=1, rng=0)
    assert np.isfinite([found.log_likelihood, *found.parameters.values()]).all()


def sample(model, method):
    short = {"max_sweeps": 2} if method is None else {"burn_in": 0}
    posterior = sb.sample(model, TWO_ROWS, method, draws=10, chains=1, rng=0, **short).posterior
    assert all(np.isfinite(draws).all() for draws in posterior.values())


def invert(model, method):
    return sb.invert(model, DATA, method, rng=0).summary.x, 0


def inversion(model, method):
    asking = sb.Inversion(model, DATA, method, rng=0)
    while not asking.done:
        asking.tell(model.sensors[0].function(asking.ask().x.values)[:, None].repeat(3, axis=1))
    return asking.result().summary.x, 0


VERBS = {
    "run": (run, "noisy"),
    "smooth": (smooth, "noisy"),
    "compare": (compare, "noisy"),
    "Stream": (stream, "noisy"),
    "fit": (fit, "noisy"),
    "sample": (sample, "noisy"),
    "invert": (invert, "exact"),
    "Inversion": (inversion, "static"),
}


@cache
def refusal(verb, kind, label):
    """The words of the error, or None if the pairing works."""
    (call, motion), method = VERBS[verb], METHODS[label]
    motion = "exact" if method is None and motion == "noisy" else motion
    with warnings.catch_warnings():
        if verb in ("fit", "sample"):  # they are cut short, and say so
            warnings.simplefilter("ignore", sb.SeqbayesWarning)
        try:
            answer = call(model_of(kind, motion), method)
        except sb.SeqbayesError as error:
            return str(error)
    if answer:
        (estimate, row), expected = answer, reference(kind, motion)
        error = float(estimate - expected.x[row])
        assert abs((error + 4) % 8 - 4 if kind == "angles" else error) < 0.5 * expected.x_sd[row]
    return None


def labels_for(verb):
    return [label for label in METHODS if label != "none" or verb in ("fit", "sample")]


def page():
    reasons, tables = {}, {}

    def cell(verb, kind, label):
        if (words := refusal(verb, kind, label)) is None:
            return "✓"
        words = re.sub(rf"\b{type(METHODS[label]).__name__}\b(?= needs| cannot|;)", "this method", words, count=1)
        words = re.sub(rf"^(sb\.)?{verb}\b", "this verb", words)
        return str(reasons.setdefault(words, len(reasons) + 1))

    for verb in VERBS:
        labels = labels_for(verb)
        lines = [["Model", *labels], ["---", *[":-:"] * len(labels)]]
        lines += [[kind, *(cell(verb, kind, label) for label in labels)] for kind in KINDS]
        tables.setdefault("\n".join(f"| {' | '.join(line)} |" for line in lines), []).append(f"`{verb}`")
    names = "\n".join(f"| {label} | `{type(method).__name__}` |" for label, method in METHODS.items() if method)
    sections = [f"## {', '.join(verbs)}\n\n{table}" for table, verbs in tables.items()]
    errors = "\n".join(f"{number}. {words}" for words, number in reasons.items())
    return "\n\n".join([INTRODUCTION.format(names), *sections, "## The errors", errors]) + "\n"


INTRODUCTION = """# What runs what

Each pairing of a method, a verb and a kind of model either works (✓) or raises one of the
[numbered errors](#the-errors). `python tests/test_pairings.py` tries them all and writes this page.

Each kind changes one thing in a linear Gaussian model with a state `x` and an unknown parameter `a`. A kind that
does not set the transition gets one with noise, or one without for `invert` and for no method, or none at all for
`Inversion`. A ✓ means an estimate within half a standard deviation of that from 10,000 particles. Under `fit` and
`sample`, which are cut short here, it means finite numbers. `Stream` is saved and loaded on the way.

| Column | Method |
|---|---|
{}
| none | no method is given |"""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("verb", VERBS)
def test_a_pairing_works_or_is_refused_before_any_row(verb, kind):
    for label in labels_for(verb):
        assert not (refusal(verb, kind, label) or "").startswith("at "), label


def test_the_page_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python tests/test_pairings.py`, and read what changes"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
