"""Measure each contender in a process of its own, so that no other's threads or memory count."""

import contextlib
import os
import pickle
import resource
import select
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
SHORTEST_TURN = 0.1  # a short call is repeated, so that it finds the caches as it left them
ONE_BLAS_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1")


@dataclass
class Result:
    seconds: float = 0.0
    first_seconds: float = 0.0
    peak_bytes: int = 0
    answers: list = field(default_factory=list)
    absence: str = ""  # "missing" for a peer; "failed" for seqbayes
    reason: str = ""  # its last line is the summary


def race(name):
    """Each contender's result. They take turns, so that a machine whose speed wanders is as slow for all.

    seqbayes runs as it comes. A peer gets a tuned BLAS, whose threads slow small matrices severalfold.
    """
    case = CASES[name]
    tuned = [ONE_BLAS_THREAD, {}] if case.large else [ONE_BLAS_THREAD]
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            Worker(name, contender, setting, Path(folder, f"{place}-{number}"))
            for place, contender in enumerate(case.contenders)
            for number, setting in enumerate([{}] if is_ours(contender) else tuned)
        ]
        for worker in workers * (case.runs + 1):
            worker.take_turn()
        results = [(worker.contender, worker.result()) for worker in workers]
    best_last = sorted(results, key=lambda pair: (bool(pair[1].absence), pair[1].seconds), reverse=True)
    return dict.fromkeys(case.contenders) | dict(best_last)


class Worker:
    """A contender's process, which works only between a line that it is sent and the one that it answers."""

    def __init__(self, case, contender, setting, path):
        self.contender, self.path, self.log = contender, path, path.with_suffix(".log")
        command, pipe = [sys.executable, __file__, case, contender, path], subprocess.PIPE
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, env=os.environ | setting, stdin=pipe, stdout=pipe, stderr=log, bufsize=0
            )
        self.await_answer()

    def take_turn(self):
        with contextlib.suppress(BrokenPipeError):  # it has ended, and its result says why
            self.process.stdin.write(b"\n")
            self.await_answer()

    def await_answer(self):
        if not select.select([self.process.stdout], [], [], TIMEOUT)[0]:
            self.process.kill()
        self.process.stdout.readline()

    def result(self):
        self.process.communicate()
        if self.process.returncode:
            reason = f"{self.log.read_text()}\nits process ended with {self.process.returncode}"
            return Result(**absent(self.contender, reason))
        return Result(**pickle.loads(self.path.read_bytes()))


def measure(case, contender, await_turn):
    await_turn()
    job = case.contenders[contender](case.problem())
    first_seconds = timed(job, seed=0)[0]
    peak = peak_bytes()  # before any answer is read, which takes memory too
    times, answers = [], []
    for seed in range(1, case.runs + 1):
        await_turn()
        deadline = time.perf_counter() + SHORTEST_TURN
        while len(answers) < seed or time.perf_counter() < deadline:
            seconds, result = timed(job, seed)
            times.append(seconds)
            answers += [job.read(result)] if len(answers) < seed else []
            del result
    await_turn()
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


def absent(contender, reason):
    return {"absence": "failed" if is_ours(contender) else "missing", "reason": reason}


def main(case, contender, path):
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints is no answer

    def await_turn():
        answers.write(b"\n")
        sys.stdin.readline()

    try:
        outcome = measure(CASES[case], contender, await_turn)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0].split(" (/")[0]  # without a file's path
        outcome = absent(contender, traceback.format_exc() + summary)
    Path(path).write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
