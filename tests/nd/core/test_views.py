"""Writes reach every alias, in values and in gradients."""

import operator
import random

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np
from helpers import seeds
from programs import any_index, fitting, random_view

pytestmark = pytest.mark.usefixtures("device")


def variable(values):
    x = np.array(values, "float64")
    x.attach_grad()
    return x


class Ours:
    sin = staticmethod(np.sin)

    def result(self, x):
        return x

    def constant(self, x):
        return x.detach().copy()

    def paused(self, x):
        with autograd.pause():
            return x * 2


class Reference:
    """NumPy. What takes no gradient keeps the values of the first run, so finite differences pass it over too."""

    sin = staticmethod(numpy.sin)

    def __init__(self, first=None):
        self.constants = []
        self._earlier = None if first is None else iter(first.constants)

    def result(self, x):
        return numpy.array(x, order="C")

    def constant(self, x):
        self.constants.append(self.result(x if self._earlier is None else next(self._earlier)))
        return self.constants[-1].copy()

    def paused(self, x):
        return self.constant(x * 2)


def run(seed, library, inputs):
    rng = random.Random(seed)
    pool = [library.result(x * 1) if rng.random() < 0.7 else x for x in inputs]
    for _ in range(rng.randint(3, 16)):
        x = rng.choice(pool)
        key = any_index(rng, x.shape)
        match rng.randrange(14):
            case 0:
                x[key] = fitting(rng, pool, x[key].shape).copy()  # NumPy misses some overlaps of one axis
            case 1:
                x[key] += fitting(rng, pool, x[key].shape)
            case 2:
                x[key] = 0.5
            case 3:
                x *= library.sin(fitting(rng, pool, x.shape).copy())
            case 4:
                x -= fitting(rng, pool, x.shape)
            case 5:
                pool.append(library.result(library.sin(x + fitting(rng, pool, x.shape))))
            case 6:
                pool.append(rng.choice([library.constant, library.paused])(x))
            case 7:
                pool.append(library.result(x[key] * 2))
            case _:
                pool.append(random_view(rng, x))
    weights = numpy.random.default_rng(seed)
    return pool, sum((x * weights.uniform(-1, 1, x.shape)).sum() for x in pool)


def check_program(seed):
    rng = numpy.random.default_rng(seed)
    inputs = [rng.uniform(-1, 1, shape) for shape in [(3, 4), (2, 2, 3)]]
    first = Reference()
    expected, _ = run(seed, first, [x.copy() for x in inputs])
    plain, _ = run(seed, Ours(), [np.array(x, "float64") for x in inputs])
    variables = list(map(variable, inputs))
    with autograd.record():
        recorded, loss = run(seed, Ours(), variables)
    for actual, wanted in zip(plain + recorded, expected * 2, strict=True):
        assert_allclose(actual.asnumpy(), wanted, rtol=1e-11, atol=1e-11, err_msg=f"seed {seed}", strict=True)

    loss.backward()
    steps = [1e-6 * rng.normal(size=x.shape) for x in inputs]
    above, below = (
        run(seed, Reference(first), [x + sign * step for x, step in zip(inputs, steps, strict=True)])[1]
        for sign in (1, -1)
    )
    change = sum((x.grad.asnumpy() * step).sum() for x, step in zip(variables, steps, strict=True))
    assert_allclose(change, (above - below) / 2, rtol=1e-5, atol=1e-11, err_msg=f"seed {seed}")


def test_random_programs_agree_with_numpy_and_finite_differences():
    for seed in seeds(0, 1000, on_gpu=60):
        check_program(seed)


def test_overlapping_operands_are_read_before_they_are_written():
    x = np.arange(6)
    x[1:] += x[:-1]
    assert x.tolist() == [0, 1, 3, 5, 7, 9]
    y = np.arange(100_000)
    y[...] = y[::-1]
    assert_array_equal(y.asnumpy(), numpy.arange(100_000)[::-1])


def test_writes_through_a_column_a_transpose_and_a_detached_array_reach_the_base():
    x = np.zeros((2, 2))
    x[:, 0][...] = 1
    x.T[1, 0] = 2
    x.detach()[1, 1] = 3
    assert x.tolist() == [[1, 2], [1, 3]]


def test_reshape_copies_only_when_the_strides_need_it():
    x = np.zeros((2, 3))
    x.T.reshape(6)[...] = 1
    x.flatten()[...] = 1
    x.reshape(6)[0] = 2
    (x.T + 0).reshape(6)[...] = 1
    assert x.tolist() == [[2, 0, 0], [0, 0, 0]]


def test_a_broadcast_and_its_views_refuse_writes():
    x = np.broadcast_to(np.zeros(2), (3, 2))
    for view in (x, x[0], x.T, x.detach()):
        with pytest.raises(ValueError, match="broadcast"):
            view[...] = 1
        with pytest.raises(ValueError, match="broadcast"):
            view += 1


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "imatmul"]
)
def test_in_place_operators_keep_the_array(name):
    host, other = numpy.array([[5, 6], [7, 8]]), numpy.array([[1, 2], [3, 2]])
    x = np.array(host)
    view = x.T
    assert getattr(operator, name)(view, np.array(other)) is view
    getattr(operator, name)(host.T, other)
    assert_array_equal(x.asnumpy(), host, strict=True)


def test_in_place_operators_refuse_what_does_not_fit():
    x = np.ones((2, 2), "int32")
    with pytest.raises(TypeError, match=r"\+=: a result of float32"):
        x += 0.5
    with pytest.raises(ValueError, match=r"\*=: a result of shape \(3, 2, 2\)"):
        x *= np.ones((3, 1, 1), "int32")
    with pytest.raises(ValueError, match=r"@=: a result of shape \(2, 1\)"):
        x @= np.ones((2, 1), "int32")
    assert x.tolist() == [[1, 1], [1, 1]]


def test_an_in_place_product_of_two_parts_of_one_array_is_differentiable():
    x = variable([2, 3, 4])
    with autograd.record():
        y = x.copy()
        y[1:] *= y[:-1]
    y.backward()
    assert x.grad.tolist() == [4, 6, 3]


def test_a_write_puts_a_plain_array_and_its_earlier_views_on_the_tape():
    v, buffer = variable([1, 2]), np.zeros((2, 2), "float64")
    column = buffer[:, 1]
    with autograd.record():
        buffer[0] = v * 3
    column.backward()
    assert v.grad.tolist() == [0, 3]


def test_a_buffer_can_be_refilled_after_backward():
    x, buffer = variable([1, 2]), np.zeros(2, "float64")
    for factor in (2, 3):
        with autograd.record():
            buffer[:] = x * factor
        buffer.backward()
        assert x.grad.tolist() == [factor, factor]


def test_a_write_through_a_view_made_under_pause_is_recorded():
    x = variable([1, 2, 3])
    with autograd.record():
        y = x * 2
        with autograd.pause():
            view = y[1:]
        view[0] = 5
    y.backward()
    assert x.grad.tolist() == [2, 0, 2]


def test_a_list_of_arrays_passes_its_gradient_through_a_write():
    x = variable([2, 3])
    with autograd.record():
        y = np.zeros((2, 2), "float64")
        y[...] = [[x[1] * 2, 1], x]
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([[6, 1], [2, 3]], [1, 3])


def test_a_variable_is_plain_again_after_the_backward_pass_of_a_write():
    x = variable([1, 2])
    with autograd.record():
        x *= 3
        y = x + 1
    y.backward()
    assert x.grad.tolist() == [3, 3]
    with autograd.record():
        y = x * 2
    y.backward()
    assert x.grad.tolist() == [2, 2]
