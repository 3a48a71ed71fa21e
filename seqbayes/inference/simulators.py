"""Functions that are expensive, or that may raise: each run goes to an executor, and a failure is survived."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any

import numpy as np

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.kernels.blas import blas_as_found
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.tracing.function import NJIT, POINTWISE, VECTORIZED, Function
from seqbayes.tracing.layout import Misshapen


class Simulators:
    """Takes over the Python calls of a model's functions. A run that raises gives NaN."""

    def __init__(self, model: BoundModel, executor: Any) -> None:
        self.error: Exception | None = None
        self.complaint = ""  # about the latest such run
        own = [part.function for part in (model.transition, *model.sensors) if not part.function.shared]
        sent = [] if executor is None else _worth_sending(own, model, executor)
        for function in (each.rates or each for each in own):
            if function in sent:
                function.route = VECTORIZED if function.route == VECTORIZED else POINTWISE
            if function in sent or function.route in (NJIT, POINTWISE):
                vars(function)["call_python"] = partial(
                    self._call, function, executor if function in sent else None
                )

    def _call(
        self, function: Function, executor: Any, points: Matrix, row: Vector, rng: Random, out: Matrix
    ) -> None:
        count, together = out.shape[1], function.route == VECTORIZED
        calls: list[Any]
        if together:
            calls = [[each.for_all(points[:, [p]], row, rng) for each in function.arguments] for p in range(count)]
        else:
            calls = [
                *zip(
                    *(each.for_each(points[:, :count], row, rng, count) for each in function.arguments), strict=True
                )
            ]
        futures = [] if executor is None else [executor.submit(function.call, *arguments) for arguments in calls]
        runs: list[Callable[[], Any]] = [each.result for each in futures] or [
            partial(function.call, *a) for a in calls
        ]
        try:
            with blas_as_found():
                for p, run in enumerate(runs):
                    out[:, p] = self._outcome(function, run, (1,) * together)
        except BaseException:
            for future in futures:
                future.cancel()
            raise

    def _outcome(self, function: Function, run: Callable[[], Any], points: tuple[int, ...]) -> Any:
        try:
            result = run()
        except BrokenExecutor:
            raise
        except Exception as error:
            self.error, self.complaint = error, f"{function.label} raised {type(error).__name__}: {error}"
            return np.nan
        if isinstance(result, float) and np.isnan(result):
            return np.nan
        try:
            return function.layout.flatten(result, points).ravel()
        except Misshapen as error:
            raise ModelError(f"{function.label} returned {error}") from None


def _worth_sending(functions: list[Function], model: BoundModel, executor: Any) -> list[Function]:
    """Those that are more than arithmetic; if none is, the transition, or else the sensors."""
    if not callable(getattr(executor, "submit", None)):
        raise SeqbayesError(f"executor= must be a concurrent.futures executor or a Dask client, not {executor!r}")
    callable_here = [function for function in functions if not function.solved and hasattr(function, "call")]
    opaque = [function for function in callable_here if function.route >= NJIT]
    sent = opaque or [each for each in callable_here if each is model.transition.function or not model.space.states]
    if not sent:
        raise ModelError("executor= would have nothing to run: sb.ODE and sb.Linear run here, all members at once")
    return sent
