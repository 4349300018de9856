"""Learning rates that change with the number of updates."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.optimizer.schedules import (
    CosineScheduler as CosineScheduler,
    FactorScheduler as FactorScheduler,
    LRScheduler as LRScheduler,
    MultiFactorScheduler as MultiFactorScheduler,
    PolyScheduler as PolyScheduler,
)

_export_all(globals())
