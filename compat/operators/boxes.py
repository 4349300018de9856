"""Bounding boxes, whose last axis is two corners or a centre and a size."""

from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.compat.operators.on_host import computed_on_host
from glueball.compat.operators.table import operator
from glueball.nd.core import asarray, views
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.manipulation import joining
from glueball.nd.ops.nn import activations
from glueball.nd.ops.primitives import elementwise, filling
from glueball.pyx.array import ndarray


def converted(boxes: ndarray, source: str, target: str) -> ndarray:
    if not {source, target} <= {"corner", "center"} or boxes.shape[-1:] != (4,):
        raise ValueError(
            f"boxes have four numbers each, in the format 'corner' or 'center'; got shape {boxes.shape} and the "
            f"formats {source!r} and {target!r}"
        )
    if source == target:
        return boxes
    first, second = boxes[..., :2], boxes[..., 2:]
    if target == "corner":
        return joining.concatenate([first - second / 2, first + second / 2], -1)
    return joining.concatenate([(first + second) / 2, second - first], -1)


@operator("_contrib_box_iou")
def overlaps(lhs: ndarray, rhs: ndarray, format: str = "corner") -> ndarray:
    a, b = (converted(x.detach(), format, "corner") for x in (lhs, rhs))
    a = a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), 4)

    def area(sides: ndarray) -> ndarray:
        return activations.relu(sides[..., 0]) * activations.relu(sides[..., 1])

    shared = area(elementwise.minimum(a[..., 2:], b[..., 2:]) - elementwise.maximum(a[..., :2], b[..., :2]))
    union = area(a[..., 2:] - a[..., :2]) + area(b[..., 2:] - b[..., :2]) - shared
    return selecting.where(shared > 0, shared / union, 0)


def _survivors(
    corners: NDArray[Any], scores: NDArray[Any], classes: NDArray[Any], is_valid: NDArray[Any], limit: float, most: int
) -> NDArray[Any]:
    """For each image the rows that stay, best first, and then -1. Only boxes of one class suppress each other."""
    result = numpy.full(scores.shape, -1)
    for image, boxes in enumerate(corners):
        valid, areas = numpy.flatnonzero(is_valid[image]), (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
        waiting, kept = valid[numpy.argsort(-scores[image, valid], kind="stable")][:most], 0
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            result[image, kept], kept = best, kept + 1
            starts = numpy.maximum(boxes[best, :2], boxes[waiting, :2])
            ends = numpy.minimum(boxes[best, 2:], boxes[waiting, 2:])
            shared = (ends - starts).clip(0).prod(1)
            with numpy.errstate(invalid="ignore", divide="ignore"):
                is_close = shared / (areas[best] + areas[waiting] - shared) > limit
            waiting = waiting[~(is_close & (classes[image, waiting] == classes[image, best]))]
    return result


@operator("_contrib_box_nms _contrib_box_non_maximum_suppression")
def suppressed(
    data: ndarray,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: str = "corner",
    out_format: str = "corner",
) -> ndarray:
    rows, place = data.reshape(-1, *data.shape[-2:]), slice(coord_start, coord_start + 4)
    scores = rows[..., score_index]
    classes = rows[..., id_index].astype("int64") if id_index >= 0 else filling.zeros_like(scores, "int64")
    is_valid = (scores > valid_thresh) & ((classes != background_id) | (id_index < 0))
    arrays = [converted(rows[..., place], in_format, "corner"), scores, classes * (not force_suppress), is_valid]
    most = topk if topk >= 0 else rows.shape[1]
    order = computed_on_host(_survivors, arrays, (overlap_thresh, most), scores.shape, "int64")
    if in_format != out_format:
        parts = [rows[..., : place.start], converted(rows[..., place], in_format, out_format), rows[..., place.stop :]]
        rows = joining.concatenate(parts, -1)
    kept = selecting.take_along_axis(rows, elementwise.maximum(order, 0)[..., None], 1)
    return selecting.where(order[..., None] >= 0, kept, -1).reshape(data.shape)


@operator("_contrib_box_decode")
def decoded(
    data: ndarray,
    anchors: ndarray,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: str = "center",
) -> ndarray:
    prior = converted(anchors, format, "center")
    shifts = data * asarray.array([std0, std1, std2, std3], data.dtype, data.device)
    growth = elementwise.minimum(shifts[..., 2:], clip) if clip > 0 else shifts[..., 2:]
    parts = [shifts[..., :2] * prior[..., 2:] + prior[..., :2], elementwise.exp(growth) * prior[..., 2:]]
    return converted(joining.concatenate(parts, -1), "center", "corner").detach()


@operator("_contrib_box_encode")
def _encoded(
    samples: ndarray, matches: ndarray, anchors: ndarray, refs: ndarray, means: ndarray, stds: ndarray
) -> list[ndarray]:
    chosen = selecting.take_along_axis(refs, elementwise.maximum(matches, 0).astype("int64")[..., None], 1)
    truth, prior = converted(chosen, "corner", "center"), converted(anchors, "corner", "center")
    parts = [(truth[..., :2] - prior[..., :2]) / prior[..., 2:], elementwise.log(truth[..., 2:] / prior[..., 2:])]
    is_positive = views.broadcast_to(samples[..., None] > 0.5, anchors.shape)
    targets = selecting.where(is_positive, (joining.concatenate(parts, -1) - means) / stds, 0)
    return [targets.detach(), is_positive.astype(anchors.dtype)]


def _matches(scores: NDArray[Any], sign: int, threshold: float, most: int) -> NDArray[Any]:
    """For each table the partner of each row, followed by that of each column."""
    rows, columns = scores.shape[1:]
    result = numpy.full((len(scores), rows + columns), -1)
    for table, partners in zip(scores * sign, result, strict=True):
        good, count = numpy.flatnonzero(table > sign * threshold), 0
        for place in good[numpy.argsort(-table.ravel()[good], kind="stable")]:
            row, column = divmod(place, columns)
            if partners[row] < 0 and partners[rows + column] < 0:
                partners[row], partners[rows + column], count = column, row, count + 1
                if count in (most, rows, columns):
                    break
    return result


@operator("_contrib_bipartite_matching")
def _bipartite_matching(data: ndarray, is_ascend: bool = False, threshold: float = 0, topk: int = -1) -> list[ndarray]:
    *stack, rows, columns = data.shape
    tables, settings = data.reshape(-1, rows, columns), (-1 if is_ascend else 1, threshold, topk)
    both = computed_on_host(_matches, [tables], settings, (len(tables), rows + columns), data.dtype)
    return [both[:, :rows].reshape(*stack, rows), both[:, rows:].reshape(*stack, columns)]
