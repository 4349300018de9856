"""A finished trace, ready to replay: the forward plan, the backward plans, and how results are put together."""

import contextlib
import functools
import gc
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from glueball.graph.guards.custom_gradients import CustomGradients, without_effects
from glueball.graph.ir import descriptions
from glueball.graph.ir.graph import Graph
from glueball.graph.passes import differentiation
from glueball.graph.passes.lowering import Observer, lower
from glueball.graph.runtime.tape_copy import TapeCopy, nodes_behind, read_by_copies
from glueball.graph.runtime.tape_node import BackwardPlan, GraphNode, keep
from glueball.graph.trace.base import UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer
from glueball.graph.trace.written_arguments import count_uses
from glueball.nd.autograd.inner_uses import repeated
from glueball.nd.core import tape, views, writes
from glueball.nd.core.operator import View
from glueball.nd.core.seed import next_key
from glueball.nd.core.versions import announce_write
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of, layout_key
from glueball.pyx.state import Scope

_BACKWARD_PLANS_KEPT = 16


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Planning makes many objects and no garbage. Searching them for cycles would take as long as the work itself."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Result(NamedTuple):
    """Views are taken after the plan has run, so results alias each other and the inputs as they would imperatively."""

    root: int  # a position among the inputs, followed by the plan's outputs
    steps: Sequence[tuple[int, View, Any]]  # each with a number for the view that it gave in the trace
    recorded: bool

    def take(self, arrays: Sequence[ndarray], taken: dict[tuple[int, bool], ndarray]) -> ndarray:
        array = arrays[self.root]
        if self.steps:
            with Scope(self.recorded, None):
                for number, op, attrs in self.steps:
                    if (number, self.recorded) not in taken:
                        taken[number, self.recorded] = op(array, attrs=attrs)
                    array = taken[number, self.recorded]
        return array


class Boundary(NamedTuple):
    """What a segment knows of its inputs and results, by their positions.

    Those that are loose only pass between segments, in any layout. They are traced as C-ordered.
    """

    frozen_inputs: Collection[int] = ()  # parameters, whose packed forms are worth keeping
    loose_inputs: Collection[int] = ()
    loose_results: Collection[int] = ()
    layouts: Sequence[ndarray] = ()  # that the inputs really have


