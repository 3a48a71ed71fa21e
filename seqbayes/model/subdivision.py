"""Drawing the paths of a nonlinear SDE, in pieces over which its noise is as good as Gaussian."""

import functools

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.random import Random
from seqbayes.model.part import Part
from seqbayes.model.row import DEPARTURE, INTERVAL
from seqbayes.model.sampling import Sampler
from seqbayes.model.space import Space
from seqbayes.tracing.function import NO_RNG, Function

_SCOUTS = 16  # points on which a piece is tried
_BEND = 0.05  # how far the rates' curvature may carry a point within a piece, in the noise's standard deviations
_SWELL = 0.4  # by what fraction the diffusion may change across two of those
_SHORTEST = 2.0**-14  # of the interval


class Subdivision:
    """The last piece's noise is left undrawn, so that a filter can treat it as any transition's."""

    def __init__(
        self, part: Part, covariance: Function, rates: Function, diffusion: Function, space: Space
    ) -> None:
        self.part, self.rates, self.diffusion, self.space = part, rates, diffusion, space
        self.covariance = covariance
        self.sampler = functools.lru_cache(3)(functools.partial(Sampler, part, space))
        self.shocks = 2 * np.random.default_rng(0).standard_normal((part.size, _SCOUTS))
        self.covariances = np.empty((0, 0))

    def draw_means(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        points, row, states = points.copy(), row.copy(), self.part.size
        piece = remaining = row[INTERVAL]
        shortest = _SHORTEST * remaining
        scouts = np.arange(_SCOUTS) * points.shape[1] // _SCOUTS
        while True:
            row[INTERVAL] = piece = min(max(piece, shortest), remaining)
            excess = self._excess(points.take(scouts, axis=1), row)
            if excess <= 1.5 or piece <= shortest:
                sampler = self._gaussians(points, row)
                if piece == remaining:
                    out[:], self.covariances = sampler.values, sampler.spreads
                    return
                sampler.draw(rng, points)
                self._clip(points[:states])
                row[DEPARTURE] += piece
                remaining -= piece
            piece /= min(max(excess, 0.25), 16)

    def last_covariances(self, points: Matrix, row: Vector, rng: Random, out: Matrix) -> None:
        """Those that go with the latest means."""
        out[:] = self.covariances

    def _gaussians(self, points: Matrix, row: Vector) -> Sampler:
        sampler = self.sampler(points.shape[1])
        self.part.function.evaluate(points, row, NO_RNG, sampler.values)
        self.covariance.evaluate(points, row, NO_RNG, sampler.spreads)
        if (failed := ~np.isfinite(sampler.spreads).all(axis=0)).any():
            sampler.values[:, failed], sampler.spreads[:, failed] = np.nan, 0.0
        return sampler

    def _excess(self, near: Matrix, row: Vector) -> float:
        """About how many times too long the piece is, by the rates and diffusion as far as its noise reaches."""
        sampler, states, far = self._gaussians(near, row), self.part.size, near.copy()
        near[:states], variances = sampler.values, sampler.spreads[:: states + 1]
        sampler.shift(self.shocks, far)
        self._clip(far[:states])
        line, end = np.hstack([near, (near + far) / 2, far]), row.copy()
        end[DEPARTURE] += row[INTERVAL]
        rates, diffusion = (each(line, end).reshape(-1, 3, _SCOUTS) for each in (self.rates, self.diffusion))
        diffusion = diffusion[:: states + 1] if len(diffusion) > states else diffusion
        bends = abs(rates[:, 0] - 2 * rates[:, 1] + rates[:, 2]) - 1e-12 * abs(rates[:, 1])
        # Where the noise leaves the functions' domain, the difference is NaN and says nothing.
        bend, swell = (
            row[INTERVAL] * np.fmax(each, 0).sum(axis=1) for each in (bends, abs(diffusion[:, 2] - diffusion[:, 0]))
        )
        bend /= _BEND * np.sqrt(abs(variances)).sum(axis=1) + 1e-300
        swell /= _SWELL * variances.sum(axis=1) + 1e-300
        return float(max(bend.max() ** (2 / 3), min(swell.max(), 16) ** 2))

    def _clip(self, states: Matrix) -> None:
        np.clip(states, self.space.lower[: len(states), None], self.space.upper[: len(states), None], out=states)
