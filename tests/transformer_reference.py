"""The transformer layers in float64 NumPy, one sample and one query at a time."""

import math

import numpy


def rotary(x, positions, base=10000.0, width=None, interleaved=False, frequencies=None):
    """As products of complex numbers. `positions` broadcast to all axes but the last."""
    if frequencies is None:
        width = width or x.shape[-1]
        frequencies = base ** (-numpy.arange(0, width, 2) / width)
    pairs = numpy.arange(len(frequencies))
    real, imaginary = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
    turned = (x[..., real] + 1j * x[..., imaginary]) * numpy.exp(1j * numpy.multiply.outer(positions, frequencies))
    out = x.astype("float64")
    out[..., real], out[..., imaginary] = turned.real, turned.imag
    return out


def dense(weights, path, x):
    return x @ weights[f"{path}.weight"].T + weights.get(f"{path}.bias", 0)


def silu(x):
    return x / (1 + numpy.exp(-x))


def attention(weights, path, x, memory, size, causal=False, window=None, turn=None, scale=None, bias=None, mask=None):
    """For one sample of (tokens, features). `turn(x, positions)` rotates (tokens, heads, size)."""
    q, k, v = (
        (y := dense(weights, path + role, tokens)).reshape(len(y), y.shape[1] // size, size)
        for role, tokens in {"query": x, "key": memory, "value": memory}.items()
    )
    places = numpy.arange(len(k))
    own_places = numpy.arange(len(q)) + len(k) - len(q)
    if turn:
        q, k = turn(q, own_places[:, None]), turn(k, places[:, None])
    mixed = numpy.zeros(q.shape)
    for token, head in numpy.ndindex(q.shape[:2]):
        behind, shared = own_places[token] - places, head // (q.shape[1] // k.shape[1])
        seen = ((behind >= 0) | (not causal)) & (abs(behind) < (window or math.inf))
        seen &= True if mask is None else mask[token, : len(k)]
        scores = k[:, shared] @ q[token, head] * (scale or size**-0.5)
        shares = numpy.exp(scores + (0 if bias is None else bias[head, token, : len(k)]))[seen]
        mixed[token, head] = shares / shares.sum() @ v[seen, shared]
    return dense(weights, path + "output", mixed.reshape(len(q), q.shape[1] * size))


def layer(weights, path, x, memory, size, pre_norm=True, memory_mask=None, **options):
    """With SiLU, and an epsilon of 0.01. The weights tell the norm, and whether it is gated."""

    def norm(name, x):
        beta = weights.get(f"{path}{name}_norm.beta")
        x = x if beta is None else x - x.mean(1, keepdims=True)
        x = x / numpy.sqrt((x**2).mean(1, keepdims=True) + 0.01) * weights[f"{path}{name}_norm.gamma"]
        return x if beta is None else x + beta

    def feed_forward(x):
        hidden, is_gated = dense(weights, path + "expand", x), f"{path}gate.weight" in weights
        hidden = silu(dense(weights, path + "gate", x)) * hidden if is_gated else silu(hidden)
        return dense(weights, path + "contract", hidden)

    branches = {
        "attention": lambda x: attention(weights, path + "attention.", x, x, size, **options),
        "cross_attention": lambda x: attention(weights, path + "cross_attention.", x, memory, size, mask=memory_mask),
        "feed_forward": feed_forward,
    }
    for name, branch in branches.items():
        if memory is not None or name != "cross_attention":
            x = x + branch(norm(name, x)) if pre_norm else norm(name, x + branch(x))
    return x


def on_real_tokens(function, x, is_real):
    """`function(sample, its real tokens)` in their places, and zeros elsewhere."""
    out = numpy.zeros(x.shape)
    for sample, chosen in enumerate(is_real):
        out[sample, chosen] = function(sample, x[sample, chosen])
    return out
