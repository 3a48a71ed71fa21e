"""Ensemble Kalman filters on Lorenz-96, with the tuning that DAPPER publishes for it."""

import os
import sys
from functools import partial

import numpy as np

from agreement import statistically
from case import Case, Job
from problems import Lorenz96

CYCLES, BURN_IN = 1000, 400
LONG_CYCLES = 10
HALF_WIDTH = 7.28  # of the Gaspari-Cohn taper


def summary(problem, mean):
    errors = np.sqrt(np.mean((mean - problem.truth) ** 2, axis=1))
    return {"RMSE": errors[BURN_IN:].mean()}


def seqbayes(problem, members, inflation, local):
    import seqbayes as sb

    settings = {"update": "transform" if local else "stochastic", "inflation": inflation}
    if local:
        settings["localization"] = sb.Localization({"site": HALF_WIDTH}, period={"site": len(problem.sites)})
    model, data, method = problem.model(), problem.dataset(), sb.EnsembleKalmanFilter(members, **settings)
    return Job(lambda seed: sb.run(model, data, method, rng=seed), lambda result: summary(problem, result.x.values))


def dapper(problem, members, inflation, local):
    # It makes a data folder on import, by default in the home directory.
    os.environ.update(DAPPER_DATA_ROOT=sys.prefix, DAPPER_LIVEPLOTTING="no", DAPPER_PROGBAR="no")
    from dapper import da_methods, mods, set_seed
    from dapper.mods.Lorenz96 import sakov2008, step

    # It predicts before the first update, so the first step stands still.
    def advance(x, t, dt):
        return step(x, t, dt) if t > dt / 2 else x

    model = mods.HiddenMarkovModel(
        mods.Operator(M=len(problem.sites), model=advance, noise=0),
        sakov2008.Obs,
        mods.Chronology(problem.step, dko=1, Ko=CYCLES - 1, BurnIn=BURN_IN * problem.step),
        mods.GaussRV(mu=problem.mean, C=problem.covariance),
    )
    truth = np.concatenate([problem.truth[:1], problem.truth])

    def prepare(seed):
        set_seed(seed + 1)  # it refuses 0
        if local:  # its radius is the half-width over 1.82
            return da_methods.LETKF(N=members, infl=inflation, rot=True, loc_rad=HALF_WIDTH / 1.82)
        return da_methods.EnKF(upd_a="PertObs", N=members, infl=inflation)

    def call(method):
        method.assimilate(model, truth, problem.observations)
        return method.stats

    return Job(call, lambda stats: summary(problem, stats.mu.a), prepare)


def long_ring(_, sites):
    from scipy import stats

    import seqbayes as sb

    model = sb.models.lorenz96(sites=sites, start={"x": stats.norm(2, 1)})
    _, data = sb.simulate(model, 0.05 * np.arange(LONG_CYCLES), rng=0)
    method = sb.EnsembleKalmanFilter(40, localization=sb.Localization({"site": HALF_WIDTH}, period={"site": sites}))
    return Job(lambda seed: sb.run(model, data, method, rng=seed + 1))


def case(slack=0.0, **settings):
    contenders = {"seqbayes": partial(seqbayes, **settings), "DAPPER": partial(dapper, **settings)}
    agree = partial(statistically, slack=slack)
    return Case(partial(Lorenz96, CYCLES), contenders, agree, ratio=10, per=(CYCLES, "cycle"), runs=8)


CASES = {
    "ensemble-enkf": case(members=40, inflation=1.06, local=False),
    # DAPPER saves time by analysing sites in pairs, which moves its error by a few per cent.
    "ensemble-letkf": case(members=7, inflation=1.04, local=True, slack=0.05),
    # Ten times the sites may cost twelve times the time, and 1 GB.
    "ensemble-scale": Case(
        lambda: None,
        {
            "seqbayes, 10,000 sites": partial(long_ring, sites=10_000),
            "1,000 sites": partial(long_ring, sites=1_000),
        },
        ratio=1 / 12,
        per=(LONG_CYCLES, "cycle"),
        runs=2,
    ),
}
