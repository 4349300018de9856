"""The buffers of a key-value cache, and the program that appends in place. backends/appending.pyx is the CPU's."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from glueball.backends.appending import NEGATIVE, TOO_FULL
from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cache_versions import Version, versions
from glueball.backends.cuda import runtime
from glueball.backends.cuda.launch import BLOCK, ByAlignment, Kernel, Launch, bits_type, pack_width
from glueball.backends.cuda.program import GpuProgram
from glueball.backends.device import Device
from glueball.backends.interface import ProgramParts
from glueball.backends.lowering import pointwise
from glueball.pyx.array import describe, ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.exchange import borrowed_storage, place
from glueball.pyx.program import PythonProgram

_ENOUGH_BLOCKS = 1024


class TokenCopy(ByAlignment):
    """Reads the source, lengths, an order of samples and new tokens. The source stands in for those that it lacks."""

    def __init__(self, target: Any, result: Buffer, reads: Sequence[Buffer], reorders: bool, added: int) -> None:
        source, lengths, _, new = reads
        (batch, heads, capacity, width), count, itemsize = result.shape, source.shape[2], result.dtype.itemsize
        parts = max(min(_ENOUGH_BLOCKS // max(batch * heads, 1), capacity * width // (4 * BLOCK)), 1)

        def error(sample: int, words: Any) -> Exception:
            used = int(words[0])
            return ValueError(NEGATIVE.format(used) if used < 0 else TOO_FULL.format(used + added, limit=count))

        def make(pack: int) -> Kernel:
            function, threads = f"copy_tokens<{bits_type(itemsize)}, {pack}>", batch * heads * parts * BLOCK
            numbers = (*result.shape[:3], width // pack), source.strides, new.strides, count, added, parts
            return Launch(
                "copy_tokens.cuh", function, threads, *numbers, lengths.ndim, reorders, block=BLOCK, error=error
            )

        super().__init__(make, pack_width(itemsize, width, *source.strides[:3], *new.strides[:3]))
        self.source_count, self.added = count, added
        # Tokens that are cut off would be overwritten by the next ones, while an earlier version still shows them.
        self.makes_version = not (target.clears or target.may_be_cut)
        self.keeps_layout = added > 0 and source.shape == result.shape and source.is_dense()


def _lower(
    builder: Builder, call: Call, x: Buffer, lengths: Buffer, order: Buffer | None, new: Buffer | None
) -> Buffer:
    result, added = builder.new(call.outputs[0].shape, x.dtype), 0 if new is None else new.shape[2]
    x, new = (each if each.strides[3] == 1 else pointwise.dense(builder, each) for each in (x, new or x))
    reads = [x, pointwise.dense(builder, lengths), x if order is None else pointwise.dense(builder, order), new]
    builder.run(TokenCopy(call.attrs, result, reads, order is not None, added), reads, [result])
    return result


def copy_tokens(builder: Builder, call: Call, x: Buffer, lengths: Buffer, order: Buffer | None = None) -> Buffer:
    return _lower(builder, call, x, lengths, order, None)


def append_tokens(builder: Builder, call: Call, x: Buffer, lengths: Buffer, new: Buffer) -> Buffer:
    return _lower(builder, call, x, lengths, None, new)


class _Handover(NamedTuple):
    kernel: TokenCopy
    source: int | None  # its position, if it is an input


class _Allocation(PythonProgram):
    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        """Its outputs only get their memory."""


class AppendingProgram(GpuProgram):
    """Called as a plan, it makes its own outputs, so that a buffer can lie in the memory of its source."""

    def __init__(self, device: Device, parts: ProgramParts, handovers: dict[int, _Handover]) -> None:
        super().__init__(device, parts)
        self._handovers, self._allocations = handovers, [_Allocation([layout]) for layout in parts.outputs]

    def __call__(self, inputs: Sequence[ndarray], devices: tuple[Any, ...]) -> tuple[ndarray, ...]:
        with runtime.gpu_of(self.device).lock:  # of several threads that continue one version, one succeeds
            outputs = tuple(self._output(position, inputs, device) for position, device in enumerate(devices))
            self.run(tuple(inputs), outputs)
        return outputs

    def _output(self, position: int, inputs: Sequence[ndarray], device: Device) -> ndarray:
        kernel, source = self._handovers.get(position, (None, None))
        if kernel is not None and source is not None and kernel.keeps_layout:
            x = inputs[source]
            if (version := versions.get(x._storage)) and version.is_newest:
                version.is_newest, result = False, describe(x.shape, x.dtype)
                memory = x._storage.owner or x._storage.holder
                place(result, borrowed_storage(x._address, x.nbytes, memory, device), x._address)
                return result
        return self._allocations[position]((), (device,))[0]

    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        super().run(inputs, outputs)
        for position, (kernel, source) in self._handovers.items():
            earlier = None if source is None else versions.get(inputs[source]._storage)
            versions[outputs[position]._storage] = Version(
                (earlier.most if earlier else kernel.source_count) + kernel.added
            )


def program(device: Device, parts: ProgramParts) -> GpuProgram:
    """A plain one, unless it has buffers of a cache among its outputs."""
    copies = [step for step in parts.steps if isinstance(step.kernel, TokenCopy) and step.kernel.makes_version]
    writers = Counter(base for step in parts.steps for base, _ in step.writes) if copies else Counter()
    handovers = {}
    for kernel, ((source, offset), *_), ((result, _),), _ in copies:
        # Another kernel's result may take the place of one that has died.
        if 0 <= result - parts.input_count < len(parts.outputs) and writers[result] == 1:
            is_input = source < parts.input_count and offset == 0
            handovers[result - parts.input_count] = _Handover(kernel, source if is_input else None)
    return AppendingProgram(device, parts, handovers) if handovers else GpuProgram(device, parts)
