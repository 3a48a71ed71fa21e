"""Kalman inversion by ask and tell, for simulators that run elsewhere."""

import json
import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr

from seqbayes.errors import DataError, ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.inference import saving
from seqbayes.inference.calibration import Calibration
from seqbayes.inference.posterior import Posterior
from seqbayes.inference.problem import StaticProblem
from seqbayes.kernels.compiled import Matrices, Matrix
from seqbayes.model.model import Model
from seqbayes.streams.observations import Observations
from seqbayes.streams.storage import PathLike, read_checkpoint, write_checkpoint

_FORMAT = 1
_STATE = "seqbayes_state"


class Inversion:
    """`ask` for the unknowns of each member, run them anywhere, and `tell` the outputs, until `done`.

    The model is static, and its sensors need no function. The arguments are those of `invert`.
    """

    def __init__(
        self,
        model: Model,
        data: Any,
        method: Filter,
        *,
        restarts: int | None = None,
        series: str | None = None,
        dim: str | None = "time",
        rng: Any = None,
        keep: Collection[str] | None = None,
    ) -> None:
        self._observations = observations = Observations(model, data, dim, series)
        if model.transition is not None:
            raise ModelError(
                "Inversion takes a model without a transition; make the start a parameter, or use sb.invert"
            )
        self._problem = problem = StaticProblem(observations, "sb.Inversion", _without_functions(observations))
        self._calibration = Calibration(problem, method, rng, restarts, keep)
        self._labels = Posterior(problem.model, observations)
        self._pairs = list(zip(problem.series, self._calibration.searches, strict=True))
        self._members = self._pairs[0][1].normal.shape[1]
        if "member" in {*model.variables, *observations.sizes, *model.own_dims}:
            raise ModelError("Inversion has its own dimension 'member'; rename the model's or the data's")
        self._sizes = {
            name: {
                "member": self._members,
                **observations.grid,
                **dict(zip(column.dims, column.shape, strict=True)),
            }
            for name, column in observations.schema.observed.items()
        }
        keep = keep if keep is None or isinstance(keep, str) else list(keep)
        self._options = {"restarts": restarts and int(restarts), "series": series, "dim": dim, "keep": keep}
        for each, search in self._pairs:
            if not search.whitening.varies:
                search.whitening.read_noise(problem.record(np.zeros((problem.size, 1)), each, np.ones(1))[0])

    @property
    def done(self) -> bool:
        """Whether the last round has been told."""
        return all(search.done for _, search in self._pairs)

    @property
    def iteration(self) -> int:
        """How many times outputs have been told."""
        return max(len(search.history) for _, search in self._pairs)

    def ask(self) -> xr.Dataset:
        """The unknowns along `member`, the same ones until `tell`."""
        self._refuse_if_done()
        points = {each.number: self._problem.natural(search.normal, each) for each, search in self._pairs}
        return self._labels.unknowns(points, ("member",)).assign_attrs(iteration=self.iteration)

    def tell(self, outputs: Any) -> None:
        """Take the observed variables without noise, for each member, with NaN where a run failed.

        `outputs` is a Dataset or a mapping of them, or an array if there is only one. Arrays have `member`
        first and then the data's own dimensions. After an error nothing has changed.
        """
        self._refuse_if_done()
        table, ready = self._read(outputs), []
        for each, search in (pair for pair in self._pairs if not pair[1].done):
            own, whitening = table if len(each.seen) == len(table) else table[each.seen], search.whitening
            residuals, failed = whitening.residuals(own, None)
            if whitening.varies and not search.gives_up(failed):
                sound = own if failed is None else np.where(failed, own[..., [failed.argmin()]], own)
                record, crashed = self._problem.record(search.normal, each, search.scheme.weights, sound.copy())
                residuals, failed = whitening.residuals(own, crashed)
                whitening.read_noise(record)
            self._calibration.refuse_failures(search, each, failed, "run them again, and tell all the outputs")
            ready.append((search, residuals, failed))
        for search, residuals, failed in ready:
            search.assimilate(residuals, failed)

    def result(self) -> xr.DataTree:
        """The posterior, as `invert` gives it."""
        if not self.done:
            raise SeqbayesError("the inversion has not finished; ask and tell until it is done")
        return self._calibration.result()

    def save(self, path: PathLike) -> None:
        """Write the data, the method and the progress so far as NetCDF, whole or not at all."""
        model, data, calibration = self._observations.model, self._observations.data, self._calibration
        needed = {*model.observed, *model.input_names, self._options["series"]}
        content = data[[name for name in data.variables if name in needed]].drop_encoding().drop_attrs()
        outline, numbers = saving.flatten(calibration.searches)
        method = saving.describe(calibration.method)
        options = self._options | {"rng": calibration.seed}
        about = {"method": method, "options": options, "searches": outline, "model": self._fingerprint()}
        content = content.assign({_STATE: (f"{_STATE}_entry", numbers)})
        write_checkpoint(
            path, content.assign_attrs(inversion=json.dumps(about, default=float)), "Inversion", _FORMAT
        )

    @classmethod
    def load(cls, path: PathLike, model: Model) -> Self:
        """Go on exactly where `save` left off. The file holds no code, so the model must be given again."""
        content = read_checkpoint(path, "Inversion", _FORMAT)
        try:
            about = json.loads(content.attrs["inversion"])
            method = saving.method_from(about["method"])
            options, saved, numbers = about["options"], about["model"], content[_STATE].values
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged ({error!r})") from None
        self = cls(model, content.drop_vars(_STATE), method, **options)
        found = self._fingerprint()
        for name in {**saved, **found}:
            if len(saved.get(name, ())) != len(found.get(name, ())) or not np.allclose(
                saved[name], found[name], 1e-9, 0
            ):
                raise ModelError(f"{path} was saved with another model, in which {name} differs")
        try:
            saving.restore(self._calibration.searches, about["searches"], numbers)
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged ({error!r})") from None
        return self

    def _refuse_if_done(self) -> None:
        if self.done:
            raise SeqbayesError("the inversion is done; take its result()")

    def _fingerprint(self) -> dict[str, list[float]]:
        """A few numbers that change with the priors, their order, or the noise."""
        model, (_, search) = self._problem.model, self._pairs[0]
        marks = {
            f"the prior of {each.name!r}": [each.start, each.prior.size, *abs(each.prior.typical).sum(axis=0)]
            for each in model.space.unknowns
        }
        noise = [] if search.whitening.varies else [search.whitening.base]
        return marks | {"the noise": [*(sensor.family for sensor in model.sensors), *noise]}

    def _read(self, outputs: Any) -> Matrices:
        """The data's rows × observed × members."""
        if not isinstance(outputs, Mapping):
            if len(self._sizes) > 1:
                raise DataError(f"the outputs must be a Dataset or a mapping of {', '.join(self._sizes)}")
            outputs = dict.fromkeys(self._sizes, outputs)
        parts = [self._read_one(outputs, name, sizes) for name, sizes in self._sizes.items()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def _read_one(self, outputs: Any, name: str, sizes: dict[Hashable, int]) -> Matrix:
        labelled = isinstance(outputs, xr.Dataset)
        if name not in (variables := outputs.variables if labelled else outputs):
            raise DataError(f"the outputs have no {name!r}, only {', '.join(map(str, variables))}")
        given, dims = variables[name], ("member", *self._observations.variables[name].dims)
        if isinstance(given, xr.Variable | xr.DataArray):
            self._check_labels(outputs if labelled else given, sizes)
            dims, given = given.dims, given.data
        try:
            values = np.ma.filled(given.astype(float), np.nan) if np.ma.isMA(given) else np.asarray(given, float)
        except (TypeError, ValueError) as error:
            raise DataError(f"the output {name!r} must be an array of numbers: {error}") from None
        if len(dims) != values.ndim or dict(zip(dims, values.shape, strict=True)) != sizes:
            expected = {dim: sizes[dim] for dim in ("member", *self._observations.variables[name].dims)}
            raise DataError(f"the output {name!r} has shape {values.shape} over {dims}; expected {expected}")
        values = values.transpose([dims.index(dim) for dim in (*list(sizes)[1:], "member")])
        # In one order in memory, since the order of a sum decides its last digit.
        return np.ascontiguousarray(values).reshape(self._observations.rows, -1, self._members)

    def _check_labels(self, outputs: Any, sizes: dict[Hashable, int]) -> None:
        """Outputs in another order, or from an earlier iteration, would be mismatched unseen."""
        if outputs.attrs.get("iteration", self.iteration) != self.iteration:
            raise DataError(f"the outputs are of iteration {outputs.attrs['iteration']}, not {self.iteration}")
        variables = (
            getattr(outputs, "variables", None) or outputs.coords.variables if hasattr(outputs, "coords") else {}
        )
        for dim in (dim for dim in sizes if dim in variables):
            ours = np.arange(self._members) if dim == "member" else self._observations.variables.get(dim)
            if ours is not None and not np.array_equal(variables[dim].values, ours):
                raise DataError(
                    f"the outputs' {dim!r} is labelled {variables[dim].values}; expected {np.array(ours)}"
                )


def _without_functions(observations: Observations) -> Model:
    """The same model for its noise alone: constants stand in for the outputs that will be told."""

    def placeholder(names: tuple[str, ...]) -> Any:
        size = sum(math.prod(observations.schema.observed[name].shape) for name in names)
        return lambda: np.ones(size)

    model = observations.model
    sensors = [
        each if each.log_likelihood else replace(each, function=placeholder(each.names)) for each in model.sensors
    ]
    return replace(model, sensors=sensors)
