"""Keeping Dask from running ahead: with the reading of chunks, or with the filter.

Dask runs whatever is ready, so while the filter crept along time, idle threads would read all the later chunks
into memory. A read that is part of the filter's own task has to wait its turn.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from dask._task_spec import convert_legacy_graph
from dask.base import collections_to_expr
from dask.core import toposort
from dask.task_spec import Alias, GraphNode, Task, TaskRef

_SHARED = object()


def add_turn(graph: dict[Any, Any], name: str, block: tuple[int, ...]) -> TaskRef:
    """A task that does nothing, for a block to wait for, so that the block before it is first written and let go.

    `dask.order` follows a plain chain to its end before it turns to any branch, and all the results would be held
    until then. It sees to the branches first wherever the chain joins a task that has two others behind it.
    """
    keys: list[Any] = [(f"{kind}-{name}", *block) for kind in ("left", "right", "turn")]
    *sources, turn = keys
    graph |= {key: Task(key, _nothing) for key in sources}
    graph[turn] = Task(turn, _nothing, *map(TaskRef, sources))
    return TaskRef(turn)


def _nothing(*_: None) -> None:
    pass


class Sources:
    """The tasks behind some arrays, sorted into those that only one block needs, and the `shared` rest."""

    def __init__(self, arrays: Iterable[Any], chunks: Mapping[Any, list[Any]]) -> None:
        """`chunks` gives each block's keys in the arrays."""
        given = dict(collections_to_expr(list(arrays), optimize_graph=False).__dask_graph__())
        graph = convert_legacy_graph(given)
        owners: dict[Any, Any] = {}

        def claim(keys: Iterable[Any], owner: Any) -> None:
            for key in keys:
                owners[key] = owner if owners.get(key, owner) == owner else _SHARED

        for block, keys in chunks.items():
            claim(keys, block)
        # Converting drops futures, and a cluster forgets the data of a future that nobody holds.
        self.shared = {key: given[key] for key in given.keys() - graph.keys()}
        self._private: dict[Any, list[GraphNode]] = defaultdict(list)
        dependencies = {key: node.dependencies & graph.keys() for key, node in graph.items()}
        for key in (key for key in reversed(toposort(graph, dependencies)) if key in owners):
            node = graph[key]
            # Data stays where it is, be it in this process or on a cluster.
            owner = owners[key] if isinstance(node, Task | Alias) else _SHARED
            claim(node.dependencies, owner)
            if owner is _SHARED:
                self.shared[key] = node
            else:
                self._private[owner].append(node if node.key == key else node.substitute({}, key=key))

    def within(self, task: Task, block: Any) -> GraphNode:
        """The task, doing itself the reading that only its block needs."""
        return Task.fuse(*self._private[block], task, key=task.key)
