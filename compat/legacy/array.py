"""The legacy array. Its methods that are operators are added by `functions.py`."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy
from numpy.typing import NDArray as HostArray

from glueball.backends.device import Device
from glueball.backends.dtypes import for_numpy, is_float
from glueball.backends.shapes import Shape
from glueball.blocks.parameter import Parameter
from glueball.compat.legacy.dialect import Legacy, is_np_shape, plain
from glueball.compat.operators.arithmetic import BINARY, combined
from glueball.compat.operators.shapes import legacy_shape
from glueball.nd.core.asarray import asarray
from glueball.nd.core.modes import is_recording
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of

_OPERANDS = (Legacy, ndarray, int, float, numpy.generic)


class _AlsoNumPy(type):
    """In MXNet, `np.ndarray` is a subclass of the legacy array."""

    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or (cls is NDArray and isinstance(instance, ndarray))


def _binary(name: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "NDArray", other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        lhs, rhs = (plain(other), self._array) if is_reflected else (self._array, plain(other))
        return NDArray(combined(BINARY[name], lhs, rhs))

    return method


def _in_place(name: str, update: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: "NDArray", other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if is_float(self._array.dtype):
            update(self._array, float(other) if isinstance(other, numpy.generic) else plain(other))
        else:
            self._array[...] = combined(BINARY[name], self._array, plain(other))
        return self

    return method


def _is_contiguous_key(key: Any) -> bool:
    """Whether the part is contiguous whatever the shape: integers, one slice and then whole axes."""
    items = list(key) if isinstance(key, tuple) else [key]
    while items and (items[-1] is ... or (isinstance(items[-1], slice) and items[-1] == slice(None))):
        items.pop()
    if items and isinstance(items[-1], slice) and items[-1].step in (None, 1):
        items.pop()
    return all(item is None or isinstance(item, int | numpy.integer) for item in items)


class NDArray(Legacy, metaclass=_AlsoNumPy):
    """MXNet's first array, with its own rules. Make one with `nd.array`, `nd.zeros` and their like."""

    __slots__ = ()
    __array_priority__ = 1000.0
    stype = "default"

    def __init__(self, array: ndarray) -> None:
        if not isinstance(array, ndarray):
            raise TypeError(f"NDArray cannot be made from a {type(array).__name__}; use nd.array")
        self._array = array if array.ndim or is_np_shape() else array.reshape(1)

    @property
    def shape(self) -> Shape:
        return self._array.shape

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> type:
        """A class such as `numpy.float32`."""
        return self._array.dtype.type

    @property
    def context(self) -> Device:
        device: Device = self._array.device
        return device

    ctx = device = context

    @property
    def T(self) -> "NDArray":
        return self if self.ndim < 2 else NDArray(self._array.T.copy())

    @property
    def grad(self) -> Any:
        gradient = self._array.grad
        return NDArray(gradient) if isinstance(gradient, ndarray) else gradient

    def as_np_ndarray(self) -> ndarray:
        """The same values, and the same place on the tape, under NumPy's rules."""
        return self._array

    def as_nd_ndarray(self) -> Self:
        return self

    def asnumpy(self) -> HostArray[Any]:
        return self._array.asnumpy()

    def asscalar(self) -> Any:
        if self.size != 1:
            raise ValueError(f"asscalar: an array of shape {self.shape} is not one number")
        return self.asnumpy().flat[0]

    def astype(self, dtype: Any, copy: bool = True) -> "NDArray":
        return self._or_new(self._array.astype(dtype, copy=copy))

    def as_in_context(self, context: Device) -> "NDArray":
        return self._or_new(self._array.to_device(context))

    as_in_ctx = to_device = as_in_context

    def _or_new(self, array: ndarray) -> "NDArray":
        return self if array is self._array else NDArray(array)

    def copy(self) -> "NDArray":
        return NDArray(self._array.copy())

    def copyto(self, other: "NDArray | Device") -> "NDArray":
        copied = self._array.copyto(plain(other))
        return other if isinstance(other, NDArray) else NDArray(copied)

    def detach(self) -> "NDArray":
        return NDArray(self._array.detach())

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        self._array.attach_grad(grad_req, stype)

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        self._array.backward(plain(out_grad), retain_graph, train_mode)

    def wait_to_read(self) -> None:
        self._array.wait_to_read()

    def reshape(self, *shape: Any, reverse: bool = False, **named: Any) -> "NDArray":
        """A view. A size of 0 keeps an axis, -1 is inferred, -2 keeps the rest, -3 merges two, and -4 splits one."""
        named.pop("name", None)
        codes = named.pop("shape", shape[0] if len(shape) == 1 else shape)
        if named:
            raise TypeError(f"reshape takes a shape and reverse, not {', '.join(named)}")
        return NDArray(self._array.reshape(legacy_shape(self.shape, codes, reverse)))

    def __getitem__(self, key: Any) -> "NDArray":
        part = self._array[plain(key)]
        stays = part._storage is not self._array._storage or _is_contiguous_key(key) or part._contiguous
        return NDArray(part if stays else part.copy())

    def __setitem__(self, key: Any, value: Any) -> None:
        value, target = plain(value), self._array
        device = value.device if isinstance(value, ndarray) else target.device
        target[plain(key)] = asarray(value, target.dtype, device)  # cast, even if that changes whole numbers

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator["NDArray"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return self.size != 0 and bool(self._array)

    def __float__(self) -> float:
        return float(self._array.detach())

    def __int__(self) -> int:
        return int(self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray[Any]:
        if is_recording() and edge_of(self._array) is not None:
            raise TypeError(
                "a legacy array would lose its gradient here; give it to mx.nd's functions, or convert it with "
                "as_np_ndarray() or asnumpy()"
            )
        return self._array.__array__(dtype, copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self._array,)

    def __copy__(self) -> "NDArray":
        return self.copy()

    def __repr__(self) -> str:
        return f"\n{for_numpy(self.asnumpy())}\n<NDArray {'x'.join(map(str, self.shape))} @{self.context}>"

    def __neg__(self) -> "NDArray":
        return NDArray(-self._array)

    def __abs__(self) -> "NDArray":
        return NDArray(abs(self._array))

    __add__, __radd__, __iadd__ = _binary("plus"), _binary("plus", True), _in_place("plus", operator.iadd)
    __sub__, __rsub__, __isub__ = _binary("minus"), _binary("minus", True), _in_place("minus", operator.isub)
    __mul__, __rmul__, __imul__ = _binary("mul"), _binary("mul", True), _in_place("mul", operator.imul)
    __mod__, __rmod__, __imod__ = _binary("mod"), _binary("mod", True), _in_place("mod", operator.imod)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", True)
    __itruediv__ = _in_place("div", operator.itruediv)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __lt__, __le__ = _binary("lesser"), _binary("lesser_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __hash__ = object.__hash__


class Unshaped(NDArray):
    """A parameter that waits for its shape. An operator that knows the shapes of its weights settles it."""

    __slots__ = ("parameter",)

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter

    @property
    def _array(self) -> ndarray:  # type: ignore[override]
        return Parameter.data(self.parameter)
