"""Noticing when the values that a computation reads from the row have changed."""

import numpy as np

from seqbayes.kernels.compiled import Indices, Struct, Vector, compiled


class Watch(Struct):
    slots: Indices
    seen: Vector
    settled: bool  # set once the computation has succeeded, so that a failure leaves nothing stale looking fresh

    def __init__(self, slots: Indices) -> None:
        self.slots, self.seen = slots, np.full(len(slots), np.nan)

    @compiled
    def notices(self, row: Vector) -> bool:
        """Whether the computation must be done again."""
        for k in range(len(self.seen)):
            if self.seen[k] != row[self.slots[k]]:
                self.seen[k], self.settled = row[self.slots[k]], False
        return not self.settled
