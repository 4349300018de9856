"""The base of the built-in optimizers. Their rule is written with ordinary operators, and runs as one graph."""

import itertools
import math
import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy

from glueball.backends.dtypes import FLOAT64, computing, is_16_bit_float, is_float
from glueball.graph.runtime.cache import GraphCache
from glueball.nd.autograd.row_sparse import RowSparse, update_rows
from glueball.nd.core.asarray import from_host
from glueball.nd.core.modes import pause, stop_tracing
from glueball.nd.core.writes import assign, require_writable
from glueball.nd.ops.primitives.elementwise import clip
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.pyx.array import ndarray
from glueball.train.optimizer.base import Optimizer, as_taken, by_device
from glueball.train.optimizer.master_weights import reconciled

_SETS_OF_WEIGHTS = 8
_WRITER = "the optimizer's update"
_updating_methods = operator.attrgetter("update", "step", "fused_step")
_decay_in = operator.itemgetter(2)  # a row of numbers


class _Graphs:
    """One graph updates all the weights. If the set with gradients keeps changing, each shape gets a graph."""

    def __init__(self, name: str) -> None:
        self.together = GraphCache(name, _WRITER, fixed_sizes=True)
        self._by_shape: dict[Hashable, GraphCache] = {}
        self._sets: set[Hashable] = set()  # of the indices that are updated together: the first, and any that stay
        self._latest: deque[Hashable] = deque(maxlen=_SETS_OF_WEIGHTS)

    def update(
        self,
        function: Callable[..., Any],
        indices: Hashable,
        rows: Sequence[Sequence[float]],
        arrays: Sequence[Sequence[Any]],
        flags: dict[str, bool],
    ) -> None:
        """`arrays` are the weights, the gradients and the states. Both ways give the same bits."""
        table = numpy.array(rows, FLOAT64)
        if indices not in self._sets:
            self._latest.append(indices)
            if len(self._sets) < _SETS_OF_WEIGHTS or self._latest.count(indices) == _SETS_OF_WEIGHTS:
                self._sets.add(indices)
        if indices in self._sets:
            self.together.call(function, (from_host(table, FLOAT64, arrays[0][0].device), *arrays), flags)
            return
        for row, weight, *others in zip(table, *arrays, strict=True):
            if (graphs := self._by_shape.get(weight.shape)) is None:
                graphs = self._by_shape[weight.shape] = GraphCache(self.together.name, _WRITER, fixed_sizes=True)
            own = from_host(row[None], FLOAT64, weight.device)
            graphs.call(function, (own, [weight], *([x] for x in others)), flags)


