"""Calls into a library that are trusted only once they have agreed with Glueball's own kernels."""

import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, cast

from glueball.backends.buffer import Block, Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import fallback, runtime, transfers
from glueball.backends.cuda.launch import ALIGNMENT, BLOCK, PACK_BYTES, Kernel, Launch, c_type
from glueball.backends.cuda.program import GpuProgram
from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT32, is_inexact
from glueball.backends.shapes import merged_axes

# The largest difference, as a share of the largest result, by the narrowest dtype among the operands.
_TOLERANCES = {"bfloat16": 2**-5, "float16": 2**-8, "float32": 2**-12, "float64": 2**-36}
_HEADERS, _MOST_THREADS = "checksum.cuh comparison.cuh", 512 * BLOCK

# Kinds of call, each with its engine. A failure says nothing of the others, which have their own comparisons.
trusted: set[Hashable] = set()
refused: set[Hashable] = set()


class Plan(Protocol):
    """A library's way to do one piece of work. It takes the operands' addresses, and last that of its workspace."""

    engine: Hashable  # names the library's kernel
    workspace: int

    def __call__(self, *addresses: int) -> None: ...


def run(
    builder: Builder,
    what: str,
    kind: Hashable,
    find: Callable[[], Plan | None],
    own: Callable[..., object],
    reads: Sequence[Buffer],
    writes: Sequence[Buffer],
    alignments: Sequence[int] = (),
    spreads_nan: bool = False,
) -> bool:
    """Adds a step that runs the plan from `find`. False if there is none, or its engine has failed at this `kind`.

    `own(builder, *reads, *writes)` fills the writes without that library. It is lowered only when it is needed: to
    compare with, after a failure, or where an operand lacks its alignment, by default 16 bytes. There is one comparison
    for each `kind` and engine, so a kind leaves out sizes that vary. `find` is asked again when TF32 is switched.
    If the library `spreads_nan` further than `own` does, the caller mends that, and it does not count as a difference.
    """
    offsets = [x.offset * x.dtype.itemsize for x in (*reads, *writes)]
    alignments = alignments or [PACK_BYTES] * len(offsets)
    if any(map(operator.mod, offsets, alignments)):
        return False
    kernel = Compared(builder.device, what, kind, find, own, reads, writes, alignments)
    kernel.spreads_nan = spreads_nan
    with runtime.WorkingOn(builder.device) as gpu, gpu.lock:
        plan = kernel.plan()
    if plan is None:
        return False
    kernel.workspace = max(plan.workspace, 1)
    builder.run(kernel, reads, writes)
    return True


def _apart(x: Buffer) -> Buffer:
    return Buffer(Block(0, is_scratch=False), 0, x.shape, x.strides, x.dtype)


class _Double:
    """Memory for an operand's layout, aligned as `address` is."""

    def __init__(self, x: Buffer, address: int) -> None:
        reaches = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
        before = -sum(min(reach, 0) for reach in reaches) * x.dtype.itemsize
        self.count = sum(map(abs, reaches)) + 1
        self._block = runtime.current_gpu().memory.allocate(self.count * x.dtype.itemsize + ALIGNMENT)
        self.start = self._block.ptr + (address - before - self._block.ptr) % ALIGNMENT
        self.address = self.start + before


