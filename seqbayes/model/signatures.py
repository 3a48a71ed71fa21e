"""The names that functions and settings ask for."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.model.declarations import ODE, Linear, Sensor, Transition
from seqbayes.model.noise import Noise


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        if isinstance(function, np.ufunc):  # its signature is all options
            raise ValueError
        inner = function.pyfunc if isinstance(function, np.vectorize) else getattr(function, "py_func", function)
        parameters = inspect.signature(inner).parameters.values()
    except ValueError:
        raise ModelError(f"{name_of(function)} has no named arguments; wrap it, as in lambda x: f(x)") from None
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return [each for each in named if not (isinstance(function, partial) and each.name in function.keywords)]


def name_of(function: Any) -> str:
    return getattr(function, "__name__", None) or name_of(getattr(function, "func", type(function)))


def names_taken(piece: Any) -> set[str]:
    """Every name that a piece of a model, or a list of them, asks for."""
    if isinstance(piece, str):
        return {piece}
    if isinstance(piece, Sensor):
        return names_taken([piece.function, piece.noise, piece.log_likelihood])
    if isinstance(piece, Transition):
        return names_taken([piece.function, piece.noise])
    if isinstance(piece, ODE):
        return names_taken([piece.rates, piece.diffusion, "dt"])
    if isinstance(piece, Noise | Linear):
        return names_taken(list(vars(piece).values()))
    if isinstance(piece, dict):
        return names_taken(list(piece.values()))
    if isinstance(piece, list | tuple):
        return set().union(*(names_taken(each) for each in piece if not isinstance(each, int | float)))
    return {parameter.name for parameter in parameters_of(piece)} if callable(piece) else set()
