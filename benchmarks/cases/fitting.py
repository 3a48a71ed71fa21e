"""Maximum likelihood for the Nile's two variances, with standard errors, from the data to the estimates."""

from functools import partial
from pathlib import Path

import numpy as np

from agreement import Verdict
from case import Case, Job

PRIOR_VARIANCE = 1e7
SAME_MAXIMUM = 0.01  # in log-likelihood


class Nile:
    """`start` is the variance of the level's steps, and that of the sensor."""

    def __init__(self, start):
        file = Path(__file__).parents[2] / "data/nile.csv"
        self.start, self.volume = start, np.loadtxt(file, delimiter=",", skiprows=1)[:, 1]


def seqbayes(problem):
    import xarray as xr
    from scipy import stats

    import seqbayes as sb

    data = xr.Dataset({"volume": ("time", problem.volume)})
    model = sb.Model(
        state={"level": stats.norm(0, PRIOR_VARIANCE**0.5)},
        parameters={"drift": stats.expon(), "scatter": stats.expon()},
        transition=sb.Transition(lambda level: level, sb.Gaussian(cov="drift")),
        sensors=sb.Sensor("volume", lambda level: level, sb.Gaussian(cov="scatter")),
    )
    start = dict(zip(model.parameters, problem.start, strict=True))
    return Job(
        lambda _: sb.fit(model, data, sb.KalmanFilter(), start=start),
        lambda found: {"log_likelihood": found.log_likelihood},
    )


def statsmodels(problem):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    model = UnobservedComponents(problem.volume, "local level")
    model.ssm.initialize_known(np.zeros(1), PRIOR_VARIANCE * np.eye(1))
    model.loglikelihood_burn = 0

    def call(_):
        found = model.fit(problem.start[::-1], disp=False, maxiter=500)
        return found.llf, found.bse

    return Job(call, lambda found: {"log_likelihood": found[0]})


def as_high(runs, reference):
    excess = runs[-1]["log_likelihood"] - reference[-1]["log_likelihood"]
    return Verdict(bool(excess > -SAME_MAXIMUM), f"log-likelihood {excess:+.4f}")


def case(start):
    contenders = {run.__name__: run for run in (seqbayes, statsmodels)}
    return Case(partial(Nile, start), contenders, as_high, ratio=1, per=(1, "fit"), runs=20)


CASES = {"fit-nile-near": case((3000.0, 7500.0)), "fit-nile-far": case((1.469, 15_099_000.0))}
