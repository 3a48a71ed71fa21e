"""Drawing particles where the likelihood is, for rows at which blind draws would nearly all miss it.

A particle is `place(a, u)`: an ancestor a of weight Wₐ, and standard normal noise u. A small pilot is tempered
from that prediction to the posterior, to learn a Gaussian u = c + Bμₐ + Ce and which ancestors matter. The
pilot is then discarded, and the particles are an importance sample from what it learnt.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from seqbayes.kernels.clouds import columns, gather_columns
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.elementary import log_each
from seqbayes.kernels.pilot import accept_moves, fatten, orthonormalise
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.weights import effective_size, next_temperature, normalised

PILOT = 1_000
MOST_DIMENSIONS = 100  # past this a pilot cannot fit the noise's covariance
MOST_STAGES = 300
TAILS = 8  # the proposal's degrees of freedom, an even number
POOR = 0.02  # an importance sample worth less than this fraction gives way to tempering
_FLAT = 1e-4  # a feature that varies by less among the pilot explains nothing


class Prediction(NamedTuple):
    weights: Vector  # of the ancestors
    centres: Matrix  # μₐ
    dimension: int  # of u
    place: Callable[[Indices, Matrix], Matrix]


class Sample(NamedTuple):
    """Weighted particles; the weights' sum estimates the evidence."""

    points: Matrix
    log_weights: Vector
    ancestors: Indices


def guided_sample(
    prediction: Prediction, log_likelihood: Callable[[Matrix], Vector], count: int, rng: Random
) -> Sample | None:
    """`None` if the pilot cannot reach the posterior."""
    if not 0 < prediction.dimension <= MOST_DIMENSIONS:
        return None
    guide = _Guide(prediction, log_likelihood, rng)
    if (pilot := guide.temper(max(PILOT, 10 * len(guide.floors)))) is None:
        return None
    sample = guide.importance_sample(*pilot[:2], count)
    weights, log_total = normalised(sample.log_weights)
    if log_total > -np.inf and effective_size(weights) >= POOR * count:
        return sample
    if (tempered := guide.temper(max(count, PILOT), moves=5)) is None:
        return None
    ancestors, noise, log_evidence = tempered
    kept = rng.permutation(len(ancestors))[:count]
    points = prediction.place(ancestors[kept], noise[:, kept])
    return Sample(points, np.full(count, log_evidence - math.log(count)), ancestors[kept])


