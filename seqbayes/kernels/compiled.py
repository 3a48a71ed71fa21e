"""All of the Numba plumbing: objects that Python and compiled code share, and calls between the two.

A `Struct` is an ordinary Python object that compiled code sees as one pointer. Its fields are the annotations
that compiled code can hold; any other attribute is Python's alone. Its `@compiled` and `@interpreted` methods
can be called from either side.

Compiled code here neither allocates nor counts references, which would cost more than a small filter's
arithmetic. Python owns every array, and gives each object the scratch space that it needs.
"""

import array
import copy
import ctypes
import functools
import hashlib
import inspect
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numpy.typing import NDArray

Vector = Annotated[NDArray[np.float64], types.float64[::1]]
Matrix = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Matrices = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Indices = Annotated[NDArray[np.int64], types.int64[::1]]
IndexTable = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Words = Annotated[NDArray[np.uint64], types.uint64[::1]]
Flags = Annotated[NDArray[np.bool_], types.boolean[::1]]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}
_SCALARS = {float: types.float64, int: types.int64, bool: types.boolean}
_WORD = ir.IntType(64)
_OBJECT_HEADER = object.__basicsize__ // 8


@functools.cache
def _source_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    compiled_sources = (source for source in sources if re.search(rb"@compiled|Struct\b", source))
    return hashlib.sha256(b"".join(compiled_sources)).hexdigest()[:12]


def compiled(function: F, **options: Any) -> F:
    """Compile a function, or a method of a `Struct`, on first use, and keep the machine code on disk."""
    # Numba's cache watches a function's own file only, so an edited callee would leave its callers stale.
    function.__qualname__ += f"_{_source_digest()}"
    return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS | options)(function)


def compiled_sum(function: F) -> F:
    """Compile a reduction, whose terms may be added in any order so that it vectorises."""
    return compiled(function, fastmath={"contract", "reassoc"})


def interpreted(method: F) -> F:
    """Let compiled code call this Python method of a `Struct`, with exceptions passing through.

    Arguments are numbers, structs and whole arrays (never views); the result is a float or `None`.
    """
    method.interpreted = True  # type: ignore[attr-defined]
    return method


def compiled_for_structs(function: F) -> F:
    """Run compiled when the first argument is a `Struct`, and as the plain Python that it is otherwise."""
    machine_code = compiled(function)

    @functools.wraps(function)
    def call(first: Any, *arguments: Any) -> Any:
        return (machine_code if isinstance(first, Struct) else function)(first, *arguments)

    return typing.cast(F, call)


class Struct:
    """An object that Python and compiled code share.

    Both may change a number field, or an array's contents. Only Python may rebind an array or struct field,
    and not while compiled code is running.
    """

    _fields: ClassVar[dict[str, Any]] = {}
    _numba_type_: ClassVar[Any]
    _words: Any
    _floats: Any
    _address: Any

    def __init_subclass__(cls) -> None:
        cls._numba_type_ = type(cls.__name__, (_StructType,), {})(cls)
        extending.typeof_impl.register(cls)(lambda value, _: value._numba_type_)
        declared = {name: _field_type(hint) for name, hint in inspect.get_annotations(cls).items()}
        cls._fields = cls._fields | {name: kind for name, kind in declared.items() if kind is not None}
        for word, (name, kind) in enumerate(cls._fields.items(), start=1):
            setattr(cls, name, (_Number if kind in _SCALARS.values() else _Reference)(name, word, kind))
        _expose(cls)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        self = super().__new__(cls)
        self._words = array.array("q", [id(self)] + [0] * len(cls._fields))
        self._floats = memoryview(self._words).cast("B").cast("d")
        self._address = self._words.buffer_info()[0]
        return self

    def __getstate__(self) -> dict[str, Any]:
        names = dict.fromkeys([*self._fields, *vars(self)])
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


def duplicate(source: T, spare: T) -> T:
    """A copy of `source`. Compiled code cannot allocate one, so it overwrites `spare`."""
    return copy.deepcopy(source)


