"""Elementwise kernels and reductions on arrays large enough for a thread to take several elements at once."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, gluon, np
from glueball.backends.cuda.capture import Replays
from glueball.backends.cuda.elementwise import FEWEST_PACKED

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

ROWS = FEWEST_PACKED // 64 + 3
VIEWS = {
    "dense": lambda x: x[:, :64].copy(),
    "odd length": lambda x: x.reshape(-1)[:-3],
    "misaligned": lambda x: x.reshape(-1)[1:],
    "rows with gaps": lambda x: x[:, :128],
    "misaligned rows": lambda x: x[:, 3:131],
    "short packs": lambda x: x[:, :126],
    "odd rows": lambda x: x[:, :127],
    "every other": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
}


def _whole_numbers(dtype, *shape):
    """Their sums are exact in any order."""
    return numpy.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_elementwise_on_views(view):
    host = _whole_numbers("float16", ROWS, 136)
    x = np.array(host, "float16")
    for theirs in (view(host)[..., :1], view(host)[:1]):
        assert_array_equal((view(x) * np.array(theirs, "float16")).asnumpy(), view(host) * theirs)
    view(x)[...] = np.array(view(host) > 0)
    view(host)[...] = view(host) > 0
    assert_array_equal(x.asnumpy(), host)


@pytest.mark.parametrize("shape", [(ROWS, 64), (8, ROWS * 8), (ROWS, 66), (3, ROWS, 24)], ids=str)
@pytest.mark.parametrize("start", [0, 1])
def test_reductions(shape, start):
    host = _whole_numbers("float32", numpy.prod(shape) + start)
    x, host = np.array(host)[start:].reshape(shape), host[start:].reshape(shape)
    for axis in (None, -2, -1):
        assert_array_equal(x.sum(axis).asnumpy(), host.sum(axis))
        assert_array_equal(x.argmax(axis).asnumpy(), host.argmax(axis))


@pytest.mark.parametrize("shape", [(9001,), (2, 20_000), (700, 3), (3, 1100, 36)], ids=str)
def test_blocks_that_share_a_long_axis_can_do_so_again(shape):
    axis = int(numpy.argmax(shape))
    for turn in range(3):
        host = numpy.roll(_whole_numbers("float32", *shape), turn, axis)
        host.flat[-1 - turn] = 10 if turn else numpy.nan
        x = np.array(host)
        assert_array_equal(x.sum(axis).asnumpy(), host.sum(axis))
        assert_array_equal(x.argmax(axis).asnumpy(), host.argmax(axis))


def test_the_widest_partial_results():
    host = _whole_numbers("complex128", 1100, 64) + 1j * _whole_numbers("float64", 64, 1100).T
    assert_array_equal(np.array(host, "complex128").max(0).asnumpy(), host.max(0))


@pytest.mark.parametrize("columns", [64, 67])
def test_a_fused_reduction_has_the_bits_of_its_parts(columns):
    class Weighted(gluon.HybridBlock):
        def forward(self, x, weights):
            return (x * weights).sum()

    x, weights = np.random.normal(size=(1024, columns)), np.random.normal(size=columns)
    block = Weighted()
    expected = block(x, weights).item()
    block.hybridize(exact=True)
    assert block(x, weights).item() == expected
    assert_allclose(expected, (x.asnumpy() * weights.asnumpy()).sum(dtype=float), 1e-6)


def _updated(device, sizes, dtype):
    rng = numpy.random.default_rng(0)
    parameters = [gluon.Parameter(shape=size, dtype=dtype) for size in sizes]
    for parameter in parameters:
        parameter.initialize(mx.init.Constant(rng.normal(size=parameter.shape)), device)
    trainer = gluon.Trainer(parameters, "adam", {"learning_rate": 0.1, "multi_precision": True})
    for _ in range(2):
        with autograd.record():
            autograd.backward([parameter.data() * parameter.data() for parameter in parameters])
        memory.counts.clear()
        trainer.step(1)
    return memory.counts["launches"], numpy.concatenate([parameter.data().asnumpy() for parameter in parameters])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_one_update_of_many_weights_matches_the_cpu(dtype):
    sizes = [2, 7, 8, 9000, 64, 33, 2049]
    assert_array_equal(_updated(mx.gpu(), sizes, dtype)[1], _updated(mx.cpu(), sizes, dtype)[1])


@pytest.mark.emulated
def test_the_number_of_weights_does_not_change_an_update_s_launches(monkeypatch):
    monkeypatch.setattr(Replays, "is_worth_capturing", lambda self, key: False)
    assert _updated(mx.gpu(), [5] * 3, "float32")[0] == _updated(mx.gpu(), range(2, 14), "float32")[0] == 2
