"""Matches the axes of a loss's weights with those of its terms."""

from glueball.backends.shapes import Shape, broadcasts_to, one_axis
from glueball.nd.core.views import expand_dims
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def aligned(weights: ndarray, pred: ndarray, joined: Shape, batch_axis: int) -> ndarray:
    """The weights with as many axes as the terms, which have the shape of `pred` but size 1 on the `joined` axes."""
    joined = tuple(one_axis("axis", axis, pred.ndim) for axis in joined)
    shape = tuple(1 if axis in joined else size for axis, size in enumerate(pred.shape))
    given, missing = weights.shape, pred.ndim - weights.ndim
    if missing == -1 and given[-1] == 1:
        readings = [weights.squeeze(-1)]
    elif missing <= 0 or weights.ndim == 0:
        readings = [with_rank(weights, pred.ndim)]
    elif weights.ndim == 1:
        batch_axis = one_axis("batch_axis", batch_axis, pred.ndim)
        readings = [expand_dims(weights, tuple(axis for axis in range(pred.ndim) if axis != batch_axis))]
    elif missing == len(joined):
        readings = [expand_dims(weights, joined)]
    else:
        readings = [expand_dims(weights, tuple(range(weights.ndim, pred.ndim))), with_rank(weights, pred.ndim)]
    fitting = [x for x in readings if broadcasts_to(x.shape, shape)]
    if not fitting or fitting[0].shape != fitting[-1].shape:
        problem = "fits both the first and the last axes of" if fitting else "does not fit"
        raise ValueError(
            f"sample_weight of shape {given} {problem} the losses' shape {shape}; pass a vector with a weight for "
            "each sample, or an array with all the axes, as weights[None, :] is for columns"
        )
    return fitting[-1]


@operation
def times_pos_weight(label: ndarray, pos_weight: ndarray) -> ndarray:
    if not broadcasts_to(pos_weight.shape, label.shape):
        raise ValueError(
            f"pos_weight of shape {pos_weight.shape} does not broadcast to the predictions' shape {label.shape}"
        )
    return label * pos_weight
