"""Branches and loops that depend on values or sizes, and yet are one node in the graph of a hybridized block."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from glueball.graph.ir import descriptions
from glueball.graph.runtime import control_nodes
from glueball.graph.runtime.control_nodes import layouts, outputs_if_it_ran
from glueball.graph.runtime.retracing import Retracer
from glueball.graph.trace.base import VARYING, UnprovedError, UnrepeatableError, current_tracer
from glueball.graph.trace.bodies import NotYetError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.asarray import as_array
from glueball.nd.core.callsite import user_line
from glueball.nd.core.modes import sized_by_values
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.primitives.filling import zeros, zeros_like
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray

_Function: TypeAlias = Callable[..., Any]


def _copied(tree: Any) -> Any:
    """Whichever way was taken, results then have the same layout and share no memory."""
    return pytree.map_arrays(ndarray.copy, tree)


def _checked(name: str, condition: Any) -> Any:
    if getattr(condition, "size", 1) != 1:
        shape = condition.shape
        raise ValueError(f"{name}: the condition must have one element, not shape {shape}; use any() or all()")
    return condition


def _is_true(condition: Any) -> bool:
    return sized_by_values(bool, condition) if isinstance(condition, ndarray) else bool(condition)


def _give_way(tracer: GraphTracer, name: str, error: UnrepeatableError) -> None:
    """Ends the trace, so that Python can run the functions."""
    reason = f"in a function given to {name}, {error}"
    if isinstance(error, UnprovedError):
        tracer.leave_to_retracing(reason, stores=isinstance(error, NotYetError))
    else:
        tracer.fall_back(reason, with_line=False)


def _as_whole(name: str, functions: Sequence[_Function], *operands: Any) -> Any:
    tracer = current_tracer()
    return NotImplemented if tracer is None else tracer.control_flow(name, functions, *operands)


def cond(pred: Any, then_func: _Function, else_func: _Function, inputs: Any = ()) -> Any:
    """`then_func(*inputs)` if `pred` is true, or else `else_func(*inputs)`. Only that one is computed.

    `pred` is an array of one element, or a function of the inputs that gives one. Both functions must return the same
    nesting of arrays, of the same dtypes and ranks. The results are copies.
    """
    operands = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    condition, tracer = _checked("cond", pred(*operands) if callable(pred) else pred), current_tracer()
    if isinstance(condition, ndarray):
        bound = [lambda: then_func(*operands), lambda: else_func(*operands)]
        if (result := _as_whole("cond", bound, condition)) is not NotImplemented:
            return result
    if isinstance(tracer, GraphTracer) and isinstance(condition, ndarray) and not tracer.is_constant(condition):
        try:
            branches = [_copying(then_func), _copying(else_func)]
            return control_nodes.branch(tracer, condition, branches, operands)
        except UnrepeatableError as error:
            _give_way(tracer, "cond", error)
    return _copied((then_func if _is_true(condition) else else_func)(*operands))


def _copying(function: _Function) -> _Function:
    return lambda *args: _copied(function(*args))


def while_loop(cond: _Function, func: _Function, loop_vars: Any, max_iterations: int | None = None) -> tuple[Any, Any]:
    """While `cond(*loop_vars)` is true, `outputs, loop_vars = func(*loop_vars)`; at most `max_iterations` times.

    Returns the outputs of all iterations, stacked, and the last variables. With `max_iterations` the stacks have that
    length, and are zero after the last iteration.
    """
    limit = None if max_iterations is None else sizes.index(max_iterations)
    if limit is not None and limit < 0:
        raise ValueError(f"while_loop: max_iterations cannot be negative, got {limit}")
    is_single = not isinstance(loop_vars, tuple | list)
    variables = [x if pytree.is_container(x) else as_array(x) for x in ([loop_vars] if is_single else loop_vars)]

    def test(current: Sequence[Any]) -> Any:
        return _checked("while_loop", cond(*current))

    def step(current: Sequence[Any], row: None = None) -> tuple[Any, list[Any]]:
        outputs, new = _pair("while_loop", "func", func(*current))
        listed = list(new) if isinstance(new, tuple | list) else [new]
        if len(listed) != len(current):
            raise ValueError(f"while_loop: func got {len(current)} loop variables but returned {len(listed)}")
        return _copied(outputs), _copied(listed)

    whole = _as_whole("while_loop", [cond, lambda *current: step(current)], variables, limit)
    outputs, last = _while(test, step, _copied(variables), limit) if whole is NotImplemented else whole
    return outputs, last[0] if is_single else last


def _while(test: _Function, step: _Function, variables: list[Any], limit: int | None) -> tuple[Any, list[Any]]:
    def step_on_copies(current: Sequence[Any], row: None) -> Any:  # which it may write to, unlike a body's inputs
        return step(_copied(current))

    if isinstance(tracer := current_tracer(), GraphTracer):
        try:
            return control_nodes.loop(tracer, step_on_copies, variables, condition=test, limit=limit)
        except UnrepeatableError as error:
            _give_way(tracer, "while_loop", error)
    if isinstance(tracer, Retracer):  # a plan for each iteration would cost more than it saves
        return cast(tuple[Any, list[Any]], tracer.run_untraced(lambda: _while(test, step, variables, limit)))
    rows: list[Any] = []
    while len(rows) != limit and _is_true(test(variables)):
        outputs, variables = step(variables)
        rows.append(outputs)
    example = rows[0] if rows else outputs_if_it_ran(step, [variables])
    return _stacked("while_loop", rows, example, len(rows) if limit is None else limit), variables


def foreach(body: _Function, data: Any, init_states: Any) -> tuple[Any, Any]:
    """For each row of `data`, `outputs, states = body(row, states)`. Returns the stacked outputs and the last states.

    `data`, the outputs and the states are arrays or nestings of them. The results are copies.
    """
    shapes = [x.shape for x in descriptions.arrays_in(data)]
    if not shapes or not all(shape and shape[0] == shapes[0][0] for shape in shapes):
        raise ValueError(f"foreach: data must be arrays whose first axes are equally long, not of shapes {shapes}")

    def step(states: Any, row: Any) -> tuple[Any, Any]:
        outputs, states = _pair("foreach", "body", body(row, states))
        return _copied(outputs), states

    whole = _as_whole("foreach", [lambda row, states: _pair("foreach", "body", body(row, states))], data, init_states)
    if whole is not NotImplemented:
        return cast(tuple[Any, Any], whole)
    rows, states, count = list[Any](), init_states, shapes[0][0]
    while len(rows) < count:
        # After one row, states that began as numbers have their final shapes, and parameters their values.
        if len(rows) < 2 and (rest := _as_loop(step, states, data, len(rows))) is not None:
            return _prefixed(rows[0], rest[0]) if rows else rest[0], rest[1]
        outputs, states = step(states, pytree.map_arrays(operator.itemgetter((len(rows), ...)), data))
        rows.append(outputs)
    if rows:
        return _stacked("foreach", rows, rows[0], len(rows)), _copied(states)
    if isinstance(tracer := current_tracer(), GraphTracer) and tracer.intercepts:
        tracer.leave_to_retracing(VARYING)  # or the body could not ask for such a size, and would show no outputs
    row = pytree.map_arrays(lambda x: zeros(x.shape[1:], x.dtype, device=x.device), data)
    return _stacked("foreach", rows, outputs_if_it_ran(step, (states, row)), 0), _copied(states)


def _as_loop(step: _Function, states: Any, data: Any, start: int) -> tuple[Any, Any] | None:
    """None if the rows from `start` on have to be unrolled."""
    if (tracer := current_tracer()) is None or tracer.is_lazy:
        return None
    remaining = pytree.map_arrays(operator.itemgetter(slice(start, None)), data) if start else data
    if not isinstance(tracer, GraphTracer):
        whole = _as_whole("foreach", [lambda row, states: step(states, row)], remaining, states) if start else None
        return None if whole is NotImplemented else whole
    try:
        return control_nodes.loop(tracer, _copying(step), states, remaining)
    except UnrepeatableError as error:
        if start:
            tracer.remarks.append(f"foreach at {user_line()} is unrolled, because {error}")
        return None


def _pair(name: str, role: str, returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(f"{name}: {role} must return a pair of the outputs (or None) and the new state")
    return [] if returned[0] is None else returned[0], returned[1]


def _require_alike(name: str, index: int, row: Any, first: Any) -> None:
    if layouts(row) != layouts(first):
        raise ValueError(f"{name}: iteration {index} gives {layouts(row)}, but the first gave {layouts(first)}")


def _columns(rows: Sequence[Any], example: Any) -> list[list[ndarray]]:
    """For each array of the example, those at its path, since a row's keys may come in another order."""
    by_path = [dict(descriptions.subtrees(row)) for row in rows]
    return [[row[path] for row in by_path] for path, x in descriptions.subtrees(example) if isinstance(x, ndarray)]


def _stacked(name: str, rows: Sequence[Any], example: Any, size: int) -> Any:
    for index, row in enumerate(rows):
        _require_alike(name, index, row, example)
    columns = iter(_columns(rows, example))

    def padded(like: ndarray) -> ndarray:
        if not rows:
            return zeros((size, *like.shape), like.dtype, device=like.device)
        return stack([*next(columns), *[zeros_like(like)] * (size - len(rows))])

    return pytree.map_arrays(padded, example)


def _prefixed(first: Any, stacks: Any) -> Any:
    _require_alike("foreach", 1, pytree.map_arrays(operator.itemgetter((0, ...)), stacks), first)
    columns = iter(_columns([stacks], first))
    return pytree.map_arrays(lambda x: concatenate([x[None], *next(columns)]), first)
