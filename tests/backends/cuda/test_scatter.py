"""Sums through repeated ids on a GPU, at sizes that need the radix sort and cut runs into pieces."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from emulated_gpu import memory
from glueball import autograd, np, npx
from glueball.backends.cuda import radix_sort

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

LARGE = pytest.mark.hardware


def skewed_ids(rng, count, rows):
    """With runs of all lengths, those around the limits of a piece and of a short run among them."""
    ids = rng.zipf(1.3, count) % rows
    borderline = numpy.repeat(rows - 1 - numpy.arange(5), [63, 64, 128, 129, 1025])[:count]
    ids[: len(borderline)] = borderline
    return rng.permutation(ids)


def whole_numbers(rng, *shape):
    """Whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype("float32")


@pytest.mark.parametrize(
    ("count", "rows", "width", "dtype"),
    [
        (2700, 700, 4, "float32"),
        pytest.param(700_001, 300_007, 24, "bfloat16", marks=LARGE),
        pytest.param(100_003, 11, 45, "float64", marks=LARGE),
    ],
)
def test_ksum_and_its_gradients_are_exact(count, rows, width, dtype):
    rng = numpy.random.default_rng(0)
    ids, weights = skewed_ids(rng, count, rows), whole_numbers(rng, count)
    ends = numpy.array([0, 1, 129, 258, 258, 321, *sorted(rng.integers(count // 2, count, 20)), count])
    bags = numpy.searchsorted(ends, numpy.arange(count), "right")
    values, head = whole_numbers(rng, rows, width), whole_numbers(rng, len(ends), width)
    sums, of_table = numpy.zeros(head.shape), numpy.zeros(values.shape)
    numpy.add.at(sums, bags, values[ids] * weights[:, None])
    numpy.add.at(of_table, ids, head[bags] * weights[:, None])
    table, factors = np.array(values, dtype), np.array(weights, dtype)
    table.attach_grad()
    factors.attach_grad()
    with autograd.record():
        pooled = npx.ksum(table, np.array(ids), factors, np.array(ends))
    pooled.backward(np.array(head, dtype))
    for found, wanted in (pooled, sums), (table.grad, of_table), (factors.grad, (values[ids] * head[bags]).sum(1)):
        assert_array_equal(found.asnumpy(), wanted.astype(found.dtype))


def test_dense_and_row_sparse_gradients_have_the_same_bits_at_any_alignment():
    rng = numpy.random.default_rng(1)
    ids, head = rng.zipf(2, 2000) % 9, rng.normal(size=(2000, 4)).astype("float32")
    misaligned = np.array([0, *head.ravel()], "float32")[1:].reshape(head.shape)
    gradients = []
    for stype, given in ("default", np.array(head)), ("row_sparse", np.array(head)), ("default", misaligned):
        table = np.zeros((9, 4))
        table.attach_grad(stype=stype)
        with autograd.record():
            rows = npx.embedding(np.array(ids), table)
        rows.backward(given)
        gradients.append(table.grad.asnumpy())
    assert_allclose(gradients[0], (ids == numpy.arange(9)[:, None]) @ head.astype("float64"), atol=1e-4)
    assert_array_equal(gradients[0], gradients[1])
    assert_array_equal(gradients[0], gradients[2])


@pytest.mark.parametrize(
    ("count", "rows", "dtype"),
    [
        (600, 520, "float16"),
        pytest.param(600_011, 1_000_003, "complex64", marks=LARGE),
        pytest.param(70_001, 5, "int8", marks=LARGE),
    ],
)
def test_writes_to_a_reversed_view_and_sums(count, rows, dtype):
    rng = numpy.random.default_rng(2)
    ids = skewed_ids(rng, count, rows)
    start, values = (whole_numbers(rng, 2, size, 6).astype(dtype) for size in (rows, count))
    values *= 1 + 2j if dtype == "complex64" else 1
    found, wanted = np.array(start), start.copy()
    found[:, ::-1, 2:][:, np.array(ids)] = np.array(values)[..., :4]
    wanted[:, ::-1, 2:][:, ids] = values[..., :4]
    assert_array_equal(found.asnumpy(), wanted)
    start, values = (x.swapaxes(0, 1).copy() for x in (start, values))
    sums = npx.index_add(np.array(start), np.array(ids), np.array(values))
    numpy.add.at(start, ids, values)
    assert_array_equal(sums.asnumpy(), start)


def test_the_last_write_wins_when_a_tile_takes_several_rounds(monkeypatch):
    monkeypatch.setattr(radix_sort, "_MOST_TILES", 2)
    ids = numpy.random.default_rng(4).integers(1500, size=4201)
    found, wanted = np.zeros(1500), numpy.zeros(1500)
    found[np.array(ids)] = np.arange(len(ids), dtype="float32")
    wanted[ids] = numpy.arange(len(ids))
    assert_array_equal(found.asnumpy(), wanted)


def test_the_gradient_of_a_gather_along_the_last_axis():
    rng = numpy.random.default_rng(3)
    ids, head, x = rng.zipf(2, 1900) % 7, whole_numbers(rng, 9, 1900), np.zeros((9, 7))
    x.attach_grad()
    with autograd.record():
        picked = x[:, np.array(ids)]
    picked.backward(np.array(head))
    assert_array_equal(x.grad.asnumpy(), head @ (ids[:, None] == numpy.arange(7)))


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(("lookups", "is_tied"), [(1, False), (1, True), (2, False), (2, True)])
def test_a_dense_gradient_needs_no_wait(grad_req, lookups, is_tied):
    table, ids, ends = np.ones((5, 4)), np.array([3, 1, 3]), np.array([1, 3])
    table.attach_grad(grad_req)
    table.grad[...] = 100
    memory.counts.clear()
    with autograd.record():
        loss = sum(npx.ksum(table, ids, None, ends).sum() for _ in range(lookups))
        loss = loss + (table * 10).sum() if is_tied else loss
    loss.backward()
    assert memory.counts["waits"] == 0
    wanted = lookups * numpy.array([0, 1, 0, 2, 0]) + 10 * is_tied + 100 * (grad_req == "add")
    assert table.grad.tolist() == [[each] * 4 for each in wanted]


@pytest.mark.parametrize(
    ("segments", "groups"),
    [
        ([200, -7, 300], None),
        ([2**62 + 1, 300], None),
        ([0, 299], None),
        ([100, 300], [50, 100, 20, 300]),
        ([100, 300], [50, 100, 150, 250]),
        ([100, 300], [50, 90, 150, 300]),
    ],
)
def test_bad_bounds_in_training_give_the_error_of_the_cpu_and_leave_the_gradient(segments, groups):
    def step(table):
        ends = [x and np.array(x, "int64") for x in (segments, groups)]
        with autograd.record():
            pooled = npx.ksum(table, np.zeros(300, "int64"), None, *ends)
        pooled.backward()
        npx.waitall()

    with mx.cpu(), pytest.raises(ValueError, match="ksum") as on_cpu:
        step(np.ones((2, 4)))
    table = np.ones((2, 4))
    table.attach_grad()
    table.grad[...] = 7
    with pytest.raises(ValueError, match="ksum") as on_gpu:
        step(table)
    assert str(on_gpu.value).startswith(str(on_cpu.value))
    assert (table.grad == 7).all()
