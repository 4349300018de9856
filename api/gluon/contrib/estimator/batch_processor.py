"""What an estimator does with one batch."""

from glueball.train.estimator.batches import BatchProcessor

__all__ = ["BatchProcessor"]
