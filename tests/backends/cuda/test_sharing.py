"""Memory on a GPU that is shared with CuPy, and what NumPy, files and pickles do with it."""

import gc
import io
import operator
from types import SimpleNamespace

import numpy
import pytest
from numpy.testing import assert_array_equal

import glueball as mx
from emulated_gpu import exchange, memory
from glueball import array_api as xp
from glueball import autograd, np, npx
from glueball.backends.cuda import runtime
from helpers import Counted, falls_back
from operator_table.entry import ALL

pytestmark = pytest.mark.gpu

READ_ONLY, IS_COPIED = 1, 2
SHARING_IMPORTS = {
    "dlpack": np.from_dlpack,
    "capsule": lambda theirs: np.from_dlpack(theirs.__dlpack__()),
    "interface": xp.asarray,
}


def on_gpu(values):
    return np.asarray(values, device=mx.gpu())


def in_cupy(values):
    """On memory that Glueball has never seen."""
    return runtime.cupy().from_dlpack(on_gpu(values)).astype(values.dtype)


def described(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes, array=array)


def header(x, **options):
    """Of a versioned capsule: its device and flags."""
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    contents = exchange.contents_of(capsule)
    return contents.tensor.device_type, contents.tensor.device_id, contents.flags


@pytest.mark.parametrize("dtype", [*ALL, "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_both_ways_share_memory(dtype, shape):
    x = on_gpu(numpy.zeros(shape, dtype)).T
    runtime.cupy().from_dlpack(x)[...] = 1
    assert_array_equal(x.T.asnumpy(), numpy.ones(shape, dtype), strict=True)
    for bring in SHARING_IMPORTS.values():
        theirs = in_cupy(numpy.zeros(shape, dtype))
        y = bring(theirs)
        theirs[...] = 1
        assert y.device is mx.gpu()
        assert_array_equal(y.asnumpy(), numpy.ones(shape, dtype), strict=True)


@pytest.mark.parametrize("way", SHARING_IMPORTS)
def test_an_import_keeps_its_strides_and_outlives_its_source(way):
    values = numpy.arange(24, dtype="float32").reshape(4, 6)
    x = SHARING_IMPORTS[way](in_cupy(values)[::-1, 1::2])
    gc.collect()
    others = [on_gpu(-values) for _ in range(4)]
    assert (x.strides, x.tolist(), len(others)) == ((-24, 8), values[::-1, 1::2].tolist(), 4)


@pytest.mark.emulated
def test_memory_is_freed_with_its_last_user_and_after_our_kernels():
    gc.collect()
    before = memory.used_bytes(0)
    x = np.from_dlpack(in_cupy(numpy.ones(1000)))
    theirs = runtime.cupy().from_dlpack(x[1:])
    del x
    assert theirs.get().sum() == 999
    memory.counts.clear()
    del theirs
    assert (memory.used_bytes(0), memory.counts["waits"]) == (before, 1)


def two_imports(bring):
    theirs = in_cupy(numpy.zeros(600, "float32"))
    tail = bring(theirs[1:])
    return bring(theirs), tail


def round_trip(way):
    x = on_gpu(numpy.zeros(600, "float32"))
    return x, way(x[1:])


@pytest.mark.parametrize(
    "make",
    [
        lambda: two_imports(np.from_dlpack),
        lambda: two_imports(xp.asarray),
        lambda: round_trip(np.from_dlpack),
        lambda: round_trip(lambda x: np.from_dlpack(x.to_dlpack_for_read())),
        lambda: round_trip(lambda x: np.from_dlpack(runtime.cupy().from_dlpack(x))),
        lambda: round_trip(lambda x: xp.asarray(described(x))),
    ],
)
def test_aliases_are_known(make):
    x, tail = make()
    x[...] = np.arange(600, device=x.device)
    tail += x[:-1]
    assert x.tolist() == [0, *range(1, 1199, 2)]
    x.attach_grad()
    with autograd.record():
        y = x * x
    tail[0] = 10
    with pytest.raises(RuntimeError, match="overwritten"):
        y.backward()


def test_capsules_that_overlap_in_part_are_copied():
    theirs = in_cupy(numpy.arange(4, dtype="float32"))
    first = np.from_dlpack(theirs[:3].__dlpack__())
    with pytest.warns(UserWarning, match="import the whole buffer"):
        second = np.from_dlpack(theirs[1:].__dlpack__())
    assert (second.tolist(), second.device, np.shares_memory(first, second)) == ([1, 2, 3], mx.gpu(), False)


def test_reversed_and_read_only_exports():
    x = np.arange(3, device=mx.gpu())
    wide = np.broadcast_to(x, (2, 3))
    assert [header(y) for y in (x, x[::-1], wide)] == [(2, 0, 0), (2, 0, IS_COPIED), (2, 0, READ_ONLY)]
    assert header(x, copy=True) == (2, 0, IS_COPIED)
    assert runtime.cupy().from_dlpack(x[::-1]).get().tolist() == [2, 1, 0]
    assert not np.shares_memory(np.from_dlpack(wide.to_dlpack_for_read()), x)
    assert not np.from_dlpack(wide.__dlpack__(max_version=(1, 0))).flags.writeable
    for export in (npx.to_dlpack_for_write, operator.attrgetter("__cuda_array_interface__")):
        with pytest.raises(BufferError, match="negative strides"):
            export(x[::-1])


def test_copies_on_request_and_for_another_device():
    last = mx.gpu(npx.num_gpus() - 1)
    x = np.arange(3, device=last)
    assert (x.__dlpack_device__(), header(x)) == ((2, last.device_id), (2, last.device_id, 0))
    assert header(x, dl_device=(1, 0)) == (1, 0, IS_COPIED)
    assert numpy.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    for source in (x, runtime.cupy().from_dlpack(x)):
        for options in ({"copy": True}, {"device": mx.cpu()}):
            y = np.from_dlpack(source, **options)
            assert (y.tolist(), y.device, np.shares_memory(x, y)) == ([0, 1, 2], options.get("device", last), False)
    assert np.from_dlpack(numpy.ones(1), device=last).device is last
    for refused in (
        lambda: x.__dlpack__(dl_device=(1, 0), copy=False),
        lambda: x.__dlpack__(dl_device=(2, 99)),
        lambda: np.from_dlpack(x, device=mx.cpu(), copy=False),
    ):
        with pytest.raises(BufferError):
            refused()


def test_a_capsule_that_cannot_be_opened_is_left_as_it_was():
    capsule = on_gpu(numpy.ones(2)).__dlpack__(max_version=(1, 0))
    contents = exchange.contents_of(capsule)
    contents.tensor.lanes = 4
    with pytest.raises((BufferError, RuntimeError), match="lanes"):
        np.from_dlpack(capsule)
    assert contents.tensor.device_type == 2
    contents.major = 2
    with pytest.raises(BufferError, match=r"DLPack 2\.0"):
        np.from_dlpack(capsule)


def test_managed_memory_is_on_the_gpu_that_holds_it():
    x = np.ones(2, device=mx.gpu(npx.num_gpus() - 1))
    capsule = x.__dlpack__(max_version=(1, 0))
    tensor = exchange.contents_of(capsule).tensor
    tensor.device_type, tensor.device_id = 13, 0
    assert np.from_dlpack(capsule, copy=True).device is x.device


def test_pinned_memory_is_exported_once_its_copy_has_ended():
    x = np.arange(3, device=mx.gpu()).to_device(mx.cpu_pinned())
    assert numpy.from_dlpack(x).tolist() == [0, 1, 2]
    assert (x.__dlpack_device__(), header(x), header(x, dl_device=(3, 0))) == ((3, 0), (1, 0, 0), (3, 0, 0))
    assert np.from_dlpack(x.__dlpack__(dl_device=(3, 0))).device is mx.cpu_pinned()


@pytest.mark.emulated
def test_streams_wait_for_each_other_and_python_for_none():
    x, theirs = np.ones(2, device=mx.gpu(1)), in_cupy(numpy.ones(2))
    kept = np.from_dlpack(theirs)

    def orderings(action):
        exchange.orderings.clear()
        memory.counts.clear()
        action()
        assert memory.counts["waits"] == 0
        return exchange.orderings

    first, second = (runtime.gpu_of(mx.gpu(number)).stream.ptr for number in range(2))
    for stream, expected in [(None, []), (1, []), (-1, []), (2, [(1, second, 2)]), (77, [(1, second, 77)])]:
        assert orderings(lambda stream=stream: x.__dlpack__(stream=stream)) == expected
    assert orderings(lambda: xp.asarray(described(kept, stream=77))) == [(0, 77, first)]
    assert orderings(x.to_dlpack_for_read) == []
    for stream in (-2, "default"):
        with pytest.raises(ValueError, match="stream must be"):
            x.__dlpack__(stream=stream)


def test_the_cuda_array_interface():
    x = np.zeros((3, 4), "int16", device=mx.gpu())
    whole, part = x.__cuda_array_interface__, x[1:, ::2].__cuda_array_interface__
    address = runtime.cupy().from_dlpack(x).data.ptr
    common = {"typestr": "<i2", "stream": 1, "version": 3}
    assert whole == {"shape": (3, 4), "data": (address, False), "strides": None, **common}
    assert part == {"shape": (2, 2), "data": (address + 8, False), "strides": (8, 4), **common}
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    assert np.broadcast_to(x, (2, 3, 4)).__cuda_array_interface__["data"] == (address, True)
    assert not xp.asarray(described(x, data=(address, True))).flags.writeable
    assert not any(hasattr(x.to_device(host), "__cuda_array_interface__") for host in (mx.cpu(), mx.cpu_pinned()))


def test_array_and_asarray_copy_on_the_gpu_with_the_dtypes_of_the_host():
    theirs = in_cupy(numpy.arange(3.0))[::-1]
    copies = [np.array(theirs), np.asarray(theirs), np.array(theirs, "int8"), xp.asarray(theirs, copy=True)]
    copies += [xp.asarray(theirs, dtype="float32"), np.add(theirs, on_gpu(numpy.zeros(3)))]
    theirs[...] = 9
    assert [x.dtype for x in copies] == ["float32", "float64", "int8", "float64", "float32", "float64"]
    assert [(x.device, x.tolist()) for x in copies] == [(mx.gpu(), [2, 1, 0])] * 6
    assert np.array(theirs, device=mx.cpu()).device is np.asarray(theirs, ctx=mx.cpu()).device is mx.cpu()
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(theirs, copy=False)


@pytest.mark.parametrize(("dtype", "offset"), [("int32", 1), ("complex64", 4)])
def test_unaligned_memory_is_copied_or_refused(dtype, offset):
    data = numpy.arange(24, dtype="uint8")
    theirs = in_cupy(data)
    odd = described(theirs[offset:], typestr=numpy.dtype(dtype).str, shape=(2,))
    assert_array_equal(xp.asarray(odd).asnumpy(), numpy.frombuffer(data, dtype, 2, offset), strict=True)
    with pytest.raises(ValueError, match="not aligned"):
        xp.asarray(odd, copy=False)


def test_an_interface_that_cannot_be_followed_is_refused():
    theirs, host = in_cupy(numpy.ones(2)), numpy.ones(2)
    for changes, error, message in [
        ({"mask": theirs}, TypeError, "masked"),
        ({"typestr": ">f8"}, TypeError, "order"),
        ({"typestr": "|O"}, TypeError, "object"),
        ({"data": (host.ctypes.data, False)}, ValueError, "which is on none"),
    ]:
        with pytest.raises(error, match=message):
            np.array(described(theirs, **changes))


def test_a_graph_sees_outside_writes_and_a_trace_gives_up_on_exchange(gpu):
    theirs = in_cupy(numpy.ones(2, "float32"))
    weight = np.from_dlpack(theirs)
    block, importing = Counted(lambda x: x * weight), Counted(lambda x: x * np.array(theirs))
    block(np.ones(2))
    with falls_back("shares memory with another library"):
        importing(np.ones(2))
    theirs[...] = 3
    assert block(np.ones(2)).tolist() == importing(np.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: numpy.add.reduceat(x, [0]),
        numpy.subtract.reduce,
        lambda x: numpy.maximum.at(x, [0], 5),
        numpy.lib.scimath.sqrt,
        lambda x: operator.iadd(numpy.ones(2), x),
        lambda x: numpy.concatenate([numpy.ma.ones(2), x]),
    ],
)
def test_numpy_does_not_compute_on_the_host(call):
    with pytest.raises(TypeError, match=r"an array is on gpu\(0\).*asnumpy"):
        call(np.ones(2, device=mx.gpu()))


@pytest.mark.emulated
def test_numpy_s_functions_stay_on_the_gpu():
    x, host = np.ones(100, device=mx.gpu()), numpy.ones(100, "float32")
    memory.counts.clear()
    assert {y.device for y in (numpy.exp(x), host * x, numpy.concatenate([host, x]), numpy.sum(x))} == {mx.gpu()}
    assert numpy.array_equal(x, host) is numpy.array_equiv(x, 1) is numpy.allclose(host, x) is True
    assert numpy.array_equal(x, 2 * host) is numpy.array_equal(x, host[1:]) is False
    assert memory.counts["to_host"] <= 5


def test_text_files_and_numpy_s_assertions(tmp_path):
    x, file = np.arange(4, dtype="int32", device=mx.gpu()).reshape(2, 2).T, io.BytesIO()
    assert (str(x[0]), f"{x[1, 1]:02d}", numpy.array2string(x[1])) == ("[0 2] @gpu(0)", "03", "[1 3]")
    numpy.save(file, x)
    npx.savez(tmp_path / "x.npz", x=x)
    for source, pick in ((io.BytesIO(file.getvalue()), lambda y: y), (tmp_path / "x.npz", operator.itemgetter("x"))):
        y = pick(npx.load(source, device=mx.gpu()))
        assert (y.tolist(), y.dtype, y.device) == ([[0, 2], [1, 3]], "int32", mx.gpu())
    for name in ("allclose", "array_equal", "equal", "almost_equal", "array_almost_equal"):
        check = getattr(numpy.testing, f"assert_{name}")
        check(x, x.asnumpy())
        with pytest.raises(AssertionError):
            check(x.asnumpy(), x + 1)


def test_the_array_api_lists_every_gpu():
    gpus = [mx.gpu(number) for number in range(npx.num_gpus())]
    assert list(xp.__array_namespace_info__().devices()) == [mx.cpu(), mx.cpu_pinned(), *gpus]
    assert np.ones(1, device=gpus[-1]).__array_namespace__() is xp


def test_cupys_current_stream_is_neither_used_nor_changed():
    cuda = runtime.cupy().cuda
    x, theirs = np.ones((3, 3), device=mx.gpu()), cuda.Stream(non_blocking=True).use()
    try:
        y = np.linalg.inv(x @ x + np.identity(3, device=mx.gpu()))[np.array([0], "int64")]
        assert y.__cuda_array_interface__["stream"] == 1
        assert y.tolist()[0] == pytest.approx([0.7, -0.3, -0.3])
        assert cuda.get_current_stream() is theirs
    finally:
        cuda.Stream.null.use()
