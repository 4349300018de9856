"""Small `npx` functions that Gluon code calls where NumPy's names differ or are missing."""

import functools
import operator

from numpy.typing import DTypeLike

from glueball.backends.dtypes import BOOL, as_dtype, floating, is_float, promote
from glueball.backends.shapes import Ints
from glueball.nd.core.asarray import ArrayLike, as_array, as_arrays
from glueball.nd.core.value_checks import checked
from glueball.nd.core.writes import into
from glueball.nd.ops.linalg.norms import vector_norm
from glueball.nd.ops.math.rounding import trunc
from glueball.nd.ops.primitives.elementwise import isfinite, require_real, sign, where
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def add_n(*args: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The sum of arrays of one shape."""
    if not args or any(isinstance(x, list | tuple) and any(isinstance(y, ndarray) for y in x) for x in args):
        raise TypeError("add_n: takes one or more arrays; for a list of them, write add_n(*arrays)")
    first, *rest = arrays = as_arrays(*args)
    if any(x.shape != first.shape for x in rest):
        raise ValueError(f"add_n: the arrays must have one shape, not {[x.shape for x in arrays]}")
    return into(out, functools.reduce(operator.add, rest, first) if rest else first.copy())


@operation
def cast(data: ArrayLike, dtype: DTypeLike, out: ndarray | None = None) -> ndarray:
    """A copy in this dtype."""
    return into(out, as_array(data).astype(as_dtype(dtype)))


@operation
def stop_gradient(data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """A copy through which no gradient flows."""
    return into(out, as_array(data).detach().copy())


@operation
def norm(
    data: ArrayLike,
    ord: int = 2,
    axis: Ints | None = None,
    out_dtype: DTypeLike | None = None,
    keepdims: bool = False,
    out: ndarray | None = None,
) -> ndarray:
    """The 1-norm or 2-norm of the elements along some axes, by default all. A lone number has the shape (1,)."""
    if ord not in (1, 2):
        raise ValueError(f"norm: ord must be 1 or 2, not {ord!r}; np.linalg.norm has more")
    x = require_real("norm", as_array(data))
    dtype = floating(x.dtype) if out_dtype is None else as_dtype(out_dtype)
    norms = vector_norm(x.astype(floating(promote([x.dtype, dtype])), copy=False), ord, axis, keepdims)
    return into(out, (norms if norms.ndim else norms.reshape(1)).astype(dtype, copy=False))


@operation
def constraint_check(x: ArrayLike, msg: str) -> ndarray:
    """True if all the bools in `x` are, and otherwise a ValueError that says `msg`."""
    x = as_array(x)
    if x.dtype != BOOL:
        raise TypeError(f"constraint_check: takes bools, such as a comparison gives, not {x.dtype}")
    holds = x.all()
    return checked(holds, ~holds, str(msg).replace("{", "{{").replace("}", "}}"))


def _straight_through(x: ndarray, values: ndarray) -> ndarray:
    """`values`, with the gradient of `x` where that is finite."""
    finite = where(isfinite(x), x, 0)
    return values - (finite.detach() - finite)


@operation
def round_ste(data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """The nearest whole numbers, with halves away from zero. The gradient passes through unchanged."""
    x = require_real("round_ste", as_array(data))
    if not is_float(x.dtype):
        return into(out, x.copy())
    plain = x.detach()
    whole = trunc(plain)
    return into(out, _straight_through(x, where(abs(plain - whole) >= 0.5, whole + sign(plain), whole)))


@operation
def sign_ste(data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """-1, 0 or 1 by each element's sign. The gradient passes through unchanged."""
    x = require_real("sign_ste", as_array(data))
    return into(out, _straight_through(x, sign(x.detach())) if is_float(x.dtype) else sign(x))
