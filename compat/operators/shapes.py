"""Operators that reshape, cut, join and repeat."""

from typing import Any

from glueball.backends.shapes import Shape, as_ints, one_axis
from glueball.compat.operators.table import listed, operator, with_an_axis
from glueball.nd.core import asarray, views
from glueball.nd.ops.creation import matrices
from glueball.nd.ops.manipulation import axes as rearranging
from glueball.nd.ops.manipulation import joining, tiling
from glueball.nd.ops.npx import batches, shapes
from glueball.nd.ops.npx.shapes import decoded_shape
from glueball.pyx.array import ndarray

# The legacy codes (keep, the rest, merge, split) as `npx.reshape` writes them.
_CODES = {0: -2, -2: -4, -3: -5, -4: -6}


def legacy_shape(old: Shape, codes: Any, reverse: bool) -> Shape:
    given = as_ints("reshape", "the shape", codes)
    try:
        if min(given, default=0) < min(_CODES):
            raise ValueError(f"{min(given)} is not a code")
        return decoded_shape(tuple(_CODES.get(code, code) for code in given), old, reverse)
    except ValueError as error:
        raise ValueError(f"reshape: {given} does not fit shape {old}: {str(error).replace('-6', '-4')}") from None


@operator("Reshape reshape")
def _reshape(
    data: ndarray, shape: Any = (), reverse: bool = False, target_shape: Any = (), keep_highest: bool = False
) -> ndarray:
    if listed(shape) or listed(target_shape) in ((), (0, 0)):
        return data.reshape(legacy_shape(data.shape, listed(shape), bool(reverse)))
    sizes = [size or -1 for size in listed(target_shape)]
    return data.reshape(len(data) if keep_highest else sizes[0], *sizes[1:])


operator("Flatten flatten _npx_batch_flatten")(lambda data: batches.batch_flatten(data))
operator("expand_dims _npi_expand_dims")(lambda data, axis: views.expand_dims(data, axis))
operator("squeeze")(lambda data, axis=None: with_an_axis(data.squeeze(listed(axis) or None)))
operator("transpose")(lambda data, axes=(): views.transpose(data, listed(axes) or None))
operator("SwapAxis swapaxes _npi_swapaxes")(lambda data, dim1=0, dim2=0: data.swapaxes(dim1, dim2))
operator("moveaxis")(lambda tensor, source, destination: views.moveaxis(tensor, source, destination))
operator("reverse flip")(lambda data, axis: rearranging.flip(data, listed(axis)))
operator("tile _npi_tile")(lambda data, reps: tiling.tile(data, listed(reps)))
operator("repeat")(lambda data, repeats, axis=None: tiling.repeat(data, repeats, axis))
operator("Pad pad")(lambda data, mode, pad_width, constant_value=0: batches.pad(data, mode, pad_width, constant_value))
operator("Concat concat _rnn_param_concat")(lambda *data, dim=1: joining.concatenate(data, dim))
operator("concatenate")(lambda arrays, axis=0, always_copy=True: joining.concatenate(arrays, axis))
operator("stack _npi_stack")(lambda *data, axis=0: joining.stack(data, axis))
operator("slice crop _npx_slice")(lambda data, begin, end, step=(): shapes.slice(data, begin, end, step))
operator("slice_like")(lambda data, shape_like, axes=(): shapes.slice_like(data, shape_like, listed(axes)))
operator("reshape_like")(shapes.reshape_like)
operator("broadcast_like")(shapes.broadcast_like)
operator("shape_array")(lambda data: shapes.shape_array(data))
operator("size_array")(lambda data: asarray.array([data.size], "int64", data.device))
operator("tostype")(lambda data, stype: _dense(data, stype))


def _dense(data: ndarray, stype: str) -> ndarray:
    if stype != "default":
        raise NotImplementedError(
            f"stype={stype!r} is not supported, since arrays are dense; see Embedding's sparse_grad"
        )
    return data


@operator("slice_axis")
def _slice_axis(data: ndarray, axis: int, begin: int | None, end: int | None) -> ndarray:
    axis = one_axis("slice_axis", axis, data.ndim)
    size = data.shape[axis]
    if not all(bound is None or -size <= bound <= size for bound in (begin, end)):
        raise ValueError(f"slice_axis: {begin} to {end} is not within axis {axis} of shape {data.shape}")
    return data[(*[slice(None)] * axis, slice(begin, end))]


@operator("SliceChannel split")
def _split(data: ndarray, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> Any:
    return _split_at(data, num_outputs, axis, squeeze_axis)


@operator("split_v2")
def _split_at(ary: ndarray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    parts = views.split(ary, indices_or_sections, axis)
    parts = [with_an_axis(part.squeeze(axis)) if squeeze_axis else part for part in parts]
    return parts if len(parts) > 1 else parts[0]


@operator("broadcast_to")
def _broadcast_to(data: ndarray, shape: Any) -> ndarray:
    sizes = listed(shape)
    own = (1,) * (len(sizes) - data.ndim) + data.shape
    return data.broadcast_to(tuple(new or old for new, old in zip(sizes, own, strict=False)))


@operator("broadcast_axis broadcast_axes")
def _broadcast_axis(data: ndarray, axis: Any = (), size: Any = ()) -> ndarray:
    axes = [one_axis("broadcast_axis", each, data.ndim) for each in listed(axis)]
    new = dict(zip(axes, listed(size), strict=True))
    return data.broadcast_to(tuple(new.get(each, old) for each, old in enumerate(data.shape)))


@operator("diag")
def _diag(data: ndarray, k: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    return matrices.diag(data, k) if data.ndim == 1 else matrices.diagonal(data, k, axis1, axis2)


@operator("depth_to_space")
def _depth_to_space(data: ndarray, block_size: int) -> ndarray:
    batch, _, height, width = data.shape
    blocks = data.reshape(batch, block_size, block_size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * block_size, width * block_size)


@operator("space_to_depth")
def _space_to_depth(data: ndarray, block_size: int) -> ndarray:
    batch, channels, height, width = data.shape
    blocks = data.reshape(batch, channels, height // block_size, block_size, width // block_size, block_size)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, -1, height // block_size, width // block_size)


@operator("Crop")
def _crop(*data: ndarray, offset: Any = (0, 0), h_w: Any = (0, 0), center_crop: bool = False) -> ndarray:
    space, size = data[0].shape[2:], data[1].shape[2:] if len(data) > 1 else h_w
    starts = [(whole - part) // 2 for whole, part in zip(space, size, strict=True)] if center_crop else offset
    ranges = [slice(start, start + part) for start, part in zip(starts, size, strict=True)]
    if not all(0 <= each.start < each.stop <= whole for each, whole in zip(ranges, space, strict=True)):
        raise ValueError(f"Crop: an image of {space} has no part of {tuple(size)} at {tuple(starts)}")
    return data[0][(..., *ranges)]
