"""Taking complex numbers apart and putting them together."""

from glueball.backends.dtypes import finfo, real_dtype
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.conversion import IMAG
from glueball.nd.ops.math.trigonometry import arctan2, rad2deg
from glueball.nd.ops.primitives.elementwise import WHERE
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def real(val: ArrayLike) -> ndarray:
    """A copy of the real parts of a complex array; any other array itself."""
    val = as_array(val)
    return val.astype(real_dtype(val.dtype), copy=False)


@operation
def imag(val: ArrayLike) -> ndarray:
    """A copy of the imaginary parts, which are zeros unless the array is complex."""
    val = as_array(val)
    return IMAG(val) if val.dtype.kind == "c" else WHERE(False, val, False)


@operation
def angle(z: ArrayLike, deg: bool = False) -> ndarray:
    """The angle from the positive real axis, from -pi to pi, or in degrees if `deg`."""
    z = as_array(z)
    radians = arctan2(imag(z), real(z))
    return rad2deg(radians) if deg else radians


def real_if_close(a: ArrayLike, tol: float = 100) -> ndarray:
    """The real parts if all imaginary ones are below `tol`, and otherwise the array. Above 1, `tol` counts epsilons.

    The result's dtype depends on the values, so a hybridized block that passes a complex array runs imperatively.
    """
    a = as_array(a)
    if a.dtype.kind != "c":
        return a
    bound = tol * float(finfo(a.dtype).eps) if tol > 1 else tol
    return real(a) if (abs(imag(a)) < bound).all() else a
