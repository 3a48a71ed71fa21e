"""Arrays as compiled code here sees them: contiguous, and indexed from zero up only.

Without the test for a negative index, loops vectorise and there is much less code to compile.
"""

import ctypes
import math
import operator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numpy.typing import NDArray

WORD = ir.IntType(64)
LANES = 4  # numbers that one instruction takes


class Plain(types.Array):
    def __init__(self, dtype: Any, ndim: int) -> None:
        super().__init__(dtype, ndim, "C", name=f"plain({dtype}, {ndim})")

    @property
    def key(self) -> Any:
        return "plain", self.dtype, self.ndim

    def copy(self, *arguments: Any, **changes: Any) -> Any:
        return plain(super().copy(*arguments, **changes))


def plain(kind: Any) -> Any:
    """The `Plain` type for a contiguous array's; any other type as it is."""
    return Plain(kind.dtype, kind.ndim) if isinstance(kind, types.Array) and kind.layout == "C" else kind


Vector = Annotated[NDArray[np.float64], Plain(types.float64, 1)]
Matrix = Annotated[NDArray[np.float64], Plain(types.float64, 2)]
Matrices = Annotated[NDArray[np.float64], Plain(types.float64, 3)]
Indices = Annotated[NDArray[np.int64], Plain(types.int64, 1)]
IndexTable = Annotated[NDArray[np.int64], Plain(types.int64, 2)]
Words = Annotated[NDArray[np.uint64], Plain(types.uint64, 1)]
Flags = Annotated[NDArray[np.bool_], Plain(types.boolean, 1)]
PaddedVector = Annotated[NDArray[np.float64], Plain(types.float64, 1), "padded"]
PaddedMatrix = Annotated[NDArray[np.float64], Plain(types.float64, 2), "padded"]

extending.register_model(Plain)(extending.models.ArrayModel)


def padded(values: Any) -> Any:
    """A copy with zeros after it, up to whole lanes along each axis, so that loops need no scalar ends.

    A matrix shows its further columns, but not its further rows. A struct's padded field is made by this, and to
    Python keeps the shape that it was given.
    """
    shape = [size + -size % LANES for size in values.shape]
    memory = np.zeros(math.prod(shape) + LANES)
    misalignment = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % (8 * LANES)
    copy = np.ndarray(shape, float, memory, misalignment)[: len(values)]
    if values.size < 10_000 or values.any():  # large scratch space takes no memory until it is written
        copy[..., : values.shape[-1]] = values
    return copy


def assemble(context: Any, builder: Any, kind: Plain, data: Any, shape: list[Any], parent: Any = None) -> Any:
    """An array over this memory; `parent` is the Python object, if it is a whole one."""
    strides = [WORD(1 if kind.dtype == types.boolean else 8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    count = shape[0]
    for size in shape[1:]:
        count = builder.mul(count, size)
    parts = {"nitems": count, "itemsize": strides[-1], "data": data, "parent": parent}
    parts |= {"shape": cgutils.pack_array(builder, shape), "strides": cgutils.pack_array(builder, strides)}
    array, model = context.get_value_type(kind)(None), context.data_model_manager[kind]
    for name, value in parts.items():
        array = array if value is None else model.set(builder, array, value, name)
    return array


def as_one_tile_wide(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, list[Any]]:
    """Whether each matrix among the values has `LANES` columns, and the values with that as a constant."""
    all_narrow, narrowed = cgutils.true_bit, list(values)
    for place, (kind, value) in enumerate(zip(kinds, values, strict=True)):
        if isinstance(kind, Plain) and kind.ndim == 2:
            model = context.data_model_manager[kind]
            height, width = cgutils.unpack_tuple(builder, model.get(builder, value, "shape"))
            all_narrow = builder.and_(all_narrow, builder.icmp_signed("==", width, WORD(LANES)))
            data = model.get(builder, value, "data")
            narrowed[place] = assemble(context, builder, kind, data, [height, WORD(LANES)])
    return all_narrow, narrowed


def _locate(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, list[Any]]:
    """A pointer to what the indices select, and the sizes of the axes that they leave."""
    (kind, index_kind), (array, index) = signature.args[:2], values[:2]
    several = isinstance(index_kind, types.BaseTuple)
    pairs = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True) if several else [(index, index_kind)]
    indices = [context.cast(builder, value, each, types.int64) for value, each in pairs]
    model = context.data_model_manager[kind]
    shape = cgutils.unpack_tuple(builder, model.get(builder, array, "shape")) if kind.ndim > 1 else [None]
    offset = indices[0]
    for axis in range(1, kind.ndim):
        offset = builder.mul(offset, shape[axis], flags=["nsw"])
        offset = builder.add(offset, indices[axis], flags=["nsw"]) if axis < len(indices) else offset
    return builder.gep(model.get(builder, array, "data"), [offset], inbounds=True), shape[len(indices) :]


def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, shape = _locate(context, builder, signature, values)
    if shape:
        return assemble(context, builder, signature.return_type, pointer, shape)
    return context.unpack_value(builder, signature.return_type, pointer)


def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> None:
    (pointer, shape), item = _locate(context, builder, signature, values), signature.args[0].dtype
    if shape:
        raise TypeError("compiled code sets one element at a time")
    context.pack_value(builder, item, context.cast(builder, values[2], signature.args[2], item), pointer)


for _index in (types.Integer, types.BaseTuple):
    extending.lower_builtin(operator.getitem, Plain, _index)(_get_item)
    extending.lower_builtin(operator.setitem, Plain, _index, types.Any)(_set_item)
for _pair in ((Plain, types.Array), (types.Array, Plain)):
    extending.lower_cast(*_pair)(lambda context, builder, source, target, array: array)
