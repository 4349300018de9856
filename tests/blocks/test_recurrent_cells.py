import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from block_checks import check_against, randomized
from glueball import autograd, gluon, np
from glueball.gluon import nn, rnn
from helpers import Counted, falls_back
from operator_table import recurrent

X = numpy.random.default_rng(0).normal(size=(3, 4, 2))


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell, **options):
        super().__init__()
        self.cell, self.options = cell, {"merge_outputs": True} | options

    def forward(self, x):
        return self.cell.unroll(x.shape[1], x, **self.options)[0]


class Adder(rnn.HybridRecurrentCell):
    """A user's cell: the running total of its inputs."""

    def __init__(self, width=2):
        super().__init__()
        self.width = width

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, self.width), "__layout__": "NC"}]

    def forward(self, inputs, states):
        return inputs + states[0], [inputs + states[0]]


def stack_of(*cells):
    stack = rnn.HybridSequentialRNNCell()
    stack.add(*cells)
    return stack


@pytest.mark.parametrize(("kind", "mode"), [(rnn.LSTMCell, "lstm"), (rnn.GRUCell, "gru"), (rnn.RNNCell, "rnn_tanh")])
def test_an_unrolled_bidirectional_stack_agrees_with_numpy(kind, mode, hybridize):
    lengths, cell = [4, 0, 2], stack_of(*(rnn.BidirectionalCell(kind(2), kind(2)) for _ in range(2)))
    block = randomized(Unrolled(cell, valid_length=lengths), X)
    block.hybridize(hybridize, strict=True)

    def reference(weights, x):
        flat = numpy.concatenate(
            [weights[key].ravel() for end in ("weight", "bias") for key in weights if str(key).endswith(end)]
        )
        options = {"mode": mode, "state_size": 2, "num_layers": 2, "bidirectional": True}
        return recurrent.rnn(x.swapaxes(0, 1), flat, numpy.zeros((4, 3, 2)), None, lengths, **options).swapaxes(0, 1)

    check_against(reference, block, X)


def test_unroll_takes_and_gives_lists_or_arrays_in_either_layout():
    x, totals = np.array(X), numpy.cumsum(X, 1)
    outputs, (state,) = Adder().unroll(4, x)
    assert isinstance(outputs, list)
    assert_allclose(np.stack(outputs, 1).asnumpy(), totals, atol=1e-6)
    assert_allclose(state.asnumpy(), totals[:, -1], atol=1e-6)
    merged, _ = Adder().unroll(4, list(x.swapaxes(0, 1)), [np.ones((3, 2))], "TNC", True)
    assert_allclose(merged.asnumpy(), totals.swapaxes(0, 1) + 1, atol=1e-6)


def test_padding_is_cleared_and_the_states_stop_at_it():
    x = np.array([[[1], [2], [numpy.nan]], [[numpy.nan]] * 3])
    outputs, (state,) = rnn.ResidualCell(Adder(1)).unroll(3, x, [np.full((2, 1), 10.0)], valid_length=[2, 0])
    assert (outputs[..., 0].tolist(), state.tolist()) == ([[12, 15, 0], [0, 0, 0]], [[13], [10]])


def test_stepping_a_stack_by_hand_equals_unrolling_it(hybridize):
    cell = stack_of(rnn.LSTMPCell(3, 2), rnn.DropoutCell(0.5), rnn.ResidualCell(rnn.RNNCell(2, nn.PReLU())))
    expected = randomized(Unrolled(cell), X)(np.asarray(X))
    cell.hybridize(hybridize, strict=True)
    states = cell.begin_state(3)
    for step in range(4):
        output, states = cell(np.asarray(X[:, step]), states)
        assert np.array_equal(output, expected[:, step])
    assert (len(cell), len(states), len(cell[2].params)) == (3, 3, 4)


