"""Elementwise work and copies, each as one kernel of instructions."""

from collections import Counter
from collections.abc import Sequence

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import DType, computing
from glueball.backends.instructions import Instruction, Register, find_loop
from glueball.backends.interface import Kernel, overridable
from glueball.backends.shapes import Shape, dense_strides, merged_axes

# A smaller operand stays in the cache, so reading it against its layout costs little.
_WORTH_TRANSPOSING = 1024


class PointwiseWriter:
    """Builds one kernel from elementwise steps over a common shape."""

    def __init__(self, builder: Builder, shape: Shape, order: Shape | None = None) -> None:
        self.builder, self.shape, self._order = builder, shape, order
        self._loads: dict[Buffer, Register] = {}
        self._instructions: list[Instruction] = []
        self._casts: dict[tuple[Register, DType], Register] = {}

    def load(self, buffer: Buffer) -> Register:
        if buffer not in self._loads:
            self._loads[buffer] = self._new_register(buffer.dtype)
        return self._loads[buffer]

    def number(self, value: float, dtype: DType) -> Register:
        return self.load(self.builder.constant(numpy.array(value, dtype)))

    def cast(self, register: Register, dtype: DType) -> Register:
        if register.dtype == dtype:
            return register
        if (register, dtype) not in self._casts:
            self._casts[register, dtype] = self._emit("cast", [register], dtype)
        return self._casts[register, dtype]

    def apply(self, loop: str, operands: Sequence[Register], dtype: DType) -> Register:
        if loop == "cast":
            return self.cast(operands[0], dtype)
        if find_loop(loop, tuple(operand.dtype for operand in operands), dtype) is not None:
            return self._emit(loop, operands, dtype)
        widened = [self.cast(operand, computing(operand.dtype)) for operand in operands]
        return self.cast(self._emit(loop, widened, computing(dtype)), dtype)

    def finish(self, results: Sequence[Register], into: Sequence[Buffer] | None = None) -> list[Buffer]:
        """Emit the kernel. Unless an order was given, new buffers take the layout that most operands have."""
        order = into[0].order if into else (self._order or self._common_order())
        outputs = list(into or [self.builder.new(self.shape, result.dtype, order) for result in results])
        if 0 in self.shape:
            return outputs
        inputs = [self._readable(buffer, order) for buffer in self._loads]
        slots = {register: slot for slot, register in enumerate(self._loads.values())}
        for slot, result in enumerate(results, len(inputs)):
            # A register has one slot, so an operand or a repeated result is copied.
            own = self._emit("cast", [result], result.dtype) if result in slots else result
            slots[own] = slot
        in_place = self._in_place_pairs([*inputs, *outputs], slots, len(inputs))

        operands = [buffer.broadcast(self.shape).transposed(order) for buffer in (*inputs, *outputs)]
        axes = merged_axes(operands[0].shape, *(operand.strides for operand in operands))
        shape, *strides = zip(*axes or [(1,) * (len(operands) + 1)], strict=True)
        by_register = dict(zip(slots, strides, strict=True))
        kernel = self.builder.backend.pointwise_kernel(shape, by_register, len(inputs), self._instructions)
        only_copies = len(inputs) == len(outputs) == 1 and list(self._loads.values()) == list(results)
        self.builder.run(kernel, inputs, outputs, in_place, is_idle_in_place=only_copies and bool(in_place))
        return outputs

    def _new_register(self, dtype: DType) -> Register:
        return Register(len(self._loads) + len(self._instructions), dtype)

    def _emit(self, loop: str, operands: Sequence[Register], dtype: DType) -> Register:
        result = self._new_register(dtype)
        self._instructions.append(Instruction(loop, result, tuple(operands)))
        return result

    def _common_order(self) -> Shape:
        whole = [buffer for buffer in self._loads if buffer.shape == self.shape and not buffer.is_broadcast]
        votes = Counter(buffer.order for buffer in whole)
        return votes.most_common(1)[0][0] if votes else tuple(range(len(self.shape)))

    def _readable(self, buffer: Buffer, order: Shape) -> Buffer:
        if buffer.shape == self.shape and _transposition(self.builder, buffer, dense_strides(self.shape, order)):
            return dense(self.builder, buffer, order)
        return buffer

    def _in_place_pairs(
        self, operands: Sequence[Buffer], slots: dict[Register, int], input_count: int
    ) -> list[tuple[Buffer, Buffer]]:
        """An output may replace an input of its own layout that no later instruction reads."""
        pairs: list[tuple[Buffer, Buffer]] = []
        read_later: set[Buffer] = set()
        for instruction in reversed(self._instructions):
            if instruction.result in slots:
                output = operands[slots[instruction.result]]
                alike = (x for x in operands[:input_count] if x.has_layout_of(output))
                pairs += [(x, output) for x in alike if x not in read_later]
            read_later.update(operands[slots[register]] for register in instruction.operands if register in slots)
        return pairs


