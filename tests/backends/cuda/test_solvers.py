"""`linalg` and `fft` on a GPU against the CPU, where CuPy differs from NumPy: empty arrays, stacks and failures."""

import inspect

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from emulated_gpu import linalg as stand_in
from emulated_gpu import memory
from glueball import autograd, np
from glueball.np import fft, linalg

pytestmark = pytest.mark.gpu


def draw(shape, dtype="float64"):
    real, imaginary = numpy.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype.startswith("complex") else real).astype(dtype)


def outcome(device, function, inputs):
    try:
        with device:
            results = function(*(np.array(x, x.dtype) for x in inputs))
            return [x.asnumpy() for x in (results if isinstance(results, tuple | list) else [results])]
    except ValueError as error:
        return type(error), str(error)


def assert_as_on_cpu(function, *inputs, fails=False, atol=1e-11):
    actual, expected = (outcome(device, function, inputs) for device in (mx.gpu(), mx.cpu()))
    assert isinstance(expected, tuple) == fails, expected
    if fails:
        assert actual == expected
    else:
        assert isinstance(actual, list), actual
        for ours, theirs in zip(actual, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-9, atol=atol, strict=True)


def svd_products(a):
    u, s, vh = linalg.svd(a)
    count = s.shape[-1]
    return [s, u[..., :count] * s[..., None, :] @ vh[..., :count, :], u @ u.swapaxes(-1, -2), vh @ vh.swapaxes(-1, -2)]


def eigh_products(a):
    values, vectors = linalg.eigh(a)
    return [values, vectors * values[..., None, :] @ vectors.swapaxes(-1, -2)]


def det_gradient(a):
    a.attach_grad()
    with autograd.record():
        y = linalg.det(a)
    y.backward()
    return a.grad


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (2, 3, 0), (0, 2, 3), (1, 1)], ids=str)
def test_matrices_of_no_or_one_element(shape):
    for function in (svd_products, linalg.svdvals, linalg.pinv, linalg.matrix_rank, linalg.norm):
        assert_as_on_cpu(function, draw(shape))
    for mode in ("reduced", "complete", "r", "raw"):
        assert_as_on_cpu(lambda a, mode=mode: linalg.qr(a, mode), draw(shape))
    if len(shape) == 2:
        for columns in (0, 2):
            assert_as_on_cpu(lambda a, b: linalg.lstsq(a, b)[2:], draw(shape), draw((shape[0], columns)))
        assert_as_on_cpu(linalg.lstsq, draw(shape), draw((shape[0], 2)))


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 2, 2)], ids=str)
def test_empty_square_matrices(shape):
    for function in (linalg.det, linalg.slogdet, linalg.inv, linalg.cholesky, linalg.eigh, linalg.eig, det_gradient):
        assert_as_on_cpu(function, draw(shape))


def test_stacks_broadcast_and_may_hold_large_matrices():
    assert_as_on_cpu(linalg.solve, draw((2, 1, 3, 3)), draw((4, 3, 2)))
    assert_as_on_cpu(lambda a: linalg.pinv(a, [0.9, 0]), draw((3, 2, 4, 3)))
    for function in (eigh_products, svd_products, lambda a: (linalg.eigvals(a) ** 2).sum(-1)):
        assert_as_on_cpu(function, draw((2, 1, 33, 33)))


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a)])
def test_one_singular_matrix_fails_the_stack(function):
    assert_as_on_cpu(function, numpy.array([numpy.eye(2), numpy.ones((2, 2)), numpy.eye(2)]), fails=True)


@pytest.mark.parametrize("bad", [numpy.nan, numpy.inf])
def test_what_is_not_finite_is_refused_in_the_same_words(bad):
    a = numpy.array([[1, 2], [bad, 4]])
    for function in (linalg.svd, linalg.svdvals, linalg.pinv, linalg.eig, linalg.eigvals, lambda a: linalg.lstsq(a, a)):
        assert_as_on_cpu(function, a, fails=True)
    assert_as_on_cpu(lambda cov: np.random.multivariate_normal([0, 0], cov), a, fails=True)


