"""What the decompositions and their gradient rules share."""

from collections.abc import Callable
from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from glueball.backends.dtypes import BOOL, DType, complex_dtype, floating, real_dtype
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.conversion import conjugated
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant, Kind, Operator
from glueball.nd.ops.creation.matrices import diagonal, tril
from glueball.nd.ops.math.complex_numbers import real
from glueball.nd.ops.primitives.arguments import for_arithmetic
from glueball.nd.ops.primitives.elementwise import where
from glueball.nd.ops.primitives.filling import identity
from glueball.pyx.array import ndarray


def require_matrices(name: str, a: ndarray, square: bool = False) -> None:
    if a.ndim < 2 or (square and a.shape[-2] != a.shape[-1]):
        kind = "square matrix" if square else "matrix"
        raise LinAlgError(f"{name}: needs a {kind} or a stack of them, but the shape is {a.shape}")


def as_matrices(name: str, a: ArrayLike, square: bool = False) -> tuple[ndarray, DType]:
    """The matrices in a dtype that LAPACK has, and the dtype whose precision the results should have."""
    a = as_array(a)
    require_matrices(name, a, square)
    return for_arithmetic(a), floating(a.dtype)


def rounded(result: ndarray, dtype: DType) -> ndarray:
    """The result, real or complex as it is, in the precision of `dtype`."""
    return result.astype(complex_dtype(dtype) if result.dtype.kind == "c" else real_dtype(dtype), copy=False)


def lapack_operator(name: str, function: Callable[..., Any], **options: Any) -> Operator:
    """A host operator whose errors start with its name."""

    def compute(attrs: Any, *inputs: NDArray[Any]) -> Any:
        try:
            return function(attrs, *inputs)
        except LinAlgError as error:
            raise LinAlgError(f"{name}: {error}") from None

    return HostOperator(name, compute, **options)


def transposed(a: ndarray) -> ndarray:
    return a.swapaxes(-1, -2)


def adjoint(a: ndarray) -> ndarray:
    return transposed(conjugated(a))


def diagonal_of(a: ndarray) -> ndarray:
    return diagonal(a, 0, -2, -1)


def diagonal_mask(a: ndarray) -> ndarray:
    """The mask of the diagonal of a square matrix as wide as `a`."""
    return identity(a.shape[-1], BOOL, a.device)


def as_row(vectors: ndarray) -> ndarray:
    return vectors[..., None, :]


def as_column(vectors: ndarray) -> ndarray:
    return vectors[..., None]


def hermitian_from_lower(a: ndarray) -> ndarray:
    below = tril(a, -1)
    return where(diagonal_mask(a), real(a), below + adjoint(below))


def hermitian_part(a: ndarray) -> ndarray:
    """A function of Hermitian matrices has a Hermitian gradient, whichever triangle it reads, so steps keep them so."""
    return (a + adjoint(a)) / 2


_AS_HERMITIAN = Operator(
    "as_hermitian",
    Kind.OPAQUE,
    infer=lambda attrs, x: Spec(x.shape, x.dtype),
    lowering=lambda builder, call, x: x,
    gradient=(lambda g: hermitian_part(g),),
)


def read_as_hermitian(a: ndarray) -> ndarray:
    """`hermitian_from_lower`, with a Hermitian gradient."""
    return hermitian_from_lower(_AS_HERMITIAN(a))


def _unless(reason: str, gradient: NDArray[Any], is_undefined: NDArray[Any]) -> NDArray[Any]:
    if is_undefined.any():
        raise NotImplementedError(reason)
    return gradient


# Passes a gradient on, or raises the message in `attrs`. Whether a gradient exists can depend on its values.
DEFINED_UNLESS = HostOperator(
    "defined_unless",
    _unless,
    inputs="gradient is_undefined",
    infer=lambda reason, gradient, is_undefined: Spec(gradient.shape, gradient.dtype),
    gradient=(lambda g: g, Constant.ZERO),
    checks_values=True,
)


def leading_columns(name: str, gradient: ndarray, count: int, remedy: str) -> ndarray:
    """The gradient of the vectors that a matrix determines. Any basis of the remaining space could follow them."""
    if gradient.shape[-1] == count:
        return gradient
    reason = f"{name}: the vectors after the first {count} are not unique and have no gradient; use {remedy}"
    return DEFINED_UNLESS(gradient[..., :count], gradient[..., count:] != 0, attrs=reason)
