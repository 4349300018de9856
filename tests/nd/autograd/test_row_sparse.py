import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np, npx
from glueball.autograd import RowSparse
from helpers import Counted, falls_back, recorded

pytestmark = pytest.mark.usefixtures("device")

IDS = [4, 1, 4, 7]


def table_of(stype, grad_req="write"):
    table = np.array(numpy.random.default_rng(0).normal(size=(9, 3)))
    table.attach_grad(grad_req, stype)
    return table


def test_the_value():
    rows = RowSparse([1, 3], [[1.0, 2], [3, 4]], (5, 2))
    for each in (rows, copy.deepcopy(rows), pickle.loads(pickle.dumps(rows))):
        assert (each.shape, each.dtype, each.indices.dtype, each.stype) == ((5, 2), "float32", "int64", "row_sparse")
        assert each.todense().tolist() == numpy.asarray(each).tolist() == [[0, 0], [1, 2], [0, 0], [3, 4], [0, 0]]
    rows.values *= 2
    assert rows.asnumpy().sum() == 20
    assert repr(rows) == "<RowSparse float32 of shape (5, 2), with 2 rows stored>"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: RowSparse([1, 1], np.ones((2, 2)), (5, 2)), ValueError, "index 1 at position 1 follows 1"),
        (lambda: RowSparse([1, 5], np.ones((2, 2)), (5, 2)), IndexError, "index 5 at position 1 is out of range"),
        (lambda: RowSparse([1], np.ones((2, 2)), (5, 2)), ValueError, "each index needs one row"),
        (lambda: RowSparse([1], np.ones((1, 2), int), (5, 2)), TypeError, "float values"),
        (lambda: RowSparse([1], np.ones(1), 5).indices.fill(9), ValueError, "read-only"),
        (lambda: np.ones(3).attach_grad(stype="csr"), ValueError, "not 'csr'"),
        (lambda: np.ones(()).attach_grad(stype="row_sparse"), TypeError, "floats with an axis"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def looked_up(w, ids):
    return np.sin(npx.embedding(ids, w))


# With the rows that the gradient stores.
FUNCTIONS = {
    "embedding": (looked_up, [1, 4, 7]),
    "bags": (lambda w, ids: np.sin(npx.ksum(w, ids, ids / 3, [1, 4], average=True)), [1, 4, 7]),
    "thrice": (lambda w, ids: looked_up(w, ids) * looked_up(w, ids + 1) * looked_up(w, ids[::-1]), [1, 2, 4, 5, 7, 8]),
    "tied": (lambda w, ids: looked_up(w, ids) * looked_up(w, ids[::-1]) @ w.T, list(range(9))),
    "indexed too": (lambda w, ids: looked_up(w, ids) * w[0] + w[ids - 1], [0, 1, 3, 4, 6, 7]),
    "scaled": (lambda w, ids: looked_up(w * 2, ids) * looked_up(w, ids), [1, 4, 7]),
    "sliced": (lambda w, ids: looked_up(w[1:], ids), [2, 5, 8]),
    "masked": (lambda w, ids: looked_up(w, ids[ids > 1]), [4, 7]),
    "checkpointed": (lambda w, ids: autograd.checkpoint(looked_up)(w, ids) * 2, [1, 4, 7]),
    "zero": (lambda w, ids: looked_up(w, ids) * 0, [1, 4, 7]),
    "compared": (lambda w, ids: (looked_up(w, ids) > 0) * 1.0, []),
}


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_sparse_gradients_have_the_bits_of_dense_ones(name, grad_req):
    (function, rows), ids = FUNCTIONS[name], np.array(IDS)
    expected = autograd.grad_fn(function)(table_of(None), ids).asnumpy() * (2 if grad_req == "add" else 1)
    for hybridize in (False, True):
        block, dense, sparse = Counted(function, hybridize), table_of(None, grad_req), table_of("row_sparse", grad_req)
        gradient = sparse.grad
        for table in (dense, sparse) * 2:
            recorded(block, table, ids).backward()
        assert sparse.grad is gradient
        assert gradient.indices.tolist() == rows
        assert_array_equal(gradient.asnumpy(), dense.grad.asnumpy())
        assert_allclose(gradient.asnumpy(), expected, atol=1e-6)
        assert block.runs == (1 if hybridize else 4)


def test_tied_weights_against_numpy():
    table = table_of("row_sparse")
    recorded(lambda: npx.embedding(IDS, table) @ table.T).backward()
    host = table.asnumpy()
    expected = host[IDS].sum(0) + numpy.bincount(IDS, minlength=9)[:, None] * host.sum(0)
    assert_allclose(table.grad.asnumpy(), expected, atol=1e-5)


def test_rows_survive_a_trace_that_gives_up():
    table = table_of("row_sparse")
    with falls_back("reads an array"):
        result = recorded(Counted(lambda w, ids: looked_up(w, ids) * float(ids[0] * 0)), table, np.array(IDS))
    result.backward()
    assert table.grad.indices.tolist() == [1, 4, 7]


def test_outputs_of_a_graph_have_their_own_rows():
    table = table_of("row_sparse")
    outputs = recorded(Counted(lambda w, ids: (looked_up(w, ids), looked_up(w, ids + 1))), table, np.array(IDS))
    for output, rows in zip(outputs, ([1, 4, 7], [2, 5, 8]), strict=True):
        output.backward()
        assert table.grad.indices.tolist() == rows


@pytest.mark.parametrize("hybridize", [False, True])
def test_grad_gives_rows_unless_it_is_recorded(hybridize):
    table, unused = table_of("row_sparse"), table_of("row_sparse")
    with autograd.record():
        result = Counted(looked_up, hybridize)(table, np.array(IDS))
        rows, none = autograd.grad(result, [table, unused], retain_graph=True)
        dense = autograd.grad(result, table, create_graph=True)
    assert (rows.indices.tolist(), none.indices.tolist(), table.grad.indices.tolist()) == ([1, 4, 7], [], [])
    assert_array_equal(rows.asnumpy(), dense.asnumpy())
    dense.backward()
    assert_allclose(table.grad.asnumpy(), -numpy.bincount(IDS, minlength=9)[:, None] * numpy.sin(table.asnumpy()), 1e-6)
    table.drop_grad()
    assert table.grad is None


def test_check_passes():
    layer = gluon.nn.Embedding(9, 3, sparse_grad=True)
    layer.initialize()
    layer.hybridize(check=True, strict=True)
    for _ in range(2):
        recorded(layer, np.array(IDS)).backward()
    assert layer.weight.grad().values[:, 0].tolist() == [1, 2, 1]


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_an_anomaly_in_the_rows_is_found(stype):
    table = table_of(stype)
    with autograd.detect_anomaly():
        recorded(npx.embedding, IDS, table).backward()
        result = recorded(npx.ksum, table, [1], [0], [1])
        with pytest.raises(RuntimeError, match="the gradient of pool_bags made a NaN"):
            result.backward(np.full((1, 3), np.inf))
    assert table.grad.asnumpy().sum() == 12


def test_a_dense_gradient_of_any_layout_is_filled():
    table, gradient = np.ones((9, 3)), np.ones((3, 9)).T
    for grad_req, total in (("write", 12), ("add", 24)):
        autograd.mark_variables(table, gradient, grad_req)
        recorded(npx.embedding, IDS, table).backward()
        assert (gradient.sum().item(), gradient[4].tolist()) == (total, [total / 6] * 3)
