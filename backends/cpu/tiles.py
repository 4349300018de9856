"""Encodes elementwise instructions for the tile interpreter in `pyx/cpu/tiles.hpp`."""

import functools
from collections.abc import Sequence

from glueball.backends.instructions import Instruction, Register, find_loop
from glueball.backends.shapes import Shape
from glueball.pyx import kernels


def tiles_kernel(
    shape: Shape, strides: dict[Register, Shape], input_count: int, instructions: Sequence[Instruction]
) -> kernels.Tiles:
    operands = [(x.dtype.itemsize, slot >= input_count, own) for slot, (x, own) in enumerate(strides.items())]
    return kernels.Tiles(shape, operands, *_encode(tuple(instructions), tuple(strides)))


@functools.lru_cache(512)
def _encode(instructions: Sequence[Instruction], in_memory: Sequence[Register]) -> tuple[list[Shape], int, int]:
    """With the number of slots and the largest item size.

    Temporaries share slots, so that a long chain needs no more cache than a short one.
    """
    slots = {register: slot for slot, register in enumerate(in_memory)}
    operand_count = count = len(slots)
    last_use = {x: index for index, instruction in enumerate(instructions) for x in instruction.operands}
    free: list[int] = []
    encoded = []
    for index, (loop, result, operands) in enumerate(instructions):
        if result not in slots:
            slots[result] = free.pop() if free else count
            count = max(count, slots[result] + 1)
        number = find_loop(loop, tuple(x.dtype for x in operands), result.dtype)
        assert number is not None, f"no loop for {loop} of {operands}"
        encoded.append((number, slots[result], *(slots[x] for x in operands), 0, 0)[:5])
        free += [slots[x] for x in set(operands) if last_use[x] == index and slots[x] >= operand_count]
    return encoded, count, max(x.dtype.itemsize for x in slots)
