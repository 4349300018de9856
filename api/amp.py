"""Loss scaling for training in float16."""

from glueball.train.amp import LossScaler, init_trainer, scale_loss, unscale

__all__ = ["LossScaler", "init_trainer", "scale_loss", "unscale"]