class Executable:
    """Its inputs are the arguments, the arrays that the function captured, and fresh random keys."""

    def __init__(
        self,
        tracer: GraphTracer,
        description: Hashable,
        results: Sequence[ndarray],
        writer: str,
        exact: bool = False,
        observe: Callable[[str], Observer] | None = None,
        boundary: Boundary | None = None,
    ) -> None:
        boundary = boundary or Boundary()
        self._exact, self._observe = exact, observe
        inputs = [*tracer.arguments, *tracer.captured, *tracer.keys]
        arrays = [given.array for given in inputs]
        self.captured = tuple(given.array for given in tracer.captured)
        self.captured_key = layout_key(self.captured, True)  # with their roles on the tape, which may change
        self._key_devices = [key.array.device for key in tracer.keys]
        self._description, self._writer = description, writer

        # The plan stores into inputs itself. A recorded write has to go through the tape, so it becomes an output.
        self._written = [index for index, array in enumerate(arrays) if array._storage in tracer.written]
        self.may_write = bool(self._written)
        self._updated = [index for index in self._written if edge_of(arrays[index]) is inputs[index].edge]
        self._unrecorded = {
            at: is_partial
            for at in self._written
            if (is_partial := tracer.written_unrecorded.get(id(arrays[at]))) is not None
        }
        self._writes_while_recording = tracer.writes_while_recording
        recorded = {index: arrays[index] for index in self._written if index not in self._updated}
        roots, self._results = _split_results(tracer, arrays, results, recorded.values())
        place = {id(root): index for index, root in enumerate(roots, len(inputs))}
        self._recorded_writes = [(index, place[id(array)]) for index, array in recorded.items()]

        outputs = [tracer.value_of(root) for root in roots]
        updates = {index: tracer.value_of(arrays[index]) for index in self._updated}
        self.graph = Graph([given.value for given in inputs], list(tracer.nodes), [*outputs, *updates.values()])
        self.reaches = differentiation.reaches(roots, inputs)
        self.differentiable_outputs = sum(_tape_rank(root) == 0 for root in roots)
        heads = roots[: self.differentiable_outputs]
        recorded_nodes = nodes_behind(inputs, heads)
        self.custom = CustomGradients.among(tracer, recorded_nodes)
        with without_effects(self.custom):
            self.backward = differentiation.trace_backward(tracer, inputs, heads)
        also_read = read_by_copies(tracer, recorded_nodes, may_go_anywhere=self.custom is not None)
        self.residuals = differentiation.choose_residuals(self.graph, self.backward, also_read, exact)
        self.tape = TapeCopy(tracer, inputs, roots, self.residuals, [*results, *recorded.values()])
        is_redone = [*(bool(result.steps) for result in self._results), *(True for _ in recorded)]
        self._twins = [(at, place) for at, place in enumerate(self.tape.shown) if place and is_redone[at]]

        visible = [*self.graph.inputs, *outputs]
        position = {value: index for index, value in enumerate(visible)}
        hidden = [value for value in self.residuals.saved if value not in position]
        position |= {value: index for index, value in enumerate(hidden, len(visible))}
        # Only what the imperative tape would have kept may forbid a write. The rest is lent, and copied if need be.
        guarded = {
            value
            for index, (value, array) in enumerate(zip(visible, [*arrays, *roots], strict=True))
            if value in self.residuals.read_imperatively and array._storage in tracer.saved
            if index not in self._written
        }
        # What other values are recomputed from is lent as well, since the imperative tape would have kept those.
        lent = set(self.residuals.saved) - guarded | differentiation.recomputed_from(self.residuals)
        guarded.update(hidden)
        lent.difference_update(hidden)
        self._kept = [(position[value], value in lent, value in guarded) for value in self.residuals.saved]
        forward = Graph(self.graph.inputs, self.graph.nodes, [*outputs, *hidden])
        loose = [self._results[at].root - len(inputs) for at in boundary.loose_results if not self._results[at].steps]
        any_layout = {*loose, *range(len(outputs), len(forward.outputs))}
        captured = range(len(tracer.arguments), len(tracer.arguments) + len(tracer.captured))
        # A weight that is being trained is different at the next call.
        weights = (*captured, *boundary.frozen_inputs)
        frozen = [at for at in weights if at not in self._written and not (self.reaches and inputs[at].edge)]
        layouts = [*boundary.layouts, *arrays[len(boundary.layouts) :]]
        self.plan = lower(forward, layouts, any_layout, updates, exact, observe and observe("forward"), frozen, True)
        self._backward_plans: dict[Hashable, BackwardPlan] = {}

        self._returns_views = any(result.steps for result in self._results)
        if not self._returns_views:  # the results are then picked straight from the inputs and the plan's outputs
            self._description = descriptions.renumbered(description, [result.root for result in self._results])
        self._only_computes = not (self._key_devices or self._written or self.reaches or self._returns_views)

    def writes_reach_further(self, arguments: Sequence[ndarray]) -> bool:
        """Whether a write would also change another input, or a part of the tape that the trace did not see."""
        inputs = (*arguments, *self.captured)
        if self._writes_while_recording and any(writes.hides_tape(inputs[index]) for index in self._written):
            return True
        if self.reaches and any(writes.has_live_history(inputs[index]) for index in self._unrecorded):
            return True
        storages = [x._storage for x in inputs]
        return len(set(storages)) < len(storages) and any(storages.count(storages[i]) > 1 for i in self._written)

    def run(self, inputs: tuple[ndarray, ...], keys: Sequence[ndarray] | None = None) -> Any:
        """`inputs` are the arguments and the captured arrays."""
        if self._only_computes:
            return pytree.unflatten(self._description, inputs + self.plan.run(inputs))
        if self._key_devices:
            inputs += tuple(map(next_key, self._key_devices) if keys is None else keys)
        early = None
        if self._updated:  # what backward needs of the inputs is kept before the plan can write to them
            early = {index: keep(inputs[index], *how) for index, *how in self._kept if index < len(inputs)}
            for index in self._updated:
                announce_write(inputs[index], self._writer)
        for index, is_partial in self._unrecorded.items():
            writes.note_unrecorded_write(inputs[index], self._writer, is_partial)
        arrays = inputs + self.plan.run(inputs)
        if self.reaches:
            saved = [early[at] if early and at in early else keep(arrays[at], *how) for at, *how in self._kept]
            node = GraphNode(self, list(map(edge_of, inputs)), saved)
            tape.set_outputs(node, arrays[len(inputs) : len(inputs) + len(self.reaches)])
        for target, source in self._recorded_writes:
            with Scope(True, None):
                writes.assign(inputs[target], arrays[source], self._writer)
        results: Sequence[ndarray] = arrays
        if self._returns_views:
            taken: dict[tuple[int, bool], ndarray] = {}
            results = [result.take(arrays, taken) for result in self._results]
        for position, place in self._twins:
            find = functools.partial(node.uses_of, place)
            if position >= len(self._results):
                count_uses(inputs[self._recorded_writes[position - len(self._results)][0]], find)
            elif edge := edge_of(results[position]):
                repeated[edge[0]] = find
        return pytree.unflatten(self._description, results)

    def backward_plan(self, heads: dict[int, ndarray], saved: Sequence[ndarray]) -> BackwardPlan:
        """Planned on first use, for the outputs that have a gradient and for the layouts of what it reads."""
        key = (tuple(heads), layout_key((*saved, *heads.values()), False))
        plan = self._backward_plans.get(key)
        if plan is None:
            plan = self._plan_backward(heads, saved)
            if len(self._backward_plans) >= _BACKWARD_PLANS_KEPT:
                self._backward_plans.clear()
            self._backward_plans[key] = plan
        return plan

    @collector_paused()
    def _plan_backward(self, heads: dict[int, ndarray], saved: Sequence[ndarray]) -> BackwardPlan:
        backward = differentiation.for_heads(self.backward, heads)
        graph = differentiation.backward_graph(self.residuals, backward)
        observer = self._observe and self._observe("backward")
        read = {value for node in graph.nodes for value in node.inputs}
        graph, terms = differentiation.with_terms_unexpanded(graph, backward.gradients)
        return BackwardPlan(
            lower(graph, [*saved, *heads.values()], range(len(graph.outputs)), {}, self._exact, observer),
            [part.input for part in backward.gradients if part.term is None],
            terms,
            [index for index, value in enumerate(self.residuals.saved) if value in read],
        )


