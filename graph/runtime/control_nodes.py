"""Puts a branch or a loop into a trace as one node. Where no node can stand for it, these raise UnrepeatableError."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from glueball.backends.dtypes import BOOL, is_inexact
from glueball.graph.guards.guard import Guard
from glueball.graph.ir import descriptions
from glueball.graph.ir.control_flow import If, Loop
from glueball.graph.ir.graph import Value
from glueball.graph.passes.control_flow import IF, LOOP, cut
from glueball.graph.runtime import control_gradients as control_gradients  # which lets the operators be recorded
from glueball.graph.trace.base import UnprovedError, UnrepeatableError
from glueball.graph.trace.bodies import BodyTracer, NotYetError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.asarray import array
from glueball.nd.core.callsite import user_line
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import is_recording, sized_by_values, unrecorded
from glueball.nd.core.tape import Flat, is_differentiable
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.sizes import Size, fixed, settled

_GIVEN = "a list or dict that it was given"


def layouts(tree: Any, with_sizes: bool = True) -> Any:
    """Equal for equal pytrees of alike arrays."""
    return pytree.map_arrays(lambda x: (x.dtype.name, x.shape if with_sizes else x.ndim, x.device), tree)


def _are_interchangeable(first: Any, second: Any, with_sizes: bool = True) -> bool:
    """A node passes arrays on by position, so unlike `==` this minds the order of keys, and tells 1 from 1.0."""
    outlines = [descriptions.flatten(layouts(tree, with_sizes))[1] for tree in (first, second)]
    return outlines[0] == outlines[1]


def _with_arrays(tree: Any, arrays: Sequence[ndarray]) -> Any:
    remaining = iter(arrays)
    return pytree.map_arrays(lambda x: next(remaining), tree)


@contextlib.contextmanager
def _leaving_no_mark(reached: Sequence[Any], given: Any = (), is_provable: bool = True) -> Iterator[None]:
    """Unlike the tracer's guard, this one sees the locals of the `forward` that made the functions."""
    guard = Guard(thorough=True)
    guard.watch(tuple(reached))
    guard.watch(given, _GIVEN)
    if guard.obstacle and is_provable:
        raise UnprovedError(guard.obstacle)
    try:
        yield
    finally:
        change = guard.undo()
    if change is not None:
        raise NotYetError(f"it changes {change.what}")


def _trace(tracer: BodyTracer, function: Callable[..., Any], *args: Any) -> Any:
    with _leaving_no_mark([function], args), tracer.running():
        returned = function(*args)
        tracer.admit(descriptions.flatten(returned)[0])
    return returned


