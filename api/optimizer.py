"""Rules that update parameters from their gradients."""

from glueball.train.optimizer.adam import AdaBelief, Adam, Adamax, AdamW, Nadam
from glueball.train.optimizer.base import Optimizer, create, register
from glueball.train.optimizer.layerwise import LAMB, LARS
from glueball.train.optimizer.rules import NAG, SGD, AdaDelta, AdaGrad, Ftrl, RMSProp

__all__ = [
    "LAMB",
    "LARS",
    "NAG",
    "SGD",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "create",
    "register",
]
