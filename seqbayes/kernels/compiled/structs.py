"""Objects that Python and compiled code share."""

import array
import functools
import inspect
import typing
from collections.abc import Iterator
from struct import Struct as Format
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from llvmlite import ir
from numba import extending, typeof, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

from seqbayes.kernels.compiled.arrays import WORD, PaddedMatrix, PaddedVector, Plain, assemble, padded
from seqbayes.kernels.compiled.foreign import OBJECT_HEADER
from seqbayes.kernels.compiled.functions import F, compiled

_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_WORD, _DOUBLE = array.array("q", [0]), Format("d")


class Struct:
    """An object that Python and compiled code share.

    Both may change a number field, or an array's contents. Only Python may rebind an array or struct field,
    and not while compiled code is running.
    """

    _fields: ClassVar[dict[str, Any]] = {}
    _numba_type_: ClassVar[Any]
    _words: Any
    _address: Any

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = _StructType(cls)
        extending.typeof_impl.register(cls)(lambda value, _: value._numba_type_)
        for name, hint in inspect.get_annotations(cls).items():
            if (kind := field_type(hint)) is not None:
                cls._fields = cls._fields | {name: kind}
                setattr(cls, name, _accessor(hint, kind)(name, _locate(cls._numba_type_, name)[0], kind))

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        self._words = words = _WORD * (1 + len(cls._fields))
        words[0], self._address = id(self), words.buffer_info()[0]
        return self

    def __getstate__(self) -> dict[str, Any]:
        names = dict.fromkeys([*self._fields, *vars(self)])
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


def compiled_for_structs(function: F) -> F:
    """Run compiled when the first argument is a `Struct`, and as the plain Python that it is otherwise."""
    machine_code = compiled(function)

    @functools.wraps(function)
    def call(first: Any, *arguments: Any) -> Any:
        return (machine_code if isinstance(first, Struct) else function)(first, *arguments)

    vars(call)["machine_code"] = machine_code
    return typing.cast(F, call)


def specialised(function: F, *examples: Any) -> F:
    """A compiled function's code for arguments of these types. It checks none, which halves the cost of a call."""
    entry: Any = getattr(function, "machine_code", function)
    return entry.compile(tuple(map(typeof, examples)))


# How Python sees a struct: word 0 points back to the object, and each field takes one more.


class _Field:
    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.hidden, self.word, self.kind = name, f"_{name}", word, kind


class _Integer(_Field):
    def __get__(self, struct: Struct | None, _: type) -> Any:
        return self if struct is None else struct._words[self.word]

    def __set__(self, struct: Struct, value: Any) -> None:
        struct._words[self.word] = int(value)


class _Float(_Field):
    def __get__(self, struct: Struct | None, _: type) -> Any:
        return self if struct is None else _DOUBLE.unpack_from(struct._words, 8 * self.word)[0]

    def __set__(self, struct: Struct, value: Any) -> None:
        _DOUBLE.pack_into(struct._words, 8 * self.word, value)


class _Inner(_Field):
    def __set__(self, struct: Struct, value: Struct) -> None:
        struct.__dict__[self.name], struct._words[self.word] = value, value._address


class _Array(_Field):
    def __init__(self, name: str, word: int, kind: Any) -> None:
        super().__init__(name, word, kind)
        self.dtype = np.dtype(np.int64 if isinstance(kind.dtype, _StructType) else str(kind.dtype))
        self.ndim = kind.ndim

    def __set__(self, struct: Struct, value: Any) -> None:
        value = np.ascontiguousarray(value, self.dtype)
        if value.ndim != self.ndim:
            raise TypeError(f"{self.name} must have {self.ndim} dimensions, not {value.ndim}")
        struct.__dict__[self.name], struct._words[self.word] = value, id(value)


class _Inners(_Array):
    def __set__(self, struct: Struct, value: tuple[Struct, ...]) -> None:
        super().__set__(struct, addresses := np.array([item._address for item in value], np.int64))
        struct.__dict__[self.name], struct.__dict__[self.hidden] = value, addresses


class _Padded(_Array):
    def __set__(self, struct: Struct, value: Any) -> None:
        super().__set__(struct, whole := padded(value))
        struct.__dict__[self.name], struct.__dict__[self.hidden] = whole[..., : value.shape[-1]], whole


