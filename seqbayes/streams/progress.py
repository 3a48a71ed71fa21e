"""A progress bar that stays out of sight unless the work is long and someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(total: int | None, wanted: bool | None, unit: str = "row") -> Iterator[Callable[[int], Any]]:
    """Yields a function to call with each amount of work done."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if wanted is None else wanted):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=unit, delay=0 if wanted else 2, leave=bool(wanted)) as bar:
        yield bar.update
