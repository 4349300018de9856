"""The functions that an exported graph may call, by their stored names. These names and signatures are permanent.

A name comes from a public namespace or from a table here, never from the module that defines the function.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from glueball.graph.runtime.control_flow import cond, foreach, while_loop
from glueball.nd.core import asarray, conversion, value_checks, views, writes
from glueball.nd.core.on_demand import namespaces
from glueball.nd.core.operator import OPERATORS, Elementwise
from glueball.nd.core.size_values import COUNTING, Counting
from glueball.nd.ops import dtypes
from glueball.nd.ops.indexing.getitem import add_at, setitem
from glueball.nd.ops.manipulation import joining, tiling
from glueball.nd.ops.nn import activations, attention, batch_norm, embedding, softmax
from glueball.nd.ops.nn.recurrent import Recurrence, rnn, run_layer
from glueball.nd.ops.npx import indexing
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.primitives.filling import arange, zeros
from glueball.nd.ops.quantized import matrices
from glueball.nd.ops.random import continuous, draws
from glueball.pyx import sizes
from glueball.pyx.array import ndarray
from glueball.pyx.indexing import getitem
from glueball.pyx.operation import operation

_IN_PLACE = {
    f"{symbol}=": getattr(operator, f"i{name}")
    for symbol, name in zip(
        ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>"],
        ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"],
        strict=True,
    )
}


@operation
def _in_place(array: ndarray, symbol: str, other: Any) -> Any:
    if symbol not in _IN_PLACE:
        raise ValueError(f"in_place: {symbol!r} is not one of {' '.join(_IN_PLACE)}")
    return _IN_PLACE[symbol](array, other)


@operation
def _checked(x: ndarray, is_bad: ndarray, message: str, is_index: bool, limit: int | None = None) -> ndarray:
    # A file's message must not reach further into `format` than the plain fields.
    parts = (part.replace("{", "{{").replace("}", "}}") for part in message.split("{}", 1))
    safe = "{}".join(parts) if limit is None else "{}".join(parts).replace("{{limit}}", "{limit}")
    limit = None if limit is None else sizes.index(limit)
    return value_checks.checked(x, is_bad, safe, IndexError if is_index else ValueError, limit)


def _counting(attrs: Counting) -> ndarray:
    start, step, shape, dtype, _ = attrs
    return arange(start, start + shape[0] * step, step, dtype) if shape else asarray.array(start, dtype)


_detach = operation(views.detach)


def _layer_by_rnn(net: Recurrence, layout: str, x: ndarray, parameters: ndarray, states: Any, lengths: Any) -> Any:
    x = x.swapaxes(0, 1) if layout == "NTC" else x
    if states is None:
        states = [zeros(shape, x.dtype, device=x.device) for shape in net.state_shapes(x.shape[1])]
    if len(states) != len(net.state_shapes(0)):
        raise ValueError(f"{net.name}: needs {len(net.state_shapes(0))} states, not {len(states)}")
    output, *finals = rnn(
        x,
        parameters,
        states[0],
        states[1] if len(states) > 1 else None,
        sequence_length=lengths,
        use_sequence_length=lengths is not None,
        mode=net.mode,
        state_size=net.hidden_size,
        num_layers=net.num_layers,
        bidirectional=net.bidirectional,
        state_outputs=True,
        p=net.dropout,
        projection_size=net.projection_size,
        lstm_state_clip_min=net.clip_min,
        lstm_state_clip_max=net.clip_max,
        lstm_state_clip_nan=net.clip_nan,
    )
    return [output.swapaxes(0, 1).copy() if layout == "NTC" else output, *finals]


def _causal_attention(
    query: ndarray, key: ndarray, value: ndarray, lengths: Any, mask: Any, bias: Any, scale: float | None, rate: float
) -> ndarray:
    options = {"bias": bias, "valid_length": lengths, "dropout": rate, "scale": scale}
    return attention.scaled_dot_product_attention(query, key, value, mask, True, **options)


# What has no public name of its own.
_PRIVATE: dict[str, Callable[..., Any]] = {
    "getitem": getitem,
    "setitem": setitem,
    "add_at": add_at,
    "in_place": _in_place,
    "detach": _detach,
    "checked": _checked,
    "embedding_bag": embedding.embedding_bag,
    "attention_in_ranges": attention.attention_in_ranges,
    "cross_entropy": softmax.cross_entropy,
    "wide_cross_entropy": softmax.wide_cross_entropy,
    "labelled_scores": softmax.labelled_scores,
    "quantized_linear": matrices.quantized_linear,
    "quantized_rows": matrices.quantized_rows,
}

# A stored name keeps its meaning, so a function whose defaults have changed is stored under a new one.
_REVISED: dict[str, Callable[..., Any]] = {
    "npx.batch_norm": batch_norm.batch_norm_fixing_gamma,
    "npx.batch_norm_v2": batch_norm.batch_norm,
    "npx.one_hot": indexing.one_hot_or_off,
    "npx.pick": indexing.pick_clipped,
    "npx.topk": indexing.topk_as_floats,
    "npx.one_hot_v2": indexing.one_hot,
    "npx.pick_v2": indexing.pick,
    "npx.topk_v2": indexing.topk,
}

# These take their step's bodies as functions, and then its arguments. With how many there are of each.
CONTROL_FLOW: dict[str, tuple[Callable[..., Any], int, int]] = {
    "cond": (lambda then, otherwise, pred: cond(pred, then, otherwise), 2, 1),
    "while_loop": (while_loop, 2, 2),
    "foreach": (foreach, 1, 2),
}

# For a private function or operator, one with the same arguments that does the same through stored functions.
EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    writes.in_place: lambda function, symbol, array, other: _in_place(array, symbol, other),
    writes.assign: lambda target, value, what="": setitem(target, ..., value),
    conversion.COPY: lambda x, attrs: tiling.copy(x),
    conversion.CAST: lambda x, attrs: dtypes.astype(x if attrs.kind == "c" else x.real, attrs),
    conversion.TRUNCATE: lambda x, attrs: dtypes.astype(x.real, attrs),
    views.DETACH: lambda x, attrs: _detach(x),
    views.BROADCAST: lambda x, attrs: views.broadcast_to(x, attrs),
    OPERATORS["checked"]: lambda x, is_bad, attrs: _checked(
        x, is_bad, attrs.message, attrs.error is IndexError, attrs.limit
    ),
    COUNTING: _counting,
    joining.CONCATENATE: lambda *parts, attrs: joining.concatenate(parts, attrs),
    OPERATORS["relu"]: lambda x, attrs: activations.relu(x),
    OPERATORS["sigmoid"]: lambda x, attrs: activations.sigmoid(x),
    OPERATORS["erf"]: lambda x, attrs: activations.erf(x),
    OPERATORS["softplus"]: lambda x, attrs: activations.activation(x, "softrelu"),
    # `standard_normal` and `randn` take no array, so they are not operations.
    draws.DRAW: lambda key, attrs: {"standard_normal": continuous.normal}[attrs.method](0, 1, attrs.shape, attrs.dtype),
    run_layer: _layer_by_rnn,
    attention.causal_attention: _causal_attention,
    elementwise.POWER: lambda base, exponent, attrs: elementwise.power(base, exponent),
}


@functools.cache
def stored_functions() -> dict[str, Callable[..., Any]]:
    """Only an `operation` is let in, and none of those takes a path or needs a function."""
    public = {
        f"{prefix}.{name}": function
        for prefix, module in namespaces().items()
        for name in module.__all__
        if type(function := getattr(module, name)) is operation
    }
    return {**public, **_PRIVATE, **_REVISED}


@functools.cache
def stored_names() -> dict[Any, str]:
    """Of a function with several names, its own. An elementwise operator goes by its function's."""
    functions = stored_functions()

    def preference(name: str) -> tuple[bool, int, str]:
        """It leaves nothing to the order in which the namespaces list their names."""
        return name.rpartition(".")[2] != functions[name].__name__, name.count("."), name

    names: dict[Any, str] = {}
    for name in sorted(functions, key=preference):
        names.setdefault(functions[name], name)
    for name, op in OPERATORS.items():
        if isinstance(op, Elementwise) and f"np.{name}" in functions and op is not conversion.CAST:
            names[op] = f"np.{name}"
    return {**names, conversion.MOVE: "np.copy"}  # a graph runs on one device
