"""Entries for index arrays and masks."""

import operator

import numpy

from glueball import np
from operator_table.entry import ALL, INTEGERS, Operand, Refusal, entry

ROWS = Operand((2, 5), -4, 3, "int32")
COLUMNS = Operand((5,), 0, 2, "uint8")


def mask(*shape):
    return Operand(shape, dtype="bool")


def read(label, key, *operands):
    call = lambda f, x, *indices: f(x, key(*indices))  # noqa: E731
    return entry(operator.getitem, operator.getitem, *operands, call=call, label=label, dtypes=ALL, exact=True)


def written(label, key, *operands, value=lambda v, picked: v):
    def call(f, x, v, *indices):
        x = x.copy()
        f(x, key(*indices), value(v, lambda: x[key(*indices)]))
        return x

    return entry(operator.setitem, operator.setitem, *operands, call=call, label=label, dtypes=ALL, exact=True)


ENTRIES = [
    read("rows", lambda i: i, (4, 3), ROWS),
    read("columns", lambda i: (slice(None, None, -1), i), (4, 3, 2), COLUMNS),
    read("apart", lambda i, j: (i, slice(1, None), j), (4, 3, 3), ROWS, COLUMNS),
    read("mask", lambda m: m, (4, 37), mask(4, 37)),
    read("inner_mask", lambda m: (slice(None), m, 1), (2, 3, 4, 2), mask(3, 4)),
    written("rows", lambda i: i, (4, 3), (5, 3), ROWS),
    written("apart", lambda i, j: (i, slice(1, None), j), (4, 3, 3), (2,), ROWS, COLUMNS),
    written("mask_fill", lambda m: m, (4, 37), (), mask(4, 37)),
    written("mask_fill_rows", lambda m: (slice(None), m), (2, 5, 3), (2, 1, 3), mask(5)),
    written("mask", lambda m: m, (4, 37), (), mask(4, 37), value=lambda v, picked: picked()[::-1]),
    *(
        entry(shift, shift, Operand((37,), -100, 100), Operand((37,), 0, 9), dtypes=INTEGERS)
        for shift in (operator.lshift, operator.rshift)
    ),
]

REFUSALS = [
    Refusal(lambda: np.zeros((3, 2))[0, [0, 2]], IndexError, "index 2 is out of range for axis 1, whose size is 2"),
    Refusal(lambda: np.zeros((3, 0))[[-4]], IndexError, "index -4 is out of range for axis 0"),
    Refusal(lambda: np.zeros(3)[numpy.array([2**64 - 1], "uint64")], IndexError, "index 18446744073709551615"),
    Refusal(lambda: np.zeros(3)[np.array([0, 1.5])], IndexError, r"whole numbers, not 1.5 \(at position 1\)"),
    Refusal(lambda: np.zeros(3)[np.array([np.nan])], IndexError, "whole numbers, not nan"),
    Refusal(lambda: np.zeros(3)[[2**70]], IndexError, "fit 64 bits"),
    Refusal(lambda: np.zeros(3)[[[0], [0, 1]]], IndexError, "equally long"),
    Refusal(lambda: np.zeros((3, 3))[[0, 1], [0, 1, 2]], IndexError, r"\(2,\) and \(3,\) do not broadcast"),
    Refusal(lambda: np.zeros((5, 4))[np.zeros((4, 4), bool)], IndexError, r"must have shape \(5, 4\)"),
    Refusal(lambda: np.zeros(3)[np.zeros((3, 1), bool)], IndexError, "2 indices are too many"),
    Refusal(lambda: operator.setitem(np.zeros(3), np.ones(3, bool), [1, 2]), ValueError, r"\(2,\) into shape \(3,\)"),
]
