"""A user's whole script, for the start-up cases: the ferries under the unscented filter."""

from pathlib import Path

import numpy as np
from scipy import stats

import seqbayes as sb


def move(east, north, v_east, v_north, dt):
    return east + dt * v_east, north + dt * v_north, v_east, v_north


def drift(dt, agility):
    return agility * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))


def speed_and_course(v_east, v_north):
    return np.hypot(v_east, v_north), np.degrees(np.arctan2(v_east, v_north))


position, velocity = stats.norm(0, 1e4), stats.norm(0, 10)
model = sb.Model(
    state={"east": position, "north": position, "v_east": velocity, "v_north": velocity},
    parameters={"agility": 0.15},
    transition=sb.Transition(move, noise=sb.Gaussian(cov=drift)),
    sensors=[
        sb.Sensor(["east", "north"], lambda east, north: (east, north), noise=sb.Gaussian(sd=10)),
        sb.Sensor(["speed", "course"], speed_and_course, noise=sb.Gaussian(sd=[0.5, 10]), period={"course": 360}),
    ],
)
data = sb.open_observations(Path(__file__).resolve().parent.parent / "data" / "ferries.csv")
data.update(data[["speed", "course"]].where(data.speed >= 2))
track = sb.run(model, data, sb.UnscentedKalmanFilter(), series="vessel")
assert np.isfinite(track.log_likelihood.sum(skipna=False))
