"""Checks of index arrays, and masks."""

import math
from collections.abc import Callable, Sequence

from glueball.backends.cuda.launch import (
    BLOCK,
    Checked,
    Kernel,
    Launch,
    RaisedAtOnce,
    bits_type,
    c_type,
    laid_end_to_end,
)
from glueball.backends.dtypes import INT64, DType
from glueball.backends.shapes import Shape
from glueball.pyx.kernels import id_error, index_error, mask_error

_TILE = 16 * BLOCK  # by SEGMENT in masked.cuh


class Ranker:
    """Counts the trues before each tile of a mask, into its workspace."""

    def __init__(self, size: int) -> None:
        self.tiles = -(-size // _TILE)
        self.workspace = (self.tiles + 1) * INT64.itemsize
        self.threads = max(self.tiles, 1) * BLOCK
        self._count = Launch("masked.cuh", "count_tiles", self.threads, size, self.tiles)
        self._rank = Launch("masked.cuh", "rank_tiles", BLOCK, self.tiles)

    def rank(self, mask: int, workspace: int) -> None:
        self._count(mask, workspace)
        self._rank(workspace)


def _locator(dtype: DType, numbers: Sequence[int], error: Callable[[float, int], Exception]) -> Kernel:
    """`numbers` start with the count and the size."""
    kernel = Launch(
        "locate.cuh",
        f"locate<{c_type(dtype)}>",
        numbers[0],
        *numbers,
        error=lambda position, words: error(words.view(dtype)[0].item(), position),
    )
    return kernel if numbers[1] else RaisedAtOnce(kernel)  # an empty axis has no place for a bad index to go to


def Locate(dtype: DType, adds: bool, count: int, axis: int, size: int, stride: int) -> Kernel:
    return _locator(dtype, (count, size, stride, adds, True), lambda value, at: index_error(value, at, axis, size))


def CheckIds(name: str, dtype: DType, shape: Shape, rows: int) -> Kernel:
    numbers = (math.prod(shape), rows, 1, False, False)
    return _locator(dtype, numbers, lambda value, at: id_error(name, value, at, shape, rows))


class Masked(Kernel):
    def __init__(self, mode: str, itemsize: int, size: int, count: int) -> None:
        self._ranker = Ranker(size)
        function = f"move_masked<{bits_type(itemsize)}, {mode.upper()}>"
        move = Launch("masked.cuh", function, self._ranker.threads, size, self._ranker.tiles, count)
        self._move = Checked(move, lambda *_: mask_error(count))
        _, self._fault, self.workspace = laid_end_to_end(self._ranker.workspace, self._move.workspace)

    def __call__(self, *addresses: int) -> None:
        mask, *source, target, ranks = addresses
        self._ranker.rank(mask, ranks)
        self._move(mask, *(source or [0]), target, ranks, ranks + self._fault)
