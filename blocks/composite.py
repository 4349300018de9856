"""Blocks that say how their operators are to be compiled: as one kernel, or without keeping their values."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from glueball.blocks.block import Block, HybridBlock
from glueball.graph.ir import descriptions
from glueball.graph.ir.sites import Unit
from glueball.graph.passes.fusion import obstacle_to_one_kernel
from glueball.graph.passes.pipeline import simplified
from glueball.graph.runtime.cache import GraphCache
from glueball.graph.runtime.options import Options, warn_caller
from glueball.graph.trace.base import current_tracer
from glueball.graph.trace.tracer import GraphTracer


class _AlwaysHybridized(HybridBlock):
    __glueball_graphs__: GraphCache

    def __init__(self) -> None:
        super().__init__()
        self.__glueball_compile__(Options(), set())

    def __glueball_compile__(self, options: Options | None, warned: set[Any]) -> None:
        super().__glueball_compile__(options or Options(), warned)


class Composite(_AlwaysHybridized):
    """A block that is always hybridized, and whose forward and backward are one fused kernel each.

    In another block's graph it is one node, named after its class. Blocks that it calls are inlined. A body that cannot
    be one kernel runs in several, with one warning.
    """

    def __glueball_run__(self, /, *args: Any, **kwargs: Any) -> Any:
        tracer = current_tracer()
        if tracer is None or tracer.place.unit is not None:
            return super().__glueball_run__(*args, **kwargs)
        name = type(self).__name__
        start = len(tracer.nodes) if isinstance(tracer, GraphTracer) else 0
        with tracer.at(tracer.place._replace(unit=Unit(name, tracer.new_mark()))):
            result = super().__glueball_run__(*args, **kwargs)
        if isinstance(tracer, GraphTracer) and tracer.active:
            body = tracer.graph_since(start, descriptions.arrays_in(result))
            obstacle: str | None = "a size or a branch depends on values"
            if body is not None:
                with tracer.symbols.closed():
                    obstacle = obstacle_to_one_kernel(simplified(body))
            if obstacle is not None and not self.__glueball_graphs__.was_warned((id(self), "kernels")):
                warn_caller(f"the Composite {name} runs as several kernels, because {obstacle}")
        return result


def _recomputed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    tracer = current_tracer()
    if tracer is None or tracer.place.recomputation is not None:
        return function(*args, **kwargs)
    with tracer.at(tracer.place._replace(recomputation=tracer.new_mark())):
        return function(*args, **kwargs)


class Checkpoint(_AlwaysHybridized):
    """An activation checkpoint. It stands for its function in a tree of blocks, so that parameters keep their paths."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def __glueball_call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The graphs belong to the function, and may outlive this block."""
        return self.__glueball_graphs__.call(MethodType(_recomputed, self.function), args, kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return _recomputed(self.function, *args, **kwargs)

    def __glueball_path_of_child__(self, name: str) -> str:
        return ""


def checkpoint(block: Callable[..., Any]) -> Block:
    """A block that calls `block`, or any function, but keeps only its inputs and results for backward.

    The values between are computed again, with the same random draws; state is updated once. It always runs as a
    graph, so one that has to fall back saves no memory.
    """
    if not callable(block):
        raise TypeError(f"checkpoint: needs a block or a function, not {block!r}")
    wrapper = Checkpoint(block)
    if isinstance(block, Block) and current_tracer() is None:  # a forward that asks each time finds its graphs again
        wrapper.__glueball_graphs__ = vars(block).setdefault("__glueball_checkpoint__", wrapper.__glueball_graphs__)
    return wrapper
