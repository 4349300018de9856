"""`mx.test_utils`: what users' own tests compare and generate arrays with."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import for_numpy
from glueball.backends.shapes import Shape
from glueball.compat.legacy import functions
from glueball.compat.legacy.dialect import Legacy, plain
from glueball.nd.devices import num_gpus
from glueball.pyx.array import ndarray

_TOLERANCES = {"float16": (1e-2, 1e-1), "bfloat16": (1e-1, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}


def _on_host(x: Any) -> NDArray[Any]:
    return x.asnumpy() if isinstance(x, Legacy | ndarray) else numpy.asarray(x)  # type: ignore[union-attr]


def _compared(a: Any, b: Any, rtol: float | None, atol: float | None, use_broadcast: bool) -> tuple[Any, Any, Any, Any]:
    a, b = _on_host(a), _on_host(b)
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    relative, absolute = map(max, *(_TOLERANCES.get(x.dtype.name, (0, 0)) for x in (a, b)))
    return for_numpy(a), for_numpy(b), relative if rtol is None else rtol, absolute if atol is None else atol


def same(a: Any, b: Any) -> bool:
    """Whether the shapes and the values are equal."""
    return numpy.array_equal(_on_host(a), _on_host(b))


def same_array(array1: Any, array2: Any) -> bool:
    """Whether both are the same elements in memory."""
    return bool(plain(array1)._same_elements(plain(array2)))


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Whether the values are close. The tolerances default to those of the coarser dtype."""
    return numpy.allclose(*_compared(a, b, rtol, atol, use_broadcast), equal_nan=equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Any = None,
) -> None:
    """Raise AssertionError unless `almost_equal`."""
    a, b, relative, absolute = _compared(a, b, rtol, atol, use_broadcast)
    a, b = (x.astype(float) if x.dtype == bool else x for x in numpy.broadcast_arrays(a, b))
    numpy.testing.assert_allclose(a, b, relative, absolute, equal_nan, f"{names[0]} and {names[1]} differ")


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    """`assert_almost_equal` with NumPy's defaults."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Callable[..., Any], exception_type: type[BaseException], *args: Any, **kwargs: Any) -> None:
    """Raise AssertionError unless the call raises this."""
    try:
        returned = f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"expected {exception_type}, but the call returned {returned!r}")


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> Shape:
    """Random sizes up to `dim`, from NumPy's global generator."""
    return tuple(numpy.random.randint(0 if allow_zero_size else 1, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> Shape:
    """Two random sizes up to these."""
    return sum((rand_shape_nd(1, most, allow_zero_size) for most in (dim0, dim1)), ())


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> Shape:
    """Three random sizes up to these."""
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def random_arrays(*shapes: Shape) -> Any:
    """NumPy arrays of normal float32 values. A single one is not in a list."""
    arrays = [numpy.asarray(numpy.random.standard_normal(shape), "float32") for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_ndarray(
    shape: Shape, stype: str = "default", density: None = None, dtype: Any = None, ctx: Device | None = None
) -> Any:
    """A legacy array of values from -1 to 1."""
    dense: Any = functions.array(numpy.random.uniform(-1, 1, shape), ctx, dtype)
    return dense.tostype(stype)


def collapse_sum_like(a: NDArray[Any], shape: Shape) -> Any:
    """The sums that undo broadcasting from this shape."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return numpy.sum(a, tuple(axis for axis in range(a.ndim) if a.shape[axis] != padded[axis])).reshape(shape)


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Equally likely intervals of a distribution with this quantile function, and their probabilities."""
    return [(ppf(at / nbuckets), ppf((at + 1) / nbuckets)) for at in range(nbuckets)], [1 / nbuckets] * nbuckets


def chi_square_check(
    generator: Callable[[int], Any], buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1_000_000
) -> tuple[float, NDArray[Any], NDArray[Any]]:
    """The p-value of samples' counts in intervals or at values, then those counts and the expected ones."""
    from scipy.stats import chi2

    samples = _on_host(generator(nsamples)).ravel()
    inside = (((x[0] <= samples) & (samples < x[1])) if isinstance(x, tuple | list) else samples == x for x in buckets)
    counts, expected = numpy.array([each.sum() for each in inside]), nsamples * numpy.asarray(probs)
    return float(chi2.sf(((counts - expected) ** 2 / expected).sum(), len(counts) - 1)), counts, expected


def verify_generator(
    generator: Callable[[int], Any],
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1_000_000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """The p-values of repeated `chi_square_check`s; AssertionError if too few are above `alpha`."""
    values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(value > alpha for value in values) < nrepeat * success_rate:
        raise AssertionError(f"the samples do not follow the distribution; the p-values are {values}")
    return values


def is_op_runnable() -> bool:
    """Whether comparisons run on the default device, which they do on all."""
    return True


def list_gpus() -> range:
    """The numbers of the GPUs."""
    return range(num_gpus())


def set_default_context(ctx: Device) -> None:
    """Make this the device of new arrays from now on."""
    ctx.__enter__()


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """A scope with an environment variable, given its name and value, or with a dict of them. None unsets one."""
    wanted = dict([args]) if len(args) == 2 else dict(*args)
    before = {name: os.environ.get(name) for name in wanted}
    try:
        _set_variables(wanted)
        yield
    finally:
        _set_variables(before)
