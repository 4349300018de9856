"""Operators with a kernel of their own on the CPU, against the composed forms that define them, in float64."""

import random

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import autograd, gluon, np, npx
from helpers import Counted, assert_near, normals, outcome


def kernels_run(function, *arguments):
    with mx.profiler.Profiler() as profiler:
        function(*arguments)
    return [event.name for event in profiler.events]


def penalised(function):
    def penalty(*arrays):
        gradients = autograd.grad(function(*arrays) ** 2, arrays, create_graph=True)
        return sum((gradient**2).sum() for gradient in gradients)

    return penalty


def composed_layer_norm(x, gamma, beta):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gamma + beta


@pytest.mark.parametrize("mean", [0, 1e4])
@pytest.mark.parametrize("shape", [(7,), (33, 16), (5, 13, 67), (2, 5000)])
def test_layer_norm(shape, mean, instruction_set):
    inputs = normals(shape, shape[-1:], shape[-1:])
    inputs[0] += mean
    assert_near(outcome(npx.layer_norm, inputs), outcome(composed_layer_norm, inputs, "float64"))
    assert kernels_run(outcome, npx.layer_norm, inputs).count("layer_norm_gradient") == 1


def test_second_derivatives_of_a_layer_norm_whose_gain_depends_on_its_input():
    def tied(norm):
        return penalised(lambda x, beta: norm(x, x[0] * 2, beta))

    inputs = normals((4, 6), (6,))
    assert_near(outcome(tied(npx.layer_norm), inputs), outcome(tied(composed_layer_norm), inputs, "float64"))


def composed_rms_norm(x, gamma, beta=0):
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * gamma + beta


@pytest.mark.parametrize("vectors", [1, 2])
@pytest.mark.parametrize("shape", [(7,), (33, 16), (5, 13, 67), (2, 5000)])
def test_rms_norm(shape, vectors, instruction_set):
    inputs = normals(shape, *[shape[-1:]] * vectors)
    assert_near(outcome(npx.rms_norm, inputs), outcome(composed_rms_norm, inputs, "float64"))
    assert kernels_run(outcome, npx.rms_norm, inputs).count("layer_norm_gradient") == 1


def test_second_derivatives_of_an_rms_norm():
    inputs = normals((4, 6), (6,))
    assert_near(outcome(penalised(npx.rms_norm), inputs), outcome(penalised(composed_rms_norm), inputs, "float64"))


@pytest.mark.parametrize("kind", ["gelu", "gelu_tanh"])
def test_gelu_is_one_kernel_each_way_and_finite_far_out(kind):
    x = np.array([-numpy.inf, -1e30, -50, 0, 50, 1e30, numpy.inf])
    x.attach_grad()

    def step():
        with autograd.record():
            y = npx.leaky_relu(x, act_type=kind)
        y.backward(cotangent)
        assert_array_equal(y, x.asnumpy().clip(0))

    cotangent = np.ones(7)
    assert kernels_run(step)[:2] == [kind, f"{kind}_gradient"]
    assert_array_equal(x.grad, [0, 0, 0, 0.5, 1, 1, 1])


@pytest.mark.parametrize("seed", range(20))
def test_depthwise_convolution(seed, instruction_set):
    rng = random.Random(seed)
    channels, window = rng.choice([2, 7, 16, 45]), (rng.randint(1, 5), rng.choice([1, 2, 3, 3, 3, 3, 4, 5]))
    stride, pad = ([rng.randint(low, 3) for _ in range(2)] for low in (1, 0))
    dilate = [rng.choice([1, 1, 1, 2, 3]) for _ in range(2)]
    space = [step * (size - 1) + rng.randint(1, 30) for step, size in zip(dilate, window, strict=True)]
    inputs = normals((rng.choice([1, 3]), channels, *space), (channels, 1, *window), (channels,))

    def convolve(*operands):
        return np.minimum(npx.convolution(*operands, None, stride, dilate, pad, num_group=channels), 1e9)

    expected = outcome(convolve, inputs, "float64")
    assert_near(outcome(convolve, inputs), expected)
    assert_near([Counted(convolve)(*map(np.array, inputs)).asnumpy()], expected[:1])


@pytest.mark.parametrize("seed", range(40))
def test_a_write_into_a_uniform_array(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 4, 19, 40]) for _ in range(rng.randint(1, 3))]

    def some_of(size):
        step, ends = rng.choice([1, 1, 2, -1, -2, -3]), [rng.choice([None, rng.randrange(size)]) for _ in range(2)]
        return rng.choice([slice(None), slice(*ends, step), slice(*ends, step), rng.randrange(size)])

    key, dtype = tuple(map(some_of, shape)), rng.choice(["int8", "float16", "float32", "complex128"])

    def written(xp, part):
        whole = xp.full(shape, 3, dtype)
        whole[key] = part
        return whole

    part = (normals(numpy.empty(shape)[key].shape)[0] * 20).astype(dtype)
    assert_array_equal(Counted(lambda part: written(np, part))(np.array(part)), written(numpy, part))


def test_one_kernel_updates_all_parameters():
    shapes = [(3,), (70, 300), (1,), (5000,), (2, 3, 4)]
    starts, parameters = normals(*shapes), [gluon.Parameter(f"p{i}", shape=shape) for i, shape in enumerate(shapes)]
    for parameter, start in zip(parameters, starts, strict=True):
        parameter.initialize(mx.init.Constant(start))
    trainer = gluon.Trainer(parameters, "sgd", {"learning_rate": 0.25, "momentum": 0.9})
    with autograd.record():
        loss = sum((parameter.data() ** 2).sum() for parameter in parameters)
    loss.backward()
    assert sum(name.startswith("fused") for name in kernels_run(trainer.step, 1)) == 1
    for parameter, start in zip(parameters, starts, strict=True):
        assert_allclose(parameter.data(), start / 2, rtol=1e-6)


def test_dropout_fuses_with_its_neighbours():
    def step(x):
        return npx.dropout(x * 2, 0.4, mode="always") + x

    block, inputs = Counted(step), normals((50, 9))
    assert_near(outcome(block, inputs), outcome(step, inputs), 0)
    assert "fused(multiply, apply_dropout, add)" in kernels_run(block, np.array(inputs[0]))
