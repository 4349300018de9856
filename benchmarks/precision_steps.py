"""What `precisions.py` times. Each function imports its own library, and gives a step that may return a result."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy

Step = Callable[[], Any]
QUANTIZED = ("int8", "int4")


def _normal(*shape: int) -> numpy.ndarray:
    """The same in every process, and scaled so that a square matrix keeps its input's size."""
    return numpy.random.default_rng(shape).standard_normal(shape, "float32") / numpy.float32(shape[-1] ** 0.5)


def glueball_dense(precision: str, rows: int, inputs: int, units: int, layers: int = 1) -> Step:
    """All layers take the one input, each with weights of its own. 16-bit layers get 16-bit inputs."""
    from glueball import gluon, np

    class Layers(gluon.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            layer = gluon.nn.Dense(units, use_bias=False, in_units=inputs)
            layer.load_dict({"weight": _normal(units, inputs)})
            layer.setattr("grad_req", "null")
            if precision in QUANTIZED:
                gluon.quantize(layer, precision)
            else:
                layer.cast(precision)
            self.layers = [layer, *(copy.deepcopy(layer) for _ in range(layers - 1))]

        def forward(self, x: Any) -> Any:
            return [layer(x) for layer in self.layers]

    net, x = Layers(), np.array(_normal(rows, inputs), "float32" if precision in QUANTIZED else precision)
    net.hybridize(strict=True)
    return lambda: net(x)[-1]


def torch_dense(precision: str, rows: int, inputs: int, units: int, layers: int = 1) -> Step:
    import torch

    x, weight = (torch.from_numpy(_normal(size, inputs)).to(getattr(torch, precision)) for size in (rows, units))
    weights = [weight.clone() for _ in range(layers)]
    return lambda: [torch.nn.functional.linear(x, each) for each in weights][-1].float()


def onnxruntime_dense(precision: str, rows: int, inputs: int, units: int, layers: int = 1) -> Step:
    """int8 is its dynamic quantization, by channel. Its weights keep to 7 bits, without which AVX2 saturates."""
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

    weight, nodes, constants = _normal(units, inputs).T, [], {}
    scales = abs(weight).max(0) / 63
    stored = weight if precision == "float32" else numpy.rint(weight / scales).astype("int8")
    for layer in range(layers):
        # Equal weights would be shared.
        constants[f"w{layer}"] = numpy.roll(stored, layers - 1 - layer, 0)
        if precision == "float32":
            nodes.append(helper.make_node("MatMul", ["x", f"w{layer}"], [f"y{layer}"]))
        else:
            constants["scales"], operands = scales, ["x", f"w{layer}", "scales"]
            nodes.append(helper.make_node("DynamicQuantizeMatMul", operands, [f"y{layer}"], domain="com.microsoft"))
    x = _normal(rows, inputs)
    given = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)]
    results = [helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None) for node in nodes]
    graph = helper.make_graph(
        nodes, "dense", given, results, [numpy_helper.from_array(constants[k], k) for k in constants]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})[-1]


def _stack(layers: int, *settings: Any, **options: Any) -> Any:
    from glueball.gluon import nn

    net = nn.HybridSequential()
    net.add(*(nn.TransformerEncoderLayer(*settings, dropout=0.0, **options) for _ in range(layers)))
    return net


def glueball_decoding(capacity: int, hybridize: bool, cached: int = 16) -> Step:
    """One token through four layers of width 256, always after the same `cached` ones."""
    from glueball import gluon, np, random

    class Decoder(gluon.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            self.layers = _stack(4, 256, 4, 1024, causal=True)

        def forward(self, x: Any, caches: list[Any]) -> Any:
            grown = []
            for layer, cache in zip(self.layers, caches, strict=True):
                x, cache = layer(x, cache=cache)
                grown.append(cache)
            return x, grown

    random.seed(0)
    net, x = Decoder(), np.array(_normal(1, 1, 256))
    net.initialize()
    net.hybridize(hybridize)
    _, caches = net(np.array(_normal(1, cached, 256)), [layer.begin_cache(1, capacity) for layer in net.layers])
    return lambda: net(x, caches)[0]


def _lengths(is_padded: bool) -> list[numpy.ndarray]:
    """Of 16 samples of 128 tokens, for several batches. Padded ones are half padding on average."""
    rng = numpy.random.default_rng(0)
    halves = [rng.integers(8, 121, 8) for _ in range(4)]
    lengths = [numpy.concatenate([half, 128 - half + shift]) for half, shift in zip(halves, (0, 1, -1, 0), strict=True)]
    return lengths if is_padded else [numpy.full(16, 128)]


def glueball_padding(is_padded: bool, trains: bool) -> Step:
    """Two layers of width 384."""
    from glueball import autograd, gluon, np, npx

    class Encoder(gluon.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            self.layers = _stack(2, 384, 12, 1536, activation="gelu")

        def forward(self, x: Any, lengths: Any) -> Any:
            return npx.unpack_tokens(self.layers(npx.pack_tokens(x, lengths))) if is_padded else self.layers(x)

    net, x, lengths = Encoder(), np.array(_normal(16, 128, 384)), itertools.cycle(map(np.array, _lengths(is_padded)))
    net.initialize()
    net.hybridize(strict=True)
    trainer = gluon.Trainer(net.collect_params(), "adam")

    def step() -> None:
        with autograd.record():
            loss = (net(x, next(lengths)) * x).sum()
        loss.backward()
        trainer.step(16)

    def predict() -> None:
        net(x, next(lengths))

    return step if trains else predict


def torch_padding(is_padded: bool, trains: bool) -> Step:
    """In prediction it leaves the padding out by itself, with nested tensors."""
    import warnings

    import torch

    warnings.simplefilter("ignore")  # that those are a prototype
    net = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", batch_first=True), 2)
    x, optimizer = torch.from_numpy(_normal(16, 128, 384)), torch.optim.Adam(net.parameters(), fused=True)
    masks = itertools.cycle([torch.arange(128) >= torch.from_numpy(each)[:, None] for each in _lengths(is_padded)])
    net.train(trains)

    def step() -> None:
        with torch.set_grad_enabled(trains):
            result = net(x, src_key_padding_mask=next(masks) if is_padded else None)
        if trains:
            optimizer.zero_grad()
            (result * x).sum().backward()
            optimizer.step()

    return step


def language_model(precision: str, has_values: bool) -> Any:
    """With the shapes of SmolLM2-135M, whose output layer is its embedding."""
    from glueball import gluon, np
    from glueball.gluon import nn

    llama = {"norm": "rms", "gated": True, "use_bias": False, "num_kv_heads": 3, "rotary": nn.RotaryEmbedding()}
    net = nn.HybridSequential()
    net.add(nn.Embedding(49152, 576), _stack(30, 576, 9, 1536, activation="silu", pre_norm=True, causal=True, **llama))
    net.add(nn.Dense(49152, use_bias=False, flatten=False, in_units=576))
    net[2].weight = net[0].weight
    if has_values:
        net.initialize()
        net(np.zeros((1, 1), "int64"))
    return net if precision == "float32" else gluon.quantize(net, precision)


def saved_language_models(folder: str, precisions: Iterable[str]) -> dict[str, Path]:
    from glueball import gluon

    floats = language_model("float32", has_values=True)
    files = {precision: Path(folder, f"{precision}.safetensors") for precision in precisions}
    for precision, file in files.items():
        net = floats if precision == "float32" else gluon.quantize(copy.deepcopy(floats), precision)
        net.save_parameters(file, deduplicate=True)
    return files
