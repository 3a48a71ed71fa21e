"""BLAS is held to one thread only while small samples are updated."""

import numpy as np
import pytest
from problems import rows, walk
from threadpoolctl import threadpool_info, threadpool_limits

import seqbayes as sb
from seqbayes.kernels.blas import blas_for


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_the_limit_holds_for_small_work_alone():
    with threadpool_limits(2, "blas"):
        with blas_for(100):
            assert threads() == {1}
        with blas_for(1e7):
            assert threads() == {2}


def test_a_users_function_and_whatever_follows_a_failure_get_their_threads():
    seen = []

    @sb.vectorized
    def move(x, t):
        seen.append(threads())
        return x * (np.nan if t == 2 else 1)

    with threadpool_limits(2, "blas"):
        with pytest.raises(sb.ModelError, match="NaN"):
            sb.run(walk(move, q=1), rows([1.0] * 5), sb.EnsembleKalmanFilter(10), rng=0)
        assert set.union(*seen, threads()) == {2}
