import itertools

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from emulated_gpu import cudnn as emulated_cudnn
from emulated_gpu import memory
from glueball import autograd, gluon, np, npx
from glueball.backends.cuda import fallback
from glueball.backends.cuda.libraries import blas, compared, cublaslt, cudnn, padding

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
_new_sizes = itertools.count(11)  # operators keep their programs, so each library gets a batch size of its own


@pytest.fixture(autouse=True)
def _no_library_fails(monkeypatch):
    monkeypatch.setattr(fallback, "noted", {})
    monkeypatch.setattr(compared, "trusted", set())
    monkeypatch.setattr(compared, "refused", set())
    yield
    assert not fallback.noted


def _without_libraries(monkeypatch):
    monkeypatch.setattr(cudnn, "front_end", lambda: None)
    monkeypatch.setattr(cublaslt, "library", lambda: None)


def _libraries_used():
    return {key[1].removesuffix("'s convolution") for key in compared.trusted}


def _assert_agrees_with_float64(function, shapes, dtype):
    """In the result and all gradients."""
    rng, results = numpy.random.default_rng(0), []
    values = [np.array(rng.normal(size=shape), device=mx.cpu()).astype(dtype) for shape in shapes]
    for device, kind in ((mx.gpu(), dtype), (mx.cpu(), "float64")):
        variables = [x.to_device(device).astype(kind) for x in values]
        for variable in variables:
            variable.attach_grad()
        with autograd.record():
            y = function(*variables)
        y.backward(np.array(numpy.random.default_rng(1).integers(-4, 5, y.shape), kind, device=device))
        assert y.dtype == np.dtype(kind)
        results.append([x.asnumpy().astype("float64") for x in (y, *(x.grad for x in variables))])
    for actual, wanted in zip(*results, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=TOLERANCES[dtype] * abs(wanted).max())


@pytest.mark.emulated
def test_the_emulator_has_both_libraries():
    """A real GPU's machine need not, so the other tests expect only those that are there."""
    assert cublaslt.library()
    assert cudnn.front_end()


def test_tf32_is_off_until_asked_for():
    x = np.full((256, 256), 1 + 2**-12)
    assert_allclose((x @ x).asnumpy(), 256 * (1 + 2**-12) ** 2, rtol=1e-5)
    assert npx.set_tf32(True) is False
    try:
        assert (x @ x)[0, 0] == 256
    finally:
        assert npx.set_tf32(False) is True


def test_float16_is_added_in_float32():
    a = np.concatenate([np.full((2, 3, 4096), 30, "float16"), np.full((2, 3, 4095), -30, "float16")], axis=2)
    assert ((a @ np.ones((2, 8191, 5), "float16")) == 30).all()


@pytest.mark.emulated
def test_a_stack_of_transposed_matrices_is_one_call_without_copies():
    a, b = np.ones((6, 5, 4)), np.ones((6, 7, 5))
    a.swapaxes(1, 2) @ b.swapaxes(1, 2)
    memory.counts.clear()
    product = a.swapaxes(1, 2) @ b.swapaxes(1, 2)
    assert memory.counts["launches"] == 1
    assert (product == 5).all()


