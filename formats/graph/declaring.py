"""Gives a graph's inputs their declared shapes, from what the graph allows and what the user asks for."""

import functools
import inspect
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from glueball.backends.dtypes import is_float
from glueball.formats.graph.expressions import Expression
from glueball.formats.graph.free_sizes import Axis, Group, Search
from glueball.formats.graph.functions import stored_functions
from glueball.formats.graph.model import Exported, ExportError, Input
from glueball.formats.graph.replay import ConditionError
from glueball.pyx.array import ndarray

BatchAxis: TypeAlias = int | Sequence[int | None] | None
DynamicAxes: TypeAlias = Mapping[Any, Mapping[int, str] | Sequence[int]] | None

# The argument and the axis that show these functions' batch.
_BATCH_OF = {"npx.rnn": ("data", 1), "npx.ksum": ("segments", 0), "embedding_bag": ("segments", 0)}


class Request(NamedTuple):
    batch_axis: BatchAxis = None
    dynamic_axes: DynamicAxes = None


def _axis(argument: str, inputs: Sequence[Input], position: int, axis: Any) -> Axis:
    shape = inputs[position].example
    if not hasattr(axis, "__index__"):
        raise TypeError(f"export: an axis in {argument} must be an integer, not {axis!r}")
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ValueError(f"export: {argument} {axis} is out of range for input {position} of shape {shape}")
    return position, operator.index(axis) % len(shape)


def _batch_axes(given: int | Sequence[int | None], inputs: Sequence[Input]) -> list[Axis]:
    axes = given if isinstance(given, Sequence) else [given if x.shape else None for x in inputs]
    if len(axes) != len(inputs):
        raise ValueError(f"export: batch_axis has {len(axes)} entries, but the inputs hold {len(inputs)} arrays")
    return [_axis("batch_axis", inputs, position, axis) for position, axis in enumerate(axes) if axis is not None]


def _dynamic_axes(given: Any, inputs: Sequence[Input]) -> dict[Axis, str]:
    """An axis without a name has an empty one."""
    if not isinstance(given, Mapping):
        raise TypeError(f"export: dynamic_axes must be a dict like {{'data': {{0: 'batch'}}}}, not {given!r}")
    positions = {key: position for position, x in enumerate(inputs) for key in (position, x.name)}
    names = {}
    for key, axes in given.items():
        if isinstance(key, str) and key.rstrip("0123456789") == "output":  # the outputs' axes follow from the inputs'
            continue
        if key not in positions:
            raise ValueError(f"export: dynamic_axes names {key!r}, but the inputs are {[x.name for x in inputs]}")
        if not isinstance(axes, Mapping | list | tuple):
            raise TypeError(f"export: dynamic_axes must give {key!r} a list of axes or a dict of names, not {axes!r}")
        for axis in axes:
            name = axes[axis] if isinstance(axes, Mapping) else ""
            if isinstance(axes, Mapping) and not (isinstance(name, str) and name):
                raise TypeError(f"export: the name of an axis in dynamic_axes must be a string, not {name!r}")
            names[_axis("dynamic_axes", inputs, positions[key], axis)] = name
    return names


def _batch_shown(search: Search) -> tuple[int | None, set[int]]:
    """In the search's example, the batch size of the first recurrent layer or bag, and the numbers of bags' ids."""
    batches, entries = [], set[int]()

    def observed(name: str, *args: Any, **kwargs: Any) -> Any:
        function, (argument, axis) = stored_functions()[name], _BATCH_OF[name]
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        if isinstance(x := given.get(argument), ndarray):
            batches.append(x.shape[axis])
            entries.update(getattr(given.get("idx"), "shape", ()))
        return function(*args, **kwargs)

    search.observe({name: functools.partial(observed, name) for name in _BATCH_OF})
    return next(iter(batches), None), entries


def _likely_batch(search: Search, inputs: Sequence[Input], is_recurrent: bool) -> Axis | None:
    shown, _ = _batch_shown(search)
    if found := [axis for group in search.free for axis in group if search.sizes[axis] == shown]:
        return min(found)
    first = next((position for position, x in enumerate(inputs) if x.shape), None)
    if first is None:
        return None
    is_time_major = is_recurrent and not search.is_free((first, 0)) and search.is_free((first, 1))
    return first, int(is_time_major)


def _free_batch(search: Search, axes: Sequence[Axis], is_for_all: bool) -> Axis:
    """The other axes may be multiples of the batch, as the groups of bags are."""
    if is_for_all:  # which does not mean the ids and values of ragged bags
        entries = _batch_shown(search)[1]
        axes = [axis for axis in axes if search.sizes[axis] not in entries] or axes
    sizes = [search.sizes[axis] for axis in axes]
    batch = min(sizes)
    if any(size != batch and (not batch or size % batch) for size in sizes):
        raise ValueError(f"export: along batch_axis the inputs have the sizes {sizes}, not one batch size")
    group = tuple(axis for axis in axes if search.sizes[axis] == batch)
    search.move(group, axes)
    return group[0]


