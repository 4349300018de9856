"""The recurrent layers' kernels, against NumPy and against autograd over the unrolled steps, both in float64."""

import functools
import itertools
import random
from unittest import mock

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.nd.ops.nn import recurrent
from helpers import Counted, assert_near, normals, outcome, seeds, variable
from operator_table import recurrent as reference

CLIPPED = {"lstm_state_clip_min": -0.4, "lstm_state_clip_max": 0.5}
KINDS = {
    "lstm": {"mode": "lstm"},
    "gru": {"mode": "gru"},
    "tanh": {"mode": "rnn_tanh"},
    "relu": {"mode": "rnn_relu"},
    "projected": {"mode": "lstm", "projection_size": 3},
    "clipped": {"mode": "lstm", **CLIPPED, "lstm_state_clip_nan": True},
    "projected and clipped": {"mode": "lstm", "projection_size": 19, **CLIPPED},
}


class Case:
    def __init__(self, kind, steps, batch, features, units, layers=1, both=False, lengths=None, **options):
        self.options = {**KINDS[kind], "state_size": units, "num_layers": layers, "bidirectional": both, **options}
        self.options |= {"state_outputs": True, "use_sequence_length": lengths is not None}
        net = recurrent.Recurrence(
            "rnn", self.options["mode"], units, layers, both, 0, KINDS[kind].get("projection_size")
        )
        self.inputs = normals((steps, batch, features), (net.parameter_count(features),), *net.state_shapes(batch))
        self.inputs[1] /= max(features, units, net.output_size) ** 0.5
        self.lengths = lengths

    def results(self, *arrays):
        return npx.rnn(*arrays, sequence_length=self.lengths, **self.options)

    def joined(self, *arrays):
        return np.concatenate([x.ravel() for x in self.results(*arrays)])

    def in_numpy(self):
        inputs = [x.astype("float64") for x in self.inputs]
        return numpy.concatenate(
            [x.ravel() for x in reference.rnn(*inputs, sequence_length=self.lengths, **self.options)]
        )


def unrolled_outcome(function, inputs):
    in_steps = mock.Mock(all_outputs=lambda *operands, attrs: recurrent.unrolled(attrs, *operands))
    with mx.cpu(), mock.patch.object(recurrent, "SWEEP", in_steps):
        return outcome(function, inputs, "float64")


