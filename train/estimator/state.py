"""What an estimator shares with its handlers."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from glueball.train.estimator.events import Handlers

if TYPE_CHECKING:
    from glueball.train.estimator.loop import Estimator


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
    handlers: Handlers = dataclasses.field(default_factory=lambda: Handlers(None))
    resume_epoch: Callable[[], None] | None = None  # loads a checkpoint from the middle of an epoch


def state_of(estimator: "Estimator") -> FitState:
    return estimator.__glueball_state__
