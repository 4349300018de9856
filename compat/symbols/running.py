"""Computes a graph's outputs by calling its operators."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from glueball.blocks.parameter import Parameter
from glueball.compat.symbols.document import Output, SymbolNode, nodes_behind
from glueball.graph.trace.base import current_tracer
from glueball.pyx import sizes
from glueball.pyx.array import ndarray

_FILLING = ("_zeros", "_ones", "_full")


class Runner:
    """A 0 in the shape of `_zeros` stands for the batch size, so what follows from such a node waits until it meets
    a value that follows from the inputs.
    """

    __glueball_unguarded__ = True  # it never changes

    def __init__(self, outputs: Sequence[Output], inputs: Collection[str]) -> None:
        self.outputs, self.nodes = tuple(outputs), nodes_behind(outputs)
        self._fed: set[SymbolNode] = set()
        self._waiting: set[SymbolNode] = set()
        last_uses = {}
        for node in self.nodes:
            sources = [source for source, _ in node.inputs]
            if (node.operator is None and node.name in inputs) or not self._fed.isdisjoint(sources):
                self._fed.add(node)
            elif _lacks_batch(node) or not self._waiting.isdisjoint(sources):
                self._waiting.add(node)
            last_uses.update(dict.fromkeys(sources, node))
        self._dying: dict[SymbolNode, list[SymbolNode]] = {}
        for source in self._fed.intersection(last_uses).difference(node for node, _ in outputs):
            self._dying.setdefault(last_uses[source], []).append(source)

    def __call__(self, variables: Mapping[str, ndarray | Parameter | None]) -> list[ndarray]:
        """A parameter whose shape is unknown is given as itself, and a label that is not needed as None."""
        values: dict[SymbolNode, Any] = {}

        def value_of(output: Output, batch: Callable[[], int]) -> Any:
            node, index = output
            if node not in values:
                for waiting in nodes_behind([output]):
                    if waiting not in values:
                        values[waiting] = _computed(waiting, [value_of(x, batch) for x in waiting.inputs], batch)
            results = values[node] if isinstance(values[node], list | tuple) else [values[node]]
            if index >= len(results):
                raise ValueError(
                    f"output {index} of the {node.op} {node.name!r} is not supported; it has {len(results)}"
                )
            return results[index]

        def batch_beside(node: SymbolNode) -> Callable[[], int]:
            first = next((x for x in node.inputs if x[0] in self._fed), None)
            if first is None:
                return batch_of_inputs
            return lambda: sizes.index(value_of(first, batch_of_inputs).shape[1 if node.op == "RNN" else 0])

        def batch_of_inputs() -> int:
            return next((len(variables[x.name]) for x in self.nodes if x.operator is None and x in self._fed), 1)  # type: ignore[arg-type]

        for node in self.nodes:
            if node.operator is None:
                values[node] = variables[node.name]
            elif node not in self._waiting:
                batch = batch_beside(node)
                values[node] = _computed(node, [value_of(x, batch) for x in node.inputs], batch)
                for source in self._dying.get(node, ()):
                    del values[source]
        results = [value_of(output, batch_of_inputs) for output in self.outputs]
        return [Parameter.data(x) if isinstance(x, Parameter) else x for x in results]


def _lacks_batch(node: SymbolNode) -> bool:
    return node.op in _FILLING and isinstance(shape := node.settings.get("shape"), tuple) and 0 in shape


def _computed(node: SymbolNode, inputs: Sequence[Any], batch: Callable[[], int]) -> Any:
    assert node.operator is not None
    settings, tracer = node.settings, current_tracer()
    if _lacks_batch(node):
        settings = settings | {"shape": tuple(size or batch() for size in settings["shape"])}
    try:
        with tracer.at(tracer.place._replace(path=node.name)) if tracer else contextlib.nullcontext():
            return node.operator(*inputs, **settings)
    except (AttributeError, ArithmeticError, LookupError) as error:  # as settings of the wrong kind give
        raise ValueError(f"the {node.op} {node.name!r} cannot run with {settings}: {error}") from error
    except Exception as error:
        error.add_note(f"in the graph's {node.op} {node.name!r}")
        raise
