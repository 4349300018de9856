"""Entries for polynomials."""

import numpy

from glueball import np
from operator_table.entry import Operand, Refusal
from operator_table.statistics import FLOATS, like_numpy

POSITIVE = Operand((3,), 1, 2)

ENTRIES = [
    like_numpy(np.polyval, (4,), (2, 3), dtypes=(*FLOATS, "int64")),
    *(like_numpy(f, (5,), POSITIVE) for f in (np.polyadd, np.polysub, np.polymul)),
    like_numpy(np.polydiv, (5,), POSITIVE, dtypes=FLOATS),
    like_numpy(np.polyder, (5,), options={"m": 2}),
    like_numpy(np.polyint, (3,), (2,), call=lambda f, p, k: f(p, 2, k)),
    like_numpy(np.poly, (4,)),
    like_numpy(np.poly, (3, 3), dtypes=FLOATS),
    like_numpy(np.polyfit, (7,), (7, 2), options={"deg": 2, "cov": True, "w": numpy.arange(1, 8)}, dtypes=FLOATS),
]

TESTED_ELSEWHERE = [np.roots]

REFUSALS = [
    Refusal(lambda: np.polyadd(np.ones((2, 2)), [1]), ValueError, r"polyadd: .* vector, not of shape \(2, 2\)"),
    Refusal(lambda: np.polyder([1, 2], -1), ValueError, "polyder: m must be at least 0"),
    Refusal(lambda: np.polyint([1], 3, [1, 2]), ValueError, "polyint: 3 integrations need one constant or 3"),
    Refusal(lambda: np.poly(np.ones((2, 3))), ValueError, r"poly: .* \(2, 3\)"),
    Refusal(lambda: np.polyfit([1, 2], [1], 1), ValueError, r"polyfit: .* \(2,\) and \(1,\)"),
]
