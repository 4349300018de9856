"""Stores the matrices of a block's layers in fewer bits."""

from typing import Any, TypeVar

import numpy

from glueball.backends.dtypes import FLOAT32, as_dtype, finfo, is_float
from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Dense
from glueball.blocks.layers.embedding import Embedding
from glueball.blocks.layers.quantized_weight import BITS, QuantizedWeight
from glueball.blocks.parameter import Parameter
from glueball.nd.core.interrupts import atomically
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.nd.ops.primitives.filling import zeros
from glueball.nd.ops.quantized.rounding import quantized
from glueball.pyx import memory
from glueball.pyx.array import ndarray

AnyBlock = TypeVar("AnyBlock", bound=Block)


def _float_weights(block: Block) -> dict[Parameter, str]:
    """Each with its first path."""
    found: dict[Parameter, str] = {}
    for path, layer in block.__glueball_walk__():
        if not layer.__glueball_is_quantizable__:
            raise TypeError(
                f"quantize: {type(layer).__name__} is a block of Gluon 1, whose parameters cannot be replaced; build "
                "the model from glueball.gluon, and load its parameters into that"
            )
        # A subclass may compute its weight, or have none.
        if isinstance(layer, Dense | Embedding) and "weight" in layer.__glueball_parameters__:
            found.setdefault(layer.__glueball_parameters__["weight"], f"{path}weight")
        for name in layer.__glueball_matrices__():
            found.setdefault(layer.__glueball_parameters__[name], f"{path}{name}")
    return found


def _require_in_range(path: str, weights: ndarray, precision: str) -> None:
    largest = float(finfo(as_dtype(precision) if BITS[precision] == 16 else FLOAT32).max)
    for extreme in (float(weights.min()), float(weights.max())):
        if not abs(extreme) <= largest:
            remedy = "use another precision" if numpy.isfinite(extreme) else "mend the weight first"
            raise ValueError(f"quantize: '{path}' holds {extreme}, which {precision} cannot; {remedy}")


def quantized_weight(path: str, weight: Parameter, precision: str) -> QuantizedWeight:
    if not is_float(weight.dtype):
        raise TypeError(f"quantize: '{path}' must be floating point, not {weight.dtype}")
    if 0 in (weight.shape or ()):
        raise ValueError(f"quantize: '{path}' is empty, with shape {weight.shape}; quantize the other layers alone")
    result = QuantizedWeight(precision, weight.shape or (), weight.dtype)
    devices = weight.__glueball_devices__ or weight.__glueball_default_devices__
    for part in result.params.values():
        part.__glueball_default_devices__ = devices
    if not weight.__glueball_copies__:
        return result
    weights = weight.__glueball_merged__()
    _require_in_range(path, weights, precision)
    stored = [weights.astype(precision)] if BITS[precision] == 16 else quantized(weights, BITS[precision])
    extent = zeros(result.extent.shape or (), weights.dtype, device=weights.device)
    for part, array in zip(result.params.values(), [extent, *stored], strict=True):
        part.__glueball_adopt__([array.to_device(device) for device in devices])
    return result


def _transposed(weight: Parameter) -> Parameter:
    result = Parameter(weight.name, "null", dtype=weight.dtype)
    result.__glueball_adopt__([copy.T.copy() for copy in weight.list_data()])
    return result


def _replace_weights(block: Block, precision: str) -> None:
    members = [member for _, member in block.__glueball_walk__()]
    turned = {
        member.__glueball_parameters__[name]
        for member in members
        for name, is_transposed in member.__glueball_matrices__().items()
        if is_transposed
    }
    with unrecorded():
        replacements = {
            weight: quantized_weight(path, _transposed(weight) if weight in turned else weight, precision)
            for weight, path in _float_weights(block).items()
        }
    warned: set[Any] = set()
    with atomically():
        for member in members:  # of any kind, or a tie would leave a float copy that can be trained
            for name, parameter in list(member.__glueball_parameters__.items()):
                if parameter in replacements:
                    member.__glueball_replace__(name, replacements[parameter])
            if (graphs := member.__glueball_graphs__) is not None:  # they would keep the floats alive
                member.__glueball_compile__(graphs.options, warned)


def quantize(block: AnyBlock, precision: str = "int8") -> AnyBlock:
    """Store the weights of the block's Dense and Embedding layers, and so of its attention, in fewer bits.

    The `precision` is 'int8', 'int4', 'bfloat16' or 'float16'. The block is changed in place and returned. Those
    weights are frozen from then on, and shared ones stay shared. Layers that are already quantized stay as they are. A
    block without values becomes ready to load those of a quantized one. On an error nothing changes.
    """
    if not isinstance(block, Block):
        raise TypeError(f"quantize: needs a block, not a {type(block).__name__}")
    if not isinstance(precision, str) or precision not in BITS:
        raise ValueError(f"quantize: the precision must be one of {', '.join(map(repr, BITS))}, not {precision!r}")
    stop_tracing("it quantizes a block")
    if not _float_weights(block):
        present = {x.precision for _, x in block.__glueball_walk__() if isinstance(x, QuantizedWeight)}
        if precision not in present:
            problem = f"is already in {' and '.join(sorted(present))}" if present else "has no Dense or Embedding layer"
            raise ValueError(f"quantize: this {type(block).__name__} {problem}; give a float block made of such layers")
    _replace_weights(block, precision)
    memory.give_back(memory.cached_bytes())
    return block
