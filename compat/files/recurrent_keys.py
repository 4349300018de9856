"""Joins the separate matrices that MXNet 1 saved for a recurrent layer into its one `rnn_param`."""

import re
from collections.abc import Mapping
from typing import Any

from glueball.formats.entries import Joined, joined
from glueball.nd.files import Entry

FLAT = "rnn_param"
_PART = r"(?P<part>(?:i2h|h2h|h2r)_weight|(?:i2h|h2h)_bias)"
_SCHEMES = [
    re.compile(rf"(?P<stem>(?:.*\.)?)_unfused\.(?P<layer>\d+)\.(?:(?P<way>[lr])_cell\.)?{_PART}"),
    re.compile(rf"(?P<stem>(?:.*[._])?)(?P<way>[lr])(?P<layer>\d+)_{_PART}"),
]
_ORDER = ["i2h_weight", "h2h_weight", "h2r_weight", "i2h_bias", "h2h_bias"]


def with_layers_joined(entries: Mapping[str, Entry], kept: Mapping[str, Any]) -> dict[str, Entry]:
    """Each layer takes the place of its first part. Keys in `kept` stay as they are."""
    layers: dict[str, dict[tuple[Any, ...], Entry]] = {}
    result = {}
    for key, entry in entries.items():
        found = None if key in kept else next(filter(None, (scheme.fullmatch(key) for scheme in _SCHEMES)), None)
        if found is None or (flat := found["stem"] + FLAT) in entries:
            result[key] = entry
            continue
        place = (found["part"].endswith("bias"), int(found["layer"]), found["way"] or "l", _ORDER.index(found["part"]))
        layers.setdefault(flat, {})[place] = result[flat] = entry
    return result | {key: joined(key, [parts[place] for place in sorted(parts)]) for key, parts in layers.items()}


def require_parts_to_fit(parameters: Mapping[str, Any], entries: Mapping[str, Entry]) -> None:
    """The right number of values could still be that of another layer."""
    for path, entry in entries.items():
        if isinstance(entry, Joined) and (net := getattr(parameters.get(path), "__glueball_net__", None)):
            wanted = [shape for *_, shape in net.parts(entry.parts[0][-1] if entry.parts[0] else 0)]
            if entry.parts != wanted:
                raise ValueError(f"'{path}' has parts of the shapes {entry.parts}, but the layer needs {wanted}")
