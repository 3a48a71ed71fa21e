"""Backward simulation: for each smoothed particle x′, a draw of the state x one step earlier.

The draw should come from the filtered particles, in proportion to W·p(x′|x), which for all pairs costs N². But
the true parent of x′ is such a draw already, and Metropolis moves from it undo the sharing of parents at a cost
of N (Bunch and Godsill; Dau and Chopin). Where that cannot work, x is borrowed from a neighbour.
"""

from contextlib import suppress

import numpy as np
from scipy.spatial import cKDTree

from seqbayes.errors import ModelError
from seqbayes.filters.particles import UNTRACEABLE, Particles
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.moments import standardised, unwrapped
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.weights import effective_size
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL

_MOVES = 2
_SEARCHED_AXES = 4  # more would make the search slow, and the neighbours no nearer


def simulate_backward(
    filtered: Particles, predicted: Particles, smoothed: Particles, model: BoundModel, rng: Random
) -> None:
    """Turn `smoothed` into a sample of the state one step earlier."""
    count = len(smoothed.weights)
    if smoothed.ess < count:
        smoothed.become(smoothed, resample(smoothed.weights, count, rng))
    if smoothed.generation == predicted.generation and model.space.states == model.size:
        with suppress(ModelError):  # the noise is singular, and has no density
            parents = _moved_parents(filtered, smoothed, model, rng)
            if effective_size(np.bincount(parents) / count) >= min(count / 20, 500):
                smoothed.become(filtered, parents)
                return
    smoothed.points[:] = _borrowed_parents(filtered, predicted, smoothed.points, model, rng)
    smoothed.generation = UNTRACEABLE


def _moved_parents(filtered: Particles, smoothed: Particles, model: BoundModel, rng: Random) -> Indices:
    children, parents, count = smoothed.points, smoothed.parents, len(smoothed.parents)
    transition = model.sampler(model.transition, count, tolerant=True)
    if not transition.has_shocks:
        return parents
    transition.at(filtered.points, model.row, rng)
    evaluated, multiplies = transition.saved(), transition.part.family == LOG_NORMAL
    weights = filtered.weights * ~transition.failed if transition.failures else filtered.weights
    transition.failures = 0

    def log_density(chosen: Indices) -> Vector:
        # Shifting each centre by its own child lets one datum stand for all the children.
        transition.copy_points(evaluated, chosen)
        (np.divide if multiplies else np.subtract)(transition.values, children, out=transition.values)
        transition.add_log_density(np.full(model.size, float(multiplies)), total := np.zeros(count))
        return total

    current, space = log_density(parents), model.space
    # A child that was clipped to a bound has no density, and stays with its parent.
    current[((children == space.lower[:, None]) | (children == space.upper[:, None])).any(axis=0)] = np.inf
    candidates = resample(weights / weights.sum(), count, rng)
    for _ in range(_MOVES):
        proposed = log_density(candidates := rng.permutation(candidates))
        accepted = current - proposed < rng.standard_exponential(count)
        parents, current = np.where(accepted, candidates, parents), np.where(accepted, proposed, current)
    return parents


def _borrowed_parents(
    filtered: Particles, predicted: Particles, smoothed: Matrix, model: BoundModel, rng: Random
) -> Matrix:
    """The parent of a predicted particle nearby, moved by the regression of parents on children.

    That is exact where all is linear and Gaussian, and otherwise becomes so as the particles grow dense.
    """
    count, periods, weights = smoothed.shape[1], model.space.periods, predicted.weights
    parents = unwrapped(filtered.points.take(predicted.parents, axis=1), weights, periods)
    both, padded = np.hstack([predicted.points, smoothed]), np.concatenate([weights, np.zeros(count)])
    children, targets = np.hsplit(standardised(unwrapped(both, padded, periods), padded), 2)
    slopes = (parents - (parents @ weights)[:, None]) * weights @ children.T
    slopes[(parents == np.round(parents)).all(axis=1)] = 0.0  # whole numbers stay whole

    nearby = resample(weights, count, rng)
    if axes := min(len(children), _SEARCHED_AXES):
        # Blurring parts the copies of a particle, so that each has its own chance to be the nearest.
        blur = count ** (-1 / (axes + 4)) / 3 * rng.normals(2, count, axes)
        tree = cKDTree(children[:axes, nearby].T + blur[0], balanced_tree=False, compact_nodes=False)
        nearby = nearby[tree.query(targets[:axes].T + blur[1], eps=1)[1]]
    result = parents.take(nearby, axis=1) + slopes @ (targets - children.take(nearby, axis=1))
    result[model.space.states :] = smoothed[model.space.states :]
    model.space.confine(result)
    return result