def _transposition(builder: Builder, source: Buffer, target_strides: Shape) -> Kernel | None:
    """The blocked copy, where the two layouts run fastest along different axes."""
    if source.size < _WORTH_TRANSPOSING or source.is_broadcast:
        return None
    order = sorted(range(source.ndim), key=lambda axis: -abs(target_strides[axis]))
    ordered = source.transposed(order)
    *batch, rows = merged_axes(ordered.shape, ordered.strides, [target_strides[axis] for axis in order])
    columns = next((axis for axis in batch if axis[1] == 1), None)
    if columns is None or rows[2] != 1:
        return None
    batch.remove(columns)
    kernel: Kernel = builder.kernels.Transposition(source.dtype.itemsize, batch, rows, columns)
    return kernel


def copy(builder: Builder, target: Buffer, source: Buffer) -> Buffer:
    """Broadcast and cast `source` into `target`, and return `target`."""
    alike = source.dtype == target.dtype and source.shape == target.shape
    if alike and (kernel := _transposition(builder, source, target.strides)):
        builder.run(kernel, [source], [target])
    else:
        writer = PointwiseWriter(builder, target.shape)
        writer.finish([writer.cast(writer.load(source), target.dtype)], [target])
    return target


def fill(builder: Builder, target: Buffer, value: float) -> Buffer:
    return copy(builder, target, builder.constant(numpy.array(value, target.dtype)))


@overridable
def placed(builder: Builder, shape: Shape, places: Sequence[range], part: Buffer, rest: Buffer) -> Buffer | None:
    """`part` at these places along each axis and the scalar `rest` elsewhere, if the back end has one kernel for it."""
    return None


def dense(builder: Builder, buffer: Buffer, order: Sequence[int] | None = None, dtype: DType | None = None) -> Buffer:
    """The same values without gaps, with the axes in `order` (by default C order). Copies only if it must."""
    dtype = buffer.dtype if dtype is None else dtype
    if buffer.dtype == dtype and buffer.is_dense(order):
        return buffer.view(buffer.shape, dense_strides(buffer.shape, order))
    key = (buffer.geometry, dense_strides(buffer.shape, order), dtype)
    known = builder.conversions.setdefault(buffer.block, {})
    if key not in known:
        known[key] = copy(builder, builder.new(buffer.shape, dtype, order), buffer)
    return known[key]


def cast(builder: Builder, buffer: Buffer, dtype: DType) -> Buffer:
    return buffer if buffer.dtype == dtype else dense(builder, buffer, buffer.order, dtype)


def widen(builder: Builder, buffer: Buffer, order: Sequence[int] | None = None) -> Buffer:
    """Dense, and in the dtype that kernels work in."""
    return dense(builder, buffer, order, computing(buffer.dtype))


def claim(builder: Builder, buffer: Buffer, any_layout: bool = False) -> Buffer:
    """Make the values an output of the program: in memory of their own and, unless `any_layout`, in C order."""
    order = buffer.order if any_layout else None
    if not (buffer.fills_scratch() and buffer.is_dense(order)):
        buffer = copy(builder, builder.new(buffer.shape, buffer.dtype, order), buffer)
    buffer.block.is_scratch = False
    return buffer.view(buffer.shape, dense_strides(buffer.shape, order))


def write_back(builder: Builder, updates: Sequence[tuple[Buffer, Buffer]]) -> None:
    """End a program by storing each (input, value) pair's value in its input."""
    targets = {target.block for target, _ in updates}
    # A value that is one of the inputs has to move aside before any of them changes.
    values = [copy(builder, builder.new(x.shape, x.dtype), x) if x.block in targets else x for _, x in updates]
    pending = [(target, x) for (target, _), x in zip(updates, values, strict=True) if not builder.redirect(x, target)]
    for target, value in pending:
        copy(builder, target, value)
