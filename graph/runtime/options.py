"""How a function is compiled, and what is said when it cannot be."""

import functools
import itertools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glueball.graph.ir.graph import Fused, Graph, OpNode
from glueball.graph.ir.listing import Listing, as_traced
from glueball.graph.passes.pipeline import Observer, arranged
from glueball.nd.files import replacing

_file_numbers = itertools.count(1)


class HybridizeError(RuntimeError):
    """A block cannot run as a graph although `strict=True` asks for one, or `check=True` has found a difference."""


class HybridizeWarning(UserWarning):
    """A hybridized block gives the right results, but more slowly than it could."""


class Options(NamedTuple):
    strict: bool = False
    check: bool = False
    exact: bool = False
    save_graphs: Path | None = None


class Planner(NamedTuple):
    """What all plans of a function are made with. `name` is for messages, and `writer` says who wrote to an array."""

    name: str
    writer: str
    options: Options

    def observer(self, direction: str) -> Observer | None:
        """Saves a graph after each pass, if the options ask for that."""
        if (folder := self.options.save_graphs) is None:
            return None
        stem, passes = f"{self.name}-{next(_file_numbers)}", itertools.count()

        def save(stage: str, graph: Graph, steps: Sequence[OpNode | Fused]) -> None:
            names = {value: f"x{position}" for position, value in enumerate(graph.inputs)}
            is_fused = stage == "fusion"
            arrange = functools.partial(arranged, self.options.exact) if is_fused else as_traced
            text = Listing(self.name, graph, steps, names, is_fused, arrange)
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / f"{stem}-{direction}-{next(passes)}-{stage}.txt") as file:
                file.write(f"{text}\n".encode())

        return save


def warn_caller(message: str) -> None:
    """Points at the user's line, however many blocks lie between."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == "glueball":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, HybridizeWarning, stacklevel=level)
