"""Layers that wrap a function."""

from collections.abc import Callable
from typing import Any

from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.settings import Configured
from glueball.nd.core.on_demand import NAMESPACES, imported


class Lambda(Configured, Block):
    """Calls `function` with the layer's arguments. It may also be the name of a function of `np` or `npx`."""

    def __init__(self, function: str | Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(function, str):
            name, modules = function, [imported(NAMESPACES[short]) for short in ("np", "npx")]
            found = [getattr(each, name) for each in modules if name in each.__all__]
            if not found or not callable(found[0]):
                raise ValueError(f"{type(self).__name__}: neither np nor npx has a function named {name!r}")
            function = found[0]
        if not callable(function):
            raise TypeError(f"{type(self).__name__}: function must be callable or a name, not {function!r}")
        self.__function = function

    def forward(self, *args: Any) -> Any:
        return self.__function(*args)

    def __glueball_path_of_child__(self, name: str) -> str:
        return f"{name.removeprefix('_Lambda_')}."  # files have a block that is the function under '_function'

    def __glueball_settings__(self) -> str:
        return getattr(self.__function, "__name__", type(self.__function).__name__)


class HybridLambda(Lambda, HybridBlock):
    """A `Lambda` that hybridizes."""