class FusedOptimizer(Optimizer):
    """A subclass names its state in `__glueball_state_names__`, and defines its coefficients and its rule.

    The coefficients reach the graph as an array, so a changing learning rate never means tracing again.

    With `lazy_update`, a row-sparse gradient goes to the rule's kernel in `pyx/cpu/updates.hpp` instead, which takes
    the number of rows at run time.
    """

    lazy_update = False
    __glueball_couples_decay__ = True
    __glueball_clips_after_decay__ = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.__glueball_graphs__ = _Graphs(type(self).__name__)
        self.__glueball_count_at_creation__: dict[Hashable, int] = {}

    def create_state(self, index: Hashable, weight: ndarray) -> Any:
        """Zeros: None, one array or a tuple, as the rule needs. They are float32 for a 16-bit weight."""
        self.__glueball_count_at_creation__[index] = self._index_update_count.get(index, self.begin_num_update)
        arrays = tuple(zeros_like(weight, computing(weight.dtype)) for _ in self.__glueball_state_names__)
        return arrays[0] if len(arrays) == 1 else (arrays or None)

    def __glueball_coefficients__(self, rate: float, decay: float, age: int) -> Sequence[float]:
        """The numbers that the rule needs, for a weight whose state now gets its update number `age`."""
        raise NotImplementedError

    def __glueball_adapted__(self, weight: ndarray, grad: ndarray, *coefficients: ndarray) -> Sequence[ndarray]:
        """The coefficients for the rule, for where they depend on the gradient before clipping and decay."""
        return coefficients

    def __glueball_rule__(self, weight: ndarray, grad: ndarray, state: Any, *coefficients: ndarray) -> ndarray:
        """Update the state, and return the new weight."""
        raise NotImplementedError

    def __glueball_row_rule__(self, state: Any) -> tuple[str, Sequence[ndarray]]:
        """The name of the rule's kernel for rows, and the state's arrays."""
        raise NotImplementedError

    def __glueball_portions__(self, *arguments: Sequence[Any]) -> Iterator[Sequence[Sequence[Any]]]:
        yield arguments

    @property
    def __glueball_takes_rows__(self) -> bool:
        return self.lazy_update

    def step(
        self,
        indices: Sequence[Hashable],
        weights: Sequence[ndarray],
        grads: Sequence[ndarray | RowSparse],
        states: Sequence[Any],
    ) -> None:
        self.__step(indices, weights, grads, states, masters=False)

    def update_multi_precision(
        self,
        indices: Sequence[Hashable],
        weights: Sequence[ndarray],
        grads: Sequence[ndarray | RowSparse],
        states: Sequence[Any],
    ) -> None:
        """The masters join the rule's graph, unless there are lazy rows or a subclass expects to see the update."""
        if (
            not self.multi_precision
            or (self.lazy_update and RowSparse in map(type, grads))
            or _updating_methods(type(self)) != _updating_methods(FusedOptimizer)
        ):
            return super().update_multi_precision(indices, weights, grads, states)
        with pause():
            self.__step(indices, weights, grads, states, masters=True)

    def __step(
        self, indices: Sequence[Hashable], weights: Sequence[ndarray], grads: Any, states: Sequence[Any], masters: bool
    ) -> None:
        self._update_count(list(indices))
        rows, grads = self.__numbers(indices), as_taken(self, grads)
        dense: list[Sequence[Any]] = [rows, weights, grads, states]
        if RowSparse in map(type, grads):
            is_dense = [not isinstance(grad, RowSparse) for grad in grads]
            for numbers, weight, grad, state in zip(*dense, strict=True):
                if isinstance(grad, RowSparse):
                    self.__step_rows(numbers, weight, grad, state)
            dense = [list(itertools.compress(column, is_dense)) for column in dense]
        decays = self.__glueball_couples_decay__ and (self.wd != 0 or any(map(_decay_in, rows)))
        flags = {"clips": self.clip_gradient is not None, "decays": decays, "masters": masters}
        for rows, *arrays in by_device(*dense):  # a graph runs on one device
            self.__glueball_graphs__.update(self.__update_all, tuple(indices), rows, arrays, flags)

    def __numbers(self, indices: Sequence[Hashable]) -> list[Sequence[float]]:
        """A row for each weight. Most are alike, and are worked out once."""
        # The bias to correct is that of a state's zeros, however many updates came before them.
        ages = [
            self._index_update_count[index] - self.__glueball_count_at_creation__.get(index, 0) for index in indices
        ]
        kind = type(self)
        rates = self._get_lrs(indices) if kind._get_lr is Optimizer._get_lr else map(self._get_lr, indices)
        decays = self._get_wds(indices) if kind._get_wd is Optimizer._get_wd else map(self._get_wd, indices)
        keys = list(zip(rates, decays, ages, strict=True))
        shared = (self.rescale_grad, self.clip_gradient or math.inf)
        rows = {key: (*shared, key[1], *self.__glueball_coefficients__(*key)) for key in set(keys)}
        return list(map(rows.__getitem__, keys))

    def __step_rows(self, numbers: Sequence[float], weight: ndarray, grad: RowSparse, state: Any) -> None:
        stop_tracing("it updates rows lazily")
        rule, arrays = self.__glueball_row_rule__(state)
        for array, dtype in [(weight, grad.dtype), *((x, computing(grad.dtype)) for x in arrays)]:
            require_writable(array)
            if (array.shape, array.dtype, array.device) != (grad.shape, dtype, grad.device):
                raise ValueError(
                    f"{type(self).__name__}: {grad} on {grad.device} does not fit a weight or state of {array.dtype} "
                    f"with shape {array.shape} on {array.device}"
                )
        update_rows(rule, weight, grad, arrays, numbers, _decay_in(numbers) != 0, _WRITER)

    def __update_all(
        self,
        table: ndarray,
        weights: Sequence[ndarray],
        grads: Sequence[ndarray],
        states: Sequence[Any],
        clips: bool,
        decays: bool,
        masters: bool,
    ) -> None:
        tables = {dtype: table.astype(computing(dtype)) for dtype in dict.fromkeys(weight.dtype for weight in weights)}
        negated = {dtype: -numbers for dtype, numbers in tables.items()} if clips else {}  # once for all weights
        for row, (weight, grad, state) in enumerate(zip(weights, grads, states, strict=True)):
            if not is_float(weight.dtype):
                raise TypeError(
                    f"{type(self).__name__}: cannot train a weight of {weight.dtype}; set its grad_req to 'null'"
                )
            numbers = tables[weight.dtype]
            rescale, bound, decay, *coefficients = (numbers[row, column, ...] for column in range(table.shape[1]))
            wide_weight, grad = (x.astype(numbers.dtype, copy=False) for x in (weight, grad))
            master = None
            if masters and is_16_bit_float(weight.dtype):
                master, state = state
                wide_weight = reconciled(weight, master)
            grad = grad * rescale
            adapted = self.__glueball_adapted__(wide_weight, grad, *coefficients)
            if decays and self.__glueball_clips_after_decay__:
                grad = grad + decay * wide_weight
            if clips:
                grad = clip(grad, negated[weight.dtype][row, 1, ...], bound)
            if decays and not self.__glueball_clips_after_decay__:
                grad = grad + decay * wide_weight
            updated = self.__glueball_rule__(wide_weight, grad, state, *adapted)
            if master is not None:
                assign(master, updated, _WRITER)
            assign(weight, updated, _WRITER)
