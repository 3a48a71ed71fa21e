"""Compiling many small functions as one program.

Numba optimises every function together with all that it calls, so a chain of ten is compiled ten times over.
Here a function that compiled code calls is only translated; the one that Python calls optimises them all, once.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import extending, types
from numba.core import compiler, registry
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global

from seqbayes.kernels.compiled.arrays import as_one_tile_wide, plain
from seqbayes.kernels.compiled.pipeline import Linker, Piece, Translator, in_haste

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_rewrites": True,
    "no_cfunc_wrapper": True,
}


def compiled(function: F) -> F:
    """Compile on first use, and keep the machine code. Loops stay scalar and rolled, which suits short ones.

    So do those of any function that absorbs this one: a `simd` function should call only `inlined` or `simd` ones.
    """
    return cast(F, _Entry(function, "noimplicitfloat optsize", {"contract"}))  # the first switches vectors off


def inlined(function: F) -> F:
    """Compile a function into each of its callers, where a call would cost as much as its work."""
    return cast(F, _Entry(function, "alwaysinline", {"contract"}))


def tiled(function: F) -> F:
    """Compile a procedure on padded matrices a second time, into its callers, for when all are one tile wide.

    Its loops over lanes then fall away, which on so small a matrix would take longer than the arithmetic.
    """
    return cast(F, _TiledEntry(function, "noimplicitfloat optsize", {"contract"}))


def simd(function: F) -> F:
    """Compile a function whose loops are long enough to vectorise."""
    return cast(F, _Entry(function, "noinline", {"contract"}))


def simd_sum(function: F) -> F:
    """The same for a reduction, whose terms may then be added in any order."""
    return cast(F, _Entry(function, "noinline", {"contract", "reassoc"}))


def call_template(key: Any, signature_for: Callable[..., Any], generate: Callable[..., Any]) -> type:
    """Teach Numba a call, as a function or as a method: its types, and then its code."""

    def generic(template: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        this = (template.this,) if hasattr(template, "this") else ()
        signature = signature_for(*this, *(plain(types.unliteral(each)) for each in arguments))
        return Signature(signature.return_type, signature.args[len(this) :], *this or [None])

    extending.lower_builtin(key, types.VarArg(types.Any))(generate)
    return type(key.__qualname__, (AbstractTemplate,), {"key": key, "generic": generic})


def builtin(signature_for: Callable[..., Any], generate: Callable[..., Any]) -> Callable[[F], F]:
    """Give a Python function other code to run when compiled code calls it."""

    def register(function: F) -> F:
        infer_global(function, types.Function(call_template(function, signature_for, generate)))
        return function

    return register


@functools.cache
def _source_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py")))
    compiled_sources = (
        source
        for source in sources
        if re.search(rb"@compiled|@simd|@inlined|Struct\b|numba.*import.*(types|extending)", source)
    )
    return hashlib.sha256(b"".join(compiled_sources)).hexdigest()[:12]


class _Entry(registry.CPUDispatcher):
    """A function as Python calls it. Compiled code, which looks at `_numba_type_`, gets `translate` instead."""

    def __init__(self, function: Any, attributes: str, fastmath: set[str]) -> None:
        # Numba's cache watches a function's own file only, so an edited callee would leave its callers stale.
        function.__qualname__ += f"_{_source_digest()}"
        self.attributes, self.options = attributes.split(), _OPTIONS | {"fastmath": fastmath}
        self.template = call_template(function, lambda *given: self.translate(given).signature, self.call)
        self.translate = functools.cache(self._translate)
        super().__init__(function, targetoptions=self.options | {"nogil": True}, pipeline_class=Linker)
        with contextlib.suppress(RuntimeError):  # with no writable folder, each process compiles afresh
            self.enable_caching()

    @property
    def _numba_type_(self) -> Any:
        return types.Function(self.template)

    def compile(self, signature: Any) -> Any:
        with in_haste(self.typingctx):
            return super().compile(signature)

    def call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        piece = self.translate(signature.args)
        linked, needed = (
            context.active_code_library._linking_libraries,
            [piece.library, *piece.library._linking_libraries],
        )
        # Callers come first, since the linker drops what nothing has yet asked for.
        linked[:] = [each for each in linked if each not in needed] + needed
        return context.call_internal(builder, piece.fndesc, signature, values)

    def _translate(self, arguments: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        self.targetdescr.options.parse_as_flags(flags, self.options | {"no_cpython_wrapper": True})
        flags.no_compile = True
        library = Piece(self.targetctx.codegen(), self.py_func.__qualname__)
        piece = compiler.compile_extra(
            self.typingctx, self.targetctx, self.py_func, arguments, None, flags, {}, library, Translator
        )
        for attribute in self.attributes:
            library.get_function(piece.fndesc.llvm_func_name).add_function_attribute(attribute)
        return piece


class _TiledEntry(_Entry):
    def call(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        all_narrow, narrow_values = as_one_tile_wide(context, builder, signature.args, values)
        with builder.if_else(all_narrow) as (narrow, wide):
            with narrow:
                block = builder.block
                super().call(context, builder, signature, narrow_values)
                next(each for each in block.instructions if each.opname == "call").attributes.add("alwaysinline")
            with wide:
                super().call(context, builder, signature, values)
        return context.get_dummy_value()


extending.typeof_impl.register(_Entry)(lambda entry, _: entry._numba_type_)
