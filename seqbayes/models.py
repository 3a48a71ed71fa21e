"""Ready models. Each function returns an ordinary `Model`, and is short enough to copy and change.

A setting is a number, or a `scipy.stats` prior for `fit` or `sample` to learn; it becomes the parameter of the
same name, and those that end in `_noise` are standard deviations. `observed` names the data's variable, and
`start` replaces the priors of any of the state's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import linalg, stats

from seqbayes.errors import ModelError
from seqbayes.model.declarations import ODE, Linear, Sensor, Transition, Variable
from seqbayes.model.model import Model
from seqbayes.model.noise import Gaussian

__all__ = [
    "constant_velocity",
    "coordinated_turn",
    "drifting_regression",
    "local_level",
    "lorenz63",
    "lorenz96",
    "stochastic_volatility",
    "trend_with_season",
]

Start = Mapping[str, Any] | None

_VAGUE = stats.norm(0, 1e7**0.5)


def local_level(
    observed: str = "y", *, level_noise: Any = 1.0, sensor_noise: Any = 1.0, start: Start = None, step: Any = None
) -> Model:
    """A `level` that walks at random, by `level_noise` a step, and is seen through noise."""
    return Model(
        state=_starting({"level": _VAGUE}, start),
        parameters={"level_noise": level_noise, "sensor_noise": sensor_noise},
        transition=Transition(lambda level: level, Gaussian(sd="level_noise"), step=step),
        sensors=Sensor(observed, lambda level: level, Gaussian(sd="sensor_noise")),
    )


def trend_with_season(
    observed: str = "y",
    *,
    period: float,
    harmonics: int = 2,
    level_noise: Any = 0.1,
    slope_noise: Any = 0.01,
    season_noise: Any = 0.01,
    sensor_noise: Any = 1.0,
    start: Start = None,
    step: Any = None,
) -> Model:
    """A `level` with a drifting `slope`, plus a season that repeats every `period` steps, whole or not.

    The season is the sum of `season` over `harmonic`; `season_ahead` is each wave a quarter of its cycle later.
    """
    if not (isinstance(period, Real) and isinstance(harmonics, Integral) and 2 <= 2 * harmonics <= period < np.inf):
        raise ModelError(
            f"period= must be a number of steps, and harmonics= a whole number from 1 to half of it; "
            f"not {period!r} and {harmonics!r}"
        )
    orders = np.arange(1, harmonics + 1)
    cos, sin = np.cos(2 * np.pi * orders / period), np.sin(2 * np.pi * orders / period)
    waves = Variable(_VAGUE, coords={"harmonic": orders})

    def move(level: Any, slope: Any, season: Any, season_ahead: Any) -> Any:
        return level + slope, slope, cos * season + sin * season_ahead, cos * season_ahead - sin * season

    return Model(
        state=_starting({"level": _VAGUE, "slope": _VAGUE, "season": waves, "season_ahead": waves}, start),
        parameters={
            "level_noise": level_noise,
            "slope_noise": slope_noise,
            "season_noise": season_noise,
            "sensor_noise": sensor_noise,
        },
        transition=Transition(
            move, Gaussian(sd=["level_noise", "slope_noise", "season_noise", "season_noise"]), step=step
        ),
        sensors=Sensor(observed, lambda level, season: level + season.sum(), Gaussian(sd="sensor_noise")),
    )


def drifting_regression(
    observed: str,
    regressors: str | Sequence[str],
    *,
    intercept: bool = True,
    coefficient_noise: Any = 0.01,
    sensor_noise: Any = 1.0,
    start: Start = None,
    step: Any = None,
) -> Model:
    """Regression on the data's `regressors`, with a `coefficient` for each that walks at random."""
    names = [regressors] if isinstance(regressors, str) else list(regressors)
    labels, design = (["intercept", *names], [1.0, *names]) if intercept else (names, [*names])
    return Model(
        state=_starting({"coefficient": Variable(_VAGUE, coords={"regressor": labels})}, start),
        parameters={"coefficient_noise": coefficient_noise, "sensor_noise": sensor_noise},
        transition=Transition(lambda coefficient: coefficient, Gaussian(sd="coefficient_noise"), step=step),
        sensors=Sensor(observed, Linear([design]), Gaussian(sd="sensor_noise")),
    )


def constant_velocity(
    observed: str | Sequence[str] = ("east", "north"),
    *,
    agility: Any = 1.0,
    sensor_noise: Any = 1.0,
    start: Start = None,
    time_unit: Any = "second",
) -> Model:
    """A position on each observed axis and its velocity `v_<axis>`, whose variance grows at the rate `agility`."""
    axes = [observed] if isinstance(observed, str) else list(observed)
    identity = np.eye(len(axes))
    return Model(
        state=_starting(_position_and_velocity(axes), start),
        parameters={"agility": agility, "sensor_noise": sensor_noise},
        transition=Transition(
            Linear(lambda dt: np.kron([[1, dt], [0, 1]], identity)),
            Gaussian(cov=lambda dt, agility: agility * np.kron(_white_acceleration(dt), identity)),
        ),
        sensors=Sensor(axes, Linear(np.eye(len(axes), 2 * len(axes))), Gaussian(sd="sensor_noise")),
        time_unit=time_unit,
    )


