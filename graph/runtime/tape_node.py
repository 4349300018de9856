"""A hybridized call on the tape: what it keeps for backward, and how gradients pass through it."""

import functools
import itertools
import operator
import weakref
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from glueball.graph.passes import differentiation
from glueball.graph.passes.lowering import Plan
from glueball.graph.runtime.tape_copy import Place, is_overwritten
from glueball.nd.autograd.backward import released_error
from glueball.nd.autograd.inner_uses import CompoundNode, InnerUses
from glueball.nd.core import tape
from glueball.nd.core.conversion import COPY
from glueball.nd.core.modes import is_recording
from glueball.nd.core.versions import Saved, save
from glueball.pyx.array import ndarray

if TYPE_CHECKING:
    from glueball.graph.runtime.executable import Executable

_WORTH_HANDING_OVER = 1 << 12  # elements of a gradient, which then need not be copied


class BackwardPlan(NamedTuple):
    plan: Plan
    inputs: Sequence[int]  # whose dense gradients it gives first
    terms: Sequence[differentiation.Term]
    reads: Sequence[int]  # among the saved values


class _CopyOnWrite:
    """Keeps an array's present values by copying them if someone is about to write."""

    __slots__ = ("__weakref__", "array", "guard")

    def __init__(self, array: ndarray, guard: Saved | None) -> None:
        self.array, self.guard = array._alias(), guard
        storage = array._storage
        if (
            storage.copies_on_write is None or len(storage.copies_on_write).bit_count() == 1
        ):  # pruning at powers of two keeps this linear
            storage.copies_on_write = [
                reference for reference in storage.copies_on_write or () if reference() is not None
            ]
        storage.copies_on_write.append(weakref.ref(self))

    def take_copy(self) -> None:
        (self.array,) = COPY.execute(self.array)

    def check(self, role: str) -> ndarray:
        if self.guard is not None:
            self.guard.check(role)
        return self.array


def keep(array: ndarray, lent: bool, guarded: bool) -> Saved | _CopyOnWrite:
    """If it is `guarded`, a gradient that reads it after a write is an error, as on the imperative tape."""
    return _CopyOnWrite(array, save(array) if guarded else None) if lent else save(array)


def _offered(gradient: ndarray) -> ndarray | tape.Owned:
    return tape.Owned(gradient) if gradient.size >= _WORTH_HANDING_OVER and gradient._contiguous else gradient


class GraphNode(CompoundNode):
    """A whole hybridized call on the tape."""

    __slots__ = ("copies", "executable", "kept", "spent", "versions")

    def __init__(
        self, executable: "Executable", sources: Sequence[tape.Edge | None], kept: Sequence[Saved | _CopyOnWrite]
    ) -> None:
        super().__init__(sources, executable.differentiable_outputs)
        self.executable, self.kept = executable, kept
        self.spent = 0
        self.versions = executable.custom.versions() if executable.custom else []
        self.copies: list[list[tape.Node]] = []  # of its inner tape, which recorded gradients depend on

    @property
    def name(self) -> str:
        return "a hybridized block"

    def backward(self, gradients: dict[int, ndarray | None]) -> tape.Flow:
        return self.backward_to(gradients, None)

    def backward_to(self, gradients: dict[int, ndarray | None], wanted: Collection[tape.Edge] | None) -> tape.Flow:
        heads = {output: gradient for output, gradient in sorted(gradients.items()) if gradient is not None}
        custom = self.executable.custom
        # A plan for some of the outputs takes backward to be linear, which a user's need not be.
        if is_recording() or (
            custom is not None
            and not (len(heads) == self.differentiable_outputs and custom.are_as_traced(self.versions))
        ):
            return self._by_tape(gradients, wanted)
        results: dict[int, ndarray | tape.Owned | None] = {
            index: None for output in gradients for index in self.executable.reaches[output].inputs
        }
        rows: list[tuple[int, tape.Rows]] = []
        if heads:
            saved = [kept.array for kept in self.kept]
            plan, inputs, terms, reads = self.executable.backward_plan(heads, saved)
            if any(is_overwritten(self.kept[index]) for index in reads):  # an error only if the tape reads it too
                return self._by_tape(gradients, wanted)
            arrays = [*saved, *heads.values()]
            outputs = plan.run(arrays)
            results.update(zip(inputs, map(_offered, outputs), strict=False))
            arrays += outputs
            rows = [(index, tape.Rows(table, tuple(arrays[at] for at in places))) for index, table, places in terms]
        flow: list[tuple[int, ndarray | tape.Owned | tape.Rows | None]] = [*results.items(), *rows]
        return [(edge, gradient) for index, gradient in flow if (edge := self.sources[index]) is not None]

    def _by_tape(self, gradients: dict[int, ndarray | None], wanted: Collection[tape.Edge] | None) -> tape.Flow:
        return self.executable.tape.backward(self.sources, self.kept, gradients, self.copies, wanted=wanted).items()

    def sources_of(self, output: int) -> Sequence[tape.Edge | None]:
        return () if self.released else [self.sources[index] for index in self.executable.reaches[output].inputs]

    def inner_uses(self, output: int) -> InnerUses | None:
        return self.uses_of(self.executable.tape.ends[output])

    def uses_of(self, place: Place) -> InnerUses | None:
        copy, sources, kept = self.executable.tape, self.sources, self.kept  # which backward may release
        outputs = [output for output in copy.outputs_after(place) if output < self.differentiable_outputs]
        was_released = list(map(self.has_released, outputs))

        copied = [(nodes[place[0]], place[1]) for nodes in self.copies] if isinstance(place, tuple) else []

        def gradient(heads: Sequence[ndarray | None]) -> ndarray | None:
            given = {output: head for output, head in zip(outputs, heads, strict=False) if head is not None}
            if any(output in given for output in itertools.compress(outputs, was_released)):
                raise released_error()
            inner = copy.backward(sources, kept, given, self.copies, place).values() if given else ()
            terms = [term for term in (*inner, *heads[len(outputs) :]) if term is not None]
            return functools.reduce(operator.add, terms) if terms else None

        edges = [*((self, output) for output in outputs), *copied]
        return InnerUses(edges, gradient) if edges else None

    def release(self, outputs: Collection[int]) -> None:
        """Outputs that were computed independently can each have a backward pass of their own."""
        for output in outputs:
            self.spent |= self.executable.reaches[output].spends
        if self.spent.bit_count() == self.differentiable_outputs:
            super().release(outputs)
            self.kept = ()

    def has_released(self, output: int) -> bool:
        return self.released or bool(self.spent >> output & 1)
