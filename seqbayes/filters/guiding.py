"""Drawing particles where the likelihood is, for rows at which blind draws would nearly all miss it.

A particle is `place(a, u)`: an ancestor a of weight Wₐ, and standard normal noise u. A small pilot is tempered
from that prediction to the posterior, to learn a Gaussian u = c + Bμₐ + Ce and which ancestors matter. The
pilot is then discarded, and the particles are an importance sample from what it learnt.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.moments import root_of_cloud, standardised
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.weights import effective_size, next_temperature, normalised

PILOT = 1_000
MOST_DIMENSIONS = 100  # past this a pilot cannot fit the noise's covariance
MOST_STAGES = 300
TAILS = 8  # the proposal's degrees of freedom
POOR = 0.02  # an importance sample worth less than this fraction gives way to tempering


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


class _Fit(NamedTuple):
    """u = coefficients @ features + root.T @ e, where the features are 1 and the standardised μₐ."""

    coefficients: Matrix
    root: Matrix


def guided_sample(
    prediction: Prediction, log_likelihood: Callable[[Matrix], Vector], count: int, rng: Random
) -> Sample | None:
    """`None` if the pilot cannot reach the posterior."""
    if not 0 < prediction.dimension <= MOST_DIMENSIONS:
        return None
    guide = _Guide(prediction, log_likelihood, rng)
    if (pilot := guide.temper(max(PILOT, 10 * (prediction.dimension + len(guide.features))))) is None:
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
        coordinates = standardised(prediction.centres, prediction.weights)[:MOST_DIMENSIONS]
        self.features = np.vstack([np.ones(len(prediction.weights)), coordinates])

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
            last, power = increase == 1 - power, power + increase
            weights, log_total = normalised(increase * log_likelihoods)
            log_evidence += log_total - math.log(count)
            if (fit := self.fit(ancestors, noise, weights)) is None:
                return None
            chosen = resample(weights, count, rng)
            ancestors, noise, log_likelihoods = (
                ancestors[chosen],
                noise.take(chosen, 1),
                log_likelihoods[chosen],
            )

            # Crank-Nicolson moves leave N(e) as it is, so only g^λ·N(u)/N(e) decides whether to accept them.
            residuals = noise - fit.coefficients @ self.features.take(ancestors, 1)
            errors = np.linalg.inv(fit.root.T) @ residuals
            for move in range(moves):
                new_ancestors = ancestors if move % 2 else rng.permutation(resample(prediction.weights, count, rng))
                new_errors = math.sqrt(1 - step**2) * errors + step * rng.normals(*errors.shape)
                new_noise = self.noise(fit, new_ancestors, new_errors)
                new_log_likelihoods = self.log_likelihood(prediction.place(new_ancestors, new_noise))
                gain = power * (new_log_likelihoods - log_likelihoods)
                gain += (_squares(noise) - _squares(new_noise) + _squares(new_errors) - _squares(errors)) / 2
                accepted = -rng.standard_exponential(count) < gain
                ancestors = np.where(accepted, new_ancestors, ancestors)
                noise, errors = np.where(accepted, new_noise, noise), np.where(accepted, new_errors, errors)
                log_likelihoods = np.where(accepted, new_log_likelihoods, log_likelihoods)
                if move % 2:
                    step = min(step * math.exp(2 * (accepted.mean() - 0.3)), 1.0)
            if last:
                return ancestors, noise, log_evidence
        return None

    def fit(self, ancestors: Indices, noise: Matrix, weights: Vector) -> _Fit | None:
        features = self.features.take(ancestors, 1)
        weighted = features * weights
        inverse = np.linalg.pinv(weighted @ features.T, rcond=1e-8, hermitian=True)
        coefficients = noise @ weighted.T @ inverse
        root = root_of_cloud(noise - coefficients @ features, weights)
        return _Fit(coefficients, root) if root.diagonal().all() else None

    def noise(self, fit: _Fit, ancestors: Indices, errors: Matrix) -> Matrix:
        return fit.coefficients @ self.features.take(ancestors, 1) + fit.root.T @ errors

    def importance_sample(self, pilot_ancestors: Indices, pilot_noise: Matrix, count: int) -> Sample:
        prediction, rng, dimension = self.prediction, self.rng, self.prediction.dimension
        even = np.full(len(pilot_ancestors), 1 / len(pilot_ancestors))
        fit = self.fit(pilot_ancestors, pilot_noise, even) or _Fit(
            np.zeros((dimension, len(self.features))), np.eye(dimension)
        )
        choice = (prediction.weights + self.tilted(pilot_ancestors)) / 2
        ancestors = resample(choice, count, rng)
        errors = rng.normals(dimension, count) * np.sqrt(TAILS / rng.chisquare(TAILS, count))
        noise = self.noise(fit, ancestors, errors)
        points = prediction.place(ancestors, noise)

        log_prior = -_squares(noise) / 2 - dimension / 2 * math.log(2 * math.pi)
        log_proposal = _log_student(_squares(errors), dimension) - np.log(abs(fit.root.diagonal())).sum()
        log_choice = np.log(prediction.weights[ancestors] / choice[ancestors] / count)
        return Sample(points, self.log_likelihood(points) + log_prior - log_proposal + log_choice, ancestors)

    def tilted(self, pilot_ancestors: Indices) -> Vector:
        """The ancestors' weights, times the ratio of Gaussians fitted to the pilot's centres and to all."""
        coordinates, weights = self.features[1:], self.prediction.weights
        if not len(coordinates):
            return weights
        favoured = coordinates.take(pilot_ancestors, 1)
        root = np.linalg.cholesky(np.atleast_2d(np.cov(favoured)) + 1e-4 * np.eye(len(coordinates)))
        offsets = np.linalg.inv(root) @ (coordinates - favoured.mean(axis=1, keepdims=True))
        return normalised(np.log(weights) + (_squares(coordinates) - _squares(offsets)) / 2)[0]


def _squares(vectors: Matrix) -> Vector:
    return np.einsum("ij,ij->j", vectors, vectors)


def _log_student(squares: Vector, dimension: int) -> Vector:
    constant = special.gammaln((TAILS + dimension) / 2) - special.gammaln(TAILS / 2)
    constant -= dimension / 2 * math.log(TAILS * math.pi)
    return constant - (TAILS + dimension) / 2 * np.log1p(squares / TAILS)
