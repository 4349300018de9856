"""The small functions of `npx` that the operator table cannot check."""

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glueball import autograd, gluon, np, npx

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(params=[False, True], ids=["imperative", "hybridized"])
def as_block(request):
    def make(function):
        block = gluon.nn.HybridLambda(function)
        block.hybridize(request.param, strict=True)
        return block

    return make


def with_gradient(function, values):
    x = np.array(values)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward(np.arange(1, y.size + 1).reshape(y.shape))
    return y.asnumpy(), x.grad.asnumpy()


@pytest.mark.parametrize(
    ("function", "expected"), [(npx.round_ste, [-3, 1, 2, 0, 0, 8388609]), (npx.sign_ste, [-1, 1, 1, 0, 1, 1])]
)
def test_a_gradient_passes_straight_through(function, expected, as_block):
    y, gradient = with_gradient(as_block(function), [-2.5, 0.5, 1.5, 0, 0.49999997, 8388609])
    assert (y.tolist(), gradient.tolist()) == (expected, [1, 2, 3, 4, 5, 6])


def test_straight_through_functions_keep_infinities_and_integers():
    x = np.array([np.inf, -np.inf, np.nan])
    assert_array_equal(npx.round_ste(x).asnumpy(), x.asnumpy())
    assert_array_equal(npx.sign_ste(x).asnumpy(), [1, -1, numpy.nan])
    whole = np.array([2**60 + 1, -3], "int64")
    assert (npx.round_ste(whole).tolist(), npx.sign_ste(whole).tolist()) == ([2**60 + 1, -3], [1, -1])


def test_stop_gradient_gives_a_constant_copy(as_block):
    y, gradient = with_gradient(as_block(lambda x: x * npx.stop_gradient(x)), [3, 5])
    assert (y.tolist(), gradient.tolist()) == ([9, 25], [3, 10])
    x = np.ones(2)
    assert not np.shares_memory(x, npx.stop_gradient(x))


def test_a_constraint_is_checked_on_every_call(as_block):
    block = as_block(lambda x: x * npx.constraint_check(x > 0, "x must be in {x: x > 0}"))
    assert block(np.array([1, 2])).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"x must be in \{x: x > 0\}"):
        block(np.array([1, -2])).wait_to_read()


def test_a_norm_is_summed_in_the_dtype_of_its_result():
    result = npx.norm(np.array([60000, 60000], "float16"), 1, out_dtype="float32")
    assert_array_equal(result.asnumpy(), numpy.float32([120000]), strict=True)


LOGITS = numpy.sin(numpy.arange(40)).reshape(5, 2, 4).astype("float32")


@pytest.mark.parametrize(
    ("arguments", "settings", "from_mxnet"),
    [
        ([[[1, 2, 0], [3, 3, 1]]], {}, [3.3142135, 5.884897]),
        ([[[1, 2, -1], [0, 0, 1]]], {"blank_label": "last"}, [3.540929, 5.737398]),
        ([[[1, 2, 2], [3, 3, 1]], [4, 5], [2, 1], True, True], {}, [2.7035258, 4.8678365]),
    ],
)
def test_ctc_loss_agrees_with_mxnet(arguments, settings, from_mxnet, as_block):
    """The expected losses are what the same calls give in MXNet 2.0.0b1."""
    block = as_block(lambda x: npx.ctc_loss(x, *arguments, **settings))
    assert_allclose(block(np.array(LOGITS)).asnumpy(), from_mxnet, rtol=1e-6)


def test_a_first_blank_has_the_gradient_of_a_last_one(as_block):
    labels = np.array([[1, 2, 0], [3, 3, 1]])
    first = with_gradient(as_block(lambda x: npx.ctc_loss(x, labels)), LOGITS)
    last = with_gradient(lambda x: gluon.loss.CTCLoss("TNC")(x[..., [1, 2, 3, 0]], labels - 1), LOGITS)
    assert_allclose(first[1], last[1], atol=1e-6)
