"""Models written in the many ways that people write them."""

from collections import namedtuple
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb

UKF = sb.UnscentedKalmanFilter()
DATA = xr.Dataset({"y": ("time", [1.0, 2.5, np.nan, 4.0])}, {"time": np.arange(4)})
COV = np.array([[0.3, 0.1], [0.1, 2.0]])
Backwards = namedtuple("Backwards", "v x")


def cart(move=lambda x, v: (x + v, 0.9 * v), noise=sb.Gaussian(cov=COV), see=lambda x: x, **parameters):  # noqa: B008
    return sb.Model(
        state={"x": stats.norm(1, 2), "v": stats.norm(0.5, 1)},
        parameters=parameters,
        transition=move if isinstance(move, sb.ODE) else sb.Transition(move, noise),
        sensors=[sb.Sensor("y", see, sb.Gaussian(sd=0.5))],
    )


def assert_same(model, expected, data=DATA):
    xr.testing.assert_allclose(sb.run(model, data, UKF), sb.run(expected, data, UKF))


@pytest.mark.parametrize("gather", [dict, Backwards, lambda **values: pd.Series(values)])
@pytest.mark.parametrize("number", [lambda x: x, lambda x: np.array(x).tolist() + 0 * len(str(x))])
def test_labelled_values_are_taken_by_name_whether_traced_or_not(gather, number):
    assert_same(cart(lambda x, v: gather(v=0.9 * v, x=number(x) + v), see=lambda x: {"y": x}), cart())


def test_a_vectorized_function_may_return_a_dict():
    assert_same(cart(sb.vectorized(lambda x, v: {"v": 0.9 * v, "x": x + v})), cart())


def test_a_dict_of_other_names_is_refused():
    with pytest.raises(sb.ModelError, match="a dict of x, speed; expected one of x, v"):
        sb.run(cart(lambda x, v: {"x": x, "speed": v}), DATA, UKF)


@pytest.mark.parametrize("sd", [{"v": 2, "x": 0.1}, {"v": "push", "x": 0.1}, pd.Series({"v": 2, "x": 0.1})])
def test_labelled_noises_are_taken_by_name(sd):
    assert_same(cart(noise=sb.Gaussian(sd=sd), push=2), cart(noise=sb.Gaussian(sd=[0.1, 2])))


def test_a_labelled_covariance_is_taken_by_name():
    frame = pd.DataFrame(COV[::-1, ::-1], ["v", "x"], ["v", "x"])
    assert_same(cart(noise=sb.Gaussian(cov=frame)), cart())
    ode = sb.ODE(lambda x, v: {"v": -x, "x": v}, diffusion=frame)
    assert_same(cart(ode), cart(sb.ODE(lambda x, v: (v, -x), diffusion=COV)))


def test_variables_returned_in_another_order_draw_a_warning():
    def move(x, v):
        new_x, v = x + v, 0.9 * v
        return v, new_x

    def rates(x, v):
        dx, dv = v, -x
        return [dv, dx]

    def exchange(x, v):
        return v, x

    with pytest.warns(sb.SeqbayesWarning, match="`move` returns v, new_x, .* as x, v"):
        cart(move)
    with pytest.warns(sb.SeqbayesWarning, match="`rates` returns dv, dx"):
        cart(sb.ODE(rates))
    cart(exchange)


def test_what_a_partial_binds_stays_bound():
    assert_same(cart(see=partial(lambda x, gain: gain * x, gain=2), gain=5), cart(see=lambda x: 2 * x))


def test_a_function_under_numpys_vectorize_keeps_its_names():
    assert_same(cart(see=np.vectorize(lambda x: x if x > 0 else 0.5 * x)), cart(see=lambda x: max(x, 0.5 * x)))


def test_parameters_may_be_a_series():
    model = replace(cart(see=lambda x, gain: gain * x), parameters=pd.Series({"gain": 2.0}))
    assert_same(model, cart(see=lambda x: 2 * x))


def test_a_parameter_that_hides_a_column_draws_a_warning():
    with pytest.warns(sb.SeqbayesWarning, match="'gain' hides the data's"):
        sb.run(cart(see=lambda x, gain: gain * x, gain=1), DATA.assign(gain=DATA.time + 1), UKF)


def test_an_array_of_flags_masks_and_does_not_index(tmp_path):
    masks = np.array([[True, False, True], [False, False, True], [True, True, True], [False, True, False]])
    model = sb.Model(
        state={"x": sb.Variable(np.array([1.0, 10, 100]), dims="pipe")},
        transition=sb.Transition(lambda x: x),
        sensors=[sb.Sensor("y", lambda x, open: x[open].sum() - 0.5 * x[~open].sum(), sb.Gaussian(sd=1))],
    )
    expected = [96, 94.5, 111, -40.5]
    np.testing.assert_allclose(
        sb.run(model, DATA.assign(open=(("time", "pipe"), masks)), UKF).y_predicted, expected
    )
    stream = sb.Stream(model, UKF)
    for time, mask in enumerate(masks):
        assert stream.update(time, y=1, open=mask)["y_predicted"] == pytest.approx(expected[time])
        stream.save(tmp_path / "state.nc")
        stream = sb.Stream.load(tmp_path / "state.nc", model)


def test_a_stream_takes_whole_records_but_no_name_that_may_be_misspelt():
    stream, expected = sb.Stream(cart(), UKF), sb.run(cart(), DATA, UKF)
    for time, record in enumerate(DATA.to_dataframe().assign(note="fine").reset_index().to_dict("records")):
        assert stream.update(**record)["x"] == expected.x[time]
    with pytest.raises(sb.DataError, match="no use for 'Y'"):
        stream.update(9, Y=1)
