"""New York's ferries, tracked from their radio reports: one model under two methods."""

# fmt: off
# ruff: noqa: I001
import numpy as np
from scipy import stats
import seqbayes as sb

def move(east, north, v_east, v_north, dt):
    return east + dt * v_east, north + dt * v_north, v_east, v_north

def drift(dt, agility):
    return agility * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))

def speed_and_course(v_east, v_north):
    return np.hypot(v_east, v_north), np.degrees(np.arctan2(v_east, v_north))

model = sb.Model(
    state={"east": stats.norm(0, 1e4), "north": stats.norm(0, 1e4),
           "v_east": stats.norm(0, 10), "v_north": stats.norm(0, 10)},
    parameters={"agility": 0.15},
    transition=sb.Transition(move, noise=sb.Gaussian(cov=drift)),
    sensors=[
        sb.Sensor(["east", "north"], lambda east, north: (east, north), noise=sb.Gaussian(sd=10)),
        sb.Sensor(["speed", "course"], speed_and_course, noise=sb.Gaussian(sd=[0.5, 10]),
                  period={"course": 360}),
    ],
)
data = sb.open_observations("data/ferries.csv")
data.update(data[["speed", "course"]].where(data.speed >= 2))  # a moored vessel has no course

track = sb.run(model, data, sb.UnscentedKalmanFilter(), series="vessel")  # an xarray.Dataset
track = sb.run(model, data, sb.ParticleFilter(10_000), series="vessel", rng=0)  # same model, same layout
track.sel(vessel=367791540).east.plot()

from matplotlib import pyplot as plt  # noqa: E402

plt.savefig("ferry.png")
