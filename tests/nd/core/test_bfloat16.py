"""bfloat16 as a dtype, and the conversions of both 16-bit floats. The operator table covers the arithmetic."""

import copy
import io
import math
import pickle
import subprocess
import sys
from fractions import Fraction

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import array_api, autograd, gluon, np, npx
from glueball.gluon import nn

EVERY_PATTERN = numpy.arange(2**16, dtype="uint16")
EVERY_VALUE = (EVERY_PATTERN.astype("uint32") << 16).view("float32")
LARGEST = float(EVERY_VALUE[0x7F7F])


def every_bfloat16():
    return np.asarray(EVERY_PATTERN.view(np.bfloat16))


def widened(x):
    """By its bits alone, so that no conversion is its own reference."""
    assert x.dtype == "bfloat16"
    return (x.asnumpy().view("uint16").astype("uint32") << 16).view("float32")


def nearest(number):
    """In exact arithmetic. Python rounds a tie to even."""
    step = Fraction(2) ** max(math.frexp(number)[1] - 8, -133)
    rounded = round(Fraction(number) / step) * step
    return float(rounded) if abs(rounded) <= LARGEST else math.copysign(math.inf, number)


def around_ties(dtype):
    """Each of many ties, and its two neighbours in `dtype`."""
    patterns = numpy.array([0, 1, 0x7F, 0x7F7E, 0x7F7F, *range(3, 0x7F7F, 97)], "uint32")
    ties = (patterns << 16 | 0x8000).view("float32").astype(float)
    if dtype.startswith("float"):
        ties = numpy.concatenate([ties, -ties]).astype(dtype)
        return numpy.concatenate([ties, numpy.nextafter(ties, 0), numpy.nextafter(ties, ties + ties.clip(-1e30, 1e30))])
    limits = numpy.iinfo(dtype)
    whole = [sign * int(tie) + off for tie in ties[ties > 256] for sign in (1, -1) for off in (-1, 0, 1)]
    return numpy.array([limits.min, limits.max, *(x for x in whole if limits.min <= x <= limits.max)], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int32", "uint32", "int64", "uint64"])
def test_a_conversion_rounds_once_to_nearest_even(dtype, device):
    values = around_ties(dtype)
    expected = list(map(nearest, values.tolist()))
    assert_array_equal(widened(np.asarray(values).astype("bfloat16")), expected)
    assert_array_equal(widened(np.array(values, "bfloat16")), expected)


@pytest.mark.parametrize("number", [1 + 2**-8 + 2**-40, 2**60 + 2**52 + 1, -(2**60) - 2**52 - 1, 1e300])
def test_a_python_number_is_rounded_once(number):
    sign = np.array([math.copysign(1, number)], "bfloat16")
    for result in (np.copysign(number, sign), np.full(1, number, "bfloat16"), np.array([number], "bfloat16")):
        assert widened(result) == [nearest(number)]


def test_every_value_survives_and_every_nan_stays_one(instruction_set):
    wide = every_bfloat16().astype("float32")
    assert wide.tobytes() == EVERY_VALUE.tobytes()
    assert_array_equal(widened(wide.astype("bfloat16")), EVERY_VALUE)
    nans = numpy.array([0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF], "uint32").view("float32")
    for source in ("float32", "float64", "complex64"):
        assert numpy.isnan(widened(np.asarray(nans).astype(source).astype("bfloat16"))).all()


@pytest.mark.parametrize("count", [2**16, 1, 7, 8, 21])
def test_float16_converts_as_in_numpy(count, instruction_set):
    halves = numpy.random.default_rng(0).permutation(EVERY_PATTERN)[:count].view("float16")
    assert_array_equal(np.asarray(halves).astype("float32").asnumpy(), halves.astype("float32"), strict=True)
    with numpy.errstate(all="ignore"):
        ties = (halves.astype("float32") + numpy.nextafter(halves, numpy.float16("inf")).astype("float32")) / 2
        for values in (ties, numpy.nextafter(ties, 0), numpy.nextafter(ties, 2 * ties), ties * 3):
            assert_array_equal(np.asarray(values).astype("float16").asnumpy(), values.astype("float16"), strict=True)


def test_the_neighbours_of_every_value(device):
    ordered = numpy.unique(EVERY_VALUE[~numpy.isnan(EVERY_VALUE)])
    x = np.array(ordered, "bfloat16")
    assert_array_equal(widened(np.nextafter(x, np.inf)), [*ordered[1:], numpy.inf])
    assert_array_equal(widened(np.nextafter(x, -np.inf)), [-numpy.inf, *ordered[:-1]])
    assert_array_equal(widened(np.nextafter(x, x)), ordered)
    assert_array_equal(widened(np.spacing(x[x >= 0])), [*numpy.diff(ordered[ordered >= 0]), numpy.nan])
    assert_array_equal(widened(np.spacing(x[x < 0])), -widened(np.spacing(-x[x < 0])))
    assert np.isnan(np.nextafter(x, np.nan)).all()


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        *((name, "bfloat16") for name in ("bool", "uint8", "int64", "bfloat16")),
        *((name, name) for name in ("float32", "float64", "complex64", "complex128")),
        ("float16", "float32"),
    ],
)
def test_promotion(other, expected):
    x, y = np.ones(2, np.bfloat16), np.ones(2, other)
    found = {(x * y).dtype, (y + x).dtype, np.concatenate([x, y]).dtype, np.result_type(x, other)}
    assert {dtype.name for dtype in found} == {np.promote_types(other, "bfloat16").name} == {expected}


