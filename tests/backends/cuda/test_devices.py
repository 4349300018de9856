"""Arrays on a GPU, and what moves them there and back."""

import copy
import os
import pickle

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, np, npx
from glueball.backends.cuda import runtime, transfers
from helpers import Counted, falls_back, variable
from operator_table.checks import LAYOUTS, laid_out

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_values_survive_every_kind_of_move(shape, layout):
    values = numpy.random.default_rng(0).normal(size=shape)
    last = mx.gpu(npx.num_gpus() - 1)
    for route in ([mx.gpu(), last, mx.cpu()], [mx.cpu_pinned(), last, mx.cpu_pinned(), mx.gpu()]):
        x = laid_out(values, layout)
        for device in route:
            x = x.to_device(device).T.T
            assert x.device is device
        assert_array_equal(x.T.asnumpy(), values.T, strict=True)


def test_the_context_sets_the_default():
    with mx.gpu(0):
        x = np.ones(2)
    assert (x.device, (x + 1).device, np.zeros_like(x).device, np.ones(2).device) == (*[mx.gpu()] * 3, mx.cpu())
    assert repr(x) == "array([1., 1.], device=gpu(0))"
    assert [y.device for y in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x))] == [mx.gpu()] * 2


@pytest.mark.parametrize("mix", [np.add, np.matmul, lambda a, b: np.concatenate([a, b])])
def test_mixing_devices_names_both(mix):
    with pytest.raises(ValueError, match=r"gpu\(0\) and cpu\(0\)"):
        mix(np.ones(2, device=mx.gpu()), np.ones(2))


def test_an_index_is_taken_to_the_array():
    assert np.arange(3.0, device=mx.gpu())[np.array([2, 0], "int32")].tolist() == [2, 0]


def test_a_gpu_that_is_not_there():
    with pytest.raises(RuntimeError, match=rf"cannot use gpu\(99\): CUDA sees {npx.num_gpus()} GPUs"):
        np.ones(1, device=mx.gpu(99))


def test_memory_is_reported_and_can_run_out():
    free, total = npx.gpu_memory_info()
    assert 0 < free <= total
    with pytest.raises(MemoryError, match=r"cannot allocate .* on gpu\(0\)"):
        np.zeros(total, device=mx.gpu())


def test_gradients_cross_devices():
    x = variable([1.0, 2.0])
    with autograd.record():
        y = (x.to_device(mx.gpu()) ** 2).to_device(mx.cpu()) * x
    y.backward()
    assert (x.grad.tolist(), x.grad.device) == ([3, 12], mx.cpu())


def test_a_graph_across_processors_falls_back():
    block = Counted(lambda x: (x + 1).to_device(mx.gpu()) * 2)
    with falls_back(r"both cpu\(0\) and gpu\(0\)"):
        assert block(np.ones(2)).tolist() == [4, 4]


def test_one_block_has_a_graph_for_each_device():
    block = Counted(lambda x: x * 2 + np.ones(2, device=x.device))
    for device in [mx.cpu(), mx.gpu(), mx.gpu(npx.num_gpus() - 1)] * 2:
        y = block(np.ones(2, device=device))
        assert (y.tolist(), y.device) == ([3, 3], device)


def test_pinned_memory_is_not_touched_before_its_copy_ends():
    source = np.ones(1000, device=mx.cpu_pinned())
    moved = source.to_device(mx.gpu())
    source[:] = 5
    back = (moved + 1).to_device(mx.cpu_pinned())
    (moved + 2).to_device(mx.cpu_pinned())  # freed at once
    assert (float(back.sum()), float((back * source).max())) == (2000, 10)
    npx.waitall()


@pytest.mark.emulated
def test_only_a_copy_to_ordinary_memory_waits():
    np.ones(1, device=mx.gpu()).wait_to_read()
    memory.counts.clear()
    pinned = (np.ones(9).to_device(mx.gpu()) + np.arange(9.0, device=mx.gpu())).to_device(mx.cpu_pinned())
    assert memory.counts["waits"] == 0
    assert pinned.tolist() == list(range(1, 10))
    assert memory.counts["waits"] == 1


def test_subnormal_numbers_and_casts_follow_the_cpu():
    values = [1e-42, -1e-40, 3e9, -3e9, numpy.nan, numpy.inf, 300.7, -1.5]
    here, there = np.array(values), np.array(values, device=mx.gpu())
    assert (there * 2)[:4].asnumpy().tobytes() == (here * 2)[:4].asnumpy().tobytes()
    for dtype in ("int8", "uint8", "int32", "int64", "uint64", "float16"):
        assert_array_equal(there.astype(dtype).asnumpy(), here.astype(dtype).asnumpy(), strict=True)


@pytest.mark.parametrize("make", [np.array, np.asarray, np.transpose])
def test_a_list_of_arrays_is_joined_on_their_gpu(make):
    last = mx.gpu(npx.num_gpus() - 1)
    a, b = np.array([1, 2], device=last), np.array(4, device=last)
    memory.counts.clear()
    joined = make([a, [2, b]])
    assert (joined.device, memory.counts["to_host"]) == (last, 0)
    assert joined.tolist() == [[1, 2], [2, 4]]


def test_a_list_of_arrays_goes_where_it_is_told_and_keeps_its_precision():
    large = np.array(2**60 + 1, "int64", mx.gpu())
    joined = np.asarray([large, np.array(3, "int64")], device=mx.cpu())
    assert (joined.tolist(), joined.dtype, joined.device) == ([2**60 + 1, 3], "int64", mx.cpu())
    with pytest.raises(ValueError, match="inhomogeneous"):
        np.array([large, large[None]])


@pytest.mark.emulated
def test_uploads_cannot_pin_memory_without_limit(monkeypatch):
    monkeypatch.setattr(transfers, "_MOST_BYTES_IN_FLIGHT", 200_000)
    npx.waitall()
    memory.counts.clear()
    uploads = [np.array(numpy.full(20_000, value), "float32", mx.gpu()) for value in range(8)]
    assert memory.counts["waits"] == 5
    assert [x[-1].item() for x in uploads] == list(range(8))


@pytest.mark.emulated
def test_pinned_memory_can_run_out():
    with pytest.raises(MemoryError, match=r"cannot allocate .* on cpu_pinned"):
        np.empty(memory.CAPACITY, device=mx.cpu_pinned())


def test_a_forked_child_is_told_why_it_has_no_gpu(monkeypatch):
    x, pinned = np.ones(2, device=mx.gpu()), np.ones(2, device=mx.cpu_pinned())
    with monkeypatch.context() as child:
        child.setattr(os, "getpid", lambda: -1)
        child.setattr(runtime, "cupy", None)
        for use in (lambda: x + x, x.asnumpy, lambda: np.ones(1, device=mx.gpu())):
            with pytest.raises(RuntimeError, match=r"cannot use gpu\(0\): this process was forked"):
                use()
        npx.waitall()
        assert (npx.num_gpus(), (pinned + 1).tolist()) == (0, [2, 2])


def test_a_stream_for_each_thread_is_refused(monkeypatch):
    monkeypatch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
    with pytest.raises(RuntimeError, match="unset CUPY_CUDA_PER_THREAD_DEFAULT_STREAM"):
        np.ones(1, device=mx.gpu(99))
