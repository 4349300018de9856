"""A hybridized call on the tape: its backward plans, and how gradients pass through it."""

import contextlib
import copy
import functools
import gc
import itertools
import operator
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from glueball.backends.interface import backend_of
from glueball.graph.guards.custom_gradients import CustomGradients
from glueball.graph.ir.graph import Graph
from glueball.graph.ir.lowering import Plan
from glueball.graph.passes import differentiation
from glueball.graph.passes.pipeline import Optimized, optimized
from glueball.graph.runtime.options import Planner
from glueball.graph.runtime.stages import StagedPlan
from glueball.graph.runtime.tape_copy import Kept, Place, TapeCopy, is_overwritten, nodes_behind
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.autograd.backward import released_error
from glueball.nd.autograd.conditional import BranchingNode
from glueball.nd.autograd.inner_uses import CompoundNode, InnerUses
from glueball.nd.autograd.progress import Progress, current_progress
from glueball.nd.core import tape
from glueball.nd.core.modes import is_recording
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of, layout_key
from glueball.pyx.sizes import Valuation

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


class BackwardGraph(NamedTuple):
    optimized: Optimized
    inputs: Sequence[int]  # whose dense gradients it gives first
    terms: Sequence[differentiation.RowsTerm]
    reads: Sequence[int]  # among the saved values


class BackwardPlan(NamedTuple):
    """A `BackwardGraph` for particular sizes and layouts."""

    plan: Plan | StagedPlan
    inputs: Sequence[int]
    terms: Sequence[differentiation.RowsTerm]
    reads: Sequence[int]


class CompiledBackward:
    """What all calls of one graph share for their backward passes.

    `outputs` are the plan's, the differentiable ones first. `shown` are the arrays that a call hands out.
    """

    def __init__(
        self, planner: Planner, tracer: GraphTracer, forward: Graph, outputs: list[ndarray], shown: list[ndarray]
    ) -> None:
        self._planner, self._exact = planner, planner.options.exact
        self._graphs: dict[tuple[int, ...], BackwardGraph] = {}
        self._plans: dict[Hashable, BackwardPlan] = {}
        self.reaches = differentiation.reaches(outputs, tracer.inputs)
        differentiable = [output for output in outputs if tape.is_differentiable(edge_of(output))]
        self.differentiable_outputs = len(differentiable)
        nodes = nodes_behind(tracer.inputs, differentiable)
        self.custom = CustomGradients.among(tracer, nodes)
        self._traced = differentiation.trace_backward(tracer, differentiable, self.custom)
        self.optional, self.has_flags = self._traced.optional, any(part.input < 0 for part in self._traced.gradients)
        # A second derivative can reach an output that the first did not, whose rule then reads more of what was saved.
        reading_more = [node for node in nodes if self.custom is not None or node.differentiable_outputs > 1]
        reading_more += [node for node in nodes if isinstance(node, BranchingNode)]
        also_read = [tracer.value_of(saved.array) for node in reading_more for saved in node.saved.values()]
        tracer.symbols.close()
        self.residuals = differentiation.choose_residuals(forward, self._traced, also_read, self._exact)
        self.tape = TapeCopy(tracer, outputs, self.residuals, shown)

    def at(self, valuation: Valuation) -> "CompiledBackward":
        """For particular sizes. It shares the graphs, and has plans of its own."""
        sized = copy.copy(self)
        sized._plans, sized.tape = {}, copy.copy(self.tape)
        sized.tape.valuation = valuation
        return sized

    def plan_for(self, cotangents: dict[int, ndarray], saved: Sequence[ndarray], is_staged: bool) -> BackwardPlan:
        """Planned on first use, for the outputs that have a gradient and for the layouts of what it reads."""
        key = (tuple(cotangents), layout_key((*saved, *cotangents.values()), False), is_staged)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._new_plan(cotangents, saved, is_staged)
            if len(self._plans) >= _BACKWARD_PLANS_KEPT:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    @collector_paused()
    def _new_plan(self, cotangents: dict[int, ndarray], saved: Sequence[ndarray], is_staged: bool) -> BackwardPlan:
        if (known := self._graphs.get(outputs := tuple(cotangents))) is None:
            if len(self._graphs) >= _BACKWARD_PLANS_KEPT:
                self._graphs.clear()
            known = self._graphs[outputs] = self._new_graph(outputs)
        valuation = Valuation(self.tape.valuation.values)
        whole, inputs = known.optimized, [*saved, *cotangents.values()]
        any_layout = range(whole.output_count)
        plan = StagedPlan(whole, inputs, valuation) if is_staged else whole.plan(inputs, valuation, any_layout)
        return BackwardPlan(plan, known.inputs, valuation(known.terms), known.reads)

    def _new_graph(self, outputs: Sequence[int]) -> BackwardGraph:
        backward = differentiation.for_cotangents(self._traced, outputs)
        graph = differentiation.backward_graph(self.residuals, backward)
        observer = self._planner.observer("backward")
        read = {value for node in graph.nodes for value in node.inputs}.union(graph.outputs)
        graph, terms = differentiation.with_terms_unexpanded(graph, backward.gradients)
        return BackwardGraph(
            optimized(graph, {}, self._exact, observer),
            [part.input for part in backward.gradients if part.term is None],
            terms,
            [index for index, value in enumerate(self.residuals.saved) if value in read],
        )


