"""What transforms share, and the ones that combine others."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy

from glueball.backends.dtypes import FLOAT32, FLOAT64, DType, is_float
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.layers.containers import HybridSequential, Sequential
from glueball.blocks.settings import Configured
from glueball.graph.runtime.control_flow import cond
from glueball.nd.core.asarray import as_array
from glueball.nd.ops.primitives.elementwise import clip, rint
from glueball.nd.ops.random.continuous import uniform
from glueball.pyx.array import ndarray

Transforms: TypeAlias = Callable[..., Any] | Iterable[Callable[..., Any]]


class Transform(Configured, HybridBlock):
    """Changes its first argument, and passes any others, such as a label, through."""

    def forward(self, x: Any, *args: Any) -> Any:
        result = self.__glueball_transform__(as_array(x))
        return (result, *args) if args else result

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        raise NotImplementedError


def require_image(owner: Block, x: ndarray, axes: str = "height, width, channels") -> None:
    if x.ndim not in (3, 4) or 0 in x.shape[-3:]:
        raise ValueError(f"{type(owner).__name__} takes an image ({axes}) or a batch of them, not shape {x.shape}")


def require_channels_last(owner: Block, x: ndarray) -> None:
    require_image(owner, x)
    if seems_channels_first(x):
        raise ValueError(
            f"{type(owner).__name__} takes (height, width, channels), but shape {x.shape} seems to have its "
            "channels first; put it before ToTensor"
        )


def seems_channels_first(x: ndarray) -> bool:
    """After ToTensor an image would still pass for one, with a height of 1 or 3 and very many channels."""
    return is_float(x.dtype) and x.shape[-3] in (1, 3) and x.shape[-1] > 4


def bounded(owner: Block, name: str, value: Any, least: float = 0, most: float = math.inf) -> float:
    if not (isinstance(value, int | float | numpy.number) and least <= value <= most and math.isfinite(value)):
        raise ValueError(f"{type(owner).__name__}: {name} must be a number from {least} to {most}, not {value!r}")
    return float(value)


def as_real(x: ndarray) -> ndarray:
    return x.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32, copy=False)


def as_pixels(values: ndarray, dtype: DType) -> ndarray:
    """Integers are rounded and saturate."""
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        most = values.dtype.type(limits.max)
        values = clip(rint(values), limits.min, most if int(most) == limits.max else numpy.nextafter(most, 0))
    elif dtype.kind == "b":
        return values >= 0.5
    return values.astype(dtype, copy=False)


def happens(p: float, x: ndarray) -> ndarray:
    return uniform(size=(), device=x.device) < p


class _Function(Block):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.__function = function

    def forward(self, x: Any, *args: Any) -> Any:
        result = self.__function(x)
        return (result, *args) if args else result


def _listed(transforms: Transforms) -> list[Block]:
    blocks = [transforms] if callable(transforms) else list(transforms)
    for block in blocks:
        if isinstance(block, type) and issubclass(block, Block):
            raise TypeError(f"a transform must be an instance such as {block.__name__}(), not the class itself")
    return [_Function(block) if callable(block) and not isinstance(block, Block) else block for block in blocks]


def _require_hybrid(owner: Block, remedy: str) -> None:
    for child in owner.__glueball_children__.values():
        if not isinstance(child, HybridBlock):
            name = "a function" if isinstance(child, _Function) else type(child).__name__
            raise ValueError(f"{type(owner).__name__}: {name} is no HybridBlock; use {remedy}")


class Compose(Sequential):
    """Applies blocks, or plain functions of an image, one after another."""

    def __init__(self, transforms: Transforms = ()) -> None:
        super().__init__()
        self.add(*_listed(transforms))


class HybridCompose(HybridSequential):
    """A `Compose` of HybridBlocks, which `hybridize()` makes one graph."""

    def __init__(self, transforms: Transforms = ()) -> None:
        super().__init__()
        self.add(*_listed(transforms))
        _require_hybrid(self, "Compose")


class RandomApply(Sequential):
    """With probability `p`, applies a block, or a list of them in turn."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__()
        self.add(*_listed(transforms))
        self.p = bounded(self, "p", p, 0, 1)

    def forward(self, x: Any, *args: Any) -> Any:
        x = as_array(x)
        if happens(self.p, x):
            return super().forward(x, *args)
        return (x, *args) if args else x


class HybridRandomApply(HybridSequential):
    """A `RandomApply` of HybridBlocks that keep the image's dtype, which a graph can hold. It gives them no label."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__()
        self.add(*_listed(transforms))
        _require_hybrid(self, "RandomApply")
        self.p = bounded(self, "p", p, 0, 1)

    def forward(self, x: Any, *args: Any) -> Any:
        x = as_array(x)
        result = cond(happens(self.p, x), super().forward, lambda image: image, x)
        return (result, *args) if args else result