def test_a_convolutional_cell_gives_the_same_with_the_channels_last(hybridize):
    images = numpy.random.default_rng(1).normal(size=(2, 2, 3, 4, 5))
    first, last = (
        Unrolled(
            rnn.BidirectionalCell(
                *(kind(shape, 2, (2, 3), 3, conv_layout=layout) for kind in (rnn.Conv2DLSTMCell, rnn.Conv2DGRUCell))
            )
        )
        for shape, layout in (((3, 4, 5), "NCHW"), ((4, 5, 3), "NHWC"))
    )
    weights = {path: x.data() for path, x in randomized(first, images).collect_params().items()}
    last.load_dict(
        {path: np.moveaxis(x, 1, -1) if x.ndim > 1 else x for path, x in weights.items()},
        cast_dtype=True,
        dtype_source="saved",
    )
    last.hybridize(hybridize)
    result = last(np.moveaxis(np.asarray(images), 2, -1))
    assert_allclose(np.moveaxis(result, -1, 2).asnumpy(), first(np.asarray(images)).asnumpy(), atol=1e-13)


def in_training(block, *args):
    mx.random.seed(5)
    with autograd.train_mode():
        return block(*args).asnumpy()


ONES = np.ones((50, 3, 40))


@pytest.mark.parametrize(
    ("rates", "kept", "dropped"),
    [((0.5, 0, 0), [2, 4, 6], [0, 0, 0]), ((0, 0.5, 0), [1, 3, 7], [1, 1, 1]), ((0, 0, 0.5), [2, 4, 6], [0, 0, 0])],
)
def test_variational_dropout_draws_once_for_each_sequence(rates, kept, dropped, hybridize):
    block = Unrolled(rnn.VariationalDropoutCell(Adder(40), *rates))
    block.hybridize(hybridize, strict=True)
    with autograd.train_mode():
        first, second = (block(ONES).asnumpy().swapaxes(1, 2) for _ in range(2))
    is_kept = (first == kept).all(2)
    assert (is_kept | (first == dropped).all(2)).all()
    assert 0.45 < is_kept.mean() < 0.55
    assert (first != second).any()
    assert (block(ONES).asnumpy().swapaxes(1, 2) == [1, 2, 3]).all()


def test_zoneout_repeats_the_last_output_or_state(hybridize):
    outputs, states = (Unrolled(rnn.ZoneoutCell(Adder(40), *rates)) for rates in ((0.25, 0), (0, 0.25)))
    for block in (outputs, states):
        block.hybridize(hybridize, strict=True)
        assert (block(ONES).asnumpy().swapaxes(1, 2) == [1, 2, 3]).all()
    y = in_training(outputs, ONES)
    is_repeated = numpy.diff(y, axis=1, prepend=0) == 0
    assert (is_repeated | (y == [[1], [2], [3]])).all()
    assert 0.22 < is_repeated.mean() < 0.28
    rises = numpy.diff(in_training(states, ONES), axis=1)
    assert set(rises.flat) == {0, 1}
    assert 0.72 < rises.mean() < 0.78


def remembering():
    return stack_of(rnn.VariationalDropoutCell(rnn.ZoneoutCell(Adder(40), 0.3, 0.3), 0.3, 0.3, 0.3))


def by_hand(cell):
    def run(x):
        cell.reset()
        states, outputs = cell.begin_state(len(x)), []
        for step in range(x.shape[1]):
            output, states = cell(x[:, step], states)
            outputs.append(output)
        return np.stack(outputs, 1)

    return run


def test_cells_that_remember_give_the_same_however_they_are_run():
    expected, cell = in_training(Unrolled(remembering()), ONES), remembering()
    cell.hybridize(strict=True)
    whole = Counted(Unrolled(remembering()))
    for run in (by_hand(cell), Unrolled(cell), whole) * 2:
        assert_array_equal(in_training(run, ONES), expected)
    assert whole.runs == 1
    stepper = Counted(by_hand(remembering()))
    with falls_back("keeps values from step to step; call its unroll"):
        assert_array_equal(in_training(stepper, ONES), expected)


def test_variational_dropout_goes_around_a_bidirectional_cell():
    y = in_training(Unrolled(rnn.VariationalDropoutCell(rnn.BidirectionalCell(Adder(40), Adder(40)), 0.5)), ONES)
    assert set((y[..., :40] + y[..., 40:]).flat) == {0, 8}


