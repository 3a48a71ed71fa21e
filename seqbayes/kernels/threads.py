"""Sharing compiled work among the cores."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(task: Callable[[int], None], count: int) -> None:
    """Call `task` on each number below `count`, in any order.

    No thread outlives the call, so a later fork is safe. A worker of Dask or of a process pool starts none,
    since its siblings have the other cores.
    """
    in_charge = threading.current_thread() is threading.main_thread() and not multiprocessing.parent_process()
    if count > 1 and in_charge and cores() > 1:
        with ThreadPoolExecutor(min(cores(), count)) as pool:
            list(pool.map(task, range(count)))
    else:
        for number in range(count):
            task(number)


def taken_from(pending: deque[Any]) -> Iterator[Any]:
    """The items that no other thread takes first."""
    with suppress(IndexError):  # asking first would leave a gap for another thread
        while True:
            yield pending.popleft()
