"""The attributes that NumPy's arrays have beside their shape and dtype."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike, NDArray

from glueball.backends.shapes import dense_strides, merged_axes
from glueball.nd.core import views, writes
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.modes import stop_tracing
from glueball.nd.ops.math import complex_numbers
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _read_only(copy: ndarray) -> ndarray:
    """NumPy gives a view here, so a write that got lost in a copy would be a surprise."""
    return views.BROADCAST(copy, attrs=copy.shape)


@operation
def real(self: ndarray) -> ndarray:
    """A read-only copy of the real parts of a complex array; any other array itself."""
    return _read_only(complex_numbers.real(self)) if self.dtype.kind == "c" else self


@operation
def imag(self: ndarray) -> ndarray:
    """A read-only copy of the imaginary parts."""
    return _read_only(complex_numbers.imag(self))


def base(self: ndarray) -> ndarray | None:
    """The array that this one is a view of, or None."""
    stop_tracing("it asks for an array's base")
    root = views.chain_to(self, lambda x: False)[0]
    return None if root is views.original_of(self) else root


@dataclass(frozen=True)
class Flags:
    """Read them as `flags.writeable` or `flags['WRITEABLE']`."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool
    aligned: bool = True

    def __getitem__(self, name: str) -> bool:
        short = {"C": "C_CONTIGUOUS", "F": "F_CONTIGUOUS", "W": "WRITEABLE", "A": "ALIGNED"}
        return bool(vars(self)[short.get(name, name).lower()])


def flags(self: ndarray) -> Flags:
    """How the elements lie in memory, and whether they can be written."""
    shape, strides = self.shape[::-1], self._strides[::-1]
    is_fortran = self.size == 0 or merged_axes(shape, strides) == merged_axes(shape, dense_strides(shape))
    return Flags(self._contiguous, is_fortran, not self._read_only)


class FlatView:
    """The elements in C order, to iterate over, read or write, whatever the array's layout."""

    def __init__(self, array: ndarray) -> None:
        self.base = array

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[ndarray]:
        return iter(self.base.flatten())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.base.ravel().__array__(dtype, copy)

    def __getitem__(self, key: Any) -> ndarray:
        return self.base.ravel()[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        steps = ((views.RESHAPE, (self.base.size,)),)
        writes.change_through(self.base, steps, lambda vector: vector.__setitem__(key, value))


def set_flat(self: ndarray, value: ArrayLike) -> None:
    FlatView(self)[:] = value
