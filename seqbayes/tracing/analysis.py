"""What a traced function reads, whether it is affine, and its derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqbayes.tracing.symbols import UNKNOWN, WHERE, Symbol


def needed(outputs: list[Any]) -> list[Symbol]:
    """The symbols that the outputs depend on, operands first."""
    found: dict[int, Symbol] = {}
    pending = list(outputs)
    while pending:
        symbol = pending.pop()
        if type(symbol) is Symbol and symbol.number not in found:
            found[symbol.number] = symbol
            pending += symbol.operands
    return [found[number] for number in sorted(found)]


def varies(value: Any) -> bool:
    return type(value) is Symbol and value.varies


def unknowns_read(outputs: list[Any]) -> list[frozenset[int]]:
    """For each output, the unknowns that it depends on."""
    read: dict[int, frozenset[int]] = {}
    for symbol in filter(varies, needed(outputs)):
        own = frozenset(symbol.operands if symbol.operation is UNKNOWN else ())
        read[symbol.number] = own.union(*(read[each.number] for each in filter(varies, symbol.operands)))
    return [read[output.number] if varies(output) else frozenset() for output in outputs]


def is_affine(outputs: list[Any]) -> bool:
    """Whether the outputs are a matrix times the unknowns plus an offset, both of which the row may set."""
    for symbol in filter(varies, needed(outputs)):
        operation, varying = symbol.operation, [varies(each) for each in symbol.operands]
        if not (
            operation in (UNKNOWN, np.add, np.subtract, np.negative)
            or (operation is np.multiply and not all(varying))
            or (operation is np.divide and not varying[1])
            or (operation is WHERE and not varying[0])
        ):
            return False
    return True


# The derivative by each operand, from the operands and the result.
_PARTIALS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    np.add: lambda a, b, _: (1.0, 1.0),
    np.subtract: lambda a, b, _: (1.0, -1.0),
    np.negative: lambda a, _: (-1.0,),
    np.multiply: lambda a, b, _: (b, a),
    np.divide: lambda a, b, result: (np.divide(1.0, b), -result / b),
}


def jacobian(outputs: list[Any], unknowns: int) -> list[Any]:
    """The derivative of each output by each unknown, flattened row by row."""
    gradients: dict[int, dict[int, Any]] = {}

    def gradient(value: Any) -> dict[int, Any]:
        return gradients[value.number] if varies(value) else {}

    for symbol in filter(varies, needed(outputs)):
        own = gradients[symbol.number] = {}
        if symbol.operation is UNKNOWN:
            own[symbol.operands[0]] = 1.0
        elif symbol.operation is WHERE:
            condition, yes, no = symbol.operands[0], *map(gradient, symbol.operands[1:])
            own |= {slot: np.where(condition, yes.get(slot, 0.0), no.get(slot, 0.0)) for slot in yes | no}
        else:
            partials = _PARTIALS[symbol.operation](*symbol.operands, symbol)
            for operand, partial in zip(symbol.operands, partials, strict=True):
                for slot, derivative in gradient(operand).items():
                    own[slot] = own.get(slot, 0.0) + partial * derivative
    return [row.get(slot, 0.0) for row in map(gradient, outputs) for slot in range(unknowns)]
