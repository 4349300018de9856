"""MXNet's conventions for optimizers and layers."""

import copy
from typing import Any

from glueball.blocks.rnn import layers
from glueball.nd.ops.nn.batch_norm import batch_norm_fixing_gamma
from glueball.train import amp, clipping, trainer
from glueball.train.optimizer import adam, adaptive, base


class AdamW(adam.AdamW):
    """The rate of the decay includes the correction of the moments' bias, and `epsilon` is added before that."""

    __glueball_gluon_rule__ = True


class RMSProp(adaptive.RMSProp):
    """Only the `centered` rule uses `momentum`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not self.centered:
            self.momentum = 0.0


_VARIANTS: dict[type, type[base.Optimizer]] = {adam.AdamW: AdamW, adaptive.RMSProp: RMSProp}


def create(name: str | base.Optimizer, **kwargs: Any) -> base.Optimizer:
    """The optimizer with this name and these settings."""
    made = base.create(name, **kwargs)  # which is the program's own class if it has registered one under the name
    variant = _VARIANTS.get(type(made)) if isinstance(name, str) else None
    return made if variant is None else variant(**kwargs)


class Trainer(trainer.Trainer):
    """A name means one of MXNet's optimizers."""

    def __init__(self, params: Any, optimizer: Any, optimizer_params: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(params, create(optimizer, **(optimizer_params or {})), None, *args, **kwargs)


def clip_global_norm(arrays: Any, max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the gradients in place to a joint norm of at most `max_norm`, which may include a loss scale."""
    return clipping.clipped(arrays, max_norm, check_isfinite, allows_loss_scale=True)


class RNN(layers.RNN):
    """With one layer, `dropout` is accepted and does nothing."""

    __glueball_allows_idle_dropout__ = True


class LSTM(layers.LSTM):
    """With one layer, `dropout` is accepted and does nothing."""

    __glueball_allows_idle_dropout__ = True


class GRU(layers.GRU):
    """With one layer, `dropout` is accepted and does nothing."""

    __glueball_allows_idle_dropout__ = True


def convert_hybrid_block(
    block: Any,
    *args: Any,
    data_example: Any = None,
    target_dtype: Any = "float16",
    device: Any = None,
    ctx: Any = None,
    cast_params_offline: bool = False,
    cast_optional_params: bool = False,
    **choices: Any,
) -> Any:
    """A converted copy. MXNet 2 takes an example before the dtype, which is not needed."""
    has_example = args and (hasattr(args[0], "asnumpy") or isinstance(args[0], list | tuple))
    dtype, *rest = args[bool(has_example) :] or [target_dtype]
    if any(rest) or any(choices.values()):
        raise NotImplementedError(
            "amp.convert_hybrid_block: operators cannot be chosen; convert a part of the block to 'float32' with "
            "glueball.amp.convert_hybrid_block"
        )
    converted = amp.convert_hybrid_block(copy.deepcopy(block), dtype)
    if device or ctx:
        converted.reset_device(device or ctx)
    return converted


MEMBERS: dict[str, dict[str, Any]] = {
    "amp": {"convert_hybrid_block": convert_hybrid_block},
    "optimizer": {"AdamW": AdamW, "RMSProp": RMSProp, "create": create},
    "gluon": {"Trainer": Trainer},
    "gluon.rnn": {"RNN": RNN, "LSTM": LSTM, "GRU": GRU},
    "gluon.utils": {"clip_global_norm": clip_global_norm},
    "numpy_extension": {"batch_norm": batch_norm_fixing_gamma},
}
