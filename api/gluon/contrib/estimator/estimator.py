"""The training loop."""

from glueball.train.estimator.loop import Estimator

__all__ = ["Estimator"]
