"""A GPU's memory: blocks from CuPy's pool, which wait here by size once they are free, and one arena for scratch space.

The lowest free address of a size goes out first. So a loop's arrays come back to the same few places, which is what
lets a CUDA graph be launched again. One stream orders all work, so a block may be reused as soon as it is free.
"""

import heapq
from collections.abc import Callable
from typing import Any

_SMALLEST = 512
_LARGEST_KEPT = 128 << 20
_SIZE_BITS = 5  # that a rounded size has, which wastes at most a sixteenth


def _rounded(nbytes: int) -> int:
    unit = max(_SMALLEST, 1 << max(nbytes.bit_length() - _SIZE_BITS, 0))
    return -(-nbytes // unit) * unit


class _Lease:
    __slots__ = ("_block", "_memory", "_size", "ptr")

    def __init__(self, memory: "Memory", size: int, block: tuple[int, Any]) -> None:
        self._memory, self._size, self._block, self.ptr = memory, size, block, block[0]

    def __del__(self, push: Callable[..., None] = heapq.heappush) -> None:
        memory = self._memory
        if memory.free_bytes < memory.most_free_bytes:
            memory.free_bytes += self._size
            push(memory.free.setdefault(self._size, []), self._block)


class Memory:
    """`from_pool(nbytes)` gives an object with a `ptr`, or raises MemoryError."""

    def __init__(self, from_pool: Callable[[int], Any], most_free_bytes: int) -> None:
        self._from_pool, self.most_free_bytes = from_pool, most_free_bytes
        self.free: dict[int, list[tuple[int, Any]]] = {}
        self.free_bytes = 0
        self._arena: tuple[int, Any] = (0, None)

    def allocate(self, nbytes: int) -> Any:
        if nbytes > _LARGEST_KEPT:
            return self._fresh(nbytes)
        size = _rounded(nbytes)
        try:
            block = heapq.heappop(self.free[size])
            self.free_bytes -= size
        except (KeyError, IndexError):
            holder = self._fresh(size)
            block = holder.ptr, holder
        return _Lease(self, size, block)

    def arena(self, nbytes: int) -> Any:
        """The block that all programs take turns in. A block for each run would fragment the pool as sizes vary."""
        size, holder = self._arena
        if holder is None or nbytes > size:
            self._arena, holder = (0, None), None
            size = _rounded(max(nbytes, 1))
            holder = self._fresh(size)
            self._arena = size, holder
        return holder

    def release(self) -> None:
        """Gives all that is not in use back to the pool."""
        self.free, self.free_bytes, self._arena = {}, 0, (0, None)

    def _fresh(self, nbytes: int) -> Any:
        try:
            return self._from_pool(nbytes)
        except MemoryError:
            self.release()
        return self._from_pool(nbytes)
