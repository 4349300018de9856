import random

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, np, npx
from glueball.nd.ops.nn.embedding import embedding_bag
from helpers import Counted, recorded, seeds, thread_counts, variable
from operator_table import embeddings as reference

pytestmark = pytest.mark.usefixtures("device")

IDX, SEGMENTS, GROUPS = [0, 1, 2, 3, 2, 1, 4, 5, 0, 2], [3, 6, 10], [2, 3, 4, 6, 7, 10]


@pytest.mark.parametrize(
    ("value", "groups", "average", "expected"),
    [
        (0.1, [], False, [0.4, 0.3, 0.6, 0.2, 0.3, 0.3]),
        (0.1, GROUPS, False, [0.7, 0.5, 1.2, 0.3, 0.5, 0.6]),
        (1, None, False, [4, 3, 6, 2, 3, 3]),
        (1, None, True, [13 / 12, 1, 1.75, 2 / 3, 0.75, 0.75]),
        (1, GROUPS, False, [7, 5, 12, 3, 5, 6]),
        (1, GROUPS, True, [2.5, 2.5, 6, 3, 5, 2]),
    ],
)
def test_known_gradients(value, groups, average, expected):
    grad, table = np.arange(1, 7 if groups else 4).reshape(3, -1), variable(np.zeros((6, 1)))
    for values in [[value] * 10, *([None, []] if value == 1 else [])]:
        arguments = (np.array(IDX), values, np.array(SEGMENTS), groups)
        for first in (table, (6, 1), np.array([6, 1]), numpy.array([6, 1])):
            assert_allclose(npx.ksum_grad(first, *arguments, grad, average).asnumpy()[:, 0], expected, rtol=1e-6)
        recorded(npx.ksum, table, *arguments, average).backward(grad)
        assert_allclose(table.grad.asnumpy()[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("hybridize", [False, True])
def test_groups_lie_side_by_side(hybridize):
    table, values = variable([[1, 10], [2, 20], [3, 30], [4, 40]]), variable([1, 2, 1, 3, -1])
    offsets = np.array([2, 5]), np.array([2, 2, 4, 5])
    result = recorded(Counted(npx.ksum, hybridize), table, np.array([0, 2, 2, 2, 1]), values, *offsets)
    result.backward(np.arange(1, 9).reshape(2, 4))
    assert result.tolist() == [[7, 70, 0, 0], [12, 120, -2, -20]]
    assert table.grad.tolist() == [[1, 2], [-7, -8], [22, 28], [0, 0]]
    assert values.grad.tolist() == [21, 63, 195, 195, 174]


def test_random_bags_agree_with_numpy():
    for seed in seeds(0, 200, on_gpu=60):
        choose = random.Random(seed).choice
        sizes = map(choose, ([1, 3, 40, 70_000], [0, 1, 2, 7, 8, 33, 64, 300], range(13), range(4), [0, 2, 40]))
        kinds = map(choose, ([False, True], ["sum", "mean", "max"], ["float16", "float32", "float64"]))
        check_bags(seed, *sizes, *kinds)


def check_bags(seed, rows, width, samples, each, longest, weighted, mode, dtype):
    rng, width = numpy.random.default_rng(seed), width if rows < 100 else min(width, 2)
    ends = numpy.cumsum(rng.integers(0, longest + 1, samples * max(each, 1)))
    segments, groups = (ends[each - 1 :: each], ends) if each else (ends, None)
    idx = rng.integers(0, rows, ends[-1] if samples else 0)
    host = rng.normal(size=(rows, width)).astype(dtype)
    weights = rng.normal(size=len(idx)).astype(dtype) if weighted else None
    expected = reference.pooled(host.astype(float), mode, idx, weights, segments, groups)
    g = rng.normal(size=expected.shape).astype(dtype)

    gradients = []
    for stype in ("default", "row_sparse"):
        table = np.asarray(host)
        table.attach_grad(stype=stype)
        result = recorded(embedding_bag, table, mode, idx, weights, segments, groups)
        result.backward(g)
        gradients.append(table.grad.asnumpy())

    def assert_close(actual, wanted):
        assert actual.dtype == dtype
        assert_allclose(actual, wanted, rtol=0, atol=20 * numpy.finfo(dtype).eps * abs(wanted).max(initial=1))

    assert_close(result.asnumpy(), expected)
    assert gradients[0].tobytes() == gradients[1].tobytes()
    assert table.grad.indices.tolist() == sorted(set(idx))
    if mode == "max":  # which is homogeneous in the table
        assert_allclose(
            (gradients[0].astype(float) * host).sum(),
            (expected * g).sum(),
            atol=20 * numpy.finfo(dtype).eps * abs(expected * g).sum(),
        )
    else:
        wanted = reference.ksum_grad(host.shape, idx, weights, segments, groups, g.astype(float), mode == "mean")
        assert_close(gradients[0], wanted)


def test_any_number_of_threads_gives_the_same_bits(set_threads, instruction_set):
    rng = numpy.random.default_rng(0)
    segments = numpy.cumsum(rng.integers(0, 60, 2000))
    idx = rng.zipf(1.2, segments[-1]) % 300_000
    host, weights, g = (rng.normal(size=shape).astype("f") for shape in ((300_000, 9), len(idx), (2000, 9)))
    found = set()
    for threads, stype in zip(thread_counts(1, 2, 3, 7), ["default", "row_sparse"] * 2, strict=False):
        set_threads(threads)
        table, values = np.array(host), variable(weights)
        table.attach_grad(stype=stype)
        result = recorded(npx.ksum, table, idx, values, segments)
        result.backward(g)
        found.add(b"".join(x.asnumpy().tobytes() for x in (result, table.grad, values.grad)))
    assert len(found) == 1
    narrow, wide = numpy.zeros_like(host), numpy.zeros(host.shape)
    for sums in (narrow, wide):  # in the order of the entries
        numpy.add.at(sums, idx, weights[:, None] * numpy.repeat(g, numpy.diff(segments, prepend=0), axis=0))
    is_long = numpy.bincount(idx, minlength=len(host))[:, None] > 1024
    assert_array_equal(table.grad.asnumpy(), numpy.where(is_long, wide.astype("f"), narrow))


def test_a_nan_stays_in_its_own_bags_and_rows():
    table = variable([[np.nan, 1], [2, np.inf], [3, 4]])
    result = recorded(npx.ksum, table, [0, 1, 2], None, [1, 1, 2, 3])
    result.backward(np.array([[1, 1], [np.nan, np.inf], [np.inf, 1], [1, 1]]))
    assert_array_equal(result.asnumpy(), [[np.nan, 1], [0, 0], [2, np.inf], [3, 4]])
    assert table.grad.tolist() == [[1, 1], [np.inf, 1], [1, 1]]


def test_the_first_maximum_or_nan_wins():
    table = variable([[1, 5, -np.inf], [1, np.nan, -np.inf], [0, 9, -np.inf]])
    result = recorded(embedding_bag, table, "max", [1, 0, 2], None, [0, 3], None)
    result.backward()
    assert_array_equal(result.asnumpy(), [[0, 0, 0], [1, np.nan, -np.inf]])
    assert table.grad.tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]


def test_a_mean_of_halves_does_not_overflow_on_the_way():
    assert npx.ksum(np.full((1, 1), 60000, "float16"), [0, 0, 0], None, [3], average=True).item() == 60000


def test_a_graph_checks_each_call():
    block, table = Counted(lambda *arrays: npx.ksum(arrays[0], arrays[1], None, arrays[2])), np.ones((3, 2))
    block(table, np.array([0, 1]), np.array([1, 2]))
    with pytest.raises(IndexError, match="id 3 at position 1"):
        block(table, np.array([0, 3]), np.array([1, 2])).wait_to_read()
    with pytest.raises(ValueError, match="offset 9 at position 0"):
        block(table, np.array([0, 1]), np.array([9, 2])).wait_to_read()
    assert block.runs == 1


def test_python_floats_name_rows_exactly():
    rows = 2**24 + 2
    table = np.broadcast_to(np.ones(1), (rows, 1))
    table.attach_grad(stype="row_sparse")
    for look_up in (lambda ids: npx.embedding(ids, table), lambda ids: npx.ksum(table, ids, None, [2])):
        recorded(look_up, [2.0, rows - 1]).backward()
        assert table.grad.indices.tolist() == [2, rows - 1]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("dtype", "exact"), [("float16", 2**11), ("float32", 2**24)])
