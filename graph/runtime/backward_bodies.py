"""The bodies of the gradients of `if` and `loop`. They repeat the forward body on a tape, and go back through that.

Each gradient comes with a flag that says whether the tape led to it at all. Without that, its values mean nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from glueball.backends.dtypes import BOOL
from glueball.graph.ir.control_flow import ArrayFunction, Body, Loop, Sizing, sizing_of
from glueball.graph.ir.graph import Value
from glueball.graph.passes.control_flow import cut
from glueball.graph.trace.bodies import BodyTracer
from glueball.nd.autograd.backward import Parts, propagate_parts
from glueball.nd.autograd.conditional import Conditional, Presence, condition_of, truth_of
from glueball.nd.core.tape import Edge, Flat, Rows, set_edge
from glueball.nd.ops.linalg.matmul import MATMUL
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import full, zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call, edge_of
from glueball.pyx.state import Scope


def sized(value: Value, sizing: Sizing) -> Value:
    return Value(sizing(value.shape), value.dtype, value.device)


def flag_like(value: bool, like: ndarray) -> ndarray:
    return full((), value, BOOL, device=like.device)


class _Gradient(NamedTuple):
    """Of an input of a body."""

    parts: Parts
    flag: ndarray
    is_always_reached: bool

    def dense(self, like: ndarray) -> ndarray:
        gradient = self.parts.whole()
        return zeros_like(like) if gradient is None else gradient

    def masked(self, values: ndarray) -> ndarray:
        result: ndarray = where(self.flag, values, 0)
        return result


def _pull_back(
    function: ArrayFunction,
    inputs: Sequence[ndarray],
    wanted: Sequence[int],
    cotangents: Iterable[tuple[int, ndarray, ndarray]],
) -> dict[int, _Gradient]:
    """For the inputs at the `wanted` positions. A cotangent has the position of an output, its values and a flag."""
    edges: dict[int, Edge] = {at: (Flat(), 0) for at in wanted}
    for at, edge in edges.items():
        set_edge(inputs[at], edge)
    with Scope(True, None):
        outputs = function(*inputs)
    start: Any = [
        (end, Conditional(g, condition_of(flag))) for at, g, flag in cotangents if (end := edge_of(outputs[at]))
    ]
    presences: dict[Edge, Presence] = {}
    reached = propagate_parts(start, release=False, boundary=set(edges.values()), presences=presences)
    found = {}
    for at, edge in edges.items():
        condition, is_always_reached = presences.get(edge, Presence(None, edge in reached))
        flag = flag_like(False, inputs[at]) if condition is None else truth_of(condition)
        found[at] = _Gradient(reached.get(edge, Parts()), flag, is_always_reached)
    return found


def branch_back(
    body: Body, sizing: Sizing, operands: Sequence[ndarray], given: Sequence[int], needs: Sequence[int]
) -> tuple[Body, set[int]]:
    """The body, and the inputs that it always reaches.

    It takes the forward body's inputs, the cotangents of the `given` outputs and their flags, which are like the
    `operands`. It gives the gradients of the inputs in `needs`, and their flags.
    """
    tracer = BodyTracer()
    with tracer.running():
        arguments = [tracer.argument(Value.like(x)) for x in operands]
        inputs, cotangents, flags = cut(arguments, len(body.graph.inputs), len(given))
        found = _pull_back(body.function(sizing), inputs, needs, zip(given, cotangents, flags, strict=True))
        results = [*(found[at].dense(inputs[at]) for at in needs), *(found[at].flag for at in needs)]
    return tracer.body(arguments, results, keeps_checks=False), {at for at in needs if found[at].is_always_reached}


class LoopBack:
    """The body of a loop's gradient. `stacks` are positions among the loop's outputs, the rest among its inputs.

    It carries the gradients of the `passing` values, the totals of the closed-over arrays that are `summed`, and a flag
    for all that is `wanted`. It stacks the gradients of the scanned arrays.

    Adding to a total costs its size in each iteration. So for a weight `foreach` stacks the two factors of its
    gradient instead, and for a table the cotangents and the ids of each lookup.
    """

    def __init__(self, loop: Loop, passing: list[int], others: list[int], stacks: list[int]) -> None:
        graph, sizing, tracer = loop.body.graph, sizing_of(loop), BodyTracer()
        self.wanted, self._passing = [*passing, *others], passing
        self._scanned = [at for at in others if at < loop.carried + loop.scanned]
        self.summed: list[int] = []
        self._pairs: list[tuple[int, bool]] = []  # with whether each is a lookup
        with tracer.running():
            inputs = [tracer.argument(sized(value, sizing)) for value in graph.inputs]
            given = {at: tracer.argument(sized(graph.outputs[at], sizing)) for at in (*passing, *stacks)}
            flag = Value((), BOOL, graph.outputs[0].device)
            present = {at: tracer.argument(flag) for at in given}
            earlier = [tracer.argument(flag) for _ in others]
            cotangents = [(at, given[at], present[at]) for at in given]
            found = _pull_back(loop.body.function(sizing), inputs, self.wanted, cotangents)

            totals, sums, pairs = [], [], list[ndarray]()
            for at in others[len(self._scanned) :]:
                parts = self._set_pairs_aside(tracer, at, found[at], pairs) if loop.scanned else found[at].parts
                if (gradient := parts.whole()) is not None:
                    self.summed.append(at)
                    totals.append(tracer.argument(Value.like(inputs[at])))
                    sums.append(totals[-1] + found[at].masked(gradient))
            results = [*(found[at].dense(inputs[at]) for at in passing), *sums, *(found[at].flag for at in passing)]
            results += [before | found[at].flag for at, before in zip(others, earlier, strict=True)]
            results += [*(found[at].masked(found[at].dense(inputs[at])) for at in self._scanned), *pairs]

        rows, captured = cut(inputs, loop.carried + loop.scanned)
        carried = [*(given[at] for at in passing), *totals, *(present[at] for at in passing), *earlier]
        arguments = [*carried, *rows, *(given[at] for at in stacks), *captured, *(present[at] for at in stacks)]
        self.body = tracer.body(arguments, results, keeps_checks=False)
        self.always_reached = {at for at in self.wanted if found[at].is_always_reached}

    def _set_pairs_aside(self, tracer: BodyTracer, at: int, gradient: _Gradient, pairs: list[ndarray]) -> Parts:
        """Gives what is left to be summed."""
        dense, rows, _ = gradient.parts
        if all(len(term.arrays) == 2 for term in rows):
            self._pairs += [(at, True)] * len(rows)
            pairs += (x for term in rows for x in (gradient.masked(term.arrays[0]), term.arrays[1]))
            rows = ()
        if dense is not None and dense.ndim == 2:
            step = next((step for step in tracer.steps if step.outputs and step.outputs[0] is dense), None)
            if step is not None and isinstance(step.what, Call) and step.what.op is MATMUL:
                self._pairs.append((at, False))
                pairs += gradient.masked(step.inputs[0].T), gradient.masked(step.inputs[1])
                dense = None
        return Parts(dense, rows)

    def gradients(self, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> list[tuple[int, Conditional]]:
        """From the forward loop's inputs and the backward loop's outputs."""
        carried = [*self._passing, *self.summed]
        sums, flags, scanned, pairs = cut(outputs, len(carried), len(self.wanted), len(self._scanned))
        terms: list[tuple[int, Any]] = list(zip([*carried, *self._scanned], [*sums, *scanned], strict=True))
        joined = [x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]) for x in pairs]
        for (at, is_lookup), first, second in zip(self._pairs, joined[::2], joined[1::2], strict=True):
            table = inputs[at].shape, inputs[at].dtype
            terms.append((at, Rows(table, (first, second)) if is_lookup else MATMUL(first.T, second)))
        conditions = dict(zip(self.wanted, map(condition_of, flags), strict=True))
        return [(at, Conditional(term, conditions[at])) for at, term in terms]
