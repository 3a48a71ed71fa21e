"""All of the Numba plumbing: objects that Python and compiled code share, and calls between the two.

A `Struct` is an ordinary Python object that compiled code sees as one pointer. Its fields are the annotations
that compiled code can hold; any other attribute is Python's alone. Its `@compiled`, `@simd` and `@interpreted`
methods can be called from either side, with positional arguments.

Compiled code here neither allocates nor counts references, which would cost more than a small filter's
arithmetic. Python owns every array, and gives each object the scratch space that it needs. Indices count
from zero up: there is no `a[-1]`.
"""

from seqbayes.kernels.compiled.arrays import (
    LANES,
    Flags,
    IndexTable,
    Indices,
    Matrices,
    Matrix,
    PaddedMatrix,
    PaddedVector,
    Vector,
    Words,
    padded,
)
from seqbayes.kernels.compiled.foreign import call_native, call_ufunc, interpreted, ufunc_loop
from seqbayes.kernels.compiled.functions import compiled, inlined, simd, simd_sum, tiled
from seqbayes.kernels.compiled.memory import duplicate, flat, pack, packed_length, prefetch, unpack
from seqbayes.kernels.compiled.structs import Struct, compiled_for_structs, specialised

__all__ = [
    "LANES",
    "Flags",
    "IndexTable",
    "Indices",
    "Matrices",
    "Matrix",
    "PaddedMatrix",
    "PaddedVector",
    "Struct",
    "Vector",
    "Words",
    "call_native",
    "call_ufunc",
    "compiled",
    "compiled_for_structs",
    "duplicate",
    "flat",
    "inlined",
    "interpreted",
    "pack",
    "packed_length",
    "padded",
    "prefetch",
    "simd",
    "simd_sum",
    "specialised",
    "tiled",
    "ufunc_loop",
    "unpack",
]
