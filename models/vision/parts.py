"""What the image models are assembled from."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from glueball.backends.shapes import Ints
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.layers.basic import Activation
from glueball.blocks.layers.containers import HybridConcatenate, HybridSequential
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.settings import Configured
from glueball.pyx.array import ndarray

Key = TypeVar("Key")
Value = TypeVar("Value")
Constructor = TypeVar("Constructor", bound=Callable[..., Any])

MODELS: dict[str, Callable[..., "Classifier"]] = {}


class Classifier(Configured, HybridBlock):
    """Runs `features`, then `output`, which gives a logit for each class and is what fine-tuning replaces."""

    features: HybridSequential
    output: Block

    def __init__(self, features: HybridSequential, output: Block) -> None:
        super().__init__()
        self.features, self.output = features, output

    def forward(self, x: ndarray) -> ndarray:
        logits: ndarray = self.output(self.features(x))
        return logits


def chain(*blocks: Block) -> HybridSequential:
    net = HybridSequential()
    net.add(*blocks)
    return net


def branches(*blocks: Block) -> HybridConcatenate:
    """Blocks whose results are joined along the channels."""
    net = HybridConcatenate(axis=1)
    net.add(*blocks)
    return net


def relu_layer() -> Activation:
    return Activation("relu")


def normalized_convolution(
    channels: int,
    size: Ints,
    stride: int = 1,
    padding: Ints = 0,
    *,
    groups: int = 1,
    use_bias: bool = False,
    in_channels: int = 0,
    epsilon: float = 1e-5,
) -> list[Block]:
    convolution = Conv2D(channels, size, stride, padding, groups=groups, use_bias=use_bias, in_channels=in_channels)
    return [convolution, BatchNorm(epsilon=epsilon)]


def preset(owner: str, what: str, key: Key, table: Mapping[Key, Value]) -> Value:
    if key not in table:
        raise ValueError(f"{owner}: {what} must be one of {', '.join(map(repr, table))}, not {key!r}")
    return table[key]


def listed(constructor: Constructor) -> Constructor:
    """Lets `get_model` find it, under Gluon's spelling: `mobilenet_v2_0_5` is 'mobilenetv2_0.5'."""
    name = re.sub(r"(?<=[a-z])_v", "v", constructor.__name__)
    MODELS[re.sub(r"(?<=\d)_(?=\d+$)", ".", name)] = constructor
    return constructor


def variant(name: str, title: str, build: Callable[..., Value], *args: object, **fixed: object) -> Callable[..., Value]:
    """The public function, in the module of `build`, that calls it for one size of a family."""

    def function(**kwargs: Any) -> Value:
        return build(*args, **fixed, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__module__ = build.__module__
    function.__doc__ = f"{title}; `get_model` describes the options."
    return listed(function)