def coordinated_turn(
    observed: Sequence[str] = ("east", "north"),
    *,
    agility: Any = 0.1,
    turn_agility: Any = 1e-4,
    sensor_noise: Any = 1.0,
    start: Start = None,
    time_unit: Any = "second",
) -> Model:
    """Steady speed along an arc in `east` and `north`, at a `turn_rate` in radians anticlockwise per unit time.

    The variances of the velocity and of the turn rate grow at the rates `agility` and `turn_agility`.
    """
    plane, turning = np.eye(5, 4), linalg.block_diag(np.zeros((4, 4)), 1.0)

    def move(east: Any, north: Any, v_east: Any, v_north: Any, turn_rate: Any, dt: Any) -> Any:
        half = turn_rate * dt / 2
        straight = abs(half) < 1e-8
        chord = dt * np.where(straight, 1.0, np.sin(half) / np.where(straight, 1.0, half))
        midway = _rotated(v_east, v_north, half)
        return east + chord * midway[0], north + chord * midway[1], *_rotated(*midway, half), turn_rate

    def drift(dt: Any, agility: Any, turn_agility: Any) -> Any:
        return agility * plane @ np.kron(_white_acceleration(dt), np.eye(2)) @ plane.T + turn_agility * dt * turning

    return Model(
        state=_starting(_position_and_velocity(["east", "north"]) | {"turn_rate": stats.norm(0, 0.1)}, start),
        parameters={"agility": agility, "turn_agility": turn_agility, "sensor_noise": sensor_noise},
        transition=Transition(move, Gaussian(cov=drift)),
        sensors=Sensor(observed, lambda east, north: (east, north), Gaussian(sd="sensor_noise")),
        time_unit=time_unit,
    )


def stochastic_volatility(
    observed: str = "y",
    *,
    mu: Any = 0.0,
    rho: Any = 0.97,
    sigma: Any = 0.18,
    start: Start = None,
    step: Any = "row",
) -> Model:
    """Returns of variance eʰ, where `h` ← μ + ρ(h − μ) + σε starts from its stationary law; needs particles."""
    return Model(
        state=_starting({"h": lambda mu, rho, sigma: stats.norm(mu, sigma / np.sqrt(1 - rho**2))}, start),
        parameters={"mu": mu, "rho": rho, "sigma": sigma},
        transition=Transition(lambda h, mu, rho: mu + rho * (h - mu), Gaussian(sd="sigma"), step=step),
        sensors=Sensor(observed, lambda: 0.0, Gaussian(sd=lambda h: np.exp(h / 2))),
    )


def lorenz63(
    *,
    sigma: Any = 10.0,
    rho: Any = 28.0,
    beta: Any = 8 / 3,
    diffusion: Any = 0.0,
    sensor_noise: Any = 2**0.5,
    start: Start = None,
    max_step: float | None = 0.01,
) -> Model:
    """Lorenz's chaotic convection, with `x`, `y` and `z` all observed; the usual benchmark does so every 0.25."""

    def rates(x: Any, y: Any, z: Any, sigma: Any, rho: Any, beta: Any) -> Any:
        return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

    centres = {"x": 1.509, "y": -1.531, "z": 25.46}
    return Model(
        state=_starting({name: stats.norm(centre, 2**0.5) for name, centre in centres.items()}, start),
        parameters={"sigma": sigma, "rho": rho, "beta": beta, "diffusion": diffusion, "sensor_noise": sensor_noise},
        transition=ODE(rates, diffusion="diffusion", max_step=max_step),
        sensors=Sensor(["x", "y", "z"], lambda x, y, z: (x, y, z), Gaussian(sd="sensor_noise")),
    )


def lorenz96(
    observed: str = "y",
    *,
    sites: int = 40,
    forcing: Any = 8.0,
    diffusion: Any = 0.0,
    sensor_noise: Any = 1.0,
    start: Start = None,
    max_step: float | None = 0.05,
) -> Model:
    """Lorenz's ring of weather, `x` along `site`, all observed; the usual benchmark does so every 0.05."""
    if not isinstance(sites, Integral) or sites < 4:
        raise ModelError(f"sites= must be a whole number from 4 up, not {sites!r}")

    def rates(x: Any, forcing: Any) -> Any:
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing

    site = np.arange(sites)
    return Model(
        state=_starting({"x": Variable(stats.norm(1.0 * (site == 0), 0.001**0.5), coords={"site": site})}, start),
        parameters={"forcing": forcing, "diffusion": diffusion, "sensor_noise": sensor_noise},
        transition=ODE(rates, diffusion="diffusion", max_step=max_step),
        sensors=Sensor(observed, lambda x: x, Gaussian(sd="sensor_noise"), dims="site"),
    )


def _starting(state: dict[str, Any], start: Start) -> dict[str, Any]:
    """The state with the user's priors, which keep the model's dimensions."""
    if not isinstance(start, Mapping | None) or (start or {}).keys() - state.keys():
        raise ModelError(f"start= must map some of {', '.join(state)} to priors or values, not {start!r}")
    for name, prior in (start or {}).items():
        keeps_dims = isinstance(state[name], Variable) and not isinstance(prior, Variable)
        state[name] = replace(state[name], prior=prior) if keeps_dims else prior
    return state


def _position_and_velocity(axes: list[str]) -> dict[str, Any]:
    return dict.fromkeys(axes, stats.norm(0, 1e4)) | {f"v_{axis}": stats.norm(0, 10) for axis in axes}


def _white_acceleration(dt: Any) -> Any:
    return [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]


def _rotated(east: Any, north: Any, angle: Any) -> tuple[Any, Any]:
    return np.cos(angle) * east - np.sin(angle) * north, np.sin(angle) * east + np.cos(angle) * north
