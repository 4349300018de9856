"""Makes an exported graph: records a function in each mode at several batch sizes, and joins the recordings."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from glueball.backends.device import Device
from glueball.backends.shapes import Shape
from glueball.formats.graph.batch_axes import BatchAxis, InputShapes, argument, guesses, shapes_at
from glueball.formats.graph.fitting import UnfitError, are_same, fit
from glueball.formats.graph.model import (
    MODES,
    Body,
    Exported,
    ExportError,
    Input,
    Ref,
    StoredCall,
    Weight,
    with_plain_containers,
)
from glueball.formats.graph.recorder import Trace, record, without_values
from glueball.graph.runtime.cache import GraphCache
from glueball.graph.trace.base import UnrepeatableError
from glueball.nd.core.asarray import array
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dtypes import DTYPES

# Even and odd, and one beyond the usual bounds in `min(n, 64)` or `if n > 256`. Nothing is computed, so size is free.
_PROBES = (2, 7, 12, 1021)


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
        yield without_values(tuple(sizes[:ndim]), DTYPES[header & 0xFF], device)


class _Recordings:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.examples = pytree.array_leaves(with_plain_containers(subject.arguments))
        self.shapes = tuple(x.shape for x in self.examples)
        self._traces: dict[tuple[str, tuple[Shape, ...]], Trace] = {}

    def afresh(self, mode: str, shapes: Sequence[Shape]) -> Trace:
        subject, remaining = self._subject, iter(shapes)

        def resized(leaf: Any) -> Any:
            if isinstance(leaf, ndarray):
                return without_values(next(remaining), leaf.dtype, leaf.device)
            if not pytree.array_leaves(plain := with_plain_containers(leaf)):
                return leaf
            items = pytree.map_leaves(resized, plain)  # of a subclass, such as an OrderedDict
            return defaultdict(leaf.default_factory, items) if isinstance(leaf, defaultdict) else type(leaf)(items)

        given = pytree.map_leaves(resized, subject.arguments)
        return record(subject.function, given, [copies for _, copies in subject.parameters], MODES[mode])

    def at(self, mode: str, shapes: tuple[Shape, ...]) -> Trace:
        if (mode, shapes) not in self._traces:
            self._traces[mode, shapes] = self.afresh(mode, shapes)
        return self._traces[mode, shapes]

    def fitted(self, mode: str, example: int, input_shapes: InputShapes, probes: Sequence[int]) -> Body:
        sizes, traces = [example], [self.at(mode, self.shapes)]
        body = self.fixed(mode)
        for size in probes:
            try:
                traces.append(self.at(mode, shapes_at(input_shapes, size)))
            except (Exception, UnrepeatableError) as error:
                raise UnfitError(f"it fails for a batch of {size}: {error}") from None
            sizes.append(size)
            body = _fit_traces(mode, sizes, traces)  # at once, so that a loop over the batch never meets a large one
        return body

    def fixed(self, mode: str) -> Body:
        trace = self.at(mode, self.shapes)
        return Body((mode,), trace.steps, trace.result)


def _recurrent_steps(trace: Trace) -> list[int]:
    data = [argument(step, 0, "data") for step in trace.steps if step.function == "npx.rnn"]
    return [trace.shapes[x.number][0] for x in data if isinstance(x, Ref)]


def _fit_traces(mode: str, sizes: Sequence[int], traces: Sequence[Trace]) -> Body:
    if _recurrent_steps(traces[0]) != _recurrent_steps(traces[-1]):
        raise UnfitError("the number of a recurrent layer's steps changes")
    steps = []
    for calls in zip(*(trace.steps for trace in traces), strict=False):
        try:
            if len({call.function for call in calls}) > 1:
                raise UnfitError("another function is called")
            steps.append(fit(sizes, [call._replace(line=calls[0].line) for call in calls]))
        except UnfitError as error:
            raise UnfitError(f"at {calls[0].function} ({calls[0].line}) {error}") from None
    if len({len(trace.steps) for trace in traces}) > 1:
        raise UnfitError("the number of its calls changes")
    return Body((mode,), tuple(steps), fit(sizes, [trace.result for trace in traces]))


def _setting(flag: str, steps: Sequence[StoredCall], modes: Sequence[str]) -> bool | None:
    """What a step that ran in these modes sets the flag to; None if it leaves it."""
    seen: list[bool] = [getattr(step, flag) for step in steps]
    if seen == [getattr(MODES[mode], flag) for mode in modes]:
        return None
    if len(set(seen)) > 1:
        raise UnfitError
    return seen[0]


def _joined(bodies: Sequence[Body]) -> Body:
    """One body for the modes of all these, whose steps set only the modes that `forward` set."""
    modes = tuple(body.modes[0] for body in bodies)
    plain = [([step[:-2] for step in body.steps], body.result) for body in bodies]
    if not are_same(plain[0], plain[-1]):
        raise UnfitError
    steps = [
        steps[0]._replace(recording=_setting("recording", steps, modes), training=_setting("training", steps, modes))
        for steps in zip(*(body.steps for body in bodies), strict=True)
    ]
    return Body(modes, tuple(steps), bodies[0].result)


def _fewest(bodies: Sequence[Body]) -> tuple[Body, ...]:
    groups: list[list[Body]] = []
    for body in bodies:
        for group in groups:
            try:
                _joined([*group, body])
            except UnfitError:
                continue
            group.append(body)
            break
        else:
            groups.append([body])
    return tuple(map(_joined, groups))


def _free_of_batch(
    recordings: _Recordings, modes: Sequence[str], batch_axis: BatchAxis, is_recurrent: bool
) -> tuple[InputShapes, list[Body], int]:
    """With the least batch size. A batch of one is special, as it is for `squeeze()`."""
    first = recordings.at(modes[0], recordings.shapes)
    is_recurrent = is_recurrent or bool(_recurrent_steps(first))
    failures = []
    for size, input_shapes in guesses(recordings.shapes, first, batch_axis, is_recurrent):
        for least in (0, 2) if size > 1 else (0,):
            probes = _PROBES if least else (*_PROBES, 1)
            try:
                return input_shapes, [recordings.fitted(mode, size, input_shapes, probes) for mode in modes], least
            except UnfitError as error:
                failures.append(error)
    raise failures[0] if failures else UnfitError()


def build(subject: Subject, batch_axis: BatchAxis, wanted: Sequence[str]) -> tuple[Exported, list[str]]:
    """The graph for the `wanted` modes, of which the first is required, and what to warn of."""
    recordings, name = _Recordings(subject), subject.name
    refusals = {mode: "it was not exported for that" for mode in MODES if mode not in wanted}
    for mode in wanted:
        try:
            if not are_same(recordings.at(mode, recordings.shapes), recordings.afresh(mode, recordings.shapes)):
                raise UnrepeatableError("it makes other calls each time, as it would with Python's random numbers")
        except UnrepeatableError as error:
            if mode == wanted[0]:
                raise ExportError(f"cannot export {name}, because {error}") from None
            refusals[mode] = str(error)
        except Exception as error:
            if mode == wanted[0]:
                raise
            refusals[mode] = f"it fails there: {error}"
    modes = [mode for mode in wanted if mode not in refusals]
    warnings = []
    if lost := [mode for mode in wanted if mode in refusals]:
        warnings.append(f"the exported {name} will refuse the modes {lost}, because {refusals[lost[0]]}")
    input_shapes: InputShapes
    try:
        input_shapes, bodies, least = _free_of_batch(recordings, modes, batch_axis, subject.is_recurrent)
    except UnfitError as error:
        input_shapes, bodies, least = recordings.shapes, list(map(recordings.fixed, modes)), 0
        if error.args:  # or else there is no batch
            warnings.append(
                f"the exported {name} will take only inputs of the shapes {', '.join(map(str, input_shapes))}, because "
                f"it depends on the batch size: {error}. If the batch lies along another axis, pass batch_axis"
            )
    if least:
        warnings.append(f"the exported {name} will refuse a batch of one, for which it makes other calls")
    names = ["data"] if len(input_shapes) == 1 else [f"data{number}" for number in range(len(input_shapes))]
    inputs = tuple(map(Input, names, (x.dtype for x in recordings.examples), input_shapes))
    weights = tuple(weight for weight, _ in subject.parameters)
    return Exported(name, inputs, weights, _fewest(bodies), refusals, least), warnings
