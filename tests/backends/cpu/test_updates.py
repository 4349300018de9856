"""What follows an update in a graph reads the updated values."""

import numpy
from numpy.testing import assert_array_equal

from glueball import np, npx
from helpers import Counted


def test_a_copy_in_another_layout_is_not_reused_after_a_write():
    def body(x, rows, other):
        return other + other * other + npx.index_add((x * 2).T, rows, other).astype("float32") * x

    x = np.array(numpy.arange(70 * 70).reshape(70, 70) % 7, "float16")
    given = x, np.arange(70, dtype="int32")[None], np.ones((70, 70), "float16")
    assert_array_equal(Counted(body)(*given), body(*given))
