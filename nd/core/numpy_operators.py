"""Leaves to NumPy what it already does well."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import Checked, Kernel
from glueball.backends.device import current_device
from glueball.backends.dtypes import as_dtype, is_inexact
from glueball.backends.lowering import pointwise
from glueball.nd.core.asarray import from_host
from glueball.nd.core.modes import is_recording, sized_by_values
from glueball.nd.core.operator import Gradient, Kind, Operator, Spec
from glueball.nd.core.tape import Flat, Opaque, is_differentiable
from glueball.pyx import nesting
from glueball.pyx.dispatch import Call, edge_of

Lowering: TypeAlias = Callable[..., Buffer | list[Buffer]]


def host_operator(
    name: str,
    function: Callable[..., Any],
    *,
    infer: Callable[..., Spec | list[Spec]],
    gradient: Gradient,
    gpu: Lowering,
    kind: Kind = Kind.OPAQUE,
    **options: Any,
) -> Operator:
    """An operator whose results `function(attrs, *inputs)` computes from C-ordered NumPy arrays.

    The function must neither change nor keep them. Its results are cast to the dtypes that `infer` gives.
    On a GPU, `gpu(builder, call, *buffers)` emits kernels instead; `with_arrays` makes one from a function for CuPy.
    """
    on_host = with_arrays(function)

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> Buffer | list[Buffer]:
        return (gpu if builder.on_gpu else on_host)(builder, call, *inputs)

    op = Operator(name, kind, infer=infer, lowering=lower, gradient=gradient, **options)
    op.may_fail = True
    return op


def with_arrays(function: Callable[..., Any]) -> Lowering:
    """Runs `function(attrs, *inputs)` on C-ordered arrays: NumPy's, or on a GPU CuPy's."""

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        attrs, count = call.attrs, len(inputs)

        def fill(*operands: NDArray[Any]) -> None:
            results = function(attrs, *operands[:count])
            for out, result in zip(operands[count:], results if isinstance(results, tuple) else [results], strict=True):
                out[...] = result

        outputs = [builder.new(output.shape, output.dtype) for output in call.outputs]
        run = builder.run_with_cupy if builder.on_gpu else builder.run_on_host
        run(fill, [pointwise.dense(builder, x) for x in inputs], outputs)
        return outputs

    return lower


def run_checked(
    builder: Builder, kernel: Kernel, reads: Sequence[Buffer], writes: Sequence[Buffer], check: Callable[..., object]
) -> None:
    """Runs a GPU kernel that ends with a `Fault`. If it reports one, `check` gets NumPy's copies of the C-ordered
    `reads` and has to raise, so that both devices word an error alike."""
    specs = [(x.shape, x.dtype) for x in reads]

    def error(position: int, *addresses: int) -> Exception:
        check(*(transfers.read_all(address, *spec) for address, spec in zip(addresses, specs, strict=False)))
        return RuntimeError(f"the GPU refused the value at position {position}, which the CPU accepts")

    builder.run(Checked(kernel, error), reads, writes)


def via_numpy(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function whose results' lengths depend on values; arrays go in and come out as Glueball's.

    Whole-number results have a gradient of zero, and asking for that of any other is an error. It is for the CPU
    only, so the caller needs another way for a GPU.
    """
    return sized_by_values(_call_numpy, name, function, args, kwargs)


def _call_numpy(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs, description = nesting.flatten((args, kwargs), lambda leaf: (None, None, leaf))
    assert not any(x._storage.on_gpu for x in inputs), f"{name} has no path for a GPU"
    host_args, host_kwargs = nesting.rebuild(description, [x._read() for x in inputs])
    with numpy.errstate(all="ignore"):
        returned = function(*host_args, **host_kwargs)
    device, sources = inputs[0].device if inputs else current_device(), [edge_of(x) for x in inputs]

    def converted(result: Any) -> Any:
        if nesting.is_nest(result):
            items = list(map(converted, result))
            return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
        values = numpy.asarray(result)
        array = from_host(values, as_dtype(values.dtype), device)
        if is_recording() and any(sources):
            reason = f"{name} has no gradient; use it on detached arrays or under autograd.pause()"
            varies = is_inexact(array.dtype) and any(map(is_differentiable, sources))
            node = Opaque(sources, reason) if varies else Flat(sources)
            node.differentiable_outputs, array._edge = varies, (node, 0)
        return array

    return converted(returned)
