"""The image models by name."""

from collections.abc import Callable
from typing import Any

from glueball.models.vision import alexnet, densenet, inception, mobilenet, resnet, squeezenet, vgg
from glueball.models.vision.parts import Classifier, preset

MODELS: dict[str, Callable[..., Classifier]] = {
    "resnet18_v1": resnet.resnet18_v1,
    "resnet34_v1": resnet.resnet34_v1,
    "resnet50_v1": resnet.resnet50_v1,
    "resnet101_v1": resnet.resnet101_v1,
    "resnet152_v1": resnet.resnet152_v1,
    "resnet18_v2": resnet.resnet18_v2,
    "resnet34_v2": resnet.resnet34_v2,
    "resnet50_v2": resnet.resnet50_v2,
    "resnet101_v2": resnet.resnet101_v2,
    "resnet152_v2": resnet.resnet152_v2,
    "resnet50_v1b": resnet.resnet50_v1b,
    "vgg11": vgg.vgg11,
    "vgg13": vgg.vgg13,
    "vgg16": vgg.vgg16,
    "vgg19": vgg.vgg19,
    "vgg11_bn": vgg.vgg11_bn,
    "vgg13_bn": vgg.vgg13_bn,
    "vgg16_bn": vgg.vgg16_bn,
    "vgg19_bn": vgg.vgg19_bn,
    "alexnet": alexnet.alexnet,
    "densenet121": densenet.densenet121,
    "densenet161": densenet.densenet161,
    "densenet169": densenet.densenet169,
    "densenet201": densenet.densenet201,
    "squeezenet1.0": squeezenet.squeezenet1_0,
    "squeezenet1.1": squeezenet.squeezenet1_1,
    "inceptionv3": inception.inception_v3,
    "mobilenet1.0": mobilenet.mobilenet1_0,
    "mobilenet0.75": mobilenet.mobilenet0_75,
    "mobilenet0.5": mobilenet.mobilenet0_5,
    "mobilenet0.25": mobilenet.mobilenet0_25,
    "mobilenetv2_1.0": mobilenet.mobilenet_v2_1_0,
    "mobilenetv2_0.75": mobilenet.mobilenet_v2_0_75,
    "mobilenetv2_0.5": mobilenet.mobilenet_v2_0_5,
    "mobilenetv2_0.25": mobilenet.mobilenet_v2_0_25,
}


def get_model(name: str, **kwargs: Any) -> Classifier:
    """The image model of this name, such as 'resnet18_v1', 'vgg16_bn' or 'mobilenetv2_1.0'.

    It takes (batch, 3, height, width) and gives a logit for each of `classes` classes, by default 1000. With
    `pretrained=True`, which 'resnet18_v1' and 'resnet50_v1b' allow, it has ImageNet weights on `device`. They come from
    the Hugging Face Hub or, if `root` is given, from that folder alone. Otherwise the model is not yet initialized, and
    `device` is where `initialize` and `load_parameters` put it by default.
    """
    return preset("get_model", "the name", name.lower() if isinstance(name, str) else name, MODELS)(**kwargs)
