"""`ctx=`, which is MXNet's name for `device=`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def accepts_ctx(function: Function) -> Function:
    """A decorator that lets callers pass the `device` argument as `ctx=`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "ctx" not in kwargs or (ctx := kwargs.pop("ctx")) is None:
            return function(*args, **kwargs)
        given = inspect.signature(function).bind_partial(*args, **kwargs)
        device = given.arguments.get("device")
        if device is not None and _listed(device) != _listed(ctx):
            raise TypeError(f"got both device={device} and ctx={ctx}; pass only device")
        given.arguments["device"] = ctx
        return function(*given.args, **given.kwargs)

    return cast(Function, wrapper)


def _listed(devices: Any) -> list[Any]:
    return list(devices) if isinstance(devices, list | tuple) else [devices]
