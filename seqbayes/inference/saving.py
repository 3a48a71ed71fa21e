"""Searches as an outline that JSON can hold and one vector of numbers, and back again without running any code."""

import math
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from seqbayes.filters.localization import Localization
from seqbayes.filters.protocol import Filter
from seqbayes.inference.answer import Answer
from seqbayes.inference.calibration import METHODS
from seqbayes.inference.schemes import SCHEMES
from seqbayes.inference.search import Iteration, Search
from seqbayes.kernels.compiled import Vector

_CLASSES = {**SCHEMES, "Answer": Answer}
_PROGRESS = ("attempt", "searching", "done", "scheme", "best")


def describe(method: Filter) -> dict[str, Any]:
    settings = method.settings
    if local := settings.get("localization"):
        settings["localization"] = {"half_widths": list(local.half_widths.items()), "period": local.period}
    return {"name": type(method).__name__, "settings": settings}


def method_from(description: dict[str, Any]) -> Filter:
    settings = dict(description["settings"])
    if local := settings.get("localization"):
        widths = {key if isinstance(key, str) else tuple(key): width for key, width in local["half_widths"]}
        settings["localization"] = Localization(widths, period=local["period"])
    return METHODS[description["name"]](**settings)


def flatten(searches: list[Search]) -> tuple[list[Any], Vector]:
    """A search's basis is left out, since its seed makes it again."""
    arrays, used = [np.empty(0)], 0

    def outline(value: Any) -> Any:
        nonlocal used
        if is_dataclass(value):
            content = {each.name: outline(getattr(value, each.name)) for each in fields(value)}
            return {"class": type(value).__name__, "fields": content}
        if isinstance(value, np.ndarray):
            # A product's rounding depends on the order in memory, so that is kept too.
            order: Any = "F" if value.flags.f_contiguous else "C"
            arrays.append(value.ravel(order))
            used += value.size
            return {"start": used - value.size, "shape": value.shape, "order": order}
        return value.item() if isinstance(value, np.generic) else value

    outlines = [
        {name: outline(getattr(search, name)) for name in _PROGRESS}
        | {
            "floor": outline(search.whitening.floor),
            "history": search.history,
            "rng": search.rng.snapshot().tolist(),
        }
        for search in searches
    ]
    return outlines, np.concatenate(arrays)


def restore(searches: list[Search], outlines: list[Any], numbers: Vector) -> None:
    """Bring searches that have just begun to where the saved ones were."""

    def value(outline: Any) -> Any:
        if not isinstance(outline, dict):
            return outline
        if "class" in outline:
            return _CLASSES[outline["class"]](**{name: value(each) for name, each in outline["fields"].items()})
        own = numbers[outline["start"] :][: math.prod(outline["shape"])]
        return own.copy().reshape(outline["shape"], order=outline["order"])

    for search, outline in zip(searches, outlines, strict=True):
        for name in _PROGRESS:
            setattr(search, name, value(outline[name]))
        search.whitening.floor = value(outline["floor"])
        search.history = [Iteration(*each) for each in outline["history"]]
        search.rng.restore(np.array(outline["rng"], np.uint64))
        search.normal = search.lifted(search.scheme.points, out=search.normal)
