"""Which unknowns the data can inform, and which the noise can reach."""

import numpy as np

from seqbayes.kernels.compiled import Flags
from seqbayes.model.bound import BoundModel


def read_only_by_noise(model: BoundModel) -> list[str]:
    """Unknowns that set the width of some noise and have no bearing on the mean of any observation."""
    parts = [model.transition, *model.sensors]
    settings = [setting for part in parts for setting in (part.spread, part.df) if not setting.shared]
    in_noise = {slot for setting in settings for slots in setting.unknowns_read() for slot in slots}
    if not in_noise:
        return []
    sources = [set(slots) for slots in model.transition.function.unknowns_read()]
    for unknown in model.space.unknowns:
        if function := model.prior.dependent.get(unknown.name):
            for slot in range(unknown.start, unknown.slots.stop):
                sources[slot].update(*function.unknowns_read())
    pending = {slot for sensor in model.sensors for slots in sensor.function.unknowns_read() for slot in slots}
    informed: set[int] = set()
    while pending:
        informed.add(slot := pending.pop())
        pending |= (sources[slot] if slot < len(sources) else set()) - informed
    labels = model.space.labels
    return [labels[slot] for slot in sorted(in_noise - informed)]


def never_shaken(model: BoundModel, weak: Flags) -> Flags:
    """The unknowns that no noise reaches, directly or through others, if that of the `weak` ones does not count."""
    shaken = np.zeros(model.size, bool)
    shaken[: model.space.states] = model.transition.noisy & ~weak[: model.space.states]
    if shaken.any() and not shaken[: model.space.states].all():
        sources = [list(slots) for slots in model.transition.function.unknowns_read()]
        while reached := [slot for slot, read in enumerate(sources) if not shaken[slot] and shaken[read].any()]:
            shaken[reached] = True
    return ~shaken
