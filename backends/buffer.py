"""Operands as a program under construction sees them: a layout on a block of memory that has no address yet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape, broadcast_strides, dense_strides, reshaped_strides
from glueball.pyx.array import describe, ndarray


@dataclass(eq=False, slots=True)
class Block:
    nbytes: int  # 0 for an input or a constant, which the program does not place
    is_scratch: bool  # as opposed to an input, a constant or a claimed output


class Buffer(NamedTuple):
    block: Block
    offset: int  # in elements, like the strides
    shape: Shape
    strides: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The axes from the slowest in memory to the fastest. Broadcast axes count as slowest."""
        return tuple(sorted(range(self.ndim), key=lambda axis: -(abs(self.strides[axis]) or math.inf)))

    @property
    def is_broadcast(self) -> bool:
        return any(stride == 0 and size > 1 for size, stride in zip(self.shape, self.strides, strict=True))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it has no gaps and its axes lie in this order, by default C order."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return 0 in self.shape or all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def has_layout_of(self, other: "Buffer") -> bool:
        axes = zip(self.shape, self.strides, other.strides, strict=False)
        return self.shape == other.shape and all(size == 1 or own == theirs for size, own, theirs in axes)

    def fills_scratch(self) -> bool:
        whole = self.offset == 0 and self.size * self.dtype.itemsize == self.block.nbytes
        return self.block.is_scratch and whole and self.is_dense(self.order)

    def layout(self) -> ndarray:
        return describe(self.shape, self.dtype, self.strides)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Buffer":
        return Buffer(self.block, self.offset + offset, tuple(shape), tuple(strides), self.dtype)

    def transposed(self, axes: Sequence[int]) -> "Buffer":
        return self.view([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def broadcast(self, shape: Shape) -> "Buffer":
        return self.view(shape, broadcast_strides(self.shape, self.strides, shape))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "Buffer":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis])

    def reshaped(self, shape: Shape) -> "Buffer":
        """For a reshape that is known to need no copy."""
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            raise ValueError(f"shape {self.shape} with strides {self.strides} cannot be seen as {shape}")
        return self.view(shape, strides)
