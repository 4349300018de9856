"""Functions that are called before or after a block's forward."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Protocol, Self


@dataclasses.dataclass(eq=False)
class Hook:
    """A function on a block. It is never traced, so what it changes is no reason to trace again."""

    __glueball_unguarded__ = True

    function: Callable[..., object]
    comes_first: bool

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"a hook must be a function, not {self.function!r}")


class _HasHooks(Protocol):
    __glueball_hooks__: tuple[Hook, ...]


class HookHandle:
    """Removes a hook with `detach`, or at the end of a `with` block."""

    def __init__(self, block: _HasHooks, hook: Hook) -> None:
        self._block, self._hook = weakref.ref(block), hook
        block.__glueball_hooks__ += (hook,)

    def detach(self) -> None:
        """Stop calling the hook."""
        if (block := self._block()) is not None:
            block.__glueball_hooks__ = tuple(hook for hook in block.__glueball_hooks__ if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()
