"""Unscented and linear Kalman filters. Every unscented peer is set to seqbayes' cubature points."""

from functools import partial

import numpy as np

from agreement import to_rounding
from case import Case, Job, load_jax
from problems import Lorenz96, Positions, Radar

CUBATURE = {"alpha": 1.0, "beta": 0.0, "kappa": 0.0}


def moments(pair):
    return {"mean": np.asarray(pair[0]), "covariance": np.asarray(pair[1])}


def seqbayes(problem, method="UnscentedKalmanFilter", njit=False, verb="run", **options):
    import numba

    import seqbayes as sb

    model = problem.model(numba.njit) if njit else problem.model()
    data, method = problem.dataset(), getattr(sb, method)()
    return Job(lambda _: getattr(sb, verb)(model, data, method, **options), problem.moments)


def seqbayes_stream(problem):
    import seqbayes as sb

    model, rows = problem.model(), problem.observations.tolist()

    def call(stream):
        return [stream.update(time, range=r, bearing=b) for time, (r, b) in enumerate(rows)]

    def read(estimates):
        means = [[estimate[name] for name in problem.state] for estimate in estimates]
        return moments((means, [estimate["covariance"] for estimate in estimates]))

    return Job(call, read, prepare=lambda _: sb.Stream(model, sb.UnscentedKalmanFilter()))


def row_by_row(problem, make, predict):
    """Drive a filter object that holds its belief in `x` and `P`."""

    def call(estimator):
        means, covariances = [], []
        for row, y in enumerate(problem.observations):
            if row:
                predict(estimator)
            estimator.update(y)
            means.append(estimator.x.copy())
            covariances.append(estimator.P.copy())
        return means, covariances

    return Job(call, moments, prepare=lambda _: make())


def filterpy(problem):
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    move, sense = problem.point_functions()
    f, h = lambda x, dt: move(x.tolist()), lambda x: sense(x.tolist())
    states, observed = len(problem.mean), len(problem.sd)
    points = MerweScaledSigmaPoints(states, **CUBATURE)

    def make():
        ukf = UnscentedKalmanFilter(states, observed, 1.0, h, f, points)
        ukf.x, ukf.P = problem.mean.copy(), problem.covariance.copy()
        ukf.Q, ukf.R = problem.drift, np.diag(problem.sd**2)
        ukf.sigmas_f = points.sigma_points(ukf.x, ukf.P)  # only a prediction would draw them
        return ukf

    return row_by_row(problem, make, UnscentedKalmanFilter.predict)


def kalman_py_unscented(problem, move, sense, **options):
    """kalman-py's filter, as a function of its starting mean and covariance."""
    from kalman_py import UnscentedKalmanFilter

    model = lambda x, dt: move(x), sense, problem.drift, np.diag(problem.sd**2)
    return partial(UnscentedKalmanFilter, *model, **CUBATURE, **options)


def kalman_py_pointwise(problem):
    """Looping over the points here is faster than leaving it to kalman-py."""

    def over_points(function):
        return lambda points: np.array([function(x) for x in points.tolist()])

    return kalman_py_unscented(problem, *map(over_points, problem.point_functions()), vectorized=True)


def kalman_py_batch(problem, make, backend, **options):
    """Its batch filter predicts before the first update, so it starts from the first row's posterior."""
    first = make(problem.mean, problem.covariance)
    first.update(problem.observations[0])
    estimator, rest = make(first.x, first.P), problem.observations[1:]
    wait = load_jax().block_until_ready if backend == "jax" else lambda arrays: arrays

    def call(_):
        result = estimator.filter(rest, backend=backend, **options)
        return wait((result.means, result.covs))

    def read(pair):
        return moments([np.concatenate([[a], b]) for a, b in zip((first.x, first.P), pair, strict=True)])

    return Job(call, read)


def kalman_py_jax(problem):
    make = kalman_py_unscented(problem, *problem.functions(load_jax().numpy))
    return kalman_py_batch(problem, make, "jax", dt=1.0)


def kalman_py_numpy(problem):
    return kalman_py_batch(problem, kalman_py_pointwise(problem), "numpy", dt=1.0)


def kalman_py_stream(problem):
    make = kalman_py_pointwise(problem)
    return row_by_row(problem, lambda: make(problem.mean, problem.covariance), lambda ukf: ukf.predict(1.0))


def kalman_py_linear(problem, backend):
    from kalman_py import KalmanFilter

    make = partial(KalmanFilter, *problem.matrices(), problem.drift, np.diag(problem.sd**2))
    return kalman_py_batch(problem, make, backend)


