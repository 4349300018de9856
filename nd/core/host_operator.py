"""Operators that leave to NumPy what it already does well."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, is_bfloat16, known_to_numpy
from glueball.backends.lowering import pointwise
from glueball.nd.core.operator import Kind, Operator
from glueball.pyx.dispatch import Call


class HostOperator(Operator):
    """An operator whose results `function(attrs, *inputs)` computes from C-ordered NumPy arrays.

    The function must neither change nor keep them. Its results are cast to the dtypes that `infer` gives.
    Other back ends need a lowering of their own, as in `backends/cuda/overrides.py`.
    """

    def __init__(self, name: str, function: Callable[..., Any], kind: Kind = Kind.OPAQUE, **options: Any) -> None:
        super().__init__(name, kind, lowering=self._lowering, **options)
        self.function, self.may_fail = function, True

    def _lowering(self, builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        if not builder.backend.is_host:
            raise NotImplementedError(f"{self.name} cannot run on {builder.device}; move its operands to the CPU")
        return with_arrays(self.function)(builder, call, *inputs)


def with_arrays(function: Callable[..., Any]) -> Callable[..., list[Buffer]]:
    """Runs `function(attrs, *inputs)` on C-ordered arrays: NumPy's, or on a GPU CuPy's. bfloat16 comes as float32."""

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        attrs, count = call.attrs, len(inputs)

        def fill(*operands: NDArray[Any]) -> None:
            results = function(attrs, *operands[:count])
            for out, result in zip(operands[count:], results if isinstance(results, tuple) else [results], strict=True):
                out[...] = result

        reads = [pointwise.dense(builder, x, dtype=known_to_numpy(x.dtype)) for x in inputs]
        # Our own cast rounds to bfloat16 once, which that of ml_dtypes 0.5 does not.
        outputs = [builder.new(x.shape, FLOAT64 if is_bfloat16(x.dtype) else x.dtype) for x in call.outputs]
        builder.run_function(fill, reads, outputs)
        return [pointwise.cast(builder, x, output.dtype) for x, output in zip(outputs, call.outputs, strict=True)]

    return lower
