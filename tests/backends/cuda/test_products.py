import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, np, npx
from glueball.backends.cuda.libraries import blas

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]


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
    memory.counts.clear()
    product = a.swapaxes(1, 2) @ b.swapaxes(1, 2)
    assert memory.counts["launches"] == 1
    assert (product == 5).all()


def _convolved(device, groups, images):
    rng = numpy.random.default_rng(0)
    x, weight, bias = (
        np.array(rng.normal(size=s), device=device) for s in [(images, 4, 9, 8), (8, 4 // groups, 3, 3), 8]
    )
    for variable in (x, weight, bias):
        variable.attach_grad()
    with autograd.record():
        y = npx.convolution(x, weight, bias, kernel=(3, 3), stride=(2, 1), pad=(1, 1), num_filter=8, num_group=groups)
        loss = (y * y).sum()
    loss.backward()
    return [each.asnumpy() for each in (y, x.grad, weight.grad, bias.grad)]


@pytest.mark.parametrize(("groups", "images"), [(1, 5), (2, 7), (4, 5)])
def test_a_convolution_in_chunks_agrees_with_the_cpu(groups, images, monkeypatch):
    monkeypatch.setattr(blas, "MOST_COPIED_BYTES", 12_000)
    for actual, wanted in zip(_convolved(mx.gpu(), groups, images), _convolved(mx.cpu(), groups, images), strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * abs(wanted).max())
