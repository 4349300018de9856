"""Dropout, and its mask alone, which a graph applies together with the neighbouring steps."""

import math
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.launch import ByAlignment, Kernel, Launch, c_type, pack_width
from glueball.pyx.dispatch import Call

_COUNTERS, _WORDS = 64, 4  # in a round of draws


def _drawing(name: str, types: str, itemsize: int, count: int, probability: float, *numbers: float) -> Kernel:
    counters, threshold = -(-count // (_COUNTERS * _WORDS)) * _COUNTERS, math.floor(probability * 2**31 + 0.5)

    def launch(width: int) -> Launch:
        function = f"{name}<{width}{types}>"
        return Launch("philox.cuh teams.cuh bernoulli.cuh", function, counters // width, count, threshold, *numbers)

    return ByAlignment(launch, pack_width(itemsize, count))


def Bernoulli(count: int, probability: float) -> Kernel:
    return _drawing("bernoulli", "", 2, count, probability)  # wider packs would take too many registers


def dropout(builder: Builder, call: Call, x: Buffer, *key: Buffer) -> Any:
    rate = call.attrs.rate
    if len(key) != 1 or call.attrs.shared_axes or not x.is_dense():
        return call.op.lowering(builder, call, x, *key)
    gain = 1 / (1 - rate) if rate < 1 else 0.0
    kernel = _drawing("dropout", f", {c_type(x.dtype)}", x.dtype.itemsize, x.size, 1 - rate, gain)
    return builder.compute(kernel, [x, *key], x.shape, x.dtype)
