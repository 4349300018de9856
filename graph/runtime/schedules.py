"""Runs the steps that a retraced call has listed, as segments whose plans are kept from call to call."""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from glueball.backends.device import Device, cpu
from glueball.graph.ir.graph import outer_inputs
from glueball.graph.ir.sites import Site
from glueball.graph.runtime.backoff import GRAPHS_KEPT
from glueball.graph.runtime.executable import Boundary
from glueball.graph.runtime.options import Planner
from glueball.graph.runtime.segments import Segment
from glueball.graph.runtime.templates import Sequenced, carrier, without_sizes
from glueball.graph.trace.base import Apply, StepFunction, Write, constant_from
from glueball.graph.trace.cache_lengths import Room
from glueball.graph.trace.graph_breaks import Instruction
from glueball.nd.core.asarray import Literal
from glueball.nd.core.operator import Kind
from glueball.nd.core.seed import next_key
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.memory import Storage

_SCHEDULES_KEPT = 256
_LEAST_CALL_SIZE = 64  # in steps, so that a small block can have many variants


class Draw(NamedTuple):
    """Takes the next random key."""

    device: Device

    def __call__(self) -> ndarray:
        return next_key(self.device)


class _Constant(NamedTuple):
    literal: Literal

    def __call__(self) -> ndarray:
        return constant_from(self.literal)


@dataclass(eq=False, slots=True)
class Subgraph:
    """The steps of a block that is proved. Its inputs are the block's arguments, and then the `captured` arrays."""

    function: Sequenced
    captured: tuple[ndarray, ...]
    made: Sequence[tuple[ndarray, Device]]  # the layouts of its results
    may_fail: bool
    size: int
    written: Sequence[Storage]  # of captured arrays
    rooms: Sequence[Room]


class LazyStep(NamedTuple):
    """A step without an action ends a segment."""

    action: Call | Literal | Write | Draw | Subgraph | None
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    recording: bool = False
    training: bool = False
    site: Site = Site()

    @property
    def is_view(self) -> bool:
        return isinstance(self.action, Call) and self.action.op.kind is Kind.VIEW

    @property
    def size(self) -> int:
        return self.action.size if isinstance(self.action, Subgraph) else 1

    def instruction(self) -> Instruction:
        function: StepFunction
        match self.action:
            case Subgraph():
                function = self.action.function
            case Write() | Draw():
                function = self.action
            case Literal():
                function = _Constant(self.action)
            case _:
                assert self.action is not None
                function = Apply(self.action.op, self.action.attrs)
        return Instruction(function, self.inputs, self.outputs, (self.recording, self.training), self.site)


def view_roots(steps: Iterable[LazyStep]) -> dict[int, int]:
    """For the slot of each view, that of the array whose memory it shows."""
    roots: dict[int, int] = {}
    for step in steps:
        if step.is_view:
            roots[step.outputs[0]] = roots.get(step.inputs[0], step.inputs[0])
    return roots


class _Stage(NamedTuple):
    run: Callable[..., Sequence[ndarray]]
    inputs: Sequence[int]
    outputs: Sequence[int]
    dying: Collection[int]
    sizes: Sequence[ndarray]  # the carriers that `run` takes last


