"""Rearranging the samples of a batch: flattening, padding and pixel shuffling."""

import math

from glueball.backends.shapes import Ints, Shape, as_ints
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.writes import into
from glueball.nd.ops import padding
from glueball.nd.ops.primitives.checks import require_image
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def batch_flatten(data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """Merges all axes but the first. Like `reshape`, it gives a view where it can."""
    x = as_array(data)
    if x.ndim == 0:
        raise ValueError("batch_flatten: the input must have a batch axis, but its shape is ()")
    return into(out, x.reshape(x.shape[0], math.prod(x.shape[1:])))


@operation
def pad(
    data: ArrayLike, mode: str, pad_width: Ints, constant_value: float = 0.0, out: ndarray | None = None
) -> ndarray:
    """A copy with margins of a 'constant', of the 'edge' values, or that 'reflect' the values about the edge.

    `pad_width` is flat: the widths before and after the first axis, then those of the second, and so on.
    """
    x, widths = as_array(data), as_ints("pad", "pad_width", pad_width)
    if mode not in ("constant", "edge", "reflect"):
        raise ValueError(f"pad: mode must be 'constant', 'edge' or 'reflect', not {mode!r}; np.pad has more")
    if len(widths) != 2 * x.ndim:
        raise ValueError(f"pad: an input of shape {x.shape} needs {2 * x.ndim} widths, two an axis, not {widths}")
    settings = {"constant_values": constant_value} if mode == "constant" else {}
    return into(out, padding.pad(x, list(zip(widths[::2], widths[1::2], strict=True)), mode, **settings))


@operation
def pixel_shuffle(data: ArrayLike, factors: Shape) -> ndarray:
    """Turns (batch, channels * prod(factors), *space) into (batch, channels, *space * factors)."""
    x, count, block = as_array(data), len(factors), math.prod(factors)
    require_image("pixel_shuffle", x, count, channels_last=False)
    batch, channels, *space = x.shape
    if channels % block:
        raise ValueError(f"pixel_shuffle: factors of {factors} need a multiple of {block} channels, not {channels}")
    interleaved = [axis + offset for axis in range(2, 2 + count) for offset in (count, 0)]
    blocks = x.reshape(batch, channels // block, *factors, *space).transpose(0, 1, *interleaved).copy()
    return blocks.reshape(batch, channels // block, *(n * factor for n, factor in zip(space, factors, strict=True)))
