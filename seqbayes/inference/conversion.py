"""A configured filterpy filter as a `Model`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from seqbayes.errors import ModelError
from seqbayes.filters.extended import ExtendedKalmanFilter
from seqbayes.filters.unscented import UnscentedKalmanFilter
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.moments import wrapped
from seqbayes.kernels.roots import root_of
from seqbayes.model.declarations import Linear, Sensor, Transition, Variable
from seqbayes.model.model import Model
from seqbayes.model.noise import Gaussian
from seqbayes.streams.run import run


def from_filterpy(
    kf: Any,
    observed: str | Sequence[str] | None = None,
    *,
    dims: Any = (),
    update_first: bool = False,
    u: Any = None,
    fx: Callable[[Any], Any] | None = None,
    hx: Callable[[Any], Any] | None = None,
    residual: Callable[[Any, Any], Any] | None = None,
) -> Model:
    """The model that a filterpy `KalmanFilter`, `ExtendedKalmanFilter` or `UnscentedKalmanFilter` now holds.

    The state is the array `x`, and takes one step for each row. `observed` names the data's variables, by default
    `z`, or `z0`, `z1`, …; with `dims` it may name one array. As in filterpy's `batch_filter`, `kf.x` and `kf.P`
    hold one step before the first row, or at it if `update_first`.

    The rest are what filterpy takes call by call: the control `u`, as a constant or the name of an input; `fx`
    and `hx`, as functions of the state alone; and the `residual` that wraps an observed angle.
    """
    _refuse_what_is_no_model(kf, fx)
    mean, names = np.array(kf.x, float).ravel(), _names(kf, observed, dims)
    size, outputs = len(mean), _outputs(kf)
    see = _sensor_function(kf, hx, outputs)
    turns = _periods(kf, "residual_z", "z_mean", outputs, residual)
    if len(names) == 1 and len(set(turns)) > 1:
        raise ModelError("only some of the observed values are angles, so observed= must name each one")
    sensor = Sensor(
        names,
        see,
        Gaussian(cov=_covariance(kf, "R", outputs)),
        dims=dims,
        period={name: float(turn) for name, turn in zip(names, turns, strict=False) if turn},
    )
    periods = _periods(kf, "residual_x", "x_mean", size)
    _check_state_add(kf, periods)

    def state(mean: Vector, covariance: Matrix) -> dict[str, Variable]:
        prior = stats.multivariate_normal(mean, covariance, allow_singular=True)
        return {"x": Variable(prior, period=periods if periods.any() else None)}

    transition = Transition(_move(kf, fx, u), Gaussian(cov=_covariance(kf, "Q", size)), step="row")
    model = Model(state(mean, _covariance(kf, "P", size)), transition=transition, sensors=sensor)
    if update_first:
        return model
    if isinstance(u, str):
        raise ModelError(
            f"a row's {u!r} drives the step after that row, so none is left for a step before the first; call "
            f"kf.predict(first_u), pass update_first=True, and move {u!r} up by one row"
        )
    return replace(model, state=state(*_one_step_on(kf, model)))


def _refuse_what_is_no_model(kf: Any, fx: Any) -> None:
    from filterpy import kalman

    kinds = kalman.KalmanFilter, kalman.ExtendedKalmanFilter, kalman.UnscentedKalmanFilter
    kind = next((each for each in kinds if isinstance(kf, each)), None)
    if kind is None:
        expected = ", ".join(each.__name__ for each in kinds)
        raise ModelError(f"from_filterpy takes one of filterpy's {expected}; not {type(kf).__name__}")
    for name in ("predict", "predict_x"):
        own = name in vars(kf) or getattr(type(kf), name, None) is not getattr(kind, name, None)
        if own and fx is None:
            raise ModelError(f"this filter has a {name}() of its own; give the step that it takes as fx=")
    if getattr(kf, "_alpha_sq", 1) != 1:
        raise ModelError("a fading memory, kf.alpha, has no counterpart in a model; set it to 1 and raise kf.Q")
    if np.any(getattr(kf, "M", 0)):
        raise ModelError("kf.M correlates the process and sensor noises, which in a model are independent")


def _outputs(kf: Any) -> int:
    return int(getattr(kf, "dim_z", None) or kf._dim_z)


def _names(kf: Any, observed: Any, dims: Any) -> list[str]:
    outputs = _outputs(kf)
    if observed is None:
        observed = "z" if outputs == 1 or dims else [f"z{k}" for k in range(outputs)]
    names = [observed] if isinstance(observed, str) else list(observed)
    if len(names) != outputs and not (len(names) == 1 and dims):
        raise ModelError(f"kf observes {outputs} values: name each in observed=, or name one array and its dims=")
    return names


def _matrix(kf: Any, name: str, rows: int, columns: int) -> Matrix:
    """A number stands for that multiple of the identity."""
    value = np.array(getattr(kf, name), float)
    matrix = value * np.eye(rows) if value.ndim == 0 else np.atleast_2d(value)
    if matrix.shape != (rows, columns):
        raise ModelError(f"kf.{name} has shape {value.shape}; expected {(rows, columns)}")
    return matrix


def _covariance(kf: Any, name: str, size: int) -> Matrix:
    if root_of(matrix := _matrix(kf, name, size, size)) is None:
        raise ModelError(f"kf.{name} is not symmetric and positive semidefinite:\n{matrix}")
    return matrix


def _of_flat_state(function: Callable[..., Any], shape: tuple[int, ...], *rest: Any) -> Callable[[Any], Any]:
    """filterpy's functions may expect a column, return one, and change it in place."""
    return lambda x: np.array(function(x.reshape(shape).copy(), *rest)).ravel()


