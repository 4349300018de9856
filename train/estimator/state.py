"""What an estimator shares with its handlers."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, Protocol

from glueball.backends.device import Device
from glueball.blocks.block import Block
from glueball.train.estimator.events import Handlers
from glueball.train.estimator.history import History
from glueball.train.metric.base import EvalMetric
from glueball.train.trainer import Trainer


@dataclasses.dataclass
class FitState:
    epochs_done: int = 0
    batches_done: int = 0
    evaluations: int = 0
    is_fitting: bool = False
    is_evaluating: bool = False
    validates: bool = False
    classes: list[str] | None = None  # those of the latest training data, if it names them
    # These three are set only during a fit.
    train_data: Any = None
    handlers: Handlers = dataclasses.field(default_factory=Handlers)
    resume_epoch: Callable[[], None] | None = None  # loads a checkpoint from the middle of an epoch


class EstimatorLike(Protocol):
    """What Glueball's own handlers use of an `Estimator`."""

    net: Block
    val_net: Block
    loss: Callable[..., Any]
    val_loss: Callable[..., Any]
    trainer: Trainer
    device: list[Device]
    batch_axis: int
    history: History
    logger: logging.Logger
    __glueball_state__: FitState

    @property
    def train_metrics(self) -> list[EvalMetric]: ...

    @property
    def val_metrics(self) -> list[EvalMetric]: ...


def state_of(estimator: EstimatorLike) -> FitState:
    return estimator.__glueball_state__
