"""The models that timm publishes with the zoo's architecture, and its names for their layers."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from glueball.nd.files import Entry


def _resnet(layer: str, _: Collection[str]) -> str:
    layer = {"conv1": "features.0", "bn1": "features.1", "fc": "output"}.get(layer, layer)
    layer = re.sub(r"^layer(\d)", lambda found: f"features.{int(found[1]) + 3}", layer)
    # In a body each convolution is followed by its BatchNorm and a ReLU.
    layer = re.sub(r"conv(\d)$", lambda found: f"body.{3 * int(found[1]) - 3}", layer)
    return re.sub(r"bn(\d)$", lambda found: f"body.{3 * int(found[1]) - 2}", layer)


def _vgg(layer: str, layers: Collection[str]) -> str:
    last = max((int(found[1]) for x in layers if (found := re.fullmatch(r"features\.(\d\d?)", x))), default=0)
    # A ReLU and a pooling come before the first Dense layer, and a Dropout before the second.
    dense = {"pre_logits.fc1": f"features.{last + 3}", "pre_logits.fc2": f"features.{last + 5}", "head.fc": "output"}
    return dense.get(layer, layer)


_DENSENET_ENDS = {"conv0": 0, "norm0": 1, "norm5": 11}
_DENSENET_STEPS = {"norm": 0, "conv": 2, "norm1": 0, "conv1": 2, "norm2": 3, "conv2": 5}


def _densenet(layer: str, _: Collection[str]) -> str:
    if found := re.fullmatch(r"features\.denseblock(\d)\.denselayer(\d\d?)\.((?:norm|conv)[12])", layer):
        return f"features.{2 * int(found[1]) + 2}.{int(found[2]) - 1}.1.{_DENSENET_STEPS[found[3]]}"
    if found := re.fullmatch(r"features\.transition(\d)\.(norm|conv)", layer):
        return f"features.{2 * int(found[1]) + 3}.{_DENSENET_STEPS[found[2]]}"
    if (name := layer.removeprefix("features.")) in _DENSENET_ENDS:
        return f"features.{_DENSENET_ENDS[name]}"
    return "output" if layer == "classifier" else layer


def _chain(name: str, branch: int, length: int) -> dict[str, str]:
    return {f"{name}_{step + 1}": f"{branch}.{step}" for step in range(length)}


def _fork(name: str, branch: int) -> dict[str, str]:
    return {f"{name}a": f"{branch}.1.0.0", f"{name}b": f"{branch}.1.1.0"}


def _inception_units() -> dict[str, str]:
    """Each is a convolution and its BatchNorm."""
    outer = {"1x1": "0.0", "_pool": "3.1"}
    of_35 = outer | _chain("5x5", 1, 2) | _chain("3x3dbl", 2, 3)
    to_17 = {"3x3": "0.0"} | _chain("3x3dbl", 1, 3)
    of_17 = outer | _chain("7x7", 1, 3) | _chain("7x7dbl", 2, 5)
    to_8 = _chain("3x3", 0, 2) | _chain("7x7x3", 1, 4)
    of_8 = outer | {"3x3_1": "1.0.0", "3x3dbl_1": "2.0.0", "3x3dbl_2": "2.0.1"}
    of_8 |= _fork("3x3_2", 1) | _fork("3x3dbl_3", 2)
    stem = {"1a_3x3": 0, "2a_3x3": 1, "2b_3x3": 2, "3b_1x1": 4, "4a_3x3": 5}
    units = {f"Conv2d_{name}": f"features.{place}" for name, place in stem.items()}
    names = ["5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e", "7a", "7b", "7c"]
    blocks = zip(names, [*[of_35] * 3, to_17, *[of_17] * 4, to_8, of_8, of_8], strict=True)
    for place, (block, branches) in enumerate(blocks, 7):
        units |= {f"Mixed_{block}.branch{name}": f"features.{place}.{path}" for name, path in branches.items()}
    return units


_INCEPTION = {"fc": "output"} | {
    f"{unit}.{name}": f"{path}.{place}"
    for unit, path in _inception_units().items()
    for place, name in enumerate(("conv", "bn"))
}


def _inception(layer: str, _: Collection[str]) -> str:
    return _INCEPTION.get(layer, layer)


class Published(NamedTuple):
    """`path_of` gets one of a file's layers and all of them. An unknown one stays, for the loader to report."""

    repository: str
    path_of: Callable[[str, Collection[str]], str]

    def by_path(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """The layers get the zoo's names. The parameters keep PyTorch's, which the loader knows."""
        layers, result = {key.rpartition(".")[0] for key in entries}, {}
        for key, entry in entries.items():
            layer, _, name = key.rpartition(".")
            if not layer.startswith("AuxLogits."):  # Inception's second classifier, which served its training
                is_dense = layer.startswith("pre_logits.") and len(entry.shape) == 4
                result[f"{self.path_of(layer, layers)}.{name}"] = _flattened(entry) if is_dense else entry
        return result


def _flattened(entry: Entry) -> Entry:
    """timm stores VGG's Dense layers as convolutions that cover the whole image."""
    units, channels, height, width = entry.shape
    return entry._replace(
        shape=(units, channels * height * width), fill=lambda out: entry.fill(out.reshape(entry.shape))
    )


_VGGS = [f"vgg{depth}{norm}" for norm in ("", "_bn") for depth in (11, 13, 16, 19)]

# All take inputs that are normalised by ImageNet's means and deviations.
PUBLISHED = {
    "resnet18_v1": Published("timm/resnet18.a1_in1k", _resnet),
    "resnet34_v1": Published("timm/resnet34.a1_in1k", _resnet),
    "resnet50_v1b": Published("timm/resnet50.a1_in1k", _resnet),
    **{name: Published(f"timm/{name}.tv_in1k", _vgg) for name in _VGGS},
    **{f"densenet{depth}": Published(f"timm/densenet{depth}.tv_in1k", _densenet) for depth in (121, 161, 169, 201)},
    "inceptionv3": Published("timm/inception_v3.gluon_in1k", _inception),
}
