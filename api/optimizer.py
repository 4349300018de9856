"""Rules that update parameters from their gradients."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.optimizer.adam import (
    AdaBelief as AdaBelief,
    Adam as Adam,
    Adamax as Adamax,
    AdamW as AdamW,
    Nadam as Nadam,
)
from glueball.train.optimizer.adaptive import AdaDelta as AdaDelta, AdaGrad as AdaGrad, Ftrl as Ftrl, RMSProp as RMSProp
from glueball.train.optimizer.base import Optimizer as Optimizer, create as create, register as register
from glueball.train.optimizer.layerwise import LAMB as LAMB, LARS as LARS
from glueball.train.optimizer.sgd import NAG as NAG, SGD as SGD

_export_all(globals())
