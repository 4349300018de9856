"""A GPU's memory: blocks from CuPy's pool, which wait here by size once they are free, and one arena for scratch space.

The lowest free address of a size goes out first. So a loop's arrays come back to the same few places, which is what
lets a CUDA graph be launched again. One stream orders all work, so a block may be reused as soon as it is free.
While sizes vary, large blocks go straight back to the pool, which can split and merge them.
"""

import heapq
from collections.abc import Callable, Hashable
from typing import Any

_SMALLEST = 512
_LARGE, _LARGEST_ROUNDED = 1 << 20, 16 << 20
_WORTH_MAKING_ROOM = 256 << 20
_RUNS_TO_SETTLE = 64  # of plans, after sizes last varied
_SIZE_BITS = 5  # that a rounded size has, which wastes at most a sixteenth


def _rounded(nbytes: int) -> int:
    unit = max(_SMALLEST, 1 << max(min(nbytes, _LARGEST_ROUNDED).bit_length() - _SIZE_BITS, 0))
    return -(-nbytes // unit) * unit


class _Lease:
    __slots__ = ("_block", "_memory", "_size", "ptr")
    _LARGE = _LARGE  # the module's names may be gone when the interpreter ends

    def __init__(self, memory: "Memory", size: int, block: tuple[int, Any]) -> None:
        self._memory, self._size, self._block, self.ptr = memory, size, block, block[0]

    def __del__(self, push: Callable[..., None] = heapq.heappush) -> None:
        memory = self._memory
        if memory.free_bytes < memory.most_free_bytes and (self._size < self._LARGE or not memory.unsettled_runs):
            memory.free_bytes += self._size
            push(memory.free.setdefault(self._size, []), self._block)


class Memory:
    """`from_pool(nbytes)` gives an object with a `ptr`, or raises MemoryError. `empty_pool()` waits for the GPU."""

    def __init__(self, from_pool: Callable[[int], Any], empty_pool: Callable[[], None], most_free_bytes: int) -> None:
        self._from_pool, self._empty_pool, self.most_free_bytes = from_pool, empty_pool, most_free_bytes
        self.free: dict[int, list[tuple[int, Any]]] = {}
        self.free_bytes = self.unsettled_runs = self._most_result_bytes = 0
        self._result_bytes: dict[Hashable, int] = {}
        self._arena: tuple[int, Any] = (0, None)

    def allocate(self, nbytes: int) -> Any:
        size = _rounded(nbytes)
        try:
            block = heapq.heappop(self.free[size])
            self.free_bytes -= size
        except (KeyError, IndexError):
            holder = self._fresh(size)
            block = holder.ptr, holder
        return _Lease(self, size, block)

    def note_plan(self, result_bytes: int) -> None:
        """Of a new one. If it is the largest so far, what the pool holds is likely to be too small for it."""
        if result_bytes > max(self._most_result_bytes, _WORTH_MAKING_ROOM):
            self._most_result_bytes, self._arena = result_bytes, (0, None)
            self._release_large()
            self._empty_pool()

    def note_run(self, graph: Hashable, result_bytes: int) -> None:
        """Of a plan. The plans of one graph differ in their sizes."""
        if self._result_bytes.setdefault(graph, result_bytes) != result_bytes:
            self._result_bytes[graph], self.unsettled_runs = result_bytes, _RUNS_TO_SETTLE
            self._release_large()
        elif self.unsettled_runs:
            self.unsettled_runs -= 1

    def _release_large(self) -> None:
        for size in [size for size in list(self.free) if size >= _LARGE]:
            self.free_bytes -= size * len(self.free.pop(size, ()))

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
        self.unsettled_runs = self._most_result_bytes = 0
        self._result_bytes.clear()
        self._empty_pool()

    def _fresh(self, nbytes: int) -> Any:
        try:
            return self._from_pool(nbytes)
        except MemoryError:
            self.release()
        return self._from_pool(nbytes)
