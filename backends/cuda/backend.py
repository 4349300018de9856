"""The GPU's side of the back-end interface."""

import functools
from collections.abc import Collection, Mapping

from glueball.backends.cuda import appending, elementwise, kernels, reduction, transfers
from glueball.backends.cuda.array_kernels import CupyKernel, NumpyKernel
from glueball.backends.cuda.control_flow import ControlFlow
from glueball.backends.cuda.launch import ALIGNMENT
from glueball.backends.cuda.nn.attention_kernels import MOST_TOKEN_BYTES
from glueball.backends.dtypes import FLOAT64, DType, is_float
from glueball.backends.interface import Backend, Lowering

_EPILOGUE_PARTS: dict[str, Collection[str]] = {"batch_norm": ("residual", "bounds")}  # by operator


class CudaBackend(Backend):
    kernels = kernels
    is_host = False
    alignment = ALIGNMENT
    fewest_handed_over = 1
    fused_operators = (
        "attention",
        "bad_tokens",
        "key_value_cache",
        "layer_norm",
        "pooling_offsets",
        "prologue",
        "quantized",
        "scatter_sums",
        "softmax_gradient",
    )

    @functools.cached_property
    def overrides(self) -> Mapping[str | Lowering, Lowering]:
        from glueball.backends.cuda.overrides import OVERRIDES  # which only a program with a GPU has to load

        return OVERRIDES

    pointwise_kernel = staticmethod(elementwise.Tiles)
    array_kernel = staticmethod(CupyKernel)
    host_kernel = staticmethod(NumpyKernel)
    control_flow_kernel = staticmethod(ControlFlow)
    program = staticmethod(appending.program)
    concatenate = staticmethod(transfers.join)

    def operand_dtype(self, dtype: DType) -> DType:
        return dtype  # 16-bit floats are read as they are, and added in float32

    def epilogue_parts(self, operator: str, dtype: DType) -> Collection[str]:
        return _EPILOGUE_PARTS.get(operator, ()) if is_float(dtype) else ()

    def most_attention_width(self, dtype: DType) -> int:
        return 0 if dtype == FLOAT64 else MOST_TOKEN_BYTES // dtype.itemsize

    def reduction_chunks(self, outer: int, size: int, inner: int) -> int:
        return 1

    def contraction_chunks(self, results: int) -> int:
        return reduction.ENOUGH_THREADS // results
