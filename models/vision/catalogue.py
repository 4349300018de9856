"""The image models by name. Each family lists its own when it is imported."""

from typing import Any

from glueball.models.vision import alexnet, densenet, inception, mobilenet, resnet, squeezenet, vgg  # noqa: F401
from glueball.models.vision.parts import MODELS, Classifier, preset


def get_model(name: str, **kwargs: Any) -> Classifier:
    """The image model of this name, such as 'resnet18_v1', 'vgg16_bn' or 'mobilenetv2_1.0'.

    It takes (batch, 3, height, width) and gives a logit for each of `classes` classes, by default 1000. With
    `pretrained=True`, which 'resnet18_v1', 'resnet34_v1', 'resnet50_v1b', 'inceptionv3' and all VGGs and DenseNets
    allow, it has ImageNet weights on `device`. They come from the Hugging Face Hub or, if `root` is given, from that
    folder alone. Otherwise the model is not yet initialized, and `device` is where `initialize` and `load_parameters`
    put it by default.
    """
    return preset("get_model", "the name", name.lower() if isinstance(name, str) else name, MODELS)(**kwargs)
