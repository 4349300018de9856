import copy
import pickle
import runpy
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from block_checks import check_against, randomized
from glueball import autograd, np
from glueball.gluon import rnn
from helpers import Counted, variable
from operator_table import recurrent

SAMPLES = Path(__file__).parents[1] / "samples"
SCENARIOS = runpy.run_path(str(SAMPLES / "sequence_scenarios.py"))["SCENARIOS"]
X = numpy.random.default_rng(0).normal(size=(4, 3, 2))


@pytest.mark.parametrize("name", SCENARIOS)
def test_results_are_mxnets(name, hybridize):
    with numpy.load(SAMPLES / "mxnet2-sequences.npz") as recorded:
        expected = [recorded[key] for key in recorded if key.startswith(f"{name}.")]
    for position, (result, wanted) in enumerate(zip(SCENARIOS[name](mx, hybridize), expected, strict=True)):
        assert_allclose(result.asnumpy(), wanted, rtol=1e-5, atol=2e-6, strict=True, err_msg=f"result {position}")


def test_mxnets_parameter_file_fits(chain, hybridize):
    net = chain(rnn.LSTM(4, 2, layout="NTC", bidirectional=True))
    net.load_parameters(SAMPLES / "mx20-lstm.params")
    net.hybridize(hybridize)
    with numpy.load(SAMPLES / "mx20-lstm-expected.npz") as recorded:
        for x, y in (("x", "y"), ("x_other", "y_other")):
            assert_allclose(net(np.array(recorded[x])).asnumpy(), recorded[y], rtol=1e-5, atol=1e-6)
    assert repr(net[0]) == "LSTM(3 -> 4, NTC, num_layers=2, bidirectional)"


def test_a_projected_stack_on_ragged_batches_agrees_with_numpy(hybridize):
    layer = randomized(rnn.LSTM(3, 2, "NTC", bidirectional=True, projection_size=2), X)
    layer.hybridize(hybridize)
    lengths, options = [3, 0, 1, 2], {"state_size": 3, "num_layers": 2, "bidirectional": True, "projection_size": 2}

    def reference(weights, x):
        states = numpy.zeros((4, 4, 2)), numpy.zeros((4, 4, 3))
        return recurrent.rnn(x.swapaxes(0, 1), weights["rnn_param"], *states, lengths, mode="lstm", **options).swapaxes(
            0, 1
        )

    check_against(reference, layer, X, sequence_length=np.array(lengths))


@pytest.mark.parametrize("kind", [rnn.LSTM, rnn.GRU])
def test_padding_reaches_neither_results_nor_gradients(kind, hybridize):
    layer, found = randomized(kind(2, bidirectional=True), X), []
    layer.hybridize(hybridize)
    for padding in (0, numpy.nan):
        x = variable(numpy.where(numpy.arange(4)[:, None, None] < [[2], [4], [1]], X, padding), "float64")
        with autograd.record():
            y, states = layer(x, layer.begin_state(3), np.array([2, 4, 1]))
        autograd.backward([y, *states])
        found.append(numpy.concatenate([z.asnumpy().ravel() for z in (y, *states, x.grad, layer.rnn_param.grad())]))
    assert numpy.isfinite(found).all()
    assert_array_equal(*found)


def test_carrying_the_states_continues_the_sequence_and_its_gradient(hybridize):
    layer, gradients = randomized(rnn.LSTM(3, 2), X), []
    layer.hybridize(hybridize)
    for parts in ([X], [X[:2], X[2:2], X[2:]]):
        states = layer.begin_state(3)
        with autograd.record():
            for part in parts:
                _, states = layer(np.asarray(part), states)
        states[1].backward()
        gradients.append(layer.rnn_param.grad().asnumpy())
    assert gradients[0].any()
    assert_allclose(*gradients, rtol=0, atol=1e-14)


@pytest.mark.parametrize("comes_first", [True, False])
def test_gradients_are_right_beside_a_length_that_depends_on_values(comes_first):
    layer, gradients = randomized(rnn.GRU(3), X), []

    def select(x):
        kept = x[x > 0].sum() if comes_first else 1
        y = layer(x)
        return kept * np.square(y[y > 0]).sum()

    for block in (select, Counted(select)):
        for x in (X, -X):
            with autograd.record():
                loss = block(np.asarray(x))
            loss.backward()
        gradients.append(layer.rnn_param.grad().asnumpy())
    assert block.runs == 1
    assert_allclose(*gradients, rtol=1e-12)


