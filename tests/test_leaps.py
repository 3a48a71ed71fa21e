"""The Student-t that Markov chains propose from. Unless its draws and density agree, they go wrong."""

import numpy as np
from reference import random_covariance
from scipy import stats

from seqbayes.montecarlo.student import Student


def test_the_proposal_draws_from_the_density_that_it_states():
    rng = np.random.default_rng(0)
    history = rng.multivariate_normal([3, -1, 2], random_covariance(3, rng), 200).T
    proposal = Student.fit(history.reshape(3, 2, 100))
    law = stats.multivariate_t(history.mean(axis=1), np.cov(history, bias=True), df=5)
    points = proposal.draw(5000, rng)
    assert np.ptp(proposal.log_density(points) - law.logpdf(points.T)) < 1e-9
    offsets = points - law.loc[:, None]
    squares = np.sum(offsets * np.linalg.solve(law.shape, offsets), axis=0)
    assert stats.kstest(squares / 3, stats.f(3, 5).cdf).pvalue > 1e-3
