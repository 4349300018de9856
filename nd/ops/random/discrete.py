"""Counts, choices and orders. Counts and indices are int64 by default, and their gradient is zero."""

import math
import operator
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import FLOAT64, INT64, DType, as_dtype, is_16_bit_float
from glueball.backends.shapes import Ints, Shape, Spec, as_ints, broadcast_shapes
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant, Kind
from glueball.nd.core.seed import generator_for, next_key
from glueball.nd.core.writes import assign, into
from glueball.nd.exports import export_own
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.random.draws import (
    COUNT,
    DRAW,
    MEAN_COUNT,
    POSITIVE,
    PROBABILITY,
    SOME_CHANCE,
    CountRequest,
    Draw,
    drawing,
    sampler,
    wanted_shape,
)
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@sampler
def randint(
    low: ArrayLike,
    high: ArrayLike | None = None,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Integers from `low` up to but not including `high`, int64 by default. One bound is the upper one."""
    bounds, wanted = (0, low) if high is None else (low, high), as_dtype(dtype, INT64)
    if wanted.kind not in "iu":
        raise TypeError(f"randint: dtype must be an integer type, not {wanted}")
    draw = CountRequest("randint", size, wanted, device, out, *bounds)
    if not all(isinstance(bound, int | numpy.integer) for bound in bounds):
        arrays = [as_array(bound, None, draw.device).to_device(draw.device) for bound in bounds]
        if wrong := [x.dtype for x in arrays if x.dtype.kind not in "biu"]:
            raise TypeError(f"randint: the bounds must be integers, not {wrong[0]}")
        return draw.finish(draw.sample("integers", *arrays))
    first, end = as_ints("randint", "a bound", bounds)
    if not numpy.iinfo(wanted).min <= first < end <= numpy.iinfo(wanted).max + 1:
        raise ValueError(f"randint: {first} to {end} is not a range of {wanted} values")
    return draw.finish(DRAW(next_key(draw.device), attrs=Draw("integers", draw.shape, wanted, (first, end))))


def _trials(
    name: str,
    n: ArrayLike,
    p: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    counts, chances = (COUNT, PROBABILITY) if name == "binomial" else (POSITIVE, SOME_CHANCE)
    draw = CountRequest(name, size, dtype, device, out, n, p)
    return draw.finish(draw.sample(name, draw.exact(n, "n", counts), draw.exact(p, "p", chances)))


binomial = variant(_trials, "binomial", "The number of successes in `n` trials that each have chance `p`.", sampler)
negative_binomial = variant(
    _trials,
    "negative_binomial",
    "The number of failures before `n` successes, in trials that each have chance `p`.",
    sampler,
)


@sampler
def geometric(
    p: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """The number of trials up to and including the first success."""
    draw = CountRequest("geometric", size, dtype, device, out, p)
    return draw.finish(draw.sample("geometric", draw.exact(p, "p", SOME_CHANCE)))


@sampler
def poisson(
    lam: ArrayLike = 1.0,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Counts of independent events, with mean `lam`."""
    draw = CountRequest("poisson", size, dtype, device, out, lam)
    return draw.finish(draw.sample("poisson", draw.exact(lam, "lam", MEAN_COUNT)))


def _rounding_of(dtype: DType) -> float:
    """How far from 1 the sum of chances may be. Values in float64 have often been float32 before."""
    return 1e-2 if is_16_bit_float(dtype) else 1e-4


def _multinomial_chances(slack: float, pvals: NDArray[Any]) -> Any:
    chances = pvals.astype(FLOAT64)
    leading = chances[..., :-1].sum(-1, keepdims=True)
    if (leading > 1 + slack).any():
        raise ValueError(f"multinomial: pvals add up to {chances.sum(-1).max()}, which is more than 1; normalise them")
    # What rounding leaves over must not become a chance for the last outcome.
    total = leading + chances[..., -1:]
    return chances / numpy.where(abs(total - 1) <= slack, total, numpy.maximum(leading, 1))


def _multinomial(draw: Draw, n: NDArray[Any], pvals: NDArray[Any], key: NDArray[Any]) -> NDArray[Any]:
    chances = _multinomial_chances(draw.slack, pvals)
    return draw.fitting(generator_for(key).multinomial(n.astype(INT64), chances, draw.shape[:-1]))


MULTINOMIAL = drawing("multinomial", _multinomial, Constant.ZERO)


@sampler
def multinomial(
    n: ArrayLike,
    pvals: ArrayLike,
    size: Ints | None = None,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """How often each of k outcomes comes up in `n` trials, in shape `size + (k,)`.

    The last axis of `pvals` has their chances, and the last outcome gets what the others leave of 1.
    """
    draw = CountRequest("multinomial", (), dtype, device, out, like=[n, pvals])
    n, pvals = draw.exact(n, "n", COUNT), draw.exact(pvals, "pvals", PROBABILITY)
    if pvals.ndim == 0:
        raise ValueError("multinomial: pvals must have an axis of outcomes, but it is one number")
    batch = broadcast_shapes("multinomial", n.shape, pvals.shape[:-1])
    shape = (*wanted_shape("multinomial", size, out, batch, own_axes=1), pvals.shape[-1])
    attrs = Draw("multinomial", shape, draw.dtype, slack=_rounding_of(pvals.dtype))
    return into(out, MULTINOMIAL(n, pvals, next_key(draw.device), attrs=attrs))


class _Choice(NamedTuple):
    population: int
    shape: Shape
    replace: bool
    slack: float = 0  # how far from 1 the sum of the chances may be


def _choice_chances(choice: _Choice, p: NDArray[Any]) -> Any:
    chances = p.astype(FLOAT64)
    if not abs(chances.sum() - 1) <= choice.slack:
        raise ValueError(f"choice: p adds up to {chances.sum()}, not 1; normalise it")
    if not choice.replace and numpy.count_nonzero(chances) < math.prod(choice.shape):
        raise ValueError(f"choice: too few of p are above 0 for size {choice.shape} without replacement")
    return chances / chances.sum()


def _choose(choice: _Choice, *inputs: NDArray[Any]) -> Any:
    chances = _choice_chances(choice, inputs[0]) if len(inputs) > 1 else None
    return generator_for(inputs[-1]).choice(choice.population, choice.shape, choice.replace, chances)


CHOICE = HostOperator(
    "choice", _choose, Kind.RANDOM, infer=lambda choice, *inputs: Spec(choice.shape, INT64), gradient=Constant.ZERO
)


def _population(name: str, a: ArrayLike, device: Device | None) -> tuple[ndarray | None, int]:
    """The rows to pick from, or None for the integers below a number, and how many there are."""
    if isinstance(a, list | tuple | range) or getattr(a, "ndim", 0) > 0:
        rows = as_array(a, None, device)
        return rows, len(rows)
    try:
        count = operator.index(a)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{name}: expected an integer or an array with at least one axis, not {a!r}") from None
    if count < 0:
        raise ValueError(f"{name}: the number of items cannot be negative, got {count}")
    if count >= 2**63:
        raise ValueError(f"{name}: the number of items has to fit int64, got {count}")
    return None, count


@sampler
def choice(
    a: ArrayLike,
    size: Ints | None = None,
    replace: bool = True,
    p: ArrayLike | None = None,
    device: Device | None = None,
    out: ndarray | None = None,
) -> ndarray:
    """Random rows of `a`, or integers below it, with equal chances or those in `p`. The rows keep their gradient."""
    draw = CountRequest("choice", (), None, device, None, like=[a, p, out])
    rows, count = _population("choice", a, draw.device)
    shape = wanted_shape("choice", size, out, own_axes=0 if rows is None else rows.ndim - 1)
    if math.prod(shape) > count and not (replace and count):
        how = " without replacement" if count else ""
        raise ValueError(f"choice: cannot take size {shape} from {count} items{how}")
    chances = [] if p is None else [draw.exact(p, "p", PROBABILITY)]
    if chances and chances[0].shape != (count,):
        raise ValueError(f"choice: p must have shape {(count,)}, one chance for each item, not {chances[0].shape}")
    slack = _rounding_of(chances[0].dtype) if chances else 0
    picks = CHOICE(*chances, next_key(draw.device), attrs=_Choice(count, shape, bool(replace), slack))
    return into(out, picks if rows is None else rows.to_device(draw.device)[picks])


@sampler
def permutation(x: ArrayLike, *, device: Device | None = None) -> ndarray:
    """The rows of `x`, or the integers below it, in a random order."""
    place = chosen_device(device, x.device if isinstance(x, ndarray) else None)
    rows, count = _population("permutation", x, place)
    order = CHOICE(next_key(place), attrs=_Choice(count, (count,), False))
    return order if rows is None else rows.to_device(place)[order]


@operation
def shuffle(x: ndarray) -> None:
    """Put the rows of `x` in a random order, in place."""
    if not isinstance(x, ndarray) or x.ndim == 0:
        raise TypeError(f"shuffle: expected a Glueball array with at least one axis, not {x!r:.60}")
    assign(x, permutation(x), "shuffle")


export_own(globals())