def test_each_determinant_of_a_stack_gets_its_own_kind_of_gradient():
    stack = numpy.array([draw((3, 3)), numpy.diag([2, 0, 3]), numpy.full((3, 3), numpy.nan), numpy.zeros((3, 3))])
    for function in (det_gradient, linalg.det, lambda a: linalg.slogdet(a[1::2])):
        assert_as_on_cpu(function, stack)
    assert_as_on_cpu(det_gradient, numpy.diag([1e-120, 1e-110, 1e-100])[None], atol=1e-300)


def cofactors_by_minors(stack):
    result = numpy.empty_like(stack)
    for row, column in numpy.ndindex(stack.shape[1:]):
        minors = numpy.delete(numpy.delete(stack, row, 1), column, 2)
        result[:, row, column] = (-1) ** (row + column) * numpy.linalg.det(minors)
    return result


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("size", [4, pytest.param(37, marks=pytest.mark.hardware)])
def test_gradient_of_singular_determinants_with_libraries_that_round_differently(size, dtype, monkeypatch):
    def by_another_order(a):
        return stand_in._library(lambda a: numpy.linalg.slogdet(a.mT[..., ::-1, ::-1]), a)

    monkeypatch.setattr(stand_in.NAMES["linalg"], "slogdet", by_another_order)
    factors = draw((2, 12, size, size - 1), dtype) / size**0.25
    stack = factors[0] @ factors[1].mT
    found = det_gradient(np.array(stack, dtype, mx.gpu())).asnumpy()
    wanted = cofactors_by_minors(stack).conj()
    assert (abs(found - wanted).max((1, 2)) < 1e-9 * abs(wanted).max((1, 2))).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_hypot_and_abs_next_to_the_largest_number(dtype):
    top = numpy.finfo(dtype).max
    a = numpy.array([top, 1, -top, top, 0.6 * top, top, numpy.inf, numpy.nan], dtype)
    b = numpy.array([1, -top, top * 2.0**-30, top, 0.7 * top, numpy.nan, numpy.nan, 0], dtype)
    z = numpy.stack([a, b], 1).view(numpy.result_type(dtype, "complex64"))[:, 0]
    with numpy.errstate(over="ignore"), mx.gpu():
        wanted = numpy.hypot(a, b)
        for found in (np.hypot(np.array(a, dtype), np.array(b, dtype)), abs(np.array(z, z.dtype))):
            assert_allclose(found.asnumpy(), wanted, rtol=2 * numpy.finfo(dtype).eps, strict=True)


def test_float32_is_solved_in_double_as_by_numpy():
    hilbert = (1 / numpy.add.outer(numpy.arange(5), numpy.arange(1, 6))).astype("float32")
    assert_allclose(linalg.inv(np.array(hilbert, device=mx.gpu())).asnumpy(), numpy.linalg.inv(hilbert), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_norm_at_the_ends_of_the_range(dtype):
    rows = [[0, 0], [5e-324, 0], [1.2e308, -1.2e308], [1.7e308, 1.7e308], [numpy.inf, 1], [numpy.inf, numpy.nan]]
    assert_as_on_cpu(lambda x: linalg.norm(x, axis=1), numpy.array(rows, dtype), atol=0)


@pytest.mark.parametrize("n", [1, 2, 5, 8])
def test_transforms_crop_pad_and_ignore_what_has_no_mirror_image(n):
    for function in (fft.fft, fft.ifft, fft.irfft):
        for shape in ((4, 2), (0, 2), (4, 0)):
            assert_as_on_cpu(lambda x, f=function: f(x, n, 0), draw(shape, "complex128"))
    assert_as_on_cpu(lambda x: fft.rfft(x, n), numpy.arange(3), atol=1e-6)


@pytest.mark.emulated
def test_only_flags_come_back_to_the_host(gpu):
    a = np.array(draw((2, 4, 4)), "float64")
    for function in (linalg.inv, linalg.svd, linalg.eigh, linalg.pinv, det_gradient):
        before = memory.counts["to_host"]
        function(a)
        assert memory.counts["to_host"] - before <= 1
    for function in (linalg.det, linalg.slogdet, linalg.qr, linalg.norm, fft.fft):
        function(a)
        before = memory.counts["waits"]
        function(a)
        assert memory.counts["waits"] == before


def test_real_cupyx_has_errstate():
    real = pytest.importorskip("cupyx").errstate
    assert set(inspect.signature(stand_in.errstate).parameters) <= set(inspect.signature(real).parameters)
