"""Joins the separate matrices that MXNet 1 saved for a recurrent layer into its one `rnn_param`."""

import math
import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from glueball.backends.shapes import Shape
from glueball.nd.files import Entry

FLAT = "rnn_param"
_PART = r"(?P<part>(?:i2h|h2h|h2r)_weight|(?:i2h|h2h)_bias)"
_SCHEMES = [
    re.compile(rf"(?P<stem>(?:.*\.)?)_unfused\.(?P<layer>\d+)\.(?:(?P<way>[lr])_cell\.)?{_PART}"),
    re.compile(rf"(?P<stem>(?:.*[._])?)(?P<way>[lr])(?P<layer>\d+)_{_PART}"),
]
_ORDER = ["i2h_weight", "h2h_weight", "h2r_weight", "i2h_bias", "h2h_bias"]


class Joined(Entry):
    """Its `parts` are the shapes of what it was made of."""

    parts: list[Shape]


def with_layers_joined(entries: Mapping[str, Entry], kept: Mapping[str, Any]) -> dict[str, Entry]:
    """Each layer takes the place of its first part. Keys in `kept` stay as they are."""
    layers: dict[str, dict[tuple[Any, ...], Entry]] = {}
    result = {}
    for key, entry in entries.items():
        found = None if key in kept else next(filter(None, (scheme.fullmatch(key) for scheme in _SCHEMES)), None)
        if found is None or (joined := found["stem"] + FLAT) in entries:
            result[key] = entry
            continue
        place = (found["part"].endswith("bias"), int(found["layer"]), found["way"] or "l", _ORDER.index(found["part"]))
        layers.setdefault(joined, {})[place] = result[joined] = entry
    return result | {key: _joined(key, [parts[place] for place in sorted(parts)]) for key, parts in layers.items()}


def _joined(key: str, parts: list[Entry]) -> Entry:
    if len({part.dtype for part in parts}) > 1:
        raise ValueError(f"the parts of '{key}' differ in their dtypes")

    def fill(out: NDArray[Any]) -> None:
        start = 0
        for part in parts:
            end = start + math.prod(part.shape)
            part.fill(out[start:end].reshape(part.shape))
            start = end

    stored_as = parts[0].stored_as if len({part.stored_as for part in parts}) == 1 else parts[0].dtype.name
    joined = Joined((sum(math.prod(part.shape) for part in parts),), parts[0].dtype, stored_as, fill)
    joined.parts = [part.shape for part in parts]
    return joined


def require_parts_to_fit(parameters: Mapping[str, Any], entries: Mapping[str, Entry]) -> None:
    """The right number of values could still be that of another layer."""
    for path, entry in entries.items():
        if isinstance(entry, Joined) and (net := getattr(parameters.get(path), "__glueball_net__", None)):
            wanted = [shape for *_, shape in net.parts(entry.parts[0][-1] if entry.parts[0] else 0)]
            if entry.parts != wanted:
                raise ValueError(f"'{path}' has parts of the shapes {entry.parts}, but the layer needs {wanted}")
