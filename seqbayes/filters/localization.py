"""Where the unknowns and the observations lie, and how much each observation counts at each place."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from seqbayes.errors import DataError, ModelError
from seqbayes.kernels.compiled import Indices, Matrix, Vector

EARTH_RADIUS = 6371.0  # km


@dataclass(frozen=True)
class Localization:
    """Let each unknown learn only from the observations near it, so that a few members can serve a large state.

    An observation's weight falls by Gaspari and Cohn's taper: to 0.21 at one half-width, and to zero at two.

    Args:
        half_widths: For each coordinate its half-width, in its own units. A pair of names, as in
            `{("lat", "lon"): 500}`, is latitude and longitude in degrees, with a half-width in kilometres.
        period: For each coordinate that closes into a ring, its circumference.
    """

    half_widths: Mapping[Any, float]
    _: KW_ONLY
    period: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for setting, least in (("half_widths", 1), ("period", 0)):
            lengths = {} if getattr(self, setting) is None else getattr(self, setting)
            if (
                not isinstance(lengths, Mapping)
                or len(lengths) < least
                or not all(map(_is_length, lengths.values()))
            ):
                raise ModelError(
                    f"Localization needs {setting} to map coordinates to positive numbers, as in {{'site': 5}}, "
                    f"not {lengths!r}"
                )
            object.__setattr__(self, setting, {key: float(length) for key, length in lengths.items()})
        pairs = all(len(key) == 2 for key in self.half_widths if isinstance(key, tuple))
        if not (pairs and all(isinstance(name, str) and self.names.count(name) == 1 for name in self.names)):
            raise ModelError(
                f"Localization needs each coordinate named once, alone or in a pair ('lat', 'lon'), "
                f"not {list(self.half_widths)}"
            )
        for name in self.period.keys() - (self.half_widths.keys() & set(self.names)):
            raise ModelError(f"period= names {name!r}, which has no half-width of its own")

    def __hash__(self) -> int:
        return hash((frozenset(self.half_widths.items()), frozenset(self.period.items())))

    @property
    def names(self) -> list[str]:
        """The coordinates along which distance is measured."""
        return [name for key in self.half_widths for name in (key if isinstance(key, tuple) else [key])]

    @property
    def periods(self) -> Vector:
        """For each axis of the `positions`, or zero."""
        each = (
            [0.0] * 3 if isinstance(key, tuple) else [self.period.get(key, 0) / width]
            for key, width in self.half_widths.items()
        )
        return np.concatenate(list(each))

    def positions(self, coordinates: Mapping[str, Vector]) -> Matrix:
        """Points (count × axes) whose distances are in half-widths. NaN stands for anywhere along an axis."""
        axes = []
        for key, width in self.half_widths.items():
            if not isinstance(key, tuple):
                axes.append(coordinates[key] / width)
                continue
            if (abs(coordinates[key[0]]) > 90).any():
                raise DataError(f"{key[0]!r} goes beyond ±90°; a pair of coordinates is (latitude, longitude)")
            lat, lon = (np.radians(coordinates[name]) for name in key)
            unit = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat) + 0 * lon
            axes += [EARTH_RADIUS / width * each for each in unit]
        return np.column_stack(axes)

    def tapers(self, here: Matrix, there: Matrix) -> tuple[tuple[Indices, Indices], Vector]:
        """The pairs of `positions` that are within reach of each other, and their weights."""
        found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        for own_axes, own in _by_known_axes(here):
            for other_axes, others in _by_known_axes(there):
                first, second = (
                    self._tree(np.where(own_axes & other_axes, each, 0)) for each in (here[own], there[others])
                )
                near = first.sparse_distance_matrix(second, 2.0, output_type="ndarray")
                found.append((own[near["i"]], others[near["j"]], gaspari_cohn(near["v"])))
        rows, columns, weights = map(np.concatenate, zip(*found, strict=True))
        return (rows[weights > 0], columns[weights > 0]), weights[weights > 0]

    def _tree(self, points: Matrix) -> KDTree:
        periods = self.periods
        rings = periods > 0
        points[:, rings] = points[:, rings] % periods[rings] % periods[rings]  # once can round up to the period
        return KDTree(points, boxsize=periods)


def gaspari_cohn(distances: Vector) -> Vector:
    """A bell that is one at zero and vanishes from two on."""
    near, far = np.minimum(distances, 1), np.clip(distances, 1, 2)
    inner = 1 + near**2 * (-5 / 3 + near * (5 / 8 + near * (1 / 2 - near / 4)))
    return np.where(distances < 1, inner, (2 - far) ** 4 * (far**2 + 2 * far - 1 / 2) / (12 * far))


def _is_length(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _by_known_axes(positions: Matrix) -> Iterator[tuple[Any, Indices]]:
    patterns, groups = np.unique(~np.isnan(positions), axis=0, return_inverse=True)
    return ((pattern, np.flatnonzero(groups.ravel() == number)) for number, pattern in enumerate(patterns))
