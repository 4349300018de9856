"""Metrics, which are gathered batch by batch."""

from glueball.train.metric.base import CompositeEvalMetric, CustomMetric, EvalMetric, create, np, register
from glueball.train.metric.classification import Accuracy, BinaryAccuracy, CrossEntropy, Perplexity, TopKAccuracy
from glueball.train.metric.confusion import F1, MCC, PCC, Fbeta
from glueball.train.metric.inputs import check_label_shapes
from glueball.train.metric.regression import (
    MAE,
    MSE,
    RMSE,
    Loss,
    MeanCosineSimilarity,
    MeanPairwiseDistance,
    PearsonCorrelation,
    Torch,
)

__all__ = [
    "F1",
    "MAE",
    "MCC",
    "MSE",
    "PCC",
    "RMSE",
    "Accuracy",
    "BinaryAccuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Fbeta",
    "Loss",
    "MeanCosineSimilarity",
    "MeanPairwiseDistance",
    "PearsonCorrelation",
    "Perplexity",
    "TopKAccuracy",
    "Torch",
    "check_label_shapes",
    "create",
    "np",
    "register",
]
