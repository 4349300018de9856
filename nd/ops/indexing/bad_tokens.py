"""Operators that replace whole tokens, for back ends that fuse "bad_tokens". blocks/layers/padding.py defines them.

Bad tokens are rare, so a kernel that works in place has next to nothing to write. Flags have a last axis of size 1.
"""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Spec
from glueball.nd.core.operator import Constant, Kind, Operator
from glueball.nd.ops.primitives.elementwise import where
from glueball.pyx.dispatch import Call


def _lower(builder: Builder, call: Call, x: Buffer, flags: Buffer | None = None) -> list[Buffer]:
    reads = [pointwise.dense(builder, each) for each in (x, flags) if each is not None]
    writes = [builder.new(each.shape, each.dtype) for each in call.outputs]
    kernel = builder.kernels.BadTokens(x.dtype, x.shape, cleans=call.op is CLEAN_TOKENS)
    builder.run(kernel, reads, writes, [(reads[0], writes[0])])
    return writes


# Gives zeros for the tokens that are not finite or are flagged, and says which those are.
CLEAN_TOKENS = Operator(
    "clean_tokens",
    Kind.OPAQUE,
    inputs="x flags",
    outputs="out is_bad",
    infer=lambda _, x, flags=None: [Spec(x.shape, x.dtype), Spec((*x.shape[:-1], 1), BOOL)],
    lowering=_lower,
    gradient=(lambda g, is_bad: where(is_bad, 0, g), Constant.ZERO),
)

# Gives NaN for the tokens that are flagged.
SPOIL_TOKENS = Operator(
    "spoil_tokens",
    Kind.OPAQUE,
    inputs="x flags",
    infer=lambda _, x, flags: Spec(x.shape, x.dtype),
    lowering=_lower,
    gradient=(lambda g: g, Constant.ZERO),
)
