"""Functions that are called before or after a block's forward."""

import weakref
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from glueball.blocks.block import Block


class Hook:
    """A function on a block. It is never traced, so what it changes is no reason to trace again."""

    __glueball_unguarded__ = True

    def __init__(self, function: Callable[..., object], comes_first: bool) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be a function, not {function!r}")
        self.function, self.comes_first = function, comes_first


class HookHandle:
    """Removes a hook with `detach`, or at the end of a `with` block."""

    def __init__(self, block: "Block", hook: Hook) -> None:
        self._block, self._hook = weakref.ref(block), hook
        block.__glueball_hooks__ += (hook,)

    def detach(self) -> None:
        """Stop calling the hook."""
        if (block := self._block()) is not None:
            block.__glueball_hooks__ = tuple(hook for hook in block.__glueball_hooks__ if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.detach()


def call_with_hooks(block: "Block", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    hooks = block.__glueball_hooks__
    for hook in hooks:
        if hook.comes_first:
            hook.function(block, args)
    result = block.__glueball_call__(args, kwargs)
    for hook in hooks:
        if not hook.comes_first:
            hook.function(block, args, result)
    return result
