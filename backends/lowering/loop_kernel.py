"""A few kernels that run at each point of a grid, on parts that stay in the cache from one kernel to the next."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.backends.buffer import Block, Buffer
from glueball.backends.buffer_planning import place
from glueball.backends.builder import Builder
from glueball.backends.dtypes import UINT8
from glueball.backends.shapes import Shape
from glueball.pyx import kernels


class _Outer(NamedTuple):
    first: Buffer  # the part at the grid's origin
    steps: Sequence[int]  # in elements, for each axis of the grid


class LoopKernelBuilder(Builder):
    """Builds the kernels for one point. Those along the grid's last axis run in order, and the others in any.

    It is for kernels that cannot fail.
    """

    is_body = True

    def __init__(self, outer: Builder, grid: Shape) -> None:
        super().__init__(outer.device, outer.label.name)
        self.is_exact, self.splits_sums = outer.is_exact, False
        self._outer, self._grid = outer, grid
        self._parts: dict[Block, _Outer] = {}
        self._fixed: dict[Buffer, Buffer] = {}

    def moving(self, first: Buffer, steps: Sequence[int]) -> Buffer:
        """A part of an outer buffer, which lies `steps` elements further on for each step along the grid's axes."""
        block = Block(0, is_scratch=False)
        self._parts[block] = _Outer(first, steps)
        return Buffer(block, 0, first.shape, first.strides, first.dtype)

    def fixed(self, buffer: Buffer) -> Buffer:
        """An outer buffer that every point reads. What is packed from it is packed once."""
        if buffer not in self._fixed:
            self._fixed[buffer] = self.moving(buffer, [0] * len(self._grid))
            self.frozen = {*self.frozen, self._fixed[buffer].block}
        return self._fixed[buffer]

    def constant(self, values: NDArray[Any]) -> Buffer:
        return self.fixed(self._outer.constant(values))

    def packed(self, source: Buffer, recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        if source.block not in self.frozen:
            return super().packed(source, recipe, *settings)
        outside = self._parts[source.block].first.view(source.shape, source.strides, source.offset)
        return self.fixed(self._outer.packed(outside, recipe, *settings))

    def emit(self) -> None:
        """Ends it. Each thread takes whole rows of the grid if those share out well, or else a part of each kernel."""
        rows, threads = math.prod(self._grid[:-1]), kernels.thread_count()
        lanes = threads if rows % threads == 0 or rows >= 4 * threads else 1
        changed = {buffer.block for step in self.steps for buffer in step.writes}
        reads = [block for block in self._parts if block in self.uses and block not in changed]
        writes = [block for block in self._parts if block in changed]
        steps, lane_bytes = place(self.steps, self.uses, [*reads, *writes], {}, self.backend.alignment)
        parts = [self._parts[block] for block in (*reads, *writes)]
        kernel = self.kernels.LoopKernel(
            [(step.kernel, [*step.reads, *step.writes]) for step in steps],
            self._grid,
            [[step * part.first.dtype.itemsize for step in part.steps] for part in parts],
            lanes,
            lane_bytes,
        )
        operands = [*(part.first for part in parts), self._outer.new((lanes * lane_bytes,), UINT8)]
        self._outer.run(kernel, operands[: len(reads)], operands[len(reads) :])
