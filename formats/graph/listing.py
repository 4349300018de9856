"""An exported graph for people to read."""

import collections
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from glueball.formats.graph import model
from glueball.formats.graph.expressions import Condition, Formula, SizeOf, text_of
from glueball.formats.graph.model import Body, Exported, Input, Weight
from glueball.graph.inspect import display
from glueball.pyx import pytree


def _type(given: Input | Weight) -> str:
    return f"{given.dtype}[{', '.join(map(str, given.shape))}]"


def _names(graph: Exported, body: Body) -> list[str]:
    given = [*(x.name for x in graph.inputs), *(x.paths[0] for x in graph.parameters)]
    return given + [f"%{number}" for number in range(sum(step.results for step in body.steps))]


def _size_namer(names: list[str]) -> Callable[[SizeOf], str]:
    return lambda size: f"{names[size.array]}.shape[{size.axis}]"


def _shown(value: Any, names: list[str]) -> str:
    if isinstance(value, model.Ref):
        return names[value.number]
    if isinstance(value, SizeOf | Formula):
        return text_of(value, _size_namer(names))
    if isinstance(value, model.Host | model.Progression | model.Elements):
        return f"<{value.dtype}{_shown(list(value.shape), names)}>"
    if isinstance(value, model.Scalar | numpy.dtype):
        return str(value.value if isinstance(value, model.Scalar) else value)
    if not pytree.is_container(value):
        return "..." if value is ... else repr(value)
    shown = [_shown(item, names) for item in model.parts_of(value)]
    if isinstance(value, model.Slice):
        bounds = shown[:2] if value.step is None else shown
        return ":".join("" if text == "None" else text for text in bounds)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {text}" for key, text in zip(value, shown, strict=True)) + "}"
    items = ", ".join(shown)
    if isinstance(value, model.Range):
        return f"range({items})"
    if isinstance(value, list):
        return f"[{items}]"
    return f"({items},)" if len(shown) == 1 else f"({items})"


def _requirements(conditions: tuple[Condition, ...], names: list[str]) -> Iterator[str]:
    for condition in conditions:
        yield f"require {condition.text(_size_namer(names))}{condition.line and f'  # {condition.line}'}"


def _body_lines(body: Body, outer: list[str], given: int) -> Iterator[str]:
    """The first so many names are `given`, and the others are numbered."""

    def new(count: int) -> list[str]:
        return [f"%{len(names) - given + number}" for number in range(count)]

    names = list(outer)
    names += new(body.arguments)
    if not body.modes:
        yield f"function({', '.join(names[len(outer) :])}):"
    yield from (f"  {line}" for line in _requirements(body.conditions, names))
    for step in body.steps:
        arguments = [_shown(value, names) for value in step.args]
        arguments += [f"{key}={_shown(value, names)}" for key, value in step.kwargs.items()]
        line = f"{step.function}({', '.join(arguments)})"
        if results := new(step.results):
            line = f"{', '.join(results)} = {line}"
        modes = [f"{flag}={x}" for flag in model.Mode._fields if (x := getattr(step, flag)) is not None]
        if notes := ", ".join(filter(None, [step.block, *modes])):
            line += f"  # {notes}"
        yield f"  {line}"
        yield from (f"    {line}" for inner in step.bodies for line in _body_lines(inner, names, given))
        names += results
        yield from (f"  {line}" for line in _requirements(step.conditions, names))
    yield f"  return {_shown(body.result, names)}"


def lines_of(graph: Exported) -> list[str]:
    lines = [f"{graph.name}({', '.join(f'{x.name}: {_type(x)}' for x in graph.inputs)})"]
    lines += [f"  parameter {' = '.join(x.paths)}: {_type(x)}, grad_req {x.grad_req}" for x in graph.parameters]
    given = len(graph.inputs) + len(graph.parameters)
    for body in graph.bodies:
        lines += [f"{', '.join(body.modes)}:", *_body_lines(body, _names(graph, body)[:given], given)]
    return lines + [f"{mode}: refused, because {reason}" for mode, reason in graph.refusals.items()]


class Drawing(display.Graph):
    """Of what the graph predicts. A file holds the types of its inputs and parameters alone."""

    def __init__(self, graph: Exported) -> None:
        body = graph.body_for("predict")
        names, made = _names(graph, body), len(graph.inputs) + len(graph.parameters)

        def read_by(tree: Any) -> tuple[str, ...]:
            return tuple(names[number] for number in model.arrays_read(tree) if number < made)

        self.name, self.backward, self.nodes = graph.name, None, []
        self.inputs, self.outputs = tuple(names[:made]), tuple(names[x] for x in model.arrays_read(body.result))
        given: list[Input | Weight] = [*graph.inputs, *graph.parameters]
        self.types = self.symbolic_types = collections.defaultdict(str, zip(names, map(_type, given), strict=False))
        for step in body.steps:
            inputs = read_by(step)
            outputs = tuple(names[made : made + step.results]) or inputs[:1]  # a write changes its first argument
            self.nodes.append(display.Node(step.function, (step.function,), inputs, outputs, step.block, step.line))
            made += step.results
