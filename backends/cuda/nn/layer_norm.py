"""Layer and RMS normalisation: one launch forward, and two backward."""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import (
    BLOCK,
    WARP,
    ByAlignment,
    Launch,
    c_type,
    multiprocessors,
    pack_width,
    power_of_two,
)
from glueball.backends.dtypes import computing
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.prologue import NO_PROLOGUE, Prologue
from glueball.pyx.dispatch import Call

_HEADERS = "teams.cuh layer_norm.cuh"
# Packs in a thread's registers, and the blocks that then fit a multiprocessor. Backward holds more only for wide rows.
_MOST_HELD, _RESIDENT = 4, 4
_MOST_HELD_BACKWARD, _RESIDENT_BACKWARD = 2, 2
# A thread adds up its rows' terms in floats.
_FEWEST_ROWS, _MOST_ROWS = 2, 512
_COLUMNS_PER_BLOCK = 8


class _Rows:
    """How rows are divided among teams of threads."""

    def __init__(self, call: Call, x: Buffer, gamma: Buffer, most_held: int) -> None:
        self.size = x.shape[-1]
        self.count, self._width = x.size // self.size, pack_width(x.dtype.itemsize, self.size)
        packs = self.size // self._width
        self.team = power_of_two(-(-packs // most_held), BLOCK)
        self.block = max(WARP, power_of_two(self.count * self.team, BLOCK))
        self.blocks = -(-self.count * self.team // self.block)
        self._types = f"{c_type(x.dtype)}, {c_type(gamma.dtype)}"
        self.held, self._centred = min(-(-packs // self.team), _MOST_HELD), int(call.attrs.centred)

    def kernel(self, name: str, blocks: int, resident: int, *numbers: float) -> ByAlignment:
        def launch(width: int) -> Launch:
            function = f"{name}<{self._types}, {width}, {self.held}, {self._centred}>"
            # Narrower packs leave further columns, which need a block to be one team.
            sizes = self.count, self.size, self.team if width == self._width else self.block
            return Launch(
                _HEADERS, function, blocks * self.block, *sizes, *numbers, block=self.block, resident=resident
            )

        return ByAlignment(launch, self._width)


def forward(
    builder: Builder, call: Call, x: Buffer, *vectors: Buffer, prologue: Prologue = NO_PROLOGUE
) -> list[Buffer]:
    """A prologue has just an addend, and is kept."""
    rows = _Rows(call, x, vectors[0], _MOST_HELD)
    results = [builder.new(out.shape, out.dtype) for out in call.outputs]
    results += [builder.new(x.shape, x.dtype) for _ in prologue.operands]
    # Gamma stands for a missing beta.
    reads = [pointwise.dense(builder, each) for each in (x, *prologue.operands, vectors[0], vectors[-1])]
    name, resident = ("add_and_layer_norm", _RESIDENT - 1) if prologue.operands else ("layer_norm", _RESIDENT)
    builder.run(rows.kernel(name, rows.blocks, resident, call.attrs.eps), reads, results)
    return results


def backward(builder: Builder, call: Call, g: Buffer, x: Buffer, gamma: Buffer, statistics: Buffer) -> list[Buffer]:
    rows = _Rows(call, x, gamma, _MOST_HELD_BACKWARD)
    resident = _RESIDENT_BACKWARD if rows.held <= _MOST_HELD_BACKWARD else 1
    at_once = resident * multiprocessors(builder.device)
    chunks = max(1, min(rows.blocks // _FEWEST_ROWS, at_once), rows.blocks // _MOST_ROWS)
    out, *sums = (builder.new(each.shape, each.dtype) for each in call.outputs)
    terms = builder.new((chunks, rows.size, 2), computing(x.dtype))
    reads = [pointwise.dense(builder, each) for each in (g, x, gamma, statistics)]
    builder.run(rows.kernel("layer_norm_backward", chunks, resident), reads, [out, terms])

    function = f"sum_terms<{c_type(gamma.dtype)}, {int(call.attrs.centred)}>"
    block = power_of_two(chunks * _COLUMNS_PER_BLOCK, BLOCK)
    threads = -(-rows.size // _COLUMNS_PER_BLOCK) * block
    adding = Launch(_HEADERS, function, threads, chunks, rows.size, _COLUMNS_PER_BLOCK, block=block)
    builder.run(adding, [terms], [sums[0], sums[-1]])
    return [out, *sums]
