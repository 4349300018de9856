"""If, Loop and Scan, as `npx.cond`, `npx.while_loop` and `npx.foreach`."""

from collections.abc import Sequence
from typing import Any

from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.running import Body
from glueball.formats.from_onnx.table import rule
from glueball.formats.from_onnx.values import Known, Tensor, as_tensor


def _on_arrays(body: Body, *inputs: Tensor) -> list[Tensor]:
    return [as_tensor(x) for x in body(*inputs)]


@rule("If", takes_known=True)
def branch(condition: Tensor, then_branch: Body, else_branch: Body) -> tuple[Tensor, ...]:
    if isinstance(condition, Known):
        return tuple((then_branch if condition.items[0] else else_branch)())
    return tuple(np.cond(condition, lambda: _on_arrays(then_branch), lambda: _on_arrays(else_branch)))


@rule("Loop")
def loop(limit: Tensor = None, condition: Tensor = None, *initial: Tensor, body: Body) -> tuple[Tensor, ...]:
    def goes_on(count: Tensor, is_alive: Tensor, *carried: Tensor) -> Tensor:
        return is_alive if limit is None else is_alive & (count < limit.reshape(()))

    def step(count: Tensor, is_alive: Tensor, *carried: Tensor) -> tuple[Any, Any]:
        is_alive, *results = _on_arrays(body, count, is_alive, *carried)
        return results[len(carried) :], [count + 1, is_alive.reshape(()), *results[: len(carried)]]

    start = np.ones((), "bool") if condition is None else condition.reshape(())
    stacks, (_, _, *last) = np.while_loop(goes_on, step, [np.zeros((), "int64"), start, *initial])
    return *last, *stacks


@rule("Scan")
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    count = len(inputs) - num_scan_inputs
    data = list(inputs[count:])
    for i, axis in enumerate(scan_input_axes):
        data[i] = np.moveaxis(data[i], axis, 0)
    for i, is_reversed in enumerate(scan_input_directions):
        data[i] = data[i][::-1] if is_reversed else data[i]

    def step(rows: Sequence[Tensor], states: Sequence[Tensor]) -> tuple[Any, Any]:
        results = _on_arrays(body, *states, *rows)
        return results[count:], results[:count]

    stacks, last = np.foreach(step, data, list(inputs[:count]))
    for i, is_reversed in enumerate(scan_output_directions):
        stacks[i] = stacks[i][::-1] if is_reversed else stacks[i]
    for i, axis in enumerate(scan_output_axes):
        stacks[i] = np.moveaxis(stacks[i], 0, axis)
    return *last, *stacks
