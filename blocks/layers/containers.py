"""Blocks that run other blocks in turn or side by side."""

from collections.abc import Iterator
from typing import Any, Never, Self, overload

from glueball.blocks.block import Block, HybridBlock
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.nn.packed_tokens import PackedTokens


class _Chain(Block):
    def __init__(self, *blocks: Never) -> None:
        if blocks:
            raise TypeError(f"{type(self).__name__}() takes no arguments; pass the layers to its add method")
        super().__init__()

    def add(self, *blocks: Block) -> None:
        """Append blocks to the chain."""
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any, *args: Any) -> Any:
        """Feed each block the result of the one before; a tuple or list, but not `PackedTokens`, is unpacked."""
        result = (x, *args) if args else x
        for block in self.__glueball_children__.values():
            result = block(x, *args)
            is_several = isinstance(result, tuple | list) and not isinstance(result, PackedTokens)
            x, *args = result if is_several else (result,)  # type: ignore[assignment]
        return result

    def __len__(self) -> int:
        return len(self.__glueball_children__)

    def __iter__(self) -> Iterator[Block]:
        return iter(self.__glueball_children__.values())

    @overload
    def __getitem__(self, key: int) -> Block: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: int | slice) -> Block:
        if not isinstance(key, slice):
            return list(self)[key]
        part = self.__glueball_without_children__()
        part.add(*list(self)[key])
        return part

    def __glueball_without_children__(self) -> Self:
        return type(self)()


class Sequential(_Chain):
    """Runs blocks one after another. Its children are named '0', '1' and so on, and it can be indexed and sliced."""


class HybridSequential(_Chain, HybridBlock):
    """A `Sequential` that hybridizes into one graph."""


class _Branches(_Chain):
    def __init__(self, axis: int = -1) -> None:
        if isinstance(axis, Block):
            raise TypeError(f"{type(self).__name__} takes an axis; pass the branches to its add method")
        super().__init__()
        self.axis = axis

    def forward(self, x: Any, *args: Any) -> Any:
        """Give each block the same arguments, and join their results."""
        if not self.__glueball_children__:
            raise ValueError("there is nothing to concatenate; pass the branches to the add method")
        return concatenate([block(x, *args) for block in self.__glueball_children__.values()], self.axis)

    def __glueball_without_children__(self) -> Self:
        return type(self)(self.axis)

    def __glueball_settings__(self) -> str:
        return f"axis={self.axis}"


class Concatenate(_Branches, Sequential):
    """Runs each of its blocks on the input, and joins their results along `axis`."""


class HybridConcatenate(_Branches, HybridSequential):
    """A `Concatenate` that hybridizes into one graph."""
