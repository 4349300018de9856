"""MXNet's conventions for array functions."""

import functools
import inspect
from collections.abc import Callable
from types import NoneType
from typing import Any

from glueball.nd.ops.creation import ranges
from glueball.nd.ops.npx import indexing
from glueball.nd.ops.primitives import filling


def _rounding(function: Callable[..., Any], *operands: str) -> Callable[..., Any]:
    """Where the operands are real numbers, the result is float32 even if that changes them."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        if given.get("dtype") is None and all(type(given.get(x)) in (int, float, NoneType) for x in operands):
            given["dtype"] = "float32"
        return function(**given)

    return call


MEMBERS: dict[str, dict[str, Any]] = {
    "numpy": {
        "arange": _rounding(filling.arange, "start", "stop", "step"),
        "full": _rounding(filling.full, "fill_value"),
        "linspace": _rounding(ranges.linspace, "start", "stop"),
    },
    "numpy_extension": {
        "one_hot": indexing.one_hot_or_off,
        "pick": indexing.pick_clipped,
        "topk": indexing.topk_as_floats,
    },
}
