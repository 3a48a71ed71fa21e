"""All that a stream needs to go on, and its file. docs/streams.md describes the format."""

import json
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import DataError, ModelError
from seqbayes.filters.protocol import Filter
from seqbayes.kernels.random import Random
from seqbayes.model.model import Model
from seqbayes.streams.clock import Clock
from seqbayes.streams.live.chunks import Key
from seqbayes.streams.live.engine import bind
from seqbayes.streams.live.forms import FORMS
from seqbayes.streams.live.plain import NotPlain, Packer, Unpacker, fields_of, is_record
from seqbayes.streams.live.series import Series
from seqbayes.streams.live.variables import Variables
from seqbayes.streams.observations import Observations
from seqbayes.streams.runner import Runner, Track, require_method
from seqbayes.streams.storage import PathLike, read_checkpoint, write_checkpoint
from seqbayes.streams.timeline import STATIC, Pace, Timeline
from seqbayes.tracing.function import NO_RNG

KIND, VERSION = "Stream", 1


@dataclass
class State:
    naming: tuple[Hashable, ...]  # the labels that make up a series' key
    series: dict[Key, Series] = field(default_factory=dict)
    variables: Variables = field(default_factory=Variables)
    times: str | None = None  # their kind, once there has been a row
    lateness: float | None = None  # in ticks
    takes_time: bool = False  # as an input

    def naming_for(self, observations: Observations) -> tuple[Hashable, ...]:
        """The labels that name these rows' series. Refuses rows that cannot follow the earlier ones."""
        across = [dim for dim in observations.grid if dim != observations.dim]
        if self.times is None:
            return tuple(dict.fromkeys([*across, *self.naming]))
        if observations.timeline.kind != self.times:
            raise DataError(f"the times are {observations.timeline.kind}, but the earlier ones were {self.times}")
        if not {*across} <= {*self.naming} <= observations.labels(0).keys():
            raise DataError(f"the series lie along {across}, but the earlier ones were named by {[*self.naming]}")
        return self.naming


def save(path: PathLike, model: Model, method: Filter, options: dict[str, Any], attrs: Any, state: State) -> None:
    packer, variables = Packer(), state.variables
    current = [
        (key, each if each.variables is variables else each.copy(variables, model, method.random))
        for key, each in state.series.items()
    ]
    document: dict[str, Any] = {
        "series": [
            {
                "key": packer.pack(key),
                "track": _packed(packer, each.track, method.random),
                "settled": each.settled and _packed(packer, each.settled, method.random),
                "recent": packer.pack(np.array(each.recent)),
                "window": [each.lag, each.fresh],
            }
            for key, each in current
        ],
        "model": _outline(model),
        "method": type(method).__name__,
    }
    if current:
        runner = bind(model, variables, method, 0)
        known = {*FORMS, *_classes_near(type(method)), *_examples(runner, state)}
        for cls in (cls for cls in packer.records if cls not in known):
            raise NotPlain(f"to be loaded again, {cls.__name__} must be defined at the top of the method's module")
        document["unknowns"] = packer.pack(_unknowns(runner))
    try:
        document["settings"] = packer.pack(method.settings)
    except NotPlain:
        document["settings"] = None
    stream = {name: getattr(state, name) for name in ("naming", "times", "lateness", "takes_time")}
    data = {"schema": variables.schema, "coords": variables.coords}
    document |= {
        name: packer.pack(part) for name, part in (("options", options), ("stream", stream), ("data", data))
    }
    document["attrs"] = packer.pack(attrs)

    pools: dict[str, Any] = {
        "document": (json.dumps(document).encode(), "u1"),
        "numbers": (packer.numbers, "<f8"),
        "raw": (packer.raw, "u1"),
    }
    encoding = {"_FillValue": None, "fletcher32": True}
    content = {
        name: xr.Variable(f"{name}_index", np.frombuffer(pool, dtype), encoding=encoding)
        for name, (pool, dtype) in pools.items()
    }
    write_checkpoint(path, xr.Dataset(content, attrs={"method": document["method"]}), KIND, VERSION)


def load(path: PathLike, model: Model, method: Filter | None) -> tuple[Filter, dict[str, Any], Any, State]:
    """The method, the stream's options, its `attrs` and its state."""
    if not isinstance(model, Model):
        raise ModelError(f"Stream.load takes a path and a sb.Model, not a {type(model).__name__}")
    content = read_checkpoint(path, KIND, VERSION)
    try:
        document = json.loads(content["document"].values.tobytes())
        pools = content["numbers"].values.astype("<f8").tobytes(), content["raw"].values.tobytes()
        for part, names in _outline(model).items():
            if names != document["model"][part]:
                raise ModelError(f"{path} is for a model with the {part} {document['model'][part]}, not {names}")
        method = _method(path, document, pools, method)
        unpacker = Unpacker(*pools, _classes_near(type(method)), {})
        state = State(
            **unpacker.unpack(document["stream"]), variables=Variables(**unpacker.unpack(document["data"]))
        )
        if document["series"]:
            runner = bind(model, state.variables, method, 0)
            _require_same_unknowns(path, unpacker.unpack(document["unknowns"]), _unknowns(runner))
            state.series = dict(_series(document["series"], pools, runner, state))
        return method, unpacker.unpack(document["options"]), unpacker.unpack(document["attrs"]), state
    except (LookupError, TypeError, UnicodeError, AttributeError, json.JSONDecodeError, NotPlain) as error:
        raise DataError(f"{path} is damaged, or does not fit the method: {error}") from error


