"""MXNet's private attributes that old code uses. Glueball's classes have them only while the alias is installed."""

import operator
from collections.abc import Callable
from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.layers.activations import LeakyReLU
from glueball.blocks.layers.basic import Activation, Dense, Dropout
from glueball.blocks.layers.normalization import BatchNorm
from glueball.blocks.parameter import Parameter
from glueball.blocks.rnn.modifier_cells import DropoutCell
from glueball.train.data.loader import DataLoader
from glueball.train.trainer import Trainer


def _setting(name: str) -> property:
    return property(operator.attrgetter(name), lambda owner, value: setattr(owner, name, value))


class _Reading:
    """Unlike a property, it gives way to a subclass's own attribute of the same name."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self.read = read

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else self.read(owner)


ATTRIBUTES: dict[type, dict[str, Any]] = {
    Activation: {"_act_type": _setting("activation")},
    BatchNorm: {f"_{name}": _setting(name) for name in ("use_global_stats", "momentum", "epsilon")},
    Block: {
        "_children": _Reading(lambda block: block.__glueball_children__),
        "_reg_params": _Reading(lambda block: block.__glueball_parameters__),
    },
    DataLoader: {
        "_dataset": _setting("__glueball_dataset__"),
        "_batch_sampler": _setting("__glueball_batch_sampler__"),
    },
    Dense: {"_units": _Reading(lambda layer: layer.weight.__glueball_shape__[0])},
    Dropout: {"_rate": _setting("rate"), "_axes": _setting("axes")},
    DropoutCell: {"_rate": _setting("rate"), "_axes": _setting("axes")},
    LeakyReLU: {"_alpha": _setting("alpha")},
    Parameter: {"_grad_req": _setting("grad_req"), "_differentiable": _setting("__glueball_differentiable__")},
    Trainer: {
        "_optimizer": _Reading(lambda trainer: trainer.optimizer),
        "_params": _Reading(lambda trainer: list(trainer.__glueball_state__.by_index.values())),
    },
}
