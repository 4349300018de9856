"""Loops and branches. The host queues each iteration's kernels, and waits only to read a condition.

The last operand is the scratch space of the programs inside.
"""

from collections.abc import Sequence
from typing import cast

from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.launch import Generated, Kernel
from glueball.backends.cuda.program import GpuProgram
from glueball.backends.dtypes import BOOL, INT64
from glueball.backends.interface import ControlFlowParts, IfParts, LoopParts, RoundTripParts, Subprogram


def _queue(subprogram: Subprogram, operands: Sequence[int]) -> None:
    cast(GpuProgram, subprogram.program).queue([operands[position] for position in subprogram.positions], operands[-1])


def _branch(parts: IfParts, operands: Sequence[int]) -> None:
    _queue(parts.then if transfers.read(operands[parts.predicate], BOOL) else parts.otherwise, operands)


def _loop(parts: LoopParts, operands: Sequence[int]) -> None:
    limit = parts.limit if parts.trips is None else transfers.read(operands[parts.trips], INT64)
    now, done = list(operands), 0  # the operands as this iteration sees them
    while done < limit:
        if parts.condition is not None:
            _queue(parts.condition, now)
            if not transfers.read(operands[parts.verdict], BOOL):
                break
        row = limit - 1 - done if parts.is_reversed else done
        for position, stride in parts.sliced:
            now[position] = operands[position] + row * stride
        _queue(parts.body, now)
        for initial, final, spare, _ in parts.carried:
            now[initial], now[final] = now[final], operands[final if done % 2 else spare]
        done += 1
    for initial, final, _, nbytes in parts.carried:
        if now[initial] != operands[final]:
            transfers.copy_bytes(operands[final], now[initial], nbytes)
    Generated([], "*p0.to<index_t>() = n0;", 1, [done])(operands[parts.done])


def _round_trip(parts: RoundTripParts, operands: Sequence[int]) -> None:
    assert parts.there.trips is not None
    trips = transfers.read(operands[parts.there.trips], INT64)
    memory = runtime.current_gpu().memory
    blocks = {position: memory.allocate(max(trips * stride, 1)) for position, stride in parts.history}
    operands = [blocks[position].ptr if position in blocks else x for position, x in enumerate(operands)]
    _loop(parts.there, operands)
    _loop(parts.back, operands)


def _programs_in(parts: ControlFlowParts) -> list[GpuProgram]:
    if isinstance(parts, RoundTripParts):
        return [*_programs_in(parts.there), *_programs_in(parts.back)]
    inside = (parts.then, parts.otherwise) if isinstance(parts, IfParts) else (parts.body, parts.condition)
    return [cast(GpuProgram, each.program) for each in inside if each is not None]


class ControlFlow(Kernel):
    def __init__(self, parts: ControlFlowParts, operand_count: int) -> None:
        self._parts = parts
        self.workspace = max(1, *(program.scratch_bytes for program in _programs_in(parts)))

    @property
    def can_be_captured(self) -> bool:  # type: ignore[override]
        parts = self._parts
        is_counted = isinstance(parts, LoopParts) and parts.condition is None and parts.trips is None
        return is_counted and all(program.can_be_captured for program in _programs_in(parts))

    def __call__(self, *addresses: int) -> None:
        if isinstance(self._parts, IfParts):
            _branch(self._parts, addresses)
        elif isinstance(self._parts, LoopParts):
            _loop(self._parts, addresses)
        else:
            _round_trip(self._parts, addresses)
