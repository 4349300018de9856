"""Making arrays from host data and from nothing."""

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import np, npx
from operator_table.entry import ALL

MAKERS = [
    lambda **options: np.empty((2, 3), **options),
    lambda **options: np.zeros(2, **options),
    lambda **options: np.ones((), **options),
    lambda **options: np.full((0, 2), 7, **options),
    lambda **options: np.identity(2, **options),
    lambda **options: np.arange(3, **options),
    lambda **options: np.array(1, **options),
    lambda **options: np.array([[1, 2.5]], **options),
    lambda **options: np.array([], **options),
    lambda **options: np.array(numpy.ones(2), **options),
    lambda **options: np.random.uniform(size=2, **options),
    lambda **options: np.random.normal(size=2, **options),
]


@pytest.mark.parametrize("make", MAKERS)
def test_the_default_is_float32_on_the_current_device(make):
    assert (make().dtype, make().device) == ("float32", npx.cpu())
    assert make(dtype="float16").dtype == "float16"
    assert make(device=npx.cpu(1)).device == make(ctx=npx.cpu(1)).device == npx.cpu(1)


@pytest.mark.parametrize("dtype", ALL)
def test_host_dtypes_are_kept(dtype):
    host = numpy.ones(2, dtype)
    assert np.array(host).dtype == ("float32" if dtype == "float64" else dtype)
    assert np.asarray(host).dtype == np.array(np.asarray(host)).dtype == np.zeros_like(np.asarray(host)).dtype == dtype


def test_dtypes_of_python_data():
    assert np.array([True, False]).dtype == np.asarray(True).dtype == bool
    assert np.asarray([1, 2]).dtype == "int64"
    assert np.asarray([1, 2.5]).dtype == "float32"


def test_large_integers_that_the_dtype_holds_are_kept():
    assert np.array([2**24, 2**40]).tolist() == [2**24, 2**40]
    assert np.array([2**64 - 1], "uint64").item() == 2**64 - 1


def test_any_host_layout_and_byte_order_is_copied():
    host = numpy.arange(24, dtype=">i4").reshape(4, 6)[::-1, ::2].T
    x, expected = np.array(host), host.astype("int32")
    host[...] = 0
    assert_array_equal(x.asnumpy(), expected, strict=True)
    assert numpy.asarray(x).flags.c_contiguous


def test_asarray_returns_a_fitting_array_itself():
    x = np.ones(2)
    assert np.asarray(x) is np.asarray(x, "float32") is x
    assert np.asarray(x, "int8").dtype == "int8"


def test_arrays_in_a_list_keep_their_precision():
    x = np.array([2**53 + 1, 3], "int64")
    assert np.array([x[0], x[1]], "int64").tolist() == x.tolist()


def test_filled_arrays_are_writable_element_by_element():
    x, y = np.zeros(3), np.zeros(3)
    x[0] = 1
    assert (x.tolist(), y.tolist()) == ([1, 0, 0], [0, 0, 0])


@pytest.mark.parametrize("bounds", [(0,), (5,), (2, 7), (5, 2), (5, 0, -2), (0, 1, 0.1), (-1.5, 1.5, 0.25)])
def test_arange_matches_numpy(bounds):
    assert_array_equal(np.arange(*bounds).asnumpy(), numpy.arange(*bounds).astype("float32"), strict=True)


def test_arange_keeps_imaginary_parts():
    for bounds in [(1j, 3 + 4j), (numpy.complex64(1j), np.array(3 + 4j), 1)]:
        assert_array_equal(np.arange(*bounds).asnumpy(), numpy.complex64([1j, 1 + 1j, 2 + 1j]), strict=True)
        assert np.arange(*bounds, dtype="complex128").dtype == "complex128"
        with pytest.raises(TypeError, match="float32 from complex numbers"):
            np.arange(*bounds, dtype="float32")


def test_arange_of_large_integers_is_exact():
    assert np.arange(2**60, 2**60 + 2, dtype="int64").tolist() == [2**60, 2**60 + 1]
    assert np.arange(2**63 + 1, 2**63 + 3, dtype="uint64").tolist() == [2**63 + 1, 2**63 + 2]
