"""Determinants, whose derivatives of every order exist at singular matrices too."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, finfo, promote, real_dtype
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator
from glueball.nd.ops.linalg.common import as_matrices, rounded, transposed
from glueball.nd.ops.linalg.solving import INVERSE
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


def _products_without(values: NDArray[Any], count: int) -> NDArray[Any]:
    """For each choice of `count` different positions, the product of the values elsewhere; 0 for other choices."""
    positions: Any = numpy.indices((values.shape[-1],) * count, sparse=True)

    def sum_elsewhere(terms: NDArray[Any]) -> Any:
        return terms.sum(-1).reshape(-1, *[1] * count) - sum(terms[:, chosen] for chosen in positions)

    is_zero = values == 0
    vanishes = sum_elsewhere(is_zero.astype(int)) > 0
    for first, second in itertools.combinations(positions, 2):
        vanishes |= first == second
    return numpy.where(vanishes, 0, numpy.exp(sum_elsewhere(numpy.log(numpy.where(is_zero, 1, values)))))


def _cofactors_by_svd(a: NDArray[Any], directions: Sequence[NDArray[Any]]) -> Any:
    """In the bases of its singular vectors the matrix is diagonal, and Leibniz's formula has few terms."""
    is_finite = numpy.isfinite(a).all((1, 2), keepdims=True)
    u, s, vh = numpy.linalg.svd(numpy.where(is_finite, a, 0))
    turned = [u.conj().mT @ direction @ vh.conj().mT for direction in directions]
    axes = range(len(directions) + 1)
    minors, total = _products_without(s, len(axes)), numpy.zeros_like(a)
    for order in itertools.permutations(axes):
        arguments: list[Any] = [minors, [..., *axes]]
        for row, direction in enumerate(turned, 1):
            arguments += [direction, [..., row, order[row]]]
        sign = (-1) ** sum(first > second for first, second in itertools.combinations(order, 2))
        if order[0] == 0:
            numpy.einsum("...ii->...i", total)[...] += sign * numpy.einsum(*arguments, [..., 0])
        else:
            total += sign * numpy.einsum(*arguments, [..., 0, order[0]])
    phase = (numpy.linalg.det(u) * numpy.linalg.det(vh))[:, None, None]
    return numpy.where(is_finite, phase * (u.conj() @ total @ vh.conj()), numpy.nan)


def _cofactors(attrs: None, a: NDArray[Any], *directions: NDArray[Any]) -> Any:
    stack, *turns = (x.reshape(-1, *a.shape[-2:]).astype(promote([a.dtype, FLOAT64])) for x in (a, *directions))
    if turns:
        return _cofactors_by_svd(stack, turns).reshape(a.shape)
    determinants, result = numpy.linalg.det(stack), numpy.full_like(stack, numpy.nan)
    regular = abs(determinants) >= finfo(FLOAT64).tiny
    result[regular] = determinants[regular, None, None] * numpy.linalg.inv(stack[regular]).mT
    if (rest := ~numpy.isfinite(result).all((1, 2))).any():
        result[rest] = _cofactors_by_svd(stack[rest], [])
    return result.reshape(a.shape)


def _cofactors_gradient(g: ndarray, a: ndarray, directions: list[ndarray], needs: Sequence[bool]) -> list[Any]:
    """A derivative is symmetric in its directions, so `g` is just one more."""
    others = [directions, *(directions[:i] + directions[i + 1 :] for i in range(len(directions)))]
    return [COFACTORS(a, g, *rest) if need else None for rest, need in zip(others, needs, strict=True)]


# The gradient of the determinant, differentiated along each of the directions.
COFACTORS: Operator = HostOperator(
    "cofactors",
    _cofactors,
    inputs="a *directions",
    infer=lambda attrs, a, *directions: Spec(a.shape, a.dtype),
    gradient=_cofactors_gradient,
)
DET = HostOperator(
    "det",
    lambda attrs, a: numpy.linalg.det(a),
    inputs="a",
    infer=lambda attrs, a: Spec(a.shape[:-2], a.dtype),
    gradient=(lambda g, a: g[..., None, None] * COFACTORS(a),),
)


def _slogdet_gradient(g: list[ndarray | None], a: ndarray, sign: ndarray) -> list[ndarray | None]:
    of_sign, factor = g
    if of_sign is not None and a.dtype.kind == "c":
        turning = (of_sign * sign - conjugated(of_sign * sign)) / 2
        factor = turning if factor is None else factor + turning
    if factor is None:
        return [None]
    return [factor[..., None, None] * transposed(INVERSE(a, attrs="the gradient of slogdet"))]


SLOGDET = HostOperator(
    "slogdet",
    lambda attrs, a: numpy.linalg.slogdet(a),
    inputs="a",
    outputs="sign logabsdet",
    differentiable=2,
    infer=lambda attrs, a: [Spec(a.shape[:-2], a.dtype), Spec(a.shape[:-2], real_dtype(a.dtype))],
    gradient=_slogdet_gradient,
)


@operation
def det(a: ArrayLike) -> ndarray:
    """The determinant of each matrix."""
    a, dtype = as_matrices("det", a, square=True)
    return rounded(DET(a), dtype)


@operation
def slogdet(a: ArrayLike) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which does not overflow."""
    a, dtype = as_matrices("slogdet", a, square=True)
    return SlogdetResult(*(rounded(x, dtype) for x in SLOGDET.all_outputs(a)))