def span(start: int, stop: int) -> range:
    """`range` for indices that are never negative; knowing so, the compiler vectorises the loop."""
    return range(start, stop)


@functools.cache
def ufunc_loop(ufunc: np.ufunc) -> tuple[int, int] | None:
    """The addresses of a ufunc's own float64 loop and of its data, from NumPy's public `PyUFuncObject`."""
    signature = "d" * ufunc.nin + "->d"
    if ufunc.signature or signature not in ufunc.types:
        return None
    index = ufunc.types.index(signature)
    loops, data = (ctypes.POINTER(ctypes.c_int64) * 2).from_address(id(ufunc) + 8 * (_OBJECT_HEADER + 2))
    return (loops[index], data[index] if data else 0) if loops else None


@extending.intrinsic
def call_ufunc(_: Any, loop: Any, data: Any, operands: Any, count: Any) -> Any:
    """Run a `ufunc_loop` over `count` values of a tuple of vectors: the inputs, then the output."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, values[2])
        starts = [context.make_array(operands.dtype)(context, builder, vector).data for vector in vectors]
        lists = [[builder.ptrtoint(start, _WORD) for start in starts], [values[3]], [_WORD(8)] * len(starts)]
        stacked = [cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words)) for words in lists]
        addresses = [builder.ptrtoint(pointer, _WORD) for pointer in stacked]
        _call_address(builder, values[0], ir.VoidType(), [*addresses, values[1]])

    return types.void(types.int64, types.int64, operands, types.int64), generate


@extending.intrinsic
def call_native(_: Any, address: Any, arguments: Any, results: Any) -> Any:
    """Call the C function `int64 f(double *arguments, double *results)` at an address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        starts = [context.make_array(arguments)(context, builder, vector).data for vector in values[1:]]
        return _call_address(builder, values[0], _WORD, starts)

    return types.int64(types.int64, arguments, results), generate


# How Python sees a struct: word 0 points back to the object, and each field takes one more.


class _Number:
    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.word, self.memory = word, "_floats" if kind == types.float64 else "_words"

    def __get__(self, struct: Struct | None, _: type) -> Any:
        return self if struct is None else getattr(struct, self.memory)[self.word]

    def __set__(self, struct: Struct, value: Any) -> None:
        getattr(struct, self.memory)[self.word] = float(value) if self.memory == "_floats" else int(value)


class _Reference:
    def __init__(self, name: str, word: int, kind: Any) -> None:
        self.name, self.word, self.kind = name, word, kind
        holds_numbers = isinstance(kind, types.Array) and not isinstance(kind.dtype, _StructType)
        self.dtype = np.dtype(str(kind.dtype)) if holds_numbers else None

    def __set__(self, struct: Struct, value: Any) -> None:
        if isinstance(self.kind, _StructType):
            word = value._address
        elif self.dtype is None:
            addresses = np.array([item._address for item in value], np.int64)
            vars(struct)[f"_{self.name}"], word = addresses, id(addresses)
        else:
            value = np.ascontiguousarray(value, self.dtype)
            if value.ndim != self.kind.ndim:
                raise TypeError(f"{self.name} must have {self.kind.ndim} dimensions, not {value.ndim}")
            word = id(value)
        vars(struct)[self.name], struct._words[self.word] = value, word


def _field_type(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return arguments[1]
    if origin is tuple and isinstance(item := _field_type(arguments[0]), _StructType):
        return types.Array(item, 1, "C")
    return getattr(hint, "_numba_type_", _SCALARS.get(hint))


# How compiled code sees it.


class _StructType(types.Type):
    def __init__(self, cls: type[Struct]) -> None:
        self.cls = cls
        super().__init__(f"{cls.__module__}.{cls.__qualname__}")

    def __reduce__(self) -> Any:
        return getattr, (self.cls, "_numba_type_")


class _StructModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORD)


