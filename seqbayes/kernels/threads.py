"""Sharing compiled work among the cores."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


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