def test_a_penalty_on_the_inputs_gradient_reaches_the_weights(hybridize):
    layer, x = randomized(rnn.LSTM(3, projection_size=2), X), variable(X, "float64")
    layer.hybridize(hybridize)
    weights = layer.rnn_param.data().asnumpy()
    direction = numpy.random.default_rng(1).normal(size=weights.shape)

    def penalty(step):
        layer.rnn_param.set_data(weights + step * direction)
        with autograd.record():
            return np.square(autograd.grad(layer(x).sum(), [x], create_graph=True)[0]).sum()

    derivative = (float(penalty(1e-6)) - float(penalty(-1e-6))) / 2e-6
    penalty(0).backward()
    assert_allclose(layer.rnn_param.grad().asnumpy() @ direction, derivative, rtol=1e-6)


def test_a_frozen_layer_still_passes_gradients_to_its_input(hybridize):
    layer, gradients = randomized(rnn.GRU(3), X), []
    layer.hybridize(hybridize)
    for layer.rnn_param.grad_req in ("write", "null"):
        x = variable(X, "float64")
        with autograd.record():
            y = layer(x)
        y.backward()
        gradients.append(x.grad.asnumpy())
    assert_array_equal(*gradients)


def test_backward_never_uses_weights_that_were_written_after_recording():
    layer = randomized(rnn.RNN(3, activation="tanh"), X)

    def gradient(factor):
        with autograd.record():
            y = layer(np.asarray(X))
        if factor != 1:
            layer.rnn_param.set_data(layer.rnn_param.data() * factor)
        y.backward()
        return layer.rnn_param.grad().asnumpy()

    with pytest.raises(RuntimeError, match="overwritten by set_data"):
        gradient(2)
    layer.hybridize()  # a graph keeps the old values instead
    assert_array_equal(gradient(1), gradient(2))


def test_dropout_lies_only_between_layers_and_only_in_training(hybridize):
    double = randomized(rnn.GRU(3, 2, dropout=1), X)
    x, other = np.asarray(X), np.asarray(-X)
    double.hybridize(hybridize)
    assert not np.array_equal(double(x), double(other))
    with autograd.train_mode():
        assert np.array_equal(double(x), double(other))
        assert double(x).all()


@pytest.mark.parametrize("kind", [rnn.RNN, rnn.LSTM, rnn.GRU])
def test_dropout_of_one_layer_is_refused(kind):
    with pytest.raises(ValueError, match=r"dropout=0\.5 applies between layers, and there is only one"):
        kind(3, dropout=0.5)


def test_initializers_meet_each_matrix_on_its_own():
    layer = rnn.LSTM(2, input_size=3, h2h_weight_initializer=mx.init.Orthogonal(1), i2h_bias_initializer="ones")
    layer.initialize(mx.init.Constant(5))
    i2h, h2h, i2h_bias, h2h_bias = numpy.split(layer.rnn_param.data().asnumpy(), [24, 40, 48])
    assert (set(i2h), set(i2h_bias), set(h2h_bias)) == ({5}, {1}, {0})
    assert_allclose(h2h.reshape(8, 2).T @ h2h.reshape(8, 2), numpy.eye(2), atol=1e-6)


def test_the_memory_is_clipped_and_may_lose_its_nans():
    memory = np.array([[[numpy.nan, 9, -9]]])
    for clip_nan, first in ((False, numpy.nan), (True, -1)):
        layer = rnn.LSTM(3, state_clip_min=-1, state_clip_max=2, state_clip_nan=clip_nan)
        layer.initialize("zeros")
        assert_array_equal(layer(np.ones((1, 1, 1)), [np.zeros((1, 1, 3)), memory])[1][1].asnumpy(), [[[first, 2, -1]]])


def test_first_states_follow_the_parameters():
    layer = rnn.LSTM(4, 3, bidirectional=True, projection_size=2, dtype="float16")
    layer.initialize(device=mx.cpu(1))
    states = layer.begin_state(5)
    assert [(x.shape, x.dtype, x.device) for x in states] == [((6, 5, n), "float16", mx.cpu(1)) for n in (2, 4)]
    assert layer(np.ones((2, 5, 1), "float16", device=mx.cpu(1)), states)[0].dtype == "float16"
    chosen = layer.begin_state(1, np.ones, ctx=mx.cpu(), dtype="float64")[0]
    assert (chosen.device, chosen.dtype, bool(chosen.all())) == (mx.cpu(), "float64", True)


