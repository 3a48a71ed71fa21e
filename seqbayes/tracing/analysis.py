"""The steps of a traced function: their order, what they read, and whether they are affine."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from seqbayes.tracing.symbols import UNKNOWN, WHERE, Combination, Symbol


def needed(outputs: list[Any]) -> list[Symbol]:
    """The symbols that the outputs depend on, each soon after its operands, while those are in the cache."""
    seen: set[int] = set()
    order: list[Symbol] = []
    pending: list[tuple[Any, Iterator[Any]]] = [(None, iter(outputs))]
    while pending:
        for each in pending[-1][1]:
            if type(each) is Symbol and each.number not in seen:
                seen.add(each.number)
                pending.append((each, iter(each.operands)))
                break
        else:
            order.append(pending.pop()[0])
    return order[:-1]


class ProductSum(NamedTuple):
    """The operation ±a·b ± c."""

    product_sign: int
    term_sign: int


def with_products_joined(symbols: list[Symbol], outputs: list[Any]) -> list[Symbol]:
    """Make one step of each sum and a product that nothing else reads, which then need not be stored."""
    read = chain(outputs, *(symbol.operands for symbol in symbols))
    readers = Counter(each.number for each in read if type(each) is Symbol)
    steps = {symbol.number: symbol for symbol in symbols}
    for symbol in (each for each in symbols if each.operation is np.add or each.operation is np.subtract):
        (left, right), sign = symbol.operands, 1 if symbol.operation is np.add else -1
        for product, term, signs in ((left, right, ProductSum(1, sign)), (right, left, ProductSum(sign, 1))):
            if varies(product) and product.operation is np.multiply and readers[product.number] == 1:
                joined = steps[symbol.number] = Symbol(symbol.graph, signs, (*product.operands, term), True)
                joined.number = symbol.number
                del steps[product.number]
                break
    return list(steps.values())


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
        if type(operation := symbol.operation) is Combination:
            continue
        varying = [varies(each) for each in symbol.operands]
        if not (
            operation in (UNKNOWN, np.add, np.subtract, np.negative)
            or (operation is np.multiply and not all(varying))
            or (operation is np.divide and not varying[1])
            or (operation is WHERE and not varying[0])
        ):
            return False
    return True
