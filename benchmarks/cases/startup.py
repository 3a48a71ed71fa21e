"""Start-up, timed as whole processes."""

import os
import subprocess
import sys
import tempfile
from functools import partial

from case import Case, Job
from environment import ROOT

FERRIES = ROOT / "benchmarks" / "ferries.py"


def python(arguments, cold=False):
    """Run Python with a Numba cache of its own, which the first call fills; if `cold`, with an empty one."""
    caches = tempfile.TemporaryDirectory()

    def prepare(seed):
        # An installed package has its bytecode, so this checkout may write its own.
        return os.environ | {
            "NUMBA_CACHE_DIR": f"{caches.name}/{seed if cold else 0}",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def call(env):
        process = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
        if process.returncode:
            error = RuntimeError(process.stderr.strip().rpartition("\n")[-1])
            error.add_note(process.stderr)
            raise error

    return Job(call, prepare=prepare)


CASES = {
    "startup-import": Case(
        lambda: None,
        {
            "seqbayes": lambda _: python(["-c", "from seqbayes import run"]),
            "xarray, scipy.stats, Numba": lambda _: python(["-c", "import xarray, scipy.stats, numba"]),
        },
        ratio=1 / 1.5,
    ),
    "startup-cold": Case(lambda: [FERRIES], {"seqbayes": partial(python, cold=True)}, seconds=15, runs=1),
    "startup-warm": Case(lambda: [FERRIES], {"seqbayes": python}, seconds=3, runs=3),
}
