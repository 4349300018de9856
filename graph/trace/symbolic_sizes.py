"""Gives a trace's arguments symbols for their sizes, and finds those symbols' values in a later call."""

import builtins
import contextlib
import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from glueball.nd.core.callsite import user_line
from glueball.nd.core.tape import is_differentiable
from glueball.pyx import sizes
from glueball.pyx.array import length_of, ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.sizes import Size
from glueball.pyx.symbolic_layout import SymbolicLayout, tracing
from glueball.pyx.symbols import Symbols

# These always give plain numbers, which would fix a size. While any trace is under way they are replaced by functions
# that do just the same, but keep a Size one.
_REPLACED = [(vars(builtins), "len", len, length_of), (vars(math), "sqrt", math.sqrt, sizes.sqrt)]
_ORIGINALS = {id(replacement): original for _, _, original, replacement in _REPLACED}
_lock = threading.RLock()


def original(value: Any) -> Any:
    """What a name holds while nothing is being traced."""
    return _ORIGINALS.get(id(value), value)


@contextlib.contextmanager
def using(symbols: Symbols, always: bool = False) -> Iterator[None]:
    """A scope in which operators take the Sizes of these symbols. If there are none yet, only `always`."""
    if not (symbols.names or always) or symbols in tracing:
        yield
        return
    try:
        with _lock:
            tracing.add(symbols)
            for namespace, name, usual, replacement in _REPLACED:
                if namespace.get(name) is usual:
                    namespace[name] = replacement
        yield
    finally:
        with _lock:
            tracing.discard(symbols)
            for namespace, name, usual, replacement in () if tracing else _REPLACED:
                if namespace.get(name) is replacement:
                    namespace[name] = usual


def kind_of(array: ndarray) -> Hashable:
    """All about an argument that no symbol stands for."""
    edge = edge_of(array)
    role = array._read_only, edge is not None, is_differentiable(edge)
    return array.dtype, array.device, tuple(map(bool, array.shape)), array._contiguous, role


def values_of(arrays: Sequence[ndarray]) -> list[int]:
    """Of the symbols: each size that is not 0, and then the strides of each array that is not in C order."""
    found = [size for x in arrays for size in x.shape if size]
    return found + [stride for x in arrays if not x._contiguous for stride in x._strides]


def axes_of(arrays: Sequence[ndarray]) -> dict[int, tuple[ndarray, int]]:
    """By its number, the array and the axis that each symbol for a size comes from."""
    return dict(enumerate((x, axis) for x in arrays for axis, size in enumerate(x.shape) if size))


def make_symbolic(arrays: Sequence[ndarray]) -> Symbols:
    """Changes the arrays, which have to be a trace's own. The symbols are in the order of `values_of`."""
    symbols = Symbols(user_line)

    def new(letter: str, example: int, least: float) -> Size:
        return Size(symbols, symbols.new(f"{letter}{len(symbols.names)}", example, least))

    shapes = [tuple(size and new("n", size, 1) for size in x.shape) for x in arrays]
    for array, shape in zip(arrays, shapes, strict=True):
        strides = None if array._contiguous else tuple(new("stride", step, -math.inf) for step in array._strides)
        if shape:
            array._symbolic = SymbolicLayout(symbols, shape, strides)
    return symbols