def _default_names(inputs: Sequence[Input], groups: Sequence[Group], batch: Axis | None) -> Iterator[Sequence[str]]:
    """For each group, from the best name to one that no other group has."""
    for group in groups:
        position, axis = min(group)
        given, others = (
            inputs[position],
            sorted(x[1] for each in groups if batch not in each for x in each if x[0] == position),
        )
        rank, usual = len(given.shape), []
        if batch in group:
            usual = ["batch"]
        elif rank == 4 and others in ([2, 3], [1, 2]):
            usual = [("height", "width")[others.index(axis)]]
        elif rank == (3 if is_float(given.dtype) else 2) and len(others) == 1:
            usual = ["length"]
        yield [*usual, f"{given.name}_{axis}"]


def _declared(graph: Exported, search: Search, names: Mapping[Axis, str], batch: Axis | None) -> tuple[Input, ...]:
    chosen, groups = {axis: name for axis, name in names.items() if name}, sorted(search.free, key=min)
    for group, options in zip(groups, _default_names(graph.inputs, groups, batch), strict=True):
        name = next((chosen[axis] for axis in group if axis in chosen), "")
        name = name or next((x for x in options if x not in chosen.values()), f"{options[-1]}_size")
        chosen = dict.fromkeys(group, name) | chosen
    return tuple(
        x._replace(
            shape=tuple(chosen.get((position, axis), size) for axis, size in enumerate(shape)), other_example=shape
        )
        for position, (x, shape) in enumerate(zip(graph.inputs, search.shapes(search.sizes), strict=True))
    )


def _place(graph: Exported, search: Search, axis: Axis) -> str:
    return f"{search.sizes[axis]} along axis {axis[1]} of '{graph.inputs[axis[0]].name}'"


def _cause(error: BaseException | None) -> str:
    if isinstance(error, ConditionError):
        return f"it {error.demand}"
    return f"it fails for another size: {error}"


def _free_named(graph: Exported, search: Search, names: Mapping[Axis, str]) -> None:
    units: dict[Any, list[Axis]] = {}
    for axis, name in sorted(names.items()):
        units.setdefault(name or axis, []).append(axis)
    for name, axes in units.items():
        if len(sizes := {search.sizes[axis] for axis in axes}) > 1:
            raise ValueError(f"export: the axes named {name!r} have the sizes {sorted(sizes)} in the example")
    search.free_all(list(map(tuple, units.values())))
    for axis in names:
        if not search.is_free(axis):
            raise ExportError(
                f"cannot export {graph.name} with these dynamic_axes: it takes only the size "
                f"{_place(graph, search, axis)}, because {_cause(search.obstacles.get(axis))}"
            )


def _doubts(graph: Exported, search: Search, batch: Axis | None, fixings: Collection[Expression]) -> Iterator[str]:
    lines = set()
    for axis, error in sorted(search.obstacles.items(), key=lambda pair: (pair[0] != batch, pair[0])):
        line = error.condition.line if isinstance(error, ConditionError) and error.condition.left in fixings else None
        if axis == batch or (line is not None and line not in lines and search.is_fixed_by_conditions(axis)):
            lines.add(line)
            yield (
                f"the exported {graph.name} will take only the size {_place(graph, search, axis)}, because "
                f"{_cause(error)}. To say which sizes should be free, pass dynamic_axes"
            )
    for group in search.free:
        if batch in group and isinstance(failure := search.failure_at(group, 1), ConditionError):
            yield f"the exported {graph.name} will refuse a batch of one, because {_cause(failure)}"


def declare(
    graph: Exported, request: Request, is_recurrent: bool, fixings: Collection[Expression]
) -> tuple[tuple[Input, ...], list[str]]:
    """With what to warn of. All sizes of the `graph` are still free. Python has needed the `fixings` as ints."""
    if request.batch_axis is not None and request.dynamic_axes is not None:
        raise ValueError("export: pass either batch_axis or dynamic_axes, not both")
    names = None if request.dynamic_axes is None else _dynamic_axes(request.dynamic_axes, graph.inputs)
    batch_axes = None if request.batch_axis is None else _batch_axes(request.batch_axis, graph.inputs)
    if names == {} or batch_axes == []:
        return tuple(x._replace(shape=x.example) for x in graph.inputs), []
    search = Search(graph)
    if names is not None:
        _free_named(graph, search, names)
        return _declared(graph, search, names, _likely_batch(search, graph.inputs, is_recurrent)), []
    batch = _free_batch(search, batch_axes, not isinstance(request.batch_axis, Sequence)) if batch_axes else None
    search.free_all([(axis,) for axis in search.sizes if not search.is_free(axis)])
    batch = batch or _likely_batch(search, graph.inputs, is_recurrent)
    return _declared(graph, search, {}, batch), list(_doubts(graph, search, batch, fixings))
