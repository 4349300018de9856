"""What losses share."""

import itertools
import operator
from collections.abc import Callable, Sequence

from glueball.backends.dtypes import DType, computing, floating, is_float, promote
from glueball.backends.shapes import Shape, one_axis
from glueball.blocks.block import HybridBlock
from glueball.blocks.loss.domains import ANY, Domain
from glueball.blocks.loss.weights import aligned
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import as_arrays
from glueball.nd.ops.primitives.elementwise import isfinite, where
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

TINY = 1e-12  # what Gluon adds before it takes a logarithm


class Loss(Configured, HybridBlock):
    """The base of losses. `weight` scales the loss, which is averaged over every axis but `batch_axis`.

    A subclass finds both in attributes of those names.
    """

    weight: float | None
    batch_axis: int

    def __init__(self, weight: float | None, batch_axis: int) -> None:
        super().__init__()
        self.weight, self.batch_axis = weight, batch_axis

    def __glueball_checked__(self, x: ndarray, domain: Domain) -> ndarray:
        return domain.checked(x)

    def __glueball_aligned__(self, weights: ndarray, pred: ndarray, joined: Shape) -> ndarray:
        weights, pred = as_arrays(weights, pred)
        return aligned(weights, pred, joined, self.batch_axis)

    def __glueball_reduced__(self, terms: ndarray, batch_axis: int) -> ndarray:
        return terms.mean(other_axes(terms, batch_axis))


class PointwiseLoss(Loss):
    """A loss that compares each prediction with one label."""

    def forward(self, pred: ndarray, label: ndarray, sample_weight: ndarray | None = None) -> ndarray:
        dtype, pred, label = alike(pred, label)
        operands = [(pred, ANY), (label, self.__glueball_labels__())]
        return per_sample(self, weighted_terms(self, self.__glueball_terms__, operands, sample_weight), dtype)

    def __glueball_labels__(self) -> Domain:
        return ANY

    def __glueball_terms__(self, pred: ndarray, label: ndarray) -> ndarray:
        raise NotImplementedError


def weighted_terms(
    loss: Loss,
    formula: Callable[..., ndarray],
    operands: Sequence[tuple[ndarray, Domain]],
    weights: ndarray | None,
    joined: Shape = (),
) -> ndarray:
    """The formula of the checked operands, times the weights. It leaves the `joined` axes with size 1.

    A term of weight 0 that would be refused or not finite gets harmless operands, since 0 times NaN would reach the
    gradients too. Other such terms stay, because they are the gradient of their weight.
    """
    if weights is not None:
        weights = loss.__glueball_aligned__(weights, operands[0][0], joined)
        is_unfit = ~isfinite(formula(*(x.detach() for x, _ in operands)))
        for x, domain in operands:
            is_outside = domain.is_unfit(x.detach())
            is_unfit = is_unfit | (is_outside.any(joined, keepdims=True) if joined else is_outside)
        is_spared = is_unfit & (weights == 0)
        operands = [(where(is_spared, domain.example, x), domain) for x, domain in operands]
    terms = formula(*(loss.__glueball_checked__(x, domain) for x, domain in operands))
    return terms if weights is None else terms * weights


def per_sample(loss: Loss, terms: ndarray, dtype: DType, batch_axis: int | None = None) -> ndarray:
    """The result, in 16 bits again where `alike` has widened that."""
    if loss.weight is not None:
        if isinstance(loss.weight, str | list | tuple) or getattr(loss.weight, "size", 1) != 1:
            raise TypeError(
                f"weight must be one number, not {loss.weight!r}; to weight classes, pass weights[label] as the "
                "sample_weight of each call"
            )
        terms = terms if loss.weight == 1 else terms * loss.weight
    losses = loss.__glueball_reduced__(terms, loss.batch_axis if batch_axis is None else batch_axis)
    return losses if computing(dtype) == dtype else losses.astype(dtype, copy=False)


def other_axes(x: ndarray, batch_axis: int) -> Shape:
    batch_axis = one_axis("batch_axis", batch_axis, x.ndim)
    return tuple([axis for axis in range(x.ndim) if axis != batch_axis])


def real_pair(pred: ndarray, label: ndarray) -> tuple[ndarray, ndarray]:
    """Predictions become floating point, since arithmetic on two integer arrays would wrap around."""
    pred, label = as_arrays(pred, label)
    if not is_float(pred.dtype):
        pred = pred.astype(_real_dtype(pred, label))
    return pred, label


def _real_dtype(*arrays: ndarray) -> DType:
    dtype = floating(promote([x.dtype for x in arrays]))
    if not is_float(dtype):
        raise TypeError(f"a loss takes real numbers, not {dtype}; compare the real and imaginary parts")
    return dtype


def loss_dtype(dtype: DType, label: ndarray) -> DType:
    """A loss has 16 bits only if its labels do, as they do not in mixed precision."""
    return dtype if label.dtype == dtype else computing(dtype)


def alike(pred: ndarray, label: ndarray) -> tuple[DType, ndarray, ndarray]:
    """The result's dtype, and both in the predictions' shape and at least float32: float16 would lose `TINY`."""
    pred, label = as_arrays(pred, label)
    dtype = _real_dtype(pred, label)
    return (
        loss_dtype(dtype, label),
        pred.astype(computing(dtype), copy=False),
        shaped_like(pred, label).astype(computing(dtype), copy=False),
    )


@operation
def shaped_like(pred: ndarray, label: ndarray) -> ndarray:
    """Either may have neighbouring axes of the other merged. Any other reshaping would pair the wrong elements."""
    if label.size != pred.size:
        raise ValueError(f"predictions of shape {pred.shape} need as many labels, but those have shape {label.shape}")
    rank = min(label.ndim, pred.ndim)  # so that the usual cases leave a trace no condition on sizes of 1
    if rank > 1 and label.shape[:rank] != pred.shape[:rank] and pred.size:
        ours, theirs = ([1, *itertools.accumulate(x.shape, operator.mul)] for x in (pred, label))
        if not (all(count in theirs for count in ours) or all(count in ours for count in theirs)):
            raise ValueError(
                f"labels of shape {label.shape} have other axes than the predictions, {pred.shape}, or have them in "
                "another order; transpose or reshape them"
            )
    return label.reshape(pred.shape)
