"""A traced function as a list of instructions, and the one compiled kernel that plays any such list.

An instruction acts on a whole block of points, so that choosing it costs little and its loop vectorises.
Anything beyond arithmetic and the commonest functions calls NumPy's or SciPy's own loop.
"""

import math
import operator
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import (
    LANES,
    IndexTable,
    Indices,
    Matrix,
    PaddedMatrix,
    PaddedVector,
    Struct,
    Vector,
    call_ufunc,
    compiled,
    inlined,
    simd,
    ufunc_loop,
)
from seqbayes.kernels.compiled.lanes import load, rounded_product, store
from seqbayes.kernels.elementary import arctan2_each, exp_each, hypot_each, log_each, sine_each
from seqbayes.tracing.analysis import ProductSum, needed, varies, with_products_joined
from seqbayes.tracing.symbols import ROW, UNKNOWN, WHERE, Combination, Symbol, name_of

_OWN = (
    np.multiply, np.add, np.subtract, np.divide, np.negative, np.sqrt, np.hypot, np.exp, np.log, np.arctan2,
    np.sin, np.cos, np.less, np.less_equal, np.equal, np.not_equal, WHERE,
)  # fmt: skip
MULTIPLY, ADD, SUBTRACT, DIVIDE, NEGATE, SQRT, HYPOT, EXP, LOG, ARCTAN2, SINE, COSINE = range(12)
LESS, AT_MOST, EQUAL, UNEQUAL, CHOOSE = range(12, len(_OWN))
MULTIPLY_ADD = len(_OWN)
COMBINE = UFUNC = MULTIPLY_ADD + 1  # for a ufunc, plus its number of operands
_OPCODES = {operation: opcode for opcode, operation in enumerate(_OWN)}

_STRIDE = 2 * LANES  # arithmetic takes this many points at once, whether or not there are so many
_CACHE_VALUES = 32_768  # registers should stay in a core's own cache


