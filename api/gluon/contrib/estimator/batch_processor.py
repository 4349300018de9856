"""What an estimator does with one batch."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.estimator.batch_processor import BatchProcessor as BatchProcessor

_export_all(globals())
