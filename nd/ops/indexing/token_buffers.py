"""Operators on buffers of (batch, heads, capacity, width), of which only the first `lengths` tokens have values.

They cost in proportion to those tokens, and have no gradient. Only back ends that fuse "key_value_cache" have them.
"""

from typing import NamedTuple

from glueball.backends.appending import TokenCopy
from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Spec
from glueball.nd.core.operator import Kind, Operator
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call


class Target(NamedTuple):
    capacity: int
    clears: bool = False  # whether zeros follow the tokens
    may_be_cut: bool = False  # whether the result's lengths may end before its tokens do


def _with_dense_tokens(builder: Builder, x: Buffer) -> Buffer:
    return x if x.strides[3] == 1 or x.shape[3] == 1 else pointwise.dense(builder, x)


def _lower(
    builder: Builder, call: Call, x: Buffer, lengths: Buffer, order: Buffer | None = None, new: Buffer | None = None
) -> Buffer:
    result = builder.new(call.outputs[0].shape, x.dtype)
    x, lengths = _with_dense_tokens(builder, x), pointwise.dense(builder, lengths)
    new = None if new is None else _with_dense_tokens(builder, new)
    order = None if order is None else pointwise.dense(builder, order)
    kernel = TokenCopy(result, x, lengths, new, order is not None, call.attrs.clears)
    builder.run(kernel, [each for each in (x, lengths, order, new) if each is not None], [result])
    return result


def _infer(target: Target, x: ndarray, lengths: ndarray, order: ndarray | None = None) -> Spec:
    batch, heads, _, width = x.shape
    return Spec((batch if order is None else order.shape[0], heads, target.capacity, width), x.dtype)


# The int64 `order`, if there is one, must be in range, and the lengths are those of the samples that it picks.
COPY_TOKENS = Operator(
    "copy_tokens", Kind.OPAQUE, infer=_infer, lowering=_lower, gradient=None, inputs="x lengths order"
)

# Its result may share the memory of `x`, so `x` must always come with the lengths that it was made for.
APPEND_TOKENS = Operator(
    "append_tokens",
    Kind.OPAQUE,
    infer=lambda target, x, lengths, new: _infer(target, x, lengths),
    lowering=lambda builder, call, x, lengths, new: _lower(builder, call, x, lengths, new=new),
    gradient=None,
    inputs="x lengths new",
)
