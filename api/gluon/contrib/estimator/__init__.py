"""A ready-made training loop."""

from glueball.gluon.contrib.estimator import (
    batch_processor as batch_processor,
    estimator as estimator,
    event_handler as event_handler,
)
from glueball.nd.exports import export_all as _export_all
from glueball.train.estimator.batch_processor import BatchProcessor as BatchProcessor
from glueball.train.estimator.checkpoints import CheckpointHandler as CheckpointHandler
from glueball.train.estimator.events import (
    BatchBegin as BatchBegin,
    BatchEnd as BatchEnd,
    EpochBegin as EpochBegin,
    EpochEnd as EpochEnd,
    EventHandler as EventHandler,
    TrainBegin as TrainBegin,
    TrainEnd as TrainEnd,
)
from glueball.train.estimator.handlers import (
    GradientUpdateHandler as GradientUpdateHandler,
    MetricHandler as MetricHandler,
    StoppingHandler as StoppingHandler,
    ValidationHandler as ValidationHandler,
)
from glueball.train.estimator.history import History as History
from glueball.train.estimator.loop import Estimator as Estimator
from glueball.train.estimator.monitoring import EarlyStoppingHandler as EarlyStoppingHandler
from glueball.train.estimator.reporting import LoggingHandler as LoggingHandler

_export_all(globals())
