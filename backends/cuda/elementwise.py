"""Writes an elementwise program as one CUDA kernel, and copies that transpose."""

import math
from collections.abc import Callable, Mapping, Sequence

from glueball.backends.cuda.launch import PACK_BYTES, Generated, Launch, Number, bits_type, c_type, index_type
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
PACK, FEWEST_PACKED = 8, 1 << 16  # elements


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


def widest_pack(size: int) -> int:
    """How many neighbouring elements a thread takes at most. A small array has too few to keep the GPU busy."""
    return PACK if size >= FEWEST_PACKED else 1


class Tiles(Generated):
    """`strides` are those of the inputs and then of the outputs. Each element is read before any is written.

    The generated statements see the number of elements as `n0`, and the first of those that they are for as `i`.
    """

    def __init__(
        self, shape: Shape, strides: Mapping[Register, Shape], input_count: int, instructions: Sequence[Instruction]
    ) -> None:
        self.size, self._shape, self._instructions = math.prod(shape), shape, instructions
        self.operands, self._input_count, self.strides = list(strides), input_count, list(strides.values())
        self._names = {
            x: f"r{number}"
            for number, x in enumerate([*self.operands[:input_count], *(step.result for step in instructions)])
        }
        plain = {dense_strides(shape): "i", (0,) * len(shape): "0"}
        self._layouts = list(dict.fromkeys(each for each in self.strides if each not in plain))
        self._offsets = [plain.get(each) or f"o{self._layouts.index(each)}" for each in self.strides]
        self.numbers: list[Number] = [self.size, shape, *self._layouts] if self._layouts else [self.size]
        self._is_complex = any(x.dtype.kind == "c" for x in self._names)
        self.headers = ["elementary.cuh", "complex.cuh"] if self._is_complex else ["elementary.cuh"]
        self.width = self.fitting(widest_pack(self.size))
        body = self.loop(f"grid_stride(ceil_div(n0, {self.width}))", self.width)
        super().__init__(self.headers, body, -(-self.size // self.width), self.numbers)

    def fitting(self, width: int) -> int:
        """No pack may have more than 16 bytes of its narrowest operand, or reach from one row into the next."""
        itemsizes = [x.dtype.itemsize for x, offset in zip(self.operands, self._offsets, strict=True) if offset != "0"]
        width = min(width, max(PACK_BYTES // min(itemsizes, default=1), 1))
        return width if self.can_pack(width) else self.fitting(width // 2)

    def can_pack(self, width: int) -> bool:
        """Complex arithmetic is too long to be written out for several lanes."""
        return width == 1 or (not self._is_complex and (len(self._shape) == 1 or self._shape[-1] % width == 0))

    def loop(self, packs: str, width: int) -> str:
        return f"for (const index_t pack : {packs}) {{\nconst index_t i = pack * {width};\n{self.statements(width)}\n}}"

    def statements(self, width: int, returns_last: bool = False) -> str:
        """For `width` elements. The last output may be returned instead of stored, as a `Pack`."""
        lines = []
        if self._layouts:
            lines.append(f"const auto place = unravel<{index_type(self.size)}>(i, n1);")
            lines += [f"const index_t o{k} = dot(place, n{k + 2});" for k in range(len(self._layouts))]
        inputs, outputs = range(self._input_count), range(self._input_count, len(self.operands))
        stored = outputs[:-1] if returns_last else outputs
        work = [f"const auto {self._names[x.result]} = {_expression(x, self._names)};" for x in self._instructions]
        if width == 1:
            lines += [f"const auto {self._name(at)} = *({self._address(at)});" for at in inputs]
            lines += [*work, *(f"*({self._address(at)}) = {self._name(at)};" for at in stored)]
            result = f"Pack<{self._type(outputs[-1])}, 1>{{{{{self._name(outputs[-1])}}}}}"
        else:
            lines += self._in_packs(width, inputs, stored, work)
            result = f"v{outputs[-1]}"
        return "\n".join([*lines, f"return {result};"] if returns_last else lines)

    def _in_packs(self, width: int, inputs: range, stored: range, work: Sequence[str]) -> list[str]:
        shared = [at for at in inputs if self.strides[at][-1] == 0]  # by all lanes
        loaded, outputs = [at for at in inputs if at not in shared], range(len(inputs), len(self.operands))
        whole = [at for at in (*loaded, *stored) if self._lies_in_packs(at, width)]
        addresses = " | ".join([*(f"p{at}.address" for at in whole), "0"])
        apart = {at: f"{self._last_stride(at)}, n0 - i" for at in (*loaded, *stored)}

        def either_way(operands: Sequence[int], at_once: Callable[[int], str], singly: Callable[[int], str]) -> str:
            quick = [at_once(at) if at in whole else singly(at) for at in operands]
            return "\n".join(["if (is_whole) {", *quick, "} else {", *map(singly, operands), "}"])

        return [
            f"const bool is_whole = ({addresses}) % {PACK_BYTES} == 0 && n0 - i >= {width};",
            *(f"const auto {self._name(at)} = *({self._address(at)});" for at in shared),
            *(f"Pack<{self._type(at)}, {width}> v{at};" for at in (*loaded, *outputs)),
            either_way(
                loaded,
                lambda at: f"v{at} = load<{width}>({self._address(at)});",
                lambda at: f"v{at} = load_apart<{width}>({self._address(at)}, {apart[at]});",
            ),
            f"UNROLLED for (int lane = 0; lane < {width}; ++lane) {{",
            *(f"const auto {self._name(at)} = v{at}[lane];" for at in loaded),
            *work,
            *(f"v{at}[lane] = {self._name(at)};" for at in outputs),
            "}",
            either_way(
                stored,
                lambda at: f"store_global({self._address(at)}, v{at});",
                lambda at: f"store_apart({self._address(at)}, v{at}, {apart[at]});",
            ),
        ]

    def _lies_in_packs(self, at: int, width: int) -> bool:
        *others, last = self.strides[at]
        return last == 1 and math.gcd(width, *others) == width

    def _last_stride(self, at: int) -> str:
        strides = self.strides[at]
        return f"n{self._layouts.index(strides) + 2}[{len(strides) - 1}]" if strides in self._layouts else "1"

    def _name(self, at: int) -> str:
        return self._names[self.operands[at]]

    def _type(self, at: int) -> str:
        return c_type(self.operands[at].dtype)

    def _address(self, at: int) -> str:
        return f"p{at}.to<{self._type(at)}>() + {self._offsets[at]}"


def columns_of(axes: Sequence[Sequence[int]], count: int) -> list[Shape]:
    """From axes of a size and strides, the sizes and then each operand's strides. No axes are one of size 1."""
    return [tuple((*axis, *[0] * count)[column] for axis in axes or [(1,)]) for column in range(count)]


class Transposition(Launch):
    def __init__(self, itemsize: int, batch: Sequence[Shape], rows: Shape, columns: Shape) -> None:
        sizes, *strides = columns_of(batch, 3)
        squares = math.prod(sizes) * -(-rows[0] // _SQUARE) * -(-columns[0] // _SQUARE)
        numbers: list[Number] = [sizes, *strides, rows[0], rows[1], columns[0], columns[2]]
        super().__init__("transpose.cuh", f"transpose<{bits_type(itemsize)}>", squares * 256, *numbers, block=256)