def random_case(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    steps, batch = rng.choice([1, 2, 9]), rng.choice([1, 3, 5, 16, 37])
    lengths = [rng.randint(0, steps) for _ in range(batch)] if seed % 3 != 2 else None
    sizes = rng.choice([1, 20]), rng.choice([1, 5, 32, 70]), rng.choice([1, 2])
    return Case(kind, steps, batch, *sizes, both=seed % 2 == 0, lengths=lengths)


@pytest.mark.parametrize("kind", KINDS)
def test_random_layers(kind, device, instruction_set):
    for seed in seeds(0, 6, on_gpu=3):
        case = random_case(kind, seed)
        expected = unrolled_outcome(case.joined, case.inputs)
        assert_near(expected[:1], [case.in_numpy()], 1e-12)
        assert_near(outcome(case.joined, case.inputs, "float64"), expected, 1e-12)
        assert_near(outcome(case.joined, case.inputs), expected)
        assert_near(outcome(Counted(case.joined), case.inputs), expected)


@pytest.mark.parametrize("kind", ["gru", "projected"])
@pytest.mark.parametrize("result", [0, -1])
@pytest.mark.parametrize("varying", [0, 1, 2])
def test_one_result_and_one_variable_at_a_time(kind, result, varying, hybridize):
    case = Case(kind, 4, 6, 3, 9, both=True, lengths=[2, 4, 0, 1, 4, 3])

    def function(x):
        arrays = [x if index == varying else np.array(given, x.dtype) for index, given in enumerate(case.inputs)]
        return case.results(*arrays)[result]

    inputs = [case.inputs[varying]]
    assert_near(outcome(Counted(function, hybridize), inputs), unrolled_outcome(function, inputs))


@pytest.mark.parametrize("kind", ["gru", "projected"])
@pytest.mark.parametrize("sizes", [(0, 3, 2), (3, 0, 2), (3, 6, 0), (3, 6, 2)], ids=str)
def test_nothing_to_multiply(kind, sizes, device):
    """No steps, no samples, no features, or nothing but padding."""
    steps, batch, features = sizes
    for lengths in (None, numpy.full(batch, steps if features == 0 else 0)):
        case = Case(kind, *sizes, 4, both=True, lengths=lengths)
        assert_near(outcome(case.joined, case.inputs), unrolled_outcome(case.joined, case.inputs))


def test_operands_in_any_layout(device, hybridize):
    case = Case("lstm", 5, 7, 6, 8, both=True, lengths=[5, 1, 0, 3, 5, 2, 4])

    def scattered(order, x, weights, *states):
        back = numpy.argsort(order).tolist()
        x, *states = (each[::-1].transpose(order).copy().transpose(back)[::-1] for each in (x, *states))
        return case.results(x, np.repeat(weights, 2)[::2], *states)[0].transpose(order)[::-1]

    for order in [(1, 0, 2), (2, 1, 0)]:
        function = functools.partial(scattered, order)
        assert_near(outcome(Counted(function, hybridize), case.inputs), unrolled_outcome(function, case.inputs))


def test_half_precision_is_rounded_once(device):
    case = Case("gru", 20, 3, 4, 8, layers=2, both=True, lengths=[20, 0, 7])
    case.inputs = [x.astype("float16") for x in case.inputs]
    found = outcome(case.joined, case.inputs, "float16")
    assert {x.dtype.name for x in found} == {"float16"}
    assert_allclose(found[0], case.in_numpy(), rtol=2**-11, atol=1e-5)
    assert_near(found, unrolled_outcome(case.joined, case.inputs), 2e-3)


@pytest.mark.parametrize("kind", ["lstm", "projected"])
def test_bfloat16_with_or_without_a_projection(kind, device):
    case = Case(kind, 6, 3, 4, 8)
    case.inputs = [x.astype(np.bfloat16) for x in case.inputs]
    found = outcome(Counted(case.joined), case.inputs, "bfloat16")
    assert_allclose(found[0].astype("float64"), case.in_numpy(), rtol=2**-8, atol=1e-4)
    assert_near(found, unrolled_outcome(case.joined, case.inputs), 2**-6)


def test_dropout_between_layers(hybridize):
    case = Case("gru", 4, 6, 3, 5, layers=3, both=True, lengths=[4, 2, 0, 1, 3, 4], p=0.3)
    found = outcome(Counted(case.joined, hybridize), case.inputs)
    assert_near(found, unrolled_outcome(case.joined, case.inputs))
    assert abs(found[0] - case.in_numpy()).max() > 0.1


@pytest.mark.parametrize("kind", ["gru", "relu", "projected and clipped"])
def test_nothing_in_the_padding_is_read(kind, device):
    """Neither of the input, nor of the outputs' cotangent, nor the states of a sample without steps."""
    case, found = Case(kind, 4, 5, 3, 6, layers=2, both=True, lengths=[2, 4, 0, 1, 3]), []
    is_valid = numpy.arange(4)[:, None, None] < numpy.array(case.lengths)[:, None]
    for padding in (0, numpy.nan):
        x, weights, *states = case.inputs
        arrays = [numpy.where(is_valid, x, padding), weights, *(numpy.where(is_valid[0], s, padding) for s in states)]
        arrays = [variable(each, "float32") for each in arrays]
        with autograd.record():
            y = case.results(*arrays)[0]
        y.backward(np.array(numpy.where(is_valid, numpy.ones(y.shape), padding), "float32"))
        assert not numpy.where(is_valid, 0, y.asnumpy()).any()
        found.append(numpy.concatenate([z.asnumpy().ravel() for z in (y, *(each.grad for each in arrays))]))
    assert numpy.isfinite(found).all()
    assert_array_equal(*found)


@pytest.mark.parametrize("clip_nan", [False, True])
def test_clipping_has_autograds_gradient_on_the_bounds_and_at_nan(clip_nan, device):
    case = Case("lstm", 1, 1, 1, 5, lstm_state_clip_min=-1, lstm_state_clip_max=2, lstm_state_clip_nan=clip_nan)
    case.inputs[1][:] = 0  # so the memory is halved
    case.inputs[3][:] = [-4, -2, 4, 5, numpy.nan]
    found, expected = outcome(case.joined, case.inputs), unrolled_outcome(case.joined, case.inputs)
    assert_array_equal(found[-1].ravel() != 0, [False, True, True, False, not clip_nan])
    assert_near(found, expected)


@pytest.mark.parametrize("length", [-1, 4, 1.5, numpy.nan, numpy.inf, 2**40])
def test_a_bad_length_is_refused_on_any_call(length, device, hybridize):
    case = Case("gru", 3, 2, 2, 2, lengths=())
    block = Counted(lambda *arrays: npx.rnn(*arrays[:3], sequence_length=arrays[3], **case.options)[0], hybridize)
    arrays, dtype = list(map(np.array, case.inputs)), type(length)
    block(*arrays, np.array([3, 0], dtype))
    with pytest.raises(
        ValueError, match=f"rnn: length {length} is not a whole number from 0 to 3, the number of steps"
    ):
        block(*arrays, np.array([3, length], dtype))[0].wait_to_read()


def test_the_states_and_lengths_may_be_overwritten_before_backward():
    case = Case("gru", 3, 2, 2, 4, lengths=np.array([3.0, 1.0], "float64"))
    expected = outcome(case.joined, case.inputs)
    x, weights, state = variable(case.inputs[0]), *map(np.array, case.inputs[1:])
    case.lengths.attach_grad()
    with autograd.record():
        y = case.joined(x, weights, state)
    state[:], case.lengths[:] = 9, 2
    y.backward(np.array(normals(y.shape, seed=1)[0]))
    assert_array_equal(x.grad, expected[1])


@pytest.mark.parametrize("kind", ["lstm", "gru", "projected"])
@pytest.mark.parametrize(("batch", "units"), [(3, 300), (12, 300), (41, 40)])
def test_the_same_bits_on_any_number_of_threads_and_in_both_modes(kind, batch, units, set_threads):
    for lengths in (None, numpy.random.default_rng(0).integers(0, 6, batch)):
        case, found = Case(kind, 5, batch, 70, units, both=lengths is not None, lengths=lengths), set()
        for count, hybridize in zip((1, 2, 3, 5), itertools.cycle([False, True])):
            set_threads(count)
            found.add(b"".join(x.tobytes() for x in outcome(Counted(case.joined, hybridize), case.inputs)))
        assert len(found) == 1


@pytest.mark.parametrize("kind", ["gru", "projected and clipped"])
def test_the_operators_do_not_depend_on_the_steps_or_the_batch(kind, device):
    def operators(steps, batch):
        case = Case(kind, steps, batch, 2, 3, layers=2, both=True, lengths=[1] * batch, p=0.5)
        with mx.profiler.Profiler() as profiler:
            outcome(case.joined, case.inputs)
        return [event.name for event in profiler.events]

    few = operators(2, 2)
    assert (few.count("recurrence"), few.count("recurrence_gradient")) == (2, 2)
    assert operators(11, 7) == few


@pytest.mark.parametrize("kind", ["lstm", "gru", "tanh", "projected and clipped"])
@pytest.mark.parametrize("lengths", [None, [1, 3, 0]])
def test_second_derivatives(kind, lengths, hybridize):
    case = Case(kind, 3, 3, 4, 3, layers=2, both=True, lengths=lengths)
    block = Counted(case.joined, hybridize)
    directions = normals(*(x.shape for x in case.inputs), seed=2)

    def penalty(distance, create_graph=False):
        arrays = [
            variable(x + distance * d.astype(float), "float64") for x, d in zip(case.inputs, directions, strict=True)
        ]
        with autograd.record():
            gradients = autograd.grad(block(*arrays) ** 2, arrays, create_graph=create_graph)
            return sum((gradient**2).sum() for gradient in gradients), arrays

    total, arrays = penalty(0, create_graph=True)
    total.backward()
    derivative = sum((x.grad.asnumpy() * d).sum() for x, d in zip(arrays, directions, strict=True))
    assert_allclose(derivative, (penalty(1e-7)[0].item() - penalty(-1e-7)[0].item()) / 2e-7, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lengths", [None, [3], [2, 0, 1, 0, 0, 1]], ids=str)
def test_weights_that_stay_packed_give_the_same_bits_and_follow_a_write(lengths, dtype):
    layer = gluon.rnn.LSTM(40, bidirectional=True, projection_size=9, input_size=30, dtype=dtype)
    layer.initialize()
    x = np.array(normals((8, len(lengths or [0]), 30))[0], dtype)
    lengths = lengths and np.array(lengths)
    expected = layer(x, None, lengths)
    layer.hybridize()
    for _ in range(3):
        assert_array_equal(layer(x, None, lengths), expected)
    layer.rnn_param.set_data(layer.rnn_param.data() * 2)
    changed = layer(x, None, lengths)
    layer.hybridize(False)
    assert_array_equal(changed, layer(x, None, lengths))
