"""The kernel of pooling."""

import math
from collections.abc import Sequence

from glueball.backends.cuda.launch import BLOCK, ByAlignment, Launch, Number, c_type, pack_width, power_of_two
from glueball.backends.cuda.reduction import ENOUGH_THREADS
from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape

_HEADERS = "teams.cuh pooling.cuh"
_PIXELS_PER_THREAD = 8  # at the least, where threads share a window
_FEWEST_LANES = 4


def _divisor(value: int) -> Shape:
    shift = 31 + (value - 1).bit_length()
    return value, -(-(1 << shift) // value), shift


def _launch(
    mode: str, dtype: DType, backward: bool, batch: int, channels: int, axes: Sequence[Shape], width: int
) -> Launch:
    packs, side = channels // width, 0 if backward else 1  # a thread for each input, or each output
    counts = [batch * packs * math.prod(axis[each] for axis in axes) for each in (0, 1)]
    largest = max(*counts, *(inputs + 2 * pad + window + stride + BLOCK for inputs, _, window, stride, pad in axes))
    types = f"{c_type(dtype)}, {width}, POOL_{mode.upper()}, {'int' if largest < 2**31 else 'index_t'}"
    count = counts[side]
    numbers: list[Number] = [count, _divisor(packs)]
    for inputs, outputs, window, stride, pad in axes:
        numbers.append((inputs, outputs, window, pad, *_divisor(stride), *_divisor(inputs if backward else outputs)))
    if backward:
        return Launch(_HEADERS, f"pool_backward<{types}>", count, *numbers)

    rows, columns = (axis[2] for axis in axes[1:])
    wanted = min(rows * columns // _PIXELS_PER_THREAD, ENOUGH_THREADS // count)
    team = power_of_two(wanted // 2 + 1, BLOCK // power_of_two(packs, _FEWEST_LANES))
    lanes, across = power_of_two(count, BLOCK // team), team // power_of_two(rows, team)
    function = f"pool<{types}, {int(team > 1)}>"
    return Launch(_HEADERS, function, count * team, *numbers, lanes, across, block=lanes * team)


class Pooling(ByAlignment):
    """`axes` are three of (inputs, outputs, window, stride, pad)."""

    def __init__(
        self, mode: str, dtype: DType, backward: bool, batch: int, channels: int, axes: Sequence[Shape]
    ) -> None:
        widest = pack_width(dtype.itemsize, channels)
        super().__init__(lambda width: _launch(mode, dtype, backward, batch, channels, axes, width), widest)
        self._winners = 1 if backward else 2

    def __call__(self, *addresses: int) -> None:
        if len(addresses) == 2:
            addresses = (*addresses[: self._winners], 0, *addresses[self._winners :])
        super().__call__(*addresses)