class Schedules:
    """Keeps as many steps in plans as `GRAPHS_KEPT` whole calls have."""

    def __init__(self, planner: Planner) -> None:
        self.plans_made = 0
        self._planner = planner
        self._schedules: dict[Hashable, tuple[Sequence[_Stage], int]] = {}  # with their sizes
        self._segments: dict[Hashable, tuple[Segment, list[int], int]] = {}  # with their symbols' values and sizes
        self._by_template: WeakValueDictionary[Any, Segment] = WeakValueDictionary()
        self._largest_call = _LEAST_CALL_SIZE

    def run(
        self, steps: tuple[Any, ...], arrays: list[Any], frozen: tuple[int, ...], wanted: tuple[int, ...], earlier: int
    ) -> int:
        """Puts the real arrays into the `wanted` slots. Gives the steps' size; `earlier` is the call's so far."""
        key = steps, frozen, wanted
        if (known := self._schedules.get(key)) is not None:
            stages, size = known
        else:
            listed = list(itertools.starmap(LazyStep, steps))
            size = sum(step.size for step in listed)
            self._largest_call = max(self._largest_call, earlier + size)
            stages = self._schedule(listed, frozen, wanted, next((x.device for x in arrays if x is not None), cpu()))
            if len(self._schedules) >= _SCHEDULES_KEPT:
                self._schedules.clear()
            self._schedules[key] = stages, size
        for run, inputs, outputs, dying, sizes in stages:
            for slot, array in zip(outputs, run(*[arrays[slot] for slot in inputs], *sizes), strict=True):
                arrays[slot] = array
            for slot in dying:
                arrays[slot] = None
        return size

    def _schedule(
        self, steps: Sequence[LazyStep], frozen_slots: Iterable[int], wanted: Collection[int], device: Device
    ) -> list[_Stage]:
        runs = [list(run) for is_end, run in itertools.groupby(steps, lambda x: x.action is None) if not is_end]
        frozen = set(frozen_slots)
        for step in steps:
            if isinstance(step.action, Subgraph) and step.action.captured:
                frozen.update(step.inputs[-len(step.action.captured) :])
        needed, ends = set(wanted), []
        for run in reversed(runs):
            inputs = outer_inputs(run)
            outputs = [slot for step in run for slot in step.outputs if slot in needed]
            ends.append((inputs, outputs, set(inputs) - needed))
            needed.update(inputs)
        ends.reverse()
        loose = self._loose(runs, [outputs for _, outputs, _ in ends], wanted)
        stages = []
        for run, (inputs, outputs, dying) in zip(runs, ends, strict=True):
            segment, values = self._segment(run, inputs, outputs, frozen, loose)
            stages.append(_Stage(segment, inputs, outputs, dying, [carrier(size, device) for size in values]))
        return stages

    def _loose(
        self, runs: Sequence[Sequence[LazyStep]], outputs: Sequence[Sequence[int]], wanted: Collection[int]
    ) -> set[int]:
        """The values that pass between segments in whatever layout suits them, since nothing can tell."""
        if self._planner.options.exact or self._planner.options.check:
            return set()
        roots, passed = view_roots(itertools.chain(*runs)), set(itertools.chain(*outputs))
        pinned = {roots.get(slot, slot) for slot in (*wanted, *(passed & roots.keys()))}
        for run, own in zip(runs, outputs, strict=True):
            written = {roots.get(step.inputs[0], step.inputs[0]) for step in run if isinstance(step.action, Write)}
            pinned |= written.difference(own)
            for step in run:
                if isinstance(step.action, Subgraph):
                    made = zip(step.outputs, step.action.made, strict=True)
                    pinned.update(slot for slot, (layout, _) in made if not layout._contiguous)
        return passed - pinned - roots.keys()

    def _segment(
        self,
        steps: Sequence[LazyStep],
        inputs: Sequence[int],
        outputs: Sequence[int],
        frozen: set[int],
        loose: set[int],
    ) -> tuple[Segment, list[int]]:
        """With the sizes that it takes. Slots are numbered afresh, so it is found again whatever came before it."""
        slots = itertools.chain(inputs, *(step.outputs for step in steps))
        number = dict(zip(slots, itertools.count())).__getitem__
        own = tuple(
            x._replace(inputs=tuple(map(number, x.inputs)), outputs=tuple(map(number, x.outputs))) for x in steps
        )
        ends = tuple(map(number, outputs))
        boundary = Boundary(_positions(inputs, frozen), _positions(inputs, loose), _positions(outputs, loose))
        key: Any = own, ends, boundary
        if (known := self._segments.get(key)) is not None:
            return known[:2]
        function, values = without_sizes(Sequenced.of([step.instruction() for step in own], range(len(inputs)), ends))
        if (segment := self._by_template.get((function, boundary))) is None:
            segment = self._by_template[function, boundary] = Segment(self._planner, function, boundary)
            self.plans_made += 1
        self._segments[key] = segment, values, sum(step.size for step in steps)
        self._drop_oldest(GRAPHS_KEPT * self._largest_call)
        return segment, values

    def _drop_oldest(self, most: int) -> None:
        kept = list(self._segments.items())
        surplus = sum(size for _, (_, _, size) in kept) - most
        for key, (_, _, size) in kept:
            if surplus <= 0:
                break
            surplus -= size
            self._segments.pop(key, None)
            self._schedules.clear()


def _positions(slots: Sequence[int], among: set[int]) -> frozenset[int]:
    return frozenset(position for position, slot in enumerate(slots) if slot in among)
