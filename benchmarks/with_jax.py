"""The workloads under jax.jit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy
from jax import numpy as xp

from jax_models import MODELS, Take, convolution, dense, max_pool, normalized
from workloads import Entry, Gradient, Host, Model, Training, normal

# JAX likes its weights' axes in another order.
_STORED = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def prepare(workload: Gradient | Training | Model) -> Entry:
    return {Gradient: gradient, Training: training, Model: model}[type(workload)](workload)


def _stored(values: Host) -> jax.Array:
    return xp.asarray(values.transpose(_STORED[values.ndim]))


def _restored(values: jax.Array) -> Host:
    return numpy.asarray(values).transpose(numpy.argsort(_STORED[values.ndim]))


def _taking(parameters: Sequence[jax.Array]) -> Take:
    rest = iter(parameters)
    return lambda *shape: next(rest)


def _channels_last(x: Host) -> jax.Array:
    return xp.asarray(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x)


def _trained(
    workload: Training | Model, loss: Callable[..., Any], starts: Sequence[Host], *batch: jax.Array
) -> tuple[Callable[[], None], Callable[[], tuple[Host, list[Host], list[Host]]]]:
    """A step, which is one compiled function that reuses its inputs' memory, and a way to read what the first gave:
    the second result of `loss(take, *batch)`, the gradients and the parameters."""
    tree, is_adam, parameters = jax.tree, workload.optimizer == "adam", list(map(_stored, starts))
    last = {"state": (xp.zeros(()), parameters, *(tree.map(xp.zeros_like, parameters) for _ in range(1 + is_adam)))}

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, *batch: jax.Array) -> Any:
        count, weights, means, *squares = state
        gradients, shown = jax.grad(lambda weights: loss(_taking(weights), *batch), has_aux=True)(weights)
        if is_adam:
            means = tree.map(lambda mean, g: 0.9 * mean + 0.1 * g, means, gradients)
            squares = [tree.map(lambda square, g: 0.999 * square + 0.001 * g * g, squares[0], gradients)]
            rate = workload.learning_rate * xp.sqrt(1 - 0.999 ** (count + 1)) / (1 - 0.9 ** (count + 1))
            weights = tree.map(lambda w, m, square: w - rate * m / (xp.sqrt(square) + 1e-8), weights, means, *squares)
        else:
            means = tree.map(lambda mean, g: workload.momentum * mean + g, means, gradients)
            weights = tree.map(lambda w, mean: w - workload.learning_rate * mean, weights, means)
        return (count + 1, weights, means, *squares), shown

    def step() -> None:
        last["state"], last["shown"] = jax.block_until_ready(update(last["state"], *batch))

    def results() -> tuple[Host, list[Host], list[Host]]:
        _, weights, means, *_ = last["state"]  # after one step, Adam's mean is a tenth of the gradient
        gradients = [_restored(mean) * (10 if is_adam else 1) for mean in means]
        return numpy.asarray(last["shown"]), gradients, list(map(_restored, weights))

    return step, results


def training(workload: Training) -> Entry:
    def loss(take: Take, x: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
        for channels in workload.convolutions:
            x = convolution(take, x, channels, 3) + take(channels)
            x = max_pool(jax.nn.relu(normalized(take, x, (0, 1, 2))), 2, 0)
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1) if workload.convolutions else x
        for position, units in enumerate(workload.dense):
            x = dense(take, jax.nn.relu(x) if position else x, units)
        return (-xp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean(),) * 2

    starts, (x, labels) = [], workload.batch()
    for weight in workload.weights():
        zeros = numpy.zeros(len(weight), "float32")
        starts += [weight, zeros, zeros + 1, zeros] if weight.ndim == 4 else [weight, zeros]
    step, read = _trained(workload, loss, starts, _channels_last(x), xp.asarray(labels))

    def results() -> list[Host]:
        value, gradients, weights = read()
        return [value, *(x for x in (*gradients, *weights) if x.ndim > 1)]

    return Entry(step, results)


def model(workload: Model) -> Entry:
    forward, x, shapes = MODELS[workload.name], _channels_last(workload.batch()), []

    def noted(*shape: int) -> jax.Array:
        shapes.append(shape)
        return xp.zeros(shape).transpose(_STORED[len(shape)])

    outputs = jax.eval_shape(lambda x: forward(noted, x, False), x)
    starts = list(workload.starts(shapes))
    if workload.optimizer is None:
        weights, compiled = list(map(_stored, starts)), jax.jit(lambda weights, x: forward(_taking(weights), x, False))
        return Entry(lambda: compiled(weights, x).block_until_ready(), lambda: [numpy.asarray(compiled(weights, x))])

    def loss(take: Take, x: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = forward(take, x, True)
        return ((outputs - targets) ** 2).mean(), outputs

    step, read = _trained(workload, loss, starts, x, xp.asarray(workload.targets(outputs.shape)))
    return Entry(step, lambda: [read()[0], numpy.concatenate([gradient.ravel() for gradient in read()[1]])])


def gradient(workload: Gradient) -> Entry:
    x, *others = map(xp.asarray, workload.operands())
    function, last = workload.function_for(xp), {}
    head = xp.asarray(normal(9, *function(x, *others).shape))

    @jax.jit
    def both(x: jax.Array, head: jax.Array, *others: jax.Array) -> tuple[jax.Array, jax.Array]:
        y, backward = jax.vjp(lambda x: function(x, *others), x)
        return y, backward(head)[0]

    def step() -> None:
        last["results"] = jax.block_until_ready(both(x, head, *others))

    return Entry(step, lambda: list(map(numpy.asarray, last["results"])))
