"""Replay on a GPU."""

import functools
import itertools
import time
from collections.abc import Sequence
from typing import Any

from glueball.backends.cuda import runtime
from glueball.backends.cuda.capture import Replays
from glueball.backends.cuda.merging import with_tiles_merged
from glueball.backends.device import Device
from glueball.backends.interface import ProgramParts
from glueball.pyx.array import ndarray
from glueball.pyx.exchange import address_of
from glueball.pyx.program import PythonProgram
from glueball.pyx.state import current_state

_FEWEST_CAPTURED = 8  # operands; kernels with fewer start as quickly by themselves


class GpuProgram(PythonProgram):
    """Queues kernels as `Program` runs them, or launches a CUDA graph of them.

    In a graph or in training, the outcome of its checks is left to the next wait. Until then, a fault keeps such
    programs from writing into their inputs, and any other program waits before it does so.
    """

    def __init__(self, device: Device, parts: ProgramParts) -> None:
        merged = with_tiles_merged(parts.steps, parts.input_count)
        super().__init__(parts.outputs, [step.kernel for step in merged], parts.scratch_bytes)
        self.device, self._constants = device, parts.constants
        self._constant_addresses = [array._address for array in parts.constants]
        self._written: set[int] = set()  # inputs
        self._stages = []  # the kernels of each operator, with its label
        for _, group in itertools.groupby(merged, lambda step: id(step.label)):
            steps, launches = list(group), []
            for kernel, reads, writes, _ in steps:
                written = {base for base, _ in writes if base < parts.input_count}
                launches.append((kernel, [*reads, *writes], bool(written)))
                self._written |= written
            self._stages.append((steps[0].label, launches))
        self._is_graph = any(label.site is not None for label, _ in self._stages)
        is_long = sum(len(step.reads) + len(step.writes) for step in merged) >= _FEWEST_CAPTURED
        launches_many = any(step.kernel.launches_many for step in merged)
        self._result_bytes = sum(layout.nbytes for layout in parts.outputs)
        if self._is_graph:
            # Other plans of its graph have the same operators at the same lines.
            self._graph = hash((*(x.site for x, _ in self._stages), parts.input_count, len(parts.outputs)))
            runtime.gpu_of(device).memory.note_plan(self._result_bytes)
        self._replays = Replays() if launches_many or (self._is_graph and is_long) else None

    @property
    def can_be_captured(self) -> bool:
        launches = itertools.chain.from_iterable(launches for _, launches in self._stages)
        return all(kernel.can_be_captured and (kernel.can_be_skipped or not writes) for kernel, _, writes in launches)

    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        state, working = current_state(), runtime.WorkingOn(self.device)
        # One record cannot tell threads apart, so only the main one defers its checks.
        defers = (self._is_graph or state.training or state.recording) and runtime.is_main_thread()
        with working as gpu, gpu.lock:
            if self._written and not defers:
                gpu.raise_faults()
            if self._is_graph:
                gpu.memory.note_run(self._graph, self._result_bytes)
            before = gpu.is_queueing, gpu.faults, gpu.guard, gpu.site
            scratch = (gpu.memory.allocate if gpu.is_queueing else gpu.memory.arena)(self.scratch_bytes or 1)
            gpu.is_queueing, gpu.faults, gpu.guard, gpu.site = True, gpu.deferred if defers else gpu.immediate, 0, None
            try:
                self._start(gpu, inputs, outputs, scratch.ptr, getattr(state.inspector, "timeline", None))
            finally:
                gpu.is_queueing, gpu.faults, gpu.guard, gpu.site = before
                if gpu.immediate.outstanding:
                    gpu.immediate.raise_first()

    def _start(
        self, gpu: runtime.Gpu, inputs: Sequence[ndarray], outputs: Sequence[ndarray], scratch: int, timeline: Any
    ) -> None:
        addresses = [array._address for array in (*inputs, *outputs)]
        if self._written and not self._is_graph and current_state().recording:
            # A forward pass fills new arrays, as `eye` and `pad` do, and may keep them for later steps.
            written = (address_of(inputs[position]._storage) for position in self._written)
            if gpu.faults.newer_arrays.issuperset(written):
                return self.queue(addresses, scratch, timeline, is_guarded=False)
        if self._replays is None or timeline is not None:
            return self.queue(addresses, scratch, timeline)
        key = (scratch, gpu.faults, runtime.allows_tf32, *addresses)
        if self._replays.launch(gpu, key):
            return
        queue = functools.partial(self.queue, addresses, scratch)
        if not self._replays.is_worth_capturing(key):
            queue()
        elif self.can_be_captured:
            self._replays.capture(gpu, key, queue, [inputs[position] for position in self._written], outputs)
        else:
            self._replays = None
            queue()

    def queue(
        self, addresses: Sequence[int], scratch: int, timeline: list[Any] | None = None, is_guarded: bool = True
    ) -> None:
        """While working on its device. The addresses are those of the inputs and the outputs."""
        gpu, bases = runtime.current_gpu(), [*addresses, *self._constant_addresses, scratch]
        for label, launches in self._stages:
            start = 0 if timeline is None else _time_when_idle()
            gpu.site = label.site
            try:
                for kernel, operands, writes_input in launches:
                    if writes_input and not kernel.can_be_skipped:
                        gpu.raise_faults()
                    gpu.guard = gpu.faults.address if writes_input and is_guarded else 0
                    kernel(*[bases[base] + offset for base, offset in operands])
            except Exception as error:
                if label.site is not None:
                    label.site.explain(error)
                raise
            if timeline is not None:
                timeline.append((label, start, _time_when_idle()))
        gpu.guard = 0


def _time_when_idle() -> int:
    runtime.wait()
    return time.perf_counter_ns()
