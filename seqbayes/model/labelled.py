"""Values that carry the names of their variables are taken by name, and not by position."""

import ast
import inspect
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import warn
from seqbayes.tracing.layout import Layout, Misshapen, Shape

_PLAIN = (tuple, list, float, np.float64, np.ndarray)
_SPELLINGS = ("{}", "new_{}", "{}_new", "next_{}", "{}_next", "d{}", "d_{}", "d{}dt", "d{}_dt", "{}_dot")


class NamedLayout(Layout):
    """Also takes a dict, a named tuple or a pandas Series of the variables, in any order."""

    def flatten(self, result: Any, points: Shape = ()) -> Any:
        return super().flatten(self._in_order(result), points)

    def stack(self, results: list[Any]) -> Any:
        if self.broadcast and all(isinstance(each, float) for each in results):
            return np.array([results]).repeat(self.size, axis=0)
        return super().stack(results if type(results[0]) in _PLAIN else list(map(self._in_order, results)))

    def _in_order(self, result: Any) -> Any:
        if (labels := _labels(result)) is None:
            return result
        if len(labels) == len(self.shapes) and set(labels) == self.shapes.keys():
            values = dict(zip(labels, result.values() if isinstance(result, Mapping) else result, strict=True))
            return tuple(values[name] for name in self.shapes)
        if isinstance(result, Mapping):
            raise Misshapen(f"a dict of {', '.join(map(str, labels))}; expected one of {', '.join(self.shapes)}")
        return result


class Covariance(NamedLayout):
    """A matrix over the values of another layout. A DataFrame may have their names in any order."""

    def __init__(self, name: str, over: Layout) -> None:
        super().__init__({name: (over.size, over.size)})
        self.names = list(over.shapes)

    def _in_order(self, result: Any) -> Any:
        named = isinstance(result, pd.DataFrame) and set(result.index) == set(result.columns) == set(self.names)
        return result.loc[self.names, self.names].to_numpy() if named else result


def warn_if_misordered(function: Any, names: Sequence[str]) -> None:
    """For a function that ends as in `return new_v, new_x`, where the variables are declared as x and v."""
    meanings = {spelling.format(name): name for spelling in reversed(_SPELLINGS) for name in names}
    for returned, assigned in _returned_names(function) if len(names) > 1 else ():
        order = [meanings.get(each, "") for each in returned]
        moved = {each for each, meant, name in zip(returned, order, names, strict=False) if meant != name}
        if moved and moved <= assigned and sorted(order) == sorted(names):
            warn(
                f"`{function.__name__}` returns {', '.join(returned)}, which are taken in the declared order, "
                f"as {', '.join(names)}; reorder them, or return a dict"
            )
            return


def _labels(result: Any) -> list[Any] | None:
    if type(result) in _PLAIN:
        return None
    if isinstance(result, Mapping | pd.Series):
        return list(result.keys())
    return list(result._fields) if hasattr(type(result), "_fields") else None


def _returned_names(function: Any) -> list[tuple[list[str], set[str]]]:
    """The names in each `return a, b` of a function's own body, with all those that it assigns to."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return []
    if not isinstance(definition, ast.FunctionDef) or definition.name != function.__name__:
        return []
    variables = [each for each in ast.walk(definition) if isinstance(each, ast.Name)]
    assigned = {each.id for each in variables if isinstance(each.ctx, ast.Store)}
    returned = [each.value for each in definition.body if isinstance(each, ast.Return)]
    listed = [each.elts for each in returned if isinstance(each, ast.Tuple | ast.List)]
    return [([getattr(each, "id", "") for each in elements], assigned) for elements in listed]
