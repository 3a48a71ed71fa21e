"""What `simulate` makes, `run` takes."""

import numpy as np
from problems import UNSCENTED, walk
from scipy import stats

import seqbayes as sb


def test_a_log_normal_sensor_is_simulated_as_a_gap_while_its_median_is_zero():
    model = walk(see=lambda x, t: x * max(t - 1, 0), prior=stats.norm(5, 0.1), noise=sb.LogNormal(sd=0.01))
    truth, data = sb.simulate(model, [0, 1, 2, 3], rng=0)
    np.testing.assert_allclose(data.y, truth.x * [np.nan, np.nan, 1, 2], rtol=0.05)
    result = sb.run(model, data, UNSCENTED)
    assert abs(result.x[-1] - truth.x[-1]) < 4 * result.x_sd[-1]
