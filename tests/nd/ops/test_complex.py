"""Complex arrays: values against NumPy, and gradients against finite differences in both parts."""

import itertools
import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np

DTYPES = ("complex64", "complex128")
UNARY = """
    negative positive absolute sign square sqrt reciprocal exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh
    tanh arcsin arccos arctan arcsinh arccosh arctanh sinc rint round conj real imag angle nan_to_num sum prod mean
    var std max min
"""
BINARY = ["add", "subtract", "multiply", "divide", "power", "float_power", "maximum", "minimum", "fmax", "fmin"]
# Each case takes the module to compute with, two complex arrays and a real one.
CASES = {
    **{name: lambda m, z, w, x, name=name: getattr(m, name)(z) for name in UNARY.split()},
    **{name: lambda m, z, w, x, name=name: getattr(m, name)(z, w) for name in BINARY},
    "with reals": lambda m, z, w, x: (x * z + x) / (x - w) + z / x,
    "real powers": lambda m, z, w, x: x**z + w**x + (-x) ** w,
    "with numbers": lambda m, z, w, x: z / 2 + 3 / w + x / (1 + 2j) + 2j**x + z**2 + z**0.5 + w**-3,
    "where": lambda m, z, w, x: m.where(z.sum(0) > w, z, x) + m.where(x > 1, 1j, w),
    "along an axis": lambda m, z, w, x: m.var(z, 1, ddof=1, keepdims=True) * m.prod(z, 0) + m.std(z, 0) * m.mean(z, 0),
    "decimals and degrees": lambda m, z, w, x: m.round(z, 1) + m.angle(w, deg=True),
}


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with numpy.errstate(all="ignore"):
        yield


class Block(gluon.HybridBlock):
    def __init__(self, case):
        super().__init__()
        self._case = case

    def forward(self, *inputs):
        return self._case(np, *inputs)


