"""Makes an exported graph: records a function in each mode, and joins the recordings."""

import contextlib
import dataclasses
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from glueball.backends.device import Device
from glueball.backends.dtypes import as_dtype
from glueball.formats.graph.declaring import Request, declare
from glueball.formats.graph.model import (
    MODES,
    Body,
    Exported,
    ExportError,
    Input,
    Mode,
    Weight,
    with_plain_containers,
)
from glueball.formats.graph.recorder import NeedsPlainSizesError, Recording, record
from glueball.formats.graph.shape_tracer import without_values
from glueball.graph.runtime.cache import GraphCache
from glueball.graph.trace.base import UnrepeatableError
from glueball.nd.core.asarray import array
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dtypes import DTYPE_NAMES


class Subject(NamedTuple):
    """A function with an example of its arguments. `parameters` gives each one's copies."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], Mapping[str, Any]]
    parameters: Sequence[tuple[Weight, Sequence[ndarray]]]
    is_recurrent: bool


def example_arguments(name: str, inputs: Sequence[Any] | None, graphs: GraphCache | None, device: Device) -> Any:
    """The `(args, kwargs)` of a call with `inputs`, or else of the one that the latest of the graphs is for."""
    if inputs is not None:
        is_host = [not isinstance(x, ndarray) and getattr(x, "ndim", 0) for x in inputs]
        return tuple(array(x, device=device) if host else x for x, host in zip(inputs, is_host, strict=True)), {}
    if graphs is None or graphs.latest is None:
        raise RuntimeError(
            f"export needs to know what {name} takes: pass inputs=[x, ...], or hybridize the block and call it once"
        )
    description, layouts, *_ = graphs.latest
    return pytree.unflatten(description, list(_arrays_like(layouts, device)))


def _arrays_like(key: bytes, device: Device) -> Iterator[ndarray]:
    """Reads a `layout_key`: for each array its dtype and rank, its device, its shape and its strides."""
    words = (word for (word,) in struct.iter_unpack("q", key))
    for header in words:
        ndim = header >> 8 & 0xFF
        _, *sizes = (next(words) for _ in range(1 + 2 * ndim))
        yield without_values(tuple(sizes[:ndim]), as_dtype(DTYPE_NAMES[header & 0xFF]), device)


def _valueless(leaf: Any) -> Any:
    if isinstance(leaf, ndarray):
        return without_values(leaf.shape, leaf.dtype, leaf.device)
    if not pytree.array_leaves(plain := with_plain_containers(leaf)):
        return leaf
    items = pytree.map_leaves(_valueless, plain)  # of a subclass, such as an OrderedDict
    return defaultdict(leaf.default_factory, items) if isinstance(leaf, defaultdict) else type(leaf)(items)


def _record(subject: Subject, mode: str, is_symbolic: bool) -> Recording:
    def once() -> Recording:
        given = pytree.map_leaves(_valueless, subject.arguments)
        return record(subject.function, given, [copies for _, copies in subject.parameters], MODES[mode], is_symbolic)

    recording = once()
    if not recording.is_proved and repr(recording.body) != repr(once().body):
        raise UnrepeatableError("it makes other calls each time, as it would with Python's random numbers")
    return recording


def _record_modes(
    subject: Subject, modes: Sequence[str], is_symbolic: bool
) -> tuple[dict[str, Recording], dict[str, str]]:
    """With the reasons for those that are left out. The first is required."""
    recordings, refusals = {}, {}
    for mode in modes:
        try:
            recordings[mode] = _record(subject, mode, is_symbolic)
        except UnrepeatableError as error:
            if mode == modes[0]:
                raise ExportError(f"cannot export {subject.name}, because {error}") from None
            refusals[mode] = str(error)
        except NeedsPlainSizesError:
            raise
        except Exception as error:
            if mode == modes[0]:
                raise
            refusals[mode] = f"it fails there: {error}"
    return recordings, refusals


class _UnlikeError(Exception):
    """Two modes need a body each."""


def _without_modes(body: Body) -> str:
    """As text, which tells 0.0 from -0.0 and 1 from 1.0, and makes NaN equal to itself."""
    steps = [(*step[:-3], *map(_without_modes, step.bodies)) for step in body.steps]
    return repr((steps, *body[1:]))


def _joined(bodies: Sequence[Body], outer: Sequence[Any]) -> Body:
    """One for all these, which ran in the `outer` modes. Its steps set only the modes that `forward` set."""
    steps = []
    for alike in zip(*(body.steps for body in bodies), strict=True):
        settings: dict[str, Any] = {}
        for flag in Mode._fields:
            seen = [getattr(step, flag) for step in alike]
            follows = seen == [getattr(mode, flag) for mode in outer]
            if not follows and len(set(seen)) > 1:
                raise _UnlikeError
            settings[flag] = None if follows else seen[0]
        inner = tuple(_joined(each, alike) for each in zip(*(step.bodies for step in alike), strict=True))
        steps.append(alike[0]._replace(bodies=inner, **settings))
    return bodies[0]._replace(steps=tuple(steps))


def _fewest(bodies: Mapping[str, Body]) -> tuple[Body, ...]:
    def joined(modes: tuple[str, ...]) -> Body:
        return _joined([bodies[mode] for mode in modes], [MODES[mode] for mode in modes])._replace(modes=modes)

    texts = {mode: _without_modes(body) for mode, body in bodies.items()}
    found: list[Body] = []
    for mode in bodies:
        for position, body in enumerate(found):
            with contextlib.suppress(_UnlikeError):
                if texts[mode] == texts[body.modes[0]]:
                    found[position] = joined((*body.modes, mode))
                    break
        else:
            found.append(joined((mode,)))
    return tuple(found)


def _free_inputs(subject: Subject) -> tuple[Input, ...]:
    examples = pytree.array_leaves(with_plain_containers(subject.arguments))
    names = ["data"] if len(examples) == 1 else [f"data{number}" for number in range(len(examples))]
    return tuple(
        Input(name, x.dtype, tuple(f"{name}.shape[{axis}]" for axis in range(x.ndim)), x.shape, x.shape)
        for name, x in zip(names, examples, strict=True)
    )


def build(subject: Subject, request: Request, wanted: Sequence[str]) -> tuple[Exported, list[str]]:
    """The graph for the `wanted` modes, of which the first is required, and what to warn of."""
    name, inputs, warnings = subject.name, _free_inputs(subject), []
    try:
        recordings, refusals = _record_modes(subject, wanted, is_symbolic=True)
    except NeedsPlainSizesError as error:
        recordings, refusals = _record_modes(subject, wanted, is_symbolic=False)
        if request.dynamic_axes:
            raise ExportError(f"cannot export {name} with these dynamic_axes, because {error}") from None
        if request.dynamic_axes is None and any(x.shape for x in inputs):
            shapes = ", ".join(str(x.example) for x in inputs)
            warnings.append(f"the exported {name} will take only inputs of the shapes {shapes}, because {error}")
        request = Request(dynamic_axes={})
    if refusals:
        first = next(iter(refusals.values()))
        warnings.append(f"the exported {name} will refuse the modes {list(refusals)}, because {first}")
    refusals |= {mode: "it was not exported for that" for mode in MODES if mode not in wanted}
    weights = tuple(weight for weight, _ in subject.parameters)
    graph = Exported(name, inputs, weights, _fewest({mode: x.body for mode, x in recordings.items()}), refusals)
    inputs, doubts = declare(graph, request, subject.is_recurrent, recordings[wanted[0]].fixings)
    return dataclasses.replace(graph, inputs=inputs), warnings + doubts
