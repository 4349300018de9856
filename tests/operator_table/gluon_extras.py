"""Entries for the small functions of `npx`. Those with a straight-through gradient have tests of their own."""

import numpy

from glueball import np, npx
from operator_table.entry import FLOATS, Refusal, entry


def norm(x, ord=2, axis=None, keepdims=False):
    return numpy.atleast_1d((abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord))


ENTRIES = [
    *(entry(npx.add_n, lambda *arrays: sum(arrays), *[(2, 3)] * count, dtypes=FLOATS[:2]) for count in (1, 3)),
    entry(npx.cast, numpy.asarray, (2, 3), options={"dtype": "float64"}, result="float64", exact=True),
    *(
        entry(npx.norm, norm, (2, 3, 4), options=options)
        for options in ({}, {"ord": 1, "axis": 1}, {"axis": (0, 2), "keepdims": True})
    ),
]
TESTED_ELSEWHERE = [npx.stop_gradient, npx.round_ste, npx.sign_ste, npx.constraint_check, npx.ctc_loss]
LOGITS = numpy.zeros((3, 1, 4), "float32")
REFUSALS = [
    Refusal(lambda: npx.add_n(np.ones((2, 3)), np.ones(3)), ValueError, r"add_n: .*\(2, 3\), \(3,\)"),
    Refusal(lambda: npx.add_n([np.ones(2), np.ones(2)]), TypeError, r"add_n\(\*arrays\)"),
    Refusal(lambda: npx.add_n(), TypeError, "add_n: takes one or more"),
    Refusal(lambda: npx.norm(np.ones(2), 3), ValueError, "norm: ord must be 1 or 2, not 3"),
    Refusal(lambda: npx.constraint_check(np.ones(2), ""), TypeError, "constraint_check: takes bools"),
    Refusal(lambda: npx.ctc_loss(LOGITS, [[1]], blank_label="middle"), ValueError, "ctc_loss: blank_label"),
    Refusal(lambda: npx.ctc_loss(LOGITS, [[1]], [2]), ValueError, "ctc_loss: .*use_data_lengths"),
    Refusal(lambda: npx.ctc_loss(LOGITS, [[1, -1]]), IndexError, "label -1 is not a class from 1 to 3; 0 is the blank"),
    Refusal(lambda: npx.ctc_loss(LOGITS, [[0, 1]]), IndexError, "ctc_loss: label 0 is not"),
    Refusal(lambda: npx.ctc_loss(LOGITS, [[4]]), IndexError, "ctc_loss: label 4 is not"),
]