def test_numbers_are_weak_and_so_are_its_scalars():
    x, two = np.ones(2, "bfloat16"), np.bfloat16(2)
    assert [y.dtype.name for y in (x * 2, 0.5 * x, x * two, two * x, x + numpy.float64(1))] == ["bfloat16"] * 5
    others = (x * 1j, np.ones(2, "float16") * two, np.ones(2, "int8") * two)
    assert [y.dtype.name for y in others] == ["complex64", "float16", "float32"]
    assert (np.asarray(two).dtype, np.array([two, 3]).tolist()) == (x.dtype, [2, 3])


def test_questions_about_the_dtype():
    info = np.finfo("bfloat16")
    assert (info.bits, float(info.eps), float(info.max), float(info.tiny)) == (16, 2**-7, LARGEST, 2**-126)
    assert array_api.finfo(np.ones(1, "bfloat16")).eps == 2**-7
    families = (np.floating, np.inexact, np.number, np.bfloat16, np.integer, np.float16, np.float32, numpy.void)
    assert [np.issubdtype(np.bfloat16, family) for family in families] == [True] * 4 + [False] * 4
    assert not np.issubdtype(np.float16, np.bfloat16)
    kinds = ("real floating", "numeric", (np.int8, np.bfloat16), "integral", np.float16, "complex floating")
    for isdtype in (np.isdtype, array_api.isdtype):
        assert [isdtype(np.dtype(np.bfloat16), kind) for kind in kinds] == [True] * 3 + [False] * 3
    names = ["bool", "int8", "uint8", "int16", "float16", "bfloat16", "float32", "complex64"]
    assert [name for name in names if np.can_cast(name, "bfloat16")] == ["bool", "int8", "uint8", "bfloat16"]
    assert [name for name in names if np.can_cast("bfloat16", name)] == ["bfloat16", "float32", "complex64"]
    assert [name for name in names if np.can_cast("bfloat16", name, "same_kind")] == names[4:]
    assert not np.can_cast("complex64", "bfloat16", "same_kind")


def test_it_goes_to_python_text_and_back():
    x = np.array([0.1, -3], "bfloat16")
    assert repr(x) == "array([ 0.10009766, -3.        ], dtype=bfloat16)"
    assert (x.tolist(), x[1].item(), int(x[1]), f"{x[0]:.4f}") == ([0.10009765625, -3], -3, -3, "0.1001")
    np.savetxt(text := io.StringIO(), x)
    read = [reader(text.getvalue().splitlines(), "bfloat16") for reader in (np.loadtxt, np.genfromtxt)]
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), np.array(x.asnumpy()), np.asarray([x[0], x[1]])]
    for y in (*read, *copies, np.frombuffer(x.tobytes(), "bfloat16"), np.fromiter(x.tolist(), "bfloat16")):
        assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_memory_is_shared_through_dlpack(device):
    x = np.array([[1, 2.5], [3, 4]], "bfloat16")
    shared = np.from_dlpack(x.T.__dlpack__())
    x[0, 1] = 7
    assert (shared.dtype, shared.tolist()) == (x.dtype, [[1, 3], [7, 4]])


