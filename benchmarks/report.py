"""The results as Markdown."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from case import is_ours
from environment import PEERS

COLUMNS = ["Case", "Contender", "Time", "First call", "Peak memory", "Ratio", "Target", "Answer"]


def header():
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    hardware = f"{processor()}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}"
    software = ", ".join(version(name) for name in ["seqbayes", "numpy", "numba", "jax", *PEERS])
    table = f"{line(COLUMNS)}\n{line(['---'] * len(COLUMNS))}"
    return f"{hardware}.\nPython {platform.python_version()}, {software}.\n\n{table}"


def rows(name, case, results, verdicts):
    peers = [result.seconds for who, result in results.items() if not is_ours(who) and not result.absence]
    count, unit = case.per
    lines = []
    for contender, result in results.items():
        if result.absence:
            figures, answer = [result.absence, "", ""], result.reason.splitlines()[-1]
        else:
            time = f"{duration(result.seconds / count)} / {unit}"
            figures = [time, duration(result.first_seconds), f"{result.peak_bytes / 2**20:.0f} MiB"]
            answer = (
                case.remark(result.answers)
                if case.remark
                else describe(verdicts.get(contender), case, is_ours(contender))
            )
        score = standing(case, result, min(peers, default=None)) if is_ours(contender) else ["", ""]
        lines.append(line(["" if lines else name, contender, *figures, *score, answer]))
    return "\n".join(lines)


def faults(name, results, verdicts):
    """What must fail the command: a disagreement, or an error in seqbayes."""
    wrong = {who: f"disagrees: {verdict.detail}" for who, verdict in verdicts.items() if not verdict.agrees}
    broken = {who: result.reason for who, result in results.items() if result.absence == "failed"}
    return [f"{name}, {who}: {why}" for who, why in (wrong | broken).items()]


def standing(case, result, fastest_peer):
    """The cells for the ratio and the target."""
    if case.demand:
        verdict = "" if result.absence else ", met" if case.demand.met_by(result) else ", missed"
        return ["", case.demand.label + verdict]
    if not (case.seconds or case.ratio):
        return ["", ""]
    target = f"≤ {case.seconds:g} s" if case.seconds else f"≥ {case.ratio:.2g}×"
    if result.absence or not (case.seconds or fastest_peer):
        return ["", target]
    if case.seconds:
        shown, met = "", result.seconds <= case.seconds
    else:
        ratio = fastest_peer / result.seconds
        shown, met = f"**{ratio:.2f}×**", ratio >= case.ratio
    return [shown, f"{target}, {'met' if met else 'missed'}"]


def describe(verdict, case, ours):
    if verdict is not None:
        return f"{'agrees' if verdict.agrees else '**DISAGREES**'}: {verdict.detail}"
    if case.agree is None:
        return ""
    return "unchecked" if ours else "reference"


def duration(seconds):
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]
    unit, size = next(((unit, size) for unit, size in units if seconds >= 0.9995 * size), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}"


def line(cells):
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def processor():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return found[1] if found else platform.machine()


def version(package):
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} not installed"