def _move(kf: Any, fx: Any, u: Any) -> Any:
    size = np.size(kf.x)
    if u is not None and (fx is not None or not np.any(getattr(kf, "B", None))):
        raise ModelError("u= acts through kf.B on a linear step, and this filter has no B, or has an fx")
    if fx is not None:
        return _of_flat_state(fx, np.shape(kf.x))
    if hasattr(kf, "fx"):
        return _of_flat_state(kf.fx, (size,), kf._dt)
    matrix = _matrix(kf, "F", size, size)
    if u is None:
        return Linear(matrix)
    gains = np.array(kf.B, float)
    gains = gains * np.eye(size) if gains.ndim == 0 else gains.reshape(size, -1)

    def push(control: Any) -> Any:
        if np.size(control) != gains.shape[1]:
            raise ModelError(f"u has {np.size(control)} values, but kf.B takes {gains.shape[1]}")
        return gains @ np.ravel(control)

    if not isinstance(u, str):
        return Linear(matrix, push(u))
    push.__signature__ = inspect.Signature([inspect.Parameter(u, inspect.Parameter.POSITIONAL_ONLY)])  # type: ignore[attr-defined]
    return Linear(matrix, push)


def _sensor_function(kf: Any, hx: Any, outputs: int) -> Any:
    if (hx := hx or getattr(kf, "hx", None)) is not None:
        return _of_flat_state(hx, np.shape(kf.x))
    if not hasattr(kf, "H"):
        raise ModelError("filterpy's extended filter does not hold its sensor; pass the Hx of update() as hx=")
    return Linear(_matrix(kf, "H", outputs, np.size(kf.x)))


def _periods(kf: Any, name: str, mean_name: str, size: int, given: Any = None) -> Vector:
    """filterpy knows of angles only through a function that subtracts: find where that wraps each component."""
    residual, periods = given or getattr(kf, name, np.subtract), np.zeros(size)
    shape = (size, *np.shape(kf.x)[1:])

    def subtract(a: Vector, b: Vector) -> Vector:
        return np.ravel(residual(a.reshape(shape).copy(), b.reshape(shape).copy()))

    for k in range(size):
        # Each gap is less than twice the last, so the first to be wrapped has lost exactly one turn.
        for gap in 0.01 * 1.7 ** np.arange(40):
            lost = gap - subtract(gap * np.eye(size)[k], np.zeros(size))[k]
            if abs(lost) > 1e-6 * gap:
                periods[k] = next((p for p in (2 * np.pi, 360.0) if np.isclose(p, lost, rtol=1e-12)), lost)
                break
    for a, b in _trials(periods):
        if (periods < 0).any() or not np.allclose(subtract(a, b), wrapped(a - b, periods)):
            raise ModelError(f"{'residual=' if given else name} does more than subtract and wrap angles about zero")
    if getattr(kf, mean_name, None) is not None and not periods.any():
        raise ModelError(f"{mean_name}_fn can only stand for a mean of angles, but {name} wraps none")
    return periods


def _check_state_add(kf: Any, periods: Vector) -> None:
    add = getattr(kf, "state_add", np.add)
    if not all(np.allclose(wrapped(add(a.copy(), b.copy()) - a - b, periods), 0) for a, b in _trials(periods)):
        raise ModelError("state_add does more than add, and wrap the angles that residual_x wraps")


def _trials(periods: Vector) -> Matrix:
    """Pairs of points, whose angles are within half a turn of zero."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, (8, 2, len(periods))) * np.where(periods > 0, periods, 10)


def _one_step_on(kf: Any, model: Model) -> tuple[Vector, Matrix]:
    """The first row's prior, predicted as the filter itself would."""
    method = UnscentedKalmanFilter(kf.points_fn) if hasattr(kf, "points_fn") else ExtendedKalmanFilter()
    blind = replace(model, sensors=Sensor("nothing", lambda x: x[0], Gaussian(sd=1)))
    result = run(
        blind, xr.Dataset({"nothing": ("time", [np.nan] * 2)}, {"time": [0, 1]}), method, keep=["covariance"]
    )
    return result.x.values[1], result.covariance.values[1]
