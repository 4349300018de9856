"""Collects kernels and their operands, and turns them into a Program."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.backends.buffer import Block, Buffer
from glueball.backends.buffer_planning import KernelCall, can_redirect, count_elements, note_uses, place
from glueball.backends.device import Device
from glueball.backends.dtypes import UINT8, DType
from glueball.backends.interface import Kernel, PlacedKernel, ProgramParts, backend_of
from glueball.backends.shapes import Shape, dense_strides
from glueball.pyx import kernels
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.packed import Packing
from glueball.pyx.program import Program
from glueball.pyx.sizes import Valuation
from glueball.pyx.writing import WritingProgram


class Label(NamedTuple):
    """What kernels are part of, for the profiler and for errors. A graph gives the `site`."""

    name: str
    site: Any = None


class PackedInput(NamedTuple):
    """An input that `program` makes from others, and that is kept with them under `key`."""

    block: Block
    sources: Sequence[Block]
    key: Hashable
    program: Program


class Builder:
    """The one way to a Program, for a single operator and for a whole graph alike.

    Lowerings take their kernels from `kernels`, which is the back end's, so most of them serve every device.
    """

    is_body = False  # of a loop or a branch, whose frozen inputs are those that stay the same while it runs

    def __init__(self, device: Device, name: str = "") -> None:
        self.device, self.backend = device._processor, backend_of(device)
        self.kernels = self.backend.kernels
        self.steps: list[KernelCall] = []
        self.label = Label(name)
        # The last output of the last step, if nothing but a reduction is going to read it.
        self.streamed: Buffer | None = None
        # Copies in another layout or dtype, kept so that later users of the same value share them.
        self.conversions: dict[Block, dict[Hashable, Buffer]] = {}
        # A graph that is not `exact` may use kernels that round differently from imperative mode's.
        self.is_exact = True
        self.splits_sums = True  # of a contraction, into chunks for the threads
        # Inputs that are likely to hold the same values at the next call, and the further inputs that come from them.
        self.frozen: Collection[Block] = ()
        self.packed_inputs: list[PackedInput] = []
        self.blocks: list[Block] = []  # of the new buffers
        self.constant_blocks: set[Block] = set()
        self.valuation = Valuation()  # of a graph's symbols
        self._inputs: list[Block] = []
        self._constants: dict[tuple[DType, Shape, bytes], tuple[Buffer, ndarray]] = {}
        self._redirected: dict[Block, Block] = {}
        self.uses: dict[Block, list[int]] = {}  # the steps that touch each block

    def input(self, layout: ndarray) -> Buffer:
        self._inputs.append(Block(0, is_scratch=False))
        return Buffer(self._inputs[-1], 0, layout.shape, layout._strides, layout.dtype)

    def constant(self, values: NDArray[Any]) -> Buffer:
        key = (values.dtype, values.shape, values.tobytes())
        if key not in self._constants:
            array = allocate(values.shape, values.dtype, self.device)
            array._fill(values)
            buffer = Buffer(Block(0, is_scratch=False), 0, array.shape, array._strides, array.dtype)
            self._constants[key] = buffer, array
            self.constant_blocks.add(buffer.block)
        return self._constants[key][0]

    @property
    def constant_bytes(self) -> int:
        return sum(array.nbytes for _, array in self._constants.values())

    def packed(self, source: Buffer, recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        """`recipe(builder, source, *settings)`, which gives a new buffer, done once.

        If the source is frozen, the result outlives the call.
        """
        known = self.conversions.setdefault(source.block, {})
        key = (recipe, settings, source.geometry)
        if key not in known:
            known[key] = self.packed_jointly([source], recipe, *settings)
        return known[key]

    def packed_jointly(self, sources: Sequence[Buffer], recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        """`recipe(builder, *sources, *settings)`, which outlives the call if all the sources are frozen."""
        if not all(source.block in self.frozen for source in sources):
            return recipe(self, *sources, *settings)
        key = (recipe, settings, *(source.geometry for source in sources))
        program, result = _packing_program(self.device, kernels.instruction_set(), *key)
        return result.on(self.packed_input([source.block for source in sources], key, program))

    def packed_input(self, sources: Sequence[Block], key: Hashable, program: Program) -> Block:
        self._inputs.append(block := Block(0, is_scratch=False))
        self.packed_inputs.append(PackedInput(block, sources, key, program))
        return block

    @property
    def packings(self) -> list[Packing]:
        position = {block: index for index, block in enumerate(self._inputs)}
        return [
            Packing([position[x] for x in sources], key, program) for _, sources, key, program in self.packed_inputs
        ]

    def new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Buffer:
        self.blocks.append(block := Block(math.prod(shape) * dtype.itemsize, True))
        return Buffer(block, 0, shape, dense_strides(shape, order), dtype)

    def run(
        self,
        kernel: Kernel,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        in_place: Collection[tuple[Buffer, Buffer]] = (),
        is_idle_in_place: bool = False,
    ) -> None:
        if workspace := getattr(kernel, "workspace", 0):
            writes = [*writes, self.new((workspace,), UINT8)]
        step = KernelCall(kernel, self.label, reads, writes, in_place, is_idle_in_place)
        note_uses(self.uses, step, len(self.steps))
        for buffer in writes:  # an update changes a buffer that may already have been converted
            self.conversions.pop(buffer.block, None)
        self.steps.append(step)
        self.streamed = None

    def compute(
        self, kernel: Kernel, reads: Sequence[Buffer], shape: Shape, dtype: DType, order: Sequence[int] | None = None
    ) -> Buffer:
        """Runs a kernel that fills one new buffer."""
        out = self.new(shape, dtype, order)
        self.run(kernel, reads, [out])
        return out

    def run_reduction(self, kernel: Kernel, values: Buffer, result: Buffer) -> None:
        """Merges it with the last step if it reads all that was `streamed`, in the order in which that is stored."""
        streamed = self.streamed
        last = self.steps[-1] if self.steps else None
        if not (streamed and last and isinstance(last.kernel, self.kernels.Tiles) and values.block is streamed.block):
            return self.run(kernel, [values], [result])
        self.replace_last_step(self.kernels.TilesReduction(last.kernel, kernel), result)

    def replace_last_step(self, kernel: Kernel, result: Buffer) -> None:
        """By one that writes `result` in the place of its last output, which nothing is going to read."""
        last = self.steps[-1]
        *kept, dropped = last.writes
        in_place = [pair for pair in last.in_place if pair[1].block is not dropped.block]
        self.steps[-1] = KernelCall(kernel, last.label, last.reads, [*kept, result], in_place, last.is_idle_in_place)
        self.uses[result.block] = self.uses.pop(dropped.block)
        self.streamed = None

    def run_function(self, function: Callable[..., object], reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        """Leave a step to Python: `function` gets the operands as NumPy's or CuPy's arrays, and fills the last."""
        self.run(self.backend.array_kernel(function, [buffer.layout() for buffer in (*reads, *writes)]), reads, writes)

    def redirect(self, value: Buffer, target: Buffer) -> bool:
        """Have `value` computed straight into the input `target`, if no kernel would notice."""
        if not can_redirect(self.steps, self.uses, value, target):
            return False
        value.block.is_scratch = False
        self._redirected[value.block] = target.block
        return True

    def finish(self, outputs: Sequence[Buffer]) -> Program:
        """Each output must be a block of its own, as `pointwise.claim` gives."""
        constants = list(self._constants.values())
        fixed = [*self._inputs, *(output.block for output in outputs), *(buffer.block for buffer, _ in constants)]
        steps, scratch_bytes = place(self.steps, self.uses, fixed, self._redirected, self.backend.alignment)
        written = {base for step in steps for base, _ in step.writes if base < len(self._inputs)}
        parts = ProgramParts(
            steps,
            input_count=len(self._inputs),
            outputs=[output.layout() for output in outputs],
            constants=[array for _, array in constants],
            scratch_bytes=scratch_bytes,
            elements=count_elements(self.steps),
            only_updates=bool(self._redirected) and not outputs,
        )
        program = self.backend.program(self.device, parts)
        return WritingProgram(program, written) if written else program


@functools.lru_cache(256)
def _packing_program(
    device: Device, instruction_set: str, recipe: Callable[..., Buffer], settings: tuple[Hashable, ...], *layouts: Any
) -> tuple[Program, Buffer]:
    """With its result. The plans for all sizes share it, as long as kernels are for this `instruction_set`."""
    builder = Builder(device, "packing")
    sources = [Buffer(Block(0, is_scratch=False), *layout) for layout in layouts]
    result = recipe(builder, *[x.on(builder.input(x.layout()).block) for x in sources], *settings)
    return builder.finish([result]), result


def run_now(name: str, kernel: Kernel, operands: Sequence[ndarray], written: Sequence[int] = ()) -> None:
    """Run one kernel on C-ordered arrays, unseen by tape and tracer. It is for sizes that change at every call.

    `written` are the positions of the operands that it changes, apart from new arrays.
    """
    device, workspace = operands[0].device, getattr(kernel, "workspace", 0)
    bases = len(operands) + 1 if workspace else len(operands)  # the scratch space comes last
    addresses = [(base, 0) for base in range(bases)]
    step = PlacedKernel(kernel, () if written else addresses, addresses if written else (), Label(name))
    parts = ProgramParts([step], len(operands), (), (), workspace, sum(x.size for x in operands))
    program = backend_of(device).program(device, parts)
    (WritingProgram(program, written) if written else program)(operands, ())
