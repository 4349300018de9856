"""A ready-made training loop."""

from glueball.gluon.contrib.estimator import batch_processor, estimator, event_handler
from glueball.train.estimator.batches import BatchProcessor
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
from glueball.train.estimator.history import History
from glueball.train.estimator.loop import Estimator
from glueball.train.estimator.monitoring import EarlyStoppingHandler
from glueball.train.estimator.reporting import LoggingHandler

__all__ = [
    "BatchBegin",
    "BatchEnd",
    "BatchProcessor",
    "CheckpointHandler",
    "EarlyStoppingHandler",
    "EpochBegin",
    "EpochEnd",
    "Estimator",
    "EventHandler",
    "GradientUpdateHandler",
    "History",
    "LoggingHandler",
    "MetricHandler",
    "StoppingHandler",
    "TrainBegin",
    "TrainEnd",
    "ValidationHandler",
    "batch_processor",
    "estimator",
    "event_handler",
]
