"""A graph for people to read: as a list of nodes, as text and as a drawing."""

import itertools
import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from glueball.graph.ir import graph as internal
from glueball.graph.ir.graph import Fused, Value
from glueball.nd.core.asarray import CONSTANT
from glueball.nd.files import replacing
from glueball.pyx.array import ndarray


def type_of(value: Value | ndarray) -> str:
    return f"{value.dtype}[{', '.join('?' if length < 0 else str(length) for length in value.shape)}]"


class Node(NamedTuple):
    """One operator, one fused group or one Composite. `inputs` and `outputs` are names of values, or numbers."""

    name: str
    operators: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    block: str
    line: str


class Graph:
    """What a block computes. `types` gives the dtype and shape of each value by its name.

    `backward` is the graph of the gradients, if it was traced while recording.
    """

    def __init__(
        self,
        name: str,
        graph: internal.Graph,
        steps: Sequence[internal.Node | Fused],
        input_names: Mapping[Value, str],
        is_fused: bool = True,
    ) -> None:
        self.name = name
        self.backward: Graph | None = None
        self.types: dict[str, str] = {}
        self._names = dict(input_names)
        self._numbers = itertools.count()
        for step in steps:
            if isinstance(step, internal.Node) and step.call.op is CONSTANT:
                values = step.call.attrs.values()
                self._names[step.outputs[0]] = f"constant{next(self._numbers)}" if values.ndim else str(values)
        groups = _grouped(graph, [step for step in steps if step.outputs[0] not in self._names], is_fused)
        self.inputs = tuple(map(self._name, graph.inputs))
        wanted = {*graph.outputs, *(value for group in groups for value in _outer_inputs(group))}
        self.nodes = [self._node(group, wanted) for group in groups]
        self.outputs = tuple(map(self._name, graph.outputs))

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{next(self._numbers)}"
        self.types.setdefault(self._names[value], type_of(value))
        return self._names[value]

    def _node(self, group: Sequence[internal.Node | Fused], wanted: set[Value]) -> Node:
        last = group[-1]
        operators = [node.name for step in group for node in (step.all_nodes if isinstance(step, Fused) else [step])]
        outputs = [value for step in group for value in step.outputs if value in wanted] or last.outputs
        is_unit = last.site.unit is not None and (len(group) > 1 or isinstance(last, Fused))
        name = last.site.unit.name if last.site.unit and is_unit else last.name
        inputs = tuple(map(self._name, _outer_inputs(group)))
        return Node(name, tuple(operators), inputs, tuple(map(self._name, outputs)), last.site.path, last.site.line)

    def __str__(self) -> str:
        def typed(names: Sequence[str]) -> str:
            return ", ".join(f"{name}: {self.types[name]}" for name in names)

        lines = [f"{self.name}({typed(self.inputs)}):"]
        for node in self.nodes:
            place = f"  # {node.block}" if node.block and node.block != self.name else ""
            name = f"fused[{', '.join(node.operators)}]" if node.name.startswith("fused(") else node.name
            lines.append(f"  {typed(node.outputs)} = {name}({', '.join(node.inputs)}){place}")
        return "\n".join([*lines, f"  return {', '.join(self.outputs)}"])

    __repr__ = __str__

    def to_dot(self) -> str:
        """The drawing, in Graphviz's language."""
        lines = ['node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, color="#555555"]']
        lines.append('edge [fontname=Helvetica, fontsize=9, color="#555555"]')
        read = {*self.outputs, *(name for node in self.nodes for name in node.inputs)}
        sources = {name: f"input{number}" for number, name in enumerate(self.inputs) if name in read}
        lines += [f'{source} [label={_quoted(name)}, fillcolor="#eeeeee"]' for name, source in sources.items()]

        def edges(names: Sequence[str], target: str) -> list[str]:
            return [f"{sources[x]} -> {target} [label={_quoted(' ' + self.types[x])}]" for x in names if x in sources]

        for number, node in enumerate(self.nodes):
            is_group = node.operators != (node.name,)
            title = "fused" if node.name.startswith("fused(") else node.name
            members = [", ".join(node.operators[at : at + 4]) for at in range(0, len(node.operators), 4)] * is_group
            label = "\n".join([title, *members, *[node.block] * (node.block not in ("", self.name))])
            lines.append(f'node{number} [label={_quoted(label)}, fillcolor="{"#ffe2b3" if is_group else "#cfe5ff"}"]')
            lines += edges(node.inputs, f"node{number}")
            sources.update(dict.fromkeys(node.outputs, f"node{number}"))
        for number, name in enumerate(self.outputs):
            lines += [
                f'output{number} [label="output {number}", fillcolor="#d5f0d5"]',
                *edges([name], f"output{number}"),
            ]
        return "\n  ".join([f"digraph {_quoted(self.name, backslash='&#92;')} {{", *lines]) + "\n}\n"

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write the drawing in the format of the file's suffix: svg, png, pdf, or dot, which needs no Graphviz."""
        suffix = Path(path).suffix.removeprefix(".").lower()
        with replacing(path) as file:
            file.write(self.to_dot().encode() if suffix in ("dot", "gv") else self._rendered(suffix))

    def _rendered(self, suffix: str) -> bytes:
        try:
            import graphviz
        except ImportError:
            raise ImportError("drawing a graph needs Graphviz: in Glueball's folder, pip install '.[plot]'") from None
        if suffix not in graphviz.FORMATS:
            raise ValueError(
                f"Graph.draw: Graphviz has no format {suffix!r}; name a file such as graph.svg or graph.png"
            )
        return bytes(graphviz.Source(self.to_dot()).pipe(format=suffix))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        try:
            return {"text/plain": str(self), "image/svg+xml": self._rendered("svg").decode()}
        except (ImportError, RuntimeError) as error:  # the second if Graphviz's programs are missing
            return {"text/plain": f"{self}\n({error})"}


