import copy
import gc
import math
import pickle
import tracemalloc

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np, npx, optimizer
from glueball.autograd import RowSparse
from glueball.gluon import nn
from glueball.gluon.data import DataLoader, batch_bags
from glueball.gluon.utils import clip_global_norm
from glueball.nd.core.operator import Operator
from glueball.pyx import memory
from helpers import Counted, recorded

OPTIMIZERS = [("sgd", {}), ("sgd", {"momentum": 0.9}), ("adagrad", {}), ("adam", {})]


def table(rows=6, columns=3, kind=nn.Embedding, **settings):
    layer = kind(rows, columns, **settings)
    layer.initialize()
    layer.weight.set_data(numpy.random.default_rng(0).normal(size=(rows, columns)))
    return layer


def train(layer, batches, *settings, loss=np.sin):
    trainer = gluon.Trainer(layer.collect_params(), *settings)
    for ids in batches:
        with autograd.record():
            losses = loss(layer(np.array(ids)))
        losses.backward()
        trainer.step(len(ids))
    return layer.weight.data().asnumpy()


@pytest.mark.parametrize(("lazy", "expected"), [(False, [0.81, 0.9]), (True, [0.9, 0.9])])
def test_momentum_moves_other_rows_unless_the_update_is_lazy(lazy, expected):
    layer = nn.Embedding(2, 1, weight_initializer="ones", sparse_grad=True)
    layer.initialize()
    settings = {"learning_rate": 0.1, "momentum": 0.9, "lazy_update": lazy}
    assert_allclose(train(layer, [[0], [1]], "sgd", settings, loss=lambda x: x)[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_sparse_gradients_change_no_result(name, settings):
    batches, settings = [[0, 1, 1], [2, 5], [1, 4]], {**settings, "wd": 0.1}
    assert_array_equal(*(train(table(sparse_grad=sparse), batches, name, settings) for sparse in (False, True)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("extras", [{}, {"wd": 0.1, "clip_gradient": 0.2, "rescale_grad": 1.5}])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_a_lazy_update_is_the_dense_one_on_the_rows_used(name, settings, extras, dtype):
    batches, start = [[1, 4, 1], [4, 1], [1, 4, 4]], table(6, 19, dtype=dtype).weight.data().asnumpy()
    dense, lazy = (
        train(table(6, 19, dtype=dtype, sparse_grad=True), batches, name, {**settings, **extras, "lazy_update": lazy})
        for lazy in (False, True)
    )
    start[[1, 4]] = dense[[1, 4]]
    assert_array_equal(lazy, start)


def test_adagrad_follows_its_formula():
    weight, history = table().weight.data().asnumpy().astype(float), 0
    for _ in range(3):
        gradient = numpy.cos(weight) / 6
        history += gradient**2
        weight -= 0.01 * gradient / (numpy.sqrt(history) + 1e-6)
    assert_allclose(train(table(), [range(6)] * 3, "adagrad"), weight, atol=1e-6)


def empty_the_cache():
    """What is freed from here on waits in it, so the garbage of earlier tests has to go first."""
    gc.collect()
    memory.set_cache_limit(memory.set_cache_limit(0))


def test_lazy_steps_compile_nothing_and_allocate_nothing_large(monkeypatch):
    layer = table(200_000, 4, nn.EmbeddingBag, sparse_grad=True)
    block, rng = Counted(lambda ids: np.sin(layer(ids))), numpy.random.default_rng(0)
    trainer = gluon.Trainer(layer.collect_params(), "adam", {"lazy_update": True})

    def step(highest):
        recorded(block, np.array(rng.integers(0, highest, (16, 8)))).backward()
        clip_global_norm([layer.weight.grad()], 1)
        trainer.step(1)
        return len(layer.weight.grad().indices)

    step(1)
    monkeypatch.setattr(Operator, "make_call", None)
    empty_the_cache()
    assert len({step(highest) for highest in (3, 20, 90, 200_000)}) == 4
    assert memory.cached_bytes() + layer.weight.grad().values.nbytes < layer.weight.data().nbytes / 10
    assert block.runs == 1


def bytes_allocated(action):
    """At least the largest block that `action` took from the library's allocator or from NumPy, and freed."""
    empty_the_cache()
    tracemalloc.start()
    try:
        action()
        return memory.cached_bytes() + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    ("name", "settings", "mode"),
    [(*each, mode) for each, mode in zip(OPTIMIZERS, ["max", "sum", "mean", "sum"], strict=True)],
)
def test_only_a_step_that_is_not_lazy_allocates_the_size_of_the_table(name, settings, mode, hybridize):
    layer = nn.EmbeddingBag(1_000_000, 2, mode, weight_initializer="ones", sparse_grad=True)
    layer.initialize()
    block, size = Counted(lambda *bags: np.sin(layer(*bags)), hybridize), layer.weight.data().nbytes
    trainer = gluon.Trainer(layer.collect_params(), name, {**settings, "wd": 0.1, "lazy_update": True})

    def step(count):
        recorded(block, *batch_bags([{7: 0.5, 999_999: 2}, [], range(count)])).backward()
        clip_global_norm([layer.weight.grad()], 1)
        trainer.step(3)
        layer.zero_grad()

    step(1)  # which makes the optimizer's state
    assert bytes_allocated(lambda: step(20)) < size / 10
    trainer.optimizer.lazy_update = False
    assert bytes_allocated(lambda: step(20)) >= size


def test_a_lazy_update_is_a_write_that_backward_notices():
    layer = table(sparse_grad=True)
    late = recorded(np.square, layer.weight.data())
    train(layer, [[0]], "sgd", {"lazy_update": True})
    with pytest.raises(RuntimeError, match="overwritten by the optimizer's update"):
        late.backward()


def test_a_lazy_update_called_directly():
    sgd, weight = optimizer.SGD(1, lazy_update=True), np.zeros((2, 3)).T
    sgd.update([0], [weight], [RowSparse([1], [[1.0, 2]], (3, 2))], [None])
    assert weight.tolist() == [[0, 0], [-1, -2], [0, 0]]
    with pytest.raises(ValueError, match=r"shape \(9, 2\).*does not fit"):
        sgd.update([0], [weight], [RowSparse([8], [[1.0, 2]], (9, 2))], [None])


@pytest.mark.parametrize("method", ["step", "update"])
def test_an_optimizer_of_ones_own_gets_dense_gradients(method):
    def descend(self, indices, weights, grads, states):
        weights[0][:] -= 0.1 * self.rescale_grad * grads[0]

    own = type("Own", (optimizer.Optimizer,), {method: descend})()
    assert_allclose(train(table(sparse_grad=True), [[1, 2]], own), train(table(), [[1, 2]], "sgd"), rtol=1e-6)


def test_a_parameter_stays_row_sparse():
    layer = table(sparse_grad=True)
    layer.weight.grad_req = "null"
    layer.weight.grad_req = "add"
    layer.cast("float64")
    for each in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), layer):
        for ids in ([3, 1], [3]):
            recorded(each, np.array(ids)).backward()
        grad = each.weight.grad()
        assert (grad.dtype, grad.indices.tolist(), grad.values[:, 0].tolist()) == ("float64", [1, 3], [1, 2])
        each.zero_grad()
        assert grad.values.shape == (0, 3)
    assert repr(layer) == "Embedding(6 -> 3, float64)"


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_one_length_need_no_offsets(mode):
    layer, rng = table(kind=nn.EmbeddingBag, mode=mode), numpy.random.default_rng(1)
    idx, values = rng.integers(0, 6, (2, 4, 5)), rng.normal(size=(2, 4, 5))
    rows = layer.weight.data().asnumpy()[idx]
    assert_allclose(layer(idx[0]).asnumpy(), getattr(rows[0], mode)(1), atol=1e-6)
    assert_allclose(layer(idx, values).asnumpy(), getattr(rows * values[..., None], mode)(2).reshape(2, 12), atol=1e-6)


def test_a_hybridized_bag_layer_takes_any_number_of_ids():
    layer = table(kind=nn.EmbeddingBag, mode="mean")
    layer.hybridize()
    for count in range(1, 80):
        assert_allclose(layer(np.ones(count), segments=[count]).asnumpy()[0], layer.weight.data()[1].asnumpy(), 1e-5)


def listed(bags):
    return [None if field is None else field.tolist() for field in bags]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[3, 2**40], [], numpy.array([1]), np.array([5.0], int)], [[3, 2**40, 1, 5], None, [2, 2, 3, 4], None]),
        ([[], []], [[], None, [0, 0], None]),
        ([[[1], []], [[2, 3], [4.0]]], [[1, 2, 3, 4], None, [1, 4], [1, 1, 3, 4]]),
        ([[7], {1: 0.5}, [], [(2, 3), (2, 4)], [9]], [[7, 1, 2, 2, 9], [1, 0.5, 3, 4, 1], [1, 2, 2, 4, 5], None]),
        ([[{}, {1: 2}], [[3], []]], [[1, 3], [2, 1], [1, 2], [0, 1, 2, 2]]),
    ],
)
def test_batching(samples, expected):
    bags = batch_bags(samples)
    assert listed(bags) == expected
    assert bags.idx.dtype == bags.segments.dtype == "int64"


