"""A Size computes what an int would, at the example and at all other values that meet its conditions."""

import itertools
import math
import operator
import random

import pytest

from glueball.pyx import formulas
from glueball.pyx.sizes import Size, Valuation
from glueball.pyx.symbolic_layout import slice_in
from glueball.pyx.symbols import Symbols

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv, min, max]
UNARY = [abs, operator.neg, math.ceil, math.floor, lambda x: x**2, bool]


def program(seed, numbers):
    rng, pool = random.Random(seed), list(numbers)
    for _ in range(rng.randint(1, 8)):
        a, b = rng.choice(pool[-3:]), rng.choice([*pool, -3, 1, 2, 4])
        match rng.randrange(5):
            case 0:
                pool.append(rng.choice(UNARY)(a))
            case 1:
                pool.append(a if rng.choice(list(formulas.RELATIONS.values()))(a, b) else b)
            case _:
                pool.append(rng.choice(ARITHMETIC)(*rng.sample([a, b], 2)))
    return tuple(pool)


def served(function, examples, grid):
    """How many points of the grid the trace at the examples serves. It has to be right at those."""
    symbols = Symbols()
    traced = function([Size(symbols, symbols.new("n", example)) for example in examples])
    assert all(condition.holds(examples) for condition in symbols.conditions)
    symbols.close()
    points = [point for point in grid if all(condition.holds(point) for condition in symbols.conditions)]
    for point in points:
        assert repr(Valuation(point)(traced)) == repr(function(point)), f"traced at {examples}, called at {point}"
    return len(points)


def test_random_arithmetic():
    grid, counts = list(itertools.product(range(1, 7), repeat=2)), []
    for seed in range(600):
        examples = random.Random(seed).choice(grid)
        try:
            program(seed, examples)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError):
                served(lambda numbers, seed=seed: program(seed, numbers), examples, grid)
        else:
            counts.append(served(lambda numbers, seed=seed: program(seed, numbers), examples, grid))
    assert sum(counts) > len(counts) * len(grid) / 2


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_slices(step):
    for start, stop, example in itertools.product([None, 0, 2, -2, 7], [None, 0, 3, -1, -9], [1, 3, 8]):
        served(
            lambda numbers, bounds=(start, stop): slice_in(numbers[0], *bounds, step)[:2],
            [example],
            [(n,) for n in range(1, 12)],
        )
        first, count, stride = slice_in(example, start, stop, step)
        assert [first + stride * i for i in range(count)] == list(range(example))[start:stop:step]
