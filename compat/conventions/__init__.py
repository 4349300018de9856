"""Where Glueball has a safer default than MXNet, the variants that the alias shows in its place."""

from typing import Any

from glueball.compat.conventions import arrays, data, losses_and_metrics, training

# By the path of the module below `mxnet`.
REPLACEMENTS: list[dict[str, dict[str, Any]]] = [
    arrays.MEMBERS,
    data.MEMBERS,
    losses_and_metrics.MEMBERS,
    training.MEMBERS,
]
