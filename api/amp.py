"""Mixed precision, and loss scaling for training in float16."""

from glueball.nd.exports import export_all as _export_all
from glueball.train.amp import (
    convert_hybrid_block as convert_hybrid_block,
    init_trainer as init_trainer,
    scale_loss as scale_loss,
    unscale as unscale,
)
from glueball.train.loss_scaling import LossScaler as LossScaler

_export_all(globals())
