"""Every filter passes the conformance suite, and each of its checks catches a filter that is broken in that way."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from problems import GAUSSIAN
from scripts import run_example

import seqbayes as sb
from seqbayes.testing import check_filter

BUILT_IN = (
    *GAUSSIAN,
    sb.UnscentedKalmanInversion(),
    sb.EnsembleKalmanFilter(),
    sb.EnsembleKalmanFilter(update="stochastic"),
    sb.EnsembleKalmanInversion(),
    *(sb.ParticleFilter(proposal=each) for each in ("auto", "bootstrap", "auxiliary", "regularised")),
)


@pytest.mark.parametrize("method", BUILT_IN, ids=repr)
def test_a_built_in_method_conforms(method):
    # The textbook's regularisation adds its kernels' variance: with two states, particles^(-1/3) of the cloud's.
    check_filter(method, bias=0.1 if method.settings.get("proposal") == "regularised" else None)


def test_no_built_in_method_is_left_out():
    assert {getattr(sb, name) for name in sb.__all__ if name.endswith(("KalmanFilter", "KalmanInversion"))} | {
        sb.ParticleFilter
    } == set(map(type, BUILT_IN))


def test_the_example_conforms():
    check_filter(run_example("own_filter.py")["Bootstrap"](1000))


@dataclass
class Broken(sb.Filter):
    """Importance sampling, with one fault."""

    fault: str
    health = ("ess",)

    def prepare(self, model):
        self.starts = self.steps = 0
        return self if self.fault == "no gate" else super().prepare(model)

    def start(self, model, rng):
        self.starts += self.fault == "counts its series"
        return model.draw_prior(1000 + self.starts, rng), np.full(1000 + self.starts, 1 / (1000 + self.starts))

    def predict(self, belief, model, row, y, rng):
        if self.fault == "global draws":
            np.random.random()  # noqa: NPY002
        if self.fault == "counts its steps":
            self.steps += 1
            belief = belief[0] + 1e-9 * self.steps, belief[1]
        return belief if self.fault == "stands still" else (model.move(belief[0], row, rng), belief[1])

    def update(self, belief, model, row, y, rng):
        likelihoods = np.exp(model.log_likelihood(belief[0], row, np.nan_to_num(y) if self.fault == "gaps" else y))
        weights = likelihoods * (1 / len(likelihoods) if self.fault == "forgets weights" else belief[1])
        evidence = likelihoods.sum() if self.fault == "evidence" else weights.sum()
        extra = [np.exp] * (self.fault == "holds a function")
        return (belief[0], weights / weights.sum(), *extra), np.log(evidence)

    def report(self, belief, model, out):
        out.sample(*belief[:2])
        if self.fault != "no health":
            out.health(ess=1 / np.sum(belief[1] ** 2))


class Unsmoothed(Broken):
    def backward(self, filtered, predicted, smoothed, model, row, rng):
        return filtered


@pytest.mark.parametrize(
    ("method", "checks"),
    [
        (Broken("stands still"), ["filters exactly"]),
        (Broken("gaps"), ["filters exactly: in row 2"]),
        (Broken("forgets weights"), ["filters exactly: in row 1"]),
        (Broken("evidence"), ["filters exactly: in row 0, log_likelihood"]),
        (Unsmoothed("none"), ["smooths exactly"]),
        (Broken("global draws"), ["draws only from rng"]),
        (Broken("counts its series"), ["keeps series apart"]),
        (Broken("counts its steps"), ["keeps series apart", "passes over empty rows", "resumes from a checkpoint"]),
        (Broken("holds a function"), ["resumes from a checkpoint"]),
        (Broken("no gate"), ["applies or refuses a gate"]),
        (Broken("no health"), ["reports its health"]),
    ],
    ids=lambda each: getattr(each, "fault", ""),
)
def test_a_broken_filter_fails_its_own_checks_and_no_other(method, checks):
    with pytest.raises(AssertionError) as caught:
        check_filter(method)
    failed = str(caught.value).split("\n- ")[1:]
    assert len(failed) == len(checks) and all(map(str.startswith, failed, checks)), failed


def test_the_suite_is_imported_only_on_request_and_needs_no_pytest():
    code = "import sys, seqbayes; assert 'seqbayes.testing' not in sys.modules; import seqbayes.testing"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'pytest' not in sys.modules"], check=True)
