"""PyTorch's state dicts, which samples/torch_layers.py has recorded with their outputs."""

from pathlib import Path

import ml_dtypes
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from glueball import np
from glueball.gluon import nn, rnn

RECORDED = load_file(Path(__file__).parents[1] / "samples/torch-layers.safetensors")


def recorded(name, kind="state", prefix=""):
    start = f"{name}/{kind}/"
    return {prefix + key.removeprefix(start): RECORDED[key] for key in sorted(RECORDED) if key.startswith(start)}


def chained(*blocks):
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def images(**options):
    first = nn.Conv2D(4, 1), nn.BatchNorm(**options), nn.PReLU(in_channels=4), nn.GroupNorm(2), nn.Conv2DTranspose(2, 2)
    return chained(*first, nn.InstanceNorm(), nn.LayerNorm(), nn.RMSNorm(), nn.Dense(2, flatten=False))


LAYERS = {
    "images": images,
    "rnn": lambda: rnn.RNN(2, 2, "tanh"),
    "gru": lambda: rnn.GRU(2, 2, bidirectional=True),
    "lstm": lambda: rnn.LSTM(2, 3, input_size=3),
    "projected": lambda: rnn.LSTM(3, 2, bidirectional=True, projection_size=2),
    "rnn_cell": lambda: rnn.RNNCell(2),
    "gru_cell": lambda: rnn.GRUCell(2),
    "lstm_cell": lambda: rnn.LSTMCell(2),
    "attention": lambda: nn.MultiHeadAttention(4, 2),
    "widths": lambda: nn.MultiHeadAttention(4, 2),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 6),
    "decoder": lambda: nn.TransformerDecoderLayer(4, 2, 6, activation="gelu", pre_norm=True, causal=False),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("is_child", [False, True])
def test_a_layer_gives_pytorchs_output(name, is_child, tmp_path):
    layer = LAYERS[name]()
    if is_child:
        unmatched = chained(layer).load_dict(recorded(name, prefix="0."))
    else:
        save_file(recorded(name), tmp_path / "net.safetensors")
        unmatched = layer.load_parameters(tmp_path / "net.safetensors")
    assert unmatched == ([], [])
    x, *rest = map(np.array, recorded(name, "inputs").values())
    output = layer(x, rest)[0] if name.endswith("cell") else layer(x, *rest)
    assert_allclose(output, RECORDED[f"{name}/output/"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["projected", "attention"])
def test_joined_and_split_arrays_may_be_bfloat16(name, tmp_path):
    narrow = {key: x.astype(ml_dtypes.bfloat16) for key, x in recorded(name).items()}
    save_file(narrow, tmp_path / "net.safetensors")
    layer, expected = LAYERS[name](), LAYERS[name]()
    layer.load_parameters(tmp_path / "net.safetensors")
    expected.load_dict({key: x.astype("float32") for key, x in narrow.items()})
    for path, parameter in layer.collect_params().items():
        assert_array_equal(parameter.data(), expected.collect_params()[path].data())


@pytest.mark.parametrize(
    ("name", "make", "changes", "message"),
    [
        ("lstm", lambda: rnn.LSTM(2, 2), {}, "'bias_hh_l2' has no place"),
        ("lstm", lambda: rnn.LSTM(2, 4), {}, "'weight_ih_l3' is missing, which the LSTM needs"),
        ("lstm", lambda: rnn.GRU(2, 3), {}, r"'weight_ih_l0' has shape \(8, 3\), but the GRU needs \(6, 3\)"),
        ("lstm", lambda: rnn.LSTM(2, 3, input_size=4), {}, "'rnn_param' has shape"),
        ("lstm", LAYERS["lstm"], {"bias_ih_l0": None}, "'bias_ih_l0' is missing.*zeros"),
        ("gru", lambda: rnn.GRU(2), {}, "'bias_hh_l0_reverse' has no place"),
        ("images", lambda: images(scale=False), {}, "'1.weight' would have no effect"),
        ("images", images, {"5.running_mean": numpy.ones(2)}, "'5.running_mean' has no place"),
        ("attention", LAYERS["attention"], {"bias_k": numpy.ones((1, 1, 4))}, "'bias_k' has no place"),
        ("attention", LAYERS["attention"], {"in_proj_bias": numpy.ones(4)}, "does not divide into 3"),
        ("attention", lambda: nn.MultiHeadAttention(4, 2, use_bias=False), {}, "'in_proj_bias' has no place"),
        ("decoder", LAYERS["encoder"], {}, "'multihead_attn.in_proj_bias' has no place"),
    ],
)
def test_no_option_loads_a_layer_that_differs(name, make, changes, message):
    state = {key: x for key, x in (recorded(name) | changes).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        make().load_dict(state, allow_missing=True, ignore_extra=True)


def test_whole_layers_may_be_left_out():
    state = recorded("lstm", prefix="0.") | recorded("gru", prefix="10.")
    unmatched = chained(LAYERS["lstm"](), nn.PReLU()).load_dict(state, allow_missing=True, ignore_extra=True)
    assert unmatched == (["1.alpha"], list(recorded("gru", prefix="10.")))
