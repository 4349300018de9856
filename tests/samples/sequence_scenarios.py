"""Programs on sequences for either library. As a script under MXNet 2.0.0b1, it records mxnet2-sequences.npz."""

import runpy
from pathlib import Path

import numpy

values = runpy.run_path(str(Path(__file__).with_name("scenarios.py")))["values"]


def _with_gradients(mx, block, x, run):
    """The outputs, the final states, and the gradients of the input and the parameters."""
    parameters = [parameter for _, parameter in sorted(block.collect_params().items())]
    for phase, parameter in enumerate(parameters):
        parameter.set_data(mx.np.array(values(*parameter.shape, phase=phase) / 2))
    states = [mx.np.array(values(*info["shape"], phase=7 + i)) for i, info in enumerate(block.state_info(2))]
    x.attach_grad()
    with mx.autograd.record():
        output, states = run(states)
        total = sum((y * mx.np.array(values(*y.shape, phase=5))).sum() for y in [output, *states])
    total.backward()
    return [output, *states, x.grad, *(parameter.grad() for parameter in parameters)]


def layer(name, *args, **kwargs):
    def run(mx, hybridize):
        block = getattr(mx.gluon.rnn, name)(3, *args, **kwargs)
        x = mx.np.array(values(*((2, 4, 2) if kwargs.get("layout") == "NTC" else (4, 2, 2))))
        block.initialize()
        block(x)
        block.hybridize(hybridize)
        return _with_gradients(mx, block, x, lambda states: block(x, states))

    return run


def cell(make, step=(3,), lengths=None):
    def run(mx, hybridize):
        block, x = make(mx.gluon.rnn), mx.np.array(values(2, 4, *step))
        block.initialize()
        block.hybridize(hybridize)
        valid = lengths and mx.np.array(lengths)
        return _with_gradients(mx, block, x, lambda states: block.unroll(4, x, states, "NTC", True, valid))

    return run


def stacked(rnn):
    block = rnn.HybridSequentialRNNCell()
    block.add(rnn.LSTMCell(2, input_size=3))
    block.add(rnn.ResidualCell(rnn.GRUCell(2, input_size=2)))
    return block


def both_ways(rnn):
    return rnn.BidirectionalCell(rnn.LSTMCell(2, input_size=3), rnn.GRUCell(1, input_size=3))


def operator(name, *inputs, **options):
    """An input is a shape, or a list of values and their dtype."""

    def run(mx, hybridize):
        arrays = [mx.np.array(values(*x)) if isinstance(x, tuple) else mx.np.array(x[0], dtype=x[1]) for x in inputs]
        result = getattr(mx.npx, name)(*arrays, **options)
        return result if isinstance(result, list) else [result]

    return run


MASK = [[[1, 0, 1], [0, 1, 1]], "bool"]
PLACES = [[[0, 2], [1, 0]], "int32"]
LENGTHS = [[2, 3], "float32"]
SCENARIOS = {
    "lstm": layer("LSTM", 2, bidirectional=True),
    "gru": layer("GRU", 2, layout="NTC", bidirectional=True),
    "rnn_relu": layer("RNN"),
    "rnn_tanh": layer("RNN", 2, "tanh"),
    "rnn_cell": cell(lambda rnn: rnn.RNNCell(2, "softsign", input_size=3)),
    "lstm_cell": cell(lambda rnn: rnn.LSTMCell(2, input_size=3, activation="softsign", recurrent_activation="tanh")),
    "gru_cell": cell(lambda rnn: rnn.GRUCell(2, input_size=3), lengths=[4, 2]),
    "lstmp_cell": cell(lambda rnn: rnn.LSTMPCell(3, 2, input_size=3)),
    "stacked_cells": cell(stacked, lengths=[1, 3]),
    "bidirectional_cell": cell(both_ways),
    "bidirectional_cell_with_lengths": cell(both_ways, lengths=[2, 4]),
    "conv_rnn_cell": cell(lambda rnn: rnn.Conv3DRNNCell((1, 2, 2, 2), 1, 1, (3, 1, 1)), (1, 2, 2, 2)),
    "conv_lstm_cell": cell(lambda rnn: rnn.Conv2DLSTMCell((2, 3, 4), 1, (2, 3), 3, i2h_pad=(1, 0)), (2, 3, 4)),
    "conv_gru_cell": cell(lambda rnn: rnn.Conv1DGRUCell((1, 6), 2, 2, 3, i2h_dilate=2, h2h_dilate=2), (1, 6)),
    "projection": operator(
        "rnn", (4, 2, 2), (156,), (2, 2, 2), (2, 2, 3), mode="lstm", state_size=3, num_layers=2, projection_size=2
    ),
    "batch_dot": operator("batch_dot", (2, 3, 2), (2, 4, 3), transpose_a=True, transpose_b=True),
    "pick": operator("pick", (2, 3), [[1, 7], "float32"], mode="clip"),
    "one_hot": operator("one_hot", [[1, -1, -1], "int32"], depth=3),
    "topk": operator("topk", (2, 4), k=2, dtype="float32"),
    "topk_both": operator("topk", (4, 2), axis=0, k=3, ret_typ="both", is_ascend=True, dtype="float32"),
    "topk_mask": operator("topk", (2, 4), k=2, ret_typ="mask"),
    "masked_softmax": operator("masked_softmax", (2, 3), MASK, temperature=2.0),
    "masked_log_softmax": operator("masked_log_softmax", (2, 3), MASK),
    "softmax_length": operator("softmax", (2, 3), [[2, 3], "int32"], use_length=True, temperature=0.5),
    "gather_nd": operator("gather_nd", (3, 2, 2), PLACES),
    "index_add": operator("index_add", (3, 2, 2), PLACES, (2, 2)),
    "index_update": operator("index_update", (3, 2, 2), PLACES, (2,)),
    "sequence_mask": operator("sequence_mask", (2, 3), LENGTHS, use_sequence_length=True, value=-1, axis=1),
    "sequence_last": operator("sequence_last", (3, 2, 2), LENGTHS, use_sequence_length=True),
    "sequence_reverse": operator("sequence_reverse", (3, 2, 2), LENGTHS, use_sequence_length=True),
    "arange_like": operator("arange_like", (2, 3), start=1, step=0.5, axis=1),
    "reshape": operator("reshape", (2, 1, 6, 2), newshape=(-5, -6, 2, -1, -4)),
    "reshape_reversed": operator("reshape", (2, 3, 4), newshape=(-1, 2, -2), reverse=True),
    "reshape_like": operator("reshape_like", (2, 6), (3, 2, 1), lhs_begin=1, rhs_end=-1),
    "broadcast_like": operator("broadcast_like", (2, 1), (3, 4), lhs_axes=(1,), rhs_axes=(0,)),
    "shape_array": operator("shape_array", (2, 3)),
    "slice": operator("slice", (3, 4), begin=(None, 3), end=(2, 0), step=(1, -2)),
    "slice_like": operator("slice_like", (3, 4), (2, 2), axes=(1,)),
}

if __name__ == "__main__":
    import mxnet

    mxnet.npx.set_np()
    results = {f"{name}.{i}": x.asnumpy() for name, run in SCENARIOS.items() for i, x in enumerate(run(mxnet, False))}
    numpy.savez_compressed(Path(__file__).with_name("mxnet2-sequences.npz"), **results)
