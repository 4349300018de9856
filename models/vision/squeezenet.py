"""SqueezeNet: Iandola et al., arXiv:1602.07360."""

from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Dropout, Flatten
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.pooling import AvgPool2D, MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, branches, chain, preset, relu_layer, variant
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx
from glueball.pyx.array import ndarray

# The stem's channels and kernel, and after each pooling the channels that its fire modules squeeze to.
_VERSIONS: dict[str, tuple[int, int, list[list[int]]]] = {
    "1.0": (96, 7, [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": (64, 3, [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _rectified(channels: int, size: int) -> Block:
    return chain(Conv2D(channels, size, padding=size // 2), relu_layer())


def _fire(squeezed: int) -> Block:
    return chain(_rectified(squeezed, 1), branches(_rectified(4 * squeezed, 1), _rectified(4 * squeezed, 3)))


class SqueezeNet(Classifier):
    """SqueezeNet of `version` '1.0' or '1.1', for images of 224x224."""

    def __init__(self, version: str, classes: int = 1000) -> None:
        channels, size, stages = preset("SqueezeNet", "version", version, _VERSIONS)
        features = chain(Conv2D(channels, size, 2), relu_layer())
        for stage in stages:
            features.add(MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
        features.add(Dropout(0.5))
        super().__init__(features, chain(Conv2D(classes, 1), relu_layer(), AvgPool2D(13), Flatten()))

    def forward(self, x: ndarray) -> ndarray:
        features = self.features(x)
        if any(size >= 2 * 13 for size in features.shape[2:]):  # each further window would add a set of logits
            raise ValueError(f"SqueezeNet: images of {x.shape[2:]} are too large; resize them to 224x224")
        logits: ndarray = self.output(features)
        return logits


@accepts_ctx
def _squeezenet(
    version: str,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> SqueezeNet:
    return finished(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, device, root)


squeezenet1_0 = variant("squeezenet1_0", "SqueezeNet 1.0", _squeezenet, "1.0")
squeezenet1_1 = variant("squeezenet1_1", "SqueezeNet 1.1", _squeezenet, "1.1")
