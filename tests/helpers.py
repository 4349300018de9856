"""Small things that many tests need."""

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from glueball import autograd, gluon, np, npx


class Counter:
    __glueball_unguarded__ = True  # so that counting does not keep a block from being proved

    count = 0

    def add(self):
        self.count += 1


class Counted(gluon.HybridBlock):
    """Calls a function, and counts how often it does."""

    def __init__(self, function, hybridize=True):
        super().__init__()
        self.function, self.counter = function, Counter()
        self.hybridize(hybridize)

    def forward(self, *args, **kwargs):
        self.counter.add()
        return self.function(*args, **kwargs)

    @property
    def runs(self):
        return self.counter.count


def seeds(start, stop, on_gpu):
    """On a GPU each new program is compiled, so it gets only the first few."""
    return range(start, start + on_gpu if npx.current_device().device_type == "gpu" else stop)


def thread_counts(*counts):
    """A GPU ignores them, and two runs are enough to show that its results repeat."""
    return counts[:2] if npx.current_device().device_type == "gpu" else counts


def variable(values, dtype=None):
    x = np.array(values, dtype)
    x.attach_grad()
    return x


def recorded(function, *args):
    with autograd.record():
        return function(*args)


def falls_back(reason):
    return pytest.warns(gluon.HybridizeWarning, match=f"runs imperatively.*{reason}")


def normals(*shapes, seed=0):
    rng = numpy.random.default_rng(seed)
    return [numpy.asarray(rng.normal(size=shape)).astype("float32") for shape in shapes]


def outcome(function, inputs, dtype="float32"):
    """The result, and the gradient of each input."""
    mx.random.seed(0)
    arrays = [np.array(x, dtype) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        y = function(*arrays)
    y.backward(np.array(normals(y.shape, seed=1)[0], dtype))
    return [y.asnumpy(), *(x.grad.asnumpy() for x in arrays)]


def assert_near(actual, expected, bound=3e-5):
    for ours, wanted in zip(actual, expected, strict=True):
        assert_allclose(ours, wanted, rtol=0, atol=bound * abs(wanted).max(initial=0, where=numpy.isfinite(wanted)))