def test_batching_takes_numbers_of_any_type():
    bags = batch_bags([[(np.array(3), numpy.float16(0.5)), (numpy.uint64(2**60 + 1), np.array(2)), (1.0, True)]])
    assert listed(bags) == [[3, 2**60 + 1, 1], [0.5, 2, 1], [3], None]
    assert listed(batch_bags([numpy.zeros((0, 3), int)] * 2)) == [[], None, [0, 0], None]


def test_a_loader_batches_each_field():
    samples = [([1, 2], numpy.array([0.5, 1.5]), 1), ([0], numpy.array([2.5, 3.5]), 0)]
    ((bags, features, labels),) = DataLoader(samples, 2, batchify_fn=batch_bags)
    assert npx.ksum(np.array([[1], [10], [100]]), *bags).tolist() == [[110], [1]]
    assert (features.tolist(), labels.tolist()) == ([[0.5, 1.5], [2.5, 3.5]], [1, 0])


@pytest.mark.parametrize(
    ("dtype", "unit"), [("float16", 1e4), ("float32", 1), ("float32", 5e37), ("float64", 1e300), ("float64", 1e-300)]
)
def test_clipping_neither_overflows_nor_underflows(dtype, unit):
    dense, rows = np.array([[3 * unit, 9]], dtype)[:, 0], RowSparse([2], np.array([[4 * unit]], dtype), (5, 1))
    bound, tolerance = min(unit, 1) / 100, 4 * numpy.finfo(dtype).eps
    assert_allclose(clip_global_norm([dense, rows, dense], bound), 5 * unit, rtol=tolerance)
    assert_allclose([dense.item(), rows.values.item()], [0.6 * bound, 0.8 * bound], rtol=tolerance)