class _Guide:
    def __init__(self, prediction: Prediction, log_likelihood: Callable[[Matrix], Vector], rng: Random) -> None:
        self.prediction, self.log_likelihood, self.rng = prediction, log_likelihood, rng
        self.features = _features(prediction.centres[:MOST_DIMENSIONS], prediction.weights)
        self.floors = np.repeat([_FLAT, 0.0], [len(self.features), prediction.dimension])

    def temper(self, count: int, moves: int = 2) -> tuple[Indices, Matrix, float] | None:
        """Equally weighted ancestors and noise from the posterior, and the log evidence."""
        prediction, rng = self.prediction, self.rng
        ancestors, noise = resample(prediction.weights, count, rng), rng.normals(prediction.dimension, count)
        log_likelihoods = self.log_likelihood(prediction.place(ancestors, noise))
        power, log_evidence, step = 0.0, 0.0, 0.9
        for _ in range(MOST_STAGES):
            if log_likelihoods.max() == -np.inf:
                return None
            increase = next_temperature(log_likelihoods, 1 - power)
            power += increase
            weights, log_total = normalised(increase * log_likelihoods)
            log_evidence += log_total - math.log(count)
            if (fitted := self.fit(ancestors, noise, weights)) is None:
                return None
            chosen = resample(weights, count, rng)
            fit, noise, errors = fitted[0], columns(noise, chosen), columns(fitted[1], chosen)
            ancestors, log_likelihoods = ancestors[chosen], log_likelihoods[chosen]

            # Crank-Nicolson moves leave N(e) as it is, so only g^λ·N(u)/N(e) decides whether to accept them.
            for move in range(moves):
                new_ancestors = ancestors if move % 2 else rng.permutation(resample(prediction.weights, count, rng))
                terms, new_errors = self.terms(new_ancestors)
                rng.fill_normal(new_errors.reshape(-1))
                new_errors *= step
                new_errors += math.sqrt(1 - step**2) * errors
                new_noise = fit @ terms
                new_log_likelihoods = self.log_likelihood(prediction.place(new_ancestors, new_noise))
                margins = rng.standard_exponential(count) + power * (new_log_likelihoods - log_likelihoods)
                accept_moves(margins, noise, errors, new_noise, new_errors)
                accepted = margins > 0
                ancestors = np.where(accepted, new_ancestors, ancestors)
                log_likelihoods = np.where(accepted, new_log_likelihoods, log_likelihoods)
                if move % 2:
                    step = min(step * math.exp(2 * (np.count_nonzero(accepted) / count - 0.3)), 1.0)
            if power > 1 - 1e-12:
                return ancestors, noise, log_evidence
        return None

    def terms(self, ancestors: Indices) -> tuple[Matrix, Matrix]:
        """These ancestors' features, 1 and the standardised μₐ, above room for e; and that room."""
        terms = np.empty((len(self.floors), len(ancestors)))
        gather_columns(self.features, ancestors, terms)
        return terms, terms[len(self.features) :]

    def fit(self, ancestors: Indices, noise: Matrix, weights: Vector) -> tuple[Matrix, Matrix] | None:
        """The matrix [c B C] that takes `terms` to u, with C triangular, and the e that give this noise."""
        terms, errors = self.terms(ancestors)
        errors[:], root, known = noise, np.zeros((len(terms), len(terms))), len(self.features)
        orthonormalise(terms, weights, self.floors, root)
        diagonal = root.reshape(-1)[:: len(root) + 1]
        if not diagonal[known:].all():
            return None
        diagonal[diagonal == 0] = 1.0
        root[:known, known:] = linalg.blas.dtrsm(1.0, root[:known, :known], root[:known, known:])
        return root[:, known:].T, errors

    def importance_sample(self, pilot_ancestors: Indices, pilot_noise: Matrix, count: int) -> Sample:
        prediction, rng, dimension = self.prediction, self.rng, self.prediction.dimension
        even = np.full(len(pilot_ancestors), 1 / len(pilot_ancestors))
        fitted = self.fit(pilot_ancestors, pilot_noise, even)
        fit = fitted[0] if fitted else np.eye(dimension, len(self.floors), len(self.features))
        choice = (prediction.weights + self.tilted(pilot_ancestors)) / 2
        ancestors = resample(choice, count, rng)
        terms, errors = self.terms(ancestors)
        rng.fill_normal(errors.reshape(-1))
        uniforms = np.empty((TAILS // 2, count))
        rng.fill_uniform(uniforms.reshape(-1))
        fatten(errors, uniforms)
        noise = fit @ terms
        points = prediction.place(ancestors, noise)

        log_prior = -_squares(noise) / 2 - dimension / 2 * math.log(2 * math.pi)
        log_proposal = _log_student(_squares(errors), dimension) - np.log(fit.diagonal(len(self.features))).sum()
        log_choice = _logs(prediction.weights[ancestors] / choice[ancestors] / count)
        return Sample(points, self.log_likelihood(points) + log_prior - log_proposal + log_choice, ancestors)

    def tilted(self, pilot_ancestors: Indices) -> Vector:
        """The ancestors' weights, times the ratio of Gaussians fitted to the pilot's centres and to all."""
        features, weights = self.features, self.prediction.weights
        if len(features) == 1:
            return weights
        favoured = columns(features[1:], pilot_ancestors)
        mean = favoured.mean(axis=1, keepdims=True)
        favoured -= mean
        covariance = favoured @ favoured.T / (len(pilot_ancestors) - 1) + 1e-4 * np.eye(len(mean))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        offsets = np.hstack([-whitener @ mean, whitener]) @ features
        return normalised(_logs(weights) + (_squares(features) - _squares(offsets)) / 2)[0]


def _features(centres: Matrix, weights: Vector) -> Matrix:
    """A row of ones, and then uncorrelated coordinates of unit variance where more than rounding varies."""
    features, root = np.vstack([np.ones(len(weights)), centres]), np.zeros((len(centres) + 1,) * 2)
    orthonormalise(features, weights, 1e-13 * (abs(features) @ weights), root)
    return features if root.diagonal().all() else features[root.diagonal() > 0]


def _squares(vectors: Matrix) -> Vector:
    return np.einsum("ij,ij->j", vectors, vectors)


def _logs(values: Vector) -> Vector:
    log_each(values, out := np.empty(len(values)), len(values))
    return out


def _log_student(squares: Vector, dimension: int) -> Vector:
    constant = special.gammaln((TAILS + dimension) / 2) - special.gammaln(TAILS / 2)
    constant -= dimension / 2 * math.log(TAILS * math.pi)
    return constant - (TAILS + dimension) / 2 * _logs(1 + squares / TAILS)
