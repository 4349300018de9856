"""Makes one launch of neighbouring elementwise kernels that do the same to many arrays, as an optimizer's do."""

import itertools
from collections.abc import Iterator, Sequence

import numpy

from glueball.backends.cuda.elementwise import PACK, Tiles
from glueball.backends.cuda.launch import BLOCK, Generated, power_of_two
from glueball.backends.interface import Address, PlacedKernel

_MOST_WORDS = 4000  # a kernel's arguments may have 32,764 bytes
_FEWEST_WORDS = 256  # so that few sizes of the table need a kernel of their own
_PACKS_PER_BLOCK = 4 * BLOCK
_FEWEST_MERGED = 3


class ManyTiles(Generated):
    """The table is an argument, so a CUDA graph holds it. Its rows have a first block, a size and the addresses."""

    def __init__(self, kernels: Sequence[Tiles], read_count: int) -> None:
        first, self._read_count = kernels[0], read_count
        width, columns = first.fitting(PACK), 2 + len(first.operands)
        starts = [0, *itertools.accumulate(-(-kernel.size // (width * _PACKS_PER_BLOCK)) for kernel in kernels)]
        words = max(power_of_two(columns * len(kernels), _MOST_WORDS), _FEWEST_WORDS)
        table = numpy.zeros((), [("words", numpy.int64, (words,))])  # CuPy passes a record by value
        self._rows = table["words"][: columns * len(kernels)].reshape(-1, columns)
        self._rows[:, 0], self._rows[:, 1] = starts[:-1], [kernel.size for kernel in kernels]
        lines = [
            "for (const index_t block : block_stride(blocks)) {",
            "int row = 0;",
            "for (int step = 1024; step > 0; step /= 2)",
            f"    if (row + step < rows && table[(row + step) * {columns}] <= block) row += step;",
            f"const index_t first = (block - table[row * {columns}]) * {_PACKS_PER_BLOCK};",
            f"const index_t n0 = table[row * {columns} + 1];",
            *(f"const Pointer p{at}{{std::uint64_t(table[row * {columns} + {at + 2}])}};" for at in range(columns - 2)),
            f"const index_t stop = std::min(first + {_PACKS_PER_BLOCK}, ceil_div(n0, {width}));",
            first.loop(f"Range{{first + threadIdx.x, {BLOCK}, stop}}", width),
            "}",
        ]
        super().__init__(first.headers, "\n".join(lines), starts[-1] * BLOCK, [], BLOCK)
        self._parameters += [f"const __grid_constant__ Indices<{words}> table", "index_t rows", "index_t blocks"]
        self._values += [table, len(kernels), starts[-1]]

    def __call__(self, *addresses: int) -> None:
        sides = addresses[: self._read_count], addresses[self._read_count :]
        self._rows[:, 2:] = numpy.hstack([numpy.reshape(side, (len(self._rows), -1)) for side in sides])
        super().__call__()


class _Footprint:
    """The bytes that some kernels touch."""

    def __init__(self) -> None:
        self._spans: dict[int, set[tuple[int, int]]] = {}

    def add(self, spans: Sequence[tuple[Address, int]]) -> None:
        for (base, offset), nbytes in spans:
            self._spans.setdefault(base, set()).add((offset, offset + nbytes))

    def meets(self, spans: Sequence[tuple[Address, int]]) -> bool:
        return any(
            offset < stop and start < offset + nbytes
            for (base, offset), nbytes in spans
            for start, stop in self._spans.get(base, ())
        )


def _is_flat(step: PlacedKernel) -> bool:
    return type(step.kernel) is Tiles and len(step.kernel.numbers) == 1


def _independent_runs(steps: Sequence[PlacedKernel]) -> Iterator[list[PlacedKernel]]:
    run: list[PlacedKernel] = []
    read, written = _Footprint(), _Footprint()
    for step in steps:
        tiles = step.kernel
        operands = zip(tiles.operands, tiles.strides, strict=True)
        sizes = [x.dtype.itemsize * (tiles.size if any(strides) else 1) for x, strides in operands]
        spans = list(zip([*step.reads, *step.writes], sizes, strict=True))
        reads, writes = spans[: len(step.reads)], spans[len(step.reads) :]
        if written.meets(spans) or read.meets(writes):
            yield run
            run, read, written = [], _Footprint(), _Footprint()
        run.append(step)
        read.add(reads)
        written.add(writes)
    yield run


def _merged(run: Sequence[PlacedKernel], input_count: int) -> Iterator[PlacedKernel]:
    """Those that write into inputs stay apart from the rest, since a bad label stops only them."""
    alike: dict[tuple[str, bool], list[PlacedKernel]] = {}
    for step in run:
        kind = step.kernel.statements(step.kernel.fitting(PACK)), any(base < input_count for base, _ in step.writes)
        alike.setdefault(kind, []).append(step)
    for group in alike.values():
        most = _MOST_WORDS // (2 + len(group[0].kernel.operands))
        for part in (group[start : start + most] for start in range(0, len(group), most)):
            if len(part) < _FEWEST_MERGED:
                yield from part
            else:
                reads, writes = ([x for step in part for x in getattr(step, side)] for side in ("reads", "writes"))
                yield PlacedKernel(ManyTiles([step.kernel for step in part], len(reads)), reads, writes, part[0].label)


def with_tiles_merged(steps: Sequence[PlacedKernel], input_count: int) -> list[PlacedKernel]:
    result: list[PlacedKernel] = []
    for are_flat, group in itertools.groupby(steps, _is_flat):
        neighbours = list(group)
        for run in _independent_runs(neighbours) if are_flat and len(neighbours) >= _FEWEST_MERGED else [neighbours]:
            result += _merged(run, input_count) if are_flat and len(run) >= _FEWEST_MERGED else run
    return result
