"""A filter of one's own, which gets gaps, uneven time, series and `compare` from the library."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import seqbayes as sb


@dataclass(frozen=True)
class Bootstrap(sb.Filter):
    """Gordon's particle filter. A belief is (points, weights), with a column of `points` for each particle."""

    particles: int = 5_000
    health = ("ess",)

    def start(self, model, rng):
        return model.draw_prior(self.particles, rng), np.full(self.particles, 1 / self.particles)

    def predict(self, belief, model, row, y, rng):
        points, weights = belief
        chosen = rng.choice(self.particles, self.particles, p=weights)
        return model.move(points[:, chosen], row, rng), np.full(self.particles, 1 / self.particles)

    def update(self, belief, model, row, y, rng):
        points, weights = belief
        log_likelihoods = model.log_likelihood(points, row, y)
        log_evidence = special.logsumexp(log_likelihoods, b=weights)
        return (points, weights * np.exp(log_likelihoods - log_evidence)), log_evidence

    def report(self, belief, model, out):
        points, weights = belief
        out.sample(points, weights)
        out.health(ess=1 / np.sum(weights**2))


model = sb.Model(
    state={"level": stats.norm(1000, 300)},
    transition=sb.Transition(lambda level: level, noise=sb.Gaussian(cov=lambda dt: 1469.1 * dt)),
    sensors=[sb.Sensor("volume", lambda level: level, noise=sb.Gaussian(cov=15099))],
)
nile = sb.open_observations("data/nile.csv").drop_sel(time=range(1920, 1930))  # a decade is lost

comparison = sb.compare(model, nile, {"mine": Bootstrap(), "exact": sb.KalmanFilter()}, rng=0)
print(comparison.sel(time=1970)[["level", "level_sd", "log_evidence"]].to_pandas())