def normal(rng, shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def inputs_of(dtype):
    rng = numpy.random.default_rng(0)
    x = rng.uniform(0.5, 2, 4).astype(numpy.finfo(dtype).dtype)
    return [normal(rng, (3, 4)).astype(dtype), normal(rng, 4).astype(dtype), x]


def loss_of(m, result):
    return (m.absolute(result + (0.5 - 2j)) ** 2).sum()


def derivatives(function, inputs, directions):
    """The gradients of the loss, and those of their component along `directions`."""
    arrays = [np.asarray(x) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        loss = loss_of(np, function(*arrays)) + sum(loss_of(np, x) for x in arrays)
        first = autograd.grad(loss, arrays, create_graph=True)
        along = sum(np.real(g * d.conj()).sum() for g, d in zip(first, directions, strict=True))
    return [g.asnumpy() for g in first], [g.asnumpy() for g in autograd.grad(along, arrays)]


def finite_differences(function, inputs, step=1e-6):
    """The derivative along each real part, plus i times the derivative along the imaginary one."""
    derivatives = [numpy.zeros_like(x) for x in inputs]
    for x, derivative in zip(inputs, derivatives, strict=True):
        for index, unit in itertools.product(numpy.ndindex(x.shape), (1, 1j) if x.dtype.kind == "c" else (1,)):
            value = x[index]
            for side in (1, -1):
                x[index] = value + side * step * unit
                derivative[index] += side * unit * function(*inputs) / (2 * step)
            x[index] = value
    return derivatives


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_values(name, dtype):
    inputs, block = inputs_of(dtype), Block(CASES[name])
    result, expected = block(*map(np.asarray, inputs)).asnumpy(), numpy.asarray(CASES[name](numpy, *inputs))
    assert_allclose(result, expected, rtol=16 * numpy.finfo(dtype).eps, strict=True)
    block.hybridize()
    assert_array_equal(block(*map(np.asarray, inputs)).asnumpy(), result, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    inputs, block, rng, step = inputs_of("complex128"), Block(CASES[name]), numpy.random.default_rng(1), 1e-6
    directions = [normal(rng, (3, 4)), normal(rng, 4), rng.normal(size=4)]
    first = finite_differences(
        lambda *xs: loss_of(numpy, CASES[name](numpy, *xs)) + sum(loss_of(numpy, x) for x in xs), inputs
    )
    above, below = (
        derivatives(block, [x + h * d for x, d in zip(inputs, directions, strict=True)], directions)[0]
        for h in (step, -step)
    )
    second = [(high - low) / (2 * step) for high, low in zip(above, below, strict=True)]
    for hybridized in (False, True):
        block.hybridize(hybridized)
        for found, expected in zip(derivatives(block, inputs, directions), (first, second), strict=True):
            scale = max(abs(each).max() for each in expected)
            for ours, wanted in zip(found, expected, strict=True):
                assert_allclose(ours, wanted, rtol=0, atol=1e-6 * scale, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_hybridized_gradients_are_the_imperative_ones(name):
    block, found = Block(CASES[name]), []
    for hybridized in (False, True):
        block.hybridize(hybridized)
        arrays = [np.asarray(x) for x in inputs_of("complex64")]
        for x in arrays:
            x.attach_grad()
        with autograd.record():
            loss = loss_of(np, block(*arrays))
        loss.backward()
        found.append([x.grad.asnumpy() for x in arrays])
    for ours, wanted in zip(*found, strict=True):
        assert_array_equal(ours, wanted, strict=True)


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arcsinh", "arccosh", "sqrt", "log"])
def test_gradient_on_a_branch_cut_is_that_of_the_zero_s_side(name):
    for along, side in itertools.product((-2, 2, 0.5), (0.0, -0.0)):
        z, direction = (complex(side, along), 1j) if name == "arcsinh" else (complex(along, side), 1)
        above, below = (
            complex(z.real, z.imag + h) if name == "arcsinh" else complex(z.real + h, z.imag) for h in (1e-6, -1e-6)
        )
        derivative = (getattr(numpy, name)(above) - getattr(numpy, name)(below)) / (2e-6 * direction)
        x = np.array(z, "complex128")
        x.attach_grad()
        with autograd.record():
            y = getattr(np, name)(x)
        y.backward()
        assert complex(x.grad) == pytest.approx(derivative.conjugate())


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_values(dtype):
    parts = [0, -1.5, numpy.finfo(dtype).max, math.inf, -math.inf, math.nan]
    z = numpy.array([complex(a, b) for a in parts for b in parts], dtype)
    names = "isnan isinf isfinite isreal iscomplex logical_not real imag angle conj rint nan_to_num"
    for name in names.split():
        assert_array_equal(getattr(np, name)(z).asnumpy(), getattr(numpy, name)(z), name, strict=True)
    for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "isclose"]:
        assert_array_equal(getattr(np, name)(z[:, None], z).asnumpy(), getattr(numpy, name)(z[:, None], z), name)


def test_comparison_with_integers_does_not_round_them():
    n = np.array([2**24 + 1], "int32")
    others = (complex(2**24), np.array([2**24], "complex64"), complex(2**24 + 1))
    assert [bool(n == other) for other in others] == [False, False, True]


def test_creation_and_printing():
    assert np.array([1, 2j]).dtype == np.asarray(1j).dtype == np.full(2, 1j).dtype == np.complex64
    assert np.asarray(numpy.array([1j])).dtype == (np.ones(1, "float64") * 1j).dtype == np.complex128
    assert np.full((1,), 0.1j, "complex128").tolist() == [0.1j]
    assert repr(np.array([1, 2j])) == "array([1.+0.j, 0.+2.j], dtype=complex64)"
    assert f"{np.array(1 + 2j):.1f}" == "1.0+2.0j"
    assert np.isinf([1e300j, complex(0, math.inf)]).tolist() == [False, True]


def test_questions_about_complex_numbers():
    for value, expected in [(np.zeros(1, "complex64"), True), ([np.ones(1)], False), (1j, True), ([1, 2], False)]:
        assert (np.iscomplexobj(value), np.isrealobj(value)) == (expected, not expected)
    for z, tol in itertools.product(([1 + 1e-15j], [1 + 1e-13j], [1.0]), (100, 1000, 1e-14)):
        assert_array_equal(np.real_if_close(numpy.array(z), tol).asnumpy(), numpy.real_if_close(z, tol), strict=True)


@pytest.mark.parametrize("wrap", [list, numpy.array, np.array, lambda values: numpy.complex64(*values)])
@pytest.mark.parametrize("make", [np.array, np.asarray, lambda values, dtype: np.full(1, values, dtype)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_new_array_does_not_drop_imaginary_parts(wrap, make, dtype):
    with pytest.raises(TypeError, match=f"{dtype} from complex numbers"):
        make(wrap([2j]), dtype)
