"""Where arrays live."""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from glueball.pyx.state import Stacked

_DEVICE_TYPES = ("cpu", "cpu_pinned", "gpu")
# By device type, what makes a device ready for arrays or says why it cannot be. `backends/__init__.py` fills it.
OPENERS: dict[str, Callable[["Device"], None]] = {}


class Device(Stacked):
    """A place for arrays, such as `cpu(0)`. As a context manager it becomes the default for new arrays.

    Devices with different types or ids are distinct: operators refuse to mix them, and moving between them copies.
    """

    __slots__ = ("_id", "_type")
    _id: int
    _type: str
    # One object for each device lets dispatch compare them by address.
    _known: ClassVar[dict[tuple[str, int], Any]] = {}

    def __new__(cls, device_type: "str | Device", device_id: int = 0) -> Self:
        if isinstance(device_type, Device):
            return cls(device_type.device_type, device_type.device_id)
        if device_type not in _DEVICE_TYPES:
            raise ValueError(f"unknown device type {device_type!r}; use one of {', '.join(_DEVICE_TYPES)}")
        if operator.index(device_id) < 0:
            raise ValueError(f"a device id cannot be negative, got {device_id}")
        device = super().__new__(cls)
        device._type, device._id = device_type, operator.index(device_id)
        known: Self = cls._known.setdefault((device._type, device._id), device)
        return known

    @property
    def device_type(self) -> str:
        """'cpu', 'cpu_pinned' or 'gpu'."""
        return self._type

    @property
    def device_id(self) -> int:
        """Which device of its type this is."""
        return self._id

    @property
    def _processor(self) -> "Device":
        """What runs its operators: one program can serve all the devices that share it."""
        return self if self._type == "gpu" else cpu()

    def __repr__(self) -> str:
        return f"{self._type}({self._id})"

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Device, (self._type, self._id)

    def __getnewargs_ex__(self) -> tuple[tuple[str, int], dict[str, Any]]:
        return (self._type, self._id), {}

    def _prepare(self) -> None:
        if self._type in OPENERS:
            OPENERS[self._type](self)


def cpu(device_id: int = 0) -> Device:
    """Main memory. All ids share the same cores, but count as different devices."""
    return Device("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Device:
    """Main memory that a GPU copies from and to while Python goes on. Without a GPU it is ordinary memory."""
    return Device("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Device:
    """An NVIDIA GPU, which needs CuPy."""
    return Device("gpu", device_id)


_entered: ContextVar[tuple[Device, ...]] = ContextVar("glueball_devices", default=(cpu(),))
Device._stack = _entered


def current_device() -> Device:
    """The device of new arrays: the innermost `with device:`, or `cpu(0)`."""
    return _entered.get()[-1]


def chosen_device(device: Device | None, default: Device | None = None) -> Device:
    """The device that a `device=` argument names, which must be available."""
    chosen = device if device is not None else default or current_device()
    if not isinstance(chosen, Device):
        raise TypeError(f"expected a device such as glueball.cpu(), not {chosen!r}")
    chosen._prepare()
    return chosen
