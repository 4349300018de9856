"""Reads and checks the nodes of a graph."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from glueball.compat.operators.outputs import LABELLED
from glueball.compat.operators.table import TUNING, LegacyOperator, operator_named
from glueball.compat.symbols.attributes import parsed
from glueball.nd.files.limits import require_within

# Notes for MXNet's engine or for a parameter. Old files have them without the underscores.
_NOTE = re.compile(r"__\w+__|(\w+_)?(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage|profiler_scope)")
_MOST_OUTPUTS = 1 << 16

Output: TypeAlias = "tuple[SymbolNode, int]"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SymbolNode:
    """A variable has no operator. `attrs` are as the file has them."""

    name: str
    operator: LegacyOperator | None
    attrs: Mapping[str, str]
    inputs: tuple[Output, ...] = ()

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        given = {key: text for key, text in self.attrs.items() if not (key in TUNING or _NOTE.fullmatch(key))}
        return given if self.op == "Custom" else {key: parsed(text) for key, text in given.items()}

    @property
    def op(self) -> str:
        return self.operator.name if self.operator else "null"

    def note(self, name: str, default: Any = None) -> Any:
        text = self.attrs.get(f"__{name}__", self.attrs.get(name))
        return default if text is None else parsed(text)

    def arguments(self) -> Mapping[str, Any]:
        """Its inputs and settings by the names that its operator gives them."""
        assert self.operator is not None
        return self.operator.bound([node for node, _ in self.inputs], self.settings).arguments

    @property
    def output_names(self) -> list[str]:
        if self.operator is None:
            return [self.name]
        if self.op in ("SliceChannel", "split") and (count := self.settings["num_outputs"]) != 1:
            return [f"{self.name}_output{index}" for index in range(min(count, _MOST_OUTPUTS))]
        parts = ["output"]
        if self.settings.get("state_outputs"):
            parts += ["state", "state_cell"] if self.settings.get("mode") == "lstm" else ["state"]
        return [f"{self.name}_{part}" for part in parts]


def nodes_behind(outputs: Sequence[Output]) -> list[SymbolNode]:
    """Each after its inputs, in the order in which MXNet lists them."""
    done: dict[SymbolNode, None] = {}
    stack = [(node, False) for node, _ in reversed(outputs)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((source, False) for source, _ in reversed(node.inputs))]
    return list(done)


def states_among(nodes: Sequence[SymbolNode]) -> list[SymbolNode]:
    """The variables that operators update themselves."""
    found = (x.arguments()[name] for x in nodes if x.operator for name in x.operator.states)
    return [node for node in dict.fromkeys(found) if isinstance(node, SymbolNode) and node.operator is None]


def labels_among(nodes: Sequence[SymbolNode]) -> set[SymbolNode]:
    """The variables that prediction does not need."""
    uses = [(source, node.op in LABELLED and at == 1) for node in nodes for at, (source, _) in enumerate(node.inputs)]
    return {x for x, is_label in uses if is_label and x.operator is None} - {x for x, is_label in uses if not is_label}


def _outputs(entries: Any, nodes: Sequence[SymbolNode]) -> Iterator[Output]:
    if not isinstance(entries, list):
        raise ValueError(f"{str(entries)[:80]} is not a list of outputs")
    for entry in entries:
        is_sound = isinstance(entry, list) and len(entry) in (2, 3) and all(type(x) is int and x >= 0 for x in entry)
        if not is_sound or entry[0] >= len(nodes) or entry[1] >= _MOST_OUTPUTS:
            raise ValueError(f"{str(entry)[:80]} is not an output of an earlier node")
        yield nodes[entry[0]], entry[1]


def _node(entry: Any, earlier: Sequence[SymbolNode]) -> SymbolNode:
    if not (isinstance(entry, dict) and isinstance(entry.get("op"), str) and isinstance(entry.get("name"), str)):
        raise ValueError("it must have an 'op' and a 'name'")
    attrs: dict[str, str] = {}
    for table in (entry.get(key, {}) for key in ("param", "attr", "attrs")):
        if not (isinstance(table, dict) and all(isinstance(text, str) for text in table.values())):
            raise ValueError("its attributes must be strings by name")
        attrs |= table
    name, inputs = entry["name"], tuple(_outputs(entry.get("inputs"), earlier))
    if entry["op"] == "null":
        return SymbolNode(name, None, attrs)
    operator = operator_named(entry["op"])
    if operator.states and len(inputs) == 3:  # the oldest files leave the states out
        inputs += tuple((SymbolNode(f"{name}_{state}", None, {}), 0) for state in operator.states)
    node = SymbolNode(name, operator, attrs, inputs)
    node.arguments()
    return node


def outputs_of(document: Mapping[str, Any]) -> tuple[Output, ...]:
    entries = document["nodes"]
    if not isinstance(entries, list):
        raise ValueError("its 'nodes' must be a list")
    require_within("entries", len(entries))
    nodes: list[SymbolNode] = []
    for number, entry in enumerate(entries):
        try:
            nodes.append(_node(entry, nodes))
        except (ValueError, TypeError) as error:
            name = entry.get("name") if isinstance(entry, dict) else None
            raise ValueError(f"in node {number} ({str(name)[:80]!r}), {error}") from None
    if not (outputs := tuple(_outputs(document["heads"], nodes))):
        raise ValueError("it has no outputs")
    return outputs


def as_document(outputs: Sequence[Output], attrs: Any) -> dict[str, Any]:
    places = {node: place for place, node in enumerate(nodes_behind(outputs))}

    def entries(given: Sequence[Output]) -> list[list[int]]:
        return [[places[node], index, 0] for node, index in given]

    nodes = [{"op": x.op, "name": x.name, "attrs": dict(x.attrs), "inputs": entries(x.inputs)} for x in places]
    variables = [place for node, place in places.items() if node.operator is None]
    return {"nodes": nodes, "arg_nodes": variables, "heads": entries(outputs), "attrs": attrs}
