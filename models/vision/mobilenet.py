"""MobileNet: Howard et al., arXiv:1704.04861 (v1), and Sandler et al., arXiv:1801.04381 (v2)."""

from typing import Any

from glueball.blocks.block import HybridBlock
from glueball.blocks.layers.basic import Dense, Flatten
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.pooling import GlobalAvgPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, chain, normalized_convolution, relu_layer, variant
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.primitives.elementwise import clip
from glueball.pyx.array import ndarray

# Channels and stride.
_SEPARABLE = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
# Expansion, channels, blocks, and the stride of the first.
_INVERTED = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


class MobileNet(Classifier):
    """Depthwise separable convolutions, whose numbers of channels are scaled by `multiplier`."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000) -> None:
        width = int(32 * multiplier)
        features = chain(*normalized_convolution(width, 3, 2, 1), relu_layer())
        for channels, stride in _SEPARABLE:
            features.add(*normalized_convolution(width, 3, stride, 1, groups=width), relu_layer())
            width = int(channels * multiplier)
            features.add(*normalized_convolution(width, 1), relu_layer())
        features.add(GlobalAvgPool2D(), Flatten())
        super().__init__(features, Dense(classes))


class RELU6(HybridBlock):
    def forward(self, x: ndarray) -> ndarray:
        return clip(x, 0, 6)


class LinearBottleneck(HybridBlock):
    def __init__(self, in_channels: int, channels: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide, self.__has_shortcut = in_channels * expansion, stride == 1 and in_channels == channels
        self.out = chain(*normalized_convolution(wide, 1), RELU6())
        self.out.add(*normalized_convolution(wide, 3, stride, 1, groups=wide), RELU6())
        self.out.add(*normalized_convolution(channels, 1))

    def forward(self, x: ndarray) -> ndarray:
        y: ndarray = self.out(x)
        return y + x if self.__has_shortcut else y


class MobileNetV2(Classifier):
    """Inverted residual blocks, whose numbers of channels are scaled by `multiplier`."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000) -> None:
        width = int(32 * multiplier)
        features = chain(*normalized_convolution(width, 3, 2, 1), RELU6())
        for expansion, channels, count, first_stride in _INVERTED:
            for stride in (first_stride, *[1] * (count - 1)):
                features.add(LinearBottleneck(width, int(channels * multiplier), expansion, stride))
                width = int(channels * multiplier)
        features.add(*normalized_convolution(int(1280 * max(multiplier, 1)), 1), RELU6(), GlobalAvgPool2D())
        super().__init__(features, chain(Conv2D(classes, 1, use_bias=False), Flatten()))


@accepts_ctx
def get_mobilenet(
    multiplier: float,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> MobileNet:
    """MobileNet of any width; `get_model` describes the options."""
    return finished(MobileNet(multiplier, **kwargs), f"mobilenet{multiplier}", pretrained, device, root)


@accepts_ctx
def get_mobilenet_v2(
    multiplier: float,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> MobileNetV2:
    """MobileNet v2 of any width; `get_model` describes the options."""
    return finished(MobileNetV2(multiplier, **kwargs), f"mobilenetv2_{multiplier}", pretrained, device, root)


mobilenet1_0 = variant("mobilenet1_0", "MobileNet of width 1.0", get_mobilenet, 1.0)
mobilenet0_75 = variant("mobilenet0_75", "MobileNet of width 0.75", get_mobilenet, 0.75)
mobilenet0_5 = variant("mobilenet0_5", "MobileNet of width 0.5", get_mobilenet, 0.5)
mobilenet0_25 = variant("mobilenet0_25", "MobileNet of width 0.25", get_mobilenet, 0.25)
mobilenet_v2_1_0 = variant("mobilenet_v2_1_0", "MobileNet v2 of width 1.0", get_mobilenet_v2, 1.0)
mobilenet_v2_0_75 = variant("mobilenet_v2_0_75", "MobileNet v2 of width 0.75", get_mobilenet_v2, 0.75)
mobilenet_v2_0_5 = variant("mobilenet_v2_0_5", "MobileNet v2 of width 0.5", get_mobilenet_v2, 0.5)
mobilenet_v2_0_25 = variant("mobilenet_v2_0_25", "MobileNet v2 of width 0.25", get_mobilenet_v2, 0.25)
