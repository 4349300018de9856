import copy
import gc
import sys
import threading

import pytest

from glueball import autograd, np, npx


def variable(values, dtype=None, grad_req="write"):
    x = np.array(values, dtype)
    x.attach_grad(grad_req)
    return x


def recorded(function, *args):
    with autograd.record():
        return function(*args)


@pytest.mark.parametrize(("grad_req", "wanted"), [("write", [2, 4]), ("add", [4, 8])])
def test_grad_req(grad_req, wanted):
    x = variable([1, 2], grad_req=grad_req)
    gradient = x.grad
    assert gradient.tolist() == [0, 0]
    for _ in range(2):
        recorded(np.multiply, x, x).backward()
    assert x.grad is gradient
    assert gradient.tolist() == wanted


def test_grad_req_null_and_unknown():
    x = variable([1])
    x.attach_grad("null")
    assert x.grad is None
    with pytest.raises(RuntimeError, match="attach_grad"):
        recorded(np.exp, x).backward()
    with pytest.raises(ValueError, match="'sum'"):
        x.attach_grad("sum")


def test_retain_graph():
    x = variable([3], grad_req="add")
    y = recorded(np.square, x)
    z = recorded(np.negative, y)
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.tolist() == [12]
    for head in (y, z):
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            head.backward()


def test_head_gradients():
    x = variable([1, 2])
    y, z = recorded(lambda: (x * 2, x.sum()))
    autograd.backward([y, z, y], [np.array([1, 10]), None, [100, 0]], retain_graph=True)
    assert x.grad.tolist() == [203, 21]
    with pytest.raises(ValueError, match=r"shape \(2,\).*shape \(3,\)"):
        y.backward(np.ones(3))
    with pytest.raises(ValueError, match="2 heads but 1"):
        autograd.backward([y, z], [None])


def test_a_cotangent_may_be_a_gradient_that_is_overwritten():
    a, b = variable([1]), variable([1])
    a.grad[...], b.grad[...] = 2, 3
    autograd.backward([a, b], [b.grad, a.grad])
    assert (a.grad.item(), b.grad.item()) == (3, 2)


def test_gradients_share_no_memory():
    a, b, head = variable([1]), variable([1]), np.ones(1)
    recorded(np.add, a, b).backward(head)
    a.grad[...] = 5
    assert (b.grad.item(), head.item()) == (1, 1)


def test_backward_through_a_comparison_gives_zeros():
    x, unused = variable([1, -1]), variable([1])
    x.grad[...] = unused.grad[...] = 7
    recorded(lambda: (x > 0) * 2.0).backward()
    assert (x.grad.tolist(), unused.grad.tolist()) == ([0, 0], [7])


def test_a_mask_outlives_a_backward_pass():
    x = variable([1, -1])
    mask = recorded(np.greater, x, 0)
    for _ in range(2):
        recorded(np.multiply, x, mask).backward()
        assert x.grad.tolist() == [1, 0]


def test_integers_take_gradients_in_their_own_dtype():
    x = variable([2, 3], "int32")
    recorded(np.multiply, x, x).backward()
    assert (x.grad.dtype, x.grad.tolist()) == ("int32", [4, 6])


def test_an_assignment_to_integers_passes_their_gradient_on_and_a_cast_does_not():
    x, target = variable([1.5, 2.5]), np.zeros(2, "int32")
    with autograd.record():
        target[:] = x
        y = target * 3 + x.astype("int64")
    y.backward()
    assert (x.grad.dtype, x.grad.tolist()) == ("float32", [3, 3])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_cast_to_bool_is_a_comparison(dtype):
    x = variable([-3, 0, 2], dtype)
    with autograd.record():
        assigned = np.zeros(3, bool)
        assigned[:] = x
        y = x * x.astype(bool) + x * assigned
    y.backward()
    assert x.grad.tolist() == [2, 0, 2]


def test_a_shallow_copy_stays_on_the_tape():
    x = variable([1, 2])
    y = recorded(copy.copy, x)
    recorded(np.multiply, x, y).backward()
    assert x.grad.tolist() == [2, 4]
    assert not np.shares_memory(x, y)


def test_grad_takes_in_place_operators_but_cannot_be_replaced():
    x = variable([1, 2])
    recorded(np.square, x).backward()
    x.grad /= 2
    with pytest.raises(AttributeError, match="write into it"):
        x.grad = np.zeros(2)
    assert x.grad.tolist() == [1, 2]