def _packed(packer: Packer, track: Track, random: bool) -> dict[str, Any]:
    generators = dict.fromkeys([track.rng, track.spare_rng] * random)
    parts = {"clock": track.clock, "belief": track.belief, "draws": [each.snapshot() for each in generators]}
    return {name: packer.pack(part) for name, part in parts.items()}


def _series(
    nodes: list[Any], pools: tuple[bytes, bytes], runner: Runner, state: State
) -> Iterator[tuple[Key, Series]]:
    examples = _examples(runner, state, started=any(node["track"]["belief"] is not None for node in nodes))
    unpack = Unpacker(*pools, _classes_near(type(runner.method)), examples).unpack
    shapes = {cls: _shapes(example) for cls, example in examples.items()}

    def track(node: dict[str, Any]) -> Track:
        clock, belief = unpack(node["clock"]), unpack(node["belief"])
        for part in [clock] + [belief] * (runner.compiled and clock.started):  # compiled code checks no index
            if _shapes(part) != shapes[type(part)]:
                raise NotPlain(
                    f"its {type(part).__name__} has the shapes {_shapes(part)}, not {shapes[type(part)]}"
                )
        generators = [Random.from_snapshot(each) for each in unpack(node["draws"])] or [NO_RNG]
        return Track(clock, generators[0], generators[-1], belief)

    for node in nodes:
        tracks = track(node["track"]), node["settled"] and track(node["settled"])
        recent, schema = unpack(node["recent"]), state.variables.schema
        if len(recent) and recent.shape[1:] != (2 + schema.observed_size + schema.input_size,):
            raise NotPlain(f"its recent rows have the shape {recent.shape}")
        yield unpack(node["key"]), Series(state.variables, *tracks, list(recent), *node["window"])


def _shapes(record: Any) -> dict[str, Any]:
    return {name: value.shape for name, value in fields_of(record).items() if isinstance(value, np.ndarray)}


def _examples(runner: Runner, state: State, started: bool = False) -> dict[type, Any]:
    """The records in a new track, which show their classes, and the values of fields that a file predates."""
    packer, model = Packer(), runner.model
    packer.pack(Clock(Timeline([0], model.declared), Pace(STATIC), model.row.inputs))
    if started or any(each.track.clock.started for each in state.series.values()):
        model.row.values[:] = model.probe.row
        with np.errstate(all="ignore"):
            packer.pack(runner.steps.start(model, Random(np.random.SeedSequence(0))))
    return packer.records


def _classes_near(cls: type) -> list[type]:
    """The records that a method's own modules define or import."""
    modules = [sys.modules.get(base.__module__) for base in cls.__mro__[::-1]]
    return [each for module in modules if module for each in vars(module).values() if is_record(each)]


def _built_in(base: type[Filter] = Filter) -> Iterator[type[Filter]]:
    for cls in base.__subclasses__():
        yield from [cls] * cls.__module__.startswith("seqbayes.")
        yield from _built_in(cls)


def _method(path: PathLike, document: dict[str, Any], pools: tuple[bytes, bytes], given: Filter | None) -> Filter:
    name = document["method"]
    if given is None:
        cls = next((cls for cls in _built_in() if cls.__name__ == name), None)
        if cls is None or document["settings"] is None:
            raise ModelError(f"{path} cannot supply its {name}, which needs code of yours; pass it as method=")
        return cls(**Unpacker(*pools, _classes_near(cls), {}).unpack(document["settings"]))
    require_method(given)
    if type(given).__name__ != name:
        raise ModelError(f"{path} holds the beliefs of {name}, not of {type(given).__name__}")
    saved = Unpacker(*pools, _classes_near(type(given)), {}).unpack(document["settings"]) or {}
    for setting, value in saved.items():
        ours, theirs, now = Packer(), Packer(), given.settings.get(setting)
        if (ours.pack(now), ours.numbers, ours.raw) != (theirs.pack(value), theirs.numbers, theirs.raw):
            raise ModelError(f"{path} was saved with {setting}={value!r}, not {now!r}")
    return given


def _outline(model: Model) -> dict[str, Any]:
    """What a model must share with the one that was saved. Its functions and known numbers may change."""
    return {
        "state": list(model.state),
        "unknown parameters": [name for name in model.priors if name not in model.state],
        "observed variables": list(model.observed),
        "time unit": str(model.time_unit),
        "step": "dt" if "dt" in model.transition_names else str(getattr(model.transition, "step", None)),
    }


def _unknowns(runner: Runner) -> dict[str, Any]:
    """Each one's shape, and the quartiles of the prior that sets its scale, if it is held on another."""
    space = runner.model.space
    scale = space.natural(np.tile([-0.67, 0.0, 0.67], (space.size, 1)))
    warped = {each.name: scale[each.slots] for each in space.unknowns if space.warps[each.start] >= 0}
    return {each.name: (each.shape, warped.get(each.name, np.empty(0))) for each in space.unknowns}


def _require_same_unknowns(path: PathLike, saved: dict[str, Any], ours: dict[str, Any]) -> None:
    for name, (shape, scale) in saved.items():
        if shape != ours[name][0]:
            raise ModelError(f"{path} holds {name!r} with the shape {shape}, not {ours[name][0]}")
        if scale.shape != ours[name][1].shape or not np.allclose(scale, ours[name][1], rtol=1e-6, atol=0):
            raise ModelError(f"{path} holds {name!r} on a scale that its prior sets, and that prior has changed")
