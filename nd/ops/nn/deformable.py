"""Deformable convolution: Dai et al., arXiv:1703.06211, and its modulated form, Zhu et al., arXiv:1811.11168."""

import itertools
import math

from glueball.backends.dtypes import INT64, computing
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.shapes import Ints, as_ints
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.autocast import matched
from glueball.nd.ops.nn.convolution import checked_spec, convolution, convolved_sizes
from glueball.nd.ops.primitives.checks import common_float, require_image
from glueball.nd.ops.primitives.elementwise import floor, where
from glueball.nd.ops.primitives.filling import arange
from glueball.nd.ops.primitives.take import take
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _neighbours(offsets: ndarray, axis: int, size: int, spec: Convolution, fades: bool) -> list[list[ndarray]]:
    """The pixels on both sides of each sample along an image axis: their index, whether they exist, and their share.

    `offsets` is (batch, groups, *window, *places). Unless the image `fades` to zero over one pixel on either side,
    it ends sharply at 0 and at `size`.
    """
    taps, places = (arange(offsets.shape[at + axis], dtype=INT64, device=offsets.device) for at in (2, 4))
    regular = taps.reshape(taps.size, *[1] * (3 - axis)) * spec.dilate[axis] - spec.pad[axis]
    regular = regular + places.reshape(places.size, *[1] * (1 - axis)) * spec.stride[axis]
    position = offsets + regular.astype(offsets.dtype)
    if fades:
        position = where((position <= -1) | (position >= size), -2, position)
    else:
        is_outside = (position < 0) | (position >= size)
        position = where(is_outside, -2, where(position >= size - 1, size - 1, position))
    low, sides = floor(position), []
    for index, share in ((low, low + 1 - position), (low + 1, position - low)):
        exists = (index >= 0) & (index < size)
        sides.append([where(exists, index, 0).astype(INT64), exists, share])
    return sides


def _sampled(x: ndarray, offsets: ndarray, spec: Convolution, fades: bool) -> ndarray:
    """What the windows see, as (batch, groups, *window, *places, channels of a group)."""
    (batch, channels, height, width), groups = x.shape, offsets.shape[1]
    pixels = x.reshape(batch * groups, channels // groups, height * width).transpose(0, 2, 1)
    table = pixels.reshape(batch * groups * height * width, channels // groups)
    starts = arange(batch * groups, dtype=INT64, device=x.device).reshape(batch, groups, 1, 1, 1, 1) * (height * width)
    sides = (_neighbours(offsets[:, :, :, :, axis], axis, x.shape[2 + axis], spec, fades) for axis in (0, 1))
    corners = [
        where((has_row & has_column)[..., None], take(table, starts + row * width + column, 0), 0)
        * (row_share * column_share)[..., None]
        for (row, has_row, row_share), (column, has_column, column_share) in itertools.product(*sides)
    ]
    return sum(corners[1:], corners[0])


def _deformed(
    name: str,
    given: dict[str, ArrayLike | None],
    geometry: tuple[Ints | None, Ints | None, Ints | None, Ints | None, int],
    num_filter: int | None,
    num_deformable_group: int,
    layout: str | None,
) -> ndarray:
    if layout not in (None, "NCHW"):
        raise ValueError(f"{name}: the layout must be 'NCHW', not {layout!r}")
    present = {role: value for role, value in given.items() if value is not None or role != "bias"}
    arrays = dict(zip(present, as_arrays(*present.values()), strict=True))
    arrays = {role: matched(x, arrays["weight"]) for role, x in arrays.items()}
    x, weight = arrays["input"], arrays["weight"]
    dtype = computing(common_float(name, **arrays))
    require_image(name, x, 2, channels_last=False)
    spec = checked_spec(name, weight, *geometry, "NCHW")
    (batch, channels), (filters, group_channels, *window) = x.shape[:2], weight.shape
    (groups,) = as_ints(name, "num_deformable_group", num_deformable_group)
    if channels != group_channels * spec.groups or filters % spec.groups or num_filter not in (None, filters):
        raise ValueError(
            f"{name}: a weight of shape {weight.shape} does not fit {channels} input channels in {spec.groups} "
            f"group(s) with num_filter={num_filter}"
        )
    if groups < 1 or channels % groups:
        raise ValueError(f"{name}: {channels} channels do not divide into num_deformable_group={groups} groups")
    places = convolved_sizes(x.shape[2:], window, spec.stride, spec.pad, spec.dilate)
    if any(size < 1 for size in (*places, *window, *x.shape[2:])):
        raise ValueError(
            f"{name}: a window of {tuple(window)} with a padding of {spec.pad} does not fit images of {x.shape[2:]}"
        )
    taps = math.prod(window)
    shapes = {
        "offset": (batch, 2 * groups * taps, *places),
        "mask": (batch, groups * taps, *places),
        "bias": (filters,),
    }
    for role, shape in shapes.items():
        if role in arrays and arrays[role].shape != shape:
            raise ValueError(f"{name}: the {role} must have shape {shape}, not {arrays[role].shape}")
    wide = {role: array.astype(dtype, copy=False) for role, array in arrays.items()}
    seen = _sampled(wide["input"], wide["offset"].reshape(batch, groups, *window, 2, *places), spec, "mask" in wide)
    if "mask" in wide:
        seen = seen * wide["mask"].reshape(*seen.shape[:-1], 1)
    columns = seen.transpose(0, 1, 6, 2, 3, 4, 5).reshape(batch, channels * taps, *places)
    rows = wide["weight"].reshape(filters, group_channels * taps, 1, 1)
    return convolution(columns, rows, wide.get("bias"), num_group=spec.groups).astype(x.dtype, copy=False)


@operation
def deformable_convolution(
    data: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Ints | None = None,
    stride: Ints | None = None,
    dilate: Ints | None = None,
    pad: Ints | None = None,
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    *,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: str | None = None,
) -> ndarray:
    """A `convolution` of (batch, channels, height, width) whose taps are moved by `offset` and interpolate linearly.

    `offset` has the output's batch and image size. Its channels run over the deformable groups, then the window's taps,
    then (down, right). A tap before the first pixel reads zero, and one less than a pixel past the last reads that.
    The only layout is 'NCHW', and `workspace` changes nothing.
    """
    arrays = {"input": data, "offset": offset, "weight": weight, "bias": None if no_bias else bias}
    geometry = kernel, stride, dilate, pad, num_group
    return _deformed("deformable_convolution", arrays, geometry, num_filter, num_deformable_group, layout)


@operation
def modulated_deformable_convolution(
    data: ArrayLike,
    offset: ArrayLike,
    mask: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Ints | None = None,
    stride: Ints | None = None,
    dilate: Ints | None = None,
    pad: Ints | None = None,
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    *,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: str | None = None,
) -> ndarray:
    """A `deformable_convolution` that multiplies each tap by `mask`, which has half as many channels as `offset`.

    Here taps near the border interpolate between the image and zeros around it. `im2col_step` changes nothing.
    """
    arrays = {"input": data, "offset": offset, "mask": mask, "weight": weight, "bias": None if no_bias else bias}
    geometry = kernel, stride, dilate, pad, num_group
    return _deformed("modulated_deformable_convolution", arrays, geometry, num_filter, num_deformable_group, layout)
