"""Index arrays and masks read, write and differentiate as NumPy's do, hybridized or not."""

import math
import os
import random

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball import autograd, np
from glueball.nd.ops.indexing.getitem import add_at
from helpers import Counted, recorded, seeds, variable
from operator_table.checks import LAYOUTS, assert_equal, laid_out
from programs import converted, random_advanced_index, random_index

pytestmark = pytest.mark.usefixtures("device")


def counting(*shape, dtype="float32"):
    return numpy.arange(math.prod(shape)).astype(dtype).reshape(shape)


def read_and_write(x, value, key):
    written = x.copy()
    written[key] = value
    return x[key], written


def expected_results(host, value, key, cotangents):
    """The values, and the gradients of x from reading, and of x and the value from writing."""
    part, written = read_and_write(host, value, key)
    places = counting(*host.shape, dtype=int)
    from_read = numpy.bincount(places[key].ravel(), cotangents[0].ravel(), host.size).reshape(host.shape)
    from_value = [cotangents[1][written == number].sum() for number in value.flat]
    results = [part, written, from_read, cotangents[1] * (written >= 0), numpy.reshape(from_value, value.shape)]
    return [numpy.asarray(result, "float32") for result in results]


def check_index(seed, hybridize):
    rng = random.Random(seed)
    host = counting(*(rng.choice([0, 1, 2, 3, 3, 4, 4, 5, 5]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))))
    key = random_advanced_index(rng, host.shape) if rng.random() < 0.85 else random_index(rng, host.shape)
    key = key if isinstance(key, tuple) else (key,)
    shape = host[key].shape
    value = numpy.array(-1 - counting(*(rng.choice([n, n, 1]) for n in shape[rng.randint(0, len(shape)) :])))
    cotangents = [numpy.array(counting(*each) % 7 + 1) for each in (shape, host.shape)]
    expected, note = expected_results(host, value, key, cotangents), f"seed {seed}: {host.shape}, {key}, {value.shape}"

    # Arrays of ours are arguments of the graph, and NumPy's are part of it.
    given = converted(key, lambda item: laid_out(item, rng.choice(LAYOUTS)) if rng.random() < 0.7 else item)
    arrays = [item for item in given if isinstance(item, np.ndarray)]

    # A block that could reach its arguments another way would be retraced.
    template = tuple("array" if isinstance(item, np.ndarray) else item for item in given)

    def key_with(arrays):
        remaining = iter(arrays)
        return tuple(next(remaining) if isinstance(item, str) else item for item in template)

    block = Counted(lambda x, value, *arrays: read_and_write(x, value, key_with(arrays)), hybridize)
    x, v = (laid_out(values, rng.choice(LAYOUTS)) for values in (host, value))
    x.attach_grad()
    v.attach_grad()
    for _ in range(1 + 2 * hybridize):
        results = recorded(block, x, v, *arrays)
        gradients = [
            autograd.grad(results[0], x, cotangents[0], retain_graph=True),
            *autograd.grad(results[1], [x, v], cotangents[1]),
        ]
        for actual, wanted in zip([*results, *gradients], expected, strict=True):
            assert_equal(actual.asnumpy(), wanted, note)
    assert block.runs <= 2, note  # one that may write into a list is retraced first
    if not hybridize:
        assert_equal(x[given].asnumpy(), expected[0], note)
        x[given] = v
        assert_equal(x.asnumpy(), expected[1], note)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("batch", range(8 if "GLUEBALL_FUZZ_PROGRAMS" in os.environ else 2))  # more in `make fuzz`
def test_random_indices(batch, hybridize):
    for seed in seeds(500 * batch, 500 * (batch + 1), on_gpu=50):
        check_index(seed, hybridize)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64", "complex64", "complex128"])