def _quoted(text: str, backslash: str = "\\\\") -> str:
    """Graphviz reads entities in any string, and escapes in labels. SVG cannot hold control characters."""
    lines = ["".join(map(_visible, line)) for line in text.split("\n")]
    escapes = str.maketrans({"&": "&amp;", '"': '\\"', "\\": backslash})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def _visible(character: str) -> str:
    is_forbidden = unicodedata.category(character) in ("Cc", "Cs") or character in "\ufffe\uffff"
    return ascii(character)[1:-1] if is_forbidden else character


def _outer_inputs(group: Sequence[internal.Node | Fused]) -> list[Value]:
    made = {value for step in group for value in step.outputs}
    return list(dict.fromkeys(value for step in group for value in step.inputs if value not in made))


def _grouped(
    graph: internal.Graph, steps: Sequence[internal.Node | Fused], is_fused: bool
) -> list[list[internal.Node | Fused]]:
    """A Composite's steps go together, and a view that only fused groups read is part of each of them."""
    if not is_fused:
        return [[step] for step in steps]
    stored = set(graph.outputs)
    absorbed: dict[Value, internal.Node | Fused] = {}
    for step in reversed(steps):
        if step.is_free and step.outputs[0] not in stored and step.site.unit is None:
            absorbed[step.outputs[0]] = step
        elif not isinstance(step, Fused):
            stored.update(step.inputs)

    def with_views(step: internal.Node | Fused) -> list[internal.Node | Fused]:
        chain, pending = [step], list(step.inputs)
        while pending:
            if (view := absorbed.get(pending.pop())) and view not in chain:
                chain.append(view)
                pending += view.inputs
        return chain[::-1]

    groups: list[list[internal.Node | Fused]] = []
    for unit, run in itertools.groupby((x for x in steps if x.outputs[0] not in absorbed), lambda x: x.site.unit):
        members = list(map(with_views, run))
        groups += members if unit is None else [[step for member in members for step in member]]
    return groups
