"""The pieces from which a user builds a `Model`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.model.description import Described, brief
from seqbayes.model.noise import Noise


@dataclass(frozen=True, eq=False)
class Variable(Described):
    """An unknown with more to say than its prior.

    `dims` names an array's dimensions and `coords` labels them; a scalar prior is repeated along them.
    `bounds=(lower, upper)`, either of which may be `None`, clips a state and truncates a parameter's prior.
    `period` makes it an angle; in an array of periods, zero marks a component that is none.
    """

    prior: Any
    _: KW_ONLY
    dims: Any = ()
    coords: Any = field(default_factory=dict)
    units: str | None = None
    bounds: tuple[Any, Any] | None = None
    period: Any = None

    def __post_init__(self) -> None:
        coords = self.coords or {} if isinstance(self.coords, Mapping | None) else self.coords
        dims = _names(self.dims or (coords if isinstance(coords, Mapping) else ()))
        if not isinstance(coords, Mapping):
            if len(dims) != 1:
                raise ModelError("coords= must map the name of each dimension to its labels")
            coords = {dims[0]: coords}
        _settle(self, dims=dims, coords=dict(coords))
        if self.bounds is not None and (len(self.bounds) != 2 or not np.all(np.less(*self.limits))):
            raise ModelError(f"bounds= must be (lower, upper) with lower < upper, not {self.bounds}")
        if self.period is not None:
            _check_period(self.period)
            if self.bounds is not None:
                raise ModelError("an angle goes all the way round: give period= or bounds=, not both")

    @property
    def limits(self) -> tuple[Any, Any]:
        """The bounds, infinite where there is none."""
        lower, upper = self.bounds or (None, None)
        return -np.inf if lower is None else lower, np.inf if upper is None else upper


@dataclass(frozen=True, eq=False)
class Linear(Described):
    """`matrix @ state + offset`, over the flattened state, in place of a function.

    Each is a constant, a name, or a function of names.
    """

    matrix: Any
    offset: Any = 0.0


@dataclass(frozen=True, eq=False)
class Transition(Described):
    """How the state moves: `function` returns the state variables in their declared order.

    If the function or the noise takes `dt`, it is applied once for each interval between rows. Otherwise it
    is applied once for each `step`: a number, a duration such as `"15min"`, `"month"`, `"quarter"`, `"year"`,
    or `"row"` for once a row. By default the step is the smallest spacing of a series' times.
    """

    function: Callable[..., Any] | Linear
    noise: Noise | None = None
    _: KW_ONLY
    step: Any = None

    def __post_init__(self) -> None:
        _check_function_and_noise("Transition", self.function, self.noise)


@dataclass(frozen=True, eq=False)
class ODE(Described):
    """A transition in continuous time: `rates` returns each state variable's rate of change, in declared order.

    `diffusion` is the covariance that noise adds per unit time: a matrix, or variances (one for all, or one
    each), as a constant, a name or a function of names. With `max_step`, in the model's unit of time, each
    interval takes equal RK4 steps no longer than that; without it the steps adapt.
    """

    rates: Callable[..., Any] | Linear
    _: KW_ONLY
    diffusion: Any = None
    max_step: float | None = None

    step: ClassVar[None] = None

    def __post_init__(self) -> None:
        _check_function_and_noise("ODE", self.rates, None)
        if isinstance(self.diffusion, Noise | Linear):
            raise ModelError("diffusion= is a covariance per unit time, such as 0.1 or a matrix, and not a noise")
        if self.max_step is not None and not (isinstance(self.max_step, Real) and 0 < self.max_step < np.inf):
            raise ModelError(f"max_step= must be a positive number of time units, not {self.max_step!r}")


@dataclass(frozen=True, eq=False)
class Sensor(Described):
    """How variables of the data, `names`, arise: `function` returns them in that order, without noise.

    For particle methods `log_likelihood` may replace both function and noise; it gets its datum as `observed`.
    `period` marks angles, by name or all at once. `dims` names the dimensions of one observation, which would
    otherwise be taken for separate series. `gate`, a probability such as 0.999, skips an update whose `nis` passes
    that quantile.
    """

    names: Any
    function: Callable[..., Any] | Linear | None = None
    noise: Noise | None = None
    _: KW_ONLY
    log_likelihood: Callable[..., Any] | None = None
    period: Any = None
    dims: Any = ()
    gate: float | None = None

    def __post_init__(self) -> None:
        names = _names(self.names)
        periods = self.period if isinstance(self.period, Mapping | None) else dict.fromkeys(names, self.period)
        _settle(self, names=names, dims=_names(self.dims), period=dict(periods or {}))
        if not names:
            raise ModelError("a Sensor needs the name of at least one variable of the data")
        for name, period in self.period.items():
            if name not in names:
                raise ModelError(f"period= names {name!r}, but the sensor observes {', '.join(names)}")
            _check_period(period)
        if self.gate is not None and not (
            isinstance(self.gate, Real) and 0 < self.gate < 1 and not self.log_likelihood
        ):
            raise ModelError("gate= must be a probability such as 0.999, for a sensor with a function and a noise")
        if self.log_likelihood is None:
            _check_function_and_noise("Sensor", self.function or Linear(None), self.noise)
        elif self.function is not None or self.noise is not None or self.period:
            raise ModelError("a Sensor's log_likelihood= replaces its function, noise and period; drop those")
        else:
            _check_function_and_noise("Sensor", self.log_likelihood, None)


def _settle(frozen: Any, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def _names(names: Any) -> tuple[str, ...]:
    listed = tuple(names) if isinstance(names, Sequence | Mapping) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise ModelError(f"expected a name or a list of names, not {names!r}")
    return listed


def _check_period(period: Any) -> None:
    values = np.asarray(period)
    if values.dtype.kind not in "fiu" or not (np.all(np.isfinite(values) & (values >= 0)) and values.any()):
        raise ModelError(f"period= must be a positive number, such as 360, not {period!r}")


def _check_function_and_noise(owner: str, function: Any, noise: Any) -> None:
    if not (callable(function) or isinstance(function, Linear)):
        raise ModelError(f"a {owner} needs a function or sb.Linear(matrix), not {type(function).__name__}")
    if not isinstance(noise, Noise | None):
        raise ModelError(f"a {owner}'s noise must be one such as sb.Gaussian(sd=1), not {brief(noise)}")