@pytest.mark.parametrize("bound", [numpy.float16(1), numpy.float32(1), np.array(1), 1])
def test_the_type_of_the_bound_does_not_round_the_clipping(bound):
    x = np.array([3e5, 4e5], "float64")
    assert clip_global_norm([x], bound) == 5e5
    assert_allclose(x.asnumpy(), [0.6, 0.8], rtol=1e-15)


@pytest.mark.parametrize(("unit", "bound", "rest"), [(1e300, 1e299, 0.02), (1e150, 1e-200, 0), (4e307, 1, 0)])
def test_clipping_by_extreme_factors(unit, bound, rest):
    wide, narrow = np.array([3 * unit, 4 * unit], "float64"), np.ones(1)
    clip_global_norm([wide, narrow], bound)
    assert_allclose(wide.asnumpy(), [0.6 * bound, 0.8 * bound], rtol=1e-14)
    assert_allclose(narrow.item(), rest, rtol=1e-6)


def test_clipping_scales_no_element_twice():
    x = np.array([[3, 4], [0, 0]])
    with pytest.raises(ValueError, match="items 0 and 2 overlap in memory"):
        clip_global_norm([x[0], np.ones(1), x[:, 1]], 1)
    assert clip_global_norm([x[:, 0], x[:, 1], x[:, 0], x.T[1]], 1) == 5
    assert_allclose(x.asnumpy(), [[0.6, 0.8], [0, 0]], rtol=1e-6)


