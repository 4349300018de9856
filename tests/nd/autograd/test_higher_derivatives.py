"""`grad`, `grad_fn`, `Function` and `detect_anomaly`."""

import inspect
import math

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import autograd, np, npx
from helpers import Counted, falls_back, recorded, variable

both_modes = pytest.mark.parametrize("hybridize", [False, True])


def derivatives(function, x, count):
    with autograd.record():
        results = [function(x)]
        for _ in range(count):
            results.append(autograd.grad(results[-1], x, create_graph=True))
    return [result.tolist() for result in results]


@both_modes
def test_any_order(hybridize):
    assert derivatives(Counted(lambda x: x * x * x, hybridize), variable(2), 5) == [8, 12, 12, 6, 0, 0]
    cycle = [math.sin(1), math.cos(1), -math.sin(1), -math.cos(1)]
    assert_allclose(derivatives(Counted(np.sin, hybridize), variable(1, "float64"), 7), cycle * 2)


@both_modes
def test_pause_and_detach_hold_at_every_order(hybridize):
    def body(x):
        with autograd.pause():
            paused = x * x
        return x * x * x.detach() * paused

    assert derivatives(Counted(body, hybridize), variable(2), 3) == [32, 32, 16, 0]


@both_modes
def test_through_writes_and_selections(hybridize):
    def body(x):
        y = x * x
        y[0] = x[1] * x[1] * x[1]
        y[[2, 2]] = x[[0, 0]] * x[0]
        return (y * y)[x > 0].sum()  # x1 ** 6 + x1 ** 4 + x0 ** 4

    block = Counted(body, hybridize)
    for _ in range(2):
        assert derivatives(block, variable([1, 2, 3]), 3) == [81, [4, 224, 0], [12, 528, 0], [24, 1008, 0]]


@both_modes
def test_a_gradient_penalty(hybridize):
    x, w = variable([1, 2]), variable([3, 4])
    with autograd.record():
        derivative = autograd.grad(Counted(lambda x: (x * x * w).sum(), hybridize)(x), x, create_graph=True)
        penalty = (derivative * derivative).sum()  # 4 x^2 w^2
    assert w.grad.tolist() == [0, 0]
    penalty.backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([72, 256], [24, 128])


def test_grad_takes_lists_head_gradients_and_intermediates():
    x, unused = variable([1, 2]), variable(5)
    with autograd.record():
        square = x * x
        cube = square * x
    found = autograd.grad([cube, square], [x, square, unused, x], [np.array([1, 10]), None])
    assert [g.tolist() for g in found] == [[5, 124], [2, 21], 0, [5, 124]]
    found[0] += 1
    assert found[3].tolist() == [5, 124]


def test_grad_frees_only_the_way_that_it_went():
    x = variable(3)
    with autograd.record():
        square = x * x
        fourth = square * square
    assert autograd.grad(fourth, square).item() == 18
    with pytest.raises(RuntimeError, match="retain_graph"):
        autograd.grad(fourth, x)
    assert autograd.grad(square, x, retain_graph=True).item() == autograd.grad(square, x).item() == 6


def test_grad_needs_a_variable_on_the_tape():
    with pytest.raises(RuntimeError, match=r"variable 0.*attach_grad"):
        autograd.grad(recorded(np.exp, variable(1)), np.ones(2))


def test_mark_variables():
    x, gradient = np.array([3]), np.ones(1)
    autograd.mark_variables([x], [gradient], "add")
    recorded(np.square, x).backward()
    assert gradient.tolist() == [7]
    with pytest.raises(ValueError, match=r"shape \(1,\).*shape \(2,\)"):
        autograd.mark_variables(x, np.ones(2))


def test_modes_can_be_set():
    assert (autograd.set_recording(True), autograd.set_training(True)) == (False, False)
    assert (autograd.set_recording(False), autograd.set_training(False)) == (True, True)


@both_modes
def test_grad_fn(hybridize):
    def f(a, b, scale=1):
        return a * a * b * scale

    def body(a, b):
        return [
            autograd.grad_fn(f)(a, b, scale=2),
            *autograd.grad_fn(f, None)(a, b, sens=np.array([1, 10])),
            *autograd.grad_fn(f, (1,))(a, a),
            autograd.grad_fn(autograd.grad_fn(f))(a, b),
            autograd.grad_fn(lambda a, b: (a * 3, b, a * a))(a, b, sens=(b, b, None)),
        ]

    block = Counted(body, hybridize)
    wanted = [[12, 32], [6, 160], [1, 40], [1, 4], [6, 8], [11, 16]]
    assert [y.tolist() for y in block(np.array([1, 2]), np.array([3, 4]))] == wanted
    a, b = variable([1, 2]), variable([3, 4])
    recorded(block, a, b)[0].backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([12, 16], [4, 8])


