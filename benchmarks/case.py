"""What a benchmark case consists of."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Job:
    """One contender's work. A run is `read(call(prepare(seed)))`, of which only `call` is timed."""

    call: Callable
    read: Callable = lambda result: {}  # gives the answer, as named arrays
    prepare: Callable = lambda seed: seed


@dataclass(frozen=True)
class Demand:
    """A target other than time."""

    label: str
    met_by: Callable  # takes a `measure.Result`


@dataclass(frozen=True)
class Case:
    """A problem, and the contenders that race on it."""

    problem: Callable  # builds the problem, in each contender's process
    contenders: dict[str, Callable]  # each turns the problem into a Job; seqbayes' name starts with its own
    agree: Callable | None = None  # from `agreement`
    ratio: float | None = None  # the target: the fastest peer's time over seqbayes', at least
    seconds: float | None = None  # the target where there is no peer: seqbayes' time, at most
    per: tuple[int, str] = (1, "run")  # how many units of work a run does, and their name
    runs: int = 5
    demand: Demand | None = None  # instead of `ratio` or `seconds`
    remark: Callable | None = None  # describes a contender's answers, where they are not meant to agree
    large: bool = False  # whether BLAS threads might help a peer

    def check(self, results):
        """Compare each contender that ran with the first peer that ran."""
        ran = {name: result.answers for name, result in results.items() if not result.absence}
        reference = next((name for name in ran if not is_ours(name)), None)
        if self.agree is None or reference is None:
            return {}
        return {name: self.agree(ran[name], ran[reference]) for name in ran if name != reference}


def is_ours(contender):
    return contender.startswith("seqbayes")


def load_jax():
    """Import JAX in double precision. Like every contender's import, this waits for its own process."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax
