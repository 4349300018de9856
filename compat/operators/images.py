"""Operators that resize batches of images, and those of `nd.image`, whose images have their channels last."""

from collections.abc import Callable
from typing import Any

from glueball.backends.shapes import Shape
from glueball.compat.conventions.data import Resize
from glueball.compat.operators.table import listed, operator
from glueball.nd.ops.manipulation import axes, joining
from glueball.nd.ops.nn import adaptive_pooling, convolution, interpolation
from glueball.nd.ops.npx import aliases
from glueball.pyx.array import ndarray
from glueball.train.data.transforms import geometry, pixels

_ROUNDINGS: dict[str, Callable[[int], int]] = {
    "to_even_down": lambda size: size - size % 2,
    "to_even_up": lambda size: size + size % 2,
    "to_odd_down": lambda size: size - 1 + size % 2,
    "to_odd_up": lambda size: size + 1 - size % 2,
}


@operator("_contrib_AdaptiveAvgPooling2D")
def _adaptive_pooling(data: ndarray, output_size: Any = ()) -> ndarray:
    sizes = listed(output_size) or (1,)
    return adaptive_pooling.adaptive_avg_pool2d(data, (sizes[0], sizes[-1]))


@operator("_contrib_BilinearResize2D")
def _bilinear_resize(
    data: ndarray,
    like: ndarray | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> ndarray:
    def side(old: int, new: int, scale: float | None) -> int:
        if mode in _ROUNDINGS:
            return _ROUNDINGS[mode](old)
        if scale is None:
            return new
        return int((old - 1) * scale) + 1 if mode == "odd_scale" and old % 2 else int(old * scale)

    if mode not in ("size", "odd_scale", *_ROUNDINGS) and (mode != "like" or like is None):
        raise ValueError(f"BilinearResize2D: mode {mode!r} is unknown, or lacks its `like`; use 'size'")
    size = tuple(map(side, data.shape[2:], (height, width), (scale_height, scale_width)))
    size = like.shape[2:] if mode == "like" and like is not None else size
    return interpolation.interpolate(data, size, mode="bilinear", align_corners=bool(align_corners))


def _upsampling_shapes(given: Any) -> dict[str, Shape]:
    side = 2 * given.scale - given.scale % 2
    return {"weight": (given.data.shape[1], 1, side, side)} if given.sample_type == "bilinear" else {}


@operator("UpSampling", _upsampling_shapes)
def _upsampling(
    data: ndarray,
    weight: ndarray | None = None,
    *others: ndarray,
    scale: int,
    sample_type: str,
    num_filter: int = 0,
    multi_input_mode: str = "concat",
) -> ndarray:
    """With 'nearest', the second input is just another image."""
    if sample_type == "bilinear" and weight is not None:
        return convolution.deconvolution(
            data, weight, stride=scale, pad=scale // 2, num_group=data.shape[1], no_bias=True
        )
    if sample_type != "nearest" or multi_input_mode not in ("concat", "sum"):
        raise ValueError(
            f"UpSampling: needs 'nearest', or 'bilinear' with a weight, and 'concat' or 'sum'; got {sample_type!r} and "
            f"{multi_input_mode!r}"
        )
    size = tuple(side * scale for side in data.shape[2:])
    grown = [interpolation.interpolate(x, size) for x in (data, weight, *others) if x is not None]
    if len(grown) == 1:
        return grown[0]
    return aliases.add_n(*grown) if multi_input_mode == "sum" else joining.concatenate(grown, 1)


operator("_image_to_tensor")(lambda data: pixels.ToTensor()(data))
operator("_image_normalize")(lambda data, mean=0, std=1: pixels.Normalize(mean, std)(data))
operator("_image_flip_left_right")(lambda data: axes.flip(data, -2))
operator("_image_flip_top_bottom")(lambda data: axes.flip(data, -3))
operator("_image_random_flip_left_right")(lambda data: geometry.RandomFlipLeftRight()(data))
operator("_image_random_flip_top_bottom")(lambda data: geometry.RandomFlipTopBottom()(data))
operator("_image_crop")(lambda data, x, y, width, height: geometry.CropResize(x, y, width, height)(data))
operator("_image_resize")(lambda data, size, keep_ratio=False, interp=1: Resize(size, keep_ratio, interp)(data))
