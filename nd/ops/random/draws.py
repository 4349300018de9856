"""What all distributions share: their keywords, checks on their parameters, and the operators that draw."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import FLOAT32, FLOAT64, INT64, DType, as_dtype, computing, dtype_kind, finfo
from glueball.backends.shapes import Ints, Shape, Spec, as_ints, broadcast_shapes, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, asarray, holds_arrays
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant, Kind, Operator
from glueball.nd.core.seed import generator_for, next_key
from glueball.nd.core.writes import into
from glueball.nd.ops.primitives.arguments import Function, device_among
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation

_TAKE_DTYPE = {"integers", "random", "standard_exponential", "standard_normal"}


class Draw(NamedTuple):
    method: str  # of numpy.random.Generator
    shape: Shape
    dtype: DType
    arguments: tuple[int, ...] = ()
    slack: float = 0  # how far from 1 the sum of a multinomial's chances may be

    def fitting(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.dtype.kind in "iu" and (largest := values.max(initial=0)) > numpy.iinfo(self.dtype).max:
            raise OverflowError(f"{self.method}: drew {largest}, which does not fit {self.dtype}; use a wider dtype")
        return values


def _draw(draw: Draw, *inputs: NDArray[Any]) -> Any:
    *parameters, key = inputs
    method = getattr(generator_for(key), draw.method)
    try:
        if draw.method in _TAKE_DTYPE:
            return method(*parameters, *draw.arguments, size=draw.shape, dtype=draw.dtype)
        dtypes = (INT64 if draw.method == "binomial" else FLOAT64, FLOAT64)
        return draw.fitting(method(*map(numpy.asarray, parameters, dtypes), size=draw.shape))
    except ValueError as error:
        raise ValueError(f"{'randint' if draw.method == 'integers' else draw.method}: {error}") from None


def drawing(name: str, function: Callable[..., Any], gradient: Constant | None) -> Operator:
    """An operator whose attributes have the `shape` and `dtype` of its result, and whose last input is a key."""
    return HostOperator(
        name, function, Kind.RANDOM, infer=lambda draw, *inputs: Spec(draw.shape, draw.dtype), gradient=gradient
    )


# Standard draws and counts, which stay as they are when a parameter moves a little.
DRAW = drawing("draw", _draw, Constant.ZERO)
REJECTION_DRAW = drawing("random.beta/chisquare/f/gamma/standard_t", _draw, None)


class Domain(NamedTuple):
    demand: str
    least: float
    most: float
    allows_nan: bool = False
    is_whole: bool = False

    def excludes(self, x: NDArray[Any]) -> Any:
        wrong = (x < numpy.float64(self.least)) | (x > numpy.float64(self.most))
        if not self.allows_nan:
            wrong |= x != x
        return wrong | (x != numpy.floor(x)) if self.is_whole else wrong


# As in NumPy, NaN passes the first two and gives NaN.
POSITIVE = Domain("must be positive", math.ulp(0), math.inf, allows_nan=True)
NOT_NEGATIVE = Domain("cannot be negative", 0, math.inf, allows_nan=True)
PROBABILITY = Domain("must lie from 0 to 1", 0, 1)
SOME_CHANCE = Domain("must be above 0 and at most 1", math.ulp(0), 1)
COUNT = Domain("must be a whole number from 0 up", 0, math.nextafter(2**63, 0), is_whole=True)
MEAN_COUNT = Domain("cannot be negative, NaN or too large for int64", 0, 2**63 - 10 * 2**31.5)


@functools.cache
def finite_in(dtype: DType) -> Domain:
    largest = float(finfo(dtype).max)
    return Domain(f"must be finite in {dtype}", -largest, largest, allows_nan=True)


def _require(check: tuple[str, Domain], values: NDArray[Any]) -> NDArray[Any]:
    what, domain = check
    if (wrong := domain.excludes(values)).any():
        raise ValueError(f"{what} {domain.demand}, got {values[wrong][0]}")
    return values


REQUIRE = HostOperator(
    "require",
    _require,
    infer=lambda check, x: Spec(x.shape, x.dtype),
    gradient=(lambda g: g,),
    checks_values=True,
)


def wanted_shape(name: str, size: Ints | None, out: ndarray | None, batch: Shape = (), own_axes: int = 0) -> Shape:
    """The shape of the draws, without the `own_axes` that each has. `batch` is that of the parameters."""
    if size is not None:
        shape = as_ints(name, "size", size)
    else:  # `out` counts, or one draw would be repeated all over it
        shape = out.shape[: out.ndim - own_axes] if isinstance(out, ndarray) else batch
    if any(size < 0 for size in shape):
        raise ValueError(f"{name}: size {shape} has a negative entry")
    if not broadcasts_to(batch, shape):
        raise ValueError(f"{name}: parameters of shape {batch} do not broadcast to size {shape}")
    return shape


def _shape_of(value: ArrayLike) -> Shape:
    if isinstance(value, list | tuple) and holds_arrays(value):
        return (len(value), *_shape_of(value[0]))
    return value.shape if isinstance(value, ndarray) else numpy.shape(value)


class Request:
    """One call for real numbers. The device defaults to that of the parameters, or of the arrays in `like`."""

    _default_dtype = FLOAT32
    _kinds, _kinds_in_words = "f", "floating point"
    _sampler = REJECTION_DRAW

    def __init__(
        self,
        name: str,
        size: Ints | None,
        dtype: DTypeLike | None,
        device: Device | None,
        out: ndarray | None,
        *parameters: ArrayLike,
        like: Sequence[object] = (),
    ) -> None:
        self.name, self.out, self.dtype = name, out, as_dtype(dtype, self._default_dtype)
        if dtype_kind(self.dtype) not in self._kinds:
            raise TypeError(f"{name}: dtype must be {self._kinds_in_words}, not {self.dtype}")
        self.device = chosen_device(device, device_among((*parameters, *like, out)))
        self.shape = wanted_shape(name, size, out, broadcast_shapes(name, (), *map(_shape_of, parameters)))

    def exact(self, value: ArrayLike, name: str = "", domain: Domain | None = None, dtype: DType = FLOAT64) -> ndarray:
        """A checked parameter. An array keeps its dtype."""
        check = None if domain is None else (f"{self.name}: {name}", domain)
        if isinstance(value, ndarray | numpy.ndarray):
            dtype = as_dtype(value.dtype)
        if dtype.kind == "c":
            raise TypeError(f"{self.name}: the parameters must be real, not {dtype}")
        array = asarray(value, dtype, self.device)
        if check is not None and holds_arrays(value):
            return REQUIRE(array, attrs=check)
        if check is not None:
            _require(check, numpy.asarray(value, FLOAT64))
        return array

    def parameter(self, value: ArrayLike, name: str = "", domain: Domain | None = None) -> ndarray:
        """A checked parameter, in the dtype of `standard`."""
        return self.exact(value, name, domain, computing(self.dtype)).astype(computing(self.dtype), copy=False)

    def standard(self, method: str) -> ndarray:
        return DRAW(next_key(self.device), attrs=Draw(method, self.shape, computing(self.dtype)))

    def sample(self, method: str, *parameters: ndarray) -> ndarray:
        return self._sampler(*parameters, next_key(self.device), attrs=Draw(method, self.shape, computing(self.dtype)))

    def finish(self, draws: ndarray) -> ndarray:
        return into(self.out, draws.astype(self.dtype, copy=False))


class CountRequest(Request):
    """One call for whole numbers."""

    _default_dtype = INT64
    _kinds, _kinds_in_words = "iuf", "an integer or floating-point type"
    _sampler = DRAW


def sampler(function: Function) -> Function:
    """The decorator of a public function that draws."""
    return operation(accepts_ctx(function))
