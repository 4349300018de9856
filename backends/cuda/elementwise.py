"""Writes an elementwise program as one CUDA kernel, and copies that transpose."""

import math
from collections.abc import Mapping, Sequence

from glueball.backends.cuda.launch import Generated, Launch, Number, bits_type, c_type, index_type
from glueball.backends.dtypes import dtype_kind
from glueball.backends.instructions import Instruction, Register
from glueball.backends.shapes import Shape, dense_strides

# By the kind of the first operand, the functions that are not simply named after their loops.
_WHOLE = dict.fromkeys(("floor", "ceil", "rint", "trunc", "conjugate"), "Same")
_INTEGER = {**_WHOLE, "absolute": "IntegerAbsolute"}
_OTHER_NAMES = {
    "b": {**_WHOLE, "absolute": "Same", "invert": "Not"}
    | dict.fromkeys(("add", "maximum", "fmax"), "BitwiseOr")
    | dict.fromkeys(("multiply", "minimum", "fmin"), "BitwiseAnd"),
    "i": _INTEGER,
    "u": _INTEGER,
    "f": {"absolute": "FloatAbsolute", "complex": "FromParts", "conjugate": "Same"},
    "c": {"imag": "Imag"},
}
# These depend on the spacing of float16, so they get its values unwidened.
_TAKE_STORED = {"nextafter", "spacing"}
_SQUARE = 32


def _expression(instruction: Instruction, names: Mapping[Register, str]) -> str:
    loop, result, operands = instruction
    stored, kind = [names[x] for x in operands], dtype_kind(operands[0].dtype)
    if loop == "cast":
        return f"convert<{c_type(result.dtype)}>({stored[0]})"
    if loop == "where":
        return f"Where::apply(value_of({stored[0]}), {stored[1]}, {stored[2]})"
    name = loop.title().replace("_", "").replace("1P", "1p")
    function = _OTHER_NAMES[kind].get(loop, f"Complex{name}" if kind == "c" else name)
    values = stored if loop in _TAKE_STORED else [f"value_of({name})" for name in stored]
    return f"convert<{c_type(result.dtype)}>({function}::apply({', '.join(values)}))"


class Tiles(Generated):
    """`strides` are those of the inputs and then of the outputs. Each element is read before any is written."""

    def __init__(
        self, shape: Shape, strides: Mapping[Register, Shape], input_count: int, instructions: Sequence[Instruction]
    ) -> None:
        self.size, self._instructions = math.prod(shape), instructions
        self.operands, self._input_count = list(strides), input_count
        self._names = {
            x: f"r{number}"
            for number, x in enumerate([*self.operands[:input_count], *(step.result for step in instructions)])
        }
        plain = {dense_strides(shape): "i", (0,) * len(shape): "0"}
        layouts = list(dict.fromkeys(each for each in strides.values() if each not in plain))
        self._offsets = [plain.get(each) or f"o{layouts.index(each)}" for each in strides.values()]
        self.numbers: list[Number] = [self.size, shape, *layouts] if layouts else [self.size]
        is_complex = any(x.dtype.kind == "c" for x in self._names)
        self.headers = ["elementary.cuh", "complex.cuh"] if is_complex else ["elementary.cuh"]
        body = f"for (const index_t i : grid_stride(n0)) {{\n{self.element()}\n}}"
        super().__init__(self.headers, body, self.size, self.numbers)

    def element(self, returns_last: bool = False) -> str:
        """The statements for element `i`. The last output may be returned instead of stored."""
        lines = []
        if len(self.numbers) > 1:
            lines.append(f"const auto place = unravel<{index_type(self.size)}>(i, n1);")
            lines += [f"const index_t o{k} = dot(place, n{k + 2});" for k in range(len(self.numbers) - 2)]
        places = [
            (self._names[x], f"p{position}.to<{c_type(x.dtype)}>()[{offset}]")
            for position, (x, offset) in enumerate(zip(self.operands, self._offsets, strict=True))
        ]
        lines += [f"const auto {name} = {place};" for name, place in places[: self._input_count]]
        lines += [
            f"const auto {self._names[step.result]} = {_expression(step, self._names)};" for step in self._instructions
        ]
        lines += [f"{place} = {name};" for name, place in places[self._input_count :]]
        if returns_last:
            lines[-1] = f"return {places[-1][0]};"
        return "\n".join(lines)


def columns_of(axes: Sequence[Sequence[int]], count: int) -> list[Shape]:
    """From axes of a size and strides, the sizes and then each operand's strides. No axes are one of size 1."""
    return [tuple((*axis, *[0] * count)[column] for axis in axes or [(1,)]) for column in range(count)]


class Transposition(Launch):
    def __init__(self, itemsize: int, batch: Sequence[Shape], rows: Shape, columns: Shape) -> None:
        sizes, *strides = columns_of(batch, 3)
        squares = math.prod(sizes) * -(-rows[0] // _SQUARE) * -(-columns[0] // _SQUARE)
        numbers: list[Number] = [sizes, *strides, rows[0], rows[1], columns[0], columns[2]]
        super().__init__("transpose.cuh", f"transpose<{bits_type(itemsize)}>", squares * 256, *numbers, block=256)
