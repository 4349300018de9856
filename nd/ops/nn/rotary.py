"""Rotary position embeddings, from Su et al., "RoFormer"."""

import functools
import math
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, INT64, computing
from glueball.backends.lowering import expressions, pointwise
from glueball.backends.lowering.expressions import Expression
from glueball.backends.shapes import Spec, broadcasts_to
from glueball.nd.core.asarray import ArrayLike, as_array, from_host
from glueball.nd.core.modes import keeps_fused_operators
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.tape import sum_to
from glueball.nd.ops.manipulation.joining import concatenate, stack
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import cos, rint, sin
from glueball.nd.ops.primitives.filling import arange
from glueball.pyx import sizes
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


class Rotation(NamedTuple):
    pairs: int
    interleaved: bool
    backwards: bool = False

    @property
    def members(self) -> tuple[slice, slice]:
        """The first and the second features of the pairs."""
        width = 2 * self.pairs
        if self.interleaved:
            return slice(0, width, 2), slice(1, width, 2)
        return slice(0, self.pairs, 1), slice(self.pairs, width, 1)


def _lower(builder: Builder, call: Call, x: Buffer, cosines: Buffer, sines: Buffer) -> Buffer:
    rotation: Rotation = call.attrs
    out = builder.new(x.shape, x.dtype, None if x.is_broadcast else x.order)
    members = rotation.members[:: -1 if rotation.backwards else 1]  # swapping them reverses the direction

    def halves(whole: Buffer) -> list[Buffer]:
        return [whole.sliced(-1, member.start, rotation.pairs, member.step) for member in members]

    first, second, c, s = (Expression.of(builder, each) for each in (*halves(x), cosines, sines))
    turned = first * c - second * s, second * c + first * s
    expressions.store([each.astype(x.dtype) for each in turned], halves(out))
    if rest := x.shape[-1] - 2 * rotation.pairs:
        pointwise.copy(builder, out.sliced(-1, 2 * rotation.pairs, rest), x.sliced(-1, 2 * rotation.pairs, rest))
    return out


def _members(x: ndarray, rotation: Rotation) -> list[ndarray]:
    return [x[..., member].astype(computing(x.dtype), copy=False) for member in rotation.members]


def _cosine_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    (g_first, g_second), (first, second) = _members(g, call.attrs), _members(x, call.attrs)
    return sum_to(g_first * first + g_second * second, call.inputs[1].shape)


def _sine_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    (g_first, g_second), (first, second) = _members(g, call.attrs), _members(x, call.attrs)
    gradient = sum_to(g_second * first - g_first * second, call.inputs[2].shape)
    return -gradient if call.attrs.backwards else gradient


def _input_gradient(g: ndarray, cosines: ndarray, sines: ndarray, call: Call) -> ndarray:
    return ROTATE(g, cosines, sines, attrs=call.attrs._replace(backwards=not call.attrs.backwards))


ROTATE: Operator = Operator(
    "rotate_pairs",
    Kind.OPAQUE,
    inputs="x cosines sines",
    infer=lambda rotation, x, cosines, sines: Spec(x.shape, x.dtype),
    lowering=_lower,
    gradient=(_input_gradient, _cosine_gradient, _sine_gradient),
)


def _composed(x: ndarray, cosines: ndarray, sines: ndarray, rotation: Rotation) -> ndarray:
    first, second = _members(x, rotation)
    turned = first * cosines - second * sines, second * cosines + first * sines
    width = 2 * rotation.pairs
    out = stack(turned, -1).reshape(*x.shape[:-1], width) if rotation.interleaved else concatenate(turned, -1)
    out = out.astype(x.dtype, copy=False)
    return out if width == x.shape[-1] else concatenate([out, x[..., width:]], -1)


def checked_base(name: str, base: float) -> float:
    if isinstance(base, bool) or not 1 <= base < math.inf:
        raise ValueError(f"{name}: the base must be a finite number of at least 1, not {base!r}")
    return float(base)


