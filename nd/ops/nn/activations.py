"""Activation functions by name, and dropout."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL, computing, finfo, floating, promote
from glueball.backends.instructions import Register
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Ints, Shape, Spec, distinct_axes
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.modes import is_training
from glueball.nd.core.operator import OPERATORS, Constant, Elementwise, Kind, Operator
from glueball.nd.core.seed import next_key
from glueball.nd.core.writes import compute_into, into
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import clip, softplus, tanh, where
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import describe, ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _apply(op: Operator, data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`npx` calls its argument `data` where `np` calls it `x`."""
    return op(data) if out is None else compute_into(out, op, data)


relu = variant(_apply, OPERATORS["relu"], "`max(data, 0)`")
sigmoid = variant(_apply, OPERATORS["sigmoid"], "`1 / (1 + exp(-data))`, without overflow.")
erf = variant(_apply, OPERATORS["erf"], "The error function of each element.")


def _as_float(x: ndarray) -> ndarray:
    """Negating an integer, or adding to it, could wrap around."""
    return x.astype(floating(x.dtype), copy=False)


def _softsign(x: ndarray) -> ndarray:
    largest = finfo(floating(x.dtype)).max
    finite = clip(_as_float(x), -largest, largest)
    return finite / (1 + abs(finite))


@operation
def softsign(data: ArrayLike, out: ndarray | None = None) -> ndarray:
    """`data / (1 + abs(data))`"""
    return into(out, _softsign(as_array(data)))


def _mish(x: ndarray) -> ndarray:
    """Outside these bounds it is zero or `x` in any precision, and an infinite `x` would meet a zero factor."""
    bounded = clip(_as_float(x), -1000, 30)
    return where(x > 30, x, bounded * tanh(softplus(bounded)))


_ACTIVATIONS: dict[str, Callable[[ndarray], ndarray]] = {
    "relu": relu,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "softrelu": softplus,
    "softsign": _softsign,
    "log_sigmoid": lambda x: -softplus(-_as_float(x)),
    "mish": _mish,
}


def activation_named(act_type: str) -> Callable[[ndarray], ndarray]:
    if not isinstance(act_type, str) or act_type not in _ACTIVATIONS:
        raise ValueError(f"unknown activation {act_type!r}; use one of {', '.join(map(repr, _ACTIVATIONS))}")
    return _ACTIVATIONS[act_type]


@operation
def activation(data: ArrayLike, act_type: str = "relu") -> ndarray:
    """Apply 'relu', 'sigmoid', 'tanh', 'softrelu', 'softsign', 'log_sigmoid' or 'mish' to each element."""
    return activation_named(act_type)(as_array(data))


class Dropout(NamedTuple):
    rate: float
    shared_axes: Shape
    training: bool


class Mask(NamedTuple):
    shape: Shape
    rate: float


def _lower_mask(builder: Builder, call: Call, *operands: Buffer) -> Buffer:
    mask = builder.new(call.attrs.shape, BOOL)
    part = {"is_part": True} if len(operands) > 1 else {}
    builder.run(builder.kernels.Bernoulli(mask.size, 1 - call.attrs.rate, **part), operands, [mask])
    return mask


class _Masking(Elementwise):
    def emit(self, writer: pointwise.PointwiseWriter, attrs: float, operands: Sequence[Register]) -> Register:
        (mask, x), dtype = operands, computing(operands[1].dtype)
        gain = writer.number(1 / (1 - attrs) if attrs < 1 else 0, dtype)
        scaled = writer.apply("multiply", [writer.cast(x, dtype), gain], dtype)
        return writer.cast(writer.apply("where", [mask, scaled, writer.number(0, dtype)], dtype), x.dtype)


# The two halves of dropout, which a graph takes apart so that the second fuses. An input before the key is the place
# where the mask starts within a larger one.
DROPOUT_MASK = Operator(
    "dropout_mask", Kind.RANDOM, infer=lambda mask, *_: Spec(mask.shape, BOOL), lowering=_lower_mask, gradient=None
)
_MASKING = _Masking("apply_dropout", "where", lambda kinds, rate: ([BOOL, promote(kinds)], promote(kinds)), "", None)


def dropout_halves(call: Call) -> tuple[Call, Call]:
    """The first takes the inputs after `x`, and the second takes the mask and `x`."""
    spec, (x, *others) = call.attrs, call.inputs
    mask = describe(tuple(1 if axis in spec.shared_axes else size for axis, size in enumerate(x.shape)), BOOL)
    return (
        Call(DROPOUT_MASK, Mask(mask.shape, spec.rate), others, [mask], call.device),
        Call(_MASKING, spec.rate, [mask, x], call.outputs, call.device),
    )


def _lower_dropout(builder: Builder, call: Call, x: Buffer, *key: Buffer) -> list[Buffer]:
    if not key:
        return [x]
    drawing, masking = dropout_halves(call)
    return _MASKING.lower(builder, masking, [*DROPOUT_MASK.lower(builder, drawing, key), x])


class _Dropping(Operator):
    def changes_nothing(self, call: Call) -> bool:
        return not call.attrs.training


# The gradient draws the same mask from the same key, so no mask is stored.
DROPOUT: Operator = _Dropping(
    "dropout",
    Kind.RANDOM,
    inputs="x key",
    infer=lambda spec, x, *key: Spec(x.shape, common_float("dropout", input=x)),
    lowering=_lower_dropout,
    gradient=(lambda g, key, call: DROPOUT(g, key, attrs=call.attrs) if call.attrs.training else g, Constant.ZERO),
)


@operation
def dropout(
    data: ArrayLike, p: float = 0.5, mode: str = "training", axes: Ints | None = None, cudnn_off: bool = False
) -> ndarray:
    """In training mode, or always if `mode` is 'always', zero each element with probability `p`.

    The others are scaled by 1 / (1 - p). One draw is shared along each of `axes`. `cudnn_off` changes nothing.
    """
    data = as_array(data)
    if not 0 <= p <= 1 or mode not in ("training", "always"):
        raise ValueError(f"dropout: p must be from 0 to 1 and mode 'training' or 'always', not {p!r} and {mode!r}")
    shared = () if axes is None else distinct_axes("dropout", axes, data.ndim)
    spec = Dropout(float(p), shared, training=p > 0 and (mode == "always" or is_training()))
    return DROPOUT(data, next_key(data.device), attrs=spec) if spec.training else DROPOUT(data, attrs=spec)
