"""Numba's compiler, without the work that this code has no use for and that a first run would wait on."""

import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock

_UNUSED_PASSES = {
    "WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "InlineInlinables", "FindLiterallyCalls",
    "LiteralUnroll", "LiteralPropagationSubPipelinePass", "InlineOverloads", "RewriteDynamicRaises",
    "IRLegalization",  # it marks where references are released, and here none are counted
}  # fmt: skip


@contextmanager
def in_haste(typing_context: Any) -> Iterator[None]:
    """Type each call once for given arguments, rather than once for each place and each round of inference."""
    with global_compiler_lock:
        collecting, outermost = gc.isenabled(), "resolve_function_type" not in vars(typing_context)
        gc.disable()  # the collector would spend a quarter of the time on the compiler's live objects
        if outermost:
            typing_context.resolve_function_type = _remembering(typing_context.resolve_function_type)
        try:
            yield
        finally:
            if outermost:
                del typing_context.resolve_function_type
            if collecting:
                gc.enable()


def _remembering(resolve: Any) -> Any:
    remembered = functools.cache(lambda function, arguments: resolve(function, arguments, {}))
    return lambda function, arguments, keywords: (
        resolve(function, arguments, keywords) if keywords else remembered(function, tuple(arguments))
    )


class Translator(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _UNUSED_PASSES]
        return [pipeline]


class Piece(codegen.JITCodeLibrary):
    """One function's code, tidied but neither linked to its callees nor optimised."""

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._finalized = True


class _Program(codegen.JITCodeLibrary):
    """An entry linked with all that it calls."""

    def _optimize_final_module(self) -> None:
        # Once they are private, functions can lose the arguments and error codes that nothing uses.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                function.linkage = "internal"
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class Linker(Translator):
    def __init__(self, typing_context: Any, context: Any, _: Any, *rest: Any) -> None:
        program = _Program(context.codegen(), "seqbayes")
        program.enable_object_caching()
        super().__init__(typing_context, context, program, *rest)
