"""The kernels of batch normalisation, pooling, resampling and dropout."""

import math
from collections.abc import Sequence

from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import BLOCK, WARP, Kernel, Launch, c_type, index_type, laid_end_to_end, power_of_two
from glueball.backends.dtypes import FLOAT64, DType
from glueball.backends.shapes import Shape

_ENOUGH_BLOCKS = 1024
_MOST_CHUNKS = 256
_ELEMENTS_PER_THREAD = 16


class BatchNorm(Kernel):
    """It needs far more chunks than the CPU, so it chooses them itself and leaves the CPU's work space unused.

    Only the CPU's kernels are given epilogues.
    """

    def __init__(
        self,
        dtype: DType,
        backward: bool,
        measures: bool,
        shape: Shape,
        chunks: int,
        epsilon: float,
        momentum: float,
        epilogue: object,
    ) -> None:
        outer, channels, inner = shape
        size = math.prod(shape)
        lanes = power_of_two(channels, WARP) if inner == 1 else 1
        groups, per_block = -(-channels // lanes), BLOCK // lanes * _ELEMENTS_PER_THREAD
        chunks = max(1, min(outer * inner // per_block, _ENOUGH_BLOCKS // groups, _MOST_CHUNKS))
        self._backward, self._measures = backward, measures and size > 0
        _, self._affines, self.workspace = laid_end_to_end(
            2 * chunks * channels * FLOAT64.itemsize, 4 * channels * dtype.itemsize
        )
        header, real = "batch_norm.cuh", c_type(dtype)
        self._sum = Launch(header, f"sum_moments<{real}>", chunks * groups * BLOCK, shape, chunks, lanes, block=BLOCK)
        name, settings = ("backward", ()) if backward else ("forward", (float(epsilon), float(momentum)))
        self._fit = Launch(header, f"{name}_affines<{real}>", channels, shape, chunks, self._measures, *settings)
        self._apply = Launch(header, f"apply_affines<{real}, {index_type(size)}>", size, shape)

    def __call__(self, *addresses: int) -> None:
        *operands, _, sums = addresses
        affines = sums + self._affines
        if self._backward:
            g, x, gamma, means, scales, out, *gradients = operands
            self._sum(x, g, means, sums)
            self._fit(gamma, means, scales, *gradients, sums, affines)
            self._apply(*((x, g) if self._measures else (g, 0)), affines, out)
        else:
            if self._measures:
                self._sum(operands[0], 0, 0, sums)
            self._fit(*operands[:5], *operands[6:], sums, affines)
            self._apply(operands[0], 0, affines, operands[5])


class Pooling(Launch):
    """`axes` are three of (inputs, outputs, window, stride, pad)."""

    def __init__(
        self, mode: str, dtype: DType, backward: bool, batch: int, channels: int, axes: Sequence[Shape]
    ) -> None:
        name, side = ("pool_backward", 0) if backward else ("pool", 1)  # a thread for each input, or each output
        size = batch * channels * math.prod(axis[side] for axis in axes)
        function = f"{name}<{c_type(dtype)}, POOL_{mode.upper()}, {index_type(size)}>"
        super().__init__("pooling.cuh", function, size, batch, channels, *axes)
        self._winners = 1 if backward else 2

    def __call__(self, *addresses: int) -> None:
        if len(addresses) == 2:
            addresses = (*addresses[: self._winners], 0, *addresses[self._winners :])
        super().__call__(*addresses)


class Resampling(Launch):
    def __init__(
        self, mode: str, dtype: DType, outer: int, inputs: int, outputs: int, inner: int, step: int = 0
    ) -> None:
        size = outer * outputs * inner
        name = {"max": "max_again", "weighted_in_double": "weighted"}.get(mode, mode)
        sums = {"weighted": [c_type(dtype)], "weighted_in_double": ["double"]}.get(mode, [])
        types = [c_type(dtype), index_type(size), *sums]
        threads = outer * inner if mode == "to_winners" else size
        super().__init__(
            "resampling.cuh", f"{name}<{', '.join(types)}>", threads, (outer, outputs, inner), inputs, step
        )
        self._mode, self._nbytes = mode, size * dtype.itemsize

    def __call__(self, *addresses: int) -> None:
        if self._mode == "max":  # no pass before it has left winners
            addresses = (*addresses[:2], 0, *addresses[2:])
        elif self._mode == "to_winners":
            transfers.set_bytes(addresses[-1], 0, self._nbytes)
        super().__call__(*addresses)


def Bernoulli(count: int, probability: float) -> Kernel:
    threads = -(-count // 256) * 64
    return Launch("philox.cuh bernoulli.cuh", "bernoulli", threads, count, math.floor(probability * 2**31 + 0.5))
