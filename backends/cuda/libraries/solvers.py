"""CuPy's decompositions as steps of a formula. Like NumPy's, they work in double whatever the input."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.linalg import LinAlgError

from glueball.backends.cuda import runtime
from glueball.backends.dtypes import FLOAT64, numpy_promotion
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import Expression, apply
from glueball.backends.shapes import Spec

# cuSOLVER's eigensolver for stacks is meant for matrices up to this size.
_LARGEST_STACKED = 32


def cupyx() -> Any:
    return importlib.import_module("cupyx")


def with_cupy(function: Callable[..., object], reads: Sequence[Expression], writes: Sequence[Expression] = ()) -> None:
    """`function` gets them all as CuPy's C-ordered arrays."""
    builder = reads[0].builder
    builder.run_function(function, [pointwise.dense(builder, x.stored()) for x in reads], [x.stored() for x in writes])


def run(
    function: Callable[..., Any],
    inputs: Sequence[Expression],
    specs: Sequence[Spec],
    failure: str | None,
    one_by_one: bool = False,
) -> list[Expression]:
    """Runs `function(cupy.linalg, *inputs)`. CuPy ignores failures unless asked, and then it waits for their flags."""
    stack = inputs[0].shape[:-2]

    def fill(*arrays: Any) -> None:
        for index in numpy.ndindex(stack) if one_by_one else [()]:
            parts = [array[index] for array in arrays]
            try:
                with cupyx().errstate(linalg="raise" if failure else "ignore"):
                    results = function(runtime.cupy().linalg, *parts[: len(inputs)])
            except LinAlgError:
                raise LinAlgError(failure) from None
            for out, result in zip(parts[len(inputs) :], results if len(specs) > 1 else [results], strict=True):
                out[...] = result

    outputs = [inputs[0].new(*spec) for spec in specs]
    if any(math.prod(spec.shape) for spec in specs):
        with_cupy(fill, inputs, outputs)
    return outputs


def lower_triangle(like: Expression, diagonal_only: bool = False) -> Expression:
    """A mask as large as one of the square matrices."""
    columns = Expression.of(like.builder, like.builder.constant(numpy.arange(like.shape[-1])))
    return apply("equal" if diagonal_only else "greater_equal", columns.expanded(-1), columns)


def solve(a: Expression, b: Expression | None, failure: str | None) -> Expression:
    """The inverse if there is no `b`; CuPy's own factors the transpose, and so finds other matrices singular."""
    a = a.in_double()
    b = lower_triangle(a, diagonal_only=True).astype(a.dtype) if b is None else b.in_double()
    stack = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.broadcast(stack + x.shape[-2:]) for x in (a, b))  # which CuPy does not do
    spec = Spec(b.shape, numpy_promotion(a.dtype, b.dtype))
    return run(lambda linalg, a, b: linalg.solve(a, b), [a, b], [spec], failure)[0]


def slogdet(a: Expression) -> list[Expression]:
    a = a.transposed().in_double()  # CuPy factors the transpose of what it gets
    specs = [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], FLOAT64)]
    return run(lambda linalg, a: linalg.slogdet(a), [a], specs, None)


def eigh(name: str, a: Expression, with_vectors: bool = True) -> list[Expression]:
    """Of the lower triangles, and all NaN where one is not finite."""
    a = apply("where", lower_triangle(a), a, a.adjoint()).in_double()
    is_broken = (~apply("isfinite", a)).reduced("max", (-2, -1)).expanded(-1)
    a = apply("where", is_broken.expanded(-1), 0, apply("where", lower_triangle(a, diagonal_only=True), a.real(), a))
    values, vectors = Spec(a.shape[:-1], FLOAT64), Spec(a.shape, a.dtype)
    results = run(
        lambda linalg, a: linalg.eigh(a) if with_vectors else linalg.eigvalsh(a),
        [a],
        [values, vectors] if with_vectors else [values],
        f"{name}: Eigenvalues did not converge",
        one_by_one=a.shape[-1] > _LARGEST_STACKED,
    )
    masks = [is_broken, is_broken.expanded(-1)]
    return [apply("where", mask, math.nan, x) for mask, x in zip(masks, results, strict=False)]


def svd(name: str, a: Expression, is_full: bool = False, only_if: Expression | None = None) -> list[Expression]:
    """Of finite matrices. If the flag `only_if` is false, it takes no time and gives zeros."""

    def decompose(linalg: Any, a: Any, is_wanted: Any = True) -> Any:
        return linalg.svd(a, is_full) if is_wanted else (0, 0, 0)

    a = a.in_double()
    *stack, rows, columns = a.shape
    count = min(rows, columns)
    specs = [
        Spec((*stack, rows, rows if is_full else count), a.dtype),
        Spec((*stack, count), FLOAT64),
        Spec((*stack, columns if is_full else count, columns), a.dtype),
    ]
    return run(decompose, [a] if only_if is None else [a, only_if], specs, f"{name}: SVD did not converge")
