"""VGG: Simonyan and Zisserman, arXiv:1409.1556."""

from collections.abc import Sequence
from typing import Any

from glueball.blocks.initializer import Xavier
from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.layers.pooling import MaxPool2D
from glueball.blocks.replicas import Devices
from glueball.models.vision.parts import Classifier, chain, preset, relu_layer, variant
from glueball.models.vision.pretrained import Folder, finished
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.exports import export_own

_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(Classifier):
    """Stages of `layers[i]` 3x3 convolutions with `filters[i]` channels and a pooling, then three Dense layers."""

    def __init__(
        self, layers: Sequence[int], filters: Sequence[int], classes: int = 1000, batch_norm: bool = False
    ) -> None:
        if len(layers) != len(filters):
            raise ValueError(f"VGG: layers and filters must have one entry a stage, but are {layers} and {filters}")
        features = chain()
        for count, channels in zip(layers, filters, strict=True):
            for _ in range(count):
                features.add(Conv2D(channels, 3, padding=1, weight_initializer=Xavier("gaussian", "out", 2)))
                if batch_norm:
                    features.add(BatchNorm())
                features.add(relu_layer())
            features.add(MaxPool2D())
        for _ in range(2):
            features.add(Dense(4096, "relu", weight_initializer="normal"), Dropout(0.5))
        super().__init__(features, Dense(classes, weight_initializer="normal"))


@accepts_ctx
def get_vgg(
    num_layers: int,
    pretrained: bool = False,
    device: Devices = None,
    root: Folder = None,
    **kwargs: Any,
) -> VGG:
    """VGG with 11, 13, 16 or 19 layers; `get_model` describes the options."""
    net = VGG(preset("get_vgg", "num_layers", num_layers, _STAGES), (64, 128, 256, 512, 512), **kwargs)
    return finished(net, f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}", pretrained, device, root)


vgg11 = variant("vgg11", "VGG-11", get_vgg, 11)
vgg13 = variant("vgg13", "VGG-13", get_vgg, 13)
vgg16 = variant("vgg16", "VGG-16", get_vgg, 16)
vgg19 = variant("vgg19", "VGG-19", get_vgg, 19)
vgg11_bn = variant("vgg11_bn", "VGG-11 with BatchNorm", get_vgg, 11, batch_norm=True)
vgg13_bn = variant("vgg13_bn", "VGG-13 with BatchNorm", get_vgg, 13, batch_norm=True)
vgg16_bn = variant("vgg16_bn", "VGG-16 with BatchNorm", get_vgg, 16, batch_norm=True)
vgg19_bn = variant("vgg19_bn", "VGG-19 with BatchNorm", get_vgg, 19, batch_norm=True)


export_own(globals())
