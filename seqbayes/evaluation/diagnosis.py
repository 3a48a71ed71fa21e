"""Whether to trust a run, in words."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import SeqbayesError
from seqbayes.evaluation.checks import Finding, check_ensemble, check_health, check_innovations, check_together
from seqbayes.evaluation.innovations import Innovations, innovations_of
from seqbayes.evaluation.layout import Layout, describe, text

FALSE_ALARMS = 0.01
_MOST_PLACES = 3

# For each kind of finding, the gravest first: what is wrong, how to say its size, and what to do about it.
_WORDS = {
    "collapsed": (
        "The particles collapsed",
        "{rows}, down to {size:.1f} effective particles",
        "Use more particles, and look for outliers there.",
    ),
    "one value": (
        "The particles of {name} collapsed onto one value",
        "{rows}",
        'Use proposal="auto", or more particles.',
    ),
    "ensemble collapsed": (
        "The ensemble has collapsed, and is too narrow to follow {name}",
        "errors {size:.1f} times those expected",
        "Use more members, inflation or localization; if those do not help, the transition has too little noise.",
    ),
    "failed": ("A function failed at some points", "{rows}", "The estimates rest on the other points."),
    "rejected": ("A gate rejected much of the data", "{rows}", "A noise is too small, or the target was lost."),
    "too large": (
        "The innovations of {name} are too large",
        "{size:.1f} times the expected size",
        "The intervals are too narrow: a noise is too small, or the model misses something.",
    ),
    "too small": (
        "The innovations of {name} are too small",
        "{size:.2f} times the expected size",
        "The intervals are too wide: a noise is too large.",
    ),
    "correlated": ("The innovations of {name} are correlated in time", "correlation {size:+.2f}", ""),
    "biased": (
        "The forecasts of {name} are biased",
        "the data lie {side} them",
        "Look for a drift or an offset that the model lacks.",
    ),
    "outliers": (
        "There are outliers in {name}",
        "{rows}, up to {size:.1f} standard deviations",
        "Student-t noise or a gate would resist them.",
    ),
}
_LAGS = "The filter lags: the transition's noise is too small for the sensor's, or the model misses something."
_CHASES = "The filter chases noise: the transition's noise is too large for the sensor's."


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Prints as sentences. `findings` has the same facts as records, and `unchecked` says what was left out."""

    findings: list[Finding]
    unchecked: list[str]
    values: int  # how many observed values were judged

    @property
    def trusted(self) -> bool:
        """Whether there were innovations to judge, and nothing was found wrong."""
        return self.values > 0 and not self.findings

    def to_dataframe(self) -> pd.DataFrame:
        """A row for each finding."""
        return pd.DataFrame(self.findings, columns=Finding._fields)

    def __repr__(self) -> str:
        if self.findings:
            lines = ["Do not trust this run as it stands."]
        elif self.values:
            lines = [f"No fault found: {self.values:,} innovations have the expected size, and no pattern."]
        else:
            lines = ["Cannot tell whether to trust this run: there are no innovations to judge."]
        alike: dict[tuple[Any, str, str], list[Finding]] = {}
        for each in self.findings:
            alike.setdefault((each.method, each.kind, each.variable), []).append(each)
        for findings in alike.values():
            lines += _paragraph(findings)
        return "\n".join([*lines, *self.unchecked])


def diagnose(layout: Layout, data: Any, false_alarms: float = FALSE_ALARMS) -> Diagnosis:
    if not (isinstance(false_alarms, Real) and 0 < false_alarms < 1):
        raise SeqbayesError(f"false_alarms= is a probability such as 0.01, not {false_alarms!r}")
    methods, data = list(layout.methods()), layout.as_dataset(data)
    findings, unchecked, values = [], {}, 0
    for method, own in methods:
        innovations = innovations_of(own, data)
        found = sorted(
            _check(own, innovations, false_alarms / len(methods)), key=lambda each: [*_WORDS].index(each.kind)
        )
        findings += [each._replace(method=method) for each in found]
        judged = {name: int(np.isfinite(each.scores).sum()) for name, each in innovations.items()}
        values += sum(judged.values())
        for name in (name for name in own.observed if not judged.get(name)):
            reason = "no observed value has a forecast of finite, useful width"
            if name not in innovations:
                reason = "it has no forecast, which takes a sensor with a noise, and 'predicted' in keep="
            unchecked[name] = f"{name} was not checked: {reason}."
    return Diagnosis(findings, list(unchecked.values()), values)


def _check(layout: Layout, innovations: dict[str, Innovations], false_alarms: float) -> list[Finding]:
    share = false_alarms / (len(innovations) + 0.25)
    found = [each for name, own in innovations.items() for each in check_innovations(layout, name, own, share)]
    if innovations and not any(each.kind in ("too large", "too small") for each in found):
        found += check_together(layout, innovations, share / 4)
    if "members" in layout.settings:
        found += list(check_ensemble(found))
    return [*check_health(layout), *found]


def _paragraph(findings: list[Finding]) -> Iterator[str]:
    """Of one kind and variable: what, where it is most widespread, and what to do."""
    findings = sorted(findings, key=lambda each: -each.rows)
    first = findings[0]
    what, how, advice = _WORDS[first.kind]
    yield "- " + ("" if first.method is None else f"{first.method}: ") + what.format(name=first.variable) + ":"
    for each in findings[:_MOST_PLACES]:
        rows, side = f"{each.rows:,} row" + "s" * (each.rows > 1), "above" if each.size > 0 else "below"
        yield f"    {_place(each, len(findings) > 1)}: {how.format(size=each.size, rows=rows, side=side)}"
    if rest := findings[_MOST_PLACES:]:
        yield f"    and in {len(rest):,} more {'places' if len(rest) > 1 else 'place'}"
    advice = advice or (_LAGS if first.size > 0 else _CHASES)
    yield textwrap.fill(advice, 110, initial_indent="  ", subsequent_indent="  ")


def _place(finding: Finding, among_others: bool) -> str:
    if finding.where is None:
        return "over the rest together" if among_others else "over all the data together"
    if finding.throughout or finding.start is None:
        when = "throughout"
    elif finding.start == finding.end:
        when = f"at {text(finding.start)}"
    else:
        when = f"from {text(finding.start)} to {text(finding.end)}"
    return ", ".join(filter(None, [describe(finding.where), when]))
