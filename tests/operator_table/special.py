"""Entries for the gamma functions and erfinv."""

import math
import statistics

import numpy

from glueball import np, npx
from operator_table.entry import Operand, Refusal, entry


def digamma(x):
    """The recurrence, up to where three terms of the asymptotic series are enough."""
    far = x + 1000
    return math.fsum(
        [math.log(far), -0.5 / far, -1 / (12 * far**2), 1 / (120 * far**4), *(-1 / (x + numpy.arange(1000)))]
    )


def erfinv(x):
    return statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)


# All dtypes are computed in float64. tests/nd/ops/test_special_functions.py covers the others, and the whole range.
ENTRIES = [
    entry(function, numpy.vectorize(reference), Operand((9,), low, high), dtypes=("float64",))
    for function, reference, low, high in [
        (npx.gamma, math.gamma, -0.8, -0.2),
        (npx.gammaln, math.lgamma, 0.2, 25),
        (npx.digamma, digamma, 0.2, 25),
        (npx.erfinv, erfinv, -0.99, 0.99),
    ]
]
REFUSALS = [Refusal(lambda: npx.gamma(np.ones(2, "complex64")), TypeError, "gamma: .*complex")]
