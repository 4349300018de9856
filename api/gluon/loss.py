"""Losses. Each gives one value for each sample."""

from glueball.blocks.loss.base import Loss as Loss
from glueball.blocks.loss.classification import (
    HingeLoss as HingeLoss,
    KLDivLoss as KLDivLoss,
    LogisticLoss as LogisticLoss,
    SigmoidBinaryCrossEntropyLoss as SigmoidBinaryCrossEntropyLoss,
    SoftmaxCrossEntropyLoss as SoftmaxCrossEntropyLoss,
    SquaredHingeLoss as SquaredHingeLoss,
)
from glueball.blocks.loss.ctc import CTCLoss as CTCLoss
from glueball.blocks.loss.regression import (
    HuberLoss as HuberLoss,
    L1Loss as L1Loss,
    L2Loss as L2Loss,
    PoissonNLLLoss as PoissonNLLLoss,
)
from glueball.blocks.loss.similarity import (
    CosineEmbeddingLoss as CosineEmbeddingLoss,
    SDMLLoss as SDMLLoss,
    TripletLoss as TripletLoss,
)
from glueball.nd.exports import export_all as _export_all

SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss

_export_all(globals())
