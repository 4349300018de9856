"""The functions of `mx.amp`, which convert a block to mixed precision and connect a trainer to loss scaling."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT32, as_dtype, computing, is_16_bit_float
from glueball.blocks.block import Block
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.tape import leaf_of
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope
from glueball.train.loss_scaling import GradientVersion, LossScaler, ScaledGradients, stored_values
from glueball.train.trainer import Trainer, live_trainers

AnyBlock = TypeVar("AnyBlock", bound=Block)

_with_scalers: weakref.WeakSet[Trainer] = weakref.WeakSet()


def convert_hybrid_block(block: AnyBlock, target_dtype: DTypeLike = "float16") -> AnyBlock:
    """Have the block and all within it compute matmuls, convolutions and attention in 'bfloat16' or 'float16'.

    It returns the same block. Parameters and their gradients stay float32, and results are mostly 16-bit. float16 also
    needs `init_trainer` and `scale_loss`. 'float32' undoes the conversion, of the whole or of a part.
    """
    if not isinstance(block, Block):
        raise TypeError(f"amp.convert_hybrid_block: expected a block, not a {type(block).__name__}")
    if isinstance(target_dtype, ndarray | list | tuple):
        raise TypeError("amp.convert_hybrid_block: it needs no example of the data; pass only the block and the dtype")
    dtype = None if target_dtype is None else as_dtype(target_dtype)
    if dtype is None or (dtype != FLOAT32 and not is_16_bit_float(dtype)):
        raise ValueError(f"amp.convert_hybrid_block: the dtype must be bfloat16, float16 or float32, not {dtype}")
    for _, member in block.__glueball_walk__():
        member.__glueball_autocast__ = dtype
    return block


def _gradients_beyond(trainer: Trainer, other: Trainer) -> list[GradientVersion]:
    """Those of the other trainer's parameters that this one does not train."""
    own, found = set(trainer.__glueball_state__.by_index.values()), []
    for _, parameter, name in other.__glueball_state__.parameters:
        if parameter not in own and parameter.grad_req != "null":
            for copy in parameter.__glueball_copies__:
                values = stored_values(gradient := leaf_of(copy).gradient)
                found.append(GradientVersion(name, gradient, values, values._storage.version))
    return found


@contextlib.contextmanager
def _noting_other_trainers(trainer: Trainer, factor: float) -> Iterator[None]:
    """A scaled loss may pass through their parameters, as in a GAN, if they compute those gradients again."""
    before = {other: _gradients_beyond(trainer, other) for other in list(live_trainers) if other is not trainer}
    yield
    for other, earlier in before.items():
        if reached := {x.name for x in earlier if not x.is_current()}:
            scaled = [x for x in _gradients_beyond(trainer, other) if x.name in reached]
            other.__glueball_state__.scaled_by_another = factor, scaled


def refuse_scaled(caller: str, arrays: Iterable[ndarray]) -> None:
    if not _with_scalers:
        return
    storages = {x._storage for x in arrays}
    for trainer in list(_with_scalers):
        factor = trainer.__glueball_state__.gradient_scale
        if factor != 1 and any(stored_values(x)._storage in storages for x in trainer.__glueball_new_gradients__()):
            raise RuntimeError(
                f"{caller}: the gradients still carry the loss scale of {factor:g}; call amp.unscale(trainer) first"
            )


def _require_trainer(caller: str, trainer: object) -> None:
    if not isinstance(trainer, Trainer):
        raise TypeError(f"amp.{caller}: expected a gluon.Trainer, not a {type(trainer).__name__}")


def _scaled_gradients(caller: str, trainer: Trainer) -> ScaledGradients:
    stop_tracing(f"it calls amp.{caller}")
    _require_trainer(caller, trainer)
    if trainer.__glueball_state__.scaled is None:
        raise RuntimeError(f"amp.{caller}: the trainer has no loss scaler; call amp.init_trainer(trainer) first")
    return trainer.__glueball_state__.scaled


def init_trainer(optimizer_or_trainer: Trainer, *, scaler: LossScaler | None = None) -> None:
    """Have this Trainer undo the scaling of `scale_loss`, and skip each step whose gradients have overflowed.

    A skipped step also takes back what its forward passes wrote into parameters, such as BatchNorm's statistics.
    `scaler` defaults to a new `LossScaler()`.
    """
    _require_trainer("init_trainer", optimizer_or_trainer)
    if not isinstance(scaler, LossScaler | None):
        raise TypeError(f"amp.init_trainer: scaler must be a LossScaler, not {scaler!r}")
    optimizer_or_trainer.__glueball_state__.start_scaling(scaler or LossScaler())
    _with_scalers.add(optimizer_or_trainer)


@contextlib.contextmanager
def scale_loss(loss: ndarray | Sequence[ndarray], optimizer_or_trainer: Trainer) -> Iterator[Any]:
    """A `with` block that gives the loss, or a list of losses, times the trainer's loss scale, to call backward on.

    Everything that those losses reach gets scaled gradients, which another trainer's step refuses.
    """
    scaled = _scaled_gradients("scale_loss", optimizer_or_trainer)
    losses: list[Any] = list(loss) if isinstance(loss, list | tuple) else [loss]
    if not all(isinstance(x, ndarray) for x in losses):
        raise TypeError(f"amp.scale_loss: the loss must be an array or a list of arrays, not {loss!r}")
    factor = scaled.factor_for_loss(optimizer_or_trainer.__glueball_new_gradients__)
    with Scope(True, None):
        results = [x.astype(computing(x.dtype), copy=False) * factor for x in losses]
    with _noting_other_trainers(optimizer_or_trainer, factor):
        yield results if isinstance(loss, list | tuple) else results[0]


def unscale(optimizer_or_trainer: Trainer) -> None:
    """Sum the gradients over devices and divide them by the loss scale in place, so that they can be read or clipped.

    The step does not divide them again. It and `clip_global_norm` use the float32 quotient of a 16-bit gradient,
    unless you write to that gradient yourself.
    """
    scaled = _scaled_gradients("unscale", optimizer_or_trainer)
    optimizer_or_trainer.allreduce_grads()
    scaled.divide(optimizer_or_trainer.__glueball_new_gradients__())
