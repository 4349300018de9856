"""Random hybrid blocks that take inputs of any sizes, and do things with those. No choice depends on a size."""

import math
import random

import numpy

from glueball import gluon, np, npx

SIZES = [0, 1, 1, 2, 2, 3, 5, 8]
THRESHOLD = 0.1234  # which no sum hits, so that rounding decides nothing
FORMULAS = [
    lambda n, m: n,
    lambda n, m: n // 2,
    lambda n, m: n - m,
    lambda n, m: (n * m + 1) % 3,
    lambda n, m: -((n + 2) // (m + 1)),
    lambda n, m: math.ceil(n / 3),
]
FACTORS = [lambda n: 1 / (n + 1), lambda n: math.sqrt(n) / 4, lambda n: (n + 2) ** -0.5, lambda n: n * 0.125 - 0.5]
QUESTIONS = [lambda n, m: n > 0, lambda n, m: n < 6, lambda n, m: n % 2, lambda n, m: n == m, lambda n, m: n > m]
PLAIN_USES = [lambda n: sum(range(n)), lambda n: {1: 3}.get(n, 2), lambda n: len(f"{n * 4}"), numpy.sqrt]


def whole_number(rng, pool):
    sizes = [size for x in pool for size in x.shape]
    return rng.choice(FORMULAS)(rng.choice(sizes), rng.choice(sizes))


def any_slice(rng, pool):
    bounds = [rng.choice([None, None, rng.randint(-4, 4), whole_number(rng, pool)]) for _ in range(2)]
    return slice(*bounds, rng.choice([None, None, None, 2, -1, -3]))


def rearranged(rng, pool, x, axis):
    before = [slice(None)] * axis
    match rng.randrange(9):
        case 0 | 1 | 2:
            return x[(*before, any_slice(rng, pool))]
        case 3:
            return x.transpose(rng.sample(range(x.ndim), x.ndim))
        case 4:
            return x.reshape(x.shape[::-1]) if rng.random() < 0.5 else x.reshape(len(x), math.prod(x.shape[1:]))
        case 5:
            return np.concatenate([x, x[(*before, any_slice(rng, pool))]], axis)
        case 6:
            return np.concatenate([x.reshape(x.size), rng.choice(pool).ravel()])
        case 7:
            return x[(*before, slice(1, None))] - x[(*before, slice(-1))]
    return np.pad(x, 1) if rng.random() < 0.5 else np.roll(x, rng.randint(-3, 3), axis)


def computed(rng, pool, x, axis):
    size, other = x.shape[axis], rng.choice(pool)
    match rng.randrange(9):
        case 0:
            return np.sin(x + whole_number(rng, pool))
        case 1:
            return x * rng.choice(FACTORS)(size)
        case 2:
            return x + np.cos(np.arange(size)).reshape(size, *[1] * (x.ndim - 1 - axis))
        case 3:
            return x.sum(axis, keepdims=x.ndim == 1 or rng.random() < 0.5) / (size + 1)
        case 4:
            return np.tanh(x @ x.swapaxes(-1, -2)) if x.ndim > 1 else np.tanh(x[:, None] * other.ravel()[:6])
        case 5:
            return npx.softmax(x, axis=axis) if rng.random() < 0.5 else np.sin(x.cumsum(axis))
        case 6:
            return x - x.max(axis, keepdims=True) if rng.random() < 0.3 else x * np.tanh(other.sum())
        case 7:
            return x + np.ones((size, *[1] * (x.ndim - 1 - axis))) * np.array(other.shape).sum() / 8
    return np.maximum(x, x[(*[slice(None)] * axis, slice(None, None, -1))] * 0.5)


def by_values(rng, pool, x, axis):
    other, factor = rng.choice(pool), rng.choice(FACTORS)
    match rng.randrange(5):
        case 0:
            picked = x[x > THRESHOLD]
            return picked * factor(len(picked))
        case 1:
            return x[x.sum(tuple(range(1, x.ndim))) < THRESHOLD]
        case 2:
            return npx.cond(other.sum() > THRESHOLD, lambda: x * factor(len(x)), lambda: np.cos(x))
        case 3:
            start = np.zeros(x.shape[1:])
            return npx.foreach(lambda row, last: (row - last, np.tanh(row + last * factor(len(x)))), x, start)[0]
    return npx.while_loop(lambda y: abs(y).sum() > 8 * THRESHOLD, lambda y: (None, y / 2), x, len(other))[1]


def written(rng, pool, x, axis):
    x = x if x is pool[0] or rng.random() < 0.5 else x.copy()
    key = (*[slice(None)] * axis, any_slice(rng, pool))
    match rng.randrange(4):
        case 0:
            x[key] = rng.choice(FACTORS)(x.shape[axis])
        case 1:
            x[key] += 0.5
        case 2:
            x[key] = np.sin(x[key] * 1)
        case 3:
            x[x < THRESHOLD] = 0.75
    return x


def decided(rng, pool, x, axis):
    size, other = x.shape[axis], len(rng.choice(pool))
    if rng.random() < 0.25:
        return x + float(rng.choice(PLAIN_USES)(size)) / 8
    return x * 0.5 if rng.choice(QUESTIONS)(size, other) else np.cos(x)


class _Steps:
    """A function of its seed. Guards are told so, since they could not prove it of a generator."""

    __glueball_unguarded__ = True

    def __init__(self, seed):
        self.seed = seed

    def run(self, x, y, z):
        rng = random.Random(self.seed)
        pool = [x, y, z, rng.choice([np.add, np.multiply])(x, z), np.tanh(x.T @ y)]
        for _ in range(rng.randint(2, 7)):
            (step,) = rng.choices([rearranged, computed, by_values, written, decided], [8, 8, 3, 3, 1])
            operand = rng.choice(pool[-2:] if rng.random() < 0.7 else pool)
            pool.append(step(rng, pool, operand, rng.randrange(operand.ndim)))
        return [pool[-1], *rng.choices(pool[3:], k=2)]


class SizedProgram(gluon.HybridBlock):
    def __init__(self, seed):
        super().__init__()
        self.steps = _Steps(seed)

    def forward(self, x, y, z):
        return self.steps.run(x, y, z)


def inputs_at(sizes):
    """New arrays each time, since a program may write to them."""
    a, b, c = sizes
    rng = numpy.random.default_rng(sizes)
    return [np.array(rng.uniform(-1, 1, shape)) for shape in [(a, b), (a, c), (b,)]]


def sizes_for(seed):
    """The example's, and then others: unrelated ones, equal ones, and all of 1."""
    rng = random.Random(f"sizes {seed}")
    example = tuple(rng.choices([1, 2, 3, 4], k=3))
    return [example, *(tuple(rng.choices(SIZES, k=3)) for _ in range(4)), (rng.randint(2, 6),) * 3, (1, 1, 1)]
