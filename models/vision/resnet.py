"""Residual networks: He et al., arXiv:1512.03385 (v1) and arXiv:1603.05027 (v2)."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.layers.basic import Dense, Flatten
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.layers.pooling import GlobalAvgPool2D, MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, chain, listed, normalized_convolution, preset, relu_layer, variant
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.primitives.elementwise import relu
from glueball.pyx.array import ndarray

# Takes channels, stride, downsample and in_channels.
BlockType: TypeAlias = Callable[..., Block]


class _ResidualV1(HybridBlock):
    def __init__(self, body: list[Block], channels: int, stride: int, downsample: bool, in_channels: int) -> None:
        super().__init__()
        self.body = chain(*body)
        self.downsample = (
            chain(*normalized_convolution(channels, 1, stride, in_channels=in_channels)) if downsample else None
        )

    def forward(self, x: ndarray) -> ndarray:
        return relu(self.body(x) + (x if self.downsample is None else self.downsample(x)))


class BasicBlockV1(_ResidualV1):
    """Two 3x3 convolutions and a shortcut, which with `downsample` is a 1x1 convolution."""

    def __init__(self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0) -> None:
        first = normalized_convolution(channels, 3, stride, 1, in_channels=in_channels)
        second = normalized_convolution(channels, 3, 1, 1, in_channels=channels)
        super().__init__([*first, relu_layer(), *second], channels, stride, downsample, in_channels)


def _bottleneck(channels: int, first_stride: int, middle_stride: int, use_bias: bool) -> list[Block]:
    return [
        *normalized_convolution(channels // 4, 1, first_stride, use_bias=use_bias),
        relu_layer(),
        *normalized_convolution(channels // 4, 3, middle_stride, 1, in_channels=channels // 4),
        relu_layer(),
        *normalized_convolution(channels, 1, use_bias=use_bias),
    ]


class BottleneckV1(_ResidualV1):
    """Convolutions of 1x1, 3x3 and 1x1, and a shortcut. The first one strides, and both 1x1 have a bias."""

    def __init__(self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0) -> None:
        super().__init__(_bottleneck(channels, stride, 1, True), channels, stride, downsample, in_channels)


class BottleneckV1b(_ResidualV1):
    """`BottleneckV1` with the stride in the 3x3 convolution, and no bias."""

    def __init__(self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0) -> None:
        super().__init__(_bottleneck(channels, 1, stride, False), channels, stride, downsample, in_channels)


def _convolution(channels: int, size: int, stride: int = 1, in_channels: int = 0) -> Conv2D:
    return Conv2D(channels, size, stride, size // 2, use_bias=False, in_channels=in_channels)


class BasicBlockV2(HybridBlock):
    """Two 3x3 convolutions, each after its BatchNorm and ReLU, and a shortcut."""

    def __init__(self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0) -> None:
        super().__init__()
        self.bn1, self.conv1 = BatchNorm(), _convolution(channels, 3, stride, in_channels)
        self.bn2, self.conv2 = BatchNorm(), _convolution(channels, 3, 1, channels)
        self.downsample = _convolution(channels, 1, stride, in_channels) if downsample else None

    def forward(self, x: ndarray) -> ndarray:
        active = relu(self.bn1(x))
        return _with_shortcut(self.conv2(relu(self.bn2(self.conv1(active)))), self.downsample, x, active)


class BottleneckV2(HybridBlock):
    """Convolutions of 1x1, 3x3 and 1x1, each after its BatchNorm and ReLU, and a shortcut."""

    def __init__(self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0) -> None:
        super().__init__()
        self.bn1, self.conv1 = BatchNorm(), _convolution(channels // 4, 1)
        self.bn2, self.conv2 = BatchNorm(), _convolution(channels // 4, 3, stride, channels // 4)
        self.bn3, self.conv3 = BatchNorm(), _convolution(channels, 1)
        self.downsample = _convolution(channels, 1, stride, in_channels) if downsample else None

    def forward(self, x: ndarray) -> ndarray:
        active = relu(self.bn1(x))
        narrow = self.conv2(relu(self.bn2(self.conv1(active))))
        return _with_shortcut(self.conv3(relu(self.bn3(narrow))), self.downsample, x, active)


def _with_shortcut(residual: ndarray, downsample: Block | None, x: ndarray, active: ndarray) -> ndarray:
    shortcut: ndarray = x if downsample is None else downsample(active)
    return residual + shortcut


def _trunk(block: BlockType, layers: Sequence[int], channels: Sequence[int], thumbnail: bool) -> list[Block]:
    if len(channels) != len(layers) + 1 or min(layers, default=1) < 1:
        raise ValueError(
            f"ResNet: each stage needs at least one block, and channels one more entry than layers, for the stem; "
            f"layers is {layers} and channels is {channels}"
        )
    trunk: list[Block] = [_convolution(channels[0], 3)]
    if not thumbnail:
        trunk = [*normalized_convolution(channels[0], 7, 2, 3), relu_layer(), MaxPool2D(3, 2, 1)]
    for stage, (count, inputs, outputs) in enumerate(zip(layers, channels, channels[1:], strict=False)):
        stride = 2 if stage else 1
        first = block(outputs, stride, outputs != inputs or stride > 1, in_channels=inputs)
        trunk.append(chain(first, *(block(outputs, 1, False, in_channels=outputs) for _ in range(count - 1))))
    return trunk


class ResNetV1(Classifier):
    """Stages of `layers[i]` blocks with `channels[i + 1]` channels, after a stem with `channels[0]`.

    With `thumbnail` the stem keeps the image's size, which suits images as small as CIFAR's.
    """

    def __init__(
        self,
        block: BlockType,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
    ) -> None:
        features = chain(*_trunk(block, layers, channels, thumbnail), GlobalAvgPool2D())
        super().__init__(features, Dense(classes, in_units=channels[-1]))


class ResNetV2(Classifier):
    """Like `ResNetV1`, for blocks that normalise before they convolve. It also normalises its input."""

    def __init__(
        self,
        block: BlockType,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
    ) -> None:
        features = chain(BatchNorm(scale=False, center=False), *_trunk(block, layers, channels, thumbnail))
        features.add(BatchNorm(), relu_layer(), GlobalAvgPool2D(), Flatten())
        super().__init__(features, Dense(classes, in_units=channels[-1]))


_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_NARROW, _WIDE = (64, 64, 128, 256, 512), (64, 256, 512, 1024, 2048)
_VERSIONS: dict[int, tuple[Callable[..., Classifier], BlockType, BlockType]] = {
    1: (ResNetV1, BasicBlockV1, BottleneckV1),
    2: (ResNetV2, BasicBlockV2, BottleneckV2),
}


@accepts_ctx
def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> Classifier:
    """ResNet of version 1 or 2 with 18, 34, 50, 101 or 152 layers; `get_model` describes the options."""
    model, basic, bottleneck = preset("get_resnet", "version", version, _VERSIONS)
    stages = preset("get_resnet", "num_layers", num_layers, _STAGES)
    net = model(basic, stages, _NARROW, **kwargs) if num_layers < 50 else model(bottleneck, stages, _WIDE, **kwargs)
    return finished(net, f"resnet{num_layers}_v{version}", pretrained, device, root)


@listed
@accepts_ctx
def resnet50_v1b(pretrained: bool = False, device: Devices = None, root: Folder = None, **kwargs: Any) -> Classifier:
    """ResNet-50 that strides in its 3x3 convolutions, as PyTorch's does; `get_model` describes the options."""
    return finished(ResNetV1(BottleneckV1b, _STAGES[50], _WIDE, **kwargs), "resnet50_v1b", pretrained, device, root)


resnet18_v1 = variant("resnet18_v1", "ResNet-18, version 1", get_resnet, 1, 18)
resnet34_v1 = variant("resnet34_v1", "ResNet-34, version 1", get_resnet, 1, 34)
resnet50_v1 = variant("resnet50_v1", "ResNet-50, version 1", get_resnet, 1, 50)
resnet101_v1 = variant("resnet101_v1", "ResNet-101, version 1", get_resnet, 1, 101)
resnet152_v1 = variant("resnet152_v1", "ResNet-152, version 1", get_resnet, 1, 152)
resnet18_v2 = variant("resnet18_v2", "ResNet-18, version 2", get_resnet, 2, 18)
resnet34_v2 = variant("resnet34_v2", "ResNet-34, version 2", get_resnet, 2, 34)
resnet50_v2 = variant("resnet50_v2", "ResNet-50, version 2", get_resnet, 2, 50)
resnet101_v2 = variant("resnet101_v2", "ResNet-101, version 2", get_resnet, 2, 101)
resnet152_v2 = variant("resnet152_v2", "ResNet-152, version 2", get_resnet, 2, 152)
