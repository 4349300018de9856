"""The networks of the `Model` workloads in JAX, with the channels last.

Each gets its parameters, in PyTorch's order and shapes, by calling `take(*shape)`.
"""

from collections.abc import Callable

import jax
from jax import lax
from jax import numpy as xp

Take = Callable[..., jax.Array]


def dense(take: Take, x: jax.Array, units: int) -> jax.Array:
    return x @ take(units, x.shape[-1]) + take(units)


def convolution(take: Take, x: jax.Array, filters: int, size: int, stride: int = 1) -> jax.Array:
    weight, pad = take(filters, x.shape[-1], size, size), [(size // 2, size // 2)] * 2
    return lax.conv_general_dilated(x, weight, (stride, stride), pad, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def normalized(take: Take, x: jax.Array, axes: int | tuple[int, ...] | None) -> jax.Array:
    """Without axes, by the running statistics of a new BatchNorm."""
    mean, variance = (0, 1) if axes is None else (x.mean(axes, keepdims=True), x.var(axes, keepdims=True))
    return (x - mean) * lax.rsqrt(variance + 1e-5) * take(x.shape[-1]) + take(x.shape[-1])


def max_pool(x: jax.Array, size: int, pad: int) -> jax.Array:
    return lax.reduce_window(x, -xp.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), [(0, 0), *[(pad, pad)] * 2, (0, 0)])


def lstm(take: Take, x: jax.Array, training: bool) -> jax.Array:
    from_input, from_state, bias = take(1024, 128), take(1024, 256), take(1024) + take(1024)

    def step(state: tuple[jax.Array, jax.Array], given: jax.Array) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        input_gate, forget_gate, candidate, output_gate = xp.split(given + state[0] @ from_state, 4, 1)
        memory = jax.nn.sigmoid(forget_gate) * state[1] + jax.nn.sigmoid(input_gate) * xp.tanh(candidate)
        hidden = jax.nn.sigmoid(output_gate) * xp.tanh(memory)
        return (hidden, memory), hidden

    return lax.scan(step, (xp.zeros((x.shape[1], 256)),) * 2, x @ from_input + bias)[1]


def transformer(take: Take, x: jax.Array, training: bool) -> jax.Array:
    for _ in range(2):
        parts = dense(take, normalized(take, x, -1), 768).reshape(*x.shape[:2], 3, 4, 64)
        x = x + dense(take, jax.nn.dot_product_attention(*xp.unstack(parts, axis=2)).reshape(x.shape), 256)
        x = x + dense(take, jax.nn.gelu(dense(take, normalized(take, x, -1), 1024), approximate=False), 256)
    return x


def resnet18(take: Take, x: jax.Array, training: bool) -> jax.Array:
    def layer(x: jax.Array, filters: int, size: int, stride: int) -> jax.Array:
        return normalized(take, convolution(take, x, filters, size, stride), (0, 1, 2) if training else None)

    x = max_pool(jax.nn.relu(layer(x, 64, 7, 2)), 3, 1)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // x.shape[-1]
        body = layer(jax.nn.relu(layer(x, width, 3, stride)), width, 3, 1)
        x = jax.nn.relu(body + (layer(x, width, 1, stride) if stride > 1 else x))
    return dense(take, x.mean((1, 2)), 1000)


MODELS = {"lstm": lstm, "transformer": transformer, "resnet18": resnet18}
