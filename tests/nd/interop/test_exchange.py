"""Memory shared with NumPy and through DLPack, pickles, and arrays as text."""

import copy
import gc
import io
import pickle

import numpy
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import glueball as mx
from glueball import autograd, np, npx
from operator_table.entry import ALL

ROUND_TRIPS = {
    "direct": np.from_dlpack,
    "capsule": lambda x: npx.from_dlpack(x.to_dlpack_for_read()),
    "numpy": lambda x: np.from_dlpack(npx.from_dlpack(numpy.from_dlpack(x).__dlpack__(max_version=(1, 0)))),
}


@pytest.mark.parametrize("dtype", [*ALL, "complex64", "complex128"])
def test_dlpack_shares_both_ways(dtype):
    for shape in ((), (0, 2), (3, 4)):
        host = numpy.ones(shape, dtype).T
        x = npx.from_dlpack(host.__dlpack__())
        x[...] = 0
        assert_array_equal(host, numpy.zeros(shape, dtype).T, strict=True)
        back = numpy.from_dlpack(x)
        assert_array_equal(back, host, strict=True)
        assert numpy.shares_memory(back, host) == bool(host.size)


def test_capsules_outlive_their_source_and_open_once():
    x = np.arange(1000)
    reading, writing = npx.to_dlpack_for_read(x), npx.to_dlpack_for_write(x[1:])
    del x
    gc.collect()
    others = [np.zeros(1000) for _ in range(4)]
    tail = npx.from_dlpack(writing)
    tail += 1
    assert npx.from_dlpack(reading).tolist() == [0, *range(2, 1001)]
    assert not any(other.any() for other in others)
    with pytest.raises(ValueError, match="only once"):
        npx.from_dlpack(reading)
    with pytest.raises(TypeError, match="not list"):
        np.from_dlpack([1])


def test_reversed_and_read_only_exports():
    x = np.arange(3)
    assert (numpy.from_dlpack(x[::-1]).tolist(), numpy.from_dlpack(x[::-1]).strides) == ([2, 1, 0], (4,))
    with pytest.raises(BufferError, match="negative strides"):
        npx.to_dlpack_for_write(x[::-1])
    wide = np.broadcast_to(x, (2, 3))
    assert not numpy.from_dlpack(wide).flags.writeable
    assert not np.shares_memory(npx.from_dlpack(wide.to_dlpack_for_read()), x)
    with pytest.raises(ValueError, match="read-only"):
        wide.to_dlpack_for_write()
    with pytest.raises(BufferError, match="device"):
        x.__dlpack__(dl_device=(2, 0))


def test_read_only_and_self_overlapping_imports_cannot_be_written():
    for host in (numpy.frombuffer(bytes(16)), as_strided(numpy.arange(4.0), (3, 2), (8, 8))):
        x = np.from_dlpack(host)
        assert_array_equal(x, host)
        with pytest.raises(ValueError, match="read-only"):
            x += 1


def test_unaligned_and_swapped_memory_is_copied_or_refused():
    for host in (numpy.frombuffer(bytearray(range(9)), "int32", offset=1), numpy.arange(2, dtype=">i4")):
        assert np.from_dlpack(host).tolist() == npx.from_numpy(host, zero_copy=False).tolist() == host.tolist()
        with pytest.raises(BufferError, match="without a copy"):
            np.from_dlpack(host, copy=False)
        with pytest.raises(ValueError, match="zero_copy=False"):
            npx.from_numpy(host)


def test_from_dlpack_copies_on_request_and_for_another_device():
    host = numpy.arange(3.0)[::-1]
    assert np.shares_memory(np.from_dlpack(host), host)
    for x in (np.from_dlpack(host, copy=True), np.from_dlpack(host, device=mx.cpu(1))):
        assert (x.tolist(), np.may_share_memory(x, host)) == ([2, 1, 0], False)


def assert_known_as_aliases(x, tail):
    """`tail` shows `x[1:]`."""
    x[...] = np.arange(len(x))
    tail += x[:-1]
    assert x.tolist() == [0, *range(1, 2 * len(x) - 1, 2)]
    x.attach_grad()
    with autograd.record():
        y = x * x
    tail[0] = 10
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_memory_that_comes_back_is_known(way):
    x = np.zeros(20_000)
    assert_known_as_aliases(x, ROUND_TRIPS[way](x[1:]))


@pytest.mark.parametrize("bring", [np.from_dlpack, npx.from_numpy])
def test_two_imports_of_one_buffer_are_known(bring):
    host = numpy.zeros(20_000)
    tail = bring(host[1:])
    assert_known_as_aliases(bring(host), tail)


