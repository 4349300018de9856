"""Inception v3: Szegedy et al., arXiv:1512.00567."""

from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.pooling import AvgPool2D, MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, branches, chain, listed, normalized_convolution, relu_layer
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx


def _valid(channels: int, size: int, stride: int = 1) -> Block:
    """A convolution without padding."""
    return chain(*normalized_convolution(channels, size, stride, epsilon=1e-3), relu_layer())


def _same(channels: int, height: int = 1, width: int = 1) -> Block:
    """A convolution that keeps the image's size."""
    padding = (height // 2, width // 2)
    return chain(*normalized_convolution(channels, (height, width), 1, padding, epsilon=1e-3), relu_layer())


def _pooled(channels: int) -> Block:
    return chain(AvgPool2D(3, 1, 1), _same(channels))


def _mixed_35(pooled: int) -> Block:
    return branches(
        chain(_same(64)),
        chain(_same(48), _same(64, 5, 5)),
        chain(_same(64), _same(96, 3, 3), _same(96, 3, 3)),
        _pooled(pooled),
    )


def _down_to_17() -> Block:
    return branches(
        chain(_valid(384, 3, 2)), chain(_same(64), _same(96, 3, 3), _valid(96, 3, 2)), chain(MaxPool2D(3, 2))
    )


def _mixed_17(inner: int) -> Block:
    return branches(
        chain(_same(192)),
        chain(_same(inner), _same(inner, 1, 7), _same(192, 7, 1)),
        chain(_same(inner), _same(inner, 7, 1), _same(inner, 1, 7), _same(inner, 7, 1), _same(192, 1, 7)),
        _pooled(192),
    )


def _down_to_8() -> Block:
    return branches(
        chain(_same(192), _valid(320, 3, 2)),
        chain(_same(192), _same(192, 1, 7), _same(192, 7, 1), _valid(192, 3, 2)),
        chain(MaxPool2D(3, 2)),
    )


def _forked(*stem: Block) -> Block:
    return chain(chain(*stem), branches(chain(_same(384, 1, 3)), chain(_same(384, 3, 1))))


def _mixed_8() -> Block:
    return branches(chain(_same(320)), _forked(_same(384)), _forked(_same(448), _same(384, 3, 3)), _pooled(192))


class Inception3(Classifier):
    """Inception v3 without its auxiliary classifier, for images of 299x299."""

    def __init__(self, classes: int = 1000) -> None:
        features = chain(_valid(32, 3, 2), _valid(32, 3), _same(64, 3, 3), MaxPool2D(3, 2))
        features.add(_same(80), _valid(192, 3), MaxPool2D(3, 2))
        features.add(*map(_mixed_35, (32, 64, 64)), _down_to_17(), *map(_mixed_17, (128, 160, 160, 192)))
        features.add(_down_to_8(), _mixed_8(), _mixed_8(), AvgPool2D(8), Dropout(0.5))
        super().__init__(features, Dense(classes))


@listed
@accepts_ctx
def inception_v3(pretrained: bool = False, device: Devices = None, root: Folder = None, **kwargs: Any) -> Inception3:
    """Inception v3; `get_model` describes the options."""
    return finished(Inception3(**kwargs), "inceptionv3", pretrained, device, root)
