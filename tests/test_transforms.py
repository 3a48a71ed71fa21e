import numpy as np
import pytest
from scipy import stats

import seqbayes as sb
from seqbayes.filters.transforms import kalman_transform, unscented_transform

MEAN, COVARIANCE = np.array([0.4, -0.2]), np.array([[1.0, 0.6], [0.6, 0.9]])
MATRIX = np.array([[1.0, 2], [3, 4], [5, 6]])
EXPONENTS = np.array([[1.0, 0.5], [-0.3, 0.8]])


def errors(scale, **rule):
    """Against the log-normal distribution's moments."""
    covariance = scale * COVARIANCE
    inner = EXPONENTS @ covariance @ EXPONENTS.T
    mean = np.exp(EXPONENTS @ MEAN + inner.diagonal() / 2)
    exact = mean, np.outer(mean, mean) * np.expm1(inner), covariance @ EXPONENTS.T * mean
    found = unscented_transform(lambda x: np.exp(EXPONENTS @ x), MEAN, covariance, **rule)
    return np.array([abs(a - b).max() for a, b in zip(found, exact, strict=True)])


@pytest.mark.parametrize(
    ("rule", "order_of_mean"),
    [
        ({}, 2),
        ({"spread": [0.7, 2.5]}, 2),
        ({"spread": [3, 1.2]}, 2),
        ({"alpha": 0.1}, 2),
        ({"spread": "modified"}, 1),
    ],
)
def test_errors_have_the_stated_orders_for_even_and_uneven_spreads(rule, order_of_mean):
    orders = np.log10(errors(1e-3, **rule) / errors(1e-4, **rule))
    np.testing.assert_allclose(orders, [order_of_mean, 2, 2], atol=0.02)


@pytest.mark.parametrize("wrap", [lambda f: f, sb.vectorized, lambda f: lambda x: f(np.array(x, float))])
def test_an_affine_function_of_a_singular_gaussian_is_exact(wrap):
    singular = np.outer([1, 2], [1, 2])
    found = unscented_transform(wrap(lambda x: MATRIX @ x + 1), MEAN, singular)
    for a, b in zip(found, (MATRIX @ MEAN + 1, MATRIX @ singular @ MATRIX.T, singular @ MATRIX.T), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12)


def test_a_square_of_a_scalar_has_its_exact_moments_by_juliers_rule():
    found = unscented_transform(lambda x: x**2, 2.0, 0.25, "julier")
    assert (found.mean.item(), found.covariance.item()) == pytest.approx((4.25, 4 + 0.125))


def test_the_kalman_transform_gives_the_linear_posterior_and_evidence():
    found = kalman_transform(lambda x: MATRIX @ x, [0, 0], np.eye(2), [3, 7, 10], 0.01)
    np.testing.assert_allclose(found.mean, [0.3508617, 1.4026439], atol=1e-7)
    np.testing.assert_allclose(found.covariance, [[0.0224849, -0.0176635], [-0.0176635, 0.0140545]], atol=1e-7)
    assert found.log_likelihood == pytest.approx(-11.447217, abs=1e-6)


def test_the_kalman_transform_is_the_textbook_update_on_the_values_present():
    def function(x):
        return np.sin(x[0]), x[0] * x[1], np.exp(x[1])

    noise, y, kept = 0.2 * np.eye(3) + 0.1, np.array([0.5, np.nan, 1.4]), [0, 2]
    mean, covariance, cross = unscented_transform(function, MEAN, COVARIANCE)
    total = (covariance + noise)[np.ix_(kept, kept)]
    gain = cross[:, kept] @ np.linalg.inv(total)
    found = kalman_transform(function, MEAN, COVARIANCE, y, noise)
    np.testing.assert_allclose(found.gain, np.insert(gain, 1, 0, axis=1))
    np.testing.assert_allclose(found.mean, MEAN + gain @ (y - mean)[kept])
    np.testing.assert_allclose(found.covariance, COVARIANCE - gain @ total @ gain.T)
    assert found.log_likelihood == pytest.approx(stats.multivariate_normal(mean[kept], total).logpdf(y[kept]))


def test_nothing_observed_changes_nothing():
    found = kalman_transform(np.sin, MEAN, COVARIANCE, [np.nan, np.nan], 1.0)
    np.testing.assert_allclose(found.covariance, COVARIANCE)
    assert (found.mean == MEAN).all() and found.log_likelihood == 0


def test_mistakes_are_named():
    with pytest.raises(sb.ModelError, match="positive semidefinite"):
        unscented_transform(np.sin, MEAN, [[1, 2], [2, 1]])
    with pytest.raises(sb.ModelError, match="covariance has shape"):
        unscented_transform(np.sin, MEAN, np.eye(3))
    with pytest.raises(sb.DataError, match="2 finite numbers"):
        kalman_transform(np.sin, MEAN, COVARIANCE, [1.0], 1.0)
    with pytest.warns(sb.SeqbayesWarning, match="sigma points failed"):
        unscented_transform(np.log, 1.0, 4.0)
