"""The GPU's kernels for weights of 4, 8 and 16 bits, against NumPy."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantized_references as references
from glueball import np
from glueball.backends.cuda.nn import quantized
from glueball.nd.ops.quantized.matrices import quantized_linear, quantized_rows

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

SIZES = [
    (11, 21, 70),
    (quantized.MOST_ROWS_FOR_INTEGERS + 1, 17, 36),
    *(pytest.param(count, 1003, 4136, marks=pytest.mark.hardware) for count in (1, 3, 150)),
]


def misaligned(x):
    return np.array(numpy.append(x.flat[:1], x))[1:].reshape(x.shape)


def assert_near(found, wanted):
    """Within the rounding of float32 sums, and far within that of the inputs."""
    assert_allclose(found, wanted, rtol=0, atol=3e-6 * abs(wanted).max())


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("count", "units", "depth"), SIZES)
def test_integers_give_the_defined_product_and_rows(bits, count, units, depth):
    rng = numpy.random.default_rng(bits)
    stored, shape = references.random_matrix(rng, units, depth, bits), (units, depth, bits)
    x, bias = (rng.normal(size=size).astype("float32") for size in ((count, depth), units))
    x[:, 20:66] *= rng.random(x[:, 20:66].shape) < 0.2
    arrays, ids = list(map(np.array, stored)), rng.integers(units, size=19)
    found = quantized_linear(np.array(x), *arrays, np.array(bias), *shape).asnumpy()
    assert_near(found, references.product(x, *stored, *shape) + bias)
    assert_array_equal(quantized_rows(ids, *arrays, *shape).asnumpy(), references.dequantized(*stored, *shape)[ids])


def test_a_sample_has_the_same_bits_alone_and_with_misaligned_weights():
    rng = numpy.random.default_rng(0)
    stored, x = references.random_matrix(rng, 21, 300, 4), np.array(rng.normal(size=(5, 300)), "float32")
    together = quantized_linear(x, *map(np.array, stored), None, 21, 300, 4)
    alone = quantized_linear(x[4:], *map(misaligned, stored), None, 21, 300, 4)
    assert_array_equal(alone.asnumpy(), together[4:].asnumpy())


@pytest.mark.parametrize(
    ("dtype", "count", "units", "depth"),
    [
        ("bfloat16", 11, 21, 72),
        ("float16", 1, 5, 1021),
        pytest.param("bfloat16", 2, 1003, 4136, marks=pytest.mark.hardware),
    ],
)
def test_float32_is_multiplied_by_16_bit_weights_unrounded(dtype, count, units, depth):
    rng = numpy.random.default_rng(0)
    x, weights = rng.normal(size=(1, count, depth)).astype("float32"), np.array(rng.normal(size=(units, depth)), dtype)
    assert_near((np.array(x) @ weights.T).asnumpy(), x @ weights.asnumpy().astype("float64").T)
