"""Glueball's own kernels of attention, which never hold the scores. source/attention_operands.cuh has their words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.cuda.launch import BLOCK, MOST_SHARED_BYTES, PACK_BYTES, WARP, Generated, Number, c_type
from glueball.backends.dtypes import FLOAT32, INT64, UINT8

MOST_TOKEN_BYTES = 512  # beyond which the sums do not fit in registers
WARP_TOKENS = 16
_HEADERS = ("philox.cuh", "attention_tiles.cuh", "attention_operands.cuh")
# As in the source.
_DOUBTS, _ROW_BYTES, _REACH_BYTES = 16, 56, 32
_ENOUGH_WARPS, _MOST_PARTS = 2048, 64
_SWAPPED = (0, 2, 1, 3)


@dataclass(frozen=True)
class Operands:
    """The first seven are (batch, heads, tokens, last), with any strides."""

    query: Buffer
    key: Buffer
    value: Buffer
    starts: Buffer | None = None
    stops: Buffer | None = None
    mask: Buffer | None = None
    bias: Buffer | None = None
    random_key: Buffer | None = None
    scale: float = 1.0
    rate: float = 0.0
    causal: bool = False

    @property
    def gain(self) -> float:
        return 1 / (1 - self.rate) if self.rate < 1 else 0.0

    @property
    def problems(self) -> int:
        return math.prod(self.key.shape[:2])

    @property
    def rows(self) -> int:
        """Of each problem."""
        return math.prod(self.query.shape[1:3]) // self.key.shape[1]


class Results(NamedTuple):
    """Dense. `out` has the tokens before the heads. Without `inverse_sums`, the peaks are logarithms of sums."""

    out: Buffer
    peaks: Buffer
    inverse_sums: Buffer | None = None


@dataclass(frozen=True)
class _Tiling:
    given: Operands
    kept_tiles: int
    warps: int
    step: int

    @property
    def width(self) -> int:
        return _padded_width(self.given)

    @property
    def kept(self) -> int:
        return self.warps * WARP_TOKENS

    @property
    def shared_bytes(self) -> int:
        itemsize = self.given.query.dtype.itemsize
        tokens = (self.kept_tiles * self.kept + 2 * self.step) * (self.width * itemsize + PACK_BYTES)
        return tokens + self.kept * (_ROW_BYTES + self.step * itemsize + PACK_BYTES) + self.warps * _REACH_BYTES

    def tiles(self, tokens: int) -> int:
        return self.given.problems * -(-tokens // self.kept)

    def __str__(self) -> str:
        return f"Tiling<T, {self.width}, {self.warps}, {self.step}>"


def _padded_width(given: Operands) -> int:
    return -(-max(given.query.shape[3], given.value.shape[3]) // 16) * 16


def _tiling(builder: Builder, given: Operands, is_backward: bool) -> _Tiling:
    """Wider tokens leave fewer registers for scores."""
    if given.rows <= WARP_TOKENS and not is_backward:
        return _Tiling(given, 1, 1, WARP_TOKENS)
    token_bytes = _padded_width(given) * given.query.dtype.itemsize * (1 + is_backward)
    tiling = _Tiling(given, 1 + is_backward, 4, 64 if token_bytes <= 256 else 32 if token_bytes <= 512 else 16)
    most = runtime.cupy().cuda.runtime.deviceGetAttribute(MOST_SHARED_BYTES, builder.device.device_id)
    return tiling if tiling.shared_bytes <= most else replace(tiling, warps=2, step=WARP_TOKENS)


class _WithNulls(Generated):
    """An operand that is None becomes a null pointer, so that one compiled kernel serves with it and without."""

    def run(self, builder: Builder, reads: Sequence[Buffer | None], writes: Sequence[Buffer | None]) -> None:
        self._present = [x is not None for x in (*reads, *writes)]
        builder.run(self, [x for x in reads if x is not None], [x for x in writes if x is not None])

    def __call__(self, *addresses: int) -> None:
        given = iter(addresses)
        super().__call__(*[next(given) if is_present else 0 for is_present in self._present])


def _run(
    builder: Builder,
    header: str,
    function: str,
    given: Operands,
    tiling: _Tiling | None,
    tasks: int,
    reads: Sequence[Buffer | None],
    writes: Sequence[Buffer | None],
    strided: Buffer | None = None,
    numbers: Sequence[int] = (),
) -> None:
    """A block for each task calls `function(given, strided, *reads, *writes, *numbers)`, if there is a `strided`."""
    query, key, value = given.query, given.key, given.value
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    views = [query, key, value, given.starts, given.stops, given.mask, given.bias, strided]
    lead = keys - queries + 1 if given.causal else keys
    values: list[Number] = [(0, 0, 0, 0) if x is None else x.strides for x in views]
    values += [(batch, key_heads, heads // key_heads, queries, keys, width, value_width, lead), given.scale, given.gain]
    values += [math.floor((1 - given.rate) * 2**31 + 0.5), *numbers]
    inputs = [*views, given.random_key, *reads]
    arguments = ["given", *["{p7, n7}"] * (strided is not None)]
    arguments += [f"p{position}" for position in range(9, len(inputs) + len(writes))]
    arguments += [f"n{position}" for position in range(12, len(values))]
    flags = f"{int(bool(given.mask or given.bias))}, {int(bool(given.random_key))}"
    lines = [
        "using namespace attention;",
        f"using T = {c_type(query.dtype)};",
        f"using Given = Operands<T, {c_type(key.dtype)}, {c_type((given.bias or query).dtype)}, {flags}>;",
        "const Given given{{p0, n0}, {p1, n1}, {p2, n2}, {p3, n3}, {p4, n4}, {p5, n5}, {p6, n6}, p8, n8[0], n8[1],",
        "    n8[2], n8[3], n8[4], int(n8[5]), int(n8[6]), n8[7], float(n9), float(n10), n11};",
        f"{function}({', '.join(arguments)});",
    ]
    block, shared = (BLOCK, 0) if tiling is None else (tiling.warps * WARP, tiling.shared_bytes)
    _WithNulls([*_HEADERS, header], "\n".join(lines), tasks * block, values, block, shared).run(builder, inputs, writes)


def forward(builder: Builder, given: Operands, results: Results, doubts: Buffer | None = None) -> None:
    """With `doubts`, only for the problems that have any. Few rows share out their keys among several blocks."""
    tiling, (*shape, _), (*_, keys, width) = _tiling(builder, given, False), given.query.shape, given.value.shape
    tasks = tiling.tiles(given.rows)
    parts = min(_ENOUGH_WARPS // (tasks * tiling.warps**2), keys // (2 * tiling.step), _MOST_PARTS)
    header, function = "attention.cuh", f"forward<{tiling}, Given, T>"
    if parts < 2 or doubts is not None:
        _run(builder, header, function, given, tiling, tasks, [doubts], [*results, None, None], numbers=[1])
        return
    partial = [builder.new((*shape, parts, size), FLOAT32) for size in (width, 2)]
    writes = [None, None, None, *partial]
    _run(builder, header, function, given, tiling, tasks * parts, [None], writes, numbers=[parts])
    threads = math.prod(shape) * -(-width // WARP) * WARP
    function = f"attention::join_parts<{c_type(given.query.dtype)}>(p0, p1, p2, p3, p4, n0, n1, n2, n3);"
    kernel = _WithNulls([*_HEADERS, header], function, threads, [shape, width, parts, given.gain])
    kernel.run(builder, partial, results)


def backward(
    builder: Builder,
    given: Operands,
    results: Results,
    cotangent: Buffer,
    gradients: Sequence[Buffer],
    of_scores: Buffer | None = None,
    doubts: Buffer | None = None,
) -> None:
    """The `gradients` are laid out like `results.out`. `of_scores` has to hold zeros."""
    tiling, header = _tiling(builder, given, True), "attention_gradient.cuh"
    tasks = tiling.tiles(given.rows)
    notes = [builder.new((*given.query.shape[:3], 3), FLOAT32), builder.new((tasks, 4), INT64)]
    function, writes = f"query_gradients<{tiling}, Given, T>", [gradients[0], of_scores, *notes]
    _run(builder, header, function, given, tiling, tasks, [doubts, *results], writes, cotangent)
    function, tasks = f"key_gradients<{tiling}, Given, T, {c_type(given.key.dtype)}>", tiling.tiles(given.key.shape[2])
    _run(builder, header, function, given, tiling, tasks, [doubts, *notes], gradients[1:], cotangent)


def find_doubts(builder: Builder, given: Operands, results: Results, of_query: Buffer | None = None) -> Buffer:
    """In what cuDNN made of the `results`, whose inverse sums it fills in, or else of the queries' gradient."""
    doubts, (out, peaks, inverse_sums) = builder.new((given.problems, _DOUBTS), UINT8), results
    reads, writes = ([peaks], [inverse_sums, doubts]) if of_query is None else ([peaks, inverse_sums], [doubts])
    function = f"find_doubts<{int(of_query is not None)}, Given, T>"
    result = (of_query or out).transposed(_SWAPPED)
    _run(builder, "attention_doubts.cuh", function, given, None, doubts.size, reads, writes, result)
    return doubts
