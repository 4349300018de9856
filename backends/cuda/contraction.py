"""The direct kernel for contractions that cuBLAS cannot do or does badly: integers, and depthwise convolutions."""

import math
from collections.abc import Sequence
from typing import Any

from glueball.backends.cuda.elementwise import columns_of
from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.dtypes import DType, computing
from glueball.backends.shapes import Shape


class Contraction(Launch):
    """An axis is a size and its strides in `a`, `b`, the result and the bias."""

    def __init__(
        self,
        dtype: DType,
        batch: Sequence[Shape],
        m: Sequence[Shape],
        n: Shape,
        k: Sequence[Shape],
        epilogue: tuple[Any, ...],
        chunks: int,
        chunk_stride: int,
    ) -> None:
        # Neighbouring threads take neighbouring results, which for a depthwise convolution are its groups.
        results = columns_of(sorted([*batch, *m, (*n, 1, 1)], key=lambda axis: -abs(axis[3])), 5)
        function = f"contract<{c_type(dtype)}, {c_type(computing(dtype))}>"
        threads = math.prod(results[0]) * chunks
        super().__init__("contraction.cuh", function, threads, *results, *columns_of(k, 3), chunks, chunk_stride)

    def __call__(self, *addresses: int) -> None:
        a, b, *bias, out = addresses  # a GPU's epilogues have nothing else
        super().__call__(a, b, bias[0] if bias else 0, out)
