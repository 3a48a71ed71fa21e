"""Calling compiled code by its address, so that callers which never need it do not pay to compile it."""

import functools
from typing import Any

from numba import extending, types
from numba.core import cgutils

from seqbayes.kernels.compiled.structs import field_type


@functools.cache
def address_of(function: Any, *kinds: Any) -> int:
    """Compile a `@compiled` function that returns nothing, for `Struct` classes and other annotations."""
    signature = tuple(map(field_type, kinds))
    function.compile(signature)
    result = function.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


@extending.intrinsic
def call_compiled(_: Any, address: Any, arguments: Any) -> Any:
    """Call it with a tuple, in which a struct's `_address` may stand for the struct. Exceptions pass through."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention, kinds = context.call_conv, tuple(arguments)
        callee = builder.inttoptr(values[0], convention.get_function_type(types.none, kinds).as_pointer())
        status, _ = convention.call_function(
            builder, callee, types.none, kinds, cgutils.unpack_tuple(builder, values[1])
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.int64, arguments), generate
