"""A gradient is kept, or its loss is an error, unless the program asks for a constant."""

import copy
import io
import logging
import math
import pickle
import sys
import threading

import numpy
import pytest

from glueball import autograd, gluon, mpi, np, npx


def variable(values, dtype=None, grad_req="write"):
    x = np.array(values, dtype)
    x.attach_grad(grad_req)
    return x


REFUSED = {
    "float": float,
    "complex": complex,
    "math": math.exp,
    "fsum": lambda a: math.fsum([a, a]),
    "list": lambda a: numpy.mean([a, a]),
    "asarray": numpy.asarray,
    "array": lambda a: numpy.array([a[None], a[None]]),
    "scalar": numpy.float32,
    "host assignment": lambda a: numpy.zeros(2).__setitem__(slice(None), a),
    "pickle": pickle.dumps,
    "bytes": lambda a: a.tobytes(),
    "dlpack": numpy.from_dlpack,
    "own dlpack": np.from_dlpack,
    "allreduce": mpi.allreduce,
    "arange": lambda a: np.arange(a, 9),
    "eps": lambda a: npx.layer_norm(np.ones((1, 2)), np.ones(2), np.ones(2), eps=a),
}


@pytest.mark.parametrize("leave", REFUSED.values(), ids=REFUSED)
def test_other_ways_off_the_tape_raise_only_while_recording(leave):
    with autograd.record():
        a = variable(0.25) * 2
        with pytest.raises(TypeError, match=r"would lose the gradient.*detach"):
            leave(a)
        leave(a.detach())
        with autograd.pause():
            leave(a)
    leave(a)


def test_reading_printing_and_saving_work_while_recording(caplog):
    with autograd.record():
        a = variable(1.25) * 2
        assert [a.item(), a.asnumpy(), a.tolist()] == [2.5] * 3
        assert [f"{a:.1f}", str(a), "%.1f" % a, "%s%.1f" % ("", a)] == ["2.5"] * 4  # noqa: UP031
        logging.getLogger("user").warning("%.2f", a)
        assert (int(a), math.floor(a), round(a), bool(a), float(a > 0), float(a.astype("int32"))) == (
            2,
            2,
            2,
            True,
            1,
            2,
        )
        for save in (npx.save, np.save, np.savez, numpy.save, lambda file, x: np.savetxt(file, x[None])):
            save(file := io.BytesIO(), a)
            assert file.tell()
    assert caplog.messages == ["2.50"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: copy.deepcopy({"a": [a]})["a"][0]])
def test_copies_keep_the_gradient(duplicate):
    x = variable(3.0)
    with autograd.record():
        y = duplicate(x * x) + x
    y.backward()
    assert x.grad.item() == 7


class Halving(gluon.HybridBlock):
    def forward(self, y):
        y /= 2
        return y + 1


def hybridized_halving(y):
    block = Halving()
    block.hybridize(strict=True)
    block(y)


UNRECORDED = {
    "in place": lambda y: y.__itruediv__(4),
    "assignment": lambda y: y.__setitem__(..., y / 4),
    "view": lambda y: y[:1].__imul__(2),
    "mask": lambda y: y.__setitem__(y > 0, 0),
    "out": lambda y: np.multiply(y, 2, out=y),
    "hybridized": hybridized_halving,
}


@pytest.mark.parametrize("size", [2, 20_000])
@pytest.mark.parametrize("write", UNRECORDED.values(), ids=UNRECORDED)
def test_an_unrecorded_write_to_a_recorded_array_is_an_error_in_backward(write, size):
    x = variable(np.ones(size))
    with autograd.record():
        loss = x * 3
        part, earlier = loss[:1], loss + 1
    write(loss)
    for head in (loss, part):
        with pytest.raises(RuntimeError, match=r"changed by .*test_tape_exits.py.* not recorded"):
            head.backward()
    earlier.backward()
    assert x.grad.tolist() == [3] * size


def test_a_variable_that_was_written_while_recording_starts_afresh_only_if_all_of_it_is_written_again():
    x, w = variable([1, 2]), variable([5])
    with autograd.record():
        x[1:] = w
    x[:1] = 0
    with pytest.raises(RuntimeError, match="not recorded"):
        x.backward()
    x[...] = 3
    x.backward()
    assert (x.grad.tolist(), w.grad.tolist()) == ([1, 1], [0])


@pytest.mark.filterwarnings("ignore::glueball.gluon.HybridizeWarning")
@pytest.mark.parametrize("hybridized", [False, True])
def test_a_paused_write_in_forward_is_an_error_and_a_detached_one_passes_the_gradient(hybridized):
    class Rounding(gluon.HybridBlock):
        def forward(self, x, paused):
            y = x * 3
            with autograd.pause():
                (y if paused else y.detach())[...] = np.rint(y)
            return y * 2

    block, x = Rounding(), variable([0.4])
    block.hybridize(hybridized)
    with autograd.record():
        refused, through = block(x, True), block(x, False)
    with pytest.raises(RuntimeError, match="not recorded"):
        refused.backward()
    through.backward()
    assert (through.item(), x.grad.item()) == (2, 6)


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
@pytest.mark.parametrize(
    "function", [lambda x: x * 0.4, lambda x: x / 4, np.mean, np.sqrt, lambda x: x @ np.ones(2) / 3]
)
def test_a_gradient_that_integers_cannot_hold_is_an_error(function, dtype):
    x = variable([2, 3], dtype)
    with autograd.record():
        y = function(x)
    with pytest.raises(TypeError, match=f"does not fit an array of {dtype}"):
        y.backward()


def test_whole_gradients_reach_integers():
    x = variable([2, 3], "int32")
    with autograd.record():
        y, z = x * 2.0, x + 1
    y.backward()
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(TypeError, match=r"0\.5 does not fit"):
        z.backward([0.5, 1])


def assigned(t):
    whole = np.zeros(2, "int32")
    whole[:] = t
    return whole


@pytest.mark.filterwarnings("ignore::glueball.gluon.HybridizeWarning")
@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("cast", [lambda t: t.astype("int32"), lambda t: np.array(t, "uint8"), assigned])
def test_nothing_flows_through_a_cast_to_integers(cast, hybridized):
    t, block = variable([1.5, 2.25]), gluon.nn.HybridLambda(lambda t: t - cast(t))
    block.hybridize(hybridized)
    with autograd.record():
        y = block(t)
    y.backward()
    assert (y.tolist(), t.grad.tolist()) == ([0.5, 0.25], [1, 1])


@pytest.mark.parametrize("size", [3, 50_000])
def test_threads_add_all_their_gradients(size):
    x = variable(np.ones(size), grad_req="add")

    def work():
        for _ in range(100):
            with autograd.record():
                y = x * 1
            y.backward()

    threads, interval = [threading.Thread(target=work) for _ in range(4)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert x.grad.tolist() == [400] * size
