"""Metrics, which are gathered batch by batch."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.metric.base import (
    CompositeEvalMetric as CompositeEvalMetric,
    CustomMetric as CustomMetric,
    EvalMetric as EvalMetric,
    create as create,
    np as np,
    register as register,
)
from glueball.train.metric.classification import (
    Accuracy as Accuracy,
    BinaryAccuracy as BinaryAccuracy,
    CrossEntropy as CrossEntropy,
    Perplexity as Perplexity,
    TopKAccuracy as TopKAccuracy,
)
from glueball.train.metric.confusion import F1 as F1, MCC as MCC, PCC as PCC, Fbeta as Fbeta
from glueball.train.metric.inputs import check_label_shapes as check_label_shapes
from glueball.train.metric.regression import *

_export_all(globals())
