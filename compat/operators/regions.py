"""Pooling over regions of interest, which are rows of an image's number and two corners."""

import itertools
import math
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.compat.operators.on_host import computed_on_host
from glueball.compat.operators.table import operator
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.npx import indexing
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray


def _check(name: str, data: ndarray, rois: ndarray) -> None:
    if data.ndim != 4 or rois.shape[1:] != (5,):
        raise ValueError(
            f"{name}: needs images of four axes and regions of five numbers, not {data.shape}, {rois.shape}"
        )


def _bins(first: float, last: float, count: int, size: int) -> list[slice]:
    start, end = (int(math.copysign(math.floor(abs(x) + 0.5), x)) for x in (first, last))
    edges = numpy.arange(count + 1, dtype="f") * (numpy.float32(max(end - start + 1, 1)) / count)
    bounds = numpy.stack([numpy.floor(edges[:-1]), numpy.ceil(edges[1:])], -1) + start
    return [slice(*pair) for pair in bounds.clip(0, size).astype(int)]


def _maxima(images: NDArray[Any], rois: NDArray[Any], size: tuple[int, int], scale: float) -> NDArray[Any]:
    """The position in the flattened images of each bin's maximum, or -1."""
    if not numpy.isfinite(rois).all() or (rois[:, 0] >= len(images)).any():
        raise ValueError(f"ROIPooling: a region is not finite, or lies in an image beyond the batch of {len(images)}")
    channels, height, width = images.shape[1:]
    result = numpy.full((len(rois), channels, *size), -1)
    for places, (image, *corners) in zip(result, rois, strict=True):
        left, top, right, bottom = numpy.array(corners) * scale
        rows, columns = _bins(top, bottom, size[0], height), _bins(left, right, size[1], width)
        for (y, down), (x, across) in itertools.product(enumerate(rows), enumerate(columns)):
            if image >= 0 and (window := images[int(image), :, down, across]).size:
                row, column = numpy.divmod(window.reshape(channels, -1).argmax(1), window.shape[2])
                planes = int(image) * channels + numpy.arange(channels)
                places[:, y, x] = (planes * height + down.start + row) * width + across.start + column
    return result


@operator("ROIPooling _npx_roi_pooling")
def _roi_pooling(data: ndarray, rois: ndarray, pooled_size: Any, spatial_scale: float) -> ndarray:
    _check("ROIPooling", data, rois)
    shape = (len(rois), data.shape[1], *pooled_size)
    places = computed_on_host(_maxima, [data, rois], (tuple(pooled_size), spatial_scale), shape, "int64")
    return selecting.where(places >= 0, data.reshape(-1)[elementwise.maximum(places, 0)], 0)


def _bin_weights(spans: NDArray[Any], count: int, size: int, ratio: int, least: float) -> NDArray[Any]:
    """For each region and bin along one axis, how much each pixel counts in the mean of the bin's samples."""
    result = numpy.zeros((len(spans), count, size))
    for region, (start, end) in zip(result, spans.astype(float), strict=True):
        width = max(end - start, least) / count
        if not abs(width) < 1e6:
            raise ValueError(f"ROIAlign: a region from {start} to {end} is not finite, or far beyond the image")
        samples = ratio if ratio > 0 else max(math.ceil(width), 1)
        places = start + (numpy.arange(count)[:, None] + (numpy.arange(samples) + 0.5) / samples) * width
        weights = (1 - abs(places.clip(0, size - 1)[..., None] - numpy.arange(size))).clip(0)
        region[...] = (weights * ((places >= -1) & (places <= size))[..., None]).mean(1)
    return result


@operator("_contrib_ROIAlign")
def _roi_align(
    data: ndarray,
    rois: ndarray,
    pooled_size: Any,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> ndarray:
    """Bilinear sampling is separable, so it is two matmuls."""
    _check("ROIAlign", data, rois)
    if position_sensitive:
        raise NotImplementedError("ROIAlign: position_sensitive is not supported; pick each bin's channels afterwards")
    (batch, channels, height, width), count = data.shape, len(rois)
    corners = rois[:, 1:] * spatial_scale - (0.5 if aligned else 0.0)
    least = -math.inf if aligned else 1

    def weights_along(spans: ndarray, bins: int, size: int) -> ndarray:
        settings = (bins, size, sample_ratio, least)
        return computed_on_host(_bin_weights, [spans], settings, (count, bins, size), data.dtype)

    down = weights_along(corners[:, 1::2], pooled_size[0], height)
    across = weights_along(corners[:, ::2], pooled_size[1], width)
    in_image = indexing.one_hot_or_off(rois[:, 0].detach(), batch, dtype=data.dtype)[:, None, :, None]
    weights = (down[:, :, None] * in_image).reshape(-1, batch * height)
    rows = (weights @ data.transpose(0, 2, 1, 3).reshape(batch * height, -1)).reshape(count, -1, width)
    return (rows @ across.mT).reshape(count, pooled_size[0], channels, pooled_size[1]).transpose(0, 2, 1, 3)
