"""The CPU's side of the back-end interface."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy

from glueball.backends.appending import AppendingProgram, handovers_of
from glueball.backends.cpu.merged_updates import with_updates_merged
from glueball.backends.cpu.tiles import tiles_kernel
from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT32, DType, computing
from glueball.backends.interface import Backend, ControlFlowParts, IfParts, Kernel, LoopParts, Lowering, ProgramParts
from glueball.pyx import kernels
from glueball.pyx.array import ndarray
from glueball.pyx.program import ControlFlow, HostKernel, If, Loop, Program, RoundTrip

# Taking the GIL back can mean waiting for another thread, which a short program should not risk.
_ELEMENTS_WORTH_RELEASING_GIL = 1 << 16
_ENOUGH_TASKS = 64
_RESULTS_PER_TASK = 6144
_COLUMNS_PER_TASK = 1024
_CHUNK_ELEMENTS = 1 << 15


class CpuBackend(Backend):
    kernels = kernels
    is_host = True
    fused_operators = ("attention", "attention_in_blocks", "key_value_cache", "layer_norm", "quantized")

    @functools.cached_property
    def overrides(self) -> Mapping[str | Lowering, Lowering]:
        from glueball.backends.cpu.overrides import OVERRIDES  # not needed until an operator is compiled

        return OVERRIDES

    pointwise_kernel = staticmethod(tiles_kernel)
    panel_width = staticmethod(kernels.panel_width)

    def array_kernel(self, function: Callable[..., object], layouts: Sequence[ndarray]) -> Kernel:
        return HostKernel(numpy.errstate(all="ignore")(function), layouts)  # as quiet as the other kernels

    def control_flow_kernel(self, parts: ControlFlowParts, operand_count: int) -> Kernel:
        if isinstance(parts, IfParts):
            return If(parts, operand_count)
        return (Loop if isinstance(parts, LoopParts) else RoundTrip)(parts, operand_count)

    def program(self, device: Device, parts: ProgramParts) -> Program:
        steps = with_updates_merged(parts.steps) if parts.only_updates else parts.steps
        listed = [(step.kernel, [*step.reads, *step.writes], step.label) for step in steps]
        may_take_long = any(isinstance(step.kernel, ControlFlow) and step.kernel.may_take_long for step in steps)
        releases_gil = may_take_long or parts.elements >= _ELEMENTS_WORTH_RELEASING_GIL
        arguments = listed, parts.input_count, parts.outputs, parts.constants, parts.scratch_bytes, releases_gil
        handovers = handovers_of(steps, parts.input_count, len(parts.outputs))
        return AppendingProgram(handovers, *arguments) if handovers else Program(*arguments)

    def operand_dtype(self, dtype: DType) -> DType:
        return computing(dtype)

    def epilogue_parts(self, operator: str, dtype: DType) -> Collection[str]:
        return ("batch_norm", "residual", "bounds") if dtype == FLOAT32 else ()

    def most_attention_width(self, dtype: DType) -> int:
        return kernels.MOST_ATTENTION_WIDTH

    def contraction_chunks(self, results: int) -> int:
        return _ENOUGH_TASKS // -(-results // _RESULTS_PER_TASK)

    def reduction_chunks(self, outer: int, size: int, inner: int) -> int:
        tasks = outer * -(-inner // _COLUMNS_PER_TASK)
        chunks = min(size // 16, size * inner // _CHUNK_ELEMENTS, -(-_ENOUGH_TASKS // tasks))
        rows_that_fit = kernels.MOST_STREAMED // min(inner, _COLUMNS_PER_TASK)
        return max(chunks, -(-size // rows_that_fit))

    def concatenate(self, whole: ndarray, parts: Sequence[ndarray]) -> None:
        numpy.concatenate([part._host() for part in parts], out=whole._host())
