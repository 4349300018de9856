"""Recording computations, and their gradients."""

from glueball.blocks.composite import checkpoint
from glueball.nd.autograd.anomaly import detect_anomaly
from glueball.nd.autograd.function import Function
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.autograd.variables import backward, grad, grad_fn, mark_variables
from glueball.nd.core.modes import (
    is_recording,
    is_training,
    pause,
    predict_mode,
    record,
    set_recording,
    set_training,
    train_mode,
)

__all__ = [
    "Function",
    "RowSparse",
    "backward",
    "checkpoint",
    "detect_anomaly",
    "grad",
    "grad_fn",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]
