"""CUDA source, compiled on first use and launched.

A kernel's source names dtypes and structure but no sizes, so one compilation serves every shape. CuPy's `RawKernel`
would flush subnormal numbers to zero, so the source goes to NVRTC by a lower route.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.backends.cuda import runtime, transfers
from glueball.backends.dtypes import INT64, DType

# Without implicit fused multiply-adds, a fused group has the bits of its operators run one by one.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--device-int128")
BLOCK, WARP = 256, 32
_MOST_BLOCKS = 1 << 20
_ALIGNMENT = 256
_C_TYPES = {
    "bool": "Bool",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}

Number: TypeAlias = int | float | Sequence[int]


def c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name) or f"std::{dtype.name}_t"


def bits_type(itemsize: int) -> str:
    """For kernels that only move elements."""
    return "Complex<double>" if itemsize == 16 else f"std::uint{8 * itemsize}_t"


def index_type(count: int) -> str:
    """For counting up to `count`. The narrow one divides several times faster."""
    return "unsigned" if count < 2**31 else "index_t"


def power_of_two(least: int, most: int) -> int:
    return min(1 << max(least - 1, 0).bit_length(), most)


def laid_end_to_end(*sizes: int) -> list[int]:
    """Aligned offsets for parts of a workspace that have these sizes, and last the size of it all."""
    return [0, *itertools.accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]


@functools.cache
def _header(name: str) -> str:
    from importlib import resources  # slow to import, and only a GPU needs it

    folder, path = ("glueball.pyx", f"cpu/{name}") if name.endswith(".hpp") else (__package__, f"source/{name}")
    return resources.files(folder).joinpath(path).read_text(encoding="utf-8")


def source_of(headers: Sequence[str], definitions: str) -> str:
    included = ["prelude.cuh", "half.hpp", "scalars.hpp", *headers]
    return "\n".join(["namespace glueball {", *map(_header, included), definitions, "}\n"])


@functools.cache
def _function(device_id: int, headers: tuple[str, ...], definition: str) -> Any:
    cuda = runtime.cupy().cuda
    binary, _ = cuda.compiler.compile_using_nvrtc(source_of(headers, definition), OPTIONS, cache_in_memory=True)
    module = cuda.Module()
    module.load(binary)
    return module.get_function("run")


class Kernel:
    """Is called with its operands' addresses, on their GPU. If it needs `workspace` bytes, their address comes last."""

    workspace = 0

    def __call__(self, *addresses: int) -> None:
        raise NotImplementedError


class Generated(Kernel):
    """Runs `body` on about `threads` threads, so the body has to loop by `grid_stride` or `block_stride`.

    It sees the operands as `p0`, `p1`, ... and the numbers as `n0`, `n1`, ...: an int or bool is an `index_t`, a float
    a double, and a sequence of ints `Indices<N>`. `block` is the number of threads in a block, where that matters.
    """

    def __init__(
        self, headers: Sequence[str], body: str, threads: int, numbers: Sequence[Number], block: int | None = None
    ) -> None:
        self._headers, self._body = tuple(headers), body
        self._block = (block or min(BLOCK, -(-max(threads, 1) // 32) * 32),)
        self._grid = (min(-(-threads // self._block[0]), _MOST_BLOCKS),)
        self._values: list[int | float] = []
        self._parameters: list[str] = []
        self._lists: list[str] = []
        for position, number in enumerate(numbers):
            self._add_number(f"n{position}", number)
        self._functions: dict[int, Any] = {}

    def _add_number(self, name: str, number: Number) -> None:
        if isinstance(number, Sequence):
            names = [f"{name}_{index}" for index in range(len(number))]
            self._lists.append(f"const Indices<{len(names)}> {name}{{{{{', '.join(names)}}}}};")
            for part, value in zip(names, number, strict=True):
                self._add_number(part, value)
        else:
            self._parameters.append(f"{'double' if isinstance(number, float) else 'index_t'} {name}")
            self._values.append(float(number) if isinstance(number, float) else operator.index(number))

    def _definition(self, operands: int) -> str:
        parameters = ", ".join([*(f"Pointer p{position}" for position in range(operands)), *self._parameters])
        return "\n".join(
            [f'extern "C" __global__ void run({parameters}) {{', *self._lists, self._statements(operands), "}"]
        )

    def _statements(self, operands: int) -> str:
        return self._body

    def __call__(self, *addresses: int) -> None:
        if self._grid[0]:
            device_id = runtime.cupy().cuda.runtime.getDevice()
            if device_id not in self._functions:
                self._functions[device_id] = _function(device_id, self._headers, self._definition(len(addresses)))
            self._functions[device_id](self._grid, self._block, (*addresses, *self._values))


class Launch(Generated):
    """Calls a function such as 'softmax<float>' with the operands and then the numbers. An operand at 0 is null.

    `headers` are names of files in `source/` or, if they end in .hpp, in `pyx/cpu/`, with spaces between them.
    """

    def __init__(self, headers: str, function: str, threads: int, *numbers: Number, block: int | None = None) -> None:
        super().__init__(headers.split(), function, threads, numbers, block)
        self._number_count = len(numbers)

    def _statements(self, operands: int) -> str:
        arguments = [*(f"p{index}" for index in range(operands)), *(f"n{index}" for index in range(self._number_count))]
        return f"{self._body}({', '.join(arguments)});"


class Checked(Kernel):
    """Runs a kernel whose last operand is a `Fault`, and waits for it.

    If it reported a position, `error(position, *addresses)` gives the exception.
    """

    workspace = INT64.itemsize

    def __init__(self, kernel: Callable[..., None], error: Callable[..., Exception]) -> None:
        self._kernel, self._error = kernel, error

    def __call__(self, *addresses: int) -> None:
        transfers.set_bytes(addresses[-1], 0xFF, self.workspace)
        self._kernel(*addresses)
        if (position := transfers.read(addresses[-1], INT64)) >= 0:
            raise self._error(position, *addresses[:-1])


class LoopKernel(Kernel):
    """Launches `steps` at each point of a `grid`, in order, as the CPU's kernel of this name does in one lane."""

    def __init__(
        self,
        steps: Sequence[tuple[Kernel, Sequence[tuple[int, int]]]],
        grid: Sequence[int],
        strides: Sequence[Sequence[int]],
        lanes: int,
        lane_bytes: int,
    ) -> None:
        self._steps, self._grid, self._strides = steps, grid, [*strides, [0] * len(grid)]

    def __call__(self, *addresses: int) -> None:
        for point in itertools.product(*map(range, self._grid)):
            distances = [sum(map(operator.mul, point, strides)) for strides in self._strides]
            for kernel, operands in self._steps:
                kernel(*[addresses[base] + distances[base] + offset for base, offset in operands])
