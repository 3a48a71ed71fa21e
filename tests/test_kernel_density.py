"""Liu and West's kernels keep a weighted cloud's mean and covariance."""

import numpy as np
from reference import random_linear

from seqbayes.filters.kernel_density import KernelDensity
from seqbayes.model.bound import BoundModel
from seqbayes.streams.observations import Observations


def test_wide_kernels_keep_the_moments_of_a_correlated_cloud():
    problem, rng, count = random_linear(0), np.random.default_rng(0), 40_000
    space = BoundModel(problem.model, Observations(problem.model, problem.data, "time", None).schema).space
    points = np.array([[1, 0, 0], [3, 1, 0], [-2, 4, 0.5]]) @ rng.normal(1, 1, (3, 1000))
    weights = rng.dirichlet(np.ones(1000))
    density = KernelDensity(space, points, weights, np.ones(3, bool), width=0.7)
    placed = density.place(rng.choice(1000, count, p=weights), rng.normal(size=(3, count)))
    root = np.linalg.cholesky(np.cov(points, aweights=weights, bias=True))
    whitened = np.linalg.solve(root, placed - (points @ weights)[:, None])
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=4 / np.sqrt(count))
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=4 * np.sqrt(2 / count))
