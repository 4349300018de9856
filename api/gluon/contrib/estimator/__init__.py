"""A ready-made training loop."""

from glueball.gluon.contrib.estimator import (
    batch_processor as batch_processor,
    estimator as estimator,
    event_handler as event_handler,
)
from glueball.gluon.contrib.estimator.event_handler import *
from glueball.nd.exports import export_all as _export_all
from glueball.train.estimator.batch_processor import BatchProcessor as BatchProcessor
from glueball.train.estimator.history import History as History
from glueball.train.estimator.loop import Estimator as Estimator

_export_all(globals())
