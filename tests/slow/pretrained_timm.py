"""The zoo against timm's own models: each on random weights, and some on the published ones. It downloads 120 MB."""

import importlib.util
import sys
from unittest import mock

import numpy
import pytest
import torch
from safetensors.torch import save_file

from glueball import np
from glueball.gluon.model_zoo import vision
from glueball.models.vision.timm import PUBLISHED


@pytest.fixture(scope="module")
def timm():
    if importlib.util.find_spec("torchvision") is None:  # timm imports it, but its models do not use it
        for name in ("", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"):
            sys.modules[f"torchvision{name}"] = mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (torch.nn.Module,), {}))
    return importlib.import_module("timm")


def check(net, reference):
    settings = reference.pretrained_cfg
    assert (settings["mean"], settings["std"]) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    images = torch.randn(1, *settings["input_size"], generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected, others = reference.eval()(torch.cat([images, images.flip(2).relu()])).numpy()
    assert abs(expected - others).max() > 1e-3 * abs(expected).max(), "the logits must depend on the image"
    logits = net(np.array(images.numpy())).asnumpy()[0]
    print(f"logits differ by {abs(logits - expected).max() / abs(expected).max():.1e} of the largest")
    numpy.testing.assert_allclose(logits, expected, rtol=0, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("name", PUBLISHED)
def test_random_weights_mean_the_same(timm, name, tmp_path):
    torch.manual_seed(0)
    reference = timm.create_model(PUBLISHED[name].repository.removeprefix("timm/"))
    assert reference.pretrained_cfg["hf_hub_id"] == PUBLISHED[name].repository
    for key, values in reference.state_dict().items():
        if values.ndim > 1:
            values.uniform_(-1, 1).mul_((6 / values[0].numel()) ** 0.5)
        elif values.ndim == 1:
            values.uniform_(*((0.8, 1.2) if key.endswith(("weight", "running_var")) else (-0.1, 0.1)))
    save_file(reference.state_dict(), path := tmp_path / "model.safetensors")
    net = vision.get_model(name, pretrained=True, root=tmp_path)
    path.unlink()
    check(net, reference)


@pytest.mark.parametrize("name", ["resnet34_v1", "densenet121"])
def test_published_weights_give_timms_logits(timm, name):
    reference = timm.create_model(PUBLISHED[name].repository.removeprefix("timm/"), pretrained=True)
    check(vision.get_model(name, pretrained=True), reference)
