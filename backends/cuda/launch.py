"""CUDA source, compiled on first use and launched.

A kernel's source names dtypes and structure but no sizes, so one compilation serves every shape. CuPy's `RawKernel`
would flush subnormal numbers to zero, so the source goes to NVRTC by a lower route.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.faults import Explanation, calling_line, check_numbers
from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType

# Without implicit fused multiply-adds, a fused group has the bits of its operators run one by one.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--device-int128")
BLOCK, WARP = 256, 32
_MOST_BLOCKS = 1 << 20
ALIGNMENT = 256  # of new buffers
PACK_BYTES = 16  # the most that one instruction loads
_SHARED_BYTES_BY_DEFAULT = 48 << 10
_STATIC_SHARED_BYTES, _MOST_DYNAMIC_SHARED_BYTES = 1, 8  # CUfunction_attribute
MOST_SHARED_BYTES = 97  # cudaDevAttrMaxSharedMemoryPerBlockOptin
_MULTIPROCESSORS = 16  # cudaDevAttrMultiProcessorCount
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


def pack_width(itemsize: int, *sizes: int) -> int:
    """The most elements that one instruction can load, such that all these sizes and strides are whole packs."""
    return math.gcd(max(PACK_BYTES // itemsize, 1), *sizes)


def power_of_two(least: int, most: int) -> int:
    return min(1 << max(least - 1, 0).bit_length(), most)


def multiprocessors(device: Device) -> int:
    """For a kernel whose blocks should all run at once."""
    count: int = runtime.cupy().cuda.runtime.deviceGetAttribute(_MULTIPROCESSORS, device.device_id)
    return count


def laid_end_to_end(*sizes: int) -> list[int]:
    """Aligned offsets for parts of a workspace that have these sizes, and last the size of it all."""
    return [0, *itertools.accumulate(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)]


@functools.cache
def _header(name: str) -> str:
    from importlib import resources  # slow to import, and only a GPU needs it

    folder, path = ("glueball.pyx", f"cpu/{name}") if name.endswith(".hpp") else (__package__, f"source/{name}")
    return resources.files(folder).joinpath(path).read_text(encoding="utf-8")


def source_of(headers: Sequence[str], definitions: str) -> str:
    included = ["prelude.cuh", "half.hpp", "scalars.hpp", "packs.cuh", "checks.cuh", *headers]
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
    # Whether it only queues work on `runtime.stream()`, the same at every call, so that a CUDA graph can repeat it.
    # It is asked after the kernel has run once.
    can_be_captured = True
    # Whether all that it writes comes from `Generated` kernels, which can be told to do nothing after a bad label.
    can_be_skipped = False
    # Whether it makes so many launches that even a single operator gains by a CUDA graph.
    launches_many = False

    def __call__(self, *addresses: int) -> None:
        raise NotImplementedError


class Generated(Kernel):
    """Runs `body` on about `threads` threads, so the body has to loop by `grid_stride` or `block_stride`.

    It sees the operands as `p0`, `p1`, ... and the numbers as `n0`, `n1`, ...: an int or bool is an `index_t`, a float
    a double, and a sequence of ints `Indices<N>`. `block` is the number of threads in a block, where that matters, and
    `shared` the bytes behind `dynamic_shared`. With `resident` the compiler uses the registers that so many blocks on a
    multiprocessor leave it; left to itself, it may save some by waiting for each load before it starts the next.

    With an `error` it also sees a `Check` named `check`, to report bad input to. Nothing waits for that, so the kernel
    has to leave results that later ones can safely use.
    """

    can_be_skipped = True

    def __init__(
        self,
        headers: Sequence[str],
        body: str,
        threads: int,
        numbers: Sequence[Number],
        block: int | None = None,
        shared: int = 0,
        error: Explanation | None = None,
        resident: int = 0,
    ) -> None:
        self._headers, self._body, self._shared, self._error = tuple(headers), body, shared, error
        self._block = (block or min(BLOCK, -(-max(threads, 1) // 32) * 32),)
        self._resident = resident
        self._grid = (min(-(-threads // self._block[0]), _MOST_BLOCKS),)
        self._values: list[Any] = []
        self._parameters: list[str] = []
        self._lists: list[str] = []
        for position, number in enumerate(numbers):
            self._add_number(f"n{position}", number)
        self._functions: dict[runtime.Gpu, Any] = {}
        self._check_numbers: dict[Any, int] = {}  # by site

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
        parameters = [*(f"Pointer p{position}" for position in range(operands)), *self._parameters, "Pointer guard"]
        lines = ["if (has_fault(guard)) return;", *self._lists]
        if self._error is not None:
            parameters += ["Pointer record", "index_t check_number"]
            lines.append("const Check check{record, check_number};")
        # The compiler has to leave enough registers for all the threads of a large block.
        bounds = f"__launch_bounds__({self._block[0]}) " if self._block[0] > BLOCK else ""
        if self._resident:
            bounds = f"__launch_bounds__({max(self._block[0], BLOCK)}, {self._resident}) "
        start = f'extern "C" __global__ void {bounds}run({", ".join(parameters)}) {{'
        return "\n".join([start, *lines, self._statements(operands), "}"])

    def _statements(self, operands: int) -> str:
        return self._body

    def _compile(self, gpu: runtime.Gpu, operands: int) -> Any:
        function = _function(gpu.device.device_id, self._headers, self._definition(operands))
        if self._shared > _SHARED_BYTES_BY_DEFAULT:  # all sizes share the function, so it gets the GPU's limit
            cuda = runtime.cupy().cuda
            most = cuda.runtime.deviceGetAttribute(MOST_SHARED_BYTES, gpu.device.device_id)
            fixed = cuda.driver.funcGetAttribute(_STATIC_SHARED_BYTES, function.ptr)
            cuda.driver.funcSetAttribute(function.ptr, _MOST_DYNAMIC_SHARED_BYTES, most - fixed)
        self._functions[gpu] = function
        return function

    def _expected(self, gpu: runtime.Gpu, error: Explanation) -> tuple[int, int]:
        site = gpu.site or (calling_line() if gpu.faults.is_deferred else None)
        number = self._check_numbers.get(site) or self._check_numbers.setdefault(site, next(check_numbers))
        gpu.faults.expect({number: (error, site)})
        return gpu.faults.address, number

    def __call__(self, *addresses: int) -> None:
        if self._grid[0]:
            gpu = runtime.current_gpu()
            function = self._functions.get(gpu) or self._compile(gpu, len(addresses))
            check = () if self._error is None else self._expected(gpu, self._error)
            function(self._grid, self._block, (*addresses, *self._values, gpu.guard, *check), self._shared)


class Launch(Generated):
    """Calls a function such as 'softmax<float>' with the operands, the numbers and any `Check`. Address 0 is null.

    `headers` are names of files in `source/` or, if they end in .hpp, in `pyx/cpu/`, with spaces between them.
    """

    def __init__(
        self,
        headers: str,
        function: str,
        threads: int,
        *numbers: Number,
        block: int | None = None,
        shared: int = 0,
        error: Explanation | None = None,
        resident: int = 0,
    ) -> None:
        super().__init__(headers.split(), function, threads, numbers, block, shared, error, resident)
        self._last_arguments = [*(f"n{index}" for index in range(len(numbers))), *["check"] * (error is not None)]

    def _statements(self, operands: int) -> str:
        return f"{self._body}({', '.join([*(f'p{index}' for index in range(operands)), *self._last_arguments])});"


class ByAlignment(Kernel):
    """Runs `make(width)`, whose loads take so many elements at once, or `make(1)` if an operand is misaligned.

    Only views can be misaligned, so the second is seldom made. It may not need more workspace than the first.
    `packed` picks the operands that matter.
    """

    def __init__(self, make: Callable[[int], Kernel], width: int, packed: slice = slice(None)) -> None:
        self._make, self._wide, self._packed = make, make(width), packed
        self.workspace, self.can_be_skipped = self._wide.workspace, self._wide.can_be_skipped

    @functools.cached_property
    def _narrow(self) -> Kernel:
        return self._make(1)

    def __call__(self, *addresses: int) -> None:
        is_misaligned = functools.reduce(operator.or_, addresses[self._packed]) % PACK_BYTES
        (self._narrow if is_misaligned else self._wide)(*addresses)


class Checked(Kernel):
    """Runs a kernel whose last operand is a `Fault`, and waits for it, for errors that need more than a `Check` holds.

    If it reported a position, `error(position, *addresses)` gives the exception.
    """

    workspace, can_be_captured = INT64.itemsize, False

    def __init__(self, kernel: Callable[..., None], error: Callable[..., Exception]) -> None:
        self._kernel, self._error = kernel, error

    def __call__(self, *addresses: int) -> None:
        transfers.set_bytes(addresses[-1], 0xFF, self.workspace)
        self._kernel(*addresses)
        if (position := transfers.read(addresses[-1], INT64)) >= 0:
            raise self._error(position, *addresses[:-1])


class RaisedAtOnce(Kernel):
    """Waits for a kernel with a `Check`, where later kernels would not be safe with its results."""

    can_be_captured = False

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __call__(self, *addresses: int) -> None:
        self._kernel(*addresses)
        runtime.current_gpu().raise_faults()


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
        self.launches_many = len(steps) * math.prod(grid) > 8

    @property
    def can_be_captured(self) -> bool:  # type: ignore[override]
        return all(kernel.can_be_captured for kernel, _ in self._steps)

    def __call__(self, *addresses: int) -> None:
        for point in itertools.product(*map(range, self._grid)):
            distances = [sum(map(operator.mul, point, strides)) for strides in self._strides]
            for kernel, operands in self._steps:
                kernel(*[addresses[base] + distances[base] + offset for base, offset in operands])
