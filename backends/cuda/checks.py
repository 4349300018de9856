"""Lowerings that can refuse their input. The CPU's code then words the error, so that both devices say the same."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import Checked, Kernel, Launch, bits_type
from glueball.backends.dtypes import BOOL, FLOAT64
from glueball.backends.lowering import masked_recurrence, pointwise
from glueball.backends.lowering.expressions import Expression, apply
from glueball.pyx import kernels
from glueball.pyx.dispatch import Call


def on_host(call: Call) -> Callable[..., object]:
    """What the CPU does for this call, as a function of NumPy's arrays."""
    return functools.partial(call.op.function, call.attrs)


def run_checked(
    builder: Builder, kernel: Kernel, reads: Sequence[Buffer], writes: Sequence[Buffer], check: Callable[..., object]
) -> None:
    """Runs a kernel whose last operand is a `Fault`.

    If it reports one, `check` gets NumPy's copies of the C-ordered `reads`, and has to raise.
    """
    specs = [(x.shape, x.dtype) for x in reads]

    def error(position: int, *addresses: int) -> Exception:
        check(*(transfers.read_all(address, *spec) for address, spec in zip(addresses, specs, strict=False)))
        return RuntimeError(f"the GPU refused the value at position {position}, which the CPU accepts")

    builder.run(Checked(kernel, error), reads, writes)


def refuse_flagged(builder: Builder, x: Buffer, is_bad: Buffer, error: Callable[[Any], Exception]) -> None:
    """`error` gets the first flagged element of `x`, as a NumPy array of one. Nothing waits for the outcome."""
    dtype = x.dtype
    kernel = Launch(
        "",
        f"refuse_flagged<{bits_type(dtype.itemsize)}>",
        is_bad.size,
        is_bad.size,
        error=lambda position, words: error(words.view(dtype)[:1]),
    )
    builder.run(kernel, [pointwise.dense(builder, x), pointwise.dense(builder, is_bad, dtype=BOOL)], [])


def checked(builder: Builder, call: Call, x: Buffer, is_bad: Buffer) -> Buffer:
    refuse_flagged(builder, x, is_bad, lambda value: call.attrs.about(value[0]))
    return pointwise.copy(builder, builder.new(x.shape, x.dtype), x)


def recurrence(builder: Builder, call: Call, x: Buffer, *others: Buffer) -> list[Buffer]:
    sweep, steps = call.attrs, x.shape[0]
    if sweep.has_lengths:
        lengths = pointwise.dense(builder, others[-1], dtype=FLOAT64)
        given = Expression.of(builder, lengths)
        is_bad = apply("less", given, 0) | (given > steps) | apply("not_equal", apply("floor", given), given)
        refuse_flagged(
            builder, lengths, is_bad.stored(), lambda length: kernels.length_error(sweep.name, length.item(), steps)
        )
    return masked_recurrence.forward(builder, call, x, *others)