def jitted(problem, run):
    """Compile `run`, a JAX filter of one series, and map it over the series if there are several."""
    jax = load_jax()

    def kept(observations):  # XLA drops the work behind any other output
        posterior = run(observations)
        return posterior.filtered_means, posterior.filtered_covariances

    observations = jax.numpy.asarray(problem.observations)
    compiled = jax.jit(jax.vmap(kept) if observations.ndim == 3 else kept)
    return Job(lambda _: jax.block_until_ready(compiled(observations)), moments)


def jax_arrays(problem):
    arrays = problem.mean, problem.covariance, problem.drift, np.diag(problem.sd**2)
    return map(load_jax().numpy.asarray, arrays)


def dynamax(problem):
    jnp = load_jax().numpy
    from dynamax.nonlinear_gaussian_ssm import ParamsNLGSSM, UKFHyperParams, unscented_kalman_filter

    mean, covariance, drift, _ = jax_arrays(problem)
    move, sense = problem.functions(jnp)
    # It adds 1e-9 to the innovation's variance, which would show beside a bearing's 1e-6: use unit noise.
    sd = problem.sd
    model = ParamsNLGSSM(mean, covariance, move, drift, lambda x: sense(x) / sd, jnp.eye(len(sd)))
    return jitted(problem, lambda y: unscented_kalman_filter(model, y / sd, UKFHyperParams(**CUBATURE)))


def smcx(problem):
    mean, covariance, drift, noise = jax_arrays(problem)
    from smcx import unscented_kalman_filter

    move, sense = problem.functions(load_jax().numpy)
    run = partial(unscented_kalman_filter, mean, covariance, move, drift, sense, noise, **CUBATURE)
    return jitted(problem, run)


def smcx_linear(problem):
    mean, covariance, drift, noise = jax_arrays(problem)
    from smcx import kalman_filter

    move, sense = map(load_jax().numpy.asarray, problem.matrices())
    return jitted(problem, partial(kalman_filter, mean, covariance, move, drift, sense, noise))


def statsmodels(problem, smooth=False):
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother

    move, sense = problem.matrices()
    matrices = {"transition": move, "selection": np.eye(len(move)), "state_cov": problem.drift}
    estimator = KalmanSmoother(*sense.shape, design=sense, obs_cov=np.diag(problem.sd**2), **matrices)
    estimator.bind(problem.observations)
    estimator.initialize_known(problem.mean, problem.covariance)
    if smooth:
        return Job(
            lambda _: estimator.smooth(SMOOTHER_STATE | SMOOTHER_STATE_COV),
            lambda result: moments((result.smoothed_state.T, result.smoothed_state_cov.T)),
        )
    estimator.set_conserve_memory(memory_no_gain=True, memory_no_smoothing=True, memory_no_std_forecast=True)

    def read(result):
        return moments((result.filtered_state.T, result.filtered_state_cov.T))

    return Job(lambda _: estimator.filter(), read)


def case(problem, rows, ratio, contenders, **settings):
    per = (rows * settings.get("series", 1), "row")
    return Case(partial(problem, rows, **settings), contenders, to_rounding, ratio, per=per, runs=8)


JAX_PEERS = {"kalman-py, JAX": kalman_py_jax, "dynamax": dynamax, "smcx": smcx}

CASES = {
    "ukf-radar": case(
        Radar, 20_000, 3, {"seqbayes": seqbayes, "seqbayes, njit": partial(seqbayes, njit=True), **JAX_PEERS}
    ),
    "ukf-untraceable": case(
        Radar,
        20_000,
        2,
        {"seqbayes": seqbayes, "kalman-py, NumPy": kalman_py_numpy, "filterpy": filterpy},
        traceable=False,
    ),
    "ukf-stream": case(
        Radar,
        20_000,
        5,
        {"seqbayes": seqbayes_stream, "kalman-py, NumPy": kalman_py_stream, "filterpy": filterpy},
    ),
    # kalman-py cannot be mapped over series: its filter reads a flag back from the device.
    "ukf-series": case(Radar, 200, 3, {"seqbayes": seqbayes, "smcx": smcx, "dynamax": dynamax}, series=1000),
    # Without transition noise the covariance turns singular, which the peers cannot factor.
    "ukf-lorenz96": case(
        Lorenz96, 1000, 2, {"seqbayes": partial(seqbayes, keep=["sd", "covariance"]), **JAX_PEERS}, drift=0.01
    ),
    "kalman": case(
        Positions,
        20_000,
        2,
        {
            "seqbayes": partial(seqbayes, method="KalmanFilter"),
            "kalman-py, JAX": partial(kalman_py_linear, backend="jax"),
            "kalman-py, NumPy": partial(kalman_py_linear, backend="numpy"),
            "statsmodels": statsmodels,
            "smcx": smcx_linear,
        },
    ),
}
