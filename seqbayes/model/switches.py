"""Where an ODE's rates change course with time, so that no step passes over a dose or a storm unseen."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from seqbayes.model.row import DEPARTURE
from seqbayes.tracing.analysis import needed
from seqbayes.tracing.function import Function
from seqbayes.tracing.symbols import ROW, Symbol

_STEPWISE = (np.floor, np.ceil, np.rint, np.trunc, np.floor_divide)
_SIGMOIDS = (np.tanh, np.arctan, special.expit, special.erf)  # each a step, if steep

# From an operation's operands, a value that is constant along each of its branches.
_BRANCHES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.absolute, np.fabs, np.sign, np.heaviside, *_SIGMOIDS), lambda *operands: operands[0] < 0),
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), lambda a, b: a < b),
    **dict.fromkeys((np.remainder, np.fmod), lambda a, b: np.floor(a / b)),
    np.multiply: lambda a, b: a < 0 if a is b else None,  # the peak of a bell curve
}


def switches_of(rates: Function) -> Function:
    """Values of which one changes whenever traced rates pass to another branch by the clock."""
    timed: dict[int, Symbol] = {}
    for symbol in needed(rates.outputs or []):
        is_time = symbol.operation is ROW and symbol.operands == (DEPARTURE,)
        if is_time or any(type(each) is Symbol and each.number in timed for each in symbol.operands):
            timed[symbol.number] = symbol
    switches = [branch for symbol in timed.values() if (branch := _branch(symbol)) is not None]
    # Within a quarter of its period a wave passes a threshold only once.
    waves = [each for each in needed(switches) if each.operation in (np.sin, np.cos) and each.number in timed]
    switches += [np.floor(wave.operands[0] * (2 / np.pi)) for wave in waves]
    return Function.traced(f"the switches of {rates.label}", switches, rates.arguments)


def _branch(symbol: Symbol) -> Any:
    if symbol.boolean or symbol.operation in _STEPWISE:
        return symbol
    return _BRANCHES[symbol.operation](*symbol.operands) if symbol.operation in _BRANCHES else None
