"""In every dtype, a converter gives a model that onnxruntime runs, with Glueball's values, or export refuses it."""

import functools

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from exportable import session_for
from glueball import np, npx
from glueball.formats.onnx.writer import CONVERTERS
from glueball.gluon import nn
from glueball.nd.core.operator import OPERATORS, Elementwise
from glueball.nd.ops.nn.softmax import cross_entropy
from operator_table.entry import ALL, FLOATS, INTEGERS

ELEMENTWISE = {
    name: op
    for name, op in OPERATORS.items()
    if name in CONVERTERS and isinstance(op, Elementwise) and name not in ("astype", "cast_to_integer", "where")
}
NO_FLOAT64 = {"erf", "sinh", "cosh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"}
NO_FLOAT64 |= {"norm", "convolution", "deconvolution", "avg pooling"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def compared(functions, inputs, path):
    """The names, onnxruntime's results and Glueball's, of those functions that Glueball has for these inputs."""
    inputs, wanted = list(map(np.asarray, inputs)), {}

    def export(function):
        return mx.onnx.export(nn.HybridLambda(function), path, *inputs, batch_axis=[None] * len(inputs))

    for name, function in functions.items():
        try:
            result = function(*inputs)
        except TypeError:
            continue
        if (name in NO_FLOAT64 and result.dtype == "float64") or (name == "norm" and inputs[0].dtype.kind != "f"):
            with pytest.raises(RuntimeError, match=r"(in|of) float64.*cast to float32"):
                export(function)
        else:
            wanted[name] = result.asnumpy()
    results = session_for(export(lambda *arrays: [functions[name](*arrays) for name in wanted]))(inputs)
    return zip(wanted, results, wanted.values(), strict=True)


def assert_near(name, got, wanted, epsilons, floor=0):
    """The error is relative, down to the least normal number or to `floor`."""
    if wanted.dtype.kind != "f":
        return assert_array_equal(got, wanted, name, strict=True)
    limits = numpy.finfo(wanted.dtype)
    rtol = float(limits.eps) * epsilons
    assert got.dtype == wanted.dtype, name
    atol = max(float(limits.tiny), rtol * floor)
    return assert_allclose(got.astype(float), wanted.astype(float), rtol, atol, err_msg=name, strict=True)


def edges(dtype):
    if dtype == "bool":
        return numpy.array([False, True])
    if dtype in FLOATS:
        return numpy.array([0, 1, -1, 0.3, -2.5, 7, 100, -100, numpy.inf, -numpy.inf, numpy.nan], dtype)
    least, most = numpy.iinfo(dtype).min, numpy.iinfo(dtype).max
    values = [0, 1, 2, 3, 39, -1, -7, least, least + 1, most, most - 1, most // 2, most // 2 + 2, 2**31 + 5, 2**53 + 1]
    return numpy.array([value for value in values if least <= value <= most], dtype)


@pytest.mark.parametrize("dtype", ALL)
def test_elementwise_operators_on_every_pair_of_edge_values(dtype, path):
    functions = {name: lambda a, b, op=op: op(*(a, b)[: len(op.places) - 1]) for name, op in ELEMENTWISE.items()}
    functions["where"] = lambda a, b: np.where(a > b, a, b)
    if dtype in INTEGERS:
        for name in ("rint", "fabs"):  # which refuse what float32 would round
            functions[name] = lambda a, b, op=ELEMENTWISE[name]: op(a % 100)
        functions["power"] = lambda a, b: a ** np.maximum(b, 0)
        functions["cube"] = lambda a, b: a**3
    if dtype not in FLOATS:  # what a float that an integer cannot hold becomes is up to the processor
        functions |= {f"to {other}": lambda a, b, other=other: a.astype(other) for other in ALL}
    for name, got, wanted in compared(functions, numpy.meshgrid(edges(dtype), edges(dtype)), path):
        assert_near(name, got, wanted, 8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_relative_error_is_small_in_the_tails_and_at_the_zeros(dtype, path):
    limits = numpy.finfo(dtype)
    sizes = numpy.geomspace(float(limits.tiny) * 256, float(limits.max) / 2, 500)
    near_one = 1 + numpy.outer([-1, 1], sizes[sizes < 1]).ravel()
    steps = [numpy.linspace(0, 110, 2000), numpy.linspace(0, 750, 200), numpy.arange(200) * numpy.pi / 2]
    x = numpy.concatenate([sizes, near_one, *steps]).astype(dtype)
    functions = {name: op for name, op in ELEMENTWISE.items() if len(op.places) == 2}
    functions |= {kind: functools.partial(npx.activation, act_type=kind) for kind in ("log_sigmoid", "mish")}
    functions["within 1"] = lambda x: abs(np.tanh(x)) <= 1
    for name, got, wanted in compared(functions, [numpy.concatenate([x, -x])], path):
        assert_near(name, got, wanted, 8)


def test_the_logarithm_of_a_small_sigmoid(path):
    x = numpy.array([-20, -50, -80], "float32")
    ((_, got, _),) = compared({"": lambda x: np.log(npx.sigmoid(x))}, [x], path)
    assert_allclose(got, x, 1e-6)


def test_a_float64_constant_that_is_zero_in_float32_is_still_added(path):
    x = numpy.array([0, 3e-300])
    functions = {"add": lambda x: np.log(x + 1e-300), "subtract": lambda x: (x - 1e-300) * 2}
    results = [got for _, got, _ in compared(functions, [x], path)]
    assert_allclose(results, [numpy.log(x + 1e-300), (x - 1e-300) * 2], 1e-15)


@pytest.mark.parametrize("batch_axis", [0, None])
def test_long_sums_of_float32_keep_their_digits(batch_axis, path):
    def means(x):
        totals = x.sum(0)[0], x.sum() / 2, x.cumsum(0)[-1, 0]
        return x.mean(0)[0], x.mean(), *(total / len(x) for total in totals)

    x = np.full((2**17, 2), 0.1)
    example = x if batch_axis is None else x[:3]
    run = session_for(mx.onnx.export(nn.HybridLambda(means), path, example, batch_axis=[batch_axis]))
    assert_allclose(run([x]), 0.1, 2e-7)


@pytest.mark.parametrize("pool", [nn.GlobalAvgPool2D(), nn.AdaptiveAvgPool2D(1), nn.AdaptiveAvgPool2D(2)])
def test_the_mean_of_a_large_image_keeps_its_digits(pool, path):
    x = np.full((1, 2, 512, 512), 0.1)
    assert_allclose(session_for(mx.onnx.export(pool, path, x))([x]), 0.1, 2e-7)


def test_the_mean_of_an_empty_batch_is_nan(path):
    run = session_for(mx.onnx.export(nn.HybridLambda(lambda x: x.mean(0)), path, np.ones((3, 2))))
    assert_array_equal(run([np.ones((0, 2))]), [[numpy.nan] * 2])


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_nan_has_its_place_in_every_order(dtype, path):
    x = numpy.random.default_rng(0).choice(edges(dtype), (9, 17))
    for name, got, wanted in compared(EXACT, [x], path):
        assert_array_equal(got, wanted, name, strict=True)


def written(x, adds):
    y = x.copy()
    y[0, 1:] = x[1, :-1]
    y[x > x[::-1]] = x[0, 0]
    y[:, [2, 0]] = x[:, :2]
    if adds:
        numpy.add.at(y, [1, 1], x[:2])
    return y


EXACT = {
    **{
        f"{name} {axis}": functools.partial(getattr(np, name), axis=axis)
        for name in ("max", "min", "argmax", "argmin", "any", "sort")
        for axis in (1, None)
    },
    "argsort": lambda x: np.argsort(x, kind="stable"),
    "topk": lambda x: npx.topk(x, k=2, ret_typ="value"),
    "views": lambda x: np.concatenate([x.T[::-1].ravel(), np.broadcast_to(x[0, 0], (2,)), np.diagonal(x)]),
    "gather": lambda x: x[[0, -1]][[0, 1], [1, 0]],
    "writes": lambda x: written(x, False),
}
ARITHMETIC = {
    "sum": lambda x: x.sum(),
    "sum of rows": lambda x: x.sum(1, keepdims=True),
    "sum of nothing": lambda x: x[:, :0].sum(1),
    "narrow sum": lambda x: x.sum(0, x.dtype),
    "cumsum": lambda x: x.cumsum(1),
    "narrow cumsum": lambda x: x.cumsum(1, x.dtype),
    "matmul": lambda x: x @ x.T,
    "add.at": lambda x: written(x, True),
}


@pytest.mark.parametrize("dtype", ALL)
def test_orders_moves_and_integer_sums_are_exact(dtype, path):
    values = edges(dtype)
    x = numpy.random.default_rng(0).choice(values[values == values], (9, 17))
    for name, got, wanted in compared(EXACT if dtype in FLOATS else EXACT | ARITHMETIC, [x], path):
        assert_array_equal(got, wanted, name, strict=True)


def test_an_integer_product_that_onnxruntime_would_round_fails(path):
    run = session_for(mx.onnx.export(nn.HybridLambda(np.prod), path, np.ones(2, "int64")))
    assert run([np.array([3**16, -(3**17)], "int64")]) == [-(3**33)]
    with pytest.raises(Exception, match="rounds a product of integers"):
        run([np.array([3**20, 3**19], "int64")])


def images(x):
    return x.reshape(1, 2, 4, 3)


def recurrent(x):
    weights = np.concatenate([x.ravel(), x[0]]) / 4
    return npx.rnn(x.reshape(8, 1, 3), weights[:14], x[:1, None, :2], mode="rnn_tanh", state_size=2, num_layers=1)


LAYERS = {
    "prod": lambda x: x.prod(0),
    "mean": lambda x: x.mean(1),
    "norm": np.linalg.norm,
    "scaled matmul": lambda x: (x * 0.1) @ x.T / 0.7,
    "dense": lambda x: npx.relu(npx.fully_connected(x, x, x[:, 0], num_hidden=4, no_bias=False)),
    "dense on tokens": lambda x: npx.fully_connected(x[None], x, num_hidden=4, no_bias=True, flatten=False) * 0.1,
    "softmax": npx.softmax,
    "log_softmax": npx.log_softmax,
    "cross entropy": lambda x: cross_entropy(x, np.array([0, 5, 2, 1]), 1),
    "layer_norm": lambda x: npx.layer_norm(x, x[0], x[1], eps=0.1),
    "batch_norm": lambda x: npx.batch_norm(x, x[0], x[1], x[2], x[3] * x[3], eps=0.1),
    "convolution": lambda x: npx.convolution(images(x), x.reshape(3, 2, 2, 2), kernel=(2, 2), num_filter=3),
    "deconvolution": lambda x: npx.deconvolution(images(x), x.reshape(2, 3, 2, 2), kernel=(2, 2), num_filter=3),
    "max pooling": lambda x: npx.pooling(images(x), (2, 2), pool_type="max"),
    "avg pooling": lambda x: npx.pooling(images(x), (2, 2), pool_type="avg"),
    "global avg pooling": lambda x: npx.pooling(images(x), pool_type="avg", global_pool=True),
    "adaptive avg pooling": lambda x: npx.adaptive_avg_pool2d(images(x), (2, 1)),
    "uneven bins": lambda x: npx.adaptive_max_pool2d(images(x), (3, 2)),
    "interpolate": lambda x: npx.interpolate(images(x), (5, 2), mode="bilinear"),
    "bags": lambda x: npx.ksum(x, np.array([0, 3, 3]), None, np.array([1, 1, 3])),
    "rnn": recurrent,
}


@pytest.mark.parametrize("dtype", ALL)
def test_layers_keep_the_precision_of_their_dtype(dtype, path):
    x = numpy.random.default_rng(0).uniform(-2 * (dtype in FLOATS), 4, (4, 6)).astype(dtype)
    functions = LAYERS | ARITHMETIC if dtype in FLOATS else {name: LAYERS[name] for name in LAYERS if name != "rnn"}
    for name, got, wanted in compared(functions, [x], path):
        assert_near(name, got, wanted, 8, floor=abs(wanted.astype(float)).max())


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_in_the_tails_and_with_special_values(dtype, path):
    inf, nan = numpy.inf, numpy.nan
    x = numpy.array([[0, -20, -inf], [0, -80, -1], [-inf] * 3, [nan, 0, 1], [0, 1, nan], [inf, 0, 1]], dtype)
    for name, got, wanted in compared({"softmax": npx.softmax, "log_softmax": npx.log_softmax}, [x], path):
        assert_near(name, got, wanted, 8, floor=name == "log_softmax")
