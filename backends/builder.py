"""Collects kernels and their operands, and turns them into a Program."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Block, Buffer
from glueball.backends.buffer_planning import Lifetime, plan_scratch
from glueball.backends.cpu.merged_updates import Placed, with_updates_merged
from glueball.backends.cuda import kernels as gpu_kernels
from glueball.backends.cuda import launch
from glueball.backends.cuda.program import CupyKernel, GpuProgram
from glueball.backends.device import Device
from glueball.backends.dtypes import UINT8, DType
from glueball.backends.shapes import Shape, dense_strides
from glueball.pyx import kernels as cpu_kernels
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.derived import Derivation
from glueball.pyx.program import HostKernel, Program
from glueball.pyx.writing import WritingProgram

Kernel: TypeAlias = cpu_kernels.Kernel | launch.Kernel

# Taking the GIL back can mean waiting for another thread, which a short program should not risk.
_ELEMENTS_WORTH_RELEASING_GIL = 1 << 16


class Label(NamedTuple):
    """What kernels are part of, for the profiler and for errors. A graph gives the `site`."""

    name: str
    site: Any = None


class Step(NamedTuple):
    kernel: Kernel
    label: Label
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    in_place: Collection[tuple[Buffer, Buffer]]  # (read, written) pairs of one layout that could share memory
    is_idle_in_place: bool  # a plain copy, which has nothing to do if they do share it


class Builder:
    """The one way to a Program, for a single operator and for a whole graph alike.

    `kernels` is the device's module of them. Both have the same names, so most lowerings serve both.
    """

    def __init__(self, device: Device, name: str = "") -> None:
        self.device, self.kernels = device._processor, kernels_for(device)
        self.on_gpu = device.device_type == "gpu"
        self.steps: list[Step] = []
        self.label = Label(name)
        # The last output of the last step, if nothing but a reduction is going to read it.
        self.streamed: Buffer | None = None
        # Copies in another layout or dtype, kept so that later users of the same value share them.
        self.conversions: dict[Block, dict[Hashable, Buffer]] = {}
        # A graph that is not `exact` may use kernels that round differently from imperative mode's.
        self.is_exact = True
        self.splits_sums = True  # of a product, into chunks for the threads
        # Inputs that are likely to hold the same values at the next call, and the further inputs that come from them.
        self.steady: Collection[Block] = ()
        self.derivations: list[Derivation] = []
        self.factors: set[Buffer] = set()  # that products have had on their right
        self._inputs: list[Block] = []
        self._constants: dict[tuple[DType, Shape, bytes], tuple[Buffer, ndarray]] = {}
        self._redirected: dict[Block, Block] = {}
        self._uses: dict[Block, list[int]] = {}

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
        return self._constants[key][0]

    def derived(self, source: Buffer, recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        """`recipe(builder, source, *settings)`, which gives a new buffer, done once.

        If the source is steady, the result outlives the call.
        """
        known = self.conversions.setdefault(source.block, {})
        key = (recipe, settings, *source[1:])
        if key not in known:
            known[key] = self.derived_jointly([source], recipe, *settings)
        return known[key]

    def derived_jointly(self, sources: Sequence[Buffer], recipe: Callable[..., Buffer], *settings: Hashable) -> Buffer:
        """`recipe(builder, *sources, *settings)`, which outlives the call if all the sources are steady."""
        if not all(source.block in self.steady for source in sources):
            return recipe(self, *sources, *settings)
        apart = Builder(self.device, self.label.name)
        result = recipe(apart, *[x._replace(block=apart.input(x.layout()).block) for x in sources], *settings)
        key = (recipe, settings, *(source[1:] for source in sources))
        self.derivations.append(Derivation([self._inputs.index(x.block) for x in sources], key, apart.finish([result])))
        return self.input(result.layout())

    def new(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Buffer:
        block = Block(math.prod(shape) * dtype.itemsize, is_scratch=True)
        return Buffer(block, 0, shape, dense_strides(shape, order), dtype)

    def run(
        self,
        kernel: Kernel,
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        in_place: Collection[tuple[Buffer, Buffer]] = (),
        is_idle_in_place: bool = False,
    ) -> None:
        if isinstance(kernel, launch.Kernel) and kernel.workspace:
            writes = [*writes, self.new((kernel.workspace,), UINT8)]
        for block in {buffer.block for buffer in (*reads, *writes)}:
            self._uses.setdefault(block, []).append(len(self.steps))
        for buffer in writes:  # an update changes a buffer that may already have been converted
            self.conversions.pop(buffer.block, None)
        self.steps.append(Step(kernel, self.label, reads, writes, in_place, is_idle_in_place))
        self.streamed = None

    def run_reduction(self, kernel: Kernel, values: Buffer, result: Buffer) -> None:
        """Merges it with the last step if it reads all that was `streamed`, in the order in which that is stored."""
        streamed, last = self.streamed, self.steps[-1] if self.steps else None
        if not (streamed and last and isinstance(last.kernel, self.kernels.Tiles) and values.block is streamed.block):
            return self.run(kernel, [values], [result])
        in_place = [pair for pair in last.in_place if pair[1].block is not streamed.block]
        merged = self.kernels.TilesReduction(last.kernel, kernel)
        self.steps[-1] = last._replace(kernel=merged, writes=[*last.writes[:-1], result], in_place=in_place)
        self._uses[result.block] = self._uses.pop(streamed.block)
        self.streamed = None

    def run_on_host(self, function: Callable[..., object], reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        """Leave a step to NumPy: `function` gets the operands as NumPy arrays and fills the last of them."""
        assert not self.on_gpu, f"{self.label.name} has no lowering for a GPU"
        quiet = numpy.errstate(all="ignore")(function)  # as the other kernels are
        self.run(HostKernel(quiet, [buffer.layout() for buffer in (*reads, *writes)]), reads, writes)

    def run_with_cupy(self, function: Callable[..., object], reads: Sequence[Buffer], writes: Sequence[Buffer]) -> None:
        """`run_on_host` for a GPU, with CuPy's arrays."""
        self.run(CupyKernel(function, [buffer.layout() for buffer in (*reads, *writes)]), reads, writes)

    def redirect(self, value: Buffer, target: Buffer) -> bool:
        """Have `value` computed straight into the input `target`, if no kernel would notice."""
        uses = self._uses.get(value.block)
        if not (uses and value.fills_scratch() and target.offset == 0 and target.is_dense(value.order)):
            return False
        last_read = self._uses.get(target.block, [-1])[-1]
        if last_read > uses[0]:
            return False
        step = self.steps[uses[0]]
        if last_read == uses[0] and not all(
            read == target and any(pair[0] == read and pair[1].block is value.block for pair in step.in_place)
            for read in step.reads
            if read.block is target.block
        ):
            return False
        value.block.is_scratch = False
        self._redirected[value.block] = target.block
        return True

    def _reuse_in_place(self) -> dict[Block, Block]:
        """Puts a temporary where the result that it dies into will be, and returns those results by temporary."""
        heirs: dict[Block, Block] = {}
        for index, step in reversed(list(enumerate(self.steps))):
            for read, written in step.in_place:
                heir = heirs.get(written.block, written.block)
                if (
                    self._uses[read.block][-1] == index == self._uses[heir][0]
                    and read.block not in heirs
                    and heir not in self._redirected  # an input, which has to keep its old values until now
                    and read.fills_scratch()
                    and written.size * written.dtype.itemsize == written.block.nbytes == read.block.nbytes
                    and all(other == read for other in step.reads if other.block is read.block)
                ):
                    heirs[read.block] = heir
                    self._uses[heir] = [self._uses[read.block][0], self._uses[heir][-1]]
        return heirs

    def _place(self, fixed: Sequence[Block]) -> tuple[list[Placed], int]:
        """The steps with their addresses, and the size of the scratch space, which is the base after `fixed`."""
        addresses = {block: (base, 0) for base, block in enumerate(fixed)}
        addresses |= {block: addresses[target] for block, target in self._redirected.items()}
        heirs = self._reuse_in_place()
        scratch = {block: uses for block, uses in self._uses.items() if block not in addresses and block not in heirs}
        offsets, scratch_bytes = plan_scratch([Lifetime(b.nbytes, uses[0], uses[-1]) for b, uses in scratch.items()])
        addresses |= {block: (len(fixed), offset) for block, offset in zip(scratch, offsets, strict=True)}

        def address(buffer: Buffer) -> tuple[int, int]:
            base, offset = addresses[heirs.get(buffer.block, buffer.block)]
            return base, offset + buffer.offset * buffer.dtype.itemsize

        steps = [
            Placed(step.kernel, list(map(address, step.reads)), list(map(address, step.writes)), step.label)
            for step in self.steps
            if not (step.is_idle_in_place and address(step.reads[0]) == address(step.writes[0]))
        ]
        return steps, scratch_bytes

    def finish(self, outputs: Sequence[Buffer]) -> Program:
        """Each output must be a block of its own, as `tiles.claim` gives."""
        constants = list(self._constants.values())
        fixed = [*self._inputs, *(output.block for output in outputs), *(buffer.block for buffer, _ in constants)]
        steps, scratch_bytes = self._place(fixed)
        written = {base for step in steps for base, _ in step.writes if base < len(self._inputs)}
        if self._redirected and not (outputs or self.on_gpu):
            steps = with_updates_merged(steps)
        placed: Any = [(step.kernel, [*step.reads, *step.writes], step.label) for step in steps]
        layouts, arrays = [output.layout() for output in outputs], [array for _, array in constants]
        program: Program
        if self.on_gpu:
            program = GpuProgram(self.device, placed, layouts, arrays, scratch_bytes)
        else:
            elements = sum(buffer.size for step in self.steps for buffer in (*step.reads, *step.writes))
            releases_gil = elements >= _ELEMENTS_WORTH_RELEASING_GIL
            program = Program(placed, len(self._inputs), layouts, arrays, scratch_bytes, releases_gil)
        return WritingProgram(program, written) if written else program


def kernels_for(device: Device) -> Any:
    return gpu_kernels if device.device_type == "gpu" else cpu_kernels


def run_now(name: str, kernel: Kernel, operands: Sequence[ndarray], written: Sequence[int] = ()) -> None:
    """Run one kernel on C-ordered arrays, unseen by tape and tracer. It is for sizes that change at every call.

    `written` are the positions of the operands that it changes, apart from new arrays.
    """
    places = [(base, 0) for base in range(len(operands))]
    program: Program
    if isinstance(kernel, launch.Kernel):
        places += [(len(operands), 0)] * bool(kernel.workspace)
        program = GpuProgram(operands[0].device, [(kernel, places, Label(name))], (), (), kernel.workspace)
    else:
        releases_gil = sum(x.size for x in operands) >= _ELEMENTS_WORTH_RELEASING_GIL
        program = Program([(kernel, places, Label(name))], len(operands), (), (), 0, releases_gil)
    (WritingProgram(program, written) if written else program)(operands, ())