def _offered(gradient: ndarray) -> ndarray | tape.Owned:
    is_worth_it = gradient.size >= backend_of(gradient.device).fewest_handed_over
    return tape.Owned(gradient) if is_worth_it and gradient._contiguous else gradient


class GraphNode(CompoundNode):
    """A whole hybridized call on the tape."""

    __slots__ = ("compiled", "copies", "kept", "spent", "versions")

    def __init__(self, compiled: CompiledBackward, sources: Sequence[tape.Edge | None], kept: Sequence[Kept]) -> None:
        super().__init__(sources, compiled.differentiable_outputs)
        self.compiled, self.kept = compiled, kept
        self.spent = 0
        self.versions = compiled.custom.versions() if compiled.custom else []
        self.copies: list[list[tape.Node]] = []  # of its inner tape, which recorded gradients depend on

    @property
    def name(self) -> str:
        return "a hybridized block"

    def backward(self, gradients: dict[int, ndarray | None]) -> tape.Flow:
        return self.backward_to(gradients, None)

    def backward_to(self, gradients: dict[int, ndarray | None], wanted: Collection[tape.Edge] | None) -> tape.Flow:
        cotangents = {output: gradient for output, gradient in sorted(gradients.items()) if gradient is not None}
        custom = self.compiled.custom
        if is_recording():
            return self._by_tape(gradients, wanted)
        # A plan for some of the outputs takes backward to be linear, which a user's need not be.
        has_all = len(cotangents) == self.differentiable_outputs
        if custom is not None and not (has_all and custom.are_as_traced(self.versions)):
            return self._by_tape(gradients, wanted)
        results: dict[int, ndarray | tape.Owned | None] = {
            index: None for output in gradients for index in self.compiled.reaches[output].inputs
        }
        rows: list[tuple[int, tape.Rows]] = []
        if cotangents:
            saved = [kept.array for kept in self.kept]
            progress = current_progress.get()
            plan, inputs, terms, reads = chosen = self.compiled.plan_for(cotangents, saved, progress is not None)
            if any(map(is_overwritten, map(self.kept.__getitem__, reads))):  # an error only if the tape reads it
                return self._by_tape(gradients, wanted)
            arrays = [*saved, *cotangents.values()]
            outputs: Sequence[ndarray]
            if isinstance(plan, StagedPlan):
                assert progress is not None
                outputs = plan.run(arrays, functools.partial(self._announce, progress, chosen))
            else:
                outputs = plan.run(arrays)
            for index, output in zip(inputs, outputs, strict=False):
                results[index] = output if index < 0 else _offered(output)  # a flag is only read
            arrays += outputs
            rows = [(index, tape.Rows(table, tuple(arrays[at] for at in places))) for index, table, places in terms]
            if self.compiled.has_flags:
                absent = self._drop_absent(results, gradients)
                rows = [term for term in rows if term[0] not in absent]
        flow: list[tuple[int, ndarray | tape.Owned | tape.Rows | None]] = [*results.items(), *rows]
        return [(edge, gradient) for index, gradient in flow if (edge := self.sources[index]) is not None]

    def _announce(self, progress: Progress, plan: BackwardPlan, outputs: Mapping[int, ndarray]) -> None:
        """Those among the plan's outputs so far that are all that a variable is going to get."""
        known = {plan.inputs[position]: output for position, output in outputs.items() if position < len(plan.inputs)}
        unknown = {term.input for term in plan.terms} | {~index for index in plan.inputs if index not in known}
        for index, gradient in known.items():
            edge = None if index < 0 or index in unknown else self.sources[index]
            if edge is not None and progress.is_only_user(self, edge[0]) and known.get(~index, True):
                progress.announce(edge[0], gradient)

    def _drop_absent(self, results: dict[int, Any], gradients: dict[int, ndarray | None]) -> list[int]:
        """Takes out the flags, and the zeros for inputs that only a branch that was not taken has used."""
        absent = [~index for index in list(results) if index < 0 and not results.pop(index)]
        reaches = [self.compiled.reaches[output] for output, gradient in gradients.items() if gradient is None]
        for index in absent:
            results[index] = None
            if index in self.compiled.optional and not any(index in reach.inputs for reach in reaches):
                del results[index]
        return absent

    def _by_tape(self, gradients: dict[int, ndarray | None], wanted: Collection[tape.Edge] | None) -> tape.Flow:
        return self.compiled.tape.backward(self.sources, self.kept, gradients, self.copies, wanted=wanted).items()

    def sources_of(self, output: int) -> Sequence[tape.Edge | None]:
        return () if self.released else [self.sources[index] for index in self.compiled.reaches[output].inputs]

    def inner_uses(self, output: int) -> InnerUses | None:
        return self.uses_of(self.compiled.tape.ends[output])

    def uses_of(self, place: Place) -> InnerUses | None:
        inner_tape, sources, kept = self.compiled.tape, self.sources, self.kept  # which backward may release
        outputs = [output for output in inner_tape.outputs_after(place) if output < self.differentiable_outputs]
        was_released = list(map(self.has_released, outputs))

        copied = [(nodes[place[0]], place[1]) for nodes in self.copies] if isinstance(place, tuple) else []

        def gradient(cotangents: Sequence[ndarray | None]) -> ndarray | None:
            given = {
                output: cotangent
                for output, cotangent in zip(outputs, cotangents, strict=False)
                if cotangent is not None
            }
            if any(output in given for output in itertools.compress(outputs, was_released)):
                raise released_error()
            inner = inner_tape.backward(sources, kept, given, self.copies, place).values() if given else ()
            terms = [term for term in (*inner, *cotangents[len(outputs) :]) if term is not None]
            return functools.reduce(operator.add, terms) if terms else None

        edges = [*((self, output) for output in outputs), *copied]
        return InnerUses(edges, gradient) if edges else None

    def release(self, outputs: Collection[int]) -> None:
        """Outputs that were computed independently can each have a backward pass of their own."""
        for output in outputs:
            self.spent |= self.compiled.reaches[output].spends
        if self.spent.bit_count() == self.differentiable_outputs:
            super().release(outputs)
            self.kept = ()

    def has_released(self, output: int) -> bool:
        return self.released or bool(self.spent >> output & 1)
