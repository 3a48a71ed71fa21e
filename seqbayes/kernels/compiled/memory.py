"""Copying structs and viewing arrays, in code that cannot allocate."""

import copy
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from seqbayes.kernels.compiled.arrays import Matrix, Plain, Vector, assemble
from seqbayes.kernels.compiled.functions import builtin
from seqbayes.kernels.compiled.structs import Struct, extents

T = TypeVar("T")


def _overwrite(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source, target = (extents(context, builder, signature.return_type, address) for address in values)
    for (new, size), (old, _) in zip(source, target, strict=True):
        cgutils.raw_memcpy(builder, old, new, size, 1)
    return values[1]


@builtin(lambda source, spare: source(source, spare), _overwrite)
def duplicate(source: T, spare: T | None) -> T:
    """A copy of plain data, or of a struct of numbers and arrays. Compiled code overwrites `spare` with it."""
    if not isinstance(source, Struct):
        return copy.deepcopy(source)
    twin = type(source).__new__(type(source))
    twin._words[1:] = source._words[1:]
    for name, value in vars(source).items():
        if name in source._fields:
            setattr(twin, name, value if f"_{name}" in vars(source) else value.copy())  # padding copies it
    return twin


def _packing(outward: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.make_array(signature.args[1])(context, builder, values[1])
        cursor = builder.bitcast(vector.data, cgutils.voidptr_t)
        for start, size in extents(context, builder, signature.args[0], values[0]):
            start = builder.bitcast(start, cgutils.voidptr_t)
            cgutils.raw_memcpy(builder, *((cursor, start) if outward else (start, cursor)), size, 1)
            cursor = builder.gep(cursor, [size])
        return context.get_dummy_value()

    return generate


@builtin(types.void, _packing(outward=True))
def pack(struct: Any, vector: Vector) -> None:
    """For compiled code alone: copy a struct of numbers and arrays into a vector of its `packed_length`."""
    raise NotImplementedError


@builtin(types.void, _packing(outward=False))
def unpack(struct: Any, vector: Vector) -> None:
    """For compiled code alone: overwrite a struct with one that was packed."""
    raise NotImplementedError


def packed_length(struct: Struct) -> int:
    """With any padding."""
    return sum(np.size(getattr(struct, f"_{name}", getattr(struct, name))) for name in struct._fields)


def _flatten(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    return assemble(context, builder, signature.return_type, matrix.data, [matrix.nitems])


@builtin(lambda matrix: Plain(matrix.dtype, 1)(matrix), _flatten)
def flat(matrix: Matrix) -> Vector:
    """The same memory as one vector, without the checks that `reshape` makes."""
    return matrix.reshape(-1)


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, number = context.make_array(signature.args[0])(context, builder, values[0]), ir.IntType(32)
    stride = builder.extract_value(array.strides, 0)
    start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [builder.mul(stride, values[1])])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    data_to_read_soon = number(0), number(3), number(1)
    for offset in (stride.type(0), builder.lshr(stride, stride.type(1)), stride):
        builder.call(fetch, [builder.gep(start, [offset]), *data_to_read_soon])
    return context.get_dummy_value()


@builtin(types.void, _prefetch)
def prefetch(array: Any, index: int) -> None:
    """Start to bring a short `array[index]` into the cache."""
