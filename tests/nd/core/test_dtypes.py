"""Which dtype a result has."""

import itertools

import numpy
import pytest

from glueball import autograd, np
from operator_table.entry import ALL, FLOATS, INTEGERS


@pytest.mark.parametrize("first", ALL)
def test_arrays_promote_as_in_numpy_except_that_integers_do_not_widen_floats(first):
    for second in ALL:
        a, b = np.ones(2, first), np.ones(2, second)
        expected = numpy.result_type(*[dtype for dtype in (first, second) if dtype in FLOATS] or (first, second))
        for result in (a * b, np.maximum(a, b), np.where(a, a, b), np.concatenate([a, b]), a[:1] @ b[:1]):
            assert result.dtype == expected, second
            assert (result.asnumpy() == 1).all(), second


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("shape", [(), (3,), (5000,)])
def test_python_numbers_are_weak(dtype, shape):
    x = np.ones(shape, dtype)
    assert (x * True).dtype == dtype
    assert (x + 2).dtype == (2 + x).dtype == ("int64" if dtype == "bool" else dtype)
    assert (x * 0.5).dtype == (0.5 * x).dtype == (dtype if dtype in FLOATS else "float32")
    assert np.dot(x, 2).dtype == (x * 2).dtype
    assert ((x * 0.5).asnumpy() == 0.5).all()


def test_a_python_float_keeps_its_precision_beside_float64():
    x = np.ones(1, "float64")
    results = [x * 0.1, x * [0.1], np.where(x > 1, x, 0.1), np.dot(x, 0.1), np.full_like(x, 0.1), np.clip(x, None, 0.1)]
    assert [result.item() for result in results] == [0.1] * len(results)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_fractions_of_integers_are_float32(dtype):
    x = np.ones(2, dtype)
    assert {y.dtype.name for y in (x / x, x / 2, x.mean(), x.var(), x.std(), np.exp(x), np.sqrt(x))} == {"float32"}


def test_integer_totals_are_exact_and_do_not_wrap():
    assert np.full(1000, 127, "int8").sum().item() == 127_000
    assert np.array([2**62, 1], "int64").sum().item() == 2**62 + 1
    assert np.full(4, 2**62, "int64").mean().item() == 2**62
    assert np.array([2**40, 2**40 + 2], "int64").var().item() == 1
    assert np.full(3, 100, "int8").sum(dtype="int8").item() == 44
    assert np.array([0.5, 1.5]).sum(dtype="int32").item() == 1


def test_clip_ignores_bounds_beyond_the_dtype():
    assert np.clip(np.array([0, 255], "uint8"), numpy.int64(-3), numpy.int64(400)).tolist() == [0, 255]


def test_comparisons_with_python_numbers_are_exact():
    small, large = np.array([0, 255], "uint8"), np.array([2**24 + 1], "int32")
    assert [(small > -1).tolist(), (small == 511).tolist()] == [[True, True], [False, False]]
    assert (small < 2**70).tolist() == [True, True]
    assert (large == 2.0**24).tolist() == [False]
    assert (np.isinf(1e300).item(), np.isfinite([1e300]).item()) == (False, True)


@pytest.mark.parametrize("name", ["bool", bool, np.bool, np.bool_, numpy.dtype(bool)])
def test_every_spelling_of_a_dtype_is_accepted(name):
    assert np.zeros(1, name).dtype == np.ones(1).astype(name).dtype == numpy.dtype(bool)


@pytest.mark.parametrize("name", ["U3", object, "datetime64[s]"])
def test_an_unsupported_dtype_is_refused(name):
    with pytest.raises(TypeError, match=numpy.dtype(name).name[:3] + "|U3"):
        np.zeros(1, name)


def test_astype_copies_unless_told_not_to():
    x = np.ones(2)
    assert x.astype("float32", copy=False) is x
    assert not numpy.shares_memory(x.astype("float32"), x)
    assert x.astype("int8", copy=False).dtype == "int8"


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(["float16", "float64", "int32"], 2)))
def test_a_gradient_passes_through_a_cast_to_floats_in_the_dtype_of_its_variable(source, target):
    x = np.array([1, 2], source)
    x.attach_grad()
    with autograd.record():
        y = x.astype(target) * 3
    y.backward()
    assert (x.grad.dtype, x.grad.tolist()) == (source, [0, 0] if target == "int32" else [3, 3])
