"""Plain data as JSON beside two flat arrays, and back again, with no pickle and no code."""

import copy
import dataclasses
import datetime
import math
from collections import deque
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Struct
from seqbayes.streams.live.forms import FORMS

_COLLECTIONS: dict[str, Any] = {each.__name__: each for each in (tuple, set, frozenset)}


class NotPlain(SeqbayesError):
    """Something is not plain data, or is a record of a class that is not at hand."""


def is_record(cls: Any) -> bool:
    """Whether a class's instances are just their named fields."""
    if not isinstance(cls, type):
        return False
    return (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, Struct)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return dict(zip(record._fields, record, strict=True))  # type: ignore[attr-defined]
    if isinstance(record, Struct):
        return record.__getstate__()
    names = dict.fromkeys([*(each.name for each in dataclasses.fields(record)), *getattr(record, "__dict__", ())])
    derived = [name for name in names if isinstance(getattr(type(record), name, None), cached_property)]
    return {name: getattr(record, name) for name in names if name not in derived}


def _name_of(cls: type) -> str:
    return FORMS[cls].name if cls in FORMS else cls.__name__


class Packer:
    """Arrays of float64 go to `numbers`, and any others to `raw` as little-endian bytes."""

    def __init__(self) -> None:
        self.numbers, self.raw = bytearray(), bytearray()
        self.records: dict[type, Any] = {}  # the first of each class

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"float": str(value)}
        if kind is np.ndarray:
            return self._array(value)
        if isinstance(value, np.generic):
            return str(value) if isinstance(value, str) else {"scalar": self._array(np.asarray(value))}
        if kind is list:
            return [self.pack(each) for each in value]
        if kind is dict:
            return {"dict": [[self.pack(key), self.pack(each)] for key, each in value.items()]}
        if kind in _COLLECTIONS.values():
            return {"collection": kind.__name__, "items": self.pack(list(value))}
        if kind is deque:
            return {"deque": self.pack(list(value)), "maxlen": value.maxlen}
        if isinstance(value, datetime.date | datetime.timedelta):
            return self.pack((pd.Timestamp if isinstance(value, datetime.date) else pd.Timedelta)(value).to_numpy())
        if is_record(kind):
            self.records.setdefault(kind, value)
            saved = {name: getattr(value, name) for name in FORMS[kind].fields.split()} if kind in FORMS else None
            fields = {name: self.pack(each) for name, each in (saved or fields_of(value)).items()}
            return {"record": _name_of(kind), "fields": fields}
        raise NotPlain(
            f"a {kind.__name__} is not plain data, which is numbers, text and arrays, in lists, tuples, dicts, "
            "NamedTuples and dataclasses"
        )

    def _array(self, array: Any) -> dict[str, Any]:
        if array.dtype.kind in "OTV":
            return {"objects": self.pack(array.ravel().tolist()), "shape": array.shape}
        dtype, pool = array.dtype.newbyteorder("<"), self.numbers if array.dtype == float else self.raw
        # The order in memory decides the order of sums, and so their last digits.
        order = "F" if np.isfortran(array) else "C"
        node = {"array": dtype.str, "shape": array.shape, "order": order, "at": len(pool)}
        pool += array.astype(dtype, copy=False).tobytes(order)
        return node


class Unpacker:
    """Makes records of these `classes` alone, and calls none of a user's. A field not saved is the example's."""

    def __init__(self, numbers: bytes, raw: bytes, classes: Iterable[type], examples: dict[type, Any]) -> None:
        self.numbers, self.raw, self.examples = numbers, raw, examples
        self.classes = {_name_of(cls): cls for cls in (*classes, *examples, *FORMS)}

    def unpack(self, node: Any) -> Any:
        match node:
            case list():
                return [self.unpack(each) for each in node]
            case _ if not isinstance(node, dict):
                return node
            case {"array": dtype, "shape": shape, "order": order, "at": at}:
                pool = self.numbers if dtype == "<f8" else self.raw
                return np.frombuffer(pool, dtype, math.prod(shape), at).reshape(shape, order=order).copy(order)
            case {"record": name, "fields": saved}:
                return self._record(name, {field: self.unpack(each) for field, each in saved.items()})
            case {"float": text}:
                return float(text)
            case {"scalar": array}:
                return self.unpack(array)[()]
            case {"objects": items, "shape": shape}:
                return np.fromiter(self.unpack(items), object).reshape(shape)
            case {"dict": pairs}:
                return dict(self.unpack(pairs))
            case {"collection": name, "items": items}:
                return _COLLECTIONS[name](self.unpack(items))
            case {"deque": items, "maxlen": most}:
                return deque(self.unpack(items), most)
        raise NotPlain(f"nothing is stored as {sorted(node)}")

    def _record(self, name: str, values: dict[str, Any]) -> Any:
        cls: Any = self.classes.get(name)
        if cls is None:
            raise NotPlain(f"the class {name} is neither in the method's first belief nor in the method's module")
        if cls in FORMS and hasattr(cls, "__dataclass_fields__"):
            return cls(**values)
        if cls in self.examples:
            added = {field: each for field, each in fields_of(self.examples[cls]).items() if field not in values}
            values |= copy.deepcopy(added) if added else {}
        if issubclass(cls, tuple):
            return tuple.__new__(cls, [(cls._field_defaults | values)[field] for field in cls._fields])
        record = Struct.__new__(cls) if issubclass(cls, Struct) else object.__new__(cls)
        for field, value in values.items():
            if field.startswith("_" if issubclass(cls, Struct) else "__"):
                raise NotPlain(f"{name} has no field {field}")
            object.__setattr__(record, field, value)
        return record
