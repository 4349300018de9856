"""Models that classify images."""

from glueball.models.vision.alexnet import AlexNet as AlexNet, alexnet as alexnet
from glueball.models.vision.catalogue import get_model as get_model
from glueball.models.vision.densenet import (
    DenseNet as DenseNet,
    densenet121 as densenet121,
    densenet161 as densenet161,
    densenet169 as densenet169,
    densenet201 as densenet201,
)
from glueball.models.vision.inception import Inception3 as Inception3, inception_v3 as inception_v3
from glueball.models.vision.mobilenet import (
    MobileNet as MobileNet,
    MobileNetV2 as MobileNetV2,
    get_mobilenet as get_mobilenet,
    get_mobilenet_v2 as get_mobilenet_v2,
    mobilenet0_5 as mobilenet0_5,
    mobilenet0_25 as mobilenet0_25,
    mobilenet0_75 as mobilenet0_75,
    mobilenet1_0 as mobilenet1_0,
    mobilenet_v2_0_5 as mobilenet_v2_0_5,
    mobilenet_v2_0_25 as mobilenet_v2_0_25,
    mobilenet_v2_0_75 as mobilenet_v2_0_75,
    mobilenet_v2_1_0 as mobilenet_v2_1_0,
)
from glueball.models.vision.resnet import (
    BasicBlockV1 as BasicBlockV1,
    BasicBlockV2 as BasicBlockV2,
    BottleneckV1 as BottleneckV1,
    BottleneckV2 as BottleneckV2,
    ResNetV1 as ResNetV1,
    ResNetV2 as ResNetV2,
    get_resnet as get_resnet,
    resnet18_v1 as resnet18_v1,
    resnet18_v2 as resnet18_v2,
    resnet34_v1 as resnet34_v1,
    resnet34_v2 as resnet34_v2,
    resnet50_v1 as resnet50_v1,
    resnet50_v1b as resnet50_v1b,
    resnet50_v2 as resnet50_v2,
    resnet101_v1 as resnet101_v1,
    resnet101_v2 as resnet101_v2,
    resnet152_v1 as resnet152_v1,
    resnet152_v2 as resnet152_v2,
)
from glueball.models.vision.squeezenet import (
    SqueezeNet as SqueezeNet,
    squeezenet1_0 as squeezenet1_0,
    squeezenet1_1 as squeezenet1_1,
)
from glueball.models.vision.vgg import *
from glueball.nd.exports import export_all as _export_all

_export_all(globals())
