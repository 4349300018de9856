"""Output layers, which predict forwards and ignore the gradient from above: theirs is that of a loss."""

import math
from collections.abc import Callable

from glueball.compat.operators.table import operator
from glueball.nd.autograd.function import Function
from glueball.nd.core import views
from glueball.nd.core.modes import is_recording
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.nn import activations, softmax
from glueball.nd.ops.npx import batches, indexing
from glueball.nd.ops.primitives import elementwise, filling
from glueball.pyx.array import ndarray

# Their second input is a label, which only training needs.
LABELLED = ("SoftmaxOutput", "Softmax", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput")


class _WithGradient(Function):
    def forward(self, data: ndarray, result: ndarray, gradient: ndarray) -> ndarray:
        self.save_for_backward(gradient)
        return result

    def backward(self, cotangent: ndarray) -> tuple[ndarray, None, None]:
        return self.saved_tensors[0], None, None


def _with_gradient(data: ndarray, result: ndarray, gradient: ndarray) -> ndarray:
    linked: ndarray = _WithGradient()(data, result.detach(), gradient.detach())
    return linked


@operator("SoftmaxActivation")
def _softmax_activation(data: ndarray, mode: str = "instance") -> ndarray:
    if mode not in ("instance", "channel"):
        raise ValueError(f"SoftmaxActivation: mode must be 'instance' or 'channel', not {mode!r}")
    return softmax.softmax(data, axis=1 if mode == "channel" else -1)


def _divisor(name: str, normalization: str, batch: int, valid: Callable[[], ndarray]) -> ndarray | int:
    if normalization not in ("null", "batch", "valid"):
        raise ValueError(f"{name}: normalization must be 'null', 'batch' or 'valid', not {normalization!r}")
    if normalization == "valid":
        return elementwise.maximum(valid().sum(), 1)
    return batch if normalization == "batch" else 1


@operator("SoftmaxOutput Softmax")
def _softmax_output(
    data: ndarray,
    label: ndarray | None = None,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: str = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> ndarray:
    """Without a label it is an ordinary softmax."""
    logits = data if multi_output or preserve_shape else batches.batch_flatten(data)
    axis = 1 if multi_output else logits.ndim - 1
    probs = softmax.softmax(logits, axis=axis)
    if label is None or not is_recording():
        return probs.reshape(data.shape)
    if out_grad:
        raise NotImplementedError("SoftmaxOutput: out_grad is not supported; use gluon.loss.SoftmaxCrossEntropyLoss")
    if label.shape == data.shape:
        gradient = (probs - label.reshape(probs.shape)) * grad_scale
    else:
        classes, labels = logits.shape[axis], label.reshape(logits.shape[:axis] + logits.shape[axis + 1 :])
        off_value = smooth_alpha / max(classes - 1, 1)
        targets = indexing.one_hot_or_off(labels, classes, 1 - smooth_alpha, off_value, data.dtype)
        counted = selecting.where((labels == ignore_label) & bool(use_ignore), 0, filling.ones_like(labels, data.dtype))
        places = math.prod(labels.shape[1:]) if multi_output and normalization != "valid" else 1
        divisor = _divisor("SoftmaxOutput", normalization, len(data) if multi_output else labels.size, lambda: counted)
        errors = (probs - views.moveaxis(targets, -1, axis)) * views.expand_dims(counted, axis)
        gradient = errors * (grad_scale / places) / divisor
    return _with_gradient(data, probs.reshape(data.shape), gradient.reshape(data.shape))


def _register_regression(
    name: str, predict: Callable[[ndarray], ndarray], derivative: Callable[[ndarray], ndarray]
) -> None:
    @operator(name)
    def regression(data: ndarray, label: ndarray | None = None, grad_scale: float = 1) -> ndarray:
        result = predict(data)
        if label is None or not is_recording():
            return result
        gradient = derivative(result - label.reshape(data.shape)) * (grad_scale / math.prod(data.shape[1:]))
        return _with_gradient(data, result, gradient)


_register_regression("LinearRegressionOutput", lambda x: x, lambda error: error)
_register_regression("LogisticRegressionOutput", activations.sigmoid, lambda error: error)
_register_regression("MAERegressionOutput", lambda x: x, elementwise.sign)


@operator("MakeLoss")
def _make_loss(data: ndarray, grad_scale: float = 1, valid_thresh: float = 0, normalization: str = "null") -> ndarray:
    divisor = _divisor(
        "MakeLoss", normalization, math.prod(data.shape[:-1]), lambda: (data > valid_thresh).astype(data.dtype)
    )
    return _with_gradient(data, data, filling.full_like(data, grad_scale) / divisor)


operator("make_loss")(lambda data: _make_loss(data))
