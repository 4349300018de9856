"""The dtypes and values of formulas in lowerings."""

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import np
from glueball.backends.builder import Builder
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply

VALUES = numpy.array([-1, 0, 2, numpy.inf, numpy.nan], "float32")


def computed(formula, values):
    x = np.array(values, values.dtype)
    builder = Builder(x.device)
    result = formula(Expression.of(builder, builder.input(x))).stored()
    return builder.finish([pointwise.claim(builder, result)])([x], (x.device,))[0].asnumpy()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("loop", ["equal", "not_equal", "less", "less_equal", "greater_equal", "isinf", "signbit"])
def test_predicates_give_bools(loop, dtype):
    ufunc, values = getattr(numpy, loop), VALUES.astype(dtype)
    numbers = [2] * (ufunc.nin - 1)
    assert_array_equal(computed(lambda x: apply(loop, x, *numbers), values), ufunc(values, *numbers), strict=True)


@pytest.mark.parametrize(("numbers", "dtype"), [((0.5, 3), "float32"), ((2, 3), "int64"), ((False, True), "bool")])
def test_a_choice_between_numbers_has_their_dtype(numbers, dtype):
    wanted = numpy.where(VALUES > 0, *numbers).astype(dtype)
    assert_array_equal(computed(lambda x: apply("where", x > 0, *numbers), VALUES), wanted, strict=True)


def test_a_fraction_is_not_truncated_to_suit_integers():
    assert_array_equal(computed(lambda x: x * 0.5, numpy.arange(3)), numpy.float32([0, 0.5, 1]), strict=True)
