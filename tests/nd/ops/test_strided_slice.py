import numpy
import pytest
from numpy import s_
from numpy.testing import assert_array_equal

from glueball import np, npx
from helpers import Counted, recorded, variable

SHAPE, ONES = (2, 3, 4, 5), (1, 1, 1, 1)


def check(shape, key, *arguments, hybridize=False):
    """The elements are all different and so are their gradients, so this checks positions."""
    values = numpy.arange(numpy.prod(shape), dtype="float32").reshape(shape)
    x = variable(values)
    y = recorded(Counted(lambda x: npx.strided_slice(x, *arguments), hybridize), x)
    assert_array_equal(y.asnumpy(), values[key], strict=True)
    y.backward(np.array(values[key] + 1))
    expected = numpy.zeros_like(values)
    expected[key] = values[key] + 1
    assert_array_equal(x.grad.asnumpy(), expected)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    ("shape", "begin", "end", "strides", "masks", "key"),
    [
        (SHAPE, (1, 0, 0, 2), (2, 2, 2, 4), ONES, (), s_[1:2, :2, :2, 2:4]),
        (SHAPE, (1, 0, 0, 5), (2, 2, 2, 1), (1, 1, 1, -2), (), s_[1:2, :2, :2, 4:1:-2]),
        (SHAPE, (1, 0, 0, -1), (2, 2, 2, 1), (1, 1, 1, -1), (), s_[1:2, :2, :2, 4:1:-1]),
        (SHAPE, (1, 0, -1, -2), (2, 2, 0, -5), (1, 1, -1, -2), (), s_[1:2, :2, 3:0:-1, 3:0:-2]),
        (SHAPE, (1, 0, 0, 2), (2, 2, 2, 4), ONES, (8, 2, 4), s_[1:2, :, :, :4]),
        (SHAPE, (1, 0, 0, 2), (2, 2, 2, 4), ONES, (8, 2), s_[1:2, :, :2, :4]),
        (SHAPE, (1, 0, 0, 2), (2, 0, 0, 3), ONES, (0, 0, 2, 4, 8), s_[1:2, :, :, None, 2]),
        ((3, 4, 5), (1, 0, 0), (2, -3, 3), (1, 1, 3), (), s_[1:2, :1, :1]),
    ],
)
def test_known_slices(shape, begin, end, strides, masks, key, hybridize):
    check(shape, key, begin, end, strides, *masks, hybridize=hybridize)


def test_random_keys_survive_being_written_as_masks():
    """Each entry also gets random bits of the masks that its own takes precedence over."""
    rng = numpy.random.default_rng(0)
    for trial in range(300):
        shape = tuple(rng.integers(1, 5, rng.integers(0, 5)).tolist())
        key = [
            int(rng.integers(-n, n))
            if rng.random() < 0.3
            else slice(*rng.choice([None, None, None, *range(-5, 6)], 2), rng.choice([-3, -2, -1, 1, 2, 3]))
            for n in shape
        ]
        first, last = sorted(rng.integers(0, len(key) + 1, 2))
        key = [*key[:first], ..., *key[last:]] if trial % 2 else key[:last]
        for _ in range(rng.integers(3)):
            key.insert(rng.integers(len(key) + 1), None)
        begin, end, strides = rng.integers(1, 4, (3, len(key)))
        bits = rng.integers(0, 2, (5, len(key)))  # begin, end, ellipsis, new axis, shrink
        for i, item in enumerate(key):
            if item is ...:
                bits[2, i] = 1
            elif item is None:
                bits[2:4, i] = 0, 1
            elif isinstance(item, int):
                bits[2:, i], begin[i] = (0, 0, 1), item
            else:
                bits[:, i] = item.start is None, item.stop is None, 0, 0, 0
                begin[i] = begin[i] if item.start is None else item.start
                end[i] = end[i] if item.stop is None else item.stop
                strides[i] = item.step
        check(shape, tuple(key), begin, end, strides, *bits @ 2 ** numpy.arange(len(key)), hybridize=trial % 5 == 0)


def test_bounds_made_inside_forward_need_no_fallback():
    block = Counted(lambda x: npx.strided_slice(x, np.array([1]), [np.array(5)], (2,)))
    assert [block(np.arange(6)).tolist() for _ in range(2)] == [[1, 3]] * 2
    assert block.runs == 1
