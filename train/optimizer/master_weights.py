"""float32 master copies of float16 and bfloat16 weights, in which updates too small for 16 bits add up."""

from collections.abc import Sequence
from typing import Any

from glueball.backends.dtypes import FLOAT32
from glueball.graph.runtime.cache import GraphCache
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.writes import assign
from glueball.nd.ops.primitives.elementwise import where
from glueball.pyx.array import ndarray

_WRITER = "the optimizer's update"


def reconciled(weight: ndarray, master: ndarray) -> ndarray:
    """A weight that is no longer its master's rounding has been loaded or written since, and takes precedence."""
    return where(master.astype(weight.dtype) == weight, master, weight.astype(FLOAT32))


def _widen(triples: Sequence[tuple[ndarray, ndarray, ndarray]]) -> list[ndarray]:
    for weight, _, master in triples:
        assign(master, reconciled(weight, master), _WRITER)
    return [grad.astype(FLOAT32) for _, grad, _ in triples]


def _narrow(pairs: Sequence[tuple[ndarray, ndarray]]) -> None:
    for weight, master in pairs:
        assign(weight, master, _WRITER)


class MasterWeights:
    """Both ends of an update through master copies, on one device. A `RowSparse` limits it to its rows."""

    def __init__(self) -> None:
        self._widening, self._narrowing = (GraphCache("multi_precision", _WRITER) for _ in range(2))

    def before_update(self, weights: Sequence[ndarray], grads: Sequence[Any], masters: Sequence[ndarray]) -> list[Any]:
        """Make the masters current, and return the gradients in float32."""
        triples = list(zip(weights, grads, masters, strict=True))
        dense = iter(self._widening.call(_widen, ([x for x in triples if not isinstance(x[1], RowSparse)],), {}))
        widened = []
        for weight, grad, master in triples:
            if isinstance(grad, RowSparse):
                master[grad.indices] = reconciled(weight[grad.indices], master[grad.indices])
                widened.append(RowSparse._unchecked(grad.indices, grad.values.astype(FLOAT32), grad.shape))
            else:
                widened.append(next(dense))
        return widened

    def after_update(self, weights: Sequence[ndarray], grads: Sequence[Any], masters: Sequence[ndarray]) -> None:
        """Round the masters into the weights."""
        dense = []
        for weight, grad, master in zip(weights, grads, masters, strict=True):
            if isinstance(grad, RowSparse):
                weight[grad.indices] = master[grad.indices]
            else:
                dense.append((weight, master))
        self._narrowing.call(_narrow, (dense,), {})