class Tape(Struct):
    """Instructions are (opcode, result, three operands, a ufunc's loop and data), on rows of `registers`.

    In place of the last two, a combination has the start and the end of its stretch of `terms` and `weights`,
    and a product plus a term has their signs.
    """

    registers: PaddedMatrix
    row_loads: IndexTable  # (register, slot)
    row_code: IndexTable  # what depends on the row alone is done once, for one point,
    broadcasts: Indices  # and then copied along these registers
    point_loads: IndexTable
    point_code: IndexTable
    terms: Indices
    weights: Vector
    results: Indices
    filled: int  # how far along the registers the current row's values have been copied

    def __init__(self, outputs: list[Any]) -> None:
        symbols = with_products_joined(needed(outputs), outputs)
        last_use = {each.number: symbol.number for symbol in symbols for each in _symbols(symbol.operands)}
        last_use |= {output.number: -1 for output in _symbols(outputs)}
        places: dict[Any, int] = {}
        initial: list[float] = []
        free: list[int] = []

        def place(value: Any) -> int:
            if (key := name_of(value)) not in places:
                places[key] = free.pop() if free and varies(value) else len(initial)
                initial.extend([0.0 if type(value) is Symbol else value] * (places[key] == len(initial)))
            return places[key]

        loads: dict[str, list[tuple[int, int]]] = {ROW: [], UNKNOWN: []}
        for leaf in (symbol for symbol in symbols if symbol.operation in (ROW, UNKNOWN)):
            loads[leaf.operation].append((place(leaf), leaf.operands[0]))
        code: dict[bool, list[tuple[int, ...]]] = {False: [], True: []}
        terms: list[int] = []
        weights: list[float] = []
        read_by_points = list(outputs)
        for symbol in (symbol for symbol in symbols if symbol.operation not in (ROW, UNKNOWN)):
            operation, operands = symbol.operation, [place(each) for each in symbol.operands]
            if type(operation) is Combination:
                opcode, details = COMBINE, (len(terms), len(terms) + len(operands))
                terms += operands
                weights += operation
            elif type(operation) is ProductSum:
                opcode, details = MULTIPLY_ADD, operation
            else:
                opcode = _OPCODES.get(operation, UFUNC + len(operands))
                details = (opcode > UFUNC and ufunc_loop(operation)) or (0, 0)
            code[symbol.varies].append((opcode, place(symbol), *(operands * 3)[:3], *details))
            if symbol.varies:
                read_by_points += symbol.operands
                spent = (each for each in symbol.operands if varies(each))
                free += {place(each) for each in spent if last_use[each.number] == symbol.number}

        self.terms, self.weights = np.array(terms), np.array(weights)
        self.results = np.array([place(output) for output in outputs])
        self.broadcasts = np.array(list({place(each) for each in _symbols(read_by_points) if not each.varies}))
        self.row_loads, self.point_loads = (np.array(loads[kind]).reshape(-1, 2) for kind in (ROW, UNKNOWN))
        self.row_code, self.point_code = (np.array(code[kind]).reshape(-1, 7) for kind in (False, True))
        # An odd multiple of eight, so that the registers do not all compete for the same cache lines.
        block = min(_CACHE_VALUES // max(len(initial), 1) // 16 * 16, 512) + 24 if loads[UNKNOWN] else _STRIDE
        self.registers = np.array(initial, float)[:, None].repeat(block, axis=1)

    @compiled
    def play(self, points: Matrix, row: Vector, new_row: bool, out: Matrix) -> None:
        registers, count = self.registers, out.shape[1]
        block = min(registers.shape[1], count)
        if new_row:
            for k in range(len(self.row_loads)):
                registers[self.row_loads[k, 0], 0] = row[self.row_loads[k, 1]]
            _execute(self, self.row_code, 1)
            self.filled = 1
        if self.filled < block:
            for register in self.broadcasts:
                for p in range(1, block):
                    registers[register, p] = registers[register, 0]
            self.filled = block
        start = 0
        while start < count:
            size = min(block, count - start)
            for k in range(len(self.point_loads)):
                _move(points[self.point_loads[k, 1]], start, registers[self.point_loads[k, 0]], 0, size)
            _execute(self, self.point_code, size)
            for k in range(len(out)):
                _move(registers[self.results[k]], 0, out[k], start, size)
            start += size


def _symbols(values: Any) -> list[Symbol]:
    return [value for value in values if type(value) is Symbol]


@inlined
def _move(source: Vector, start: int, target: Vector, to: int, size: int) -> None:
    p = 0
    while p + LANES <= size:
        store(target, to + p, load(source, start + p))
        p += LANES
    for rest in range(p, size):
        target[to + rest] = source[start + rest]


@simd
def _execute(tape: Tape, code: IndexTable, size: int) -> None:
    registers = tape.registers
    for k in range(len(code)):
        opcode = code[k, 0]
        out, a, b = registers[code[k, 1]], registers[code[k, 2]], registers[code[k, 3]]
        if opcode == MULTIPLY:
            _elementwise(operator.mul, a, b, out, size)
        elif opcode == ADD:
            _elementwise(operator.add, a, b, out, size)
        elif opcode == SUBTRACT:
            _elementwise(operator.sub, a, b, out, size)
        elif opcode == MULTIPLY_ADD:
            _multiply_add(float(code[k, 5]), a, b, float(code[k, 6]), registers[code[k, 4]], out, size)
        elif opcode == DIVIDE:
            for p in range(size):
                out[p] = a[p] / b[p]
        elif opcode == NEGATE:
            for p in range(size):
                out[p] = -a[p]
        elif opcode == SQRT:
            for p in range(size):
                out[p] = math.sqrt(a[p])
        elif opcode == HYPOT:
            hypot_each(a, b, out, size)
        elif opcode == EXP:
            exp_each(a, out, size)
        elif opcode == LOG:
            log_each(a, out, size)
        elif opcode == ARCTAN2:
            arctan2_each(a, b, out, size)
        elif opcode <= COSINE:
            sine_each(a, opcode - SINE, out, size)
        elif opcode <= UNEQUAL:
            below, same = opcode <= AT_MOST, opcode != LESS
            for p in range(size):
                out[p] = ((below & (a[p] < b[p])) | (same & (a[p] == b[p]))) != (opcode == UNEQUAL)
        elif opcode == CHOOSE:
            c = registers[code[k, 4]]
            for p in range(size):
                out[p] = b[p] if a[p] != 0 else c[p]
        elif opcode == COMBINE:
            _combine(tape.weights[code[k, 5] : code[k, 6]], tape.terms[code[k, 5] :], registers, out, size)
        elif opcode == UFUNC + 1:
            call_ufunc(code[k, 5], code[k, 6], (a, out), size)
        elif opcode == UFUNC + 2:
            call_ufunc(code[k, 5], code[k, 6], (a, b, out), size)
        else:
            call_ufunc(code[k, 5], code[k, 6], (a, b, registers[code[k, 4]], out), size)


@inlined
def _elementwise(operation: Any, a: PaddedVector, b: PaddedVector, out: PaddedVector, size: int) -> None:
    p = 0
    while p < size:
        store(out, p, operation(load(a, p), load(b, p)))
        store(out, p + LANES, operation(load(a, p + LANES), load(b, p + LANES)))
        p += _STRIDE


@inlined
def _multiply_add(sign: float, a: Vector, b: Vector, other_sign: float, c: Vector, out: Vector, size: int) -> None:
    p = 0
    while p < size:
        store(out, p, sign * rounded_product(load(a, p), load(b, p)) + other_sign * load(c, p))
        p += LANES


@simd
def _combine(weights: Vector, terms: Indices, registers: PaddedMatrix, out: PaddedVector, size: int) -> None:
    """Three terms a pass, to spare stores."""
    for p in range(size):
        out[p] = 0.0
    whole = len(weights) - len(weights) % 3
    for k in range(0, whole, 3):
        a, b, c = registers[terms[k]], registers[terms[k + 1]], registers[terms[k + 2]]
        first, second, third = weights[k], weights[k + 1], weights[k + 2]
        for p in range(size):
            out[p] = out[p] + first * a[p] + second * b[p] + third * c[p]
    for k in range(whole, len(weights)):
        a, first = registers[terms[k]], weights[k]
        for p in range(size):
            out[p] += first * a[p]