def _accessor(hint: Any, kind: Any) -> type[_Field]:
    if isinstance(kind, Plain):
        is_padded = hint in (PaddedVector, PaddedMatrix)
        return _Inners if isinstance(kind.dtype, _StructType) else _Padded if is_padded else _Array
    return _Inner if isinstance(kind, _StructType) else _Float if hint is float else _Integer


def field_type(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return arguments[1]
    if origin is tuple and isinstance(item := field_type(arguments[0]), _StructType):
        return Plain(item, 1)
    return getattr(hint, "_numba_type_", _SCALARS.get(hint))


# How compiled code sees it.


class _StructType(types.Type):
    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        super().__init__(f"{cls.__module__}.{cls.__qualname__}")


@extending.register_model(_StructType)
class _StructModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, WORD)


@extending.infer_getattr
class _Attributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct: _StructType, name: str) -> Any:
        template = getattr(inspect.getattr_static(struct.cls, name, None), "template", None)
        return struct.cls._fields.get(name) if template is None else types.BoundFunction(template, struct)


def _pointer(builder: Any, address: Any, word: int, item: Any = WORD) -> Any:
    return builder.gep(builder.inttoptr(address, item.as_pointer()), [WORD(word)])


def _load_constant(builder: Any, address: Any, word: int) -> Any:
    value = builder.load(_pointer(builder, address, word))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _locate(struct: _StructType, name: str) -> tuple[int, Any]:
    return list(struct.cls._fields).index(name) + 1, struct.cls._fields[name]


@extending.lower_getattr_generic(_StructType)
def _get_field(context: Any, builder: Any, struct: _StructType, address: Any, name: str) -> Any:
    word, kind = _locate(struct, name)
    if kind in _SCALARS.values():
        stored = kind if kind == types.float64 else types.int64
        value = builder.load(_pointer(builder, address, word, context.get_value_type(stored)))
        return context.cast(builder, value, stored, kind)
    target = _load_constant(builder, address, word)
    if isinstance(kind, _StructType):
        return target
    # The field points to a PyArrayObject, which starts with its data, its rank and its shape.
    sizes = _load_constant(builder, target, OBJECT_HEADER + 2)
    shape = [_load_constant(builder, sizes, axis) for axis in range(kind.ndim)]
    item = context.get_data_type(kind.dtype)
    data = builder.inttoptr(_load_constant(builder, target, OBJECT_HEADER), item.as_pointer())
    return assemble(context, builder, kind, data, shape, builder.inttoptr(target, cgutils.voidptr_t))


@extending.lower_setattr_generic(_StructType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    word, kind = _locate(signature.args[0], name)
    if kind not in _SCALARS.values():
        raise TypeError(f"compiled code cannot rebind {name}")
    stored = kind if kind == types.float64 else types.int64
    value = context.cast(builder, values[1], signature.args[1], stored)
    builder.store(value, _pointer(builder, values[0], word, value.type))


@extending.unbox(_StructType)
def _unbox(_: Any, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr(struct, _interned(c, "_address"))
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return extending.NativeValue(value)


def _interned(c: Any, text: str) -> Any:
    """Made on first use and kept: a new string for each lookup would take longer than a small filter's step."""
    builder, module, name = c.builder, c.builder.module, f"interned.{text}"
    if (kept := module.globals.get(name)) is None:
        kept = cgutils.add_global_variable(module, c.pyapi.pyobj, name)
        kept.linkage, kept.initializer = "internal", c.pyapi.pyobj(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(kept))):
        kind = ir.FunctionType(c.pyapi.pyobj, [c.pyapi.cstring])
        intern = cgutils.get_or_insert_function(module, kind, "PyUnicode_InternFromString")
        builder.store(builder.call(intern, [c.context.insert_const_string(module, text)]), kept)
    return builder.load(kept)


@extending.box(_StructType)
def _box(_: Any, address: Any, c: Any) -> Any:
    struct = c.builder.inttoptr(_load_constant(c.builder, address, 0), c.pyapi.pyobj)
    c.pyapi.incref(struct)
    return struct


def extents(context: Any, builder: Any, struct: Any, address: Any) -> Iterator[tuple[Any, Any]]:
    """Where each field of a struct of numbers and arrays lies, and how many bytes it takes."""
    for name, kind in struct.cls._fields.items():
        if isinstance(kind, types.Array):
            field = context.make_array(kind)(context, builder, _get_field(context, builder, struct, address, name))
            yield field.data, builder.mul(field.nitems, field.itemsize)
        else:
            yield _pointer(builder, address, _locate(struct, name)[0]), WORD(8)
