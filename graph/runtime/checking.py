"""`check=True`: runs a graph on copies, then the function itself, and compares the two."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy

from glueball.backends.appending import has_undefined_places
from glueball.backends.dtypes import computing, finfo, is_inexact, numpy_promotion
from glueball.graph.ir import descriptions
from glueball.graph.runtime.executable import Executable
from glueball.graph.runtime.options import HybridizeError, Planner
from glueball.graph.trace.graph_breaks import SegmentedExecutable
from glueball.nd.autograd.backward import propagate
from glueball.nd.core import seed
from glueball.nd.core.asarray import from_host
from glueball.nd.core.inspector import Inspector
from glueball.nd.core.tape import Edge, Flat, is_differentiable, set_edge
from glueball.pyx import pytree
from glueball.pyx.array import in_copied_memory, ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.state import Scope

# Of an array's largest value.
TOLERANCE = 1e-4


def checked_call(
    planner: Planner,
    compiled: Executable | SegmentedExecutable,
    arguments: Sequence[ndarray],
    imperative: Callable[[], Any],
    drawn: Sequence[ndarray] = (),
) -> Any:
    """Returns the imperative result. `drawn` are the random keys that the trace has drawn for this call."""
    inputs = [*arguments, *compiled.captured]
    distinct = list({id(x): x for x in inputs}.values())
    edges = [edge_of(x) for x in distinct]
    clones = in_copied_memory(distinct) if compiled.may_write else [x._alias() for x in distinct]
    for clone, edge in zip(clones, edges, strict=True):
        set_edge(clone, (Flat(), 0) if is_differentiable(edge) else edge)
    clone_edges = list(map(edge_of, clones))
    clone_of = dict(zip(map(id, distinct), clones, strict=True))

    keys = [tuple(key.tolist()) for key in drawn]
    with seed.repeating(keys):
        found = compiled.run(tuple(clone_of[id(x)] for x in inputs))
    with seed.repeating(keys), Scope(None, None, inspector=Inspector()):
        result = imperative()

    labels = [_label(x, arguments) for x in distinct]

    def comparisons() -> Iterator[tuple[str, ndarray | None, ndarray | None]]:
        for position, pair in enumerate(zip(ours, theirs, strict=True)):
            yield f"output {position}", *pair
        if compiled.may_write:
            yield from zip((f"{label}, after the call" for label in labels), clones, distinct, strict=True)
        expected = _gradients(theirs, edges)
        if expected is not None and (actual := _gradients(ours, clone_edges)) is not None:
            yield from zip((f"the gradient of {label}" for label in labels), actual, expected, strict=True)

    ours, theirs = pytree.array_leaves(found), pytree.array_leaves(result)
    counts = [len(descriptions.arrays_in(tree)) for tree in (found, result)]
    outlines = [pytree.map_arrays(lambda x: f"{x.dtype}{list(x.shape)}", tree) for tree in (found, result)]
    if repr(outlines[0]) != repr(outlines[1]) or counts[0] != counts[1]:
        raise _error(planner.name, f"the graph returns {outlines[0]}, but forward returns {outlines[1]}")
    for label, actual, expected in comparisons():
        if expected is not None and has_undefined_places(expected):  # what is computed from it is compared
            continue
        if difference := _first_difference(actual, expected, planner.options.exact):
            raise _error(planner.name, f"{label} {difference}")
    return result


def _label(array: ndarray, arguments: Sequence[ndarray]) -> str:
    for position, argument in enumerate(arguments):
        if argument is array:
            return f"array {position} among the arguments"
    return f"a parameter or other array of shape {array.shape}"


def _gradients(outputs: Sequence[ndarray], edges: Sequence[Edge | None]) -> list[ndarray | None] | None:
    """For fixed random cotangents; None if backward would fail, which it will say itself if it is called."""
    # Seeded by position, since an output may be on only one of the tapes, as that of a loop which never ran is.
    start = [
        (edge, from_host(numpy.random.default_rng(position).integers(1, 5, y.shape), y.dtype, y.device))
        for position, y in enumerate(outputs)
        if (edge := edge_of(y)) is not None
    ]
    try:
        with Scope(False, True):
            reached = propagate(start, release=False, boundary=set(filter(None, edges)))
    except RuntimeError:
        return None
    return [edge and reached.get(edge) for edge in edges]


def _first_difference(actual: ndarray | None, expected: ndarray | None, exact: bool) -> str | None:
    if actual is None and expected is None:
        return None
    ours, theirs = numpy.broadcast_arrays(*(0 if x is None else x._fetch() for x in (actual, expected)))
    dtype, bound = numpy_promotion(ours.dtype, theirs.dtype), 0.0
    ours, theirs = (x.astype(computing(x.dtype), copy=False) for x in (ours, theirs))
    if is_inexact(dtype) and not exact:
        scale = float(numpy.abs(theirs).max(initial=0, where=numpy.isfinite(theirs)))
        bound = scale * max(TOLERANCE, 2 * float(finfo(dtype).eps))
    with numpy.errstate(all="ignore"):
        same = numpy.isclose(ours, theirs, rtol=0, atol=bound, equal_nan=True) if is_inexact(dtype) else ours == theirs
    if same.all():
        return None
    index = tuple(map(int, numpy.unravel_index(same.argmin(), same.shape)))
    return f"has {ours[index]} at {index} in the graph, but {theirs[index]} imperatively"


def _error(name: str, difference: str) -> HybridizeError:
    return HybridizeError(
        f"the graph of {name} differs from its forward: {difference}. Either the model magnifies rounding, which "
        "exact=True rules out, or this is a fault in Glueball"
    )
