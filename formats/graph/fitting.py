"""From what was recorded at several batch sizes, one description in which numbers depend on the size."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy

from glueball.formats.graph.model import Batch, Elements, Host, Progression, parts_of, with_parts
from glueball.pyx import pytree

# A float may have been rounded a few times on its way, in another order than `Batch` has.
_ROUNDING = 2.0**-50
_MOST_ELEMENTS = 64


class UnfitError(Exception):
    """Says how something depends on the batch size."""


def fit(sizes: Sequence[int], samples: Sequence[Any], rounding: float = _ROUNDING) -> Any:
    """The pytree that gives each of `samples` at its size."""
    first = samples[0]
    if any(type(sample) is not type(first) for sample in samples):
        raise UnfitError("the kind of an argument changes")
    if type(first) is Host:
        return first if all(sample == first for sample in samples) else _fit_arrays(sizes, samples)
    if pytree.is_container(first):
        if len({tuple(x) if isinstance(x, dict) else len(x) for x in samples}) > 1:
            raise UnfitError("the number of its arguments or results changes")
        columns = zip(*map(parts_of, samples), strict=True)
        return with_parts(first, [fit(sizes, column, rounding) for column in columns])
    if isinstance(first, float | complex):
        if len(set(map(repr, samples))) == 1:  # the text tells 0.0 from -0.0, and makes NaN equal to itself
            return first
    elif all(sample == first for sample in samples):
        return first
    for formula in _formulas(sizes, samples):
        if all(_agrees(formula.at(size), sample, rounding) for size, sample in zip(sizes, samples, strict=True)):
            return formula
    shown = ", ".join(f"{sample!r} at {size}" for size, sample in zip(sizes, samples, strict=True))
    raise UnfitError(f"a value is {shown}")


def are_same(first: Any, second: Any) -> bool:
    try:
        fit([1, 1], [first, second])
    except UnfitError:
        return False
    return True


def _agrees(got: float, wanted: float, rounding: float) -> bool:
    return got == wanted or (type(wanted) is float and math.isclose(got, wanted, rel_tol=rounding))


def _formulas(sizes: Sequence[int], samples: Sequence[Any]) -> Iterator[Batch]:
    if type(samples[0]) not in (int, float) or min(sizes) == max(sizes):
        return
    (small, low), *_, (large, high) = sorted(zip(sizes, samples, strict=True))
    if type(low) is int:
        for power in (1, 2):
            scale = (high - low) // (large**power - small**power)
            yield Batch(scale, power, low - scale * small**power)
    elif math.isfinite(low) and math.isfinite(high):
        for exponent in (1, -1, 0.5, -0.5, 2, -2):
            yield Batch(_tidy(high * large**-exponent), exponent, 0.0)
            yield Batch(high * large**-exponent, exponent, 0.0)
        factor = _tidy((high - low) / (large - small))
        yield Batch(factor, 1, _tidy(low - factor * small))


def _tidy(number: float) -> float:
    return float(f"{number:.14g}")


def _fit_arrays(sizes: Sequence[int], samples: Sequence[Host]) -> Elements | Progression:
    """Such as `array(x.shape)` or `arange(batch)`."""
    flat = [sample.made().ravel() for sample in samples]
    dtype, shape, _ = samples[0]
    if all(sample[:2] == (dtype, shape) for sample in samples) and len(flat[0]) <= _MOST_ELEMENTS:
        rounding = max(2 * float(numpy.finfo(dtype).eps), _ROUNDING) if dtype.kind == "f" else 0
        return Elements(dtype, shape, fit(sizes, [x.tolist() for x in flat], rounding))
    longest = max(flat, key=len)
    if longest.dtype.kind == "c" or len(longest) < 2 or not all(math.isfinite(x) for y in flat for x in y[:2]):
        raise UnfitError("an array of constants changes")
    step = int(longest[1]) - int(longest[0])
    starts = fit([size for size, x in zip(sizes, flat, strict=True) if len(x)], [int(x[0]) for x in flat if len(x)])
    fitted = Progression(dtype, fit(sizes, [sample.shape for sample in samples]), starts, step)
    for size, sample in zip(sizes, samples, strict=True):
        start = starts.at(size) if isinstance(starts, Batch) else starts
        is_small = max(abs(start), abs(step)) < 2**31
        if not is_small or Host.of(fitted._replace(shape=sample.shape, start=start).made()) != sample:
            raise UnfitError("an array of constants changes")
    return fitted
