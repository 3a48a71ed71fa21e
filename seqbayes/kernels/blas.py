"""Keeping BLAS to one thread on small matrices.

NumPy and SciPy each bring a pool of threads, which spin as they wait. On a small ensemble they gain nothing, and
when another process wants a core they wait for each other, which has made a step a hundred times slower.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from threadpoolctl import ThreadpoolController

_WORTH_THREADS = 500_000  # entries of a matrix

_lock = threading.Lock()
_holders: set[int] = set()  # the limit is the whole process's, so it lasts until the last thread lets go
_found: list[int] = []


def blas_for(entries: float) -> AbstractContextManager[None]:
    """For work on matrices of about this size."""
    return _holding(True) if entries < _WORTH_THREADS else nullcontext()


def blas_as_found() -> AbstractContextManager[None]:
    """For a user's function, whose matrices may be of any size."""
    return _holding(False) if _holders else _UNCHANGED


_UNCHANGED = nullcontext()


@contextmanager
def _holding(held: bool) -> Iterator[None]:
    before = threading.get_ident() in _holders
    try:
        _hold(held)
        yield
    finally:
        _hold(before)


def _hold(held: bool) -> None:
    with _lock:
        if not _holders:
            _found[:] = [library.num_threads for library in _libraries()]
        (_holders.add if held else _holders.discard)(threading.get_ident())
        for library, threads in zip(_libraries(), _found, strict=True):
            library.set_num_threads(1 if _holders else threads)


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers
