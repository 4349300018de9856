"""Lets the 1D, 2D and 3D forms of a layer share one constructor."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from glueball.blocks.settings import checking_positional

Layer = TypeVar("Layer", bound=type[Any])

# A shared constructor's default layout, which `for_layout` replaces.
CHANNELS_FIRST = "NC..."


def for_layout(
    layout: str, check: Callable[[str, tuple[Any, ...]], None] | None = None, **defaults: object
) -> Callable[[Layer], Layer]:
    """Gives a class the spatial axes of `layout`, and a copy of its constructor with that and these defaults.

    A wrapper would not show them in the signature. `check` is for `checking_positional`.
    """

    def decorate(layer: Layer) -> Layer:
        shared = layer.__init__
        parameters = inspect.signature(shared).parameters.values()
        values = {each.name: each.default for each in parameters if each.default is not each.empty}
        values.update(defaults, layout=layout)
        init = FunctionType(shared.__code__, shared.__globals__, None, tuple(values.values()), shared.__closure__)
        init.__annotations__ = shared.__annotations__
        init.__qualname__ = f"{layer.__name__}.__init__"
        layer.__init__ = init if check is None else checking_positional(check)(init)
        layer.__glueball_spatial_axes__ = len(layout) - 2
        return layer

    return decorate
