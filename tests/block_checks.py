"""A check of a block's gradients that needs nothing but a reference for its values."""

import numpy
from numpy.testing import assert_allclose

from glueball import autograd, np


def randomized(block, *inputs, **options):
    """The block in float64, with every parameter drawn anew so that no bias is zero."""
    block.initialize()
    block.cast("float64")
    block(*map(np.asarray, inputs), **options)
    rng = numpy.random.default_rng(3)
    for parameter in block.collect_params().values():
        parameter.set_data(rng.uniform(-0.7, 0.7, parameter.shape))
    return block


def check_against(reference, block, *inputs, **options):
    """`reference(weights by path, *inputs)` gives the result; finite differences of it give the gradients."""
    parameters, rng = block.collect_params(), numpy.random.default_rng(4)
    arrays = [np.asarray(x) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record(train_mode=False):
        result = block(*arrays, **options)
    cotangent = rng.normal(size=result.shape)
    result.backward(np.asarray(cotangent))

    point = {path: parameter.data().asnumpy() for path, parameter in parameters.items()} | dict(enumerate(inputs))
    gradients = [*(parameter.grad() for parameter in parameters.values()), *(x.grad for x in arrays)]

    def at(values):
        return reference(values, *(values[position] for position in range(len(inputs))))

    assert_allclose(result.asnumpy(), at(point), rtol=0, atol=1e-12, strict=True)
    for key, gradient in zip(point, gradients, strict=True):
        direction = rng.uniform(0.5, 1, gradient.shape) * rng.choice([-1, 1], gradient.shape)
        above, below = (at(point | {key: point[key] + step * direction}) for step in (1e-6, -1e-6))
        derivative = ((above - below) * cotangent).sum() / 2e-6
        assert_allclose((gradient.asnumpy() * direction).sum(), derivative, rtol=1e-6, atol=1e-7, err_msg=str(key))