def test_an_empty_batch_has_zero_gradients(hybridize):
    layer = randomized(rnn.LSTM(3, bidirectional=True), X)
    layer.hybridize(hybridize)
    with autograd.record():
        y = layer(np.ones((4, 0, 2), "float64"))
    y.backward()
    assert (y.shape, bool(layer.rnn_param.grad().any())) == ((4, 0, 6), False)


@pytest.mark.parametrize("make", [rnn.LSTM, rnn.GRU, rnn.RNN])
@pytest.mark.parametrize("uses_outputs", [False, True])
def test_zero_steps_have_zero_gradients(make, uses_outputs, hybridize):
    layer = make(3, 2, bidirectional=True)
    layer.initialize()
    layer.hybridize(hybridize, strict=True)
    states = [variable(state + 1) for state in layer.begin_state(4)]
    for steps in (2, 0):  # the first pass leaves gradients that the second has to replace
        x = variable(numpy.ones((steps, 4, 2)))
        with autograd.record():
            outputs, finals = layer(x, states)
            total = (outputs if uses_outputs else finals[0]).sum()
        total.backward()
    assert outputs.shape == (0, 4, 6)
    assert_array_equal(finals[0].asnumpy(), 1)
    assert_array_equal(layer.rnn_param.grad().asnumpy(), 0)
    assert_array_equal(states[0].grad.asnumpy(), 0 if uses_outputs else 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_a_layer_can_be_copied_before_and_after_its_first_call(clone):
    layer = rnn.GRU(2)
    layer.initialize("ones")
    early, expected = clone(layer), layer(np.array(X))
    assert np.array_equal(early(np.array(X)), expected)
    assert np.array_equal(clone(layer)(np.array(X)), expected)


def call(layer, *args):
    layer.initialize()
    return layer(*args)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: rnn.LSTM(0), "LSTM: the hidden size must be at least 1"),
        (lambda: rnn.GRU(2, layout="NCT"), "GRU: the layout must be 'TNC' or 'NTC'"),
        (lambda: rnn.RNN(2, activation="sigmoid"), "must be 'relu' or 'tanh'"),
        (lambda: call(rnn.GRU(2), np.ones((3, 2))), r"three axes TNC, but its shape is \(3, 2\)"),
        (lambda: call(rnn.GRU(2, input_size=5), np.array(X)), "an input with 2 features .* takes 5 features"),
        (lambda: call(rnn.LSTM(2), np.array(X), np.ones((1, 3, 2))), "a batch of 3 needs states of the shapes"),
        (lambda: call(rnn.GRU(2), np.array(X), None, [1, 2, 5]), "length 5 is not a whole number from 0 to 4"),
        (lambda: call(rnn.GRU(2, use_sequence_length=True), np.array(X)), "so pass sequence_length"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    "make",
    [
        lambda: rnn.GRU(3, 2, "NTC", 0.5, bidirectional=True),
        lambda: rnn.LSTM(3, 2, "NTC", projection_size=2, state_clip_min=-0.3, state_clip_max=0.3, dtype="float16"),
    ],
    ids=["GRU", "LSTM"],
)
@pytest.mark.parametrize("has_lengths", [False, True])
def test_one_trace_serves_all_steps_and_batches(make, has_lengths, device):
    layer, rng = make(), numpy.random.default_rng(0)
    layer.initialize("normal")
    layer(np.ones((1, 1, 7), layer.rnn_param.dtype))
    block = Counted(lambda x, lengths: layer(x, None, lengths))

    def outcome(function, values, lengths):
        mx.random.seed(0)
        x = variable(values, layer.rnn_param.dtype)
        with autograd.record():
            y = function(x, lengths)
        y.backward()
        return numpy.concatenate([z.asnumpy().ravel() for z in (y, x.grad, layer.rnn_param.grad())])

    for batch, steps in [(4, 5), (4, 9), (11, 2), (6, 6)]:
        inputs = (
            rng.normal(size=(batch, steps, 7)),
            np.array(rng.integers(steps + 1, size=batch)) if has_lengths else None,
        )
        assert_array_equal(outcome(block, *inputs), outcome(block.function, *inputs))
    assert block.runs == 1
