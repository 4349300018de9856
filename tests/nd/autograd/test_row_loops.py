"""A recorded or traced loop over rows is right, and its work grows linearly."""

import inspect

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import autograd, np
from glueball.backends.builder import Builder
from glueball.nd.core.operator import Operator
from glueball.pyx import kernels
from helpers import Counted, recorded, variable


def read_rows(x, out):
    return sum((row * row).sum() for row in x)


def read_columns_through_views(x, out):
    return sum((x.T[:, i] * x[1:][i - 1]).sum() for i in range(1, len(x)))


def fill_rows(x, out):
    for i in range(len(x)):
        out[i] = x[i] * x[i]
    return out


def fill_through_views(x, out):
    inner = out[1:]
    for i in range(len(inner)):
        inner[i] = x[i] + out[i] * 0.5
        out.T[:, i] += x[i]
    return out


def recur(x, out):
    for i in range(1, len(x)):
        out[i] = out[i - 1] * x[i] + x[i - 1]  # backward needs a row of the array that is being filled
    return out


def with_index_arrays(x, out):
    for i in range(len(x)):
        out[[i]] = x[[i, 0]].sum(0) * x[i]
    return out


LOOPS = [read_rows, read_columns_through_views, fill_rows, fill_through_views, recur, with_index_arrays]


def gradient(loop, host, hybridize):
    x = variable(host, "float64")
    result = recorded(Counted(lambda x: loop(x, np.zeros_like(x)), hybridize), x)
    result.backward()
    return result.asnumpy(), x.grad.asnumpy()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("loop", LOOPS)
def test_values_and_gradients(loop, hybridize):
    host, direction = numpy.random.default_rng(0).uniform(-1, 1, (2, 6, 3))
    result, derivative = gradient(loop, host, hybridize)
    above, at, below = (loop(host + h * direction, numpy.zeros_like(host)) for h in (1e-6, 0, -1e-6))
    assert_allclose(result, at, rtol=1e-12)
    assert_allclose((derivative * direction).sum(), (above - below).sum() / 2e-6, rtol=1e-7)


def elements_written(monkeypatch, loop, rows, hybridize):
    """By the operators that run imperatively, or by the kernels of the plans."""
    counts = []
    prepare, finish = Operator.prepare, Builder.finish

    def count_operator(op, inputs, attrs):
        call = prepare(op, inputs, attrs)
        if op.kind.name != "VIEW":
            counts.extend(x.size for x in call.outputs or inputs[1:2])
        return call

    def count_plan(builder, outputs):
        program = finish(builder, outputs)
        for step in builder.steps:
            if step.kernel in program.kernels:
                counts.extend(
                    x.size for x in (step.reads[:1] if isinstance(step.kernel, kernels.Indexed) else step.writes)
                )
        return program

    with monkeypatch.context() as patched:
        patched.setattr(*((Builder, "finish", count_plan) if hybridize else (Operator, "prepare", count_operator)))
        gradient(loop, numpy.ones((rows, 8)), hybridize)
    return sum(counts)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("loop", LOOPS)
def test_work_is_linear(loop, hybridize, monkeypatch):
    few, many = (elements_written(monkeypatch, loop, rows, hybridize) for rows in (20, 80))
    assert 3 * few < many < 4.5 * few


def test_a_kept_row_may_not_be_overwritten():
    x = variable(numpy.ones((3, 2)))
    with autograd.record():
        y = x * 1
        z = y[:, 0] * y[:, 0]
        y[:, 1] = 5
    z.backward(retain_graph=True)
    y[2] = 7
    y[0, 1] = 8
    with pytest.raises(RuntimeError, match=rf"overwritten by an assignment at .*:{line_of_this_call() - 2} "):
        z.backward()


def line_of_this_call():
    return inspect.currentframe().f_back.f_lineno