def test_a_dropout_cells_axes_are_those_of_what_it_is_given():
    whole, steps = (
        in_training(Unrolled(cell), ONES) for cell in (rnn.DropoutCell(0.5, 1), stack_of(rnn.DropoutCell(0.5, 1)))
    )
    assert set(whole.flat) == set(steps.flat) == {0, 2}
    assert (whole == whole[:, :1]).all()
    assert (steps == steps[:, :, :1]).all()
    assert (steps != steps[:, :1]).any()


def test_gluon_2s_call_of_infer_shape_is_accepted():
    cell = rnn.GRUCell(2)
    cell.infer_shape(0, np.array(X), False)
    assert repr(cell) == "GRUCell(2 -> 6)"


def step(cell, x, states):
    cell.initialize()
    return cell(np.ones(x), [np.ones(shape) for shape in states])


def without_reset():
    cell = rnn.VariationalDropoutCell(Adder(), 0.5)
    with autograd.train_mode():
        for batch in (1, 3):
            step(cell, (batch, 2), [(batch, 2)])


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: step(rnn.LSTMCell(2), (3, 2), [(3, 2)]), ValueError, "a batch of 3 needs states of the shapes"),
        (lambda: step(rnn.GRUCell(2), (3, 2), [(1, 2)]), ValueError, r"\[\(3, 2\)\], not \[\(1, 2\)\]"),
        (lambda: step(rnn.GRUCell(2), (3, 4, 2), [(3, 2)]), ValueError, "for a sequence, use unroll"),
        (lambda: step(stack_of(Adder(), Adder()), (3, 2), [(3, 2)]), ValueError, "has 2 states, but got 1"),
        (lambda: step(rnn.ResidualCell(rnn.GRUCell(2)), (3, 1), [(3, 2)]), ValueError, "must have one shape"),
        (lambda: step(rnn.BidirectionalCell(Adder(), Adder()), (3, 2), []), NotImplementedError, "call unroll"),
        (lambda: step(rnn.Conv1DRNNCell((1, 4), 1, 1, 1), (1, 1, 1), [(1, 1, 4)]), ValueError, "input_shape is"),
        (lambda: Adder().unroll(3, np.array(X)), ValueError, "length is 3, but the inputs have 4 steps"),
        (lambda: Adder().unroll(4, np.array(X), layout="NCT"), ValueError, "the layout must start with"),
        (lambda: Adder().unroll(4, np.array(X), valid_length=[1, 2, 5]), ValueError, "length 5 is not"),
        (lambda: stack_of(nn.Dense(2)), TypeError, "takes recurrent cells"),
        (lambda: rnn.ZoneoutCell(rnn.BidirectionalCell(Adder(), Adder())), ValueError, "modify the two cells"),
        (lambda: rnn.ZoneoutCell(Adder(), 2), ValueError, "zoneout_outputs must be from 0 to 1"),
        (lambda: rnn.Conv1DGRUCell((1, 4), 1, 3, 2), ValueError, "h2h_kernel must be odd"),
        (lambda: rnn.Conv1DGRUCell((1, 2), 1, 3, 3), ValueError, "does not fit input_shape"),
        (without_reset, ValueError, r"call reset\(\) between sequences"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    "make", [lambda: rnn.LSTMCell(3), lambda: rnn.BidirectionalCell(rnn.GRUCell(1), rnn.RNNCell(2))]
)
def test_unrolling_zero_steps_has_zero_gradients(make):
    cell = make()
    cell.initialize()
    for steps in (2, 0):
        with autograd.record():
            outputs, states = cell.unroll(steps, np.ones((4, steps, 2)), merge_outputs=True)
        outputs.backward()
    assert outputs.shape == (4, 0, 3)
    assert not any(x.any() for x in (*states, *(p.grad() for p in cell.collect_params().values())))
    assert cell.unroll(0, np.ones((4, 0, 2)))[0] == []


def test_new_first_states_bring_new_dropout_masks():
    cell, x = rnn.VariationalDropoutCell(Adder(40), drop_inputs=0.5), np.ones((5, 40))
    with autograd.train_mode():
        first, second = (cell(x, cell.begin_state(5))[0] for _ in range(2))
    assert not np.array_equal(first, second)
