"""The tracer of a whole call, which carries on past a size that depends on values.

Such a size is a graph break, at which it runs its log. From then on it `intercepts`: it computes at once, and only
notes the steps, for a `SegmentedExecutable`. A function of an array of such a size is one step.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

from glueball.graph.ir import descriptions
from glueball.graph.trace.base import VARYING, Compiler
from glueball.graph.trace.base_guard import BaseGuard
from glueball.graph.trace.graph_breaks import SegmentedExecutable, WholeCall
from glueball.graph.trace.sized_steps import with_placeholders
from glueball.graph.trace.symbolic_sizes import axes_of
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.modes import calls_sized_by_values
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.state import Scope, Setting
from glueball.pyx.symbolic_layout import MeasuredLayout

_READS_SIZE = "Python needs the value of a size that depends on an array's values"


class BreakingTracer(GraphTracer):
    def __init__(self, arguments: Sequence[ndarray], guard: BaseGuard, is_symbolic: bool, draws: bool = True) -> None:
        super().__init__(arguments, guard, draws, is_symbolic)
        self._argument_symbols = len(self.symbols.names)  # the later ones depend on values
        self._axes = axes_of([argument.array for argument in self.arguments]) if is_symbolic else {}

    def call_on_values(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._as_one_step(function, args, kwargs, reads_values=True)

    def _as_one_step(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], reads_values: bool
    ) -> Any:
        """Run a function now, and note it as one step whose results may have other sizes next time."""
        inputs = descriptions.arrays_in((args, kwargs))
        if getattr(function, "has_bodies", False):  # which were traced for the example
            self.leave_to_retracing(f"it has a loop or a branch, and {VARYING}")
            return function(*args, **kwargs)
        try:
            whole = WholeCall.of(function, args, kwargs)
        except descriptions.OpaqueValueError as error:
            self.fall_back(f"it passes a {error} along with a size that depends on an array's values")
        if not (self.active and self._break_graph()):
            return function(*args, **kwargs)
        plain = {name: sizes.example(value) for name, value in kwargs.items()}
        with Setting(calls_sized_by_values, calls := list[Any]()):
            result = self.run_untraced(functools.partial(function, *sizes.example(args), **plain))
        if not descriptions.holds_only_arrays(result):
            self.fall_back("Python reads a value that depends on an array's values")
            return result
        outputs, description = pytree.flatten(result)
        name = getattr(function, "name", None) or function.__name__.strip("_")
        self.note(whole, inputs, outputs, name, varies=reads_values or bool(calls))
        self.mark_varying([output for output in outputs if not any(output is given for given in inputs)])
        return pytree.unflatten(description, outputs)  # so that the fields of a key-value cache are steps too

    def _break_graph(self) -> bool:
        """Compute everything from here on. False if it fell back instead."""
        if self.is_in_backward:
            self.fall_back(VARYING)
        elif self._need_for_fixed_sizes:
            self.leave_to_retracing(f"{self._need_for_fixed_sizes} and {VARYING}")
        elif not self.intercepts:
            self.intercepts = self.symbols.computes = True
            with self.symbols.suspended():
                self._run_log()
        return self.active

    def intercept(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        has_varying_arrays = not self.varying.isdisjoint(map(id, descriptions.arrays_in((args, kwargs))))
        if not (has_varying_arrays or self._are_measured(with_placeholders((args, [*kwargs.values()]))[1])):
            return NotImplemented
        return self._as_one_step(function, args, kwargs, reads_values=False)

    def _are_measured(self, symbols: Collection[int]) -> bool:
        return any(number >= self._argument_symbols for number in symbols)

    def read_sizes(self, array: ndarray) -> None:
        """Sizes that depend on values get symbols once Python asks for them."""
        if id(array) not in self.varying or array._symbolic is not None:
            return
        if not self._argument_symbols:
            return self.leave_to_retracing(_READS_SIZE)
        with Scope(None, None, hides_tracer=True):
            examples, strides = array.shape, array._strides
        first, symbols = len(self.symbols.names), self.symbols
        shape = tuple(sizes.Size(symbols, symbols.new(f"n{at}", x, least=0)) for at, x in enumerate(examples, first))
        self._axes |= {first + axis: (array, axis) for axis in range(array.ndim)}
        array._symbolic = MeasuredLayout(symbols, shape, strides)

    def finish_with_breaks(
        self, description: Hashable, results: Sequence[ndarray], compiler: Compiler
    ) -> SegmentedExecutable | None:
        """None if it relies on more than the arguments' sizes, since a call could not turn back halfway."""
        if any(isinstance(step.what, Call) and step.what.op.has_bodies for step in self.steps):
            self.symbols.fix_all()  # bodies have this trace's symbols, and a segment has its own
        if any(self._are_measured(condition.symbols) for condition in self.symbols.conditions):
            self.leave_to_retracing(_READS_SIZE)
            return None
        arguments = [argument.array for argument in self.arguments]
        executable = SegmentedExecutable(self.steps, arguments, description, results, self._axes, compiler)
        self._fix_sizes()
        return executable

    def _fix_sizes(self) -> None:
        super()._fix_sizes()
        self.conditions_before_fixing = [x for x in self.conditions_before_fixing if not self._are_measured(x.symbols)]