def test_capsules_that_overlap_in_part_are_copied():
    host = numpy.arange(4.0)
    first = npx.from_dlpack(host[:3].__dlpack__())
    with pytest.warns(UserWarning, match="import the whole buffer"):
        second = npx.from_dlpack(host[1:].__dlpack__())
    assert (second.tolist(), np.shares_memory(first, second)) == ([1, 2, 3], False)


def test_from_numpy():
    host = numpy.arange(6.0).reshape(3, 2)
    copied = npx.from_numpy(host.T, zero_copy=False)
    assert host.flags.writeable
    with pytest.raises(ValueError, match="C-contiguous"):
        npx.from_numpy(host.T)
    x, again = npx.from_numpy(host), npx.from_numpy(host)
    with pytest.raises(ValueError, match="read-only"):
        host[0] = 1
    x[2, 1], again[0, 0] = 100, 7
    assert (x.dtype, copied.dtype, host[2, 1], host[0, 0], copied[1, 2]) == ("float64", "float64", 100, 7, 5)
    assert numpy.shares_memory(host[:2], x[1:])
    assert not numpy.shares_memory(host[:, 0], x[:, 1])
    assert numpy.may_share_memory(host[:, 0], x[:, 1])
    assert not numpy.may_share_memory(host, x.to_device(mx.cpu_pinned(0)))


def test_a_graph_sees_outside_writes_and_a_trace_gives_up_on_exchange():
    host = numpy.ones(2, "float32")
    weight = np.from_dlpack(host)

    class Scale(mx.gluon.HybridBlock):
        def forward(self, x, exchange):
            return npx.from_dlpack((x * weight).to_dlpack_for_read()) + 0 if exchange else x * weight

    block = Scale()
    block.hybridize()
    block(np.ones(2), False)
    host[:] = 3
    assert block(np.ones(2), False).tolist() == [3, 3]
    with pytest.warns(UserWarning, match="shares memory with another library"):
        assert block(np.ones(2), True).tolist() == [3, 3]
    assert block(np.full(2, 2), True).tolist() == [6, 6]


def test_pickles_name_only_what_is_public():
    class PublicOnly(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.startswith("numpy") or (module, name) in {("glueball.np", "array"), ("glueball", "Device")}
            return super().find_class(module, name)

    x = np.arange(6, dtype="float64", device=mx.cpu(1)).reshape(2, 3).T
    for y in (PublicOnly(io.BytesIO(pickle.dumps(x))).load(), copy.deepcopy(x), copy.copy(x)):
        assert (y.tolist(), y.dtype, y.device, np.shares_memory(x, y)) == (x.tolist(), x.dtype, x.device, False)


def test_buffers_iterators_and_text():
    memory = bytearray(numpy.arange(3, dtype="float32").tobytes())
    np.frombuffer(memory, offset=4)[0] = 9
    assert np.frombuffer(bytes(memory), count=2).tolist() == [0, 9]
    squares = np.fromiter((i * i for i in range(9)), count=3)
    assert (squares.tolist(), squares.dtype) == ([0, 1, 4], "float32")
    assert np.fromiter([2**62 + 1], "int64").tolist() == [2**62 + 1]
    assert np.fromiter(np.arange(2)).tolist() == [0, 1]
    table = np.loadtxt(io.StringIO("a,b\n1,2\n3,4"), delimiter=",", skiprows=1)
    assert_array_equal(table.asnumpy(), numpy.float32([[1, 2], [3, 4]]), strict=True)
    gaps = np.genfromtxt(io.StringIO("1,\n3,4"), delimiter=",")
    assert_array_equal(gaps.asnumpy(), numpy.float32([[1, numpy.nan], [3, 4]]), strict=True)
    with pytest.raises(TypeError, match="names"):
        np.genfromtxt(io.StringIO("a b\n1 2"), names=True)


def test_printing_follows_numpy_s_options():
    x = np.array([np.pi, 1])
    assert (f"{x[0]:0.3g}", f"{x}") == ("3.14", str(x.asnumpy()))
    with pytest.raises(TypeError, match="0-d"):
        f"{x:30}"
    with np.printoptions(precision=2):
        assert (np.get_printoptions()["precision"], repr(x), str(x)) == (2, "array([3.14, 1.  ])", "[3.14 1.  ]")
    assert np.array_repr(x, precision=1) == "array([3.1, 1. ])"
    assert np.array_str(x, precision=1) == "[3.1 1. ]"
    assert np.array2string(x, precision=1, separator=";") == "[3.1;1. ]"
