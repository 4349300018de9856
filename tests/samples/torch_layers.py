"""Writes torch-layers.safetensors with PyTorch: for each layer a state dict, inputs and the output."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

IMAGES, STEPS, STEP = [(2, 4, 3, 3)], [(4, 2, 3)], [(2, 3), (2, 2), (2, 2)]
TOKENS = [(2, 3, 4), (2, 5, 4)]
CASES = {
    "images": (
        lambda: nn.Sequential(
            *(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.PReLU(4), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 2, 2)),
            *(nn.InstanceNorm2d(2, affine=True), nn.LayerNorm(4), nn.RMSNorm(4, 1e-6), nn.Linear(4, 2)),
        ),
        IMAGES,
    ),
    "rnn": (lambda: nn.RNN(3, 2, 2), STEPS),
    "gru": (lambda: nn.GRU(3, 2, 2, bidirectional=True), STEPS),
    "lstm": (lambda: nn.LSTM(3, 2, 3), STEPS),
    "projected": (lambda: nn.LSTM(3, 3, 2, bidirectional=True, proj_size=2), STEPS),
    "rnn_cell": (lambda: nn.RNNCell(3, 2), STEP[:2]),
    "gru_cell": (lambda: nn.GRUCell(3, 2), STEP[:2]),
    "lstm_cell": (lambda: nn.LSTMCell(3, 2), STEP),
    "attention": (lambda: nn.MultiheadAttention(4, 2, batch_first=True), [*TOKENS, TOKENS[1]]),
    "widths": (
        lambda: nn.MultiheadAttention(4, 2, kdim=3, vdim=2, batch_first=True),
        [TOKENS[0], (2, 5, 3), (2, 5, 2)],
    ),
    "encoder": (lambda: nn.TransformerEncoderLayer(4, 2, 6, batch_first=True), TOKENS[:1]),
    "decoder": (lambda: nn.TransformerDecoderLayer(4, 2, 6, 0.1, "gelu", batch_first=True, norm_first=True), TOKENS),
}

torch.manual_seed(0)
arrays = {}
for name, (make, shapes) in CASES.items():
    module, inputs = make().eval(), [torch.randn(shape) for shape in shapes]
    for key, values in module.state_dict().items():
        if values.is_floating_point():
            values.uniform_(0.5 if key.endswith("running_var") else -1, 1)
        arrays[f"{name}/state/{key}"] = values
    output = module(inputs[0], inputs[1:]) if name == "lstm_cell" else module(*inputs)
    arrays[f"{name}/output/"] = (output[0] if isinstance(output, tuple) else output).detach().contiguous()
    arrays |= {f"{name}/inputs/{place}": x for place, x in enumerate(inputs)}
save_file(arrays, Path(__file__).with_name("torch-layers.safetensors"))
