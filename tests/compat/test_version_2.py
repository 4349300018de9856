"""What MXNet 2's own arrays did, through the alias and its `test_utils`."""

import itertools
import operator
import os
import pickle

import numpy
import pytest
import scipy.stats

DTYPES = ["int8", "int32", "float16", "float32", "float64", "bool"]


def applying(mx, function, hybridizes):
    @mx.test_utils.use_np
    class Applying(mx.gluon.HybridBlock):
        def forward(self, *args):
            return function(*args)

    block = Applying()
    block.hybridize(active=hybridizes)
    return block


@pytest.mark.parametrize("dtype", [*DTYPES, None])
def test_making_arrays(mx2, dtype):
    np, wanted = mx2.np, dtype or "float32"
    for source in ([], (), [[1, 2]], numpy.arange(6).reshape(2, 3), numpy.ones((3, 0, 4))):
        x = np.array(source, dtype=dtype)
        assert (x.dtype, x.device) == (wanted, mx2.current_device())
        assert mx2.test_utils.same(x, numpy.array(source, wanted))
    for shape in [(), (0,), (2, 0, 2), mx2.test_utils.rand_shape_nd(3, allow_zero_size=True)]:
        assert np.empty(shape, dtype=dtype, order="C", device=mx2.device.current_device()).dtype == wanted
        mx2.test_utils.assert_exception(np.empty, NotImplementedError, shape, dtype=dtype, order="F")
        x = mx2.nd.array(numpy.full(shape, 1.0), dtype=dtype).as_np_ndarray()
        for hybridizes in (True, False):
            y, one = applying(mx2, lambda x: (x * np.ones(x.shape, dtype=dtype), np.ones(shape=())), hybridizes)(x)
            assert type(y) is type(one) is np.ndarray
            assert mx2.test_utils.same(y, numpy.ones(shape))


@pytest.mark.parametrize("name", "add mul sub truediv mod pow eq ne gt ge lt le".split())  # noqa: SIM905
@pytest.mark.parametrize("dtype", ["float32", "float64", None])
def test_operators_on_converted_arrays(mx2, name, dtype):
    tools, function = mx2.test_utils, getattr(operator, name)
    numpy.random.seed(0)
    for shapes, hybridizes in itertools.product([((1, 4), (3, 1)), ((), (3, 5, 4)), ((0, 2), (1, 1))], (True, False)):
        a, b = ((tools.rand_ndarray(shape, dtype=dtype).abs() + 1).as_np_ndarray() for shape in shapes)
        a.attach_grad()
        with mx2.autograd.record():
            y = applying(mx2, function, hybridizes)(a, b)
        y.backward()
        assert (isinstance(y, mx2.nd.NDArray), type(y), a.shape) == (True, mx2.np.ndarray, shapes[0])
        tools.assert_almost_equal(y, function(a.asnumpy(), b.asnumpy()), 1e-5, 1e-6, use_broadcast=False)
        above, below = (1.0 * function(a.asnumpy().astype(float) + step, b.asnumpy()) for step in (1e-7, -1e-7))
        slopes = tools.collapse_sum_like((above - below) / 2e-7, a.shape)
        tools.assert_almost_equal(a.grad, slopes, 1e-3, 1e-5, use_broadcast=False)


@pytest.mark.parametrize("hybridizes", [True, False])
def test_a_block_cannot_return_both_kinds(mx2, hybridizes):
    block = applying(mx2, lambda x: (x.as_nd_ndarray() + x.as_nd_ndarray(), mx2.np.multiply(x, x)), hybridizes)
    with pytest.raises(TypeError, match="both legacy and NumPy arrays"):
        block(mx2.np.ones((2, 3)))


def test_both_kinds_share_memory_and_the_tape(mx2):
    x = mx2.np.ones(3)
    x.as_nd_ndarray()[1] = 5
    x.attach_grad()
    with mx2.autograd.record():
        y = x.as_nd_ndarray().square().as_np_ndarray()
    y.backward()
    assert (x.grad.tolist(), type(x) is mx2.nd.NDArray, isinstance(x.as_nd_ndarray(), mx2.np.ndarray)) == (
        [2, 10, 2],
        False,
        False,
    )


def test_indexing_with_the_types_of_base(mx2):
    from mxnet.base import integer_types
    from mxnet.ndarray.ndarray import py_slice

    host = numpy.arange(24, dtype="int32").reshape(2, 3, 4)
    for kind in integer_types:
        key, x = (kind(1), py_slice(kind(2), None, kind(-1))), mx2.np.array(host, dtype=host.dtype)
        assert mx2.test_utils.same(x[key], host[key])
        x[key] = mx2.np.array(-host[key])  # float32, in this version
        assert mx2.test_utils.same(x[key], -host[key])


