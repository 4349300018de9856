"""Traces a function only to show its graph."""

import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from glueball.graph.guards.custom_gradients import CustomGradients
from glueball.graph.guards.guard import Guard
from glueball.graph.inspect import display
from glueball.graph.ir import descriptions
from glueball.graph.ir.graph import Graph, OpNode, Value
from glueball.graph.passes import differentiation
from glueball.graph.passes.fusion import fuse
from glueball.graph.passes.pipeline import arranged
from glueball.graph.runtime.options import HybridizeError
from glueball.graph.runtime.tape_copy import nodes_behind
from glueball.graph.trace import symbolic_sizes
from glueball.graph.trace.base import UnrepeatableError
from glueball.graph.trace.breaking_tracer import BreakingTracer
from glueball.graph.trace.graph_breaks import captured_by
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.asarray import CONSTANT, Literal
from glueball.nd.core.operator import Kind
from glueball.nd.core.tape import is_differentiable
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call, edge_of
from glueball.pyx.state import current_state
from glueball.pyx.symbols import Symbols


class _DisplayTracer(BreakingTracer):
    """Shows the graph of this one call, proved or not."""

    def leave_to_retracing(self, reason: str, stores: bool = False) -> None:
        if current_state().tracer is self:  # the call is not over, and cannot go on as one graph
            self.fall_back(reason, with_line=False)
        self.stores, self.end_of_forward = stores, self.mark()


def graph_of(
    name: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    names: Callable[[], Mapping[int, str]],
    exact: bool,
) -> display.Graph:
    """`names` gives those of captured arrays by their ids, once the trace has initialized them."""
    try:
        guard = Guard(thorough=True)
        guard.watch(function)
        is_symbolic = not (guard.obstacle or guard.needs_plain_sizes)
        tracer = _DisplayTracer(descriptions.flatten((args, kwargs))[0], guard, is_symbolic, draws=False)
        tracer.is_exact = exact
        results = descriptions.flatten(tracer.run(function, (args, kwargs)))[0]
        if tracer.active:
            tracer.admit(results)
        if not tracer.active:
            raise UnrepeatableError(tracer.reason)
        with symbolic_sizes.using(tracer.symbols):
            shown = (_with_breaks if tracer.intercepts else _without_breaks)(name, tracer, results, names(), exact)
        for graph in filter(None, [shown, shown.backward]):
            graph.symbols, graph.conditions = _legend(tracer.symbols)
        if tracer.stores:  # the arrays that it has stored need their values
            tracer.forget_since(tracer.end_of_forward)
            tracer.fall_back("")
            guard.rewrite_changes(tracer.given.restored)
        return shown
    except descriptions.OpaqueValueError as error:
        raise HybridizeError(f"{name} has no graph, because it takes or returns a {error}") from None
    except UnrepeatableError as error:
        raise HybridizeError(f"{name} has no graph, because {error}") from None


def _legend(symbols: Symbols) -> tuple[dict[str, int], list[str]]:
    """The symbols that remain, with the example's values, and the conditions on them."""
    numbered = enumerate(zip(symbols.names, symbols.examples, strict=True))
    free = {name: value for number, (name, value) in numbered if symbols.is_free(number)}
    return free, [f"{x.text(symbols.names)} (at {os.path.basename(x.line)})" for x in symbols.remaining_conditions]


def _input_names(arguments: Sequence[ndarray], others: Sequence[ndarray], names: Mapping[int, str]) -> list[str]:
    numbers = itertools.count()
    captured = [names.get(id(x)) or f"captured{next(numbers)}" for x in others]
    return [*(f"x{position}" for position in range(len(arguments))), *captured]


def _shown(name: str, graph: Graph, names: Mapping[Value, str], exact: bool) -> display.Graph:
    arrange = functools.partial(arranged, exact)
    return display.Graph(name, *arrange(graph), names, arrange=arrange)


def _without_breaks(
    name: str, tracer: GraphTracer, results: Sequence[ndarray], known: Mapping[int, str], exact: bool
) -> display.Graph:
    inputs = tracer.inputs
    labels = _input_names([x.array for x in tracer.arguments], [x.array for x in tracer.captured], known)
    labels += [f"key{number}" for number in range(len(tracer.keys))]
    names = {given.value: label for given, label in zip(inputs, labels, strict=True)}
    written = [given.array for given in inputs if given.array._storage in tracer.written]
    outputs = list(map(tracer.value_of, [*results, *written]))
    forward = Graph(list(names), list(tracer.nodes), outputs)
    differentiable, backward = [result for result in results if is_differentiable(edge_of(result))], None
    if differentiable:
        custom = CustomGradients.among(tracer, nodes_behind(inputs, differentiable))
        backward = differentiation.trace_backward(tracer, differentiable, custom)
    with tracer.symbols.closed():
        shown = _shown(name, forward, names, exact)
        if backward is None:
            return shown
        residuals = differentiation.choose_residuals(forward, backward, (), exact)
        names = {value: names.get(value) or f"saved{number}" for number, value in enumerate(residuals.saved)}
        names |= {value: f"head{number}" for number, value in enumerate(backward.cotangents)}
        shown.backward = _shown(f"{name}.backward", differentiation.backward_graph(residuals, backward), names, exact)
    return shown


class _Opaque(NamedTuple):
    """Stands for the call and the operator of a step that no graph holds."""

    name: str
    kind: Kind = Kind.OPAQUE
    repeats: bool = False
    streams: bool = False

    @property
    def op(self) -> "_Opaque":
        return self


def _with_breaks(
    name: str, tracer: GraphTracer, results: Sequence[ndarray], known: Mapping[int, str], exact: bool
) -> display.Graph:
    def new_value(x: ndarray) -> Value:
        return Value((-1,) * x.ndim if id(x) in tracer.varying else x.shape, x.dtype, x.device)

    arguments = [argument.array for argument in tracer.arguments]
    captured = captured_by(tracer.steps, arguments, results)
    values = {id(x): new_value(x) for x in (*arguments, *captured)}
    names = dict(zip(values.values(), _input_names(arguments, captured, known), strict=True))
    nodes = []
    for _, inputs, outputs, _, site, what, _ in tracer.steps:
        read = [values[id(x)] for x in inputs]
        values.update((id(x), new_value(x)) for x in outputs or inputs[:1])
        if isinstance(what, Literal):
            what = CONSTANT.make_call((), what)
        call = _Opaque(what) if isinstance(what, str) else what
        nodes.append(OpNode(cast(Call, call), read, [values[id(x)] for x in outputs or inputs[:1]], site))
    graph = Graph(list(names), nodes, [values[id(x)] for x in results])
    with tracer.symbols.closed():
        return display.Graph(name, graph, fuse(graph), names, arrange=functools.partial(arranged, exact))
