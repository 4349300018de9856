"""MXNet's conventions for losses and metrics."""

import functools
from collections.abc import Callable
from typing import Any

from glueball.backends.shapes import Shape
from glueball.blocks.loss import base, classification, ctc, regression, similarity
from glueball.blocks.loss.domains import Domain
from glueball.nd.core.asarray import as_arrays
from glueball.nd.ops.manipulation.axes import with_rank
from glueball.pyx.array import ndarray
from glueball.train.metric import base as metric
from glueball.train.metric import confusion
from glueball.train.metric.inputs import Host

# MXNet keeps these with an underscore in front, which is where old subclasses read and write them.
_SETTINGS = ("weight", "batch_axis", "axis", "sparse_label", "from_logits", "from_sigmoid", "margin", "rho")
_WEIGHTED_BY_SAMPLE = (similarity.TripletLoss, similarity.CosineEmbeddingLoss)


class Loss(base.Loss):
    """The base of losses. They take labels and predictions of any value, and `sample_weight` broadcasts as usual."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _SETTINGS:
            vars(self).setdefault(f"_{name}", value)
        elif name.startswith("_") and name[1:] in _SETTINGS and name[1:] in vars(self):
            super().__setattr__(name[1:], value)

    def __glueball_checked__(self, x: ndarray, domain: Domain) -> ndarray:
        return x

    def __glueball_aligned__(self, weights: ndarray, pred: ndarray, joined: Shape) -> ndarray:
        if not isinstance(self, _WEIGHTED_BY_SAMPLE):
            weights = with_rank(as_arrays(weights, pred)[0], pred.ndim)
        return super().__glueball_aligned__(weights, pred, joined)


LOSSES: dict[str, Any] = {
    kind.__name__: type(kind.__name__, (kind, Loss), {"__module__": __name__, "__doc__": kind.__doc__})
    for module in (classification, ctc, regression, similarity)
    for kind in vars(module).values()
    if isinstance(kind, type) and kind.__module__ == module.__name__
}
globals().update(LOSSES)  # where pickle looks for them


class Fbeta(confusion.Fbeta):
    """The F-score. A macro average takes in every class, and a binary score is always that of class 1."""

    def __glueball_averaged__(self, counts: Host) -> Host:
        return super().__glueball_averaged__(counts) if self.average == "micro" else counts


class F1(confusion.F1, Fbeta):
    """`Fbeta` with precision and recall weighing the same."""


class CustomMetric(metric.CustomMetric):
    """The mean of `feval(label, pred)` over batches, whatever their sizes."""

    def __glueball_batch_weight__(self, label: ndarray) -> int:
        return 1


_METRICS: dict[type, type] = {confusion.Fbeta: Fbeta, confusion.F1: F1, metric.CustomMetric: CustomMetric}


def _converted(made: metric.EvalMetric) -> metric.EvalMetric:
    made.__class__ = _METRICS.get(type(made), type(made))
    for part in made.metrics if isinstance(made, metric.CompositeEvalMetric) else ():
        _converted(part)
    return made


def _making_mxnets(make: Callable[..., metric.EvalMetric]) -> Callable[..., metric.EvalMetric]:
    return functools.wraps(make)(lambda *args, **kwargs: _converted(make(*args, **kwargs)))


MEMBERS: dict[str, dict[str, Any]] = {
    "gluon.loss": {
        **LOSSES,
        "Loss": Loss,
        "SoftmaxCELoss": LOSSES["SoftmaxCrossEntropyLoss"],
        "SigmoidBCELoss": LOSSES["SigmoidBinaryCrossEntropyLoss"],
    },
    "gluon.metric": {
        **{kind.__name__: kind for kind in _METRICS.values()},
        "create": _making_mxnets(metric.create),
        "np": _making_mxnets(metric.np),
    },
}
