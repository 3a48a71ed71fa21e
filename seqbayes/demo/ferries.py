"""The model and the data."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

import seqbayes as sb


def move(east: float, north: float, v_east: float, v_north: float, dt: float) -> tuple[float, ...]:
    return east + dt * v_east, north + dt * v_north, v_east, v_north


def drift(dt: float, agility: float) -> Any:
    return agility * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))


def speed_and_course(v_east: float, v_north: float) -> tuple[float, float]:
    return np.hypot(v_east, v_north), np.degrees(np.arctan2(v_east, v_north))


model = sb.Model(
    state={
        "east": sb.Variable(stats.norm(0, 1e4), units="m"),
        "north": sb.Variable(stats.norm(0, 1e4), units="m"),
        "v_east": sb.Variable(stats.norm(0, 10), units="m/s"),
        "v_north": sb.Variable(stats.norm(0, 10), units="m/s"),
    },
    parameters={"agility": 0.15},
    transition=sb.Transition(move, noise=sb.Gaussian(cov=drift)),
    sensors=[
        sb.Sensor(["east", "north"], lambda east, north: (east, north), noise=sb.Gaussian(sd=10)),
        sb.Sensor(["speed", "course"], speed_and_course, sb.Gaussian(sd=[0.5, 10]), period={"course": 360}),
    ],
)


def reports() -> xr.Dataset:
    data = sb.open_observations(Path(__file__).with_name("ferries.csv"))
    data.update(data[["speed", "course"]].where(data.speed >= 2))  # a moored vessel has no course
    return data
