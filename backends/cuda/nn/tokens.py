"""Kernels that move or replace whole tokens."""

import math

from glueball.backends.cuda.launch import WARP, ByAlignment, Kernel, Launch, c_type, pack_width
from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape


def BadTokens(dtype: DType, shape: Shape, cleans: bool) -> Kernel:
    tokens, width = math.prod(shape[:-1]), shape[-1]

    def make(count: int) -> Kernel:
        function = f"{'clean' if cleans else 'spoil'}_tokens<{c_type(dtype)}, {count}>"
        return Launch("bad_tokens.cuh", function, WARP * tokens, tokens, width // count)

    return ByAlignment(make, pack_width(dtype.itemsize, width))