class Compared(Kernel):
    spreads_nan = False

    def __init__(
        self,
        device: Device,
        what: str,
        kind: Hashable,
        find: Callable[[], Plan | None],
        own: Callable[..., object],
        reads: Sequence[Buffer],
        writes: Sequence[Buffer],
        alignments: Sequence[int],
    ) -> None:
        self._device, self._what, self._kind, self._find, self._own = device, what, kind, find, own
        self._reads, self._writes, self._alignments = list(map(_apart, reads)), list(map(_apart, writes)), alignments
        self._plans: dict[bool, Plan | None] = {}  # by the setting of TF32
        self._proved: Plan | None = None
        self._substitute: GpuProgram | None = None

    def plan(self) -> Plan | None:
        if runtime.allows_tf32 not in self._plans:
            try:
                self._plans[runtime.allows_tf32] = self._find()
            except Exception as error:
                self._plans[runtime.allows_tf32] = None
                fallback.note_fallback(self._what, error)
        plan = self._plans[runtime.allows_tf32]
        return None if plan is not None and refused and self._key(plan) in refused else plan

    def _key(self, plan: Plan) -> Hashable:
        return self._device, self._what, self._kind, plan.engine, runtime.allows_tf32

    def _refuse(self, plan: Plan, reason: object) -> None:
        refused.add(self._key(plan))
        fallback.note_fallback(self._what, reason)

    def __call__(self, *addresses: int) -> None:
        plan = self.plan()
        if plan is not None and not any(map(operator.mod, addresses, self._alignments)):
            if plan.workspace > self.workspace:  # TF32 has been switched since the lowering
                self.can_be_captured, workspace = False, runtime.current_gpu().memory.allocate(plan.workspace)
                addresses = (*addresses[:-1], workspace.ptr)
            if (plan is self._proved or self._prove(plan, addresses)) and self._attempt(plan, addresses):
                return
        self.can_be_captured = False  # its scratch space is not part of the program's
        self._substitute = self._substitute or self._own_program()
        self._run_own(self._substitute, addresses[:-1])

    def _attempt(self, plan: Plan, addresses: Sequence[int]) -> bool:
        try:
            plan(*addresses)
        except Exception as error:
            _refuse_capture(error)
            self._refuse(plan, error)
            return False
        return True

    def _own_program(self) -> GpuProgram:
        builder = Builder(self._device, self._what)
        writes = list(map(_apart, self._writes))
        self._own(builder, *(builder.input(x.layout()) for x in self._reads), *writes)
        return cast(GpuProgram, builder.finish(writes))

    def _run_own(self, program: GpuProgram, addresses: Sequence[int]) -> None:
        _refuse_capture()
        scratch = runtime.current_gpu().memory.allocate(program.scratch_bytes or 1)
        program.queue(addresses, scratch.ptr)

    def _prove(self, plan: Plan, addresses: Sequence[int]) -> bool:
        key = self._key(plan)
        if key not in trusted:
            _refuse_capture()
            try:
                if not self._agrees(plan, addresses):
                    self._refuse(plan, "its results differed from those of Glueball's own kernels")
                    return False
            except MemoryError:  # Glueball's kernels would not fit either, and another size may leave more room
                self._proved = plan
                return True
            trusted.add(key)
        self._proved = plan
        return True

    def _agrees(self, plan: Plan, addresses: Sequence[int]) -> bool:
        """Zeros, infinities and sums that cancel settle nothing, and then made-up operands decide."""
        program = self._own_program()
        verdict = self._compare(plan, program, addresses)
        if verdict is None:
            made_up, doubles = list(addresses), []
            for position, x in enumerate(self._reads):
                if is_inexact(x.dtype):
                    doubles.append(double := _Double(x, addresses[position]))
                    _launch(f"make_up<{c_type(x.dtype)}>", double.count, double.count, position)(double.start)
                    made_up[position] = double.address
            verdict = self._compare(plan, program, made_up, is_final=True)
        return bool(verdict)

    def _compare(
        self, plan: Plan, program: GpuProgram, addresses: Sequence[int], is_final: bool = False
    ) -> bool | None:
        results = addresses[len(self._reads) : -1]
        doubles = list(map(_Double, self._writes, results))
        self._run_own(program, [*addresses[: len(self._reads)], *(double.address for double in doubles)])
        if not self._attempt(plan, addresses):
            return False
        verdict: bool | None = True
        for x, actual, double in zip(self._writes, results, doubles, strict=True):
            difference, size, has_special = _measure(x, actual, double.address)
            is_close = difference <= self._tolerance() * size
            if not is_close and (is_final or (difference == float("inf") and not (has_special or self.spreads_nan))):
                return False
            if not (is_final or (is_close and size)):
                verdict = None
        return verdict

    def _tolerance(self) -> float:
        dtypes = {x.dtype for x in (*self._reads, *self._writes)}
        names = [dtype.name for dtype in dtypes] + ["float16"] * (runtime.allows_tf32 and FLOAT32 in dtypes)
        return max(_TOLERANCES.get(name, 0) for name in names)


def _refuse_capture(cause: Exception | None = None) -> None:
    """The program then gives up its graph, and comes back with plain launches."""
    if runtime.stream().ptr == runtime.current_gpu().capture_stream.ptr:
        raise cause or RuntimeError("a library's call was not ready to be captured")


def _launch(function: str, count: int, *numbers: Any) -> Launch:
    return Launch(_HEADERS, function, min(count, _MOST_THREADS), *numbers)


def _measure(x: Buffer, actual: int, wanted: int) -> list[float]:
    """Waits for the three numbers of `measure_difference`."""
    stored, maxima = x.transposed(x.order), runtime.current_gpu().memory.allocate(24)
    shape, strides = zip(*merged_axes(stored.shape, stored.strides) or [(1, 1)], strict=True)
    transfers.set_bytes(maxima.ptr, 0, 24)
    _launch(f"measure_difference<{c_type(x.dtype)}>", x.size, shape, strides)(actual, wanted, maxima.ptr)
    words = [transfers.peek(maxima.ptr + offset) for offset in (0, 8, 16)]
    return list(struct.unpack("3d", struct.pack("3q", *words)))
