"""Random arrays. Each element has a Philox stream of its own, so the numbers differ from the CPU's.

A `check` is the CPU's code for the same inputs. It runs only to word an error that a kernel has found.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.checks import on_host, run_checked
from glueball.backends.cuda.elementwise import columns_of
from glueball.backends.cuda.launch import BLOCK, Generated, Kernel, Launch, Number, bits_type, c_type
from glueball.backends.cuda.nn.softmax import Softmax
from glueball.backends.cuda.radix_sort import Sorter
from glueball.backends.dtypes import FLOAT64, INT64, UINT64, DType, is_float
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape, merged_axes
from glueball.pyx.dispatch import Call

Check: TypeAlias = Callable[..., object]

_DRAWS = "philox.cuh distributions.cuh draws.cuh"
_CHOICES = "philox.cuh distributions.cuh sorting.cuh masked.cuh radix_sort.cuh choices.cuh"
_COUNTS = {"binomial", "geometric", "negative_binomial", "poisson"}
_ALWAYS_SORTED = 1 << 16  # a Feistel network on fewer numbers would be measurably uneven


def _geometry(shape: Shape, operands: Sequence[Buffer]) -> list[Shape]:
    """The sizes, and the strides of two operands that broadcast to them."""
    strides = [x.broadcast(shape).strides for x in operands] or [(0,) * len(shape)]
    return columns_of(merged_axes(shape, *strides) if math.prod(shape) else [(0,)], 3)


def _signed(value: int) -> int:
    """The int64 with the same bits."""
    return (value + 2**63) % 2**64 - 2**63


def _fill(
    builder: Builder,
    out: Buffer,
    element: str,
    inputs: Sequence[Buffer],
    numbers: Sequence[Number] = (),
    check: Check | None = None,
) -> Buffer:
    """`element` is C++ that sees `random`, the parameters `a` and `b`, `n3` on for the numbers, `at` and `fault`."""
    *parameters, _ = inputs
    count, absent = len(parameters), 2 - len(parameters)
    stored = c_type(out.dtype) if is_float(out.dtype) else bits_type(out.dtype.itemsize)
    a, b = [*(c_type(x.dtype) for x in parameters), *["double"] * absent]
    pointers = [*(f"p{index}" for index in range(count)), *["nullptr"] * absent, f"p{count}", f"p{count + 1}"]
    fault = "" if check is None else f"Fault* fault = p{count + 2}; "
    body = (
        f"{fault}draws<{stored}, {a}, {b}>({', '.join(pointers)}, n0, n1, n2, "
        f"[=](Random& random, index_t at, {a} a, {b} b) {{ return {element}; }});"
    )
    kernel = Generated(_DRAWS.split(), body, out.size, [*_geometry(out.shape, parameters), *numbers])
    if check is None:
        builder.run(kernel, inputs, [out])
    else:
        run_checked(builder, kernel, inputs, [out], check)
    return out


def _integers(builder: Builder, shape: Shape, dtype: DType, first: int, end: int, key: Buffer) -> Buffer:
    numbers = [_signed(first), _signed(end - 1 - first)]
    return _fill(builder, builder.new(shape, dtype), "n3 + random.up_to(n4)", [key], numbers)


def _draws(builder: Builder, method: str, shape: Shape, dtype: DType, inputs: Sequence[Buffer], check: Check) -> Buffer:
    """By a method of `Random`. With parameters the result is float64 or int64, whatever the dtype."""
    *given, key = inputs
    if not given:
        return _fill(builder, builder.new(shape, dtype), f"random.{method}<{c_type(dtype)}>()", [key])
    dtypes = (INT64 if method == "binomial" else FLOAT64, FLOAT64)
    wide = [*(pointwise.dense(builder, x, dtype=wanted) for x, wanted in zip(given, dtypes, strict=False)), key]
    out = builder.new(shape, INT64 if method in _COUNTS else FLOAT64)
    if method == "negative_binomial":  # whose two parameters have a joint limit
        return _fill(builder, out, "checked_negative_binomial(random, a, b, fault, at)", wide, check=check)
    return _fill(builder, out, f"random.{method}({', '.join('ab'[: len(given)])})", wide)


def _require(builder: Builder, x: Buffer, limits: tuple[float, float, bool, bool], check: Check) -> Buffer:
    """The limits are the least and the most, whether NaN is allowed, and whether only whole numbers are."""
    x, (least, most, *flags) = pointwise.dense(builder, x), limits
    kernel = Launch(_DRAWS, f"require<{c_type(x.dtype)}>", x.size, x.size, float(least), float(most), *flags)
    run_checked(builder, kernel, [x], [], check)
    return x


def require(builder: Builder, call: Call, x: Buffer) -> Buffer:
    _, domain = call.attrs
    return _require(builder, x, (domain.least, domain.most, domain.allows_nan, domain.is_whole), on_host(call))


def _fitted(builder: Builder, call: Call, values: Buffer) -> Buffer:
    """In the dtype that was asked for, which must hold every count."""
    dtype = call.attrs.dtype
    if dtype.kind in "iu" and dtype.itemsize < values.dtype.itemsize:
        _require(builder, values, (0, numpy.iinfo(dtype).max, False, False), call.attrs.fitting)
    return pointwise.cast(builder, values, dtype)


def draw(builder: Builder, call: Call, *inputs: Buffer) -> Buffer:
    method, shape, dtype = call.attrs.method, call.attrs.shape, call.attrs.dtype
    if call.attrs.arguments:
        first, end = call.attrs.arguments
        return _integers(builder, shape, dtype, first, end, inputs[0])
    if method == "integers":
        wide = [pointwise.dense(builder, x, dtype=UINT64 if x.dtype == UINT64 else INT64) for x in inputs]
        limits = [numpy.iinfo(dtype).min, _signed(numpy.iinfo(dtype).max)]
        element = "integer_between(random, a, b, n3, n4, fault, at)"
        return _fill(builder, builder.new(shape, dtype), element, wide, limits, on_host(call))
    return _fitted(builder, call, _draws(builder, method, shape, dtype, inputs, on_host(call)))


def dirichlet(builder: Builder, call: Call, *inputs: Buffer) -> Buffer:
    shape, dtype = call.attrs.shape, call.attrs.dtype
    wide, shares = [pointwise.dense(builder, inputs[0], dtype=FLOAT64), inputs[1]], builder.new(shape, FLOAT64)
    if shares.size:
        logs = _fill(builder, builder.new(shape, FLOAT64), "random.log_gamma(a)", wide)
        builder.run(Softmax("softmax", FLOAT64, shares.size // shape[-1], shape[-1]), [logs], [shares])
    return pointwise.cast(builder, shares, dtype)


def multinomial(builder: Builder, call: Call, *inputs: Buffer) -> Buffer:
    shape, slack = call.attrs.shape, call.attrs.slack
    n, pvals, key = (
        pointwise.dense(builder, x, dtype=dtype) for x, dtype in zip(inputs, (INT64, FLOAT64, UINT64), strict=True)
    )
    out, rows = builder.new(shape, INT64), pvals.view(pvals.shape[:-1], pvals.strides[:-1])
    numbers: list[Number] = [*_geometry(shape[:-1], [n, rows]), shape[-1], slack]
    kernel = Launch(_CHOICES, "multinomial", math.prod(shape[:-1]) if out.size else 0, *numbers)
    run_checked(builder, kernel, [n, pvals, key], [out], on_host(call))
    return _fitted(builder, call, out)


class _EarliestArrivals(Kernel):
    def __init__(self, population: int, count: int) -> None:
        self._arrivals = Launch(_CHOICES, "arrivals", population, population)
        self._sorter = Sorter(population, -(2**63), 2**63 - 1)
        self._first = Launch(_CHOICES, "first_positions", count, count)
        self.workspace = self._sorter.workspace

    def __call__(self, *addresses: int) -> None:
        *chances, key, times, out, workspace = addresses
        self._arrivals(*(chances or [0]), key, times)
        self._first(self._sorter.sort(times, workspace), out)


def _without_replacement(builder: Builder, population: int, shape: Shape, inputs: Sequence[Buffer]) -> Buffer:
    out = builder.new(shape, INT64)
    if out.size:
        builder.run(_EarliestArrivals(population, out.size), inputs, [builder.new((population,), INT64), out])
    return out


def _even_choice(builder: Builder, population: int, shape: Shape, replace: bool, key: Buffer) -> Buffer:
    if replace:
        return _integers(builder, shape, INT64, 0, population, key)
    if population <= max(_ALWAYS_SORTED, 2 * math.prod(shape)):
        return _without_replacement(builder, population, shape, [key])
    count, half = math.prod(shape), ((population - 1).bit_length() + 1) // 2
    return builder.compute(Launch(_CHOICES, "scrambled_positions", count, count, population, half), [key], shape, INT64)


def choice(builder: Builder, call: Call, *inputs: Buffer) -> Buffer:
    population, shape, replace, slack = call.attrs
    if len(inputs) == 1:
        return _even_choice(builder, population, shape, replace, inputs[0])
    chances, key, count = pointwise.dense(builder, inputs[0], dtype=FLOAT64), inputs[1], math.prod(shape)
    sums = builder.new(chances.shape, FLOAT64)
    running = Launch(_CHOICES, "running_chances", BLOCK, chances.size, 0 if replace else count, slack)
    run_checked(builder, running, [chances], [sums], lambda chances: on_host(call)(chances, None))
    if not replace:
        return _without_replacement(builder, chances.size, shape, [chances, key])
    return builder.compute(Launch(_CHOICES, "weighted_picks", count, count, chances.size), [sums, key], shape, INT64)