def _pointer(builder: Any, address: Any, word: int, item: Any = _WORD) -> Any:
    return builder.gep(builder.inttoptr(address, item.as_pointer()), [_WORD(word)])


def _load_constant(builder: Any, address: Any, word: int) -> Any:
    value = builder.load(_pointer(builder, address, word))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _call_address(builder: Any, address: Any, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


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
    result = context.make_array(kind)(context, builder)
    sizes = _load_constant(builder, target, _OBJECT_HEADER + 2)
    shape = [_load_constant(builder, sizes, axis) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.inttoptr(_load_constant(builder, target, _OBJECT_HEADER), result.data.type)
    parent = builder.inttoptr(target, result.parent.type)
    layout = {"shape": shape, "strides": strides, "itemsize": strides[-1]}
    context.populate_array(result, data=data, meminfo=None, parent=parent, **layout)
    return result._getvalue()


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
    address = c.pyapi.object_getattr_string(struct, "_address")
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return extending.NativeValue(value)


@extending.box(_StructType)
def _box(_: Any, address: Any, c: Any) -> Any:
    struct = c.builder.inttoptr(_load_constant(c.builder, address, 0), c.pyapi.pyobj)
    c.pyapi.incref(struct)
    return struct


def _expose(cls: type[Struct]) -> None:
    """Tell Numba of a struct's fields and methods."""
    kind = type(cls._numba_type_)
    extending.register_model(kind)(_StructModel)
    resolver = {"key": kind, "generic_resolve": lambda _, __, name: cls._fields.get(name)}
    extending.infer_getattr(type("Fields", (AttributeTemplate,), resolver))
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if extending.is_jitted(member):
            _expose_method(kind, name, member.py_func, member.py_func)
        elif inspect.isfunction(member) and hasattr(member, "interpreted"):
            _expose_method(kind, name, member, _relay(name, member.__code__.co_argcount - 1))


def _expose_method(kind: type, name: str, declared: Any, body: Any) -> None:
    choose = functools.wraps(declared)(lambda *_: body)
    extending.overload_method(kind, name, jit_options=_OPTIONS, strict=False)(choose)


def _relay(name: str, count: int) -> Any:
    # Numba cannot lower a method that takes *arguments.
    return (
        lambda self: _call_python(name, (self,)),
        lambda self, a: _call_python(name, (self, a)),
        lambda self, a, b: _call_python(name, (self, a, b)),
        lambda self, a, b, c: _call_python(name, (self, a, b, c)),
        lambda self, a, b, c, d: _call_python(name, (self, a, b, c, d)),
    )[count]


@extending.intrinsic(prefer_literal=True)
def _call_python(_: Any, name: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        objects = []
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, types.Array):
                objects.append(context.make_array(kind)(context, builder, value).parent)
                python.incref(objects[-1])
            else:
                objects.append(python.from_native_value(kind, value))
        result = python.call_method(objects[0], name.literal_value, objects[1:])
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

    return types.float64(name, arguments), generate


@extending.intrinsic
def _overwrite(_: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for name, kind in source.cls._fields.items():
            value = _get_field(context, builder, source, values[1], name)
            if isinstance(kind, types.Array):
                old = _get_field(context, builder, target, values[0], name)
                old, new = (context.make_array(kind)(context, builder, each) for each in (old, value))
                cgutils.raw_memcpy(builder, old.data, new.data, new.nitems, new.itemsize)
            else:
                _set_field(context, builder, types.void(target, kind), (values[0], value), name)
        return values[0]

    return target(target, source), generate


@extending.overload(duplicate, jit_options=_OPTIONS, strict=False)
def _compile_duplicate(*_: Any) -> Any:
    return lambda source, spare: _overwrite(spare, source)


@extending.overload(span, jit_options=_OPTIONS, strict=False)
def _compile_span(*_: Any) -> Any:
    return lambda start, stop: range(np.uint64(start), np.uint64(stop))
