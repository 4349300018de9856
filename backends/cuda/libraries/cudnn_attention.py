"""cuDNN's graphs for attention on (batch, heads, tokens, width)."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from glueball.backends.buffer import Buffer
from glueball.backends.cuda.launch import PACK_BYTES
from glueball.backends.cuda.libraries import cudnn
from glueball.backends.dtypes import DType
from glueball.backends.shapes import Shape

Layout: TypeAlias = tuple[Shape, Shape, DType]
# For results that repeat, its backward pass may want room for the gradients of all the scores.
_MOST_WORKSPACE = 4 << 30


def can_read(x: Buffer) -> bool:
    """Whether it has 16-bit tokens that are whole packs, and repeats none."""
    *steps, last = x.strides
    is_packed = all(count > 0 and count * x.dtype.itemsize % PACK_BYTES == 0 for count in (*steps, x.shape[3]))
    return x.dtype.itemsize == 2 and last == 1 and is_packed and x.size < 2**31


def plan(is_backward: bool, layouts: Sequence[Layout], scale: float, causal: bool) -> cudnn.Plan | None:
    """Forward, it reads the query, key and value, and writes the output and the logarithms of the sums. Backward, it
    reads those three, the output, its cotangent and the logarithms, and writes three gradients."""
    found = cudnn.plan(_describe, is_backward, layouts, scale, causal)
    return found if found is not None and found.workspace <= _MOST_WORKSPACE else None


def _describe(graph: Any, is_backward: bool, layouts: Sequence[Layout], scale: float, causal: bool) -> list[Any]:
    read = len(layouts) - (3 if is_backward else 2)
    inputs = [cudnn.tensor(graph, *layout) for layout in layouts[:read]]
    options = {"attn_scale": scale, "diagonal_band_right_bound": 0 if causal else None}
    if is_backward:
        results = graph.sdpa_backward(*inputs, use_deterministic_algorithm=True, **options)
    else:
        results = graph.sdpa(*inputs, generate_stats=True, **options)
    return [*inputs, *(cudnn.output(x, *layout) for x, layout in zip(results, layouts[read:], strict=True))]
