"""What a method must do to be run by the one time loop."""

from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.filters.report import Forecaster, Report
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.description import Described
from seqbayes.model.row import Row


class Filter(Described):
    """A way to carry a belief about the unknowns from row to row.

    A belief is plain data of the filter's own choosing, which its steps may change in place. The filter owns no
    clock, data or random state: the loop calls `predict` once for each step of time, `update` for each row
    with something observed, and `report` for every row.
    """

    gaussian: ClassVar[bool] = False
    """Whether to hold bounded parameters on an unbounded scale, as Kalman-type methods must."""
    random: ClassVar[bool] = True
    """Whether the steps draw from `rng`."""
    infers: ClassVar[bool] = True
    """Whether the model must have unknowns, and sensors that say how likely an observation is."""
    health: ClassVar[tuple[str, ...]] = ()
    """The names of the numbers that `report` gives to `out.health`."""

    def prepare(self, model: BoundModel) -> Any:
        """Refuse a model that the method cannot run, and return the object that takes the steps below.

        That is the filter itself, unless it needs scratch space. If it is a `Struct`, the loop runs compiled.
        """
        if any(sensor.gates.size for sensor in model.sensors):
            raise ModelError(f"{type(self).__name__} does not apply a sensor's gate=; remove it")
        return self

    def start(self, model: BoundModel, rng: Random) -> Any:
        """The belief before any observation."""
        raise NotImplementedError(f"{type(self).__name__} must define start(model, rng)")

    def predict(self, belief: Any, model: BoundModel, row: Row, y: Vector, rng: Random) -> Any:
        """The belief one step later. `y` is what will be observed there, for proposals that look ahead."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(belief, model, row, y, rng)")

    def update(self, belief: Any, model: BoundModel, row: Row, y: Vector, rng: Random) -> tuple[Any, float]:
        """The belief given `y`, and the log of the probability density that it gave to `y`."""
        raise NotImplementedError(f"{type(self).__name__} must define update(belief, model, row, y, rng)")

    def report(self, belief: Any, model: BoundModel, out: Report) -> None:
        """Describe the belief, through `out.gaussian(mean, covariance)` or `out.sample(points, weights)`."""
        raise NotImplementedError(f"{type(self).__name__} must define report(belief, model, out)")

    def forecast(self, belief: Any, model: BoundModel, row: Row, out: Report) -> None:
        """Describe what the sensors should see; by default, by passing what `report` says through them."""
        self.report(belief, model, Forecaster(model, out))  # type: ignore[arg-type]

    def backward(
        self, filtered: Any, predicted: Any, smoothed: Any, model: BoundModel, row: Row, rng: Random
    ) -> Any:
        """Optional, for `smooth`: the belief before a step, given later observations too.

        `predict` made `predicted` from `filtered` at this `row`, and `smoothed` is what has become of `predicted`.
        """
        raise NotImplementedError

    def reservations(self, health: dict[str, Vector]) -> dict[str, Any]:
        """Reasons to distrust a run, each with the rows that it concerns as a boolean mask."""
        return {}

    @property
    def settings(self) -> dict[str, Any]:
        """The method's options by name, as a result records them."""
        return {each.name: getattr(self, each.name) for each in fields(self)} if is_dataclass(self) else {}


def require_count(method: Filter, name: str, least: int) -> None:
    """Check a setting that counts something; `1e4` is as good as `10_000`."""
    value = getattr(method, name)
    if not isinstance(value, int | float | np.integer | np.floating) or not value >= least or value % 1:
        raise ModelError(
            f"{type(method).__name__} needs {name}= to be a whole number from {least} up, not {value!r}"
        )
    object.__setattr__(method, name, int(value))


def require_choice(method: Filter, name: str, choices: tuple[str, ...]) -> None:
    if (value := getattr(method, name)) not in choices:
        raise ModelError(f"{type(method).__name__} has no {name}={value!r}; choose from {', '.join(choices)}")