def outputs_if_it_ran(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Arrays without values that are like a body's outputs, or no arrays if that cannot be known."""
    tracer, returned = BodyTracer(only_for_shapes=True), list[Any]([[]])
    with contextlib.suppress(UnrepeatableError), _leaving_no_mark([function], args, is_provable=False):
        with unrecorded(), tracer.running():
            found = function(*args)
            descriptions.flatten(found)
        returned = found
    return returned[0]


def _captured_by(*tracers: BodyTracer) -> list[ndarray]:
    return list({id(given.array): given.array for tracer in tracers for given in tracer.captured}.values())


def _check_operands(operands: Sequence[ndarray], results: Sequence[ndarray]) -> None:
    if not (operands and results):
        raise UnprovedError("it takes or gives no arrays")
    if len({x.device for x in (*operands, *results)}) > 1:
        raise UnprovedError("it uses arrays on several devices")
    if is_recording() and any(not is_inexact(x.dtype) and is_differentiable(edge_of(x)) for x in operands):
        raise UnprovedError("it differentiates integers")


def _symbols_of(tracer: GraphTracer) -> Any:
    symbols = tracer.symbols
    return tuple(settled(Size(symbols, symbols.simplified(("symbol", at)))) for at in range(len(symbols.names)))


def _remark(tracer: GraphTracer, name: str, bodies: dict[str, BodyTracer]) -> None:
    tracer.remarks.append(f"{name} at {user_line()} is one node")
    for role, body in bodies.items():
        names = dict.fromkeys(node.name for node in body.nodes if node.inputs and not node.is_free)
        names.pop(COPY.name, None)
        tracer.remarks.append(f"  {role}: {', '.join(names) or 'nothing to compute'}")
        tracer.remarks += [f"    {line}" for line in body.remarks]


def _as_flag(value: Any, like: ndarray) -> ndarray:
    with unrecorded():
        flag: ndarray = value if isinstance(value, ndarray) else array(bool(value), BOOL, like.device)
        return (flag.reshape(()) if flag.ndim else flag).astype(BOOL, copy=False)


def branch(tracer: GraphTracer, predicate: ndarray, functions: Sequence[Callable[..., Any]], operands: Any) -> Any:
    inner = [BodyTracer(), BodyTracer()]
    returned = [_trace(each, function, *operands) for each, function in zip(inner, functions, strict=True)]
    if not _are_interchangeable(returned[0], returned[1], with_sizes=False):
        raise UnrepeatableError("the branches return different nestings, orders of keys, dtypes or ranks")
    if layouts(returned[0]) != layouts(returned[1]):
        raise UnprovedError("the branches return arrays of different sizes")
    captured, results = _captured_by(*inner), list(map(pytree.array_leaves, returned))
    first_keys = [key for each in inner for key in each.first_keys]
    _check_operands([predicate, *captured, *first_keys], results[0])

    bodies = []
    for each, own in zip(inner, results, strict=True):
        following = [each.borrow_keys(predicate.device)] if first_keys else []
        bodies.append(each.body([*captured, *each.first_keys], [*own, *following]))
    keys = [tracer.borrow_keys(predicate.device)] if first_keys else []
    attrs = If(bodies[0], bodies[1], _symbols_of(tracer))
    found = IF(*captured, *keys, _as_flag(predicate, predicate), attrs=attrs)
    outputs = (found,) if isinstance(found, ndarray) else found
    if keys:
        tracer.return_keys(keys[0], outputs[-1])
    _remark(tracer, "cond", {"then": inner[0], "otherwise": inner[1]})
    return _with_arrays(returned[0], outputs)


def _arguments(tracer: BodyTracer, tree: Any, are_rows: bool = False) -> Any:
    """A carried value may come to be on the tape, even if the first is not."""

    def argument(x: ndarray) -> ndarray:
        varies = is_recording() and is_inexact(x.dtype) and (not are_rows or edge_of(x) is not None)
        return tracer.argument(Value(x.shape[are_rows:], x.dtype, x.device), (Flat(), 0) if varies else None)

    return pytree.map_arrays(argument, tree)


def loop(
    tracer: GraphTracer,
    step: Callable[..., tuple[Any, Any]],
    states: Any,
    data: Any = None,
    condition: Callable[..., Any] | None = None,
    limit: int | None = None,
) -> tuple[Any, Any]:
    """`step(states, row)` gives the outputs and the next states. There is either `data` or a `condition(states)`."""
    if condition is None and tracer.is_exact and is_recording():
        raise UnrepeatableError("exact=True adds gradients in the order of imperative mode")
    inner, tester = BodyTracer(is_sure_to_run=condition is None), BodyTracer()
    own_states, row = _arguments(inner, states), _arguments(inner, data, are_rows=True)
    arguments = pytree.array_leaves(own_states), pytree.array_leaves(row)
    outputs, following = _trace(inner, step, own_states, row)
    with inner.running():
        if not _are_interchangeable(following, states):
            raise UnrepeatableError("the loop variables change their nesting, order of keys, shapes or dtypes")
    initial, scanned, rows = map(pytree.array_leaves, (states, data, outputs))
    keys = inner.first_keys
    results = [*pytree.array_leaves(following), *(inner.borrow_keys(key.device) for key in keys), *rows]

    tested, verdict = [], []
    if condition is not None:
        _check_operands(results, results)
        own_states = _arguments(tester, states)
        tested = pytree.array_leaves(own_states)
        verdict = [_trace(tester, _verdict, condition, own_states, results[0])]
        if tester.first_keys:
            raise UnprovedError("its condition draws random numbers")
    captured = _captured_by(inner, tester)
    _check_operands([*initial, *scanned, *captured], [*results, *verdict])

    inputs = [*arguments[0], *keys, *arguments[1], *captured]
    attrs = Loop(
        inner.body(inputs, results),
        carried=len(initial) + len(keys),
        scanned=len(scanned),
        condition=tester.body([*tested, *keys, *captured], verdict) if verdict else None,
        limit=limit,
        keeps_history=bool(scanned) and is_recording() and any(map(edge_of, (*initial, *scanned, *captured))),
        symbols=_symbols_of(tracer),
    )
    borrowed = [tracer.borrow_keys(key.device) for key in keys]
    operands, is_unbounded = [*initial, *borrowed, *scanned, *captured], bool(verdict and rows) and limit is None
    first = attrs._replace(body=inner.body(inputs, results[: attrs.carried])) if is_unbounded else attrs
    finals, last_keys, stacks = cut(LOOP.all_outputs(*operands, attrs=first), len(initial), len(keys))
    if borrowed:
        tracer.return_keys(borrowed[0], last_keys[0])
    if is_unbounded:
        stacks = _unbounded_stacks(attrs, operands, count=stacks[-1])
    if condition is None:
        _remark(tracer, "foreach", {"body": inner})
    else:
        _remark(tracer, "while_loop", {"condition": tester, "body": inner})
    return _with_arrays(outputs, stacks), _with_arrays(following, finals)


def _unbounded_stacks(attrs: Loop, operands: Sequence[ndarray], count: ndarray) -> list[ndarray]:
    """Runs the loop again, now that its number of iterations says how many rows there are."""

    def while_loop_outputs(count: ndarray, symbols: tuple[int, ...], *operands: ndarray) -> list[ndarray]:
        rows = int(count)
        bounded = attrs._replace(limit=1 << rows.bit_length(), symbols=fixed(symbols))  # so that few plans serve all
        return [stack[:rows].copy() for stack in LOOP.all_outputs(*operands, attrs=bounded)[attrs.carried : -1]]

    return sized_by_values(while_loop_outputs, count, attrs.symbols, *operands)


def _verdict(condition: Callable[..., Any], states: Any, like: ndarray) -> ndarray:
    return _as_flag(condition(states), like)
