"""Runs an exported graph by making its calls again."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from glueball.backends.device import current_device
from glueball.formats.graph import document
from glueball.formats.graph.functions import stored_functions
from glueball.formats.graph.model import MODES, Batch, Body, Exported, arrays_read, resolved
from glueball.graph.ir.sites import Site
from glueball.graph.trace.base import current_tracer
from glueball.nd.core.modes import is_recording, is_training
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope

_MODE_NAMES: dict[tuple[bool, bool], str] = {mode: name for name, mode in MODES.items()}


def _last_uses(body: Body, given: int) -> list[set[int]]:
    """For each step, the arrays that nothing needs after it."""
    live = set(arrays_read(body.result))
    end, dying = given + sum(step.results for step in body.steps), []
    for step in reversed(body.steps):
        dying.append({*arrays_read((step.args, step.kwargs)), *range(end - step.results, end)} - live)
        live |= dying[-1]
        end -= step.results
    return dying[::-1]


class Replay:
    """A function of a graph's inputs and parameters, which follows the modes."""

    __glueball_unguarded__ = True  # it never changes

    def __init__(self, graph: Exported, replaced: Mapping[str, Callable[..., Any]] | None = None) -> None:
        self.graph, self._replaced = graph, replaced or {}
        given = len(graph.inputs) + len(graph.parameters)
        self._dying = {body.modes: _last_uses(body, given) for body in graph.bodies}

    def __reduce__(self) -> tuple[Callable[[str], "Replay"], tuple[str]]:
        """As the file's content, whose format is permanent."""
        return replay_of, (json.dumps(document.content_of(self.graph)),)

    def _batch_size(self, inputs: Sequence[ndarray]) -> int:
        graph, batch = self.graph, None
        for wanted, x in zip(graph.inputs, inputs, strict=True):
            if x.dtype != wanted.dtype:
                raise TypeError(f"the exported {graph.name} takes '{wanted.name}' as {wanted.dtype}, not {x.dtype}")
            fits = x.ndim == len(wanted.shape)
            for size, actual in zip(wanted.shape, x.shape, strict=False):
                if isinstance(size, Batch):
                    batch = actual // int(size.scale) if batch is None else batch
                    size = size.at(batch)
                fits &= size in (None, actual)
            if not fits:
                shape = ", ".join("any" if size is None else repr(size) for size in wanted.shape)
                known = f", where batch is {batch}" if batch is not None and len(inputs) > 1 else ""
                raise ValueError(
                    f"the exported {graph.name} takes '{wanted.name}' of shape ({shape}){known}, not "
                    f"{x.shape}; for other sizes, export the model again"
                )
        if batch is not None and batch < graph.least_batch:
            raise ValueError(f"the exported {graph.name} needs a batch of at least {graph.least_batch}, not {batch}")
        return batch or 0

    def __call__(self, inputs: Sequence[ndarray], parameters: Sequence[ndarray]) -> Any:
        body = self.graph.body_for(_MODE_NAMES[is_recording(), is_training()])
        batch = self._batch_size(inputs)
        arrays: list[ndarray | None] = [*inputs, *parameters]
        tracer, functions = current_tracer(), stored_functions()
        with next((x.device for x in (*inputs, *parameters)), current_device()):
            for step, dying in zip(body.steps, self._dying[body.modes], strict=True):
                here = tracer.at(tracer.place._replace(path=step.block, line=step.line)) if tracer else None
                try:
                    with here or contextlib.nullcontext(), Scope(step.recording, step.training):
                        args, kwargs = resolved((step.args, step.kwargs), arrays.__getitem__, batch)
                        function = self._replaced.get(step.function) or functions[step.function]
                        results = pytree.array_leaves(function(*args, **kwargs))
                    if len(results) != step.results:
                        raise ValueError(f"{step.function} gave {len(results)} arrays, not the graph's {step.results}")
                except Exception as error:
                    Site(step.block, step.line).explain(error)
                    raise
                arrays += results
                for number in dying:
                    arrays[number] = None
        return resolved(body.result, arrays.__getitem__, batch)


def replay_of(text: str) -> Replay:
    return Replay(document.from_content(json.loads(text)))
