"""cuBLASLt through nvmath, imported on first use. Unlike CuPy's cuBLAS, it can be captured, and adds a bias."""

import ctypes
import functools
import importlib
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy

from glueball.backends.cuda import runtime
from glueball.backends.dtypes import FLOAT32, DType, computing

# Of cudaDataType, cublasComputeType_t and cublasStatus_t.
DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_NOT_SUPPORTED = 15
_MOST_WORKSPACE = 32 << 20
_PLANS_KEPT = 4096


class Matrices(NamedTuple):
    """A stack as cuBLAS takes it. Unless it `is_transposed`, it is stored by rows."""

    is_transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """`c = a @ b + bias`. cuBLAS stores by columns, so it is asked for the transposes: `b.T @ a.T`."""

    dtype: DType
    result: DType
    stack: int
    rows: int
    columns: int
    depth: int
    a: Matrices
    b: Matrices
    c: Matrices
    bias: Matrices | None = None  # of one row each

    @property
    def compute_type(self) -> int:
        if self.dtype.name in ("float64", "complex128"):
            return _COMPUTE_64F
        return _COMPUTE_TF32 if runtime.allows_tf32 and self.dtype == FLOAT32 else _COMPUTE_32F

    def factors(self, adds: bool) -> Any:
        """Alpha, and beta, which says whether it adds to what `c` holds."""
        return numpy.array([1, adds], computing(self.result))


@functools.cache
def library() -> Any:
    """None where nvmath or cuBLASLt is not installed."""
    try:
        module = importlib.import_module("nvmath.bindings.cublasLt")
        module.get_version()
    except (ImportError, OSError, RuntimeError):
        return None
    return module


@functools.cache
def _handle(gpu: runtime.Gpu) -> int:
    handle: int = library().create()
    return handle


def _set(setter: Callable[..., None], descriptor: int, attribute: int, value: Any) -> None:
    setter(descriptor, attribute, ctypes.addressof(value), ctypes.sizeof(value))


class Plan:
    """Takes `a`, `b`, any bias, and `c`."""

    engine: Hashable = None
    workspace = 0

    def __init__(self, handle: int, gemm: Gemm) -> None:
        lt = self._lt = library()
        self._handle, self._has_bias, self._factors = handle, gemm.bias is not None, gemm.factors(adds=False)
        self._alpha = self._factors.ctypes.data
        self._beta = self._alpha + self._factors.itemsize
        operation = lt.matmul_desc_create(gemm.compute_type, DATA_TYPES[self._factors.dtype.name])
        self._operation = self._owned(operation, lt.matmul_desc_destroy)
        self._describe("TRANSA", ctypes.c_int32(gemm.b.is_transposed))
        self._describe("TRANSB", ctypes.c_int32(gemm.a.is_transposed))
        if gemm.bias is not None:
            self._describe("EPILOGUE", ctypes.c_uint32(lt.Epilogue.BIAS))
            self._describe("BIAS_BATCH_STRIDE", ctypes.c_int64(gemm.bias.stride))
        self._a = self._layout(gemm.dtype, gemm.stack, gemm.rows, gemm.depth, gemm.a)
        self._b = self._layout(gemm.dtype, gemm.stack, gemm.depth, gemm.columns, gemm.b)
        self._c = self._layout(gemm.result, gemm.stack, gemm.rows, gemm.columns, gemm.c)
        self._choice = numpy.zeros(1, lt.matmul_heuristic_result_dtype)
        self._algorithm = self._choice.ctypes.data  # its first field
        self._bias = 0

    def _owned(self, descriptor: int, destroy: Callable[[int], None]) -> int:
        weakref.finalize(self, destroy, descriptor).atexit = False
        return descriptor

    def _describe(self, name: str, value: Any) -> None:
        _set(self._lt.matmul_desc_set_attribute, self._operation, self._lt.MatmulDescAttribute[name], value)

    def _layout(self, dtype: DType, stack: int, rows: int, columns: int, matrices: Matrices) -> int:
        lt, stored = self._lt, (rows, columns) if matrices.is_transposed else (columns, rows)
        layout: int = lt.matrix_layout_create(DATA_TYPES[dtype.name], *stored, matrices.leading)
        self._owned(layout, lt.matrix_layout_destroy)
        if stack > 1:
            put, names = functools.partial(_set, lt.matrix_layout_set_attribute, layout), lt.MatrixLayoutAttribute
            put(names.BATCH_COUNT, ctypes.c_int32(stack))
            put(names.STRIDED_BATCH_OFFSET, ctypes.c_int64(matrices.stride))
        return layout

    def choose(self, alignments: tuple[int, ...]) -> bool:
        """By heuristics, since timing would choose differently from run to run."""
        lt, found = self._lt, ctypes.c_int()
        preference = self._owned(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        put, names = (
            functools.partial(_set, lt.matmul_preference_set_attribute, preference),
            lt.MatmulPreferenceAttribute,
        )
        put(names.MAX_WORKSPACE_BYTES, ctypes.c_uint64(_MOST_WORKSPACE))
        # The parts of a split sum are not rounded to 16 bits.
        put(names.REDUCTION_SCHEME_MASK, ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE))
        a, b, *bias, c = alignments
        for matrix, alignment in zip("ABCD", (b, a, c, c), strict=True):
            put(names[f"MIN_ALIGNMENT_{matrix}_BYTES"], ctypes.c_uint32(alignment))
        if bias:  # the heuristics look at how it is aligned
            self._describe("BIAS_POINTER", ctypes.c_uint64(bias[0]))
        layouts = (self._b, self._a, self._c, self._c)
        try:
            lt.matmul_algo_get_heuristic(
                self._handle, self._operation, *layouts, preference, 1, self._algorithm, ctypes.addressof(found)
            )
        except lt.cuBLASLtError as error:
            if error.status != _NOT_SUPPORTED:
                raise
        if found.value:
            self.workspace = int(self._choice["workspace_size"][0])
            self.engine = (self._setting("ID"), self._setting("REDUCTION_SCHEME"))
        return bool(found.value)

    def _setting(self, name: str) -> int:
        value, written, attribute = ctypes.c_int32(), ctypes.c_size_t(), self._lt.MatmulAlgoConfigAttribute[name]
        self._lt.matmul_algo_config_get_attribute(
            self._algorithm, attribute, ctypes.addressof(value), ctypes.sizeof(value), ctypes.addressof(written)
        )
        return value.value

    def __call__(self, *addresses: int) -> None:
        a, b, *_, c, workspace = addresses
        if self._has_bias and self._bias != addresses[2]:
            self._describe("BIAS_POINTER", ctypes.c_uint64(addresses[2]))
            self._bias = addresses[2]
        self._lt.matmul(
            *(self._handle, self._operation, self._alpha, b, self._b, a, self._a),
            *(self._beta, c, self._c, c, self._c),
            *(self._algorithm, workspace, self.workspace, runtime.stream().ptr),
        )


def plan(gemm: Gemm, alignments: tuple[int, ...]) -> Plan | None:
    """For the current GPU, and addresses that are multiples of the `alignments`. None if cuBLASLt has no way."""
    return library() and _plan(runtime.current_gpu(), gemm, alignments, gemm.compute_type)


@functools.lru_cache(_PLANS_KEPT)
def _plan(gpu: runtime.Gpu, gemm: Gemm, alignments: tuple[int, ...], compute_type: int) -> Plan | None:
    made = Plan(_handle(gpu), gemm)
    return made if made.choose(alignments) else None