def test_an_id_that_its_float_may_have_rounded_is_refused(dtype, exact, hybridize):
    table, block = np.broadcast_to(np.ones(1), (exact + 2, 1)), Counted(npx.embedding, hybridize)
    below, rounded = (np.array([float(number)], dtype) for number in (exact - 1, exact + 1))
    assert block(below, table).item() == block(rounded, table[:-1]).item() == 1
    with pytest.raises(IndexError, match=f"id {exact} may have been rounded"):
        block(rounded, table).wait_to_read()


def test_an_offset_that_its_float_may_have_rounded_is_refused():
    with pytest.raises(ValueError, match="offset 2048 may have been rounded"):
        npx.ksum(np.ones((1, 1)), np.zeros(2050), None, np.array([2049.0, 2050], "float16"))


def test_a_gradient_of_integers_takes_the_dtype_of_the_table():
    assert npx.ksum_grad(np.ones((1, 1), "float64"), [0], [0.1], [1], None, np.ones((1, 1), int)).item() == 0.1


def test_ids_may_be_overwritten_before_backward():
    table, idx = variable(np.zeros((3, 1))), np.array([0, 0, 2], int)
    result = recorded(npx.embedding, idx, table)
    idx[:] = 10**9
    result.backward()
    assert table.grad.tolist() == [[2], [0], [1]]


def test_a_head_may_be_the_gradient_that_is_written():
    table = variable(np.zeros((2, 1)))
    table.grad[:] = [[1], [2]]
    autograd.backward(recorded(npx.embedding, [1, 0], table), table.grad)
    assert table.grad.tolist() == [[2], [1]]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_embedding_of_one_id_or_none(shape):
    table = variable(np.ones((3, 2)))
    result = recorded(npx.embedding, np.ones(shape), table)
    result.backward()
    assert result.shape == (*shape, 2)
    assert table.grad.tolist() == [[0, 0], [0, 0] if shape else [1, 1], [0, 0]]


def test_long_sums_do_not_drift(instruction_set):
    count = 200_000
    idx, table = np.array([2, 3] + [1] * count + [2], "int64"), np.full((5, 3), 0.1)
    exact = numpy.float32(count * float(numpy.float32(0.1)))
    assert npx.ksum(table, idx, None, [2, count + 2, count + 3])[1].tolist() == [exact] * 3
    gradients = []
    for stype in ("default", "row_sparse"):
        table.attach_grad(stype=stype)
        with autograd.record():
            sums = npx.ksum(table, idx, None, [count + 3])
        sums.backward(np.full((1, 3), 0.1))
        gradients.append(table.grad.asnumpy())
    assert gradients[0][:, 2].tolist() == numpy.float32([0, exact, 0.2, 0.1, 0]).tolist()
    assert gradients[0].tobytes() == gradients[1].tobytes()