def test_clipping_many_values_of_any_layout(set_threads):
    host, norms = numpy.random.default_rng(0).normal(size=(301, 203)).astype("f"), set()
    for threads in (1, 3):
        set_threads(threads)
        x = np.array(host).T
        norms.add(clip_global_norm([x], 2))
    (norm,) = norms
    assert_allclose(norm, numpy.linalg.norm(host.astype(float)), rtol=1e-12)
    assert_allclose(x.asnumpy(), host.T * 2 / norm, rtol=1e-6)


def test_clipping_leaves_small_or_broken_gradients_alone():
    x = np.array([3, 4])
    assert clip_global_norm([x], 5, check_isfinite=False).tolist() == [5]
    with pytest.warns(UserWarning, match="infinity or NaN"):
        assert clip_global_norm([x, np.array([np.inf], "float64")], 1) == math.inf
    assert x.tolist() == [3, 4]
    assert clip_global_norm([], 1) == 0


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: table(3)(np.array([7])), IndexError, "id 7 at position 0 is out of range"),
        (lambda: nn.Embedding(0, 2), ValueError, "input_dim must be at least 1"),
        (lambda: nn.EmbeddingBag(3, 2, "min"), ValueError, "not 'min'"),
        (lambda: table(kind=nn.EmbeddingBag)([0, 1], [1, 2]), ValueError, "needs segments"),
        (lambda: table(kind=nn.EmbeddingBag)([[0, 1]], [1, 2]), ValueError, "values must have the shape of idx"),
        (lambda: gluon.Parameter(stype="row_sparse"), NotImplementedError, "use grad_stype alone"),
        (lambda: gluon.Parameter(grad_stype="csr"), ValueError, "not 'csr'"),
        (lambda: batch_bags([[[1], [2]], [[3]]]), ValueError, "sample 0 has 2 groups, but sample 1 has 1"),
        (lambda: batch_bags([[1], [2.5]]), TypeError, "id 2.5 at position 0 of sample 1 is not a whole number"),
        (lambda: batch_bags([[[1], []], [[2], [True]]]), TypeError, "id True at position 1 of sample 1"),
        (lambda: batch_bags([[np.array([1]), np.array([2])]]), TypeError, "at position 0 of sample 0 is not a whole"),
        (lambda: batch_bags([[], [1, 2**63]]), ValueError, "at position 1 of sample 1 does not fit int64"),
        (lambda: batch_bags([[1], {2: 1j}]), TypeError, "weight 1j at position 0 of sample 1 is not a real number"),
        (lambda: batch_bags([[(1, [2, 3])]]), TypeError, r"weight \[2, 3\] at position 0"),
        (lambda: batch_bags([np.array([1, 2])] * 2), TypeError, "sample 0 has .* use a list, an integer array"),
        (lambda: batch_bags([(np.ones(1), 0), (np.ones(2), 1)]), TypeError, "sample 0 has .* an integer array"),
        (lambda: batch_bags([({1}, 0)]), TypeError, r"sample 0 has \{1\} for a bag"),
        (lambda: batch_bags({0: [1]}), TypeError, "samples must be a list, not a dict"),
        (lambda: table(kind=nn.EmbeddingBag)(batch_bags([[1]])), TypeError, r"layer\(\*bags\)"),
        (lambda: table(kind=nn.EmbeddingBag)([[0, 1], [2]]), ValueError, "idx must be an array or evenly nested"),
        (lambda: table(kind=nn.EmbeddingBag)([[0, 1], [2, 7]]), IndexError, r"id 7 at position \(1, 1\)"),
        (lambda: clip_global_norm([np.ones(2)], None), TypeError, "max_norm must be a number, not None"),
        (lambda: batch_bags([[1], 2]), TypeError, "sample 1 has 2 for a bag"),
        (lambda: batch_bags([[(1, 2, 3)]]), ValueError, r"only \(id, weight\) pairs"),
        (lambda: batch_bags([(1, 2), (3,)]), ValueError, "write a bag as a list"),
        (lambda: clip_global_norm([np.ones(2)], -1), ValueError, "must not be negative"),
        (lambda: clip_global_norm([gluon.Parameter()], 1), TypeError, "item 0 is a Parameter"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
