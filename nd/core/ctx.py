"""`ctx=`, which is MXNet's name for `device=`."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def accepts_ctx(function: Function) -> Function:
    """A decorator that lets callers pass the `device` argument as `ctx=`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "ctx" not in kwargs or (ctx := kwargs.pop("ctx")) is None:
            return function(*args, **kwargs)
        position = _device_position(function)
        device = args[position] if position < len(args) else kwargs.get("device")
        if device is not None and _distinct(device) != _distinct(ctx):
            raise TypeError(f"got both device={device} and ctx={ctx}; pass only device")
        if position < len(args):
            return function(*args[:position], ctx, *args[position + 1 :], **kwargs)
        return function(*args, **{**kwargs, "device": ctx})

    return cast(Function, wrapper)


@functools.cache
def _device_position(function: Callable[..., Any]) -> int:
    """Beyond any call's arguments if `device` is keyword-only."""
    parameters = inspect.signature(function).parameters
    is_keyword_only = parameters["device"].kind is inspect.Parameter.KEYWORD_ONLY
    return sys.maxsize if is_keyword_only else list(parameters).index("device")


def _distinct(devices: Any) -> list[Any]:
    return list(dict.fromkeys(devices)) if isinstance(devices, list | tuple) else [devices]
