"""The model: unknowns, how they move, and how they are observed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from seqbayes.errors import ModelError
from seqbayes.model.declarations import ODE, Sensor, Transition, Variable
from seqbayes.model.description import brief
from seqbayes.model.distributions import Distribution, is_distribution, known_value
from seqbayes.model.labelled import warn_if_misordered
from seqbayes.model.signatures import names_taken

RESERVED = ("t", "dt", "rng", "observed")


class Shelf(dict[Any, Any]):
    """Work that is kept for a later call, and that a copy does without."""

    def __reduce__(self) -> Any:
        return Shelf, ()


@dataclass(frozen=True, eq=False)
class Model:
    """A state-space model, or without `state` and `transition` a static one.

    `state` moves with time and `parameters` do not. Each value is a `scipy.stats` distribution (unknown), a
    number or array (known), or a `Variable`; a state's may also be a function of parameters and inputs that
    returns one. The prior holds at each series' first row, or at `start`. On a date-time axis `t` and `dt`
    are counted in `time_unit`.
    """

    state: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    transition: Transition | ODE | None = None
    sensors: Any = ()
    _: KW_ONLY
    start: Any = None
    time_unit: Any = "second"

    def __post_init__(self) -> None:
        sensors = self.sensors if isinstance(self.sensors, list | tuple) else [self.sensors]
        object.__setattr__(self, "sensors", tuple(sensors))
        for group in ("state", "parameters"):
            values = getattr(self, group)
            values = values.to_dict() if isinstance(values, pd.Series) else {} if values is None else values
            if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
                raise ModelError(f"{group}= must map names to priors, as in {{'x': stats.norm(0, 1)}}")
            object.__setattr__(self, group, dict(values))
        self._check_parts()
        self._check_names()
        self._check_orders()
        _ = self.known, self.priors  # a mistaken value is refused here, not at the first run

    def __repr__(self) -> str:
        sections = {
            "state": [f"{name}: {brief(value)}" for name, value in self.state.items()],
            "parameters": [f"{name}: {brief(value)}" for name, value in self.parameters.items()],
            "transition": [repr(self.transition)] * (self.transition is not None),
            "sensors": [repr(sensor) for sensor in self.sensors],
            "start": [str(self.start)] * (self.start is not None),
            "time unit": [str(self.time_unit)] * (str(self.time_unit) != "second"),
        }
        shown = ("\n    ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)
        return "\n  ".join(["<seqbayes.Model>", *shown])

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The state, then the parameters."""
        declared = {**self.state, **self.parameters}
        return {name: v if isinstance(v, Variable) else Variable(v) for name, v in declared.items()}

    @cached_property
    def known(self) -> dict[str, Any]:
        """The values of the parameters that have no distribution."""
        values = {name: self.variables[name].prior for name in self.parameters}
        return {name: known_value(name, value) for name, value in values.items() if not is_distribution(value)}

    @cached_property
    def priors(self) -> dict[str, Any]:
        """For each unknown a `Distribution`, or the function that gives a state its own."""
        priors: dict[str, Any] = {}
        for name, variable in self.variables.items():
            if name in self.state and callable(variable.prior) and not is_distribution(variable.prior):
                priors[name] = variable.prior
            elif name not in self.known:
                truncation = variable.limits if variable.bounds and name in self.parameters else None
                priors[name] = Distribution.of(name, variable.prior, truncation)
        return priors

    @cached_property
    def observed(self) -> tuple[str, ...]:
        """The names of the variables that the sensors observe, in their declared order."""
        return tuple(name for sensor in self.sensors for name in sensor.names)

    @cached_property
    def own_dims(self) -> set[str]:
        """The dimensions that lie within a variable or an observation, rather than across series."""
        return {dim for owner in (*self.variables.values(), *self.sensors) for dim in owner.dims}

    @cached_property
    def transition_names(self) -> set[str]:
        """Every name that the transition's function and noise ask for."""
        return names_taken(self.transition)

    @cached_property
    def input_names(self) -> list[str]:
        """The names that functions ask for and only the data can supply."""
        asked = self.transition_names | names_taken([*self.sensors, *filter(callable, self.priors.values())])
        return sorted(asked - {*self.variables, *self.observed, *RESERVED})

    @cached_property
    def shelf(self) -> Shelf:
        return Shelf()

    def _check_parts(self) -> None:
        if not isinstance(self.transition, Transition | ODE | None):
            raise ModelError("transition= must be sb.Transition(function, noise=...) or sb.ODE(rates)")
        if isinstance(ode := self.transition, ODE) and "dt" in names_taken([ode.rates, ode.diffusion]):
            raise ModelError("an ODE's rates and diffusion are per unit time, so they cannot take dt")
        if not self.sensors or not all(isinstance(sensor, Sensor) for sensor in self.sensors):
            raise ModelError("sensors= must list at least one sb.Sensor(names, function, noise=...)")
        if self.state and self.transition is None:
            raise ModelError("the state has no transition=; unknowns that do not move belong in parameters=")
        if self.transition is not None and not self.state:
            raise ModelError("the transition has no state= to move")
        if self.transition is not None and self.transition.step is not None and "dt" in self.transition_names:
            raise ModelError("a transition that takes dt is applied once for each interval, so it has no step=")

    def _check_orders(self) -> None:
        if (transition := self.transition) is not None:
            function = transition.rates if isinstance(transition, ODE) else transition.function
            warn_if_misordered(function, list(self.state))
        for sensor in self.sensors:
            warn_if_misordered(sensor.function, sensor.names)

    def _check_names(self) -> None:
        for name in self.state.keys() & self.parameters.keys():
            raise ModelError(f"{name!r} is declared twice, in state= and in parameters=")
        for name in self.variables.keys() & RESERVED:
            raise ModelError(f"{name!r} cannot name a variable: {', '.join(RESERVED)} have meanings of their own")
        for name, count in Counter(self.observed).items():
            if count > 1:
                raise ModelError(f"{name!r} is declared twice among the sensors, so it would count twice")
