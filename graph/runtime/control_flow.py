"""Branches and loops that depend on values and yet stay inside a hybridized block."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.graph.guards.guard import Guard
from glueball.graph.ir import descriptions
from glueball.graph.runtime.retracing import Retracer
from glueball.graph.trace.abstract_evaluation import GIVEN, AbstractResult, abstract_eval
from glueball.graph.trace.base import Tracer, UnrepeatableError, current_tracer
from glueball.graph.trace.graph_breaks import SegmentedFunction
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.asarray import as_array, number_like
from glueball.nd.core.modes import unrecorded, untraced
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.filling import zeros, zeros_like
from glueball.pyx import pytree
from glueball.pyx.array import ndarray

_Function: TypeAlias = Callable[..., Any]


def _layouts(tree: Any, with_sizes: bool = True) -> Any:
    """Equal for equal pytrees of alike arrays."""
    return pytree.map_arrays(lambda x: (x.dtype.name, x.shape if with_sizes else x.ndim, x.device), tree)


def _are_interchangeable(first: Any, second: Any, with_sizes: bool = True) -> bool:
    """A replay passes arrays on by position, so unlike `==` this minds the order of keys, and tells 1 from 1.0."""
    outlines = [descriptions.flatten(_layouts(tree, with_sizes))[1] for tree in (first, second)]
    return outlines[0] == outlines[1]


def _evaluated(function: _Function, args: Sequence[Any] = ()) -> AbstractResult:
    return abstract_eval(function, args, Guard(thorough=True))


def _copied(tree: Any) -> Any:
    """Whichever way was taken, results then have the same layout and share no memory."""
    return pytree.map_arrays(ndarray.copy, tree)


def _is_true(name: str, value: Any) -> bool:
    if getattr(value, "size", 1) != 1:
        raise ValueError(f"{name}: the condition must have one element, not shape {value.shape}; use any() or all()")
    tracer = current_tracer()
    return bool(tracer.run_untraced(lambda: bool(value)) if isinstance(tracer, Retracer) else value)


def _as_one_step(
    name: str,
    run: _Function,
    functions: Sequence[_Function],
    operands: Sequence[Any],
    predict: Callable[..., tuple[Any, bool]],
) -> Any:
    """`run(operands, *functions)`, where each function takes the operands or arrays like them.

    From the functions' traced results, `predict` gives arrays like those of `run`, and whether their sizes can vary.
    """
    tracer = current_tracer()
    if tracer is None or tracer.is_lazy:
        return run(operands, *functions)
    result = None
    if isinstance(tracer, GraphTracer):  # as opposed to the abstract evaluation of an enclosing branch or loop
        if not tracer.break_graph(f"it calls {name}"):
            return run(operands, *functions)
        guard = Guard(thorough=True)  # unlike the tracer's, it sees the locals of the `forward` that made the functions
        guard.watch(tuple(functions))
        guard.watch(tuple(operands), GIVEN)
        result = tracer.run_untraced(functools.partial(run, operands, *functions))
        if change := tracer.guard.change() or guard.change():
            tracer.leave_to_retracing(f"it changes {change.what}", stores=True)
        elif guard.obstacle:  # an abstract evaluation could leave a mark
            tracer.leave_to_retracing(guard.obstacle)
        if not tracer.active:
            return result
    try:
        evaluated = [_evaluated(function, operands) for function in functions]
        if change := next(filter(None, (each.change for each in evaluated)), None):
            if isinstance(tracer, GraphTracer):
                tracer.leave_to_retracing(f"a function given to {name} changes {change.what}")
            if not tracer.active:
                return result
            raise UnrepeatableError(f"it changes {change.what}")
        with unrecorded():
            predicted, sizes_vary = _evaluated(lambda: predict(*(each.returned for each in evaluated))).returned
    except UnrepeatableError as error:
        tracer.fall_back(f"in a function given to {name}, {error}", with_line=False)
        return result
    if not isinstance(tracer, GraphTracer):
        if sizes_vary:
            tracer.fall_back(f"the results of an inner {name} have sizes that depend on values")
        result = predicted
    _note(tracer, name, run, operands, evaluated, result, sizes_vary)
    return result


def _note(
    tracer: Tracer,
    name: str,
    run: _Function,
    operands: Sequence[Any],
    evaluated: Sequence[AbstractResult],
    result: Any,
    sizes_vary: bool,
) -> None:
    given, description = descriptions.flatten(tuple(operands))
    inputs, functions = list(given), []
    for each in evaluated:
        function = SegmentedFunction(
            each.steps, [*each.arguments, *each.captured], each.description, each.results, tracer.compiler
        )
        with untraced():
            example = pytree.map_arrays(lambda x: broadcast_to(number_like(0, x), x.shape), each.returned)
        functions.append(_Replayed(function, slice(len(inputs), len(inputs) + len(each.captured)), example))
        inputs += each.captured
    outputs = descriptions.arrays_in(result)
    tracer.note(functools.partial(_replay, run, description, functions), inputs, outputs, name, varies=True)
    if sizes_vary:
        tracer.mark_varying(outputs)


@dataclasses.dataclass(frozen=True)
class _Replayed:
    """Takes the place of one of the user's functions."""

    function: SegmentedFunction
    captured: slice  # of the step's inputs
    example: Any  # of its results
    inputs: Sequence[ndarray] = ()

    def __call__(self, *args: Any) -> Any:
        return self.function(*descriptions.arrays_in(args), *self.inputs[self.captured])


def _replay(run: _Function, description: Any, functions: Sequence[_Replayed], *inputs: ndarray) -> list[ndarray]:
    bound = [dataclasses.replace(function, inputs=inputs) for function in functions]
    return descriptions.arrays_in(run(pytree.unflatten(description, inputs), *bound))


