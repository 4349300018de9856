"""PyTorch's names for weights."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")

# The last part of a parameter's path, and what PyTorch calls it.
_NAMES = {
    "gamma": "weight",
    "alpha": "weight",
    "beta": "bias",
    "rnn_param": "weight_ih_l0",
    **{f"{side}2h_{kind}": f"{kind}_{side}h" for side in "ih" for kind in ("weight", "bias")},
}


def counterparts(paths: Iterable[str], keys: Container[str]) -> dict[str, str]:
    """The paths that are among the keys under PyTorch's name, each with that key."""
    found = {}
    for path in paths:
        layer, dot, name = path.rpartition(".")
        if name in _NAMES and (key := layer + dot + _NAMES[name]) in keys:
            found[path] = key
    return found


def advice_to_rename(ours: str, theirs: str) -> str:
    remedy = "rename it and the like to l0_i2h_weight and so on" if ours.endswith("rnn_param") else "rename that"
    return f"'{ours}' is missing, and PyTorch calls it '{theirs}'; {remedy}"


def from_timm_resnet(weights: Mapping[str, Value]) -> dict[str, Value]:
    """By the paths of the zoo's ResNets. An unknown key stays, for the loader to report."""
    return {_resnet_path(key): x for key, x in weights.items() if not key.endswith(".num_batches_tracked")}


def _resnet_path(key: str) -> str:
    layer, _, name = key.rpartition(".")
    if re.search(r"(bn\d|downsample\.1)$", layer):
        name = {"weight": "gamma", "bias": "beta"}.get(name, name)
    layer = {"conv1": "features.0", "bn1": "features.1", "fc": "output"}.get(layer, layer)
    layer = re.sub(r"^layer(\d)", lambda found: f"features.{int(found[1]) + 3}", layer)
    # In a body each convolution is followed by its BatchNorm and a ReLU.
    layer = re.sub(r"conv(\d)$", lambda found: f"body.{3 * int(found[1]) - 3}", layer)
    layer = re.sub(r"bn(\d)$", lambda found: f"body.{3 * int(found[1]) - 2}", layer)
    return f"{layer}.{name}"
