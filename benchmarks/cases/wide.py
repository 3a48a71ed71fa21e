"""Linear models of many shapes, to which nothing was tuned. The target is only to be no slower than a peer."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from agreement import exactly
from case import Case, Job
from cases import gaussian
from problems import Dense, Radar


def dense(rows, states, observed, verb="run", **settings):
    ours = partial(gaussian.seqbayes, method="KalmanFilter", verb=verb, keep=["sd", "covariance"])
    contenders = {"seqbayes": ours}
    if "series" not in settings:
        contenders["statsmodels"] = partial(gaussian.statsmodels, smooth=verb == "smooth")
    if verb == "run" and "missing" not in settings:
        contenders["smcx"] = gaussian.smcx_linear
    return gaussian.case(Dense, rows, 1, contenders, states=states, observed=observed, **settings)


def csv_file(rows):
    import pandas as pd

    folder, times = tempfile.TemporaryDirectory(), pd.date_range("2020", periods=rows, freq="s", name="time")
    pd.DataFrame({"y": np.random.default_rng(0).normal(size=rows)}, times).to_csv(Path(folder.name, "y.csv"))
    return folder


def columns(table):
    assert table["time"].dtype.kind == "M", "the dates were left as text"
    return {name: table[name].to_numpy() for name in ("time", "y")}


def open_observations(folder):
    import seqbayes as sb

    return Job(lambda _: sb.open_observations(Path(folder.name, "y.csv")), columns)


def read_csv(folder):
    import pandas as pd

    return Job(lambda _: pd.read_csv(Path(folder.name, "y.csv"), parse_dates=["time"]), columns)


CASES = {
    "wide-1-state": dense(1_000_000, 1, 1),
    "wide-10-states": dense(10_000, 10, 5),
    "wide-10-states-half-missing": dense(10_000, 10, 5, missing=0.5),
    "wide-100-states": dense(500, 100, 50),
    "wide-100-states-half-missing": dense(500, 100, 50, missing=0.5),
    "wide-300-sensors-half-missing": dense(500, 3, 300, missing=0.5),
    "wide-100k-series": dense(10, 2, 1, series=100_000),
    "wide-smooth-4-states": dense(20_000, 4, 2, "smooth", missing=0.5),
    "wide-smooth-40-states": dense(1000, 40, 10, "smooth", missing=0.5),
    "wide-100-rows": Case(partial(Radar, 100), {"seqbayes": gaussian.seqbayes}, seconds=0.002, runs=20),
    "wide-csv": Case(
        partial(csv_file, 1_000_000),
        {"seqbayes": open_observations, "pandas": read_csv},
        exactly,
        ratio=1,
        per=(1_000_000, "row"),
        runs=2,
    ),
}
