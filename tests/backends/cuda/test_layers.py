"""The layers' own kernels on a GPU, against the CPU in float64."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, gluon, np, npx
from glueball.backends.cuda import runtime
from glueball.backends.cuda.nn import softmax
from glueball.gluon import nn
from glueball.nd.ops.nn.softmax import CROSS_ENTROPY_GRADIENT, cross_entropy

pytestmark = pytest.mark.gpu

PRECISION = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5}
LARGE = pytest.mark.hardware


def _normal(shape, dtype, seed=0, mean=0.0):
    values = numpy.random.default_rng(seed).normal(mean, 1, shape)
    return np.array(values, device=mx.cpu()).astype(dtype)


def _misaligned(x):
    room = np.zeros(x.size + 1, x.dtype, device=mx.gpu())
    room[1:] = x.to_device(mx.gpu()).ravel()
    return room[1:].reshape(x.shape)


def _result_and_gradients(function, arrays, dtype):
    variables = [x for x in arrays if "float" in x.dtype.name]
    for x in variables:
        x.attach_grad()
    with autograd.record():
        out = function(*arrays)
    out.backward(_normal(out.shape, dtype, seed=9).astype(out.dtype).to_device(out.device))
    return [out, *(x.grad for x in variables)]


def _compare(function, arrays, place=lambda x: x.to_device(mx.gpu())):
    dtype = arrays[0].dtype.name
    wide = [x.astype("float64") if "float" in x.dtype.name else x for x in arrays]
    found = _result_and_gradients(function, list(map(place, arrays)), dtype)
    for ours, exact in zip(found, _result_and_gradients(function, wide, dtype), strict=True):
        exact = exact.asnumpy()
        tolerance = PRECISION[dtype] * numpy.abs(exact).max()
        assert_allclose(ours.to_device(mx.cpu()).astype("float64").asnumpy(), exact, 0, tolerance, equal_nan=False)


def _batch_norm(axis, **options):
    def function(x, gamma, beta):
        return npx.batch_norm(x, gamma, beta, np.zeros_like(beta), np.ones_like(beta), axis=axis, **options)

    return function


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "vectors"),
    [
        ((5, 61, 72), 2, "float16", "float32"),
        ((5, 3, 24), 1, "bfloat16", "bfloat16"),
        ((1100, 33), 1, "float32", "float32"),
        pytest.param((16, 57, 57, 200), 3, "float16", "float32", marks=LARGE),
        pytest.param((16, 67, 57, 57), 1, "float16", "float32", marks=LARGE),
    ],
)
@pytest.mark.parametrize("use_global_stats", [False, True])
def test_batch_norm(shape, axis, dtype, vectors, use_global_stats):
    arrays = [_normal(shape, dtype, mean=100), *(_normal(shape[axis], vectors, seed) for seed in (1, 2))]
    _compare(_batch_norm(axis, use_global_stats=use_global_stats), arrays)


@pytest.mark.parametrize("function", [_batch_norm(1), npx.layer_norm])
def test_norms_of_misaligned_views(function):
    arrays = [_normal((130, 72), "float16"), _normal(72, "float32", 1), _normal(72, "float32", 2)]
    _compare(function, arrays, _misaligned)


def test_running_statistics_survive_an_outlier_and_an_overflow():
    x = _normal((900, 8), "float16")
    x[0, 0], x[5, 1] = 60000, numpy.inf
    mean, variance = np.full(8, 2.0, device=mx.gpu()), np.full(8, 3.0, device=mx.gpu())
    with autograd.train_mode():
        npx.batch_norm(x.to_device(mx.gpu()), np.ones_like(mean), np.ones_like(mean), mean, variance, momentum=0)
    exact = numpy.delete(x.asnumpy().astype("float64"), 1, axis=1)
    assert_allclose(mean.asnumpy(), numpy.insert(exact.mean(0), 1, 2), atol=1e-5)
    assert_allclose(variance.asnumpy(), numpy.insert(exact.var(0), 1, 3), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "vectors"),
    [
        ((21, 776), "float16", "float32"),
        ((3, 1031), "bfloat16", "bfloat16"),
        ((2, 3, 12), "float32", "float32"),
        pytest.param((5000, 768), "float16", "float16", marks=LARGE),
        pytest.param((700, 10000), "bfloat16", "float32", marks=LARGE),
    ],
)
@pytest.mark.parametrize("is_centred", [False, True])
def test_layer_and_rms_norm(shape, dtype, vectors, is_centred):
    arrays = [_normal(shape, dtype, mean=100), *(_normal(shape[-1], vectors, seed) for seed in (1, 2))]
    _compare(*((npx.layer_norm, arrays) if is_centred else (npx.rms_norm, arrays[:2])))


def _cross_entropy(x, labels):
    return gluon.loss.SoftmaxCrossEntropyLoss()(x, labels)


ROWS = [((37, 10), "float16"), ((3, 2101), "float16"), ((5, 67), "float32")]
ROWS += [pytest.param((300, 50257), "bfloat16", marks=LARGE), pytest.param((9, 200000), "float32", marks=LARGE)]


@pytest.mark.parametrize(("shape", "dtype"), ROWS)
def test_softmax_and_cross_entropy(shape, dtype):
    x = _normal(shape, dtype, mean=100)
    _compare(npx.softmax, [x])
    _compare(npx.log_softmax, [x])
    _compare(_cross_entropy, [x, np.linspace(0, shape[1] - 1, shape[0]).astype("int32")])


def test_the_gradient_of_cross_entropy_into_a_misaligned_row_of_a_loop():
    x, labels = np.zeros((1, 8), device=mx.gpu()), np.array([3], "int32", device=mx.gpu())
    g, out = np.ones(1, device=mx.gpu()), _misaligned(x)
    kernel = softmax._kernel(
        "cross_entropy_backward", x.dtype, 1, 8, ["std::int32_t", "float", "float"], softmax.bad_label(8)
    )
    with runtime.WorkingOn(x.device):
        kernel(*(each._address for each in (x, labels, g, out)))
    assert_allclose(out.asnumpy()[0], 1 / 8 - (numpy.arange(8) == 3))


class _Residuals(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.BatchNorm(in_channels=8) for _ in range(3))

    def forward(self, x):
        x = npx.relu(self.first(x) + x)
        return npx.relu(self.third(npx.relu(self.second(x))) + x)


def _residual_step(hybridize):
    net, x = _Residuals(), _normal((40, 8), "float16").to_device(mx.gpu())
    net.initialize(device=mx.gpu())
    net.hybridize(hybridize)
    g = _normal(x.shape, x.dtype, 1).to_device(mx.gpu())
    memory.counts.clear()
    with autograd.record():
        out = net(x)
    out.backward(g)
    parameters = net.collect_params().values()
    return [out, *(p.data() if p.grad_req == "null" else p.grad() for p in parameters)]


def test_batch_norm_with_its_neighbours_fused_has_the_same_bits():
    for fused, apart in zip(_residual_step(True), _residual_step(False), strict=True):
        assert_array_equal(fused.asnumpy(), apart.asnumpy())


@pytest.mark.emulated
def test_batch_norm_with_its_neighbours_is_three_launches_each_way():
    _residual_step(True)
    assert memory.counts["launches"] == 3 * 6


class _NormalizedSum(gluon.HybridBlock):
    def forward(self, a, b, gamma):
        total = a + b
        return npx.layer_norm(total, gamma, gamma) * total


def test_layer_norm_with_its_residual_fused_has_the_same_bits():
    block, results = _NormalizedSum(), []
    for hybridize in (True, False):
        block.hybridize(hybridize)
        arrays = [_normal((21, 776), "float16", seed) for seed in (0, 1)] + [_normal(776, "float32", 2)]
        arrays = [x.to_device(mx.gpu()) for x in arrays]
        memory.counts.clear()
        block(*arrays)
        assert memory.counts["launches"] <= (2 if hybridize else 3)
        results.append(_result_and_gradients(block, arrays, "float16"))
    for fused, apart in zip(*results, strict=True):
        assert_array_equal(fused.asnumpy(), apart.asnumpy())


def test_a_bad_label_has_a_loss_of_nan_and_no_gradient():
    x, labels = _normal((3, 10), "float16").to_device(mx.gpu()), np.array([1, 10, 2], "int32", device=mx.gpu())
    with autograd.train_mode():  # backward would leave x.grad as it was
        out = cross_entropy(x, labels, 1)
        gradient = CROSS_ENTROPY_GRADIENT(x, labels, np.ones_like(out), attrs=1)
    with pytest.raises(IndexError, match="label 10 at position 1"):
        npx.waitall()
    assert np.isnan(out).tolist() == [False, True, False]
    assert (gradient != 0).any(1).tolist() == [True, False, True]


def test_after_a_bad_label_batch_norm_gives_its_result_but_keeps_its_statistics():
    net, x = nn.BatchNorm(in_channels=8), _normal((40, 8), "float16").to_device(mx.gpu())
    net.initialize(device=mx.gpu())
    net.hybridize()
    labels = np.full(40, 8, "int32", device=mx.gpu())
    with autograd.train_mode():
        expected, variance = net(x), net.running_var.data().asnumpy()
        cross_entropy(x, labels, 1)
        out = net(x)
    with pytest.raises(IndexError):
        npx.waitall()
    assert_array_equal(out.asnumpy(), expected.asnumpy())
    assert_array_equal(net.running_var.data().asnumpy(), variance)


class _WidenedLoss(gluon.HybridBlock):
    def forward(self, x, labels):
        return cross_entropy(x.astype("float32"), labels, 1)


def test_a_graph_does_not_widen_logits():
    x, labels = _normal((37, 10), "float16"), np.arange(37, dtype="int32") % 10
    block = _WidenedLoss()
    exact = _result_and_gradients(block, [x, labels], "float32")
    x, labels, g = (each.to_device(mx.gpu()) for each in (x, labels, _normal(37, "float32", seed=9)))
    block.hybridize()
    x.attach_grad()
    memory.counts.clear()
    with autograd.record():
        out = block(x, labels)
    out.backward(g)
    assert memory.counts["launches"] <= 2
    assert (out.dtype, x.grad.dtype) == ("float32", "float16")
    assert_allclose(out.asnumpy(), exact[0].asnumpy(), 1e-6)
    assert_allclose(x.grad.asnumpy(), exact[1].asnumpy(), 1e-3, 1e-7)


@pytest.mark.parametrize("pool_type", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 7, 6, 16), {"kernel": (3, 2), "stride": (2, 1), "pad": 1, "count_include_pad": False}),
        ((2, 3, 41, 16), {"global_pool": True}),
        pytest.param((9, 57, 55, 67), {"kernel": 3, "stride": 2, "pooling_convention": "full"}, marks=LARGE),
    ],
)
def test_pooling_with_ties(shape, options, pool_type):
    x = np.round(_normal(shape, "float16") * 2)
    _compare(lambda x: npx.pooling(x, pool_type=pool_type, layout="NHWC", **options), [x])


@pytest.mark.parametrize("shape", [(3, 104), (301,)])
def test_dropout_has_the_bits_of_the_cpu(shape):
    results = []
    for device in (mx.cpu(), mx.gpu()):
        mx.random.seed(0)
        x = _normal(shape, "float16").to_device(device)
        results.append(_result_and_gradients(lambda x: npx.dropout(x, 0.3), [x], "float16"))
    for ours, expected in zip(*results, strict=True):
        assert_array_equal(ours.asnumpy(), expected.asnumpy())


@pytest.mark.emulated
@pytest.mark.parametrize("function", [npx.dropout, lambda x: npx.leaky_relu(x, act_type="gelu")])
def test_dropout_and_gelu_are_one_launch_each_way(function):
    x = _normal((3, 104), "float16").to_device(mx.gpu())
    x.attach_grad()
    memory.counts.clear()
    with autograd.record():
        out = function(x)
    out.backward(x)
    assert memory.counts["launches"] == 3  # with autograd's copy into x.grad


def _on_both(function, x):
    with autograd.train_mode():
        return [function(x.to_device(device)).astype("float32").asnumpy() for device in (mx.gpu(), mx.cpu())]


def _gradient_of(function):
    return lambda x: autograd.grad_fn(function)(x)


def _pooled(**options):
    return lambda x: npx.pooling(x.reshape(2, 3, 41, 16), layout="NHWC", **options)


_WINDOWS = {"kernel": (3, 2), "stride": (2, 1), "pad": 1}


@pytest.mark.parametrize(
    "function",
    [
        npx.softmax,
        npx.log_softmax,
        lambda x: cross_entropy(x, np.zeros(len(x), "int32", device=x.device), 1),
        _pooled(**_WINDOWS),
        _gradient_of(_pooled(**_WINDOWS)),
        _gradient_of(_pooled(global_pool=True)),
    ],
)
def test_values_that_are_not_finite(function):
    x = _normal((246, 16), "float16")
    x[0, 3], x[50, 3], x[1, 15], x[2, :9] = numpy.nan, numpy.nan, numpy.inf, -numpy.inf
    x[123:] = -numpy.inf
    assert_allclose(*_on_both(function, x), 2e-3, 1e-6)


def test_second_derivative_of_max_pooling():
    pool = _pooled(**_WINDOWS)
    second = _gradient_of(lambda x: _gradient_of(lambda x: pool(x) ** 2)(x) * x)
    assert_array_equal(*_on_both(second, np.round(_normal((246, 16), "float16") * 3)))
