"""`autograd.grad` for a block's result counts the uses inside the block, and `.grad` is the array that it was."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np
from helpers import Counted, variable


def hidden(x):
    h = x * 2
    return h, np.sin(h) * x


def view_of_hidden(x):
    part = (x * 2)[1:]
    return part, part[::2], part, np.sin(part)


def view_of_input(x):
    part = x[1:]
    return part, np.sin(part)


def written_input(x):
    x *= x.copy()
    return x, np.sin(x)


def chain(x):
    first = np.exp(x)
    second = first * first
    return first, second, np.cos(second) + first


@pytest.mark.parametrize("function", [hidden, view_of_hidden, view_of_input, written_input, chain])
@pytest.mark.parametrize("order", [1, 2])
def test_gradient_for_each_result(function, order):
    found = []
    for hybridize in (False, True):
        block = Counted(function, hybridize)
        for _ in range(2):
            x = variable([0.1, 0.2, 0.3, 0.4], "float64")
            with autograd.record():
                results = block(x * 1)
                loss = sum((y**2).sum() * weight for weight, y in enumerate(results, 1))
                if order == 2:
                    loss = sum((g**2).sum() for g in autograd.grad(loss, results, create_graph=True))
            found.append([g.asnumpy() for g in autograd.grad(loss, [x, *results])])
    assert block.runs == 1
    for gradients in found[1:]:
        for actual, wanted in zip(gradients, found[0], strict=True):
            assert_allclose(actual, wanted, rtol=1e-12)


def test_inner_use_has_its_analytic_value():
    x = variable([0.5, 1.0])
    with autograd.record():
        h, y = Counted(hidden)(x)
    assert_allclose(autograd.grad(y, h), numpy.cos([1.0, 2.0]) * [0.5, 1.0], rtol=1e-6)


def test_freed_call_is_an_error_only_if_it_is_needed():
    with autograd.record():
        h, y = Counted(hidden)(variable([0.5, 1.0]))
        z = h * 3
    y.backward()
    assert_array_equal(autograd.grad(z, h), [3, 3])
    with pytest.raises(RuntimeError, match="freed by an earlier backward"):
        autograd.grad(y, h)


@pytest.mark.parametrize("hold", [lambda g: g, lambda g: g[1:], lambda g: g.detach(), numpy.asarray])
def test_backward_writes_into_a_large_gradient_that_is_held(hold):
    block, x = Counted(lambda x: x * x), variable(numpy.ones(10_000))
    for value in (2, 3, 4):
        held = hold(x.grad) if value == 4 else None
        x[...] = value
        with autograd.record():
            y = block(x)
        y.backward()
        assert_array_equal(x.grad, 2 * value)
    assert_array_equal(held, 8)


def test_equal_gradients_do_not_share_memory():
    block, a, b = Counted(lambda a, b: (a + b) * 2), variable(numpy.ones(10_000)), variable(numpy.ones(10_000))
    with autograd.record():
        y = block(a, b) + Counted(lambda a: a * 0)(a * 1)
    y.backward()
    a.grad[...] = 0
    assert_array_equal(b.grad, 2)


@pytest.mark.filterwarnings("ignore::glueball.gluon.HybridizeWarning")
@pytest.mark.parametrize("reads_a_value", [False, True])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:], lambda x: x.reshape(2, 2).T[0]])
def test_gradient_for_a_written_argument_and_its_base(part, reads_a_value):
    def body(x):
        x *= 3
        y = np.sin(x)
        if reads_a_value:
            y.asnumpy()
        return y * x

    found = []
    for hybridize in (False, True):
        block = Counted(body, hybridize)
        for _ in range(2):
            x = variable([0.1, 0.2, 0.3, 0.4], "float64")
            with autograd.record():
                base = x * 1
                given = part(base)
                loss = block(given).sum() + (base**2).sum()
            found.append([autograd.grad(loss, each, retain_graph=True).asnumpy() for each in (x, base, given)])
    for gradients in found[1:]:
        for actual, wanted in zip(gradients, found[0], strict=True):
            assert_allclose(actual, wanted, rtol=1e-12)
