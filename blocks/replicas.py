"""Data parallelism: copies of an array on several devices, and batches split between them."""

import itertools
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from glueball.backends.device import Device, chosen_device, current_device
from glueball.backends.dtypes import computing, is_float
from glueball.backends.shapes import one_axis
from glueball.graph.ir import descriptions
from glueball.nd.autograd.row_sparse import RowSparse, summed
from glueball.nd.core.asarray import ArrayLike, array
from glueball.nd.core.modes import pause
from glueball.nd.core.writes import assign
from glueball.nd.ops.primitives.elementwise import where
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import example

Devices = Device | Sequence[Device] | None

# What the innermost running block was called with.
block_arguments: ContextVar[Any] = ContextVar("glueball_block_arguments", default=())


def device_of_call() -> Device:
    """That of the running block's first array argument, or else the current one."""
    arrays = descriptions.arrays_in(block_arguments.get())
    return arrays[0].device if arrays else current_device()


def _listed(devices: Devices) -> list[Device]:
    given: list[Any] = list(devices) if isinstance(devices, list | tuple) else [devices]
    if not given or None in given:
        raise ValueError(f"expected a device or a list of them, such as [glueball.cpu()], not {devices!r}")
    return [chosen_device(device) for device in given]


def chosen_devices(device: Devices, default: Sequence[Device] = ()) -> tuple[Device, ...]:
    """The distinct devices that `device=` names; Gluon takes a list wherever it takes one."""
    if device is None:
        return tuple(default) or (current_device(),)
    return tuple(dict.fromkeys(_listed(device)))


def merged(copies: Sequence[ndarray]) -> ndarray:
    """The mean of float copies, exact where they agree. Only what a forward pass writes can differ."""
    first, *others = (copy.to_device(copies[0].device) for copy in copies)
    if not others or not is_float(first.dtype):
        return first
    mean = first.astype(computing(first.dtype)) / len(copies)
    agree = first == first
    for other in others:
        mean = mean + other.astype(mean.dtype) / len(copies)
        agree = agree & (other == first)
    return where(agree, first, mean.astype(first.dtype))


def moved(value: Any, device: Device) -> Any:
    """A gradient, or an optimizer's state, which is a pytree, on this device."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, RowSparse):
            return RowSparse._unchecked(leaf.indices.to_device(device), leaf.values.to_device(device), leaf.shape)
        return leaf.to_device(device) if isinstance(leaf, ndarray) else leaf

    return pytree.map_leaves(move, value)


def overwrite(gradient: ndarray | RowSparse, value: Any, writer: str) -> None:
    """Give a gradient the value of another, which may be on any device, or with None zeros."""
    if not isinstance(gradient, RowSparse):
        assign(gradient, 0 if value is None else moved(value, gradient.device), writer)
    elif value is None:
        gradient._clear()
    else:
        gradient._take_over(moved(value, gradient.device))


def total(gradients: Sequence[Any], device: Device) -> Any:
    """The sum, in this order, on `device`. It may share memory with one of the gradients."""
    parts = [moved(gradient, device) for gradient in gradients]
    if isinstance(parts[0], RowSparse):
        return summed(parts)
    wide = sum(parts[1:], parts[0].astype(computing(parts[0].dtype), copy=False))
    return wide.astype(parts[0].dtype, copy=False)


def spread(copies: Sequence[ndarray], is_lazy: bool) -> None:
    """Bring the other copies up to date with the first. A lazy update has changed only its gradient's rows."""
    first, *others = copies
    gradient = first.grad
    with pause():
        if is_lazy and isinstance(gradient, RowSparse):
            changed = first[gradient.indices]
            for other in others:
                other[gradient.indices.to_device(other.device)] = changed.to_device(other.device)
        else:
            for other in others:
                assign(other, first.to_device(other.device), "the optimizer's update")


def split_data(data: ArrayLike, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[ndarray]:
    """`num_slice` views of `data` along `batch_axis`.

    Their sizes must be equal, unless `even_split` is False: then the first ones are larger by one.
    """
    data = data if isinstance(data, ndarray) else array(data)
    count = operator.index(num_slice)
    axis = one_axis(f"split_data of shape {example(data.shape)}", batch_axis, data.ndim)
    if count < 1:
        raise ValueError(f"split_data: num_slice must be at least 1, not {count}")
    size, rest = divmod(data.shape[axis], count)
    if rest and even_split:
        raise ValueError(
            f"split_data: axis {batch_axis} of shape {data.shape} does not split into {count} equal parts; use a "
            f"batch size that is a multiple of {count}, or pass even_split=False"
        )
    bounds = [part * size + min(part, rest) for part in range(count + 1)]
    return [data[(*[slice(None)] * axis, slice(*pair))] for pair in itertools.pairwise(bounds)]


def split_and_load(data: ArrayLike, ctx_list: Devices, batch_axis: int = 0, even_split: bool = True) -> list[ndarray]:
    """`split_data` into one part for each device in `ctx_list`, with each part on its device."""
    devices = _listed(ctx_list)
    data = data if isinstance(data, ndarray) else array(data, device=devices[0])
    parts = split_data(data, len(devices), batch_axis, even_split)
    return [part.to_device(device) for part, device in zip(parts, devices, strict=True)]
