"""AlexNet in its one-tower form: Krizhevsky, arXiv:1404.5997."""

from typing import Any

from glueball.blocks.layers.basic import Dense, Dropout, Flatten
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.pooling import MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, chain, listed
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx


class AlexNet(Classifier):
    """Five convolutions and three Dense layers."""

    def __init__(self, classes: int = 1000) -> None:
        features = chain(Conv2D(64, 11, 4, 2, activation="relu"), MaxPool2D(3, 2))
        features.add(Conv2D(192, 5, padding=2, activation="relu"), MaxPool2D(3, 2))
        features.add(*(Conv2D(channels, 3, padding=1, activation="relu") for channels in (384, 256, 256)))
        features.add(MaxPool2D(3, 2), Flatten())
        for _ in range(2):
            features.add(Dense(4096, "relu"), Dropout(0.5))
        super().__init__(features, Dense(classes))


@listed
@accepts_ctx
def alexnet(pretrained: bool = False, device: Devices = None, root: Folder = None, **kwargs: Any) -> AlexNet:
    """AlexNet; `get_model` describes the options."""
    return finished(AlexNet(**kwargs), "alexnet", pretrained, device, root)
