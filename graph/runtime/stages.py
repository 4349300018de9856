"""A backward plan as several consecutive ones, so that the first gradients can be sent while the rest are computed."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from glueball.graph.ir.graph import Fused, Graph, OpNode, Value, outer_inputs
from glueball.graph.ir.lowering import Plan
from glueball.graph.passes.pipeline import Optimized
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import Valuation

_MOST_STAGES, _FEWEST_BYTES = 16, 4 << 20


class _Stage(NamedTuple):
    graph: Graph
    plan: Plan
    results: Sequence[int]  # the positions among the whole's outputs that its first outputs have
    spent: Sequence[Value]  # which no later stage reads


class StagedPlan:
    """It has the kernels of the whole's plan, each in the first stage that needs it. Outputs have any layout."""

    def __init__(self, whole: Optimized, inputs: Sequence[ndarray], valuation: Valuation) -> None:
        self._inputs, self._stages = whole.graph.inputs, list[_Stage]()
        groups = _groups_of_outputs(whole.graph)
        results = [[whole.graph.outputs[position] for position in group] for group in groups]
        schedule = _schedule(whole.steps, results)
        reads = [_reads(steps, values) for steps, values in zip(schedule, results, strict=True)]
        layouts = dict(zip(self._inputs, inputs, strict=True))
        for number, steps in enumerate(schedule):
            later = {value for values in reads[number + 1 :] for value in values}.difference(results[number])
            outputs = [*results[number], *(value for step in steps for value in step.outputs if value in later)]
            graph = Graph(reads[number], whole.graph.nodes, outputs)
            part = whole._replace(graph=graph, steps=steps, output_count=len(outputs))
            plan = part.plan([layouts[value] for value in graph.inputs], valuation, range(len(outputs)))
            layouts = dict(zip(outputs, plan.layouts, strict=True)) | layouts
            spent = [value for value in graph.inputs if value not in later and value not in results[number]]
            self._stages.append(_Stage(graph, plan, groups[number], spent))

    def run(self, inputs: Sequence[ndarray], after_stage: Callable[[Mapping[int, ndarray]], None]) -> list[ndarray]:
        """`after_stage` gets the outputs so far, by their positions."""
        arrays, results = dict(zip(self._inputs, inputs, strict=True)), dict[int, ndarray]()
        for graph, plan, positions, spent in self._stages:
            outputs = plan.run([arrays[value] for value in graph.inputs])
            arrays = dict(zip(graph.outputs, outputs, strict=True)) | arrays
            for value in spent:
                del arrays[value]
            results.update(zip(positions, outputs, strict=False))
            after_stage(results)
        return [results[position] for position in range(len(results))]


def _groups_of_outputs(graph: Graph) -> list[list[int]]:
    """Their positions, in the order of the tape and in groups with about as many bytes of weights."""
    made_at = {value: index for index, node in enumerate(graph.nodes) for value in node.outputs}
    sizes = [x.nbytes if type(x.nbytes) is int else 0 for x in graph.outputs]  # a weight's is no symbol
    enough = max(sum(sizes) // _MOST_STAGES, _FEWEST_BYTES)
    groups: list[list[int]] = []
    filled = enough
    for position in sorted(range(len(sizes)), key=lambda at: made_at.get(graph.outputs[at], -1)):
        if filled >= enough:
            groups.append([])
            filled = 0
        groups[-1].append(position)
        filled += sizes[position]
    return groups


def _schedule(steps: Sequence[OpNode | Fused], results: Iterable[Sequence[Value]]) -> list[list[OpNode | Fused]]:
    """The steps that each group of results needs. Views and constants are made again, since to keep one is a copy."""
    producers = {value: position for position, step in enumerate(steps) for value in step.outputs}
    # These keep their order, since some exchange values with ranks whose stages may end elsewhere.
    ordered = [at for at, step in enumerate(steps) if isinstance(step, OpNode) and step.call.op.may_fail]
    previous = {later: steps[earlier].outputs for earlier, later in itertools.pairwise(ordered)}
    done: set[int] = set()
    schedule = []
    for group in results:
        needed, pending = set[int](), list(group)
        while pending:
            position = producers.get(pending.pop())
            if position is not None and position not in needed and position not in done:
                needed.add(position)
                pending += [*steps[position].inputs, *previous.get(position, ())]
        schedule.append([steps[position] for position in sorted(needed)])
        done.update(position for position in needed if steps[position].inputs and not steps[position].is_free)
    return schedule


def _reads(steps: Sequence[OpNode | Fused], results: Sequence[Value]) -> list[Value]:
    made = {value for step in steps for value in step.outputs}
    return list(dict.fromkeys([*outer_inputs(steps), *(value for value in results if value not in made)]))
