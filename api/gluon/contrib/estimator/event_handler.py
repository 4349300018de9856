"""Handlers that take part in a fit."""

from glueball.train.estimator.checkpoints import CheckpointHandler
from glueball.train.estimator.events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    EventHandler,
    TrainBegin,
    TrainEnd,
)
from glueball.train.estimator.handlers import GradientUpdateHandler, MetricHandler, StoppingHandler, ValidationHandler
from glueball.train.estimator.monitoring import EarlyStoppingHandler
from glueball.train.estimator.reporting import LoggingHandler

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "EventHandler",
    "GradientUpdateHandler",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
]
