"""The geometry of a traced array, in Sizes. The array's own fields hold the example's."""

import math
from typing import Any

from glueball.pyx.sizes import Valuation, settled, structure, symbols_of
from glueball.pyx.symbols import Symbols

# Those of the traces under way. While there are none, operators need not look for Sizes.
tracing: set[Symbols] = set()


class SymbolicLayout:
    """Without `strides` it is in C order. Only a constant size can be 0, so passes need not allow for empty arrays."""

    __slots__ = ("_shape", "_strides", "symbols")

    def __init__(self, symbols: Symbols, shape: tuple[Any, ...], strides: tuple[Any, ...] | None = None) -> None:
        self.symbols = symbols
        self._shape = tuple(0 if size == 0 else size for size in shape)
        self._strides = None
        if strides is not None:
            own = self._as_in_an_array(strides)
            self._strides = None if structure(own) == structure(self._dense_strides()) else own

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(settled, self._shape))

    @property
    def strides(self) -> tuple[Any, ...]:
        # A size may have been fixed at 1 since the strides were given.
        return self._dense_strides() if self._strides is None else self._as_in_an_array(self._strides)

    def _as_in_an_array(self, strides: tuple[Any, ...]) -> tuple[Any, ...]:
        """There the stride of a lone element is the one that C order would give it."""
        axes = zip(self.shape, strides, self._dense_strides(), strict=True)
        return tuple(usual if type(size) is int and size == 1 else settled(own) for size, own, usual in axes)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def key(self) -> Any:
        return structure((self._shape, self._strides))

    def varies(self) -> bool:
        """Whether it may differ from the example, if only in its offset."""
        return not (self.symbols.are_all_fixed or self.symbols.is_suspended)

    def at(self, valuation: Valuation) -> Any:
        """The shape, and the strides or None."""
        return valuation.numbers(self._shape), self._strides and valuation.numbers(self._strides)

    def is_contiguous(self) -> bool:
        if self._strides is None or 0 in self.shape:
            return True
        axes = zip(self.shape, self.strides, self._dense_strides(), strict=True)
        with self.symbols.about_layout():
            return all(stride == dense or size == 1 for size, stride, dense in axes)

    def shows_less_than(self, size: Any) -> bool:
        with self.symbols.about_layout():
            return bool(math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride) < size)

    def _dense_strides(self) -> tuple[Any, ...]:
        strides = [1]
        for size in self.shape[:0:-1]:
            strides.append(strides[-1] * size)
        return tuple(strides[: len(self._shape)][::-1])


class MeasuredLayout(SymbolicLayout):
    """Of an array whose sizes depend on values, and so may be 0. Its strides are known only for the example."""

    __slots__ = ()

    def __init__(self, symbols: Symbols, shape: tuple[Any, ...], strides: tuple[int, ...]) -> None:
        self.symbols, self._shape, self._strides = symbols, shape, strides

    @property
    def strides(self) -> tuple[Any, ...]:
        self.symbols.fix_all()
        return super().strides


def _bound(bound: Any, size: Any, default: Any, low: Any, high: Any) -> Any:
    if bound is None:
        return default
    position = bound + size if bound < 0 else bound
    # In this order, a bound that lies just at the end needs no condition of its own.
    if not position >= low:
        return low
    return position if position <= high else high


def slice_in(size: Any, start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any]:
    """The (start, count, step) that Python's rules give a slice of an axis of this size."""
    symbols = symbols_of((size, start, stop, step))
    if symbols is not None and (clamped := symbols.clamped_slice(size, start, stop, step)) is not None:
        return clamped
    if step is None or step > 0:
        step = 1 if step is None else step
        first = _bound(start, size, 0, 0, size)
        span, stride = _bound(stop, size, size, 0, size) - first, step
    else:
        first = _bound(start, size, size - 1, -1, size - 1)
        span, stride = first - _bound(stop, size, -1, -1, size - 1), -step
    if span <= 0:
        return 0, 0, 1
    count = (span - 1) // stride + 1
    return first, count, 1 if type(count) is int and count == 1 else step


def position_in(size: Any, index: Any) -> Any:
    """Counted from the start."""
    position = index + size if index < 0 else index
    if not 0 <= position < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    return position
