"""Four numbers as one value, for the loops that LLVM vectorises badly by itself.

Its own vector loops test for overlap and end in scalar steps, which on a short row takes longer than the
arithmetic. Lanes add, subtract and multiply, with each other or with a number; only compiled code has them.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types

from seqbayes.kernels.compiled.arrays import LANES

_VALUES, _INDEX = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)


class _Lanes(types.Type):
    pass


_KIND = _Lanes("lanes")


@extending.register_model(_Lanes)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VALUES)


def _repeated(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(_VALUES(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _pointer(context: Any, builder: Any, kind: Any, vector: Any, start: Any) -> Any:
    first = builder.gep(context.data_model_manager[kind].get(builder, vector, "data"), [start], inbounds=True)
    return builder.bitcast(first, _VALUES.as_pointer())


@extending.intrinsic
def load(_: Any, vector: Any, start: Any) -> Any:
    """The four values from `start` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, vector, *values), align=8)

    return _KIND(vector, types.int64), generate


@extending.intrinsic
def store(_: Any, vector: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(_repeated(builder, given[2]), _pointer(context, builder, vector, *given[:2]), align=8)

    return types.void(vector, types.int64, values), generate


@extending.intrinsic
def zeros(_: Any) -> Any:
    return _KIND(), lambda *_: _VALUES(None)


@extending.intrinsic
def rounded_product(_: Any, left: Any, right: Any) -> Any:
    """A product that is never fused with a sum, and so rounds as Python's does."""
    # Numba gives its own flags to any instruction that has none, and this one means nothing to a product.
    return _KIND(_KIND, _KIND), lambda context, builder, signature, values: builder.fmul(*values, flags=["arcp"])


def _define(operation: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*(_repeated(builder, each) for each in values), flags=["contract"])

    pairs = [(_KIND, _KIND), (types.float64, _KIND)]
    extending.type_callable(operation)(lambda _: lambda left, right: _KIND if (left, right) in pairs else None)
    for pair in pairs:
        extending.lower_builtin(operation, *pair)(generate)


for _operation, _instruction in {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul"}.items():
    _define(_operation, _instruction)
