"""What a block says about itself: its layers' shapes, and what hybridize has done."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from glueball.blocks.members import BlockLike, Tree
from glueball.blocks.parameter import Parameter
from glueball.formats.graph.model import with_plain_containers
from glueball.pyx import pytree


def _count(parameters: Iterable[Parameter]) -> int:
    return sum(parameter.__glueball_count__ for parameter in parameters)


class Summary:
    """A table that gets a row for each call of a block, from a forward hook."""

    def __init__(self, root: BlockLike) -> None:
        self._root = root
        self._paths = {id(block): path.removesuffix(".") for path, block in reversed(list(Tree(root).walk()))}
        self._rows = [("Layer", "Type", "Output shape", "Parameters")]

    def add_row(self, block: BlockLike, inputs: object, result: Any) -> None:
        shapes = [str(x.shape) for x in pytree.leaves(with_plain_containers(result)) if hasattr(x, "shape")]
        weights = [x for x in block.__glueball_children__.values() if x.__glueball_stands_for_parameter__]
        count = sum(_count(owner.__glueball_parameters__.values()) for owner in (block, *weights))
        self._rows.append((self._paths[id(block)] or "(all)", type(block).__name__, ", ".join(shapes), f"{count:,}"))

    def __str__(self) -> str:
        header, *lines = aligned(self._rows)
        parameters = set(self._root.__glueball_by_path__().values())
        total, trainable = _count(parameters), _count(x for x in parameters if x.grad_req != "null")
        rule = "-" * len(header)
        return "\n".join([header, rule, *lines, rule, f"{total:,} parameters, of which {trainable:,} are trainable"])


def aligned(rows: Sequence[Sequence[str]], widest: int = sys.maxsize) -> list[str]:
    """The lines of a table whose last column is flush right."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.ljust, words, widths), last.rjust(widths[-1])]) for *words, last in rows]


def explanation(root: BlockLike) -> str:
    lines = []
    for path, block in Tree(root).walk():
        name = f"{type(root).__name__}.{path}".removesuffix(".") + (f" ({type(block).__name__})" if path else "")
        graphs = block.__glueball_graphs__
        if graphs is not None and (told := graphs.history.lines()):
            lines += [f"{name}:", *(f"  {line}" for line in told)]
        elif not path:
            lines.append(f"{name}: {'not hybridized' if graphs is None else 'hybridized, but not called since'}")
    return "\n".join(lines)
