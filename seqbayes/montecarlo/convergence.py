"""Whether Markov chains agree, and how many independent draws they are worth.

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Draws are shaped
(..., chain, draw), and each result has the leading shape.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special, stats

from seqbayes.errors import SeqbayesError
from seqbayes.montecarlo.arguments import Array

FEWEST_DRAWS = 10


def r_hat(draws: ArrayLike) -> Any:
    """Rank-normalised split R-hat: near 1 if all half-chains agree in location and in spread."""
    halves = _split(_checked(draws))
    folded = np.abs(halves - np.median(halves, axis=(-2, -1), keepdims=True))
    within, overall = _variances(_normal_scores(np.array([halves, folded])))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(np.fmax(*(overall / within)))


def effective_sample_size(draws: ArrayLike) -> Any:
    """The rank-normalised (bulk) effective sample size of all the chains together."""
    halves = _split(_checked(draws))
    return halves.shape[-2] * halves.shape[-1] / _integrated_time(_normal_scores(halves))


def autocorrelation_time(draws: Array) -> Any:
    """The factor by which dependence inflates the variance of the draws' mean."""
    return _integrated_time(_split(draws))


def _integrated_time(chains: Array) -> Any:
    """One plus twice the autocorrelations, summed by Geyer's initial monotone sequence."""
    count, length = chains.shape[-2:]
    padded = fft.next_fast_len(2 * length, real=True)
    power = np.abs(fft.rfft(chains - chains.mean(axis=-1, keepdims=True), padded)) ** 2
    autocovariance = fft.irfft(power.mean(axis=-2), padded)[..., : length // 2 * 2] / length

    # Against the overall variance, chains that disagree look correlated at every lag.
    within, overall = (variance[..., None] for variance in _variances(chains))
    correlations = 1 - (within - autocovariance) / np.where(overall > 0, overall, 1)
    correlations[..., 0] = 1
    # Sums of neighbouring lags are positive and falling, until noise takes over.
    pairs = np.minimum.accumulate(correlations[..., ::2] + correlations[..., 1::2], axis=-1)
    return np.maximum(2 * np.maximum(pairs, 0).sum(axis=-1) - 1, 1 / np.log10(count * length))


def _variances(chains: Array) -> tuple[Array, Array]:
    """The variance within a chain, and the target's variance as all the chains estimate it."""
    within = chains.var(axis=-1, ddof=1).mean(axis=-1)
    between = chains.mean(axis=-1).var(axis=-1, ddof=1)
    return within, within * (1 - 1 / chains.shape[-1]) + between


def _split(draws: Array) -> Array:
    """Each chain as two, so that a drift shows as disagreement."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def _normal_scores(chains: Array) -> Array:
    ranks = stats.rankdata(chains.reshape(*chains.shape[:-2], -1), axis=-1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[-1] + 1 / 4)).reshape(chains.shape)


def _checked(draws: ArrayLike) -> Array:
    chains = np.atleast_2d(np.asarray(draws, float))
    if chains.shape[-1] < FEWEST_DRAWS:
        raise SeqbayesError(
            f"draws must be shaped (..., chain, draw), at least {FEWEST_DRAWS} to a chain, not {chains.shape}"
        )
    if not np.isfinite(chains).all():
        raise SeqbayesError("the draws must be finite")
    return chains
