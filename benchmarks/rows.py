"""Each workload with its peers and its target."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy

from workloads import (
    Decoding,
    Expression,
    Gradient,
    Host,
    LazyStep,
    Matmul,
    Model,
    Training,
    WhileLoop,
    Workload,
    normal,
)


class Row(NamedTuple):
    workload: Workload
    peers: tuple[str, ...]
    target: float | None  # the least lead over the fastest peer


def _normals(*shapes: tuple[int, ...]) -> Callable[[], list[Host]]:
    return lambda: [normal(seed, *shape) for seed, shape in enumerate(shapes)]


def _ids(count: int, limit: int) -> Host:
    return numpy.random.default_rng(1).integers(limit, size=count)


def _fill(xp: Any, x: Any, mask: Any) -> Any:
    x[mask] = 1
    return x


def _add_in_place(xp: Any, x: Any, y: Any) -> Any:
    x += y
    return x


def _chain(xp: Any, x: Any, y: Any) -> Any:
    return xp.abs(xp.maximum((x * y + 1) * x - y, 0) * 0.5 - x) * y + 2


def _ksum(xp: Any, table: Any, ids: Any, ends: Any, starts: Any) -> Any:
    return xp.ksum(table, ids, None, ends)


def _adaptive_pooling(shape: tuple[int, ...], size: tuple[int, int], target: float | None) -> Row:
    return Row(
        Gradient(
            lambda xp, x: xp.adaptive_avg_pool2d(x, size),
            _normals(shape),
            {"torch": lambda xp, x: xp.nn.functional.adaptive_avg_pool2d(x, size)},
            in_npx=True,
        ),
        _IMAGE_PEERS,
        target,
    )


def _bags(rows: int, width: int, lengths: Host, target: float | None) -> Row:
    ends = lengths.cumsum()
    return Row(
        Gradient(
            _ksum,
            lambda: [normal(0, rows, width), _ids(ends[-1], rows), ends, ends - lengths],
            {"torch": lambda xp, x, ids, ends, starts: xp.nn.functional.embedding_bag(ids, x, starts, mode="sum")},
            in_npx=True,
        ),
        ("PyTorch",),
        target,
    )


def _retraced(name: str, shape: tuple[int, ...], draws: str, optimizer: str | None = None) -> Row:
    return Row(Model(name, shape, optimizer, draws=draws), ("Glueball proved",), 1 / 1.05)


def _everyday(function: Callable[..., Any], *shapes: tuple[int, ...]) -> Row:
    return Row(Expression(function, _normals(*shapes)), ("NumPy",), 1 / 1.2)


_COMPILED_PEERS = ("PyTorch", "torch.compile", "jax.jit")
_IMAGE_PEERS = ("PyTorch", "PyTorch channels-last", "torch.compile")
_INFERENCE_PEERS = (*_IMAGE_PEERS, "PyTorch frozen", "onnxruntime")
_ARRAY_PEERS = ("NumPy", "PyTorch")
_SQUARE, _CUBE, _TALL = (2048, 2048), (128, 256, 128), (2**20, 4)

ROWS = {
    "MLP step": Row(Training((64, 784), (), (256, 128, 10), "adam"), _COMPILED_PEERS, 1.3),
    "CNN step": Row(Training((128, 1, 28, 28), (32, 64), (128, 10), "sgd"), (*_IMAGE_PEERS, "jax.jit"), 1.8),
    "CNN step, odd sizes": Row(
        Training((37, 3, 45, 51), (19, 43, 77), (97, 13), "sgd"), (*_IMAGE_PEERS, "jax.jit"), 1.0
    ),
    "LSTM step": Row(Model("lstm", (35, 32, 128), "sgd"), _COMPILED_PEERS, 1.3),
    "Transformer step": Row(Model("transformer", (16, 128, 256), "adam"), _COMPILED_PEERS, 1.1),
    "ResNet-18 step": Row(Model("resnet18", (8, 3, 224, 224), "sgd"), (*_IMAGE_PEERS, "jax.jit"), 2.0),
    "ResNet-18 inference": Row(Model("resnet18", (1, 3, 224, 224)), (*_INFERENCE_PEERS, "jax.jit"), 1.3),
    "ResNet-50 inference": Row(Model("resnet50", (8, 3, 224, 224)), _INFERENCE_PEERS, 1.0),
    "MobileNet v2 inference": Row(Model("mobilenet", (1, 3, 224, 224), offset=1.0), _INFERENCE_PEERS, 1.0),
    "GPT-2 decoding": Row(Decoding("gpt2", (1, 1)), ("PyTorch", "torch.compile", "onnxruntime"), 1.0),
    "CNN step, flat backgrounds": Row(
        Training((128, 1, 28, 28), (32, 64), (128, 10), "sgd", on_digits=True), _IMAGE_PEERS, 1.8
    ),
    "ResNet-18 step, flat backgrounds": Row(
        Model("resnet18", (8, 3, 224, 224), "sgd", on_digits=True), _IMAGE_PEERS, 2.0
    ),
    "ResNet-18 inference, flat backgrounds": Row(
        Model("resnet18", (1, 3, 224, 224), on_digits=True), _INFERENCE_PEERS, 1.3
    ),
    "Retraced ResNet-18 step": _retraced("resnet18", (8, 3, 224, 224), "each layer", "sgd"),
    "Retraced ResNet-18 inference": _retraced("resnet18", (1, 3, 224, 224), "each layer"),
    "Retraced ResNet-18 inference, one draw": _retraced("resnet18", (1, 3, 224, 224), "once"),
    "Retraced transformer step": _retraced("transformer6", (16, 128, 256), "each layer", "adam"),
    "Retraced transformer inference": _retraced("transformer6", (1, 128, 256), "each layer"),
    "Retraced transformer inference, one draw": _retraced("transformer6", (1, 128, 256), "once"),
    "Composite gradient": Row(
        Gradient(lambda xp, x: 1 / (1 + xp.exp(-x)) * xp.exp(x), _normals((2**22,))), _COMPILED_PEERS, 1.0
    ),
    "Gather gradient": Row(
        Gradient(
            lambda xp, x, ids: x[ids],
            lambda: [normal(0, 50_000, 64), _ids(65_536, 50_000)],
            {"torch": lambda xp, x, ids: x.index_select(0, ids)},
        ),
        _COMPILED_PEERS,
        1.5,
    ),
    "Strided gradient": Row(
        Gradient(
            lambda xp, x: x[1:, ::2, :, ::-2].copy(),
            _normals((16, 64, 64, 64)),
            {"torch": lambda xp, x: x[1:, ::2, :, 1::2].flip(-1)},
        ),
        _COMPILED_PEERS,
        1.0,
    ),
    "ksum gradient": _bags(100_000, 64, numpy.full(4096, 32), 2.0),
    "ksum gradient, ragged": _bags(30_011, 45, _ids(3001, 60), None),
    "Adaptive pool gradient": _adaptive_pooling((32, 64, 57, 57), (7, 7), 1.5),
    "Adaptive pool gradient, odd sizes": _adaptive_pooling((5, 37, 101, 83), (13, 6), None),
    **{
        f"Lazy {name} step, 10 million rows": Row(LazyStep(10_000_000, name.lower()), ("PyTorch",), 1.0)
        for name in ("SGD", "AdaGrad", "Adam")
    },
    "`a + b`, 16 elements": Row(Expression(lambda xp, a, b: a + b, _normals((16,), (16,)), 1000), _ARRAY_PEERS, 1.5),
    "`a[1, 2:9:2]`": Row(Expression(lambda xp, a: a[1, 2:9:2], _normals((4, 16)), 1000), _ARRAY_PEERS, 0.8),
    "`x[x > 0]`": Row(Expression(lambda xp, x: x[x > 0], _normals((2**22,))), _ARRAY_PEERS, 5.0),
    "`x[mask] = 1`": Row(Expression(_fill, lambda: [normal(0, 2**22), normal(1, 2**22) > 0]), _ARRAY_PEERS, 5.0),
    "Call of a one-operator block": Row(
        Expression(lambda xp, x: x + 1, _normals((16,)), 100, compiled=True), ("torch.compile",), 4.0
    ),
    "Chain of ten operators": Row(
        Expression(_chain, _normals((2**22,), (2**22,)), compiled=True), ("Glueball imperative",), 3.0
    ),
    "`while_loop` of 200 small iterations": Row(WhileLoop(200, 16), ("Glueball imperative",), 1.0),
    "Matmul 1024 x 1024 x 1024": Row(Matmul(1024, 1024, 1024), ("NumPy",), 1 / 1.1),
    "Matmul 2048 x 2048 x 2048": Row(Matmul(2048, 2048, 2048), ("NumPy",), 1 / 1.1),
    "Matmul 2048 x 1024 x 256": Row(Matmul(2048, 1024, 256), ("NumPy",), 1 / 1.1),
    "Matmul 1531 x 1277 x 1109": Row(Matmul(1531, 1277, 1109), ("NumPy",), 1 / 1.1),
    "Matmul 1024 x 1024 x 1024, a.T": Row(Matmul(1024, 1024, 1024, "a"), ("NumPy",), 1 / 1.1),
    "Matmul 1024 x 1024 x 1024, b.T": Row(Matmul(1024, 1024, 1024, "b"), ("NumPy",), 1 / 1.1),
    "Everyday: strided copy": _everyday(lambda xp, x: x[::2, 1::3].copy(), (4096, 4096)),
    "Everyday: transposed copy": _everyday(lambda xp, x: x.T.copy(), (2047, 2049)),
    "Everyday: sum of all": _everyday(lambda xp, x: x.sum(), _SQUARE),
    "Everyday: sum along axis 0": _everyday(lambda xp, x: x.sum(0), _SQUARE),
    "Everyday: mean along a middle axis": _everyday(lambda xp, x: x.mean(1), _CUBE),
    "Everyday: sum of short rows": _everyday(lambda xp, x: x.sum(1), _TALL),
    "Everyday: sum of a strided view": _everyday(lambda xp, x: x[:, 1:].sum(1), _SQUARE),
    "Everyday: max along axis 1": _everyday(lambda xp, x: x.max(1), _SQUARE),
    "Everyday: argmax of all": _everyday(lambda xp, x: x.argmax(), _SQUARE),
    "Everyday: argmax along axis 1": _everyday(lambda xp, x: x.argmax(1), _SQUARE),
    "Everyday: concatenate": _everyday(lambda xp, x, y: xp.concatenate([x, y], 1), _SQUARE, _SQUARE),
    "Everyday: cast to int32": _everyday(lambda xp, x: x.astype("int32"), _SQUARE),
    "Everyday: `x += y`": _everyday(_add_in_place, _SQUARE, _SQUARE),
}
