"""Work that cannot fit in memory, or would never end, is refused before anything large is allocated."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb


def field(size):
    return sb.Model(
        state={"x": stats.norm(np.zeros(size), 1)},
        transition=sb.Transition(sb.vectorized(lambda x: 0.9 * x), sb.Gaussian(sd=1)),
        sensors=sb.Sensor("y", sb.vectorized(lambda x: x[0]), sb.Gaussian(sd=1)),
    )


def rows(count):
    return xr.Dataset({"y": ("time", np.ones(count))})


@pytest.mark.parametrize(
    ("size", "count", "method", "keep", "message"),
    [
        (1, 3, sb.ParticleFilter(10**12), None, r"TB of memory.*1,000,000,000,000 points.*use fewer"),
        (2, 10**5, sb.ParticleFilter(10**7), ["members"], r"TB.*10,000,000 members.*100,000 rows.*leave 'members'"),
        (10**5, 3, sb.KalmanFilter(), None, r"GB.*KalmanFilter's covariances of 100,000 unknowns.*ensemble"),
        (10**5, 3, sb.UnscentedKalmanFilter(), None, r"GB.*covariances of 100,000 unknowns"),
        (10**5, 99, sb.EnsembleKalmanInversion(9), ["covariance"], r"7.9 TB.*leave 'covariance' out of keep="),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_too_much_is_refused_with_its_size_and_the_way_out(size, count, method, keep, message, lazy):
    model, data = field(size), rows(count).chunk() if lazy else rows(count)
    tracemalloc.start()
    try:
        with pytest.raises(sb.SeqbayesError, match=message):
            sb.run(model, data, method, keep=keep)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_a_size_that_only_the_data_gives_is_counted():
    model = sb.Model(
        parameters={"x": sb.Variable(stats.norm(0, 1), dims="site")},
        sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1)),
    )
    with pytest.raises(sb.SeqbayesError, match="100,000 unknowns and 100,000 observed values"):
        sb.run(model, xr.Dataset({"y": ("site", np.ones(10**5))}), sb.KalmanFilter())


def test_a_lazy_result_may_exceed_the_memory_if_its_chunks_do_not():
    data = xr.Dataset({"y": (("time", "cell"), da.ones((10**5, 200), chunks=(10**4, 50)))})
    result = sb.run(field(1), data.chunk(time=10**4), sb.ParticleFilter(100), keep=["members"])
    assert result.nbytes > 30e9


def test_a_step_of_a_nanosecond_across_a_year_is_refused():
    times = np.array(["2024-01-01", "2024-01-01T00:00:00.000000001", "2025-01-01"], "datetime64[ns]")
    with pytest.raises(sb.DataError, match=r"at time 2025-01-01.*3.16224e\+16 steps of 1e-09 s.*take dt"):
        sb.run(field(1), rows(3).assign_coords(time=times).chunk(time=2), sb.KalmanFilter())


def test_many_long_gaps_are_refused_though_each_would_pass():
    times = np.append(0, 1 + 10**7 * np.arange(10**4))
    with pytest.raises(sb.DataError, match=r"the series has 1e\+11"):
        sb.run(field(1), rows(len(times)).assign_coords(time=times), sb.KalmanFilter())
