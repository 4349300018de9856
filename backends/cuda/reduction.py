"""Reductions of (outer, size, inner), whose input an elementwise program may compute on the way."""

import functools
import math
from typing import Any, cast

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.elementwise import Tiles, widest_pack
from glueball.backends.cuda.launch import BLOCK, PACK_BYTES, WARP, Generated, c_type, power_of_two
from glueball.backends.dtypes import DType, is_inexact

ENOUGH_THREADS = 1 << 18
_MOST_PACK_BYTES = 32  # a block's partial results have to fit into its shared memory
_COUNTER_BYTES = 4 * 1024
_PARTIAL_BYTES = 4 << 20  # enough for the smallest team that fills a block, and the largest partial results


def _packs_per_thread(width: int) -> int:
    return 16 if width == 1 else 8


def _lanes_and_team(size: int, inner: int, width: int) -> tuple[int, int]:
    """Neighbouring threads take neighbouring packs: `lanes` columns side by side, each shared among a `team`."""
    lanes = power_of_two(inner, WARP if width < 8 else WARP // 4)
    return lanes, power_of_two(size // _packs_per_thread(width), BLOCK // lanes)


def _in_packs(dtype: DType, outer: int, size: int, inner: int) -> tuple[int, int, int]:
    """The elements in a pack, and the last two sizes in packs. They depend on nothing else, and so nor does a sum."""
    fitting = _MOST_PACK_BYTES // dtype.itemsize
    width = math.gcd(widest_pack(outer * size * inner), fitting, size if inner == 1 else inner)
    return (width, size // width, 1) if inner == 1 else (width, size, inner // width)


def _chunks_for(outer: int, size: int, inner: int, width: int) -> int:
    """Sizes are in packs. There are several only if a team fills its block, which bounds their partial results."""
    team, each = _lanes_and_team(size, inner, width)[1], _packs_per_thread(width)
    return max(1, min(size // (team * each), ENOUGH_THREADS // (outer * inner * team)))


class Reduction(Generated):
    """Of the last output of `tiles`, if they are given, which is then not stored. The result takes its place among the
    operands. It is rounded to `stored`, if that is given. The kernel cuts long axes into chunks itself."""

    def __init__(
        self,
        reducer: str,
        dtype: DType,
        outer: int,
        size: int,
        inner: int,
        chunks: int,
        tiles: Tiles | None = None,
        stored: DType | None = None,
    ) -> None:
        assert chunks == 1
        self.description = reducer, dtype, outer, size, inner, chunks
        self.tiles = tiles
        width, rows, columns = _in_packs(dtype, outer, size, inner)
        chunks, (lanes, team) = _chunks_for(outer, rows, columns, width), _lanes_and_team(rows, columns, width)
        self._has_chunks, threads = chunks > 1, -(-outer * columns // lanes) * lanes * team * chunks
        headers, numbers, result = (tiles.headers, tiles.numbers, len(tiles.operands) - 1) if tiles else ([], [], 1)
        kind = f"{reducer.title()}Of<{c_type(dtype)}>"
        out = f"p{result}.to<{f'{kind}::Result' if stored is None else c_type(stored)}>()"
        body = (
            f"const auto elements = [&](index_t i) {{\n{_elements(dtype, width, tiles)}\n}};\n"
            f"reduce<{kind}, {width}, {1 if inner == 1 else width}>(elements, {out}, p{result + 1}, n{len(numbers)});"
        )
        own, block = (outer, rows, columns, chunks, lanes, team), power_of_two(max(threads, WARP), BLOCK)
        super().__init__([*headers, "reduction.cuh"], body, threads, [*numbers, own], block)

    def __call__(self, *addresses: int) -> None:
        super().__call__(*addresses, _meeting_place(runtime.current_gpu()).ptr if self._has_chunks else 0)


@functools.cache
def _meeting_place(gpu: runtime.Gpu) -> Any:
    """A `MeetingPlace` of reduction.cuh. Each kernel leaves its counters at zero, and one stream lets them share it."""
    block = gpu.memory.allocate(_COUNTER_BYTES + _PARTIAL_BYTES)
    transfers.set_bytes(block.ptr, 0, _COUNTER_BYTES)
    return block


def _elements(dtype: DType, width: int, tiles: Tiles | None) -> str:
    """Statements that return the pack which starts at element `i`."""
    if tiles is None:
        values = f"p0.to<{c_type(dtype)}>() + i"
        return f"return p0.address % {PACK_BYTES} ? load_apart<{width}>({values}, 1) : load<{width}>({values});"
    if tiles.can_pack(width):
        return tiles.statements(width, returns_last=True)
    return (
        f"const auto one = [&](index_t i) {{\n{tiles.statements(1, returns_last=True)}\n}};\n"
        f"Pack<{c_type(dtype)}, {width}> pack;\n"
        f"UNROLLED for (int lane = 0; lane < {width}; ++lane) pack[lane] = one(i + lane)[0];\n"
        "return pack;"
    )


def TilesReduction(tiles: Tiles, reduction: Reduction) -> Reduction:
    return Reduction(*reduction.description, tiles=tiles)


def rounded(builder: Builder, result: Buffer, dtype: DType) -> Any:
    """`reduction.rounded`, by the reduction's own kernel."""
    last = builder.steps[-1] if builder.steps else None
    is_just_made = last and isinstance(last.kernel, Reduction) and last.writes[-1].block is result.block
    if not (last and is_just_made and result.dtype != dtype and is_inexact(dtype)):
        return NotImplemented
    out, kernel = builder.new(result.shape, dtype, result.order), cast(Reduction, last.kernel)
    builder.replace_last_step(Reduction(*kernel.description, kernel.tiles, dtype), out)
    return out
