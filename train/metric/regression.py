"""Metrics of quantities, which are worked out in float64."""

import math
from typing import Any, Self

import numpy

from glueball.nd.exports import export_own
from glueball.pyx.array import ndarray
from glueball.train.metric.base import METRICS, EvalMetric, Names, register
from glueball.train.metric.inputs import Host, aligned, on_host, outputs_in


class _Comparing(EvalMetric):
    __glueball_higher_is_better__ = False

    def __glueball_add__(self, label: Host, pred: ndarray) -> None:
        label, values = aligned(label, pred.shape, pred), on_host(pred)
        with numpy.errstate(invalid="ignore", over="ignore"):  # a model that has diverged scores NaN or infinity
            self.__glueball_compare__(*numpy.atleast_1d(label, values))

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        raise NotImplementedError


def _distances(label: Host, pred: Host) -> Host:
    distances: Host = numpy.abs(label - pred)
    return distances.reshape(len(pred), -1)


@register
class MAE(_Comparing):
    """The mean over samples of each one's mean absolute error."""

    def __init__(self, name: str = "mae", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        self.__glueball_count__(_distances(label, pred).mean(1))


@register
class MSE(_Comparing):
    """The mean over samples of each one's mean squared error."""

    def __init__(self, name: str = "mse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        self.__glueball_count__(numpy.square(_distances(label, pred)).mean(1))


@register
class RMSE(MSE):
    """The square root of `MSE`."""

    def __init__(self, name: str = "rmse", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def __glueball_value__(self) -> float:
        return math.sqrt(super().__glueball_value__())


@register
class MeanPairwiseDistance(_Comparing):
    """The mean over samples of the `p`-norm of each one's errors."""

    def __init__(self, name: str = "mpd", output_names: Names = None, label_names: Names = None, p: float = 2) -> None:
        if not p > 0:
            raise ValueError(f"MeanPairwiseDistance: p must be above 0, not {p}")
        super().__init__(name, output_names, label_names, p=p)
        self.p = p

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        self.__glueball_count__(numpy.linalg.norm(_distances(label, pred), self.p, axis=1))


@register
class MeanCosineSimilarity(_Comparing):
    """The mean cosine between vectors along the last axis. The product of their norms counts as at least `eps`."""

    __glueball_higher_is_better__ = True

    def __init__(
        self, name: str = "cos_sim", output_names: Names = None, label_names: Names = None, eps: float = 1e-8
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        norms = numpy.linalg.norm(label, axis=-1) * numpy.linalg.norm(pred, axis=-1)
        self.__glueball_count__((label * pred).sum(-1) / numpy.maximum(norms, self.eps))


class PearsonCorrelation(_Comparing):
    """The correlation of all predictions with their labels, or NaN if either are constant."""

    __glueball_higher_is_better__ = True

    def __init__(self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def reset(self) -> None:
        super().reset()
        self.__origin: Any = None
        self.__means: Host = numpy.zeros(2)
        self.__products: Host = numpy.zeros((2, 2))

    def __glueball_compare__(self, label: Host, pred: Host) -> None:
        pairs = numpy.stack([label.ravel(), pred.ravel()], 1)
        if self.__origin is None:  # from here, constant values are exactly 0
            self.__origin = pairs[0].copy()
        pairs -= self.__origin
        centred = pairs - pairs.mean(0)
        self.__take_in(len(pairs), pairs.mean(0), centred.T @ centred)

    def merge(self, other: Self) -> None:
        if other.num_inst:
            self.__origin = other.__origin if self.__origin is None else self.__origin
            self.__take_in(other.num_inst, other.__origin - self.__origin + other.__means, other.__products)

    def __take_in(self, count: int, means: Host, products: Host) -> None:
        """Merges centred sums (Chan, Golub and LeVeque), since raw ones cancel where values lie far from 0."""
        shift, share = means - self.__means, count / (self.num_inst + count)
        self.__products += products + numpy.outer(shift, shift) * self.num_inst * share
        self.__means += shift * share
        self.num_inst += count

    def __glueball_value__(self) -> float:
        (labels, both), (_, preds) = self.__products.tolist()
        return float(both / math.sqrt(labels) / math.sqrt(preds)) if labels and preds else math.nan


METRICS.add(PearsonCorrelation, "pearsonr")


@register
class Loss(EvalMetric):
    """The mean of the losses that are passed as predictions. Labels are ignored."""

    __glueball_higher_is_better__ = False

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for losses in outputs_in(preds):
            with numpy.errstate(invalid="ignore"):
                self.__glueball_count__(on_host(losses))


@register
class Torch(Loss):
    """`Loss` under another name."""

    def __init__(self, name: str = "torch", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)


export_own(globals())
