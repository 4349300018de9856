"""The graph that users get: a listing that can draw itself."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from glueball.graph.ir.listing import Listing
from glueball.graph.ir.listing import Node as Node
from glueball.nd.files import replacing


class Graph(Listing):
    """What a block computes. `types` gives the dtype and shape of each value by its name, in this call.

    `symbolic_types` gives them for all calls whose sizes meet the `conditions`. `symbols` has their values in this one.
    `backward` is the graph of the gradients, if it was traced while recording.
    """

    shows_example = True
    backward: "Graph | None" = None
    symbols: Mapping[str, int] = MappingProxyType({})
    conditions: Sequence[str] = ()
    retraces: Sequence[str] = ()  # why the block's latest traces were needed

    def to_dot(self) -> str:
        """The drawing, in Graphviz's language."""
        lines = ['node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11, color="#555555"]']
        lines.append('edge [fontname=Helvetica, fontsize=9, color="#555555"]')
        legend = [", ".join(f"{name} = {value}" for name, value in self.symbols.items())] * bool(self.symbols)
        legend += [*(f"if {text}" for text in self.conditions), *(f"traced again because {x}" for x in self.retraces)]
        if legend:
            text = _quoted("\n".join(legend))
            lines.append(f"graph [label={text}, fontname=Helvetica, fontsize=9]")
        lines += _statements(self, self.name)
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


def _statements(listing: Listing, block: str, prefix: str = "") -> list[str]:
    """Each body is a cluster, whose `prefix` keeps its boxes apart from the others."""
    read = {*listing.outputs, *(name for node in listing.nodes for name in node.inputs)}
    sources = {name: f"{prefix}input{number}" for number, name in enumerate(listing.inputs) if name in read}
    lines = [f'{source} [label={_quoted(name)}, fillcolor="#eeeeee"]' for name, source in sources.items()]

    def typed(name: str) -> str:
        forms = dict.fromkeys([listing.symbolic_types[name], listing.types[name]])
        return _quoted("\n".join(f" {form}" for form in forms))

    def edges(names: Sequence[str], target: str) -> list[str]:
        return [f"{sources[x]} -> {target} [label={typed(x)}]" for x in names if x in sources]

    for number, node in enumerate(listing.nodes):
        box, is_group = f"{prefix}node{number}", node.operators != (node.name,)
        rows = ["fused" if node.name.startswith("fused(") else node.name]
        if is_group:
            rows += [", ".join(node.operators[at : at + 4]) for at in range(0, len(node.operators), 4)]
        if node.block not in ("", block):
            rows.append(node.block)
        label = "\n".join(rows)
        lines.append(f'{box} [label={_quoted(label)}, fillcolor="{"#ffe2b3" if is_group else "#cfe5ff"}"]')
        lines += edges(node.inputs, box)
        for position, body in enumerate(node.bodies):
            inner = f"{box}_{position}_"
            lines += [f"subgraph cluster_{inner} {{", f"label={_quoted(body.name)}", *_statements(body, block, inner)]
            lines += ["}", f"{inner}output0 -> {box} [style=dashed]"]
        sources.update(dict.fromkeys(node.outputs, box))
    for number, name in enumerate(listing.outputs):
        lines.append(f'{prefix}output{number} [label="output {number}", fillcolor="#d5f0d5"]')
        lines += edges([name], f"{prefix}output{number}")
    return lines


def _quoted(text: str, backslash: str = "\\\\") -> str:
    """Graphviz reads entities in any string, and escapes in labels. SVG cannot hold control characters."""
    lines = ["".join(map(_visible, line)) for line in text.split("\n")]
    escapes = str.maketrans({"&": "&amp;", '"': '\\"', "\\": backslash})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def _visible(character: str) -> str:
    is_forbidden = unicodedata.category(character) in ("Cc", "Cs") or character in "\ufffe\uffff"
    return ascii(character)[1:-1] if is_forbidden else character
