"""NumPy's rules for the number of a histogram's bins, for values on a GPU. Only a few statistics are read back."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy

from glueball.backends.dtypes import FLOAT64, is_float, known_to_numpy
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.statistics.quantiles import percentile
from glueball.pyx.array import ndarray


def _distance(low: Any, high: Any) -> Any:
    """Floats keep their precision, as they do in NumPy: its rounding can decide the number of bins."""
    return int(high) - int(low) if isinstance(low, numpy.integer) else high - low


def _ends(x: ndarray) -> Any:
    return stack([x.min(), x.max()])._read() if x.size else numpy.array([], x.dtype)


def _doane_bins(x: ndarray) -> float:
    n, deviation = x.size, x.std()
    if n <= 2 or not deviation > 0:
        return math.inf
    skew = float((((x - x.mean()) / deviation) ** 3).mean())
    return 1 + math.log2(n) + math.log2(1 + abs(skew) / math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3))))


def _stone_bins(x: ndarray, count: Callable[[int], ndarray]) -> int:
    """The number with the least risk by cross-validation."""
    most = max(100, math.isqrt(x.size))
    risks = [
        bins * (2 - (x.size + 1) * ((count(bins).astype(FLOAT64) / x.size) ** 2).sum()) for bins in range(1, most + 1)
    ]
    best = int(stack(risks).argmin()) + 1
    if best == most:
        warnings.warn(f"bins='stone' tries at most {most} bins, and more may be better", RuntimeWarning, stacklevel=2)
    return best


def _width(x: ndarray, estimator: str, count: Callable[[int], ndarray]) -> Any:
    n, spread = x.size, _distance(*_ends(x))
    x = x if is_float(x.dtype) else x.astype(FLOAT64)
    rules: dict[str, Callable[[], Any]] = {
        "sqrt": lambda: spread / numpy.sqrt(n),
        "sturges": lambda: spread / (numpy.log2(n) + 1),
        "rice": lambda: spread / (2 * n ** (1 / 3)),
        "scott": lambda: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * x.std()._read()[()],
        "doane": lambda: spread / numpy.float64(_doane_bins(x)),
        "stone": lambda: spread / _stone_bins(x, count),
        "fd": lambda: 2 * _distance(*percentile(x, [25, 75])._read()) * n ** (-1 / 3),
        "auto": lambda: min(max(rules["fd"](), rules["sqrt"]() / 2), rules["sturges"]()),
    }
    return rules[estimator]() if spread else 0


def estimated_bins(x: ndarray, estimator: str, span: Any, count: Callable[[int], ndarray]) -> int:
    """`count(n)` is the histogram of `x` over `span` with n bins."""
    x = x.detach().astype("uint8") if x.dtype.kind == "b" else x.detach().astype(known_to_numpy(x.dtype), copy=False)
    ends = _ends(x)
    # NumPy refuses a bad name or range, and needs no more than the extremes for that.
    numpy.histogram_bin_edges([], estimator)
    numpy.histogram_bin_edges(ends, 1, span)
    if span is not None:
        compared = x if is_float(x.dtype) else x.astype(FLOAT64)
        x, ends = x[(compared >= span[0]) & (compared <= span[1])], span
    width = _width(x, estimator, count) if x.size else 0
    return math.ceil(_distance(*ends) / (width if is_float(x.dtype) else max(width, 1))) if width else 1
