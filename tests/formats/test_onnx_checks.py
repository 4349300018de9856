"""Where Glueball raises on a value, an ONNX model fails in onnxruntime, which has all its optimizations on."""

import math

import numpy
import pytest

import glueball as mx
from exportable import Model, assert_same, built, normal, ready, session_for
from glueball import gluon, np, npx
from glueball.formats.onnx.writer import CHECKS, CONVERTERS
from glueball.gluon import nn, rnn
from glueball.nd.core.operator import OPERATORS
from glueball.nd.ops.nn.softmax import labelled_scores
from glueball.pyx import pytree

NOT_WHOLE = [1.7, -0.5, math.nan, math.inf]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def assert_both_fail(block, run, inputs, reason):
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)):
        block(*inputs)
    with pytest.raises(Exception, match=f"Name:'[^ ]*: [^\n]*{reason}"):
        run(inputs)


def assigned(x, i):
    y = x.copy()
    y[:, i] = 1
    return y


def added(x, i):
    y = x.copy()
    numpy.add.at(y, (slice(None), i), 1)
    return y


def before_an_empty_slice(x, i):
    return x[:, :, None][:, :, :0][:, i]


# A function of (batch, 4) values and one number for each sample, the numbers that it refuses, and the reason.
CASES = {
    "index": (lambda x, i: x[:, i], [4, -5, *NOT_WHOLE], "out of range for axis 1"),
    "two indices": (lambda x, i: x[np.zeros_like(i), i], [4, -5, *NOT_WHOLE], "out of range for axis 0 or 1"),
    "empty result": (before_an_empty_slice, [4, -5], "out of range"),
    "cast index": (lambda x, i: x[:, i.astype("int64")], [4, -5], "out of range"),
    "assignment": (assigned, [4, -5, *NOT_WHOLE], "out of range"),
    "add.at": (added, [4, -5], "out of range"),
    "take": (lambda x, i: np.take(x, i, 1), [4, -5, *NOT_WHOLE], "out of range"),
    "wrapped take": (lambda x, i: np.take(x, i, 1, "wrap"), NOT_WHOLE, "not a whole number"),
    "along axis": (lambda x, i: np.take_along_axis(x, i[:, None], 1), [4, -5, *NOT_WHOLE], "out of range"),
    "pick": (lambda x, i: npx.pick(x, i, mode="raise"), [4, -5, *NOT_WHOLE], "out of range"),
    "one_hot": (lambda x, i: npx.one_hot(i, 4), [4, -2, *NOT_WHOLE], "one_hot: id <value>"),
    "embedding": (lambda x, i: npx.embedding(i, np.ones((4, 2))), [4, -1, *NOT_WHOLE], "an id is not"),
    "loss": (gluon.loss.SoftmaxCrossEntropyLoss(), [4, -1, *NOT_WHOLE], "a label is not"),
    "labelled logits": (lambda x, i: labelled_scores(x, i, 1), [4, -1, *NOT_WHOLE], "a label is not"),
    "constraint": (lambda x, i: x * npx.constraint_check(i < 4, "keep {i} below 4"), [4], "keep {i} below 4"),
    "lengths": (lambda x, i: npx.sequence_last(x.T, i, True), [5, 0, *NOT_WHOLE], "from 1 to <size>"),
    "average": (lambda x, i: np.average(x, 0, i - 1), [1], "add up to zero"),
    "power": (lambda x, i: 2 ** (i * 1).astype("int32"), [-1], "negative integer"),
}


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_a_bad_value_fails_in_a_node_that_gives_the_reason(name, is_used, path):
    function, bad, reason = CASES[name]
    block = Model(lambda self, x, i: (function(x, i), x + 1)[not is_used :])
    for dtype in ("int64", "float32") if is_used else ("int64",):
        run = session_for(mx.onnx.export(block, path, normal(3, 4), np.full(3, 2, dtype)))
        good = [normal(5, 4), np.array([1, 3, 2, 1, 3], dtype)]
        assert_same(run(good), block(*good), 1e-6)
        for value in bad:
            if dtype == "float32" or isinstance(value, int):
                assert_both_fail(block, run, [normal(2, 4), np.array([1, value], dtype)], reason)


def test_an_unsigned_index_does_not_wrap_around_and_a_nan_is_no_index(path):
    for function, bad in [
        (lambda x, i: x[:, i], numpy.array([2**64 - 1], "uint64")),
        (lambda x, i: x[:, (i * 1e30).astype("int64")], numpy.array([math.inf], "float32")),
    ]:
        block, inputs = nn.HybridLambda(function), [normal(1, 4), np.asarray(bad)]
        assert_both_fail(block, session_for(mx.onnx.export(block, path, *inputs)), inputs, "out of range")


