"""A graph as a list of nodes with named values, and as text."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from glueball.graph.ir.control_flow import If, bodies_of
from glueball.graph.ir.graph import Fused, Graph, OpNode, Value, outer_inputs
from glueball.nd.core.asarray import CONSTANT
from glueball.pyx import sizes
from glueball.pyx.array import ndarray

# Gives a graph in the form in which it is to be listed, and its steps.
Arranger: TypeAlias = Callable[[Graph], tuple[Graph, Sequence[OpNode | Fused]]]


def as_traced(graph: Graph) -> tuple[Graph, Sequence[OpNode | Fused]]:
    return graph, graph.nodes


def type_of(value: Value | ndarray, in_example: bool = False) -> str:
    shape = sizes.example(value.shape) if in_example else value.shape
    return f"{value.dtype}[{', '.join('?' if size == -1 else str(size) for size in shape)}]"


class Node(NamedTuple):
    """One operator, one fused group or one Composite. `inputs` and `outputs` are names of values, or numbers.

    A loop or a branch has `bodies`, which are named after their roles. In them, what they close over keeps its name.
    """

    name: str
    operators: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    block: str
    line: str
    bodies: tuple["Listing", ...] = ()


class Listing:
    shows_example = False  # in its `types`, as opposed to symbols

    def __init__(
        self,
        name: str,
        graph: Graph,
        steps: Sequence[OpNode | Fused],
        input_names: Mapping[Value, str],
        is_fused: bool = True,
        arrange: Arranger = as_traced,
        outer: "Listing | None" = None,
    ) -> None:
        self.name, self._is_fused, self._arrange = name, is_fused, arrange
        self._top: str = outer._top if outer else name
        self.shows_example = outer.shows_example if outer else self.shows_example
        self.types: dict[str, str] = {}
        self.symbolic_types: dict[str, str] = {}
        self._names = dict(input_names)
        self._numbers: itertools.count[int] = outer._numbers if outer else itertools.count()
        for step in steps:
            if isinstance(step, OpNode) and step.call.op is CONSTANT:
                values = step.call.attrs.values()
                self._names[step.outputs[0]] = f"constant{next(self._numbers)}" if values.ndim else str(values)
        # A graph with breaks is listed as it was traced, so it may have a fused group that nothing reads.
        listed = [step for step in steps if step.outputs and step.outputs[0] not in self._names]
        groups = _grouped(graph, listed, is_fused)
        self.inputs = tuple(map(self._name, graph.inputs))
        wanted = {*graph.outputs, *(value for group in groups for value in outer_inputs(group))}
        self.nodes = [self._node(group, wanted) for group in groups]
        self.outputs = tuple(map(self._name, graph.outputs))

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{next(self._numbers)}"
        self.types.setdefault(self._names[value], type_of(value, self.shows_example))
        self.symbolic_types.setdefault(self._names[value], type_of(value))
        return self._names[value]

    def _node(self, group: Sequence[OpNode | Fused], wanted: set[Value]) -> Node:
        last = group[-1]
        operators = [node.name for step in group for node in (step.all_nodes if isinstance(step, Fused) else [step])]
        outputs = [value for step in group for value in step.outputs if value in wanted] or last.outputs
        name = last.site.unit.name if last.site.unit and len(group) > 1 else last.name
        is_positional = len(group) == 1 and isinstance(last, OpNode) and bodies_of(getattr(last.call, "attrs", None))
        inputs = tuple(map(self._name, last.inputs if is_positional else outer_inputs(group)))
        made = tuple(map(self._name, outputs))
        bodies = tuple(body for step in group if isinstance(step, OpNode) for body in self._bodies(step))
        return Node(name, tuple(operators), inputs, made, last.site.path, last.site.line, bodies)

    def _bodies(self, node: OpNode) -> list["Listing"]:
        attrs: Any = getattr(node.call, "attrs", None)
        listings = []
        for role, body in bodies_of(attrs).items():
            changing = first_closed_over = 0 if isinstance(attrs, If) else attrs.carried + attrs.scanned
            if role == "forward":
                changing = len(body.graph.outputs)
            closed_over = map(self._name, node.inputs[first_closed_over:])
            names = dict(zip(body.graph.inputs[changing:], closed_over, strict=False))
            listings.append(Listing(role, *self._arrange(body.graph), names, self._is_fused, self._arrange, self))
        return listings

    def __str__(self) -> str:
        def typed(names: Sequence[str]) -> str:
            return ", ".join(f"{name}: {self.types[name]}" for name in names)

        lines = [f"{self.name}({typed(self.inputs)}):"]
        for node in self.nodes:
            place = f"  # {node.block}" if node.block and node.block != self._top else ""
            name = f"fused[{', '.join(node.operators)}]" if node.name.startswith("fused(") else node.name
            lines.append(f"  {typed(node.outputs)} = {name}({', '.join(node.inputs)}){place}")
            lines += [f"    {line}" for body in node.bodies for line in str(body).splitlines()]
        return "\n".join([*lines, f"  return {', '.join(self.outputs)}"])

    __repr__ = __str__


def _grouped(graph: Graph, steps: Sequence[OpNode | Fused], is_fused: bool) -> list[list[OpNode | Fused]]:
    """A Composite's steps go together, and a view that only fused groups read is part of each of them."""
    if not is_fused:
        return [[step] for step in steps]
    stored = set(graph.outputs)
    absorbed: dict[Value, OpNode | Fused] = {}
    for step in reversed(steps):
        if step.is_free and step.outputs[0] not in stored and step.site.unit is None:
            absorbed[step.outputs[0]] = step
        elif not isinstance(step, Fused):
            stored.update(step.inputs)

    def with_views(step: OpNode | Fused) -> list[OpNode | Fused]:
        chain, pending = [step], list(step.inputs)
        while pending:
            if (view := absorbed.get(pending.pop())) and view not in chain:
                chain.append(view)
                pending += view.inputs
        return chain[::-1]

    groups: list[list[OpNode | Fused]] = []
    for unit, run in itertools.groupby((x for x in steps if x.outputs[0] not in absorbed), lambda x: x.site.unit):
        members = list(map(with_views, run))
        groups += members if unit is None else [[step for member in members for step in member]]
    return groups
