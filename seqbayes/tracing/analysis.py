"""What a traced function reads, and whether it is affine."""

from typing import Any

import numpy as np

from seqbayes.tracing.symbols import UNKNOWN, WHERE, Combination, Symbol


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
            type(operation) is Combination
            or operation in (UNKNOWN, np.add, np.subtract, np.negative)
            or (operation is np.multiply and not all(varying))
            or (operation is np.divide and not varying[1])
            or (operation is WHERE and not varying[0])
        ):
            return False
    return True