class RoundThrough(autograd.Function):
    def forward(self, x):
        return np.rint(x)

    def backward(self, dy):
        return dy


class Exp(autograd.Function):
    def forward(self, x):
        y = np.exp(x)
        self.save_for_backward(y)
        return y

    def backward(self, dy):
        return dy * self.saved_tensors[0]


class SumAndProduct(autograd.Function):
    def forward(self, a, scale, b):
        self.operands, self.scale = {"a": a, "b": b}, scale
        return a + b, a * b * scale

    def backward(self, dsum, dproduct):
        return [dsum + dproduct * self.operands[other] * self.scale for other in "ba"]


class Reversal(autograd.Function):
    def forward(self, x):
        return x

    def backward(self, dy):
        return -dy


class InNumPy(autograd.Function):
    def forward(self, x):
        self.x = x
        return x * x

    def backward(self, dy):
        return np.array(dy.asnumpy() * 2 * self.x.asnumpy())


@both_modes
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (lambda x: RoundThrough()(x + 0.25) * 2, [4, 2, 0]),
        (lambda x: Reversal()(x) * x, [4, 0, -2]),
        (lambda x: Exp()(x - 2) * 3, [3, 3, 3]),
        (lambda x: SumAndProduct()(x, 3, x)[1], [12, 12, 6]),
        (lambda x: sum(SumAndProduct()(x, 1, np.array(5))), [17, 6, 0]),
    ],
)
def test_functions(body, wanted, hybridize):
    block = Counted(body, hybridize)
    for _ in range(2):
        x = variable(2)
        recorded(block, x).backward()
        assert x.grad.item() == wanted[1]
        assert derivatives(block, x, 2) == wanted
    assert block.runs == (1 if hybridize else 4)


def test_an_instance_serves_many_calls():
    exp, x = Exp(), variable(0, "float64")
    recorded(lambda: exp(exp(x))).backward()
    assert x.grad.item() == pytest.approx(math.e)


def test_a_backward_that_reads_values_falls_back():
    x = variable([3])
    with falls_back("in its backward pass Python reads"):
        recorded(Counted(lambda x: InNumPy()(x)), x).backward()
    assert x.grad.tolist() == [6]


class KeepsAnIntermediate(autograd.Function):
    def forward(self, x):
        self.derivative = 2 * x
        return x * x

    def backward(self, dy):
        return dy * self.derivative


@pytest.mark.parametrize("function", [InNumPy, KeepsAnIntermediate])
def test_a_second_derivative_that_was_not_recorded_is_an_error(function):
    assert derivatives(function(), variable(3), 1) == [9, 6]
    with pytest.raises(NotImplementedError, match=f"{function.__name__} has no second derivative"):
        derivatives(function(), variable(3), 2)


def test_a_function_s_saved_value_may_not_be_overwritten():
    x = variable([1])
    y = recorded(SumAndProduct(), x, 1, x)[1]
    x += 1
    with pytest.raises(RuntimeError, match="a value that SumAndProduct kept"):
        y.backward()


@pytest.mark.parametrize(("result", "message"), [(lambda dy: (dy, dy), "returned 2"), (np.sum, r"has shape \(\) on")])
def test_a_function_s_gradients_must_fit(result, message):
    class Faulty(RoundThrough):
        def backward(self, dy):
            return result(dy)

    with pytest.raises(ValueError, match=f"Faulty.backward.*{message}"):
        recorded(Faulty(), variable([1, 2])).backward()


@both_modes
def test_an_anomaly_is_named_with_its_line(hybridize):
    line = inspect.currentframe().f_lineno + 1
    block = Counted(lambda x: np.where(x > 0, np.log(x), np.sqrt(x * x)) * 2, hybridize)
    block(np.array([-1]))
    with autograd.detect_anomaly():
        with pytest.raises(RuntimeError, match=rf"log made a NaN.*{__file__}:{line}"):
            block(np.array([-1]))
        y = recorded(block, variable([0]))
        with pytest.raises(RuntimeError, match=rf"gradient of multiply made a NaN.*{__file__}:{line}"):
            y.backward()


def test_a_nan_that_was_given_is_no_anomaly():
    with autograd.detect_anomaly():
        x = np.array([numpy.nan, 1])
        x[1] = npx.sigmoid(x[0])
        assert np.isnan(x + 1).tolist() == [True, True]
        y = np.zeros(1)
        with pytest.raises(RuntimeError, match="divide made a NaN"):
            y /= 0
