"""Reads a state dict of PyTorch's into the matching layers. The two libraries order a cell's gates alike."""

import re
from collections.abc import Mapping
from typing import Any

from glueball.formats.entries import joined, part_of
from glueball.nd.files import Entry

_OF_CELLS = {
    "i2h_weight": "weight_ih",
    "h2h_weight": "weight_hh",
    "h2r_weight": "weight_hr",
    "i2h_bias": "bias_ih",
    "h2h_bias": "bias_hh",
}
# The last part of a parameter's path, and what PyTorch calls it.
_NAMES = {"gamma": "weight", "alpha": "weight", "beta": "bias", **_OF_CELLS}

_OF_TRANSFORMERS = {"attention": "self_attn", "attention_norm": "norm1", "expand": "linear1", "contract": "linear2"}
_OF_ENCODERS = {**_OF_TRANSFORMERS, "feed_forward_norm": "norm2"}
_OF_DECODERS = {
    **_OF_TRANSFORMERS,
    "cross_attention": "multihead_attn",
    "cross_attention_norm": "norm2",
    "feed_forward_norm": "norm3",
}
_PROJECTIONS = ("query", "key", "value")
_IN_ATTENTION = re.compile(r"(.*\.|)(query|key|value|output)\.(weight|bias)")


def translated(parameters: Mapping[str, Any], entries: Mapping[str, Entry]) -> Mapping[str, Entry]:
    """The entries by the parameters' paths. It raises where a layer would get only a part of its counterpart."""
    if not all(isinstance(key, str) for key in entries):
        return entries
    keys = _Keys({key: entry for key, entry in entries.items() if key not in parameters})
    places = _in_transformer_layers(parameters, keys)
    found = {}
    for path in (path for path in parameters if path not in entries):
        if (entry := _counterpart(parameters, path, places.get(path, path), keys)) is not None:
            found[path] = entry
    # No option lets these pass, since the layer would only look whole.
    for key in keys.unused():
        if key.removesuffix("num_batches_tracked") + "running_mean" in parameters:
            keys.take(key)
        elif key.startswith(tuple(keys.layers)):
            raise ValueError(f"'{key}' has no place, so that layer differs from PyTorch's; give it the same settings")
    return {key: entry for key, entry in entries.items() if key not in keys.taken} | found


class _Keys:
    """The entries that are not at a parameter's path, and the layers, by their prefixes, that have taken any."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries, self.taken, self.layers = entries, set[str](), set[str]()

    def take(self, key: str) -> Entry | None:
        if key in self.entries:
            self.taken.add(key)
            self.layers.add(_split(key)[0])
        return self.entries.get(key)

    def unused(self) -> list[str]:
        return [key for key in self.entries if key not in self.taken]


def _split(path: str) -> tuple[str, str]:
    layer, dot, name = path.rpartition(".")
    return layer + dot, name


def _in_transformer_layers(parameters: Mapping[str, Any], keys: _Keys) -> dict[str, str]:
    """Their paths, with PyTorch's names for the layers' children."""
    places = {}
    for layer in (path.removesuffix("attention_norm.gamma") for path in parameters):
        if f"{layer}self_attn.out_proj.weight" not in keys.entries:
            continue
        keys.layers.add(layer)
        children = _OF_DECODERS if f"{layer}cross_attention_norm.gamma" in parameters else _OF_ENCODERS
        for path in (path for path in parameters if path.startswith(layer)):
            child, dot, rest = path.removeprefix(layer).partition(".")
            places[path] = layer + children.get(child, child) + dot + rest
    return places


def _counterpart(parameters: Mapping[str, Any], path: str, place: str, keys: _Keys) -> Entry | None:
    layer, name = _split(place)
    if (net := getattr(parameters[path], "__glueball_net__", None)) is not None:
        return _recurrent(net, layer, keys)
    if (found := _IN_ATTENTION.fullmatch(place)) and f"{found[1]}out_proj.weight" in keys.entries:
        return _projection(found[1], found[2], found[3], keys)
    entry = keys.take(key := layer + _NAMES.get(name, name))
    is_of_batch_norm = name == "gamma" and f"{layer}running_mean" in parameters
    if entry is not None and is_of_batch_norm and not parameters[path].__glueball_differentiable__:
        raise ValueError(f"'{key}' would have no effect in a BatchNorm with scale=False; pass scale=True")
    return entry


def _projection(layer: str, role: str, name: str, keys: _Keys) -> Entry | None:
    keys.layers.add(layer)
    if role == "output":
        return keys.take(f"{layer}out_proj.{name}")
    if (all_three := keys.take(key := f"{layer}in_proj_{name}")) is not None:
        return part_of(key, all_three, _PROJECTIONS.index(role), 3)
    return keys.take(f"{layer}{role[0]}_proj_{name}")  # where keys or values have other widths


def _recurrent(net: Any, layer: str, keys: _Keys) -> Entry | None:
    """A layer's one vector, from PyTorch's array for each part of each cell."""
    if (first := keys.entries.get(f"{layer}weight_ih_l0")) is None:
        return None
    parts = []
    for cell, name, shape in net.parts(first.shape[-1] if first.shape else 0):
        depth, is_reverse = divmod(cell, net.directions)
        key = f"{layer}{_OF_CELLS[name]}_l{depth}{'_reverse' if is_reverse else ''}"
        if (part := keys.take(key)) is None:
            remedy = "add it as zeros" if name.endswith("bias") else "give it the settings of PyTorch's"
            raise ValueError(f"'{key}' is missing, which the {net.name} needs; {remedy}")
        if part.shape != shape:
            raise ValueError(f"'{key}' has shape {part.shape}, but the {net.name} needs {shape}")
        parts.append(part)
    return joined(f"{layer}rnn_param", parts)
