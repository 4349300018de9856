"""The moments of a fit at which handlers are called. `estimator` is `Any`, so that overrides may name its class."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias


class EventHandler:
    """The base of handlers. They are called by rising `priority`, and within one in the order given."""

    priority: float = 0

    def get_state(self) -> Any:
        """What a checkpoint must keep for this handler: arrays, numbers and strings in tuples, lists and dicts."""

    def set_state(self, state: Any) -> None:
        """Given what `get_state` returned, unless that was None, when a fit resumes."""


class TrainBegin(EventHandler):
    """A handler of the start of `fit`."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before the first epoch."""


class TrainEnd(EventHandler):
    """A handler of the end of `fit`."""

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after the last epoch, unless there was an error."""


class EpochBegin(EventHandler):
    """A handler of the start of each pass over the data."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before the first batch."""


class EpochEnd(EventHandler):
    """A handler of the end of each pass over the data."""

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after the last batch. Return True to end the fit."""


class BatchBegin(EventHandler):
    """A handler of the start of each batch."""

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with the keyword `batch`."""


class BatchEnd(EventHandler):
    """A handler of the end of each batch."""

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called with `batch`, and lists `pred`, `label` and `loss` with an array a device. True ends the fit."""


GivenHandlers: TypeAlias = EventHandler | Iterable[EventHandler] | None

_KINDS = {
    "train_begin": TrainBegin,
    "train_end": TrainEnd,
    "epoch_begin": EpochBegin,
    "epoch_end": EpochEnd,
    "batch_begin": BatchBegin,
    "batch_end": BatchEnd,
}


class Handlers:
    def __init__(self, given: GivenHandlers = None) -> None:
        if not isinstance(given, Iterable):
            given = [] if given is None else [given]
        self._all: list[Any] = list(given)
        for handler in self._all:
            if not isinstance(handler, tuple(_KINDS.values())):
                raise TypeError(f"an event handler must be an instance of a class such as EpochEnd, not {handler!r}")
            for event, kind in _KINDS.items():
                if hasattr(handler, event) and not isinstance(handler, kind):
                    raise TypeError(f"{type(handler).__name__}.{event} is called only if it inherits {kind.__name__}")
        self._all.sort(key=lambda handler: handler.priority)
        self.afterwards: list[Callable[[], None]] = []  # called once all handlers have had the present event

    def of_kind(self, kind: type) -> list[Any]:
        return [handler for handler in self._all if isinstance(handler, kind)]

    def add(self, handler: EventHandler) -> None:
        self._all = sorted([*self._all, handler], key=lambda each: each.priority)

    def add_default(self, handler: EventHandler) -> None:
        if not self.of_kind(type(handler)):
            self.add(handler)

    def fire(self, event: str, estimator: Any, **details: Any) -> bool:
        """Calls every handler, and tells whether any asks to stop."""
        answers = [getattr(handler, event)(estimator, **details) for handler in self.of_kind(_KINDS[event])]
        while self.afterwards:
            self.afterwards.pop(0)()
        return event in ("batch_end", "epoch_end") and any(answers)
