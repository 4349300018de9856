"""A block's learnable array, whose shape may be unknown until the first call."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy
from numpy.typing import DTypeLike

from glueball.blocks import initializer, rollback, stray_settings
from glueball.blocks.casting import require_room
from glueball.blocks.initializer import InitDesc, Initializer
from glueball.blocks.replicas import Devices as Devices
from glueball.blocks.replicas import chosen_devices, device_of_call, merged, overwrite
from glueball.graph.notes import current_notetaker
from glueball.nd.autograd import GRAD_REQS, STYPES, forget_history_after_backward
from glueball.nd.device import Device
from glueball.nd.dtypes import FLOAT32, DType, as_dtype
from glueball.nd.modes import stop_tracing, unrecorded, untraced
from glueball.nd.ops.creation import ArrayLike, array, as_array
from glueball.nd.ops.filling import zeros
from glueball.nd.shapes import Ints, Shape, as_ints
from glueball.nd.tape_exits import carries_gradient
from glueball.nd.writes import assign
from glueball.pyx.array import ndarray

UNKNOWN = -1

# Threads that make a block's first call together must all get the same values.
_initialization = threading.RLock()

# What brings rank 0's values. As an attribute it would be copied with its parameter, and watched by graphs.
after_initialization: "WeakKeyDictionary[Parameter, Callable[[Parameter], None]]" = WeakKeyDictionary()


class DeferredInitializationError(RuntimeError):
    """A parameter was used before its shape was known."""


class _Pending(NamedTuple):
    init: Initializer
    devices: tuple[Device, ...]


class Parameter:
    """An array that a block learns, with its gradient.

    A length of -1 in `shape` is unknown; with `allow_deferred_init`, `initialize` then waits until it is known.
    `grad_req` is 'write', 'add' or 'null'. `lr_mult` and `wd_mult` scale the learning rate and weight decay.
    With `grad_stype` 'row_sparse' the gradient is a `RowSparse`. The data is always dense.
    A parameter that is initialized on several devices has a copy of both on each.
    """

    _settled_by_tracing = ("_copies", "_pending", "_shape", "_dtype", "_initializations")
    _initializations = 0  # tells a trainer new values from moved ones
    _grad_stype = "default"

    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: Ints | None = None,
        dtype: DTypeLike = FLOAT32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Initializer | str | None = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        if stype != "default":
            raise NotImplementedError(f"Parameter '{name}': stype={stype!r} is not supported; use grad_stype alone")
        if grad_stype not in STYPES:
            raise ValueError(f"Parameter '{name}': grad_stype must be 'default' or 'row_sparse', not {grad_stype!r}")
        self._grad_stype = grad_stype
        self._name, self._dtype = name, as_dtype(dtype)
        self._shape: Shape | None = None
        self._copies: tuple[ndarray, ...] = ()  # one on each device
        self._pending: _Pending | None = None
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self.lr_mult, self.wd_mult, self.init = lr_mult, wd_mult, init
        self._grad_req = "null"
        self.grad_req = grad_req
        if shape is not None:
            self.shape = shape

    def __setattr__(self, name: str, value: Any) -> None:
        if name in stray_settings.OF_PARAMETERS:
            stray_settings.refuse(self, name, stray_settings.OF_PARAMETERS)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Parameter({self._name!r}, shape={self._shape}, dtype={self._dtype})"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._copies and self._copies[0].grad is None:
            self._adopt(self._copies)  # a copied array has no gradient

    @property
    def _array(self) -> ndarray | None:
        """The copy on the first device, if there are values yet."""
        return self._copies[0] if self._copies else None

    @property
    def _devices(self) -> tuple[Device, ...]:
        return self._pending.devices if self._pending else tuple(copy.device for copy in self._copies)

    @property
    def name(self) -> str:
        """The name given at construction. Files and `collect_params` use the path of attributes instead."""
        return self._name

    @property
    def dtype(self) -> DType:
        """The dtype of the data and the gradient."""
        return self._dtype

    @property
    def shape(self) -> Shape | None:
        """The shape, with -1 for a length that is not known yet. Assigning may only fill those in."""
        return self._shape

    @shape.setter
    def shape(self, shape: Ints) -> None:
        new = as_ints(f"Parameter '{self._name}'", "the shape", shape)
        if min(new, default=0) < UNKNOWN:
            raise ValueError(f"Parameter '{self._name}': shape {new} has a negative length; use -1 for an unknown one")
        if not self._allows(new):
            raise ValueError(f"Parameter '{self._name}' has shape {self._shape}, which cannot become {new}")
        self._shape = new if self._shape is None else tuple(map(max, self._shape, new))

    def _allows(self, shape: Shape) -> bool:
        if self._shape is None:
            return True
        pairs = zip(self._shape, shape, strict=False)
        return len(shape) == len(self._shape) and all(old == new or UNKNOWN in (old, new) for old, new in pairs)

    @property
    def _shape_is_known(self) -> bool:
        return self._shape is not None and UNKNOWN not in self._shape

    @property
    def grad_req(self) -> str:
        """What `backward` does with the gradient: 'write' it, 'add' to it, or with 'null' leave it out."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, grad_req: str) -> None:
        if grad_req not in GRAD_REQS:
            raise ValueError(f"Parameter '{self._name}': grad_req must be 'write', 'add' or 'null', not {grad_req!r}")
        grad_req = grad_req if self._differentiable else "null"
        if grad_req != self._grad_req:
            self._grad_req = grad_req
            for copy in self._copies:
                copy.attach_grad(grad_req, self._grad_stype)

    def initialize(
        self,
        init: Initializer | str | None = None,
        device: Devices = None,
        default_init: Initializer | str | None = None,
        force_reinit: bool = False,
        *,
        ctx: Devices = None,
    ) -> None:
        """Give the parameter values from `init`, or else its own initializer, `default_init` or `Uniform()`.

        With a list of devices, each gets a copy of the same values.
        """
        if self._copies and not force_reinit:
            message = f"Parameter '{self._name}' already has values and keeps them; pass force_reinit=True for new ones"
            warnings.warn(message, stacklevel=2)
            return
        chosen = next(given for given in (init, self.init, default_init, "uniform") if given is not None)
        pending = _Pending(initializer.create(chosen), chosen_devices(device, ctx))
        if not self._shape_is_known and not self._allow_deferred_init:
            raise ValueError(
                f"Parameter '{self._name}' cannot be initialized with the incomplete shape {self._shape}; "
                "give its whole shape, or pass allow_deferred_init=True"
            )
        stop_tracing("it initializes a parameter")
        if self._shape_is_known:
            self._fill(pending)
        else:
            self._pending = pending

    def _finish_deferred_init(self) -> None:
        with _initialization:
            if self._pending is None:
                return
            if not self._shape_is_known:
                raise DeferredInitializationError(
                    f"Parameter '{self._name}' has the incomplete shape {self._shape}, so it has no values yet; call "
                    "the block on some data first, or give its input size (in_units or in_channels)"
                )
            self._fill(self._pending)

    @contextlib.contextmanager
    def _as_before_on_error(self) -> Iterator[None]:
        with _initialization:
            before = self._shape, self._dtype, self._copies, self._pending
        try:
            yield
        except Exception:
            self._shape, self._dtype, self._copies, self._pending = before
            raise

    def _fill(self, pending: _Pending) -> None:
        assert self._shape is not None
        if (tracer := current_notetaker()) is not None:
            tracer.before_initialization()
        with untraced():
            values = zeros(self._shape, self._dtype, device=pending.devices[0])
            pending.init(InitDesc(self._name), values)
            self._adopt([values.to_device(device) for device in pending.devices])
            if (share := after_initialization.get(self)) is not None:
                share(self)
        self._initializations += 1

    def _adopt(self, copies: Sequence[ndarray]) -> None:
        for copy in copies:
            copy.attach_grad(self._grad_req, self._grad_stype)
        self._shape, self._dtype, self._copies, self._pending = copies[0].shape, copies[0].dtype, tuple(copies), None
        rollback.follow(self)

    def _initialized_copies(self) -> tuple[ndarray, ...]:
        if self._pending is not None:
            self._finish_deferred_init()
        if not self._copies:
            raise RuntimeError(
                f"Parameter '{self._name}' of shape {self._shape} has not been initialized; call initialize() or "
                "load_parameters() on the block first"
            )
        if (tracer := current_notetaker()) is not None:
            tracer.guard.watch(self, f"the parameter '{self._name}'")
        return self._copies

    def data(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray:
        """The parameter's own array on this device; writing to it changes the parameter there.

        If there are several and none is named, it is that of the running block's input, or else the current device.
        """
        copies = self._initialized_copies()
        if device is None and ctx is None and len(copies) == 1:
            return copies[0]
        wanted = device or ctx or device_of_call()
        for copy in copies:
            if copy.device is wanted:
                return copy
        raise RuntimeError(
            f"Parameter '{self._name}' is on {' and '.join(map(str, self._devices))}, not on {wanted}; move the input "
            "with to_device, or the block with reset_device"
        )

    def _merged(self) -> ndarray:
        """One value for all devices, whose running statistics may differ."""
        with unrecorded():
            return merged(self._initialized_copies())

    def grad(self, device: Device | None = None, *, ctx: Device | None = None) -> ndarray | Any:
        """The array or `RowSparse` that `backward` writes the gradient into."""
        gradient = self.data(device, ctx=ctx).grad
        if gradient is None:
            raise RuntimeError(f"Parameter '{self._name}' has no gradient, because its grad_req is 'null'")
        return gradient

    def list_data(self) -> list[ndarray]:
        """The data on each of the parameter's devices."""
        return list(self._initialized_copies())

    def list_grad(self) -> list[ndarray | Any]:
        """The gradient on each of the parameter's devices."""
        return [self.grad(copy.device) for copy in self._initialized_copies()]

    def list_device(self) -> list[Device]:
        """The devices that the parameter is, or will be, on."""
        return list(self._devices or [self.data().device])

    list_ctx = list_device

    def reset_device(self, device: Devices = None, *, ctx: Devices = None) -> None:
        """Move the parameter to this device, or copy it to each of a list. Its gradient starts again at zero."""
        stop_tracing("it moves a parameter")
        devices = chosen_devices(device, ctx)
        if self._pending is not None:
            self._pending = self._pending._replace(devices=devices)
        elif devices != self._devices:
            self._load(self._merged(), self._dtype, devices)
        else:
            self.zero_grad()

    reset_ctx = reset_device

    def set_data(self, data: ArrayLike) -> None:
        """Copy these values into the parameter on all its devices, in its own dtype.

        While recording, a gradient flows through the parameter to recorded values.
        """
        values = as_array(data, self._dtype)
        if values is not data or values.dtype != self._dtype:
            with unrecorded():
                require_room(f"set_data: the array for Parameter '{self._name}'", numpy.asarray(data), self._dtype)
        self.shape = values.shape
        devices = self._devices or (values.device,)
        if not (carries_gradient(values) and self._is_held_as(self._dtype, devices)):
            self._load(values, self._dtype, devices, "set_data")
        if carries_gradient(values):
            for copy in self._copies:
                assign(copy, values.to_device(copy.device), "set_data")
                forget_history_after_backward(copy)

    def _is_held_as(self, dtype: DType, devices: tuple[Device, ...]) -> bool:
        return bool(self._copies) and (self._dtype, self._devices) == (dtype, devices)

    def _load(self, values: Any, dtype: DType, devices: tuple[Device, ...], writer: str = "loading parameters") -> None:
        """Writes in place where it can, so that whoever holds the array sees the new values."""
        with unrecorded():
            if self._is_held_as(dtype, devices):
                source = as_array(values, dtype, devices[0])
                for copy in self._copies:
                    assign(copy, source.to_device(copy.device), writer)
                    source = copy  # the values may have been a view of what has just been written
            else:
                stop_tracing("it replaces a parameter")
                self._adopt([array(values, dtype, device) for device in devices])

    def cast(self, dtype: DTypeLike) -> None:
        """Change the dtype of the data and the gradient, which starts again at zero."""
        stop_tracing("it casts a parameter")
        wanted = as_dtype(dtype)
        if wanted.kind in "biu" and self._dtype.kind in "fc" and self._grad_req != "null":
            raise ValueError(f"Parameter '{self._name}' is trained, which {wanted} does not allow; cast it to floats")
        if self._copies and wanted != self._dtype:
            for copy in self._copies:
                require_room(f"Parameter '{self._name}'", copy._read(), wanted)
            with unrecorded():
                self._adopt([copy.astype(wanted) for copy in self._copies])
        self._dtype = wanted

    def zero_grad(self) -> None:
        """Set the gradient to zero on all devices, as `grad_req='add'` needs between steps."""
        with unrecorded():
            for copy in self._copies:
                if copy.grad is not None:
                    overwrite(copy.grad, None, "zero_grad")
                    copy._leaf.holds_all_ranks = False


class Constant(Parameter):
    """A parameter that is saved and moved with its block but never trained. Initializing it gives it `value`."""

    def __init__(self, value: ArrayLike) -> None:
        with untraced():
            self.value = array(value)
        init = initializer.Constant(self.value)
        super().__init__("const", "null", self.value.shape, self.value.dtype, init=init, differentiable=False)
