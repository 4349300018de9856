"""`out=` beyond the elementwise functions: its shape must be the result's, and its precision is used."""

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import np

SMALLER_THAN_OUT = {
    "sum": lambda x, out: x.sum(0, out=out),
    "argmax": lambda x, out: x.argmax(out=out),
    "dot": lambda x, out: np.dot(x, x[0], out),
    "einsum": lambda x, out: np.einsum("ii", x, out=out),
    "take": lambda x, out: x.take([1], out=out),
    "concatenate": lambda x, out: np.concatenate([x[0, :1], x[1, :1]], out=out),
    "draws": lambda x, out: np.random.normal(size=2, out=out),
}


@pytest.mark.parametrize("name", SMALLER_THAN_OUT)
def test_a_result_is_not_repeated_to_fill_out(name):
    out = np.zeros((2, 2))
    with pytest.raises(ValueError, match=r"out=: .* does not fit an array of shape \(2, 2\)"):
        SMALLER_THAN_OUT[name](np.ones((2, 2)), out)
    assert not out.any()


def test_elementwise_results_broadcast():
    first, second = np.zeros(2), np.zeros(2)
    assert np.add(np.array(1), 2, first).tolist() == [3, 3]
    assert [x.tolist() for x in np.divmod(np.array(7), 2, first, second)] == [[3, 3], [1, 1]]


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "var", "std", "trace", "nansum", "nanmean", "nanstd", "cumsum", "nancumprod"]
)
def test_a_wider_out_gets_its_precision(name, dtype):
    values = numpy.array([[60000, 1, 0.1], [7, 60000, 3.3]]).astype(dtype)
    expected = getattr(numpy, name)(values.astype("float64"))
    out = np.zeros(expected.shape, "float64")
    assert getattr(np, name)(np.asarray(values), out=out) is out
    assert_allclose(out.asnumpy(), expected, rtol=1e-14)
