"""One update of ensemble Kalman inversion without the simulator's runs, and a whole large inversion."""

from functools import partial

import numpy as np

from agreement import statistically
from case import Case, Demand, Job


class Differences:
    """Standard normal unknowns. Each datum is the difference of two of them, with unit noise."""

    def __init__(self, unknowns, data, members):
        rng = np.random.default_rng(0)
        self.unknowns, self.members = unknowns, members
        self.pairs = rng.integers(unknowns, size=(2, data))
        self.observations = rng.normal(self.forward(rng.standard_normal(unknowns)))

    def forward(self, theta):
        return theta[..., self.pairs[0]] - theta[..., self.pairs[1]]

    def summary(self, before, after):
        """The update as a share of the exact Kalman update of the same ensemble, with members as rows.

        Both numbers average 1 however the ensemble was drawn, and whether or not the data are perturbed.
        """
        mean = before.mean(axis=0)
        anomalies = (before - mean) / np.sqrt(self.members - 1)
        outputs = self.forward(anomalies)
        shrinkage = np.linalg.inv(np.eye(self.members) + outputs @ outputs.T)
        shift = shrinkage @ (outputs @ (self.observations - self.forward(mean))) @ anomalies
        variance = np.sum(shrinkage * (anomalies @ anomalies.T))
        return {
            "shift": (after.mean(axis=0) - mean) @ shift / (shift @ shift),
            "variance": after.var(axis=0, ddof=1).sum() / variance,
        }


def seqbayes(problem):
    import xarray as xr
    from scipy import stats

    import seqbayes as sb

    method = sb.EnsembleKalmanInversion(problem.members, steps=1)
    model = sb.Model(
        parameters={"theta": stats.norm(np.zeros(problem.unknowns), 1)},
        sensors=[sb.Sensor("y", noise=sb.Gaussian(sd=1.0), dims=["datum"])],
    )
    data = xr.Dataset({"y": ("datum", problem.observations)})

    def prepare(seed):
        inversion = sb.Inversion(model, data, method, rng=seed)
        before = inversion.ask().theta.transpose("member", ...).values.copy()
        return inversion, before, xr.Dataset({"y": (("member", "datum"), problem.forward(before))})

    def call(prepared):
        inversion, before, outputs = prepared
        inversion.tell(outputs)
        return inversion, before

    def read(told):
        inversion, before = told
        return problem.summary(before, inversion.result()["posterior"]["theta"].values.reshape(before.shape))

    return Job(call, read, prepare)


def seqbayes_to_the_end(problem):
    import xarray as xr
    from scipy import stats

    import seqbayes as sb

    first, second = problem.pairs
    sensor = sb.Sensor(
        "y", sb.vectorized(lambda theta: theta[first] - theta[second]), sb.Gaussian(sd=1), dims="datum"
    )
    model = sb.Model(parameters={"theta": stats.norm(np.zeros(problem.unknowns), 1)}, sensors=sensor)
    data = xr.Dataset({"y": ("datum", problem.observations)})
    return Job(lambda seed: sb.invert(model, data, sb.EnsembleKalmanInversion(problem.members), rng=seed))


def iterative_ensemble_smoother(problem):
    from iterative_ensemble_smoother import ESMDA

    def prepare(seed):
        rng = np.random.default_rng(seed)
        before = rng.standard_normal((problem.unknowns, problem.members))
        smoother = ESMDA(np.ones_like(problem.observations), problem.observations, alpha=1, seed=rng)
        return smoother, before, before.copy(), np.ascontiguousarray(problem.forward(before.T).T)

    def call(prepared):
        smoother, before, members, outputs = prepared
        smoother.prepare_assimilation(Y=outputs, truncation=1.0, overwrite=True)  # less is not exact
        return before.T, smoother.assimilate_batch(X=members, overwrite=True).T

    return Job(call, lambda pair: problem.summary(*pair), prepare)


def case(ratio, runs, large=False, **sizes):
    contenders = {run.__name__: run for run in (seqbayes, iterative_ensemble_smoother)}
    problem = partial(Differences, **sizes)
    return Case(problem, contenders, statistically, ratio, per=(1, "update"), runs=runs, large=large)


CASES = {
    "inversion-large": case(unknowns=100_000, data=2000, members=200, ratio=2, runs=8, large=True),
    "inversion-small": case(unknowns=20, data=50, members=100, ratio=5, runs=30),
    "inversion-memory": Case(
        partial(Differences, unknowns=100_000, data=2000, members=200),
        {"seqbayes": seqbayes_to_the_end},
        demand=Demand("≤ 1 GB", lambda result: result.peak_bytes <= 1e9),
        runs=1,
    ),
}
