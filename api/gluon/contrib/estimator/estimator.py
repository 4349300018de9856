"""The training loop."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.estimator.loop import Estimator as Estimator

_export_all(globals())
