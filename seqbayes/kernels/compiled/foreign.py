"""Calls out of compiled code: into Python, into NumPy's own loops, and into a user's compiled function."""

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from seqbayes.kernels.compiled.arrays import WORD
from seqbayes.kernels.compiled.functions import F, call_template

OBJECT_HEADER = object.__basicsize__ // 8


def interpreted(method: F) -> F:
    """Let compiled code call this Python method of a `Struct`, with exceptions passing through.

    Arguments are numbers, structs and whole arrays (never views); the result is a float or `None`.
    """
    generate = functools.partial(_call_python, method.__name__)
    vars(method)["template"] = call_template(method, types.float64, generate)
    return method


def _call_python(name: str, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    python = context.get_python_api(builder)
    lock = python.gil_ensure()
    objects = []
    for kind, value in zip(signature.args, values, strict=True):
        if isinstance(kind, types.Array):
            objects.append(context.make_array(kind)(context, builder, value).parent)
            python.incref(objects[-1])
        else:
            objects.append(python.from_native_value(kind, value))
    result = python.call_method(objects[0], name, objects[1:])
    for argument in objects:
        python.decref(argument)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        python.gil_release(lock)
        context.call_conv.return_exc(builder)
    number = cgutils.alloca_once_value(builder, ir.DoubleType()(0.0))
    with builder.if_then(builder.icmp_unsigned("!=", result, python.borrow_none())):
        builder.store(python.float_as_double(result), number)
    python.decref(result)
    python.gil_release(lock)
    return builder.load(number)


@functools.cache
def ufunc_loop(ufunc: np.ufunc) -> tuple[int, int] | None:
    """The addresses of a ufunc's own float64 loop and of its data, from NumPy's public `PyUFuncObject`."""
    signature = "d" * ufunc.nin + "->d"
    if ufunc.signature or signature not in ufunc.types:
        return None
    index = ufunc.types.index(signature)
    loops, data = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(id(ufunc) + 8 * (OBJECT_HEADER + 2))
    return (loops[index], data[index] if data else 0) if loops else None


@extending.intrinsic
def call_ufunc(_: Any, loop: Any, data: Any, operands: Any, count: Any) -> Any:
    """Run a `ufunc_loop` over `count` values of a tuple of vectors: the inputs, then the output."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, values[2])
        starts = [context.make_array(operands[0])(context, builder, vector).data for vector in vectors]
        lists = [[builder.ptrtoint(start, WORD) for start in starts], [values[3]], [WORD(8)] * len(starts)]
        stacked = [cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words)) for words in lists]
        addresses = [builder.ptrtoint(pointer, WORD) for pointer in stacked]
        _call_address(builder, values[0], ir.VoidType(), [*addresses, values[1]])

    return types.void(types.int64, types.int64, operands, types.int64), generate


@extending.intrinsic
def call_native(_: Any, address: Any, arguments: Any, results: Any) -> Any:
    """Call the C function `int64 f(double *arguments, double *results)` at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = [context.make_array(arguments)(context, builder, vector).data for vector in values[1:]]
        return _call_address(builder, values[0], WORD, starts)

    return types.int64(types.int64, arguments, results), generate


def _call_address(builder: Any, address: Any, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
