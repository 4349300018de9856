"""Blocks that prepare and augment images."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.data.transforms.base import (
    Compose as Compose,
    HybridCompose as HybridCompose,
    HybridRandomApply as HybridRandomApply,
    RandomApply as RandomApply,
)
from glueball.train.data.transforms.geometry import (
    CenterCrop as CenterCrop,
    CropResize as CropResize,
    RandomCrop as RandomCrop,
    RandomFlipLeftRight as RandomFlipLeftRight,
    RandomFlipTopBottom as RandomFlipTopBottom,
    RandomResizedCrop as RandomResizedCrop,
    RandomRotation as RandomRotation,
    Resize as Resize,
    Rotate as Rotate,
)
from glueball.train.data.transforms.pixels import *

_export_all(globals())