def checked_width(name: str, width: int) -> int:
    if (width := as_int(name, "width", width, 2)) % 2:
        raise ValueError(f"{name}: features are rotated in pairs, so the width must be even, not {width}")
    return width


@functools.lru_cache(maxsize=32)
def _usual_frequencies(base: float, pairs: int) -> NDArray[numpy.float64]:
    return base ** (-numpy.arange(pairs) / pairs)


def _real(role: str, values: ArrayLike, like: ndarray) -> ndarray:
    """Host numbers keep their precision."""
    array = as_array(values, None if isinstance(values, ndarray) else FLOAT64, like.device).to_device(like.device)
    if array.dtype.kind in "bc":
        raise TypeError(f"rotary_embedding: the {role} must be real numbers, not {array.dtype}")
    return array


def _frequencies(x: ndarray, base: float, width: int | None, given: ArrayLike | None) -> ndarray:
    name = "rotary_embedding"
    if given is None:
        pairs = checked_width(name, sizes.index(x.shape[-1]) if width is None else width) // 2
        return from_host(_usual_frequencies(checked_base(name, base), pairs), FLOAT64, x.device)
    frequencies = _real("frequencies", given, x)
    if frequencies.ndim != 1 or frequencies.size < 1 or (width is not None and width != 2 * frequencies.size):
        raise ValueError(
            f"{name}: there must be one frequency for each pair of features that is rotated, but their shape is "
            f"{frequencies.shape} and the width is {width}"
        )
    return frequencies.astype(FLOAT64, copy=False)


def _positions(x: ndarray, given: ArrayLike | None) -> ndarray:
    """With the axes of `x`, or its last two."""
    if given is None:
        return arange(x.shape[-2], dtype=INT64, device=x.device)[:, None]
    positions = _real("positions", given, x)
    wanted = x.shape[-2:-1] if positions.ndim == 1 or x.ndim == 2 else (x.shape[0], x.shape[-2])
    if positions.ndim != len(wanted) or positions.shape[-1] != wanted[-1] or not broadcasts_to(positions.shape, wanted):
        raise ValueError(
            f"rotary_embedding: an input of shape {x.shape} needs positions of shape (tokens,) or (batch, tokens), "
            f"here {wanted}, not {positions.shape}"
        )
    return positions[:, None] if positions.ndim == 1 else positions[(slice(None), *[None] * (x.ndim - 3), ..., None)]


@operation
def rotary_embedding(
    data: ArrayLike,
    positions: ArrayLike | None = None,
    base: float = 10000.0,
    width: int | None = None,
    interleaved: bool = False,
    frequencies: ArrayLike | None = None,
) -> ndarray:
    """Rotates pair i of each token's features by the angle `position * base ** (-2 * i / width)`.

    `data` is (batch, ..., tokens, features), such as queries or keys that have been split into heads. `positions` is
    (tokens,) or (batch, tokens), and counts from 0 by default. Only the first `width` features are rotated, by default
    all. Pair i is the features i and i + width / 2 or, if they are `interleaved`, 2 i and 2 i + 1.

    `frequencies`, one for each pair, take the place of the powers of `base`, and decide the width.
    """
    x = as_array(data)
    dtype = computing(common_float("rotary_embedding", input=x))
    if x.ndim < 2:
        raise ValueError(f"rotary_embedding: the input needs the axes (..., tokens, features), not shape {x.shape}")
    frequencies = _frequencies(x, base, width, frequencies)
    rotation = Rotation(sizes.index(frequencies.size), bool(interleaved))
    if 2 * rotation.pairs > x.shape[-1]:
        raise ValueError(
            f"rotary_embedding: cannot rotate {2 * rotation.pairs} features of an input of shape {x.shape}"
        )
    # In float32 an angle of 100,000 would be off by 0.004, so whole turns are first taken off in float64.
    turns = _positions(x, positions) * (frequencies * (1 / math.tau))
    angles = ((turns - rint(turns)) * math.tau).astype(dtype, copy=False)
    if keeps_fused_operators():
        return ROTATE(x, cos(angles), sin(angles), attrs=rotation)
    return _composed(x, cos(angles), sin(angles), rotation)
