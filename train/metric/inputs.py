"""Checks and converts what metrics are given. Scores are reduced on their device, and the rest is done on the host."""

from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import for_numpy, is_float
from glueball.nd.core.asarray import asarray
from glueball.nd.ops.primitives.elementwise import isnan, where
from glueball.pyx.array import ndarray

Host: TypeAlias = NDArray[Any]

NO_ANSWER = -1  # the class that NaN scores predict, which no label has


def outputs_in(given: Any) -> list[ndarray]:
    """A list of arrays stands for several outputs, and a list of numbers for one."""
    is_several = isinstance(given, list | tuple) and all(isinstance(x, ndarray | numpy.ndarray) for x in given)
    return [x if isinstance(x, ndarray) else asarray(numpy.asarray(x)) for x in (given if is_several else [given])]


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Both, if they have equal lengths or with `shape` equal shapes. `wrap` puts a lone array in a list."""
    sizes = [x.shape if shape else len(x) for x in (labels, preds)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"labels and predictions differ in {'shape' if shape else 'length'}: {sizes[0]} and {sizes[1]}"
        )
    labels, preds = ([x] if wrap and isinstance(x, ndarray | numpy.ndarray) else x for x in (labels, preds))
    return labels, preds


def on_host(x: ndarray) -> Host:
    if x.dtype.kind == "c":
        raise TypeError(f"a metric takes real numbers, not {x.dtype}")
    return x.asnumpy().astype(numpy.float64)


def aligned(label: Host, shape: tuple[int, ...], pred: ndarray, hint: str = "") -> Host:
    """Labels in the shape that the predictions need. Either may be flat or have extra axes of size 1."""
    sizes = [[n for n in each if n != 1] for each in (label.shape, shape)]
    if label.size != numpy.prod(shape) or (sizes[0] != sizes[1] and min(map(len, sizes)) > 1):
        raise ValueError(f"predictions of shape {pred.shape} need labels of shape {shape}, not {label.shape}{hint}")
    return label.reshape(shape)


def as_classes(label: Host, count: int | None = None) -> Host:
    is_bad = ~numpy.isfinite(label) | (label != numpy.floor(label))
    if count is not None:
        is_bad |= (label < 0) | (label >= count)
    if is_bad.any():
        wanted = "a whole number" if count is None else f"a class from 0 to {count - 1}"
        raise IndexError(f"label {label[is_bad][0]:g} is not {wanted}")
    return label.astype(numpy.int64)


def classes_last(label: Host, pred: ndarray, axis: int) -> tuple[Host, ndarray]:
    """One label for each row of scores."""
    if not -pred.ndim <= axis < pred.ndim:
        raise ValueError(f"predictions of shape {pred.shape} have no axis {axis} for the classes")
    scores = pred.transpose(*(other for other in range(pred.ndim) if other != axis % pred.ndim), axis)
    hint = f"; labels are class numbers, and the classes are taken to lie along axis {axis}"
    return aligned(label, scores.shape[:-1], pred, hint), scores


def best_classes(scores: ndarray) -> Host:
    """The position of the highest score along the last axis."""
    return where(isnan(scores.max(-1)), NO_ANSWER, scores.argmax(-1)).asnumpy()


def require_probabilities(scores: Host, remedy: str) -> None:
    if (is_bad := (scores < 0) | (scores > 1.001)).any():
        raise ValueError(f"{scores[is_bad][0]:g} is no probability; {remedy}")


def chosen_classes(label: Host, pred: ndarray, axis: int) -> tuple[Host, Host]:
    """The true and the predicted classes, flat. Predictions are scores or, if there is one for each label, classes."""
    if pred.size != label.size:
        label, scores = classes_last(label, pred, axis)
        return as_classes(label, scores.shape[-1]).ravel(), best_classes(scores).ravel()
    chosen = on_host(pred)
    if (is_bad := ~numpy.isfinite(chosen) | (chosen != numpy.floor(chosen))).any():
        raise ValueError(
            f"with one prediction for each label, they must be class numbers, but one is {chosen[is_bad][0]:g}; "
            "take the argmax of one-hot labels, or use BinaryAccuracy, F1 or MCC for one score a sample"
        )
    return as_classes(aligned(label, pred.shape, pred)).ravel(), chosen.astype(numpy.int64).ravel()


def yes_or_no(label: Host, pred: ndarray, threshold: Any) -> tuple[Host, Host]:
    """The true and the predicted answers as the classes 0 and 1, in the predictions' shape."""
    scores, limits = for_numpy(pred.asnumpy()), numpy.asarray(threshold)
    if limits.ndim and limits.shape != scores.shape[-1:]:
        raise ValueError(f"thresholds of shape {limits.shape} do not fit predictions of shape {scores.shape}")
    if not limits.ndim and limits == 0.5:
        require_probabilities(scores, "for logits, pass threshold=0")
    # A score of 0.3 is not above a threshold of 0.3, however its dtype rounds that.
    limits = limits.astype(pred.dtype).astype(scores.dtype) if is_float(scores.dtype) else limits
    return as_classes(aligned(label, pred.shape, pred), 2), numpy.where(numpy.isnan(scores), NO_ANSWER, scores > limits)
