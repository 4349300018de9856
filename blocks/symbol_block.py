"""A block that runs an exported graph."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy

from glueball.backends.dtypes import DType
from glueball.blocks import parameter_files
from glueball.blocks.block import HybridBlock
from glueball.blocks.parameter import Parameter
from glueball.blocks.readers import IMPORTERS, StoredGraph
from glueball.blocks.replicas import Devices
from glueball.formats.graph import document, listing
from glueball.formats.graph.model import Exported, with_plain_containers
from glueball.formats.graph.replay import Replay
from glueball.graph.inspect import display
from glueball.nd import files
from glueball.nd.core.asarray import array
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.files import Entry, File
from glueball.pyx import pytree
from glueball.pyx.array import ndarray

Names: TypeAlias = str | Sequence[str] | None


class SymbolBlock(HybridBlock):
    """Runs, hybridizes and fine-tunes what a block's `export` wrote, here or in MXNet, without the model's code.

    Make one with `imports`. Call it with the arrays that the original took, nested as they were or one by one. Its
    parameters have the original's paths and settings.
    """

    def __init__(self, graph: Exported, input_names: Names = None) -> None:
        super().__init__()
        if not isinstance(graph, Exported):
            raise TypeError("there are no symbols to build a SymbolBlock from; use SymbolBlock.imports")
        names = [given.name for given in graph.inputs]
        if isinstance(input_names, str):
            input_names = [input_names]
        order = names if input_names is None else list(input_names)
        if sorted(map(str, order)) != sorted(names):
            raise ValueError(f"SymbolBlock: the graph's inputs are named {names}, not {order}")
        self.__replay, self.__input_names = Replay(graph), tuple(order)
        for weight in graph.parameters:
            settings = weight._asdict()
            paths = settings.pop("paths")
            # Not as attributes, since a file chooses these names.
            self.__glueball_parameters__.update(dict.fromkeys(paths, Parameter(**settings)))

    @staticmethod
    @accepts_ctx
    def imports(
        symbol_file: File,
        input_names: Names = None,
        param_file: File | None = None,
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        """The block in the two files that `export` wrote. Without `param_file` its parameters have no values yet.

        The inputs are named 'data' or, if there are several, 'data0', 'data1' and so on; `input_names` gives the order
        in which the block takes them. The other arguments are those of `load_parameters`.
        """
        graph = read_graph(symbol_file)
        if param_file is None:
            return cast(SymbolBlock, graph.block(input_names, None))
        options = parameter_files.LoadOptions(device, allow_missing, ignore_extra)
        with files.opened(param_file) as contents:
            block: SymbolBlock = graph.block(input_names, contents.entries)
            parameter_files.load(block.__glueball_by_path__(), contents.entries, files.name_of(param_file), options)
        return block

    def forward(self, *args: Any) -> Any:
        graph = self.__replay.graph
        given = [leaf for leaf in pytree.leaves(with_plain_containers(args)) if leaf is not None]
        if len(given) != len(graph.inputs) or not all(isinstance(x, ndarray | numpy.ndarray) for x in given):
            kinds = ", ".join(type(x).__name__ for x in given[:8])
            raise TypeError(
                f"the exported {graph.name} takes the arrays {list(self.__input_names)} and nothing else, but got "
                f"{len(given)} values ({kinds})"
            )
        by_name = dict(zip(self.__input_names, given, strict=True))
        ordered = (by_name[each.name] for each in graph.inputs)
        inputs = [x if isinstance(x, ndarray) else array(x) for x in ordered]
        device = inputs[0].device if inputs else None
        parameters = [self.__glueball_parameters__[weight.paths[0]].data(device) for weight in graph.parameters]
        return self.__replay(inputs, parameters)

    def __glueball_settings__(self) -> str:
        return self.__replay.graph.name

    def __glueball_cast_own__(self, dtype: DType) -> None:
        raise TypeError("SymbolBlock: an exported graph has fixed dtypes; cast the model and export it again")


class OwnGraph:
    def __init__(self, graph: Exported) -> None:
        self.graph = graph

    def block(self, input_names: Names, saved: Mapping[str, Entry] | None) -> SymbolBlock:
        return SymbolBlock(self.graph, input_names)

    def lines(self) -> list[str]:
        return listing.lines_of(self.graph)

    def drawing(self) -> display.Graph:
        return listing.Drawing(self.graph)


def _interpreted(content: dict[str, Any]) -> StoredGraph:
    for importer in IMPORTERS if "format" not in content else ():
        if (graph := importer(content)) is not None:
            return graph
    return OwnGraph(document.from_content(content))


def read_graph(file: File) -> StoredGraph:
    return document.read_json(file, _interpreted)
