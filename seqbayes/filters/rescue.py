"""What the particle filter does about a row at which its blind draws collapse."""

import math
from functools import partial

import numpy as np

from seqbayes.filters.guiding import Prediction, Sample, guided_sample
from seqbayes.filters.kernel_density import KernelDensity, widened_by_kernels
from seqbayes.kernels.clouds import gather_columns
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.moments import unwrapped
from seqbayes.kernels.random import Random
from seqbayes.kernels.weights import effective_size, normalised
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler

KEPT = 0.1  # a blind step stands if it keeps this fraction of the particles' worth
MOST_ROUNDS = 30


def enough_ancestors(count: int) -> float:
    return min(30, KEPT * count)


def ancestry(sample: Sample) -> float:
    """The effective number of distinct ancestors: a sample is no better than that."""
    weights, log_total = normalised(sample.log_weights)
    return effective_size(np.bincount(sample.ancestors, weights).astype(float)) if log_total > -np.inf else 0.0


def guidable_as_evaluated(transition: Sampler) -> bool:
    """Whether a step can be drawn again from what the transition gave, without the particles that it was given."""
    part = transition.part
    return transition.has_shocks and bool(part.noisy.any()) and not len(part.function.no_draws)


class Rescue:
    """Three remedies. Each takes the weights from before the row, and gives a better sample or `None`."""

    def __init__(self, model: BoundModel, row: Row, y: Vector, weights: Vector, rng: Random) -> None:
        self.model, self.row, self.weights, self.rng, self.count = model, row, weights, rng, len(weights)
        self.log_likelihood = partial(model.log_likelihood, row=row, y=y, tolerant=True)

    def from_prior(self) -> Sample | None:
        prior = self.model.prior
        prediction = Prediction(np.ones(1), np.zeros((0, 1)), self.model.size, lambda _, u: prior.from_normal(u))
        sample = guided_sample(prediction, self.log_likelihood, self.count, self.rng)
        return sample and sample._replace(ancestors=np.arange(self.count))

    def from_ancestors(self, earlier: Matrix) -> Sample | None:
        """Make the step from the `earlier` particles again: guided if its noise is declared, else many times."""
        model, transition = self.model, self.model.transition
        if not transition.noisy.any():
            return None
        sampler = model.sampler(transition, self.count)
        if not sampler.has_shocks:
            return self._draw_more(earlier)
        sampler.at(earlier, self.row, self.rng)
        return self.from_evaluated(sampler, earlier)

    def from_evaluated(self, transition: Sampler, points: Matrix) -> Sample | None:
        """Guide the noise of a transition that has been evaluated; `points` supply the unknown parameters."""
        model, part, evaluated = self.model, transition.part, transition.saved()
        centres = np.vstack([evaluated[0], points[part.size :]])

        def place(ancestors: Indices, draws: Matrix) -> Matrix:
            placed = np.empty((model.size, len(ancestors)))
            gather_columns(centres[part.size :], ancestors, placed[part.size :])
            sampler = model.sampler(part, len(ancestors))
            sampler.copy_points(evaluated, ancestors)
            sampler.shift(sampler.shocks_from_normal(draws), placed)
            model.space.confine(placed)
            return placed

        prediction = Prediction(
            self.weights, unwrapped(centres, self.weights, model.space.periods), part.size, place
        )
        return guided_sample(prediction, self.log_likelihood, self.count, self.rng)

    def from_kernels(self, predicted: Matrix, earlier: Matrix | None, width: float | None) -> Sample | None:
        """When too few ancestors lie near the observation, smooth the predicted cloud so that more do.

        A curved transition without noise folds the cloud thin, so that one is smoothed `earlier` and moved again.
        """
        model, widens = self.model, widened_by_kernels(self.model)
        cloud = earlier if earlier is not None and widens and not model.transition.noisy.any() else predicted
        density = KernelDensity(model.space, cloud, self.weights, np.ones(len(cloud), bool), width, widens)

        def place(ancestors: Indices, draws: Matrix) -> Matrix:
            points = density.place(ancestors, draws)
            return points if cloud is predicted else model.move(points, self.row, self.rng)

        prediction = Prediction(self.weights, density.centres, density.dimension, place)
        return guided_sample(prediction, self.log_likelihood, self.count, self.rng)

    def _draw_more(self, earlier: Matrix) -> Sample:
        """Each particle keeps one of its many children, chosen by likelihood, and their mean likelihood."""
        kept, log_totals = earlier, np.full(self.count, -np.inf)
        for rounds in range(1, MOST_ROUNDS + 1):
            children = self.model.move(earlier, self.row, self.rng)
            log_likelihoods = self.log_likelihood(children)
            log_totals = np.logaddexp(log_totals, log_likelihoods)
            kept = np.where(np.log(self.rng.random(self.count)) + log_totals <= log_likelihoods, children, kept)
            sample = Sample(kept, np.log(self.weights) + log_totals - math.log(rounds), np.arange(self.count))
            if ancestry(sample) >= KEPT * effective_size(self.weights):
                break
        return sample
