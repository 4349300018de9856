"""Checks on arrays' values that a graph repeats on every call."""

from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import DType, is_inexact
from glueball.backends.shapes import Spec
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant
from glueball.nd.core.whole_numbers import holds_all
from glueball.pyx.array import ndarray


class _Complaint(NamedTuple):
    error: type[Exception]
    message: str
    limit: int | None

    def about(self, value: object) -> Exception:
        return self.error(self.message.format(value, limit=self.limit))


def _pass_on(complaint: _Complaint, x: NDArray[Any], is_bad: NDArray[Any]) -> NDArray[Any]:
    if is_bad.any():
        raise complaint.about(x.flat[numpy.argmax(is_bad)])
    return x


_CHECKED = HostOperator(
    "checked",
    _pass_on,
    inputs="x is_bad",
    infer=lambda complaint, x, is_bad: Spec(x.shape, x.dtype),
    gradient=(lambda g: g, Constant.ZERO),
)


def checked(
    x: ndarray, is_bad: ndarray, message: str, error: type[Exception] = ValueError, limit: int | None = None
) -> ndarray:
    """A copy of `x`, unless `is_bad`, of the same shape, is true anywhere. `{}` in the message shows that element.

    Carry on with the copy, so that in a graph the check comes before what relies on it. A size goes into the message as
    `{limit}`, since formatting it here would tie a trace to its value.
    """
    return _CHECKED(x, is_bad, attrs=_Complaint(error, message, limit))


def not_held(name: str, dtype: DType) -> str:
    return f"{name}: {dtype} cannot hold {{}}; give the operands one dtype first, as with astype(dtype='float64')"


def exact_in(name: str, x: ndarray, dtype: DType) -> ndarray:
    """`x`, which is about to become `dtype`, unless it has integers that such a float would round."""
    if x.dtype.kind not in "iu" or not is_inexact(dtype) or holds_all(dtype, x.dtype):
        return x
    rounded = x.astype(dtype)
    # Going back finds what a comparison in float64 would not, and that comparison finds what cannot go back.
    return checked(x, (rounded.astype(x.dtype) != x) | (rounded != x), not_held(name, dtype))
