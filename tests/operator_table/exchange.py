"""Entries for random distributions, and the functions that exchange arrays with the outside."""

import numpy

from glueball import np, npx
from operator_table.entry import Operand, Refusal, entry

random = np.random
POSITIVE, CHANCES = Operand((3,), 1, 2), Operand((3,), 0.1, 0.3, "float64")
FIXED = Operand((3,), 1, 2, "float64")
DOUBLE = ("float64",)


def _in_own_dtype(f, *parameters):
    return f(*parameters, size=(2, 3), dtype=parameters[0].dtype)


def _times(f, x, *parameters):
    return x * f(*parameters, size=(2, 3))


def _correlated(f, mean, a):
    return f(mean, a @ a.swapaxes(-1, -2) + np.identity(3), 2, dtype=mean.dtype)


def _shuffled(f, x):
    copy = x.copy()
    f(copy)
    return copy


# Their distributions are tested in test_distributions.py.
ENTRIES = [
    *(
        entry(f, None, Operand((2, 1), -1, 1), POSITIVE, call=_in_own_dtype, dtypes=DOUBLE)
        for f in (random.gumbel, random.laplace, random.logistic, random.lognormal)
    ),
    *(
        entry(f, None, POSITIVE, call=_in_own_dtype, dtypes=DOUBLE)
        for f in (random.exponential, random.rayleigh, random.weibull, random.pareto, random.power)
    ),
    entry(random.gamma, None, POSITIVE, FIXED, call=lambda f, scale, k: f(k, scale, dtype="float64"), dtypes=DOUBLE),
    *(entry(f, None, (3,), FIXED, FIXED, call=_times, dtypes=DOUBLE) for f in (random.beta, random.f)),
    *(
        entry(f, None, (3,), FIXED, call=_times, dtypes=DOUBLE)
        for f in (random.chisquare, random.standard_t, random.poisson, random.dirichlet)
    ),
    entry(random.geometric, None, (3,), CHANCES, call=_times, dtypes=DOUBLE),
    *(
        entry(f, None, (3,), Operand((), 5, 9, "int32"), CHANCES, call=_times, dtypes=DOUBLE)
        for f in (random.binomial, random.negative_binomial, random.multinomial)
    ),
    *(entry(f, None, (3,), call=_times, dtypes=DOUBLE) for f in (random.random, random.standard_normal)),
    *(entry(f, None, (3,), call=lambda f, x: x * f(2, 3), dtypes=DOUBLE) for f in (random.rand, random.randn)),
    entry(random.choice, None, (3, 2), CHANCES, call=lambda f, a, p: f(a, 5, p=p / p.sum()), dtypes=DOUBLE),
    entry(random.permutation, None, (5, 2), dtypes=DOUBLE),
    entry(random.shuffle, None, (5, 2), call=_shuffled, dtypes=DOUBLE),
    entry(random.multivariate_normal, None, (3,), Operand((2, 3, 3), -1, 1), call=_correlated, dtypes=DOUBLE),
]

REFUSALS = [
    Refusal(lambda: random.normal(0, np.array([1, -2])), ValueError, "normal: scale cannot be negative, got -2"),
    Refusal(lambda: random.normal(np.array([1j])), TypeError, "normal: .*complex64"),
    Refusal(lambda: random.exponential([1, -1]), ValueError, "exponential: scale .*-1"),
    Refusal(lambda: random.weibull(0), ValueError, "weibull: a must be positive"),
    Refusal(lambda: random.beta(1, numpy.array([1, -3])), ValueError, "beta: b .*-3"),
    Refusal(lambda: random.gamma(1, size=-1), ValueError, r"gamma: size \(-1,\)"),
    Refusal(lambda: random.binomial(2.5, 0.5), ValueError, "binomial: n .*2.5"),
    Refusal(lambda: random.binomial(2, numpy.nan), ValueError, "binomial: p .*nan"),
    Refusal(lambda: random.geometric(0), ValueError, "geometric: p .*0"),
    Refusal(lambda: random.poisson(1e30), ValueError, "poisson: lam"),
    Refusal(lambda: random.poisson(1000, dtype="int8"), OverflowError, "poisson: .*int8"),
    Refusal(lambda: random.multinomial(3, [0.7, 0.7, 0]), ValueError, "multinomial: .*1.4"),
    Refusal(lambda: random.choice(3, 4, replace=False), ValueError, "choice: .*3 items without replacement"),
    Refusal(lambda: random.choice(0), ValueError, "choice: .*0 items"),
    Refusal(lambda: random.choice(2, p=[0.2, 0.2]), ValueError, "choice: p adds up to 0.4"),
    Refusal(lambda: random.choice(3, p=[0.5, 0.5]), ValueError, r"choice: p .*\(3,\)"),
    Refusal(lambda: random.choice(2, 2, False, [1, 0]), ValueError, "choice: too few"),
    Refusal(lambda: random.permutation(2.5), TypeError, "permutation: .*2.5"),
    Refusal(lambda: random.shuffle([1, 2]), TypeError, "shuffle: .*Glueball array"),
    Refusal(lambda: random.dirichlet([1, 0]), ValueError, "dirichlet: alpha"),
    Refusal(lambda: random.multivariate_normal([0, 0], [[1, 2], [2, 1]]), ValueError, "least eigenvalue -1"),
    Refusal(lambda: random.multivariate_normal([0, 0], [[1, 0.5], [0, 1]]), ValueError, "not symmetric"),
    Refusal(lambda: random.multivariate_normal([0], [[1, 0], [0, 1]]), ValueError, r"\(1,\) and \(2, 2\)"),
]

TESTED_ELSEWHERE = [
    *(np.from_dlpack, np.frombuffer, np.shares_memory, np.may_share_memory, np.fromiter, np.loadtxt, np.genfromtxt),
    *(np.array2string, np.array_repr, np.array_str, np.get_printoptions, np.printoptions, np.save, np.savez, np.load),
    *(npx.from_numpy, npx.to_dlpack_for_read, npx.to_dlpack_for_write, npx.save, npx.savez),
    *(np.savetxt, np.savez_compressed, npx.load, npx.save_safetensors, np.errstate),
]
