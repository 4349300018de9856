"""What an estimator does with one batch."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.estimator.batches import BatchProcessor as BatchProcessor

_export_all(globals())