def test_exchange(mx2, tmp_path):
    host = numpy.ones((3, 2), "float32")
    shared = mx2.npx.from_numpy(host)
    shared[2, 1] = 100
    assert (host[2, 1], numpy.shares_memory(host, shared.to_device(mx2.cpu_pinned(0)))) == (100, False)
    with pytest.raises(ValueError, match="C-"):
        mx2.nd.from_numpy(numpy.ones((2, 3)).T)
    mx2.npx.save(str(tmp_path / "one.npy"), shared)
    mx2.npx.savez(str(tmp_path / "none.npz"))
    assert mx2.npx.load(str(tmp_path / "none.npz")) == {}
    for again in (mx2.npx.load(str(tmp_path / "one.npy")), pickle.loads(pickle.dumps(shared.as_nd_ndarray()))):
        assert mx2.test_utils.same(again, host)
    mx2.nd.from_dlpack(mx2.nd.to_dlpack_for_write(shared.as_nd_ndarray()))[0] = 7
    assert host[0].tolist() == [7, 7]


def test_the_defaults_are_those_of_version_2(mx2):
    assert (mx2.optimizer.SGD().learning_rate, mx2.optimizer.NAG().momentum, mx2.npx.is_np_array()) == (0.1, 0.9, True)
    assert list(mx2.gluon.nn.Dense(1).collect_params()) == ["weight", "bias"]


def test_the_checks_of_test_utils_can_fail(mx2):
    tools = mx2.test_utils
    buckets, chances = tools.gen_buckets_probs_with_ppf(scipy.stats.norm.ppf, 5)
    assert len(tools.verify_generator(lambda count: mx2.np.random.normal(size=count), buckets, chances, 5000)) == 5
    for check in [
        lambda: tools.verify_generator(lambda count: mx2.np.random.normal(0.3, size=count), buckets, chances, 5000),
        lambda: tools.assert_almost_equal(mx2.nd.ones(2), numpy.float32([1, 1.01])),
        lambda: tools.assert_almost_equal(numpy.ones(2), numpy.ones(1), use_broadcast=False),
        lambda: tools.assert_allclose(numpy.ones(1), numpy.ones(1) + 1e-6),
        lambda: tools.assert_exception(int, ValueError, "1"),
    ]:
        with pytest.raises(AssertionError):
            check()
    assert (tools.same([1], [[1]]), tools.almost_equal(1.0, 1.1), tools.is_op_runnable()) == (False, False, True)
    x = mx2.nd.ones(2)
    assert (tools.same_array(x, x.reshape(2)), tools.same_array(x, x.copy())) == (True, False)
    with tools.environment({"GLUEBALL_TRIAL": "1", "PATH": None}):
        assert (os.environ["GLUEBALL_TRIAL"], "PATH" in os.environ) == ("1", False)
    assert ("GLUEBALL_TRIAL" in os.environ, "PATH" in os.environ) == (False, True)


def test_use_np_hides_nothing_from_a_graph(mx2):
    factors = [2]
    block = applying(mx2, lambda x: x * factors[0], hybridizes=True)
    before, factors[0] = block(mx2.np.ones(1)).item(), 3
    assert (before, block(mx2.np.ones(1)).item()) == (2, 3)


def test_positions_and_large_integers_follow_mxnet(mx2):
    np, npx = mx2.np, mx2.npx
    x, ids = np.arange(6).reshape(2, 3), np.array([-1, 7])
    assert npx.pick(x, ids).tolist() == [0, 5]
    assert npx.one_hot(ids, 3).tolist() == [[0, 0, 0], [0, 0, 0]]
    assert npx.topk(x).dtype == "float32"
    odd, legacy = 2**24 + 1, mx2.nd.zeros(1)
    legacy[0] = odd
    for made in (np.array([odd]), np.full(1, odd), np.arange(odd, odd + 1), np.linspace(odd, odd, 1), legacy):
        assert made.asnumpy().tolist() == [2**24]


def test_a_hybridized_block_sees_the_semantics_change(mx2):
    class Asking(mx2.gluon.HybridBlock):
        def forward(self, x):
            return x * is_np_shape()

    block, x, is_np_shape = Asking(), mx2.np.ones(1), mx2.util.is_np_shape
    block.hybridize()
    for active in (False, False, True):
        with mx2.util.np_shape(active):
            assert block(x).item() == active
