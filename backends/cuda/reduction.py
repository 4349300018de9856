"""Reductions of (outer, size, inner), whose input an elementwise program may compute on the way."""

import math
from typing import Any, cast

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.elementwise import Tiles, widest_pack
from glueball.backends.cuda.launch import BLOCK, PACK_BYTES, WARP, Generated, c_type, power_of_two
from glueball.backends.dtypes import DType, is_inexact

ENOUGH_THREADS = 1 << 18


def _packs_per_thread(width: int) -> int:
    return 16 if width == 1 else 8


def _lanes_and_team(size: int, inner: int, width: int) -> tuple[int, int]:
    """Neighbouring threads take neighbouring packs: `lanes` columns side by side, each shared among a `team`."""
    lanes = power_of_two(inner, WARP if width < 8 else WARP // 4)
    return lanes, power_of_two(size // _packs_per_thread(width), BLOCK // lanes)


def _in_packs(outer: int, size: int, inner: int) -> tuple[int, int, int]:
    """The elements in a pack, and the last two sizes in packs. They depend on nothing else, and so nor does a sum."""
    width = math.gcd(widest_pack(outer * size * inner), size if inner == 1 else inner)
    return (width, size // width, 1) if inner == 1 else (width, size, inner // width)


def chunks_for(outer: int, size: int, inner: int) -> int:
    width, size, inner = _in_packs(outer, size, inner)
    team, each = _lanes_and_team(size, inner, width)[1], _packs_per_thread(width)
    return max(1, min(size // (team * each), ENOUGH_THREADS // (outer * inner * team)))


class Reduction(Generated):
    """Of the last output of `tiles`, if they are given, which is then not stored. The result takes its place among the
    operands. It is rounded to `stored`, if that is given."""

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
        self.description = reducer, dtype, outer, size, inner, chunks
        self.tiles = tiles
        width, rows, columns = _in_packs(outer, size, inner)
        lanes, team = _lanes_and_team(-(-rows // chunks), columns, width)
        threads = -(-outer * chunks * columns // lanes) * lanes * team
        headers, numbers, result = (tiles.headers, tiles.numbers, len(tiles.operands) - 1) if tiles else ([], [], 1)
        kind = f"{reducer.title()}Of<{c_type(dtype)}>"
        out = f"p{result}.to<{f'{kind}::Result' if stored is None else c_type(stored)}>()"
        body = (
            f"const auto elements = [&](index_t i) {{\n{_elements(dtype, width, tiles)}\n}};\n"
            f"reduce<{kind}, {width}, {1 if inner == 1 else width}>(elements, {out}, n{len(numbers)});"
        )
        own, block = (outer, rows, columns, chunks, lanes, team), power_of_two(max(threads, WARP), BLOCK)
        super().__init__([*headers, "reduction.cuh"], body, threads, [*numbers, own], block)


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