def test_the_name_works_before_ml_dtypes_is_imported():
    program = """
import sys
from glueball import np
assert (np.ones(2, "float16") * 2).sum().dtype != "bfloat16" and "ml_dtypes" not in sys.modules
assert np.ones(300, "bfloat16").sum().item() == 300
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def added_at(ones):
    total = np.zeros(2, "bfloat16")
    numpy.add.at(total, np.zeros(ones.size, "int64"), ones)
    return total[0]


def gradient_of(function):
    def gradient(ones):
        x = np.ones((1, 1), "bfloat16")
        x.attach_grad()
        with autograd.record():
            y = function(x, ones)
        y.backward()
        return x.grad

    return gradient


SUMS = {
    "sum": np.sum,
    "columns": lambda x: np.stack([x, x], 1).sum(0)[0],
    "mean": lambda x: x.mean() * 1024,
    "cumsum": lambda x: x.cumsum()[-1],
    "nancumsum": lambda x: np.nancumsum(x)[-1],
    "matmul": lambda x: (np.stack([x] * 3) @ np.stack([x] * 3, 1))[0, 0],
    "einsum": lambda x: np.einsum("i,i", x, x),
    "norm": lambda x: np.linalg.norm(x) ** 2,
    "trace": lambda x: np.trace(np.broadcast_to(x, (1024, 1024))),
    "convolve": lambda x: np.convolve(x, x, "valid"),
    "convolution": lambda x: npx.convolution(*[x.reshape(1, 64, 4, 4)] * 2, kernel=(4, 4), num_filter=1),
    "pooling": lambda x: npx.pooling(x.reshape(1, 1, 32, 32), (32, 32), pool_type="sum"),
    "softmax": lambda x: 1 / npx.softmax(x)[0],
    "bincount": lambda x: np.bincount(np.zeros(1024, "int64"), x),
    "bags": lambda x: npx.ksum(x[:, None], np.arange(1024, dtype="int64"), None, np.array([1024], "int64")),
    "add.at": added_at,
    "broadcast": gradient_of(lambda x, ones: x * ones),
    "index": gradient_of(lambda x, ones: x[np.zeros(ones.size, "int64")]),
    "repeat": gradient_of(lambda x, ones: np.repeat(x, ones.size)),
    "pad": gradient_of(lambda x, ones: np.pad(x, (0, 31), "edge")),
    "embedding": gradient_of(lambda x, ones: npx.embedding(np.zeros(ones.size, "int64"), x)),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_do_not_stop_at_256(name):
    total = SUMS[name](np.ones(1024, "bfloat16"))
    assert (total.dtype, total.item()) == ("bfloat16", 1024)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["sum", "matmul", "bags", "index"])
def test_sums_on_a_gpu(name, gpu):
    test_sums_do_not_stop_at_256(name)


def test_products_are_rounded_once():
    x = np.full(200, 1 + 2**-7, "bfloat16")
    assert widened(x.prod()) == widened(x.cumprod())[-1] == nearest((1 + 2**-7) ** 200)


def test_nan_is_ordered_last():
    values = numpy.random.default_rng(0).choice([numpy.nan, -numpy.inf, -1, 0, 0.5, 3], 50).astype("float32")
    x = np.array(values, "bfloat16")
    for function in ("sort", "unique", "nanmedian", "max"):
        assert_array_equal(widened(getattr(np, function)(x)), getattr(numpy, function)(values))
    assert np.argsort(x).tolist() == numpy.argsort(values, stable=True).tolist()
    assert np.searchsorted(np.sort(x), x).tolist() == numpy.searchsorted(numpy.sort(values), values).tolist()


def test_histograms_count_exactly():
    values = widened(x := np.random.normal(size=2000, dtype="bfloat16"))
    for bins in (10, "auto"):
        counts, edges = np.histogram(x, bins)
        assert counts.tolist() == numpy.histogram(values, widened(edges))[0].tolist()


def test_uniform_draws_stay_below_the_bound_and_keep_their_mean():
    draws = widened(np.random.uniform(100, 104, 20_000, "bfloat16"))
    assert (draws.min(), draws.max()) == (100, 103.5)
    assert_allclose(draws.mean(), 102, atol=0.06)


def test_whole_numbers_beyond_256_are_not_rounded_unasked():
    x, ids = np.full(2, 256, "bfloat16"), np.array([256, 257], "int16")
    assert ((x == 257).tolist(), (x < 257).tolist()) == ([False] * 2, [True] * 2)
    assert (x == ids).tolist() == [True, False]
    assert (np.array([512], "bfloat16") % 257).item() == 255
    assert (np.full(1, 255, "bfloat16") / 257).item() == nearest(255 / 257)
    for mistake in (
        lambda: np.concatenate([x, ids]),
        lambda: np.where(x > 0, ids, x),
        lambda: x @ ids,
        lambda: x.__setitem__(0, 257),
        lambda: x.__setitem__(..., [1, 257]),
    ):
        with pytest.raises(ValueError, match="257"):
            mistake()
    with pytest.raises(IndexError, match="skips whole numbers beyond 256"):
        npx.embedding(np.array([300], "bfloat16"), np.ones((400, 2)))


class Narrowing(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale, self.dense = np.bfloat16(3), nn.Dense(4, dtype="bfloat16")

    def forward(self, x):
        return np.tanh(self.dense(x.astype(np.bfloat16)) * self.scale + 0.1)


def test_a_block_that_names_the_dtype_is_proved_and_fused_to_the_same_bits():
    block, x = Narrowing(), np.random.normal(size=(5, 3))
    block.initialize()
    block.hybridize(exact=True)
    for block.scale in (np.bfloat16(3), np.bfloat16(0), np.bfloat16(-0.0), np.bfloat16(5)):
        assert block(x).tobytes() == block.forward(x).tobytes()
    assert "every call" not in str(block.explain())


def test_a_graph_follows_numpy_s_arrays_of_it():
    table = numpy.array([1, 2], np.bfloat16)
    block = nn.HybridLambda(lambda x, y: x * table + y)
    block.hybridize()
    for table[0] in (1, 3, 3, 5):
        assert block(np.ones(2, "bfloat16"), table).tolist() == [2 * float(table[0]), 4]
