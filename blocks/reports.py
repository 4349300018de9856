"""What a block says about itself: its layers' shapes, and what hybridize has done."""

import contextlib
import math
from typing import TYPE_CHECKING, Any

from glueball.blocks.parameter import Parameter
from glueball.formats.graph.model import leaves
from glueball.nd.core.inspector import Inspector
from glueball.pyx.state import Scope

if TYPE_CHECKING:
    from glueball.blocks.block import Block


def _size(parameter: Parameter) -> int:
    return math.prod(parameter.shape or ()) if parameter.__glueball_shape_is_known__ else 0


def summary(root: "Block", args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    paths = {id(block): path.removesuffix(".") for path, block in reversed(list(root.__glueball_walk__()))}
    rows = [("Layer", "Type", "Output shape", "Parameters")]

    def add_row(block: "Block", inputs: object, result: Any) -> None:
        shapes = ", ".join(str(x.shape) for x in leaves(result) if hasattr(x, "shape"))
        count = sum(map(_size, block.__glueball_parameters__.values()))
        rows.append((paths[id(block)] or "(all)", type(block).__name__, shapes, f"{count:,}"))

    with contextlib.ExitStack() as hooks, Scope(False, False, inspector=Inspector()):
        for block in {id(block): block for _, block in root.__glueball_walk__()}.values():
            hooks.enter_context(block.register_forward_hook(add_row))
        root(*args, **kwargs)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows]
    parameters = set(root.__glueball_by_path__().values())
    total, trainable = sum(map(_size, parameters)), sum(_size(p) for p in parameters if p.grad_req != "null")
    rule = "-" * len(lines[0])
    return "\n".join([lines[0], rule, *lines[1:], rule, f"{total:,} parameters, of which {trainable:,} are trainable"])


def explanation(root: "Block") -> str:
    lines = []
    for path, block in root.__glueball_walk__():
        name = f"{type(root).__name__}.{path}".removesuffix(".") + (f" ({type(block).__name__})" if path else "")
        graphs = block.__glueball_graphs__
        if graphs is not None and (told := graphs.history.lines()):
            lines += [f"{name}:", *(f"  {line}" for line in told)]
        elif not path:
            lines.append(f"{name}: {'not hybridized' if graphs is None else 'hybridized, but not called since'}")
    return "\n".join(lines)
