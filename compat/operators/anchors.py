"""The anchors and the detections of single-shot detectors."""

from typing import Any

import numpy

from glueball.compat.operators import boxes
from glueball.compat.operators.table import listed, operator
from glueball.nd.core import asarray
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.manipulation import joining
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray


@operator("_contrib_MultiBoxPrior _npx_multibox_prior")
def _prior(
    data: ndarray,
    sizes: Any = (1,),
    ratios: Any = (1,),
    clip: bool = False,
    steps: Any = (-1, -1),
    offsets: Any = (0.5, 0.5),
) -> ndarray:
    (height, width), sizes, ratios = data.shape[2:], listed(sizes), listed(ratios)
    size, ratio = numpy.array([*((each, ratios[0]) for each in sizes), *((sizes[0], each) for each in ratios[1:])]).T
    halves = numpy.stack([size * height / width * ratio**0.5, size / ratio**0.5], -1) / 2
    down, across = (
        (numpy.arange(count) + offset) * (step if step > 0 else 1 / count)
        for count, offset, step in zip((height, width), offsets, steps, strict=True)
    )
    centres = numpy.stack(numpy.meshgrid(across, down), -1)[:, :, None]
    corners = numpy.concatenate([centres - halves, centres + halves], -1).reshape(1, -1, 4)
    return asarray.array(corners.clip(0, 1) if clip else corners, data.dtype, data.device)


@operator("_contrib_MultiBoxDetection _npx_multibox_detection")
def _detection(
    cls_prob: ndarray,
    loc_pred: ndarray,
    anchor: ndarray,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> ndarray:
    """Rows of a class, a score and a box. The detections come first, and all other rows are -1."""
    if background_id != 0:
        raise ValueError(f"MultiBoxDetection: the background must be class 0, not {background_id}")
    corners = boxes.decoded(loc_pred.reshape(len(loc_pred), -1, 4), anchor, *variances, format="corner")  # type: ignore[misc]
    scores, classes = cls_prob[:, 1:].max(1), cls_prob[:, 1:].argmax(1).astype(cls_prob.dtype)
    columns = [classes[..., None], selecting.where(scores >= threshold, scores, -1)[..., None]]
    rows = joining.concatenate([*columns, elementwise.clip(corners, 0, 1) if clip else corners], -1).detach()
    limit = nms_threshold if 0 < nms_threshold <= 1 else 1
    return boxes.suppressed(rows, limit, -0.5, nms_topk or -1, id_index=0, force_suppress=force_suppress)