@pytest.mark.parametrize(("dtype", "rounded"), [("float32", 2**24 + 1), ("float16", 2**11 + 1)])
@pytest.mark.parametrize("function", [lambda x, i: np.concatenate([x, i]), np.maximum])
def test_an_integer_that_a_float_would_round_is_found(function, dtype, rounded, path):
    block, x = nn.HybridLambda(function), np.ones(3, dtype)
    run = session_for(mx.onnx.export(block, path, x, np.ones(3, "int32")))
    assert_both_fail(block, run, [x, np.full(3, rounded, "int32")], "cannot hold")


def test_a_check_of_weights_alone_is_not_folded_away(path):
    def forward(self, x):
        npx.constraint_check(self.scale.data() > 0, "the scale must be positive")
        return x + 1

    block = Model(forward, scale=gluon.Parameter(shape=(2,)))
    block.initialize("zeros")
    assert_both_fail(block, session_for(mx.onnx.export(block, path, normal(3))), [normal(3)], "must be positive")


def test_a_check_passes_and_fails_where_the_only_output_is_empty(path):
    block = nn.HybridLambda(lambda x: (npx.constraint_check(x > 0, "not positive"), x[:, :0])[1])
    run = session_for(mx.onnx.export(block, path, normal(3, 2)))
    assert [run([np.ones((size, 2))])[0].shape for size in (0, 2)] == [(0, 0), (2, 0)]
    assert_both_fail(block, run, [np.zeros((2, 2))], "not positive")


@pytest.mark.parametrize("layer", [rnn.GRU, lambda size: rnn.LSTM(size, projection_size=2)])
def test_the_lengths_of_a_recurrent_layer(layer, path):
    block = ready(layer(3), normal(4, 3, 2))
    run = session_for(mx.onnx.export(block, path, normal(4, 3, 2), None, np.ones(3)))
    for value in (5, -1, *NOT_WHOLE):
        assert_both_fail(block, run, [normal(4, 2, 2), None, np.array([1, value], "float32")], "not a whole number")


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_the_offsets_of_bags(mode, path):
    def inputs(segments, groups):
        return [np.array([0, 1, 2, 3]), normal(4), np.array(segments, "float32"), np.array(groups, "float32")]

    block = ready(nn.EmbeddingBag(7, 3, mode), *(good := inputs([1, 4], [0, 1, 3, 4])))
    run = session_for(mx.onnx.export(block, path, *good))
    assert_same(run(good), block(*good), 1e-6)
    for segments, groups, reason in [
        ([1, 4], [-1, 1, 3, 4], "of groups is negative"),
        ([1.5, 4], [0, 1, 3, 4], "of segments is negative or not a whole number"),
        ([3, 4], [1, 3, 2, 4], "of groups falls"),
        ([2, 4], [0, 1, 3, 4], "last group must end"),
        ([1, 3], [0, 1, 3, 3], "not the number of ids"),
        ([1, 5], [0, 1, 3, 5], "not the number of ids"),
    ]:
        assert_both_fail(block, run, inputs(segments, groups), reason)


def test_a_full_cache_grows_in_the_block_but_is_an_error_in_the_model(path):
    block, inputs = built("cached_attention")
    run = session_for(mx.onnx.export(block, path, *inputs(3)))
    full = [*inputs(2)[:3], np.array(numpy.int64(5))]
    assert max(x.shape[2] for x in pytree.leaves(block(*full)) if x.ndim == 4) > full[1].shape[2]
    with pytest.raises(Exception, match=r"Name:'[^ ]*: [^\n]*cache"):
        run(full)


def test_an_unused_result_that_may_fail_and_has_no_converter_is_refused(path):
    with pytest.raises(RuntimeError, match=r"'inv' .* has no counterpart"):
        mx.onnx.export(nn.HybridLambda(lambda x: (np.linalg.inv(x), x)[1]), path, normal(3, 2, 2))


def test_every_converted_operator_that_may_fail_has_its_check():
    may_fail = {name for name, op in OPERATORS.items() if op.may_fail and name in CONVERTERS}
    by_numpy, with_bodies = {"sort", "argsort", "cumsum", "norm"}, {"if", "loop"}
    assert may_fail - set(CHECKS) == by_numpy | with_bodies