@pytest.mark.parametrize("has_libraries", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_dense_layer_agrees_with_float64(dtype, has_libraries, monkeypatch):
    if not has_libraries:
        _without_libraries(monkeypatch)
    _assert_agrees_with_float64(npx.fully_connected, [(next(_new_sizes), 24), (13, 24), 13], dtype)
    assert _libraries_used() == ({"cuBLASLt"} if cublaslt.library() else set())


@pytest.mark.parametrize(("rows", "features", "units"), [(16, 8, 21), (13, 11, 9), (24, 13, 16)])
def test_odd_sizes_of_16_bit_floats_are_padded(rows, features, units, monkeypatch):
    leading, plan = [], cublaslt.plan
    monkeypatch.setattr(padding, "SMALLEST_SIZE", 2)
    monkeypatch.setattr(padding, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(
        cublaslt, "plan", lambda gemm, *rest: leading.extend(x.leading for x in gemm[6:9]) or plan(gemm, *rest)
    )
    _assert_agrees_with_float64(npx.fully_connected, [(rows, features), (units, features), units], "float16")
    assert {size % 8 for size in leading} == {0}


@pytest.mark.hardware
def test_a_large_layer_of_odd_sizes_agrees_with_float64():
    _assert_agrees_with_float64(npx.fully_connected, [(1027, 515), (2051, 515), 2051], "bfloat16")


def test_views_that_are_misaligned_are_multiplied_rightly():
    values = numpy.random.default_rng(0).normal(size=(9, 32)).astype("float32")
    x = np.array(values)
    for start in (0, 1, 4):  # all three share one program
        part = values[:, start : start + 8]
        assert_allclose((x[:, start : start + 8] @ x[:8, :16]).asnumpy(), part @ values[:8, :16], atol=1e-5)


CONVOLUTIONS = {
    "groups": ((4, 9, 8), (8, 2, 3, 3), {"stride": (2, 1), "pad": (1, 1), "num_group": 2}),
    "depthwise": ((4, 9, 8), (8, 1, 3, 3), {"stride": (2, 1), "pad": (1, 1), "num_group": 4}),
    "three channels": ((3, 13, 12), (8, 3, 7, 7), {"stride": 2, "pad": 3}),
    "1-D": ((5, 17), (6, 5, 3), {"dilate": 2, "pad": 1}),
    "3-D": ((4, 5, 3, 2), (3, 2, 3, 2, 2), {"layout": "NDHWC", "pad": (0, 2, 1)}),
    "strided 1x1": ((8, 5, 6), (16, 8, 1, 1), {"stride": 2}),
    "1x1": ((8, 5, 6), (16, 8, 1, 1), {}),
}


def _check_convolution(name, dtype):
    image, weight, settings = CONVOLUTIONS[name]
    shapes = [(next(_new_sizes), *image), weight, weight[0]]
    _assert_agrees_with_float64(lambda *operands: npx.convolution(*operands, **settings), shapes, dtype)


@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, "float32") for name in CONVOLUTIONS), ("groups", "float16"), ("1x1", "bfloat16")]
)
def test_a_convolution_goes_to_a_library(name, dtype):
    _check_convolution(name, dtype)
    assert ("cuDNN" in _libraries_used()) == (name != "1x1" and cudnn.front_end() is not None)


@pytest.mark.parametrize(("name", "dtype"), [("groups", "float32"), ("groups", "float16"), ("depthwise", "float32")])
def test_a_convolution_without_libraries_is_done_in_pieces(name, dtype, monkeypatch):
    _without_libraries(monkeypatch)
    monkeypatch.setattr(blas, "MOST_COPIED_BYTES", 12_000)
    _check_convolution(name, dtype)
    assert not _libraries_used()


@pytest.mark.emulated
@pytest.mark.parametrize("error", [emulated_cudnn.cudnnGraphNotSupportedError, RuntimeError])
def test_a_convolution_that_cudnn_refuses_is_done_without_a_word(error, monkeypatch):
    def refuse(graph):
        raise error("code: CUDNN_STATUS_NOT_SUPPORTED_SHAPE")

    monkeypatch.setattr(emulated_cudnn.pygraph, "build_operation_graph", refuse)
    _check_convolution("groups", "float32")
    assert _libraries_used() == {"cuBLASLt"}


def test_a_convolution_follows_each_switch_of_tf32():
    x, weight = np.full((8, 64, 16, 16), 1 + 2**-12), np.full((64, 64, 2, 2), 1 + 2**-12)
    try:
        for allows in (False, True, False):
            npx.set_tf32(allows)
            assert_allclose(npx.convolution(x, weight).asnumpy(), 256 * (1 + 2**-12 * (not allows)) ** 2, rtol=2e-5)
    finally:
        npx.set_tf32(False)


@pytest.mark.emulated
@pytest.mark.parametrize("flaw", ["mismatch", "error"])
def test_libraries_that_go_wrong_cost_only_speed(flaw, monkeypatch, caplog):
    def do_nothing(plan, *addresses):
        if flaw == "error":
            raise RuntimeError("out of order")

    for library in (cudnn, cublaslt):
        monkeypatch.setattr(library.Plan, "__call__", do_nothing)
    _check_convolution("groups", "float32")
    assert sorted(fallback.noted) == ["cuBLASLt", "cuDNN's convolution"]
    assert len(caplog.messages) == 2
    fallback.noted.clear()


@pytest.mark.emulated
@pytest.mark.usefixtures("reusing_memory")
def test_the_libraries_calls_are_replayed_as_a_graph():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(8, 3), gluon.nn.Conv2D(4, 1), gluon.nn.Dense(5))
    net.initialize()
    x = np.random.normal(size=(2, 4, 6, 6))
    wanted = net(x).asnumpy()
    net.hybridize()
    for _ in range(5):
        memory.counts.clear()
        assert_allclose(net(x).asnumpy(), wanted, atol=1e-6)
    assert memory.counts["graph_launches"] == 1
