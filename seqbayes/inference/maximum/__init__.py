"""Finding the maximum of a log density, and the curvature there, from its values alone.

The search runs on a scale without bounds. It measures distance in the density's own standard deviations, which
it learns on the way, so that no unit matters.
"""

from seqbayes.inference.maximum.maximise import Maximum, maximise

__all__ = ["Maximum", "maximise"]
