"""A block that runs one of MXNet's graphs."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from glueball.backends.device import current_device
from glueball.backends.dtypes import DType, is_float
from glueball.blocks.block import HybridBlock
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.symbol_block import Names, SymbolBlock
from glueball.compat.files.array_list import dtype_numbered
from glueball.compat.files.keys import without_sections
from glueball.compat.symbols import document
from glueball.compat.symbols.document import SymbolNode
from glueball.compat.symbols.running import Runner
from glueball.compat.symbols.symbol import Symbol, symbol_in
from glueball.graph.inspect import display
from glueball.nd.core.asarray import as_array
from glueball.nd.files import Entry

_STARTS = {"zeros": ("bias", "beta", "mean"), "ones": ("gamma", "var")}


def _parameter(node: SymbolNode, saved: Entry | None, is_trained: bool) -> Parameter:
    shape, factors = node.note("shape"), [node.note(name, 1.0) for name in ("lr_mult", "wd_mult")]
    is_shape = isinstance(shape, tuple) and all(type(size) is int for size in shape)
    if not all(type(factor) in (int, float) for factor in factors):
        raise ValueError(f"the lr_mult and wd_mult of '{node.name}' must be numbers, not {factors}")
    dtype = saved.dtype if saved else dtype_numbered(node.note("dtype", 0)).dtype
    return Parameter(
        node.name,
        shape=tuple(size if size > 0 else UNKNOWN for size in shape) if is_shape and shape else None,
        dtype=dtype,
        lr_mult=factors[0],
        wd_mult=factors[1],
        init=next((start for start, endings in _STARTS.items() if node.name.endswith(endings)), None),
        allow_deferred_init=True,
        differentiable=is_trained and is_float(dtype),
    )


def _untrained(nodes: Sequence[SymbolNode]) -> set[SymbolNode]:
    norms = [node.arguments() for node in nodes if node.operator and node.operator.states]
    return {*document.states_among(nodes), *(given["gamma"] for given in norms if given["fix_gamma"])}


class ImportedBlock(SymbolBlock):
    """Its parameters have the names of the graph's variables."""

    def __init__(self, symbol: Symbol, input_names: Names, saved: Mapping[str, Entry] | None = None) -> None:
        HybridBlock.__init__(self)
        nodes, saved = symbol._nodes, without_sections(saved or {})
        variables = {node.name: node for node in nodes if node.operator is None}
        labels, untrained = {node.name for node in document.labels_among(nodes)}, _untrained(nodes)
        if input_names is None:
            unsaved = [name for name in variables if name not in saved and name not in labels]
            input_names = unsaved if saved else [name for name in unsaved if name.startswith("data")] or unsaved[:1]
        self._input_names = (input_names,) if isinstance(input_names, str) else tuple(input_names)
        if unknown := [name for name in self._input_names if name not in variables]:
            others = [name for name in variables if name not in saved][:8]
            raise ValueError(f"SymbolBlock: the graph has no input {unknown[0]!r}; its variables include {others}")
        self._symbol, self._runner = symbol, Runner(symbol._outputs, self._input_names)
        self._unused_labels = tuple(labels.difference(self._input_names))
        for name, node in variables.items():
            if name not in self._input_names and name not in labels:
                self.__glueball_parameters__[name] = _parameter(node, saved.get(name), node not in untrained)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runner": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_runner": Runner(state["_symbol"]._outputs, state["_input_names"])})

    def forward(self, *args: Any) -> Any:
        given = [x for arg in args for x in (arg if isinstance(arg, list | tuple) else [arg])]
        if len(given) != len(self._input_names) or not all(hasattr(x, "shape") for x in given):
            raise TypeError(f"the graph takes the arrays {list(self._input_names)}, but got {len(given)} values")
        variables: dict[str, Any] = dict(zip(self._input_names, map(as_array, given), strict=True))
        device = next((x.device for x in variables.values()), current_device())
        for name, parameter in self.__glueball_parameters__.items():
            variables[name] = parameter if parameter.__glueball_pending__ else parameter.data(device)
        with device:
            results = self._runner(variables | dict.fromkeys(self._unused_labels))
        return results if len(results) > 1 else results[0]

    def __glueball_settings__(self) -> str:
        return f"{', '.join(self._input_names)} -> {', '.join(self._symbol.list_outputs()[:8])}"

    def __glueball_cast_own__(self, dtype: DType) -> None:
        HybridBlock.__glueball_cast_own__(self, dtype)


class _Drawing(display.Graph):
    def __init__(self, symbol: Symbol) -> None:
        def names(outputs: Sequence[document.Output]) -> tuple[str, ...]:
            return tuple(Symbol(outputs).list_outputs())

        self.name, self.backward, self.types = symbol.name or "graph", None, collections.defaultdict(str)
        self.symbolic_types = self.types
        self.inputs, self.outputs = tuple(symbol.list_inputs()), names(symbol._outputs)
        self.nodes = [
            display.Node(node.op, (node.op,), names(node.inputs), tuple(node.output_names), node.name, "")
            for node in symbol._nodes
            if node.operator
        ]


class _Foreign:
    def __init__(self, symbol: Symbol) -> None:
        self._symbol = symbol

    def block(self, input_names: Names, saved: Mapping[str, Entry] | None) -> SymbolBlock:
        return ImportedBlock(self._symbol, input_names, saved)

    def drawing(self) -> display.Graph:
        return _Drawing(self._symbol)

    def lines(self) -> list[str]:
        lines = ["MXNet's graph:"]
        for node in self._symbol._nodes:
            if node.operator is None:
                shape = f": {node.note('shape')}" if "__shape__" in node.attrs else ""
                lines.append(f"  variable {node.name}{shape}")
                continue
            arguments = [*Symbol(node.inputs).list_outputs(), *(f"{key}={x}" for key, x in node.settings.items())]
            lines.append(f"  {', '.join(node.output_names)} = {node.op}({', '.join(arguments)})")
        return [*lines, f"  return {', '.join(self._symbol.list_outputs())}"]


def imported(content: Mapping[str, Any]) -> _Foreign | None:
    symbol = symbol_in(content)
    return None if symbol is None else _Foreign(symbol)