def _split_results(
    tracer: GraphTracer, inputs: Sequence[ndarray], results: Sequence[ndarray], also: Iterable[ndarray]
) -> tuple[list[ndarray], list[_Result]]:
    """The arrays that the plan has to compute, and how each result is a view of one of them or of an input."""
    chains = [views.chain_to(x, lambda x: tracer.is_input(x) or _has_own_tape(x)) for x in results]
    own = {id(root): root for root, _ in chains if not tracer.is_input(root)}
    storages = {root._storage for root in own.values()}
    if len(storages) < len(own) or any(x._storage in storages for x in inputs):
        raise UnrepeatableError("it records a write into a detached array, and returns that beside its original")
    if any(_has_own_tape(root) and not root._contiguous for root in own.values()):
        raise UnrepeatableError("it records a write into a detached view that is not contiguous, and returns that")
    roots = sorted([*own.values(), *also], key=_tape_rank)
    place = {id(root): index for index, root in enumerate(roots, len(inputs))}
    place |= {id(array): index for index, array in enumerate(inputs)}
    return roots, [
        _Result(place[id(root)], [(id(view), *views.step_of(view)[1:]) for view in chain], edge_of(result) is not None)
        for result, (root, chain) in zip(results, chains, strict=True)
    ]


def _has_own_tape(array: ndarray) -> bool:
    return array._step is views.DETACH and edge_of(array) is not None


def _tape_rank(array: ndarray) -> int:
    """Sorts differentiable arrays first, then the others on the tape."""
    edge = edge_of(array)
    return 0 if tape.is_differentiable(edge) else 1 if edge else 2