def cond(pred: Any, then_func: _Function, else_func: _Function, inputs: Any = ()) -> Any:
    """`then_func(*inputs)` if `pred` is true, or else `else_func(*inputs)`. Only that one is computed.

    `pred` is an array of one element, or a function of the inputs that gives one. Both functions must return the same
    nesting of arrays, of the same dtypes and ranks. The results are copies.
    """
    operands = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)

    def predict(condition: Any, first: Any, second: Any) -> tuple[Any, bool]:
        if not _are_interchangeable(first, second, with_sizes=False):
            raise TypeError("the branches return different nestings, orders of keys, dtypes or ranks")
        return _copied(first), _layouts(first) != _layouts(second)

    return _as_one_step(
        "cond", _branch, [pred if callable(pred) else lambda *_: pred, then_func, else_func], operands, predict
    )


def _branch(operands: Sequence[Any], pred: _Function, then_func: _Function, else_func: _Function) -> Any:
    return _copied((then_func if _is_true("cond", pred(*operands)) else else_func)(*operands))


def while_loop(cond: _Function, func: _Function, loop_vars: Any, max_iterations: int | None = None) -> tuple[Any, Any]:
    """While `cond(*loop_vars)` is true, `outputs, loop_vars = func(*loop_vars)`; at most `max_iterations` times.

    Returns the outputs of all iterations, stacked, and the last variables. With `max_iterations` the stacks have that
    length, and are zero after the last iteration.
    """
    limit = None if max_iterations is None else operator.index(max_iterations)
    if limit is not None and limit < 0:
        raise ValueError(f"while_loop: max_iterations cannot be negative, got {limit}")
    is_single = not isinstance(loop_vars, tuple | list)
    variables = [x if pytree.is_container(x) else as_array(x) for x in ([loop_vars] if is_single else loop_vars)]
    variables = _copied(variables)

    def step(*current: Any) -> tuple[Any, list[Any]]:
        outputs, new = _pair("while_loop", "func", func(*current))
        listed = list(new) if isinstance(new, tuple | list) else [new]
        if len(listed) != len(current):
            raise ValueError(f"while_loop: func got {len(current)} loop variables but returned {len(listed)}")
        return [] if outputs is None else outputs, _copied(listed)

    def predict(condition: Any, returned: tuple[Any, Any]) -> tuple[Any, bool]:
        if not _are_interchangeable(returned[1], variables):
            raise TypeError("the loop variables change their nesting, order of keys, shapes or dtypes")
        outputs = _stacked("while_loop", [], returned[0], limit or 0)
        return (outputs, _copied(variables)), limit is None and bool(descriptions.arrays_in(outputs))

    outputs, last = _as_one_step("while_loop", functools.partial(_iterate, limit), [cond, step], variables, predict)
    return outputs, last[0] if is_single else last


def _iterate(limit: int | None, variables: Sequence[Any], cond: _Function, step: _Function) -> tuple[Any, list[Any]]:
    rows: list[Any] = []
    while len(rows) != limit and _is_true("while_loop", cond(*variables)):
        outputs, variables = step(*variables)
        rows.append(_copied(outputs))
    example = rows[0] if rows else _outputs_if_it_ran(step, variables)
    return _stacked("while_loop", rows, example, len(rows) if limit is None else limit), _copied(list(variables))


def foreach(body: _Function, data: Any, init_states: Any) -> tuple[Any, Any]:
    """For each row of `data`, `outputs, states = body(row, states)`. Returns the stacked outputs and the last states.

    `data`, the outputs and the states are arrays or nestings of them. A graph holds the loop unrolled.
    """
    sizes = {len(x) if x.ndim else None for x in descriptions.arrays_in(data)}
    if len(sizes) != 1 or None in sizes:
        shapes = [x.shape for x in descriptions.arrays_in(data)]
        raise ValueError(f"foreach: data must be arrays whose first axes are equally long, not of shapes {shapes}")
    rows, states = [], init_states
    for index in range(sizes.pop() or 0):
        row = pytree.map_arrays(operator.itemgetter((index, ...)), data)
        outputs, states = _pair("foreach", "body", body(row, states))
        rows.append(_copied([] if outputs is None else outputs))
    if rows:
        return _stacked("foreach", rows, rows[0], len(rows)), states
    row = pytree.map_arrays(lambda x: zeros(x.shape[1:], x.dtype, device=x.device), data)
    return _stacked("foreach", rows, _outputs_if_it_ran(body, (row, states)), 0), states


def _pair(name: str, role: str, returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(f"{name}: {role} must return a pair of the outputs (or None) and the new state")
    return returned[0], returned[1]


def _outputs_if_it_ran(function: _Function, args: Sequence[Any]) -> Any:
    """Arrays of the right shapes and dtypes, or no arrays if that cannot be known."""
    try:
        outputs = (function.example if isinstance(function, _Replayed) else _evaluated(function, args).returned)[0]
    except UnrepeatableError:
        return []
    return [] if outputs is None else outputs


def _stacked(name: str, rows: Sequence[Any], example: Any, size: int) -> Any:
    for index, row in enumerate(rows):
        if _layouts(row) != _layouts(example):
            raise ValueError(f"{name}: iteration {index} gives {_layouts(row)}, but the first gave {_layouts(example)}")
    # By their paths, since a row's keys may come in another order.
    by_path = [dict(descriptions.subtrees(row)) for row in rows]
    columns = ([row[path] for row in by_path] for path, x in descriptions.subtrees(example) if isinstance(x, ndarray))

    def padded(like: ndarray) -> ndarray:
        if not rows:
            return zeros((size, *like.shape), like.dtype, device=like.device)
        return stack([*next(columns), *[zeros_like(like)] * (size - len(rows))])

    return pytree.map_arrays(padded, example)
