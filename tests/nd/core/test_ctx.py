"""`ctx=` stands for `device=`, wherever that comes in a signature."""

import pytest

import glueball as mx
from glueball import np
from glueball.gluon import loss, nn
from glueball.gluon.contrib.estimator import Estimator


def test_ctx_fills_a_device_that_is_left_out_or_none():
    other = mx.cpu(1)
    assert np.zeros(2, ctx=other).device == other
    assert np.zeros(2, "float32", "C", None, ctx=other).device == other
    assert np.zeros(2, device=None, ctx=other).device == other
    assert np.random.rand(2, 3, 4, 5, ctx=other).device == other
    assert np.zeros(2).to_device(ctx=other).device == other


def test_ctx_and_device_must_name_the_same_devices():
    with pytest.raises(TypeError, match="got both"):
        np.zeros(2, "float32", "C", mx.cpu(0), ctx=mx.cpu(1))
    with pytest.raises(TypeError, match="got both"):
        nn.Dense(2).initialize(device=[mx.cpu(0), mx.cpu(1)], ctx=[mx.cpu(1), mx.cpu(0)])
    layer = nn.Dense(2, in_units=2)
    layer.initialize(device=mx.cpu(1), ctx=[mx.cpu(1), mx.cpu(1)])
    assert layer.weight.list_device() == [mx.cpu(1)]


def test_a_wrong_argument_beside_ctx_is_reported_with_the_function():
    with pytest.raises(TypeError, match=r"zeros\(\) got an unexpected keyword argument 'size'"):
        np.zeros(2, size=2, ctx=mx.cpu())


def test_warnings_name_the_callers_line_and_not_the_decorator():
    layer = nn.Dense(2, in_units=2)
    layer.initialize()
    with pytest.warns(UserWarning, match="already has values") as of_parameter:
        layer.weight.initialize()
    with pytest.warns(UserWarning, match="Estimator") as of_estimator:
        Estimator(layer, loss.L2Loss(), initializer="zeros")
    assert [warning.filename for warning in [*of_parameter, *of_estimator]] == [__file__] * 3
