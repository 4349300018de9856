"""An exported graph for people to read."""

import collections
from typing import Any

import numpy

from glueball.formats.graph.model import Body, Elements, Exported, Host, Input, Progression, Ref, Scalar, Weight, leaves
from glueball.formats.graph.model import parts_of as parts
from glueball.graph.inspect import display


def _type(given: Input | Weight) -> str:
    return f"{given.dtype}[{', '.join('?' if length is None else repr(length) for length in given.shape)}]"


def _names(graph: Exported, body: Body) -> list[str]:
    given = [*(x.name for x in graph.inputs), *(x.paths[0] for x in graph.parameters)]
    return given + [f"%{number}" for number in range(sum(step.results for step in body.steps))]


def _shown(value: Any, names: list[str]) -> str:
    if isinstance(value, Ref):
        return names[value.number]
    if isinstance(value, Host | Progression | Elements):
        return f"<{value.dtype}{list(value.shape)}>"
    if isinstance(value, Scalar | numpy.dtype):
        return str(value.value if isinstance(value, Scalar) else value)
    if (items := parts(value)) is None:
        return "..." if value is ... else repr(value)
    shown = [_shown(item, names) for item in items]
    if isinstance(value, slice):
        return ":".join("" if text == "None" else text for text in shown[: 2 + (value.step is not None)])
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {text}" for key, text in zip(value, shown, strict=True)) + "}"
    kind = "" if type(value) in (tuple, list) else "range"
    return (
        f"[{', '.join(shown)}]" if isinstance(value, list) else f"{kind}({', '.join(shown)}{',' * (len(shown) == 1)})"
    )


def lines_of(graph: Exported) -> list[str]:
    lines = [f"{graph.name}({', '.join(f'{x.name}: {_type(x)}' for x in graph.inputs)})"]
    lines += [f"  parameter {' = '.join(x.paths)}: {_type(x)}, grad_req {x.grad_req}" for x in graph.parameters]
    for body in graph.bodies:
        lines.append(f"{', '.join(body.modes)}:")
        names, made = _names(graph, body), len(graph.inputs) + len(graph.parameters)
        for step in body.steps:
            arguments = [_shown(value, names) for value in step.args]
            arguments += [f"{key}={_shown(value, names)}" for key, value in step.kwargs.items()]
            results, made = ", ".join(names[made : made + step.results]), made + step.results
            modes = [
                f"{flag}={value}" for flag in ("recording", "training") if (value := getattr(step, flag)) is not None
            ]
            notes = ", ".join(filter(None, [step.block, *modes]))
            lines.append(
                f"  {results and results + ' = '}{step.function}({', '.join(arguments)}){notes and '  # ' + notes}"
            )
        lines.append(f"  return {_shown(body.result, names)}")
    return lines + [f"{mode}: refused, because {reason}" for mode, reason in graph.refusals.items()]


class Drawing(display.Graph):
    """Of what the graph predicts. A file holds the types of its inputs and parameters alone."""

    def __init__(self, graph: Exported) -> None:
        body = graph.body_for("predict")
        names, made = _names(graph, body), len(graph.inputs) + len(graph.parameters)

        def read_by(nest: Any) -> tuple[str, ...]:
            return tuple(names[leaf.number] for leaf in leaves(nest) if isinstance(leaf, Ref))

        self.name, self.backward, self.nodes = graph.name, None, []
        self.inputs, self.outputs = tuple(names[:made]), read_by(body.result)
        given: list[Input | Weight] = [*graph.inputs, *graph.parameters]
        self.types = collections.defaultdict(str, zip(names, map(_type, given), strict=False))
        for step in body.steps:
            inputs = read_by((step.args, step.kwargs))
            outputs = tuple(names[made : made + step.results]) or inputs[:1]  # a write changes its first argument
            self.nodes.append(display.Node(step.function, (step.function,), inputs, outputs, step.block, step.line))
            made += step.results
