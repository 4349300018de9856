"""Mixed precision: inside a converted block, products narrow their operands and delicate functions widen theirs.

The casts are ordinary operators, so the tape, graphs and devices need to know nothing of this.
"""

import sys
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from glueball.backends.dtypes import FLOAT32, DType, is_16_bit_float
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.state import Setting, current_state

Operand = TypeVar("Operand")

# The modules under `nd/` that only pass a user's call on.
_FORWARDING = ("glueball.nd.methods", "glueball.nd.interop.", "glueball.nd.ops.linalg.strict_forms")


class Autocast(NamedTuple):
    dtype: DType  # of products
    copies: dict[Hashable, tuple[ndarray, ndarray]]  # each after its weight, whose id is in the key


autocast: ContextVar[Autocast | None] = ContextVar("glueball_autocast", default=None)


def autocast_dtype() -> DType | None:
    scope = autocast.get()
    return None if scope is None else scope.dtype


def autocasting(dtype: DType | None) -> Setting:
    """A scope in which products compute in this dtype, or with None in that of their operands."""
    scope = autocast.get()
    copies = {} if scope is None else scope.copies
    return Setting(autocast, None if dtype is None else Autocast(dtype, copies))


def narrowed(*operands: Operand) -> tuple[Operand, ...]:
    """The factors of a product in the dtype for products, unless one is float64, complex or whole.

    Like the two below, a public function calls it directly.
    """
    if (scope := autocast.get()) is None or _is_inner_call() or not all(x is None or _may_cast(x) for x in operands):
        return operands
    return tuple([_cast(x, scope.dtype, scope) for x in operands])


def widened_if_mixed(x: Operand) -> Operand:
    """In float32, for a function whose result may not fit 16 bits."""
    if (scope := autocast.get()) is None or _is_inner_call() or not _may_cast(x):
        return x
    return _cast(x, FLOAT32, scope)


def matched(x: ndarray, like: ndarray) -> ndarray:
    """In the other's dtype, for a function that takes only one and needs no particular one."""
    if (scope := autocast.get()) is None or not (_may_cast(x) and _may_cast(like)):
        return x
    return _cast(x, like.dtype, scope)


def _may_cast(x: object) -> bool:
    return isinstance(x, ndarray) and (x.dtype == FLOAT32 or is_16_bit_float(x.dtype))


def _is_inner_call() -> bool:
    """Whether the public function is a part of another, as `@` is of `lstsq`, which has chosen its own precision."""
    frame: Any = sys._getframe(2).f_back
    while frame is not None and (module := str(frame.f_globals.get("__name__"))).startswith("glueball.nd."):
        if not module.startswith(_FORWARDING):
            return True
        frame = frame.f_back
    return False


def _cast(x: Operand, dtype: DType, scope: Autocast) -> Operand:
    return cast(Operand, _converted(x, dtype, scope)) if isinstance(x, ndarray) and x.dtype != dtype else x


def _converted(x: ndarray, dtype: DType, scope: Autocast) -> ndarray:
    state = current_state()
    tracer = state.tracer
    if tracer is not None and not tracer.allows_autocast:
        reason = "it uses mixed precision; undo that with amp.convert_hybrid_block(block, 'float32')"
        tracer.fall_back(reason)
    # A lazy tracer would let a proved child keep its parent's copy for good.
    if x._leaf is None or (tracer is not None and tracer.is_lazy):
        return x.astype(dtype)
    place = None if tracer is None else tracer.place[2:]  # a Composite or an activation checkpoint makes its own
    key = id(x), x._storage.version, dtype, state.recording, tracer, place
    _, copy = scope.copies.get(key, (x, None))
    if copy is None or ((edge := edge_of(copy)) is not None and edge[0].released):
        _, copy = scope.copies[key] = x, x.astype(dtype)
    return copy
