"""Measure one contender in a process of its own, so that no other's threads or memory count."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from case import is_ours
from cases import CASES

TIMEOUT = 900  # seconds
ONE_BLAS_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")


@dataclass
class Result:
    seconds: float = 0.0
    first_seconds: float = 0.0
    peak_bytes: int = 0
    answers: list = field(default_factory=list)
    absence: str = ""  # "missing" for a peer; "not available" or "failed" for seqbayes
    reason: str = ""  # its last line is the summary


def measure_at_best(case, contender):
    """seqbayes runs as it comes. A peer gets a tuned BLAS, whose threads slow small matrices severalfold."""
    if is_ours(contender):
        return measure_in_subprocess(case, contender, {})
    settings = [ONE_BLAS_THREAD, {}] if CASES[case].large else [ONE_BLAS_THREAD]
    results = [measure_in_subprocess(case, contender, setting) for setting in settings]
    return min(results, key=lambda result: (bool(result.absence), result.seconds))


def measure_in_subprocess(case, contender, setting):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "result")
        command = [sys.executable, __file__, case, contender, path]
        try:
            subprocess.run(
                command,
                env=os.environ | setting,
                input="",
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
                check=True,
            )
        except subprocess.TimeoutExpired:
            return Result(**absent(contender, f"no answer in {TIMEOUT} s"))
        except subprocess.CalledProcessError as error:
            return Result(**absent(contender, f"{error.stderr}\nits process ended with {error.returncode}"))
        return Result(**pickle.loads(path.read_bytes()))


def measure(case, contender):
    job = case.contenders[contender](case.problem())
    first_seconds = timed(job, seed=0)[0]
    peak = peak_bytes()  # before any answer is read, which takes memory too
    times, answers = [], []
    for seed in range(1, case.runs + 1):
        seconds, result = timed(job, seed)
        times.append(seconds)
        answers.append(job.read(result))
        del result
    return {"seconds": min(times), "first_seconds": first_seconds, "peak_bytes": peak, "answers": answers}


def timed(job, seed):
    argument = job.prepare(seed)
    start = time.perf_counter()
    result = job.call(argument)
    return time.perf_counter() - start, result


def peak_bytes():
    """The largest resident size of this process, or of one that it ran."""
    own, children = (resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    if sys.platform == "darwin":
        return max(own, children)
    # On Linux ru_maxrss starts from the parent's peak, and VmHWM does not.
    own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return 1024 * max(own, children)


def absent(contender, reason, error=None):
    if not is_ours(contender):
        return {"absence": "missing", "reason": reason}
    return {"absence": "not available" if lacks_feature(error) else "failed", "reason": reason}


def lacks_feature(error):
    """Tell a name or setting that this version of seqbayes does not have from a fault in one that it has."""
    signs = ("module 'seqbayes' has no attribute", "from 'seqbayes' (", "unexpected keyword argument")
    return isinstance(error, NotImplementedError) or any(sign in str(error) for sign in signs)


def main(case, contender, path):
    try:
        outcome = measure(CASES[case], contender)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0].split(" (/")[0]  # without a file's path
        outcome = absent(contender, traceback.format_exc() + summary, error)
    Path(path).write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
