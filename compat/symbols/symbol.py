"""Some outputs of a graph of MXNet's, and the files that hold one."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from glueball.compat.symbols import document
from glueball.compat.symbols.document import Output, SymbolNode
from glueball.formats.graph.document import read_json
from glueball.nd.files import File, for_writing, name_of, parse_json
from glueball.nd.files.limits import checking_before_saving


class Symbol:
    """Some outputs of a graph. `sym.load` and `model.load_checkpoint` give one."""

    __glueball_unguarded__ = True  # it never changes

    def __init__(self, outputs: Sequence[Output], attrs: Any = None) -> None:
        self._outputs, self._attrs = tuple(outputs), attrs or {}

    @property
    def _nodes(self) -> list[SymbolNode]:
        return document.nodes_behind(self._outputs)

    @property
    def name(self) -> str | None:
        """That of the node, unless the outputs come from several."""
        names = {node.name for node, _ in self._outputs}
        return names.pop() if len(names) == 1 else None

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group'}>"

    def __len__(self) -> int:
        return len(self._outputs)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol([output], self._attrs) for output in self._outputs)

    def __getitem__(self, index: int | str | slice) -> "Symbol":
        if isinstance(index, str):
            if (names := self.list_outputs()).count(index) != 1:
                raise ValueError(f"{names.count(index)} outputs are named {index!r}; see list_outputs()")
            index = names.index(index)
        return Symbol(self._outputs[index] if isinstance(index, slice) else [self._outputs[index]], self._attrs)

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return [(node.output_names[at : at + 1] or [f"{node.name}_output{at}"])[0] for node, at in self._outputs]

    def list_inputs(self) -> list[str]:
        """The names of all variables."""
        return list(dict.fromkeys(node.name for node in self._nodes if node.operator is None))

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update themselves, such as running means."""
        return [node.name for node in document.states_among(self._nodes)]

    def list_arguments(self) -> list[str]:
        """The names of the other variables."""
        states = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in states]

    def get_internals(self) -> "Symbol":
        """The outputs of all nodes, to be indexed by names such as 'flatten0_output'."""
        return Symbol([(node, at) for node in self._nodes for at in range(len(node.output_names))], self._attrs)

    def tojson(self) -> str:
        """The graph in MXNet's format."""
        return json.dumps(document.as_document(self._outputs, self._attrs), indent=1)

    def save(self, fname: File) -> None:
        """Write `tojson()`."""
        text = self.tojson().encode()
        with checking_before_saving(name_of(fname)):
            parse_json(text)
        with for_writing(fname) as stream:
            stream.write(text)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_json, (self.tojson(),)


def symbol_in(content: Mapping[str, Any]) -> Symbol | None:
    return Symbol(document.outputs_of(content), content.get("attrs")) if {"nodes", "heads"} <= content.keys() else None


def _required(content: Mapping[str, Any]) -> Symbol:
    if (symbol := symbol_in(content)) is None:
        raise ValueError("MXNet did not write it; open Glueball's own graphs with gluon.SymbolBlock.imports")
    return symbol


def load(fname: File) -> Symbol:
    """The graph in a `-symbol.json` file."""
    return read_json(fname, _required)


def load_json(json_str: str) -> Symbol:
    """The graph in such a file's text."""
    return load(io.BytesIO(json_str.encode()))


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all these."""
    given = list(symbols)
    if not given or not all(isinstance(symbol, Symbol) for symbol in given):
        raise TypeError(
            "Group takes symbols that were loaded; a block cannot be called on one. Return its arrays instead"
        )
    return Symbol([output for symbol in given for output in symbol._outputs], given[0]._attrs)


def var(name: str, shape: Any = None, dtype: Any = None) -> Symbol:
    """Names an input for `SymbolBlock(outputs, inputs)`. The arrays that it gets decide its shape and dtype."""
    return Symbol([(SymbolNode(name, None, {}), 0)])
