"""The derivatives of a traced function, as further symbols."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from seqbayes.tracing.analysis import needed, varies
from seqbayes.tracing.symbols import UNKNOWN, WHERE, Combination, Symbol


def _choice(a: Any, b: Any, result: Any) -> tuple[Any, Any]:
    """At a tie the variable wins over a constant, so that a state resting on a limit can leave it."""
    return (result == a, result != a) if varies(a) else (0.0, result == b)


def _bell(a: Any, width: float) -> Any:
    return np.exp(a * a / -width) / math.sqrt(math.pi * width)


_STEPS = (np.less, np.less_equal, np.equal, np.not_equal, np.sign, np.floor, np.ceil, np.trunc, np.rint)

# The derivative by each operand, from the operands and the result.
_PARTIALS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.add: lambda a, b, _: (1.0, 1.0),
    np.subtract: lambda a, b, _: (1.0, -1.0),
    np.negative: lambda a, _: (-1.0,),
    np.multiply: lambda a, b, _: (b, a),
    np.divide: lambda a, b, result: (np.divide(1.0, b), -result / b),
    np.reciprocal: lambda a, result: (-result * result,),
    np.remainder: lambda a, b, _: (1.0, -np.floor_divide(a, b)),
    np.fmod: lambda a, b, _: (1.0, -np.trunc(a / b)),
    np.power: lambda a, b, result: (b * np.power(a, b - 1), result * np.log(a)),
    np.sqrt: lambda a, result: (0.5 / result,),
    np.cbrt: lambda a, result: (1 / (3 * result * result),),
    np.hypot: lambda a, b, result: (a / result, b / result),
    np.arctan2: lambda a, b, _: (b / (a * a + b * b), -a / (a * a + b * b)),
    np.exp: lambda a, result: (result,),
    np.expm1: lambda a, _: (np.exp(a),),
    np.exp2: lambda a, result: (math.log(2) * result,),
    np.log: lambda a, _: (1 / a,),
    np.log1p: lambda a, _: (1 / (1 + a),),
    np.log2: lambda a, _: (1 / math.log(2) / a,),
    np.log10: lambda a, _: (1 / math.log(10) / a,),
    np.logaddexp: lambda a, b, result: (np.exp(a - result), np.exp(b - result)),
    np.sin: lambda a, _: (np.cos(a),),
    np.cos: lambda a, _: (-np.sin(a),),
    np.tan: lambda a, result: (1 + result * result,),
    np.arcsin: lambda a, _: (1 / np.sqrt(1 - a * a),),
    np.arccos: lambda a, _: (-1 / np.sqrt(1 - a * a),),
    np.arctan: lambda a, _: (1 / (1 + a * a),),
    np.sinh: lambda a, _: (np.cosh(a),),
    np.cosh: lambda a, _: (np.sinh(a),),
    np.tanh: lambda a, _: (1 / np.cosh(a) ** 2,),
    np.arcsinh: lambda a, _: (1 / np.sqrt(a * a + 1),),
    np.arccosh: lambda a, _: (1 / np.sqrt(a * a - 1),),
    np.arctanh: lambda a, _: (1 / (1 - a * a),),
    special.expit: lambda a, result: (result * special.expit(-a),),
    special.logit: lambda a, _: (1 / (a * (1 - a)),),
    special.erf: lambda a, _: (2 * _bell(a, 1),),
    special.erfc: lambda a, _: (-2 * _bell(a, 1),),
    special.ndtr: lambda a, _: (_bell(a, 2),),
    special.gammaln: lambda a, _: (special.psi(a),),
    **dict.fromkeys((np.absolute, np.fabs), lambda a, _: (np.sign(a),)),
    **dict.fromkeys((np.maximum, np.minimum, np.fmax, np.fmin), _choice),
}


def is_differentiable(outputs: list[Any]) -> bool:
    known = {UNKNOWN, WHERE, *_STEPS, *_PARTIALS}
    operations = (symbol.operation for symbol in filter(varies, needed(outputs)))
    return all(type(operation) is Combination or operation in known for operation in operations)


def jacobian(outputs: list[Any], unknowns: int) -> list[Any]:
    """The derivative of each output by each unknown, flattened row by row."""
    gradients = _chain(outputs, lambda unknown: {unknown.operands[0]: 1.0})
    return [gradient.get(slot, 0.0) for gradient in gradients for slot in range(unknowns)]


def differential(outputs: list[Any], unknowns: int) -> list[Any]:
    """The derivative of each output along a direction, whose components follow the unknowns as further ones.

    Its tape is only a few times the function's, however many the unknowns, and plays all directions at once.
    """
    changes = _chain(outputs, lambda each: {0: each.graph.leaves(UNKNOWN, unknowns + each.operands[0], ())})
    return [change.get(0, 0.0) for change in changes]


def _chain(outputs: list[Any], seed: Callable[[Symbol], dict[int, Any]]) -> list[dict[int, Any]]:
    """Carry the derivatives that `seed` gives each unknown forward to the outputs; zeros are left out."""
    gradients: dict[int, dict[int, Any]] = {}

    def gradient(value: Any) -> dict[int, Any]:
        return gradients[value.number] if varies(value) else {}

    for symbol in filter(varies, needed(outputs)):
        own = gradients[symbol.number] = {}
        if symbol.operation is UNKNOWN:
            own |= seed(symbol)
        elif symbol.operation is WHERE:
            condition, yes, no = symbol.operands[0], *map(gradient, symbol.operands[1:])
            own |= {slot: np.where(condition, yes.get(slot, 0.0), no.get(slot, 0.0)) for slot in yes | no}
        elif symbol.operation not in _STEPS and any(map(gradient, symbol.operands)):
            partials = symbol.operation  # a combination's are its weights
            if type(partials) is not Combination:
                partials = _PARTIALS[partials](*symbol.operands, symbol)
            for operand, partial in zip(symbol.operands, partials, strict=True):
                for slot, derivative in gradient(operand).items():
                    term = partial * derivative
                    own[slot] = own[slot] + term if slot in own else term
    return list(map(gradient, outputs))