@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((300, 7), 0), ((3, 500, 2), 1), ((40, 50, 90), 2)])
def test_large_selections_on_any_number_of_threads(shape, axis, dtype, set_threads, instruction_set, device):
    rng, size = numpy.random.default_rng(0), 100_000 if device.device_type == "cpu" else 6000
    host = rng.integers(0, 3, shape).astype(dtype)
    key = (
        *[slice(None, None, -1)] * axis,
        rng.integers(-shape[axis], shape[axis], size * shape[axis] // host.size + 1),
    )
    values = rng.integers(0, 3, host[key].shape).astype(dtype)
    written, added = host.copy(), host.copy()
    written[key] = values
    numpy.add.at(added, key, values)
    for threads in (1, 3):
        set_threads(threads)
        x, y = np.asarray(host), np.asarray(host)
        assert_equal(x[key].asnumpy(), host[key], "read")
        x[key] = values
        add_at(y, key, values)
        assert_equal(x.asnumpy(), written, "written")
        assert_equal(y.asnumpy(), added, "added")


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
def test_large_masks(share, dtype, set_threads, instruction_set):
    set_threads(3)
    rng = numpy.random.default_rng(0)
    host, mask = rng.integers(0, 99, (301, 997)).astype(dtype), rng.random((301, 997)) < share
    x = np.asarray(host)
    assert_equal(x[mask].asnumpy(), host[mask], "read")
    assert_equal(x[:, :, None][mask].asnumpy(), host[:, :, None][mask], "read by positions")
    x[mask], host[mask] = x[mask][::-1], host[mask][::-1]
    x[~mask] = host[~mask] = 7
    assert_equal(x.asnumpy(), host, "written")


def test_index_arrays_broadcast():
    assert np.zeros((2, 4, 3))[np.zeros((2, 1), "int32"), np.zeros((2, 3), "int32")].shape == (2, 3, 3)


def test_whole_floats_index():
    assert np.arange(5)[np.array([3, -1])].tolist() == [3, 4]


def test_narrow_indices_reach_far():
    x = np.asarray(counting(300, 300, dtype="int32"))
    assert x[np.array([299], "int16"), np.array([298], "int16")].item() == 299 * 300 + 298


def test_the_last_write_wins_and_alone_gets_gradient():
    x, values = np.zeros(2), variable([1, 2])
    with autograd.record():
        x[[0, 0]] = values
    x.backward()
    assert (x.tolist(), values.grad.tolist()) == ([2, 0], [0, 1])


def test_adding_in_place_through_repeated_indices_adds_once():
    x = np.zeros(2)
    x[[0, 0]] += 1
    assert x.tolist() == [1, 0]


def test_a_bad_index_writes_nothing():
    x = np.zeros(3)
    with pytest.raises(IndexError, match="index 3"):
        x[[0, 1, 3]] = 1
    assert x.tolist() == [0, 0, 0]


def test_the_value_and_the_index_may_be_the_target():
    x, flags = np.asarray([2, 0, 1]), np.array([True, False, True])
    x[x] = x
    flags[flags] = flags[:2]
    assert (x.tolist(), flags.tolist()) == ([0, 1, 2], [True, False, False])


def test_a_list_may_hold_arrays():
    assert np.arange(4)[[np.array(2, "int32"), 0]].tolist() == [2, 0]


def test_an_index_that_backward_needs_may_not_be_overwritten():
    x, index = variable([1, 2]), np.asarray([0])
    y = recorded(lambda: x[index])
    index += 1
    with pytest.raises(RuntimeError, match="'indices' of gather"):
        y.backward()


@pytest.mark.parametrize(
    "key", [numpy.s_[[1, 0]], numpy.s_[1, [2, 3], 1:3], numpy.s_[..., 1], numpy.s_[0, 1, 2]], ids=str
)
def test_integers_and_casts_pass_gradients(key):
    x = variable(counting(2, 4, 3), "int32")
    recorded(lambda: x[key]).backward()
    wanted = numpy.zeros(x.shape, "int32")
    wanted[key] = 1
    assert_array_equal(x.grad.asnumpy(), wanted, strict=True)

    target, value = np.zeros(x.shape, "int32"), variable(numpy.full(wanted[key].shape, 0.5))
    recorded(target.__setitem__, key, value)
    target.backward()
    assert_array_equal(value.grad.asnumpy(), numpy.ones(value.shape, "float32"), strict=True)


@pytest.mark.parametrize(
    "operands", [lambda x: (x[1:], x[:-1]), lambda x: (x, x.T), lambda x: (x, x), lambda x: (x, x[3])]
)
def test_a_large_operator_in_place_reads_before_it_writes(operands):
    host = counting(200, 200)
    x = np.array(host)
    for array in (x, host):
        target, other = operands(array)
        target -= other
    assert_array_equal(x.asnumpy(), host)
