"""DenseNet: Huang et al., arXiv:1608.06993."""

from collections.abc import Sequence
from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Dense, Dropout, Flatten, Identity
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.layers.pooling import AvgPool2D, MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, branches, chain, normalized_convolution, relu_layer, variant
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx

_DEPTHS = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _preactivated(channels: int, size: int) -> list[Block]:
    return [BatchNorm(), relu_layer(), Conv2D(channels, size, padding=size // 2, use_bias=False)]


def _growing_layer(growth_rate: int, bn_size: int, dropout: float) -> Block:
    new = chain(*_preactivated(bn_size * growth_rate, 1), *_preactivated(growth_rate, 3))
    if dropout:
        new.add(Dropout(dropout))
    return branches(Identity(), new)


class DenseNet(Classifier):
    """Stages of `block_config[i]` layers that each add `growth_rate` channels, for images of 224x224.

    A layer first narrows its input to `bn_size * growth_rate` channels.
    """

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
    ) -> None:
        width = num_init_features
        features = chain(*normalized_convolution(width, 7, 2, 3), relu_layer(), MaxPool2D(3, 2, 1))
        for stage, count in enumerate(block_config):
            if stage:
                width //= 2
                features.add(chain(*_preactivated(width, 1), AvgPool2D()))
            features.add(chain(*(_growing_layer(growth_rate, bn_size, dropout) for _ in range(count))))
            width += count * growth_rate
        features.add(BatchNorm(), relu_layer(), AvgPool2D(7), Flatten())
        super().__init__(features, Dense(classes))


@accepts_ctx
def _densenet(
    depth: int,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> DenseNet:
    return finished(DenseNet(*_DEPTHS[depth], **kwargs), f"densenet{depth}", pretrained, device, root)


densenet121 = variant("densenet121", "DenseNet-121", _densenet, 121)
densenet161 = variant("densenet161", "DenseNet-161", _densenet, 161)
densenet169 = variant("densenet169", "DenseNet-169", _densenet, 169)
densenet201 = variant("densenet201", "DenseNet-201", _densenet, 201)
