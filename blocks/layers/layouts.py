"""Lets the 1D, 2D and 3D forms of a layer share one constructor."""

from collections.abc import Callable
from typing import Any, TypeVar

from glueball.blocks.settings import checking_positional
from glueball.nd.ops.primitives.variants import with_defaults

Layer = TypeVar("Layer", bound=type[Any])

# A shared constructor's default layout, which `for_layout` replaces.
CHANNELS_FIRST = "NC..."


def for_layout(
    layout: str, check: Callable[[str, tuple[Any, ...]], None] | None = None, **defaults: object
) -> Callable[[Layer], Layer]:
    """Gives a class the spatial axes of `layout`, and a copy of its constructor with that and these defaults.

    `check` is for `checking_positional`.
    """

    def decorate(layer: Layer) -> Layer:
        init = with_defaults(layer.__init__, "__init__", None, layout=layout, **defaults)
        init.__qualname__ = f"{layer.__name__}.__init__"
        layer.__init__ = init if check is None else checking_positional(check)(init)
        layer.__glueball_spatial_axes__ = len(layout) - 2
        return layer

    return decorate