def test_remainder():
    a, b = variable([7, -7]), variable([2, 2])
    recorded(np.mod, a, b).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([1, 1], [-3, 4])


def test_sigmoid_far_from_zero():
    x = variable([-200, 0, 200])
    recorded(npx.sigmoid, x).backward()
    assert x.grad.tolist() == [0, 0.25, 0]


def test_a_bias_gradient_over_a_million_rows():
    bias = variable([0, 0])
    recorded(lambda: (np.zeros((1_000_000, 2)) + bias) * 0.1).backward()
    assert bias.grad.tolist() == pytest.approx([100_000] * 2, rel=1e-6)


def test_arrays_without_axes_or_elements():
    scalar, empty = variable(2), variable([[], []])
    scalar.grad[...] = 7
    recorded(np.multiply, scalar, empty).backward()
    assert (scalar.grad.tolist(), empty.grad.shape) == (0, (2, 0))


def test_detach_pause_and_attach_grad_cut_the_tape():
    x = variable([3])
    with autograd.record():
        with autograd.pause():
            paused = x * 1
        cut = x * 1
        cut.attach_grad()
        y = x * paused * x.detach() * cut
    y.backward()
    assert (x.grad.item(), cut.grad.item()) == (27, 27)


@pytest.mark.parametrize(
    ("write", "what"),
    [
        (lambda x: x.__setitem__(0, 10), "an assignment"),
        (lambda x: x.detach()[::-1].__iadd__(7), r"\+="),
        (lambda x: np.add(x, 7, out=x), "out="),
        (lambda x: np.ones(1).copyto(x), "copyto"),
    ],
)
def test_overwriting_a_saved_value_is_an_error_that_names_the_write(write, what):
    x = variable([3])
    y = recorded(np.square, x)
    write(x)
    with pytest.raises(RuntimeError, match=rf"'x' of square .* by {what} at .*test_autograd.py:\d+"):
        y.backward()


def test_a_value_that_backward_does_not_read_may_be_overwritten():
    x = variable([3])
    y = recorded(np.multiply, x, np.array([2]))
    x[...] = y.detach()[...] = 10
    y.backward()
    assert x.grad.item() == 2


def test_scopes_nest_and_end_on_errors():
    def modes():
        return autograd.is_recording(), autograd.is_training()

    with autograd.record():
        for scope, wanted in [
            (autograd.pause(), (False, False)),
            (autograd.pause(train_mode=True), (False, True)),
            (autograd.predict_mode(), (True, False)),
            (autograd.record(train_mode=False), (True, False)),
        ]:
            with scope:
                assert modes() == wanted
            with pytest.raises(KeyError), scope:
                raise KeyError
            assert modes() == (True, True)
    with autograd.train_mode():
        assert modes() == (False, True)


def test_threads_record_separately():
    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.append(autograd.is_recording()))
        thread.start()
        thread.join()
    assert seen == [False]


@pytest.mark.parametrize("step", [np.negative, lambda y: y[::-1]], ids=["operators", "views"])
def test_a_long_chain_overflows_no_stack(step):
    x = variable([1, 2])
    with autograd.record():
        y = x
        for _ in range(100_000):
            y = step(y)
    y.backward(retain_graph=True)
    assert x.grad.tolist() == [1, 1]
    edge = x._edge
    held = sys.getrefcount(edge)
    del y
    assert sys.getrefcount(edge) == held - 1


@pytest.mark.parametrize("with_backward", [False, True])
def test_activations_are_freed_without_the_cycle_collector(with_backward):
    x = variable([1, 2])
    gc.disable()
    try:
        with autograd.record():
            y = np.exp(x)
            storage = y._storage
            z = y.copy()
            z[1:] *= y[1:]
            loss = np.tanh(z).sum()
        del y, z
        assert sys.getrefcount(storage) > 2
        if with_backward:
            loss.backward()
        else:
            del loss
        assert sys.getrefcount(storage) == 2
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: np.array([x[0], x[1]]) * x, [4, 6]),
        (lambda x: x * (x[1], 5), [3, 7]),
        (lambda x: np.sum([[x[0], 1], x * x]), [5, 6]),
        (lambda x: np.asarray([x, x], "float64"), [2, 2]),
    ],
)
def test_arrays_in_a_list_stay_on_the_tape(function, wanted):
    x = variable([2, 3])
    result = recorded(function, x)
    result.backward()
    assert x.grad.tolist() == wanted
    assert (result.tolist(), result.dtype) == (function(x).tolist(), function(x).dtype)
