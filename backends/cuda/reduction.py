"""Reductions of (outer, size, inner), whose input an elementwise program may compute on the way."""

from collections.abc import Sequence

from glueball.backends.cuda.elementwise import Tiles
from glueball.backends.cuda.launch import BLOCK, WARP, Generated, Number, c_type, power_of_two
from glueball.backends.dtypes import DType

ENOUGH_THREADS = 1 << 18
_ELEMENTS_PER_THREAD = 16


def _lanes_and_team(size: int, inner: int) -> tuple[int, int]:
    """Neighbouring threads take neighbouring elements: `lanes` columns side by side, each shared among a `team`."""
    lanes = power_of_two(inner, WARP)
    return lanes, power_of_two(size // _ELEMENTS_PER_THREAD, BLOCK // lanes)


def chunks_for(outer: int, size: int, inner: int) -> int:
    team = _lanes_and_team(size, inner)[1]
    return max(1, min(size // (team * _ELEMENTS_PER_THREAD), ENOUGH_THREADS // (outer * inner * team)))


class Reduction(Generated):
    def __init__(self, reducer: str, dtype: DType, outer: int, size: int, inner: int, chunks: int) -> None:
        self.description = (reducer, dtype, outer, size, inner, chunks)
        self._describe([], f"return p0.to<{c_type(dtype)}>()[i];", 1, [])

    def _describe(self, headers: Sequence[str], element: str, result: int, numbers: Sequence[Number]) -> None:
        reducer, dtype, outer, size, inner, chunks = self.description
        lanes, team = _lanes_and_team(-(-size // chunks), inner)
        threads = -(-outer * chunks * inner // lanes) * lanes * team
        own = (outer, size, inner, chunks, lanes, team)
        body = (
            f"const auto element = [&](index_t i) {{\n{element}\n}};\n"
            f"reduce<{reducer.title()}Of<{c_type(dtype)}>>(element, p{result}, n{len(numbers)});"
        )
        block = power_of_two(max(threads, WARP), BLOCK)
        super().__init__([*headers, "reduction.cuh"], body, threads, [*numbers, own], block)


class TilesReduction(Reduction):
    """Reduces the last output of `tiles` without storing it. The result takes its place among the operands."""

    def __init__(self, tiles: Tiles, reduction: Reduction) -> None:
        self.description = reduction.description
        self._describe(tiles.headers, tiles.element(returns_last=True), len(tiles.operands) - 1, tiles.numbers)
