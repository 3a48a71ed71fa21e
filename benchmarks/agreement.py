"""Whether two contenders gave the same answer. Each is a list, run by run, of named arrays."""

from typing import NamedTuple

import numpy as np

ROUNDING = 1e-6  # in posterior standard deviations
FALSE_ALARM = 1e-4  # the chance that two right answers are found to differ


class Verdict(NamedTuple):
    agrees: bool
    detail: str


def exactly(runs, reference):
    differing = [name for name, values in reference[-1].items() if not np.array_equal(runs[-1][name], values)]
    return Verdict(not differing, f"{differing[0]} differs" if differing else "equal")


def to_rounding(runs, reference):
    """Compare every row's mean and covariance, on the scale of the reference's standard deviations."""
    ours, theirs = runs[-1], reference[-1]
    if mismatch := differing_shape(ours, theirs):
        return mismatch
    sd = np.sqrt(np.diagonal(theirs["covariance"], axis1=-2, axis2=-1))
    scales = {"mean": sd, "covariance": sd[..., :, None] * sd[..., None, :]}
    gap = np.max([np.max(np.abs(ours[name] - theirs[name]) / scale) for name, scale in scales.items()])
    return Verdict(bool(gap <= ROUNDING), f"{gap:.0e} sd")


def statistically(runs, reference, slack=0.0):
    """Welch's test on each number over the seeds, with Bonferroni's correction.

    `slack` is a relative difference to forgive, where the two run different variants of a method.
    """
    from scipy import stats

    if mismatch := differing_shape(runs[0], reference[0]):
        return mismatch
    names = [name for name, value in reference[0].items() for _ in range(np.size(value))]
    a, b = (np.array([np.hstack([run[n] for n in reference[0]]) for run in x]) for x in (runs, reference))
    var_a, var_b = (x.var(axis=0, ddof=1) / len(x) for x in (a, b))
    error = np.sqrt(var_a + var_b)
    freedom = error**4 / (var_a**2 / (len(a) - 1) + var_b**2 / (len(b) - 1))
    a, b = a.mean(axis=0), b.mean(axis=0)
    allowed = stats.t.isf(FALSE_ALARM / (2 * len(names)), freedom) * error + slack * np.abs(b)
    excess = np.abs(a - b) / allowed
    i = np.argmax(excess)  # a NaN comes first, and fails
    return Verdict(bool(excess[i] <= 1), f"{names[i]} {a[i]:.6g} against {b[i]:.6g}, s.e. {error[i]:.2g}")


def differing_shape(ours, theirs):
    for name, value in theirs.items():
        if np.shape(ours[name]) != np.shape(value):
            return Verdict(False, f"{name} has shape {np.shape(ours[name])}, not {np.shape(value)}")
    return None
