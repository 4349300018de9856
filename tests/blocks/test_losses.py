"""Losses against their definitions in NumPy, and finite differences of those."""

import itertools
import math

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from glueball import np
from glueball.gluon import loss as L
from helpers import recorded, variable

DRAW = numpy.random.default_rng(0)
X, Y, Z = DRAW.normal(size=(3, 3, 2, 4))
P, Q = DRAW.dirichlet(numpy.ones(4) * 3, (2, 3, 2))
SIGNS, WEIGHTS = numpy.sign(Z), DRAW.random((3, 1, 1))
WORDS = [[0, 1, 1], [1, -1, -1], [-1, -1, -1]]


def softmax(x):
    return numpy.exp(x) / numpy.exp(x).sum(-1, keepdims=True)


def mean(losses):
    return losses.mean((1, 2))


def binary(p, y, gain=1):
    return mean(-gain * y * numpy.log(p) - (1 - y) * numpy.log(1 - p))


def cosine(a, b):
    cos = (a * b).sum(-1) / numpy.linalg.norm(a, axis=-1) / numpy.linalg.norm(b, axis=-1)
    return numpy.where(SIGNS[..., 0] == 1, 1 - cos, (cos + 0.3).clip(0)).mean(1)


def sdml(a, b):
    wanted = numpy.where(numpy.eye(3), 0.8, 0.1)
    return 2 * (wanted * numpy.log(wanted / softmax(numpy.array([-((row - b) ** 2).sum(1) for row in a])))).mean(1)


def every_alignment(logits, lengths=(5, 5, 5)):
    losses = []
    for chances, word, steps in zip(softmax(logits), WORDS, lengths, strict=True):
        paths = itertools.product(range(3), repeat=steps)
        fitting = [p for p in paths if [c for c, _ in itertools.groupby(p) if c != 2] == [c for c in word if c >= 0]]
        losses.append(-math.log(sum(chances[range(steps), path].prod() for path in fitting)))
    return numpy.array(losses)


# The loss, its definition, the arguments that get gradients, and any others.
CASES = [
    (L.L2Loss(3), lambda x, y, w: mean(1.5 * w * (x - y) ** 2), (X, Y, WEIGHTS), ()),
    (L.L1Loss(batch_axis=-1), lambda x, y: abs(x - y).mean((0, 1)), (X, Y), ()),
    (L.HuberLoss(2), lambda x, y: mean(abs(x - y) - 1 + (2 - abs(x - y)).clip(0) ** 2 / 4), (X, Y * 2), ()),
    (L.PoissonNLLLoss(), lambda x, y: mean(numpy.exp(x) - x * y), (X, P), ()),
    (L.PoissonNLLLoss(from_logits=False), lambda x, y: mean(x - y * numpy.log(x + 1e-8)), (P, Q), ()),
    (L.SoftmaxCELoss(sparse_label=False), lambda x, p: -4 * mean(p * numpy.log(softmax(x))), (X, P), ()),
    (L.SigmoidBCELoss(), lambda x, y: binary(1 / (1 + numpy.exp(-x)), y, Q[0]), (X, P), (None, Q[0])),
    (L.SigmoidBCELoss(from_sigmoid=True), binary, (Q, P), ()),
    (L.KLDivLoss(), lambda x, p: mean(p * (numpy.log(p) - x)), (numpy.log(Q), P), ()),
    (L.KLDivLoss(False), lambda x, p: mean(p * numpy.log(p / softmax(x))), (X, P), ()),
    (L.HingeLoss(), lambda x: mean((1 - x * SIGNS).clip(0)), (X,), (SIGNS,)),
    (L.SquaredHingeLoss(0.5), lambda x: mean((0.5 - x * SIGNS).clip(0) ** 2), (X,), (SIGNS,)),
    (L.LogisticLoss(), lambda x: mean(numpy.log1p(numpy.exp(-x * SIGNS))), (X,), (SIGNS,)),
    (L.LogisticLoss(label_format="binary"), lambda x: mean(numpy.log1p(numpy.exp(-x * SIGNS))), (X,), (SIGNS > 0,)),
    (L.TripletLoss(3), lambda x, y, z: (3 + 8 * mean((x - y) ** 2 - (x - z) ** 2)).clip(0), (X, Y, Z), ()),
    (L.CosineEmbeddingLoss(margin=-0.3), cosine, (X, Y), (SIGNS[..., 0],)),
    (L.SDMLLoss(0.2, 2), sdml, (X[:, 0], Y[:, 0]), ()),
    (L.SDMLLoss(0.2, 2, 1), lambda a, b: sdml(a.T, b.T), (X[:, 0].T, Y[:, 0].T), ()),
    (L.CTCLoss(), every_alignment, (DRAW.normal(size=(3, 5, 3)),), (WORDS,)),
    (L.CTCLoss(), lambda x: every_alignment(x, (4, 2, 0)), (DRAW.normal(size=(3, 5, 3)),), (WORDS, [4, 2, 0])),
]
each_loss = pytest.mark.parametrize(
    ("loss", "definition", "arguments", "others"), CASES, ids=[type(case[0]).__name__ for case in CASES]
)


@each_loss
def test_values_and_gradients(loss, definition, arguments, others, hybridize):
    loss.hybridize(hybridize, strict=True)
    inputs = [variable(x, "float64") for x in arguments]
    result = recorded(loss, *inputs, *(x if x is None else np.asarray(x) for x in others))
    assert_allclose(result.asnumpy(), definition(*arguments), rtol=1e-9, atol=1e-10, strict=True)
    draw = numpy.random.default_rng(1)
    cotangent = draw.normal(size=result.shape)
    result.backward(np.asarray(cotangent))
    for position, x in enumerate(inputs):
        for step in draw.normal(size=(3, *x.shape)):
            moved = [
                [*arguments[:position], arguments[position] + h * step, *arguments[position + 1 :]]
                for h in (1e-6, -1e-6)
            ]
            derivative = cotangent @ (definition(*moved[0]) - definition(*moved[1])) / 2e-6
            assert_allclose((x.grad.asnumpy() * step).sum(), derivative, rtol=1e-6, atol=1e-8)


@each_loss
def test_float16_stays_float16_on_its_device(loss, definition, arguments, others):
    loss.hybridize(False)
    rounded = [x.astype("float16") for x in arguments]
    result = loss(*(x if x is None else np.array(x, "float16", mx.cpu(1)) for x in (*rounded, *others)))
    assert (result.dtype, result.device) == ("float16", mx.cpu(1))
    assert_allclose(result.asnumpy(), definition(*(x.astype(float) for x in rounded)), rtol=2e-3)


@pytest.mark.parametrize(
    ("loss", "pred", "others", "values", "gradient"),
    [
        (
            L.SigmoidBCELoss(),
            [-200, 0, 200, 20],
            [[1, 1, 0, 1]],
            [200, 0.693147, 200, 2.06115e-9],
            [-1, -0.5, 1, -2.06115e-9],
        ),
        (L.LogisticLoss(), [-200, 0, 200], [[1, -1, 1]], [200, 0.693147, 0], [-1, 0.5, 0]),
        (L.SigmoidBCELoss(True), [0, 1], [[0, 1]], [0, 0], [1, -1]),
        (L.HuberLoss(), [1e30, 0, math.inf], [[0, 0, 0]], [1e30, 0, math.inf], [1, 0, 1]),
        (L.SigmoidBCELoss(), [-math.inf, math.inf] * 2, [[0, 1, 1, 0]], [0, 0, math.inf, math.inf], [0, 0, -1, 1]),
        (L.SigmoidBCELoss(), [-math.inf], [[1], 1, [0]], [0], [0]),
        (L.LogisticLoss(), [-math.inf, math.inf], [[-1, 1]], [0, 0], [0, 0]),
        (L.SquaredHingeLoss(), [-math.inf, math.inf], [[-1, 1]], [0, 0], [0, 0]),
        (L.PoissonNLLLoss(), [-math.inf, math.inf], [[0, 1]], [0, math.inf], [0, math.inf]),
        (L.SoftmaxCELoss(), [[0, -math.inf]] * 2, [[0, 1], [1, 0]], [0, 0], [[0, 0]] * 2),
        (L.SoftmaxCELoss(from_logits=True), [[math.nan, 0]], [[0]], [math.nan], [[-1, 0]]),
        (L.CosineEmbeddingLoss(), [[1e-20, 0], [1e20, 0]], [[[1e-20, 0]] * 2, [1, 1]], [0, 0], [[0, 0]] * 2),
        (L.KLDivLoss(False), [[0, -math.inf]], [[[1, 0]]], [0], [[0, 0]]),
        (L.SoftmaxCELoss(sparse_label=False), [[0, -math.inf]], [[[1, 0]]], [0], [[0, 0]]),
        (L.PoissonNLLLoss(compute_full=True), [0, 0], [[0, 50]], [1, 1 + math.lgamma(51) - 1 / 600], [1, -49]),
        (L.CosineEmbeddingLoss(), [[0, 0]], [[[0, 0]], [1]], [1], [[0, 0]]),
        (
            L.CTCLoss(),
            [[[0, 0]] * 2] * 2,
            [[[0, 0], [-1, -1]]],
            [math.inf, math.log(4)],
            [[[0, 0]] * 2, [[0.5, -0.5]] * 2],
        ),
        (L.CTCLoss(), [[[0, -math.inf, 0], [math.nan] * 3]], [[[0]], [1]], [math.log(2)], [[[-0.5, 0, 0.5], [0] * 3]]),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, L.Loss) else "",
)
def test_extremes(loss, pred, others, values, gradient, hybridize):
    loss.hybridize(hybridize, strict=True)
    pred = variable(pred)
    result = recorded(loss, pred, *map(np.array, others))
    result.backward()
    assert_allclose(result.asnumpy(), values, rtol=1e-5, atol=1e-30)
    assert_allclose(pred.grad.asnumpy(), gradient, rtol=1e-5, atol=1e-30)


SQUARE, CHANCES = DRAW.normal(size=(3, 3)), DRAW.dirichlet(numpy.ones(3), 3)
# With as many columns as samples.
WEIGHABLE = [
    *((loss, SQUARE, CHANCES) for loss in (L.L1Loss(), L.L2Loss(), L.HuberLoss(), L.PoissonNLLLoss())),
    *(
        (loss, SQUARE, CHANCES)
        for loss in (L.SigmoidBCELoss(), L.KLDivLoss(False), L.SoftmaxCELoss(sparse_label=False))
    ),
    *((loss, SQUARE, numpy.sign(SQUARE.T)) for loss in (L.HingeLoss(), L.SquaredHingeLoss(), L.LogisticLoss())),
    (L.SigmoidBCELoss(True), CHANCES, CHANCES.T),
    (L.KLDivLoss(), numpy.log(CHANCES), CHANCES[::-1]),
    (L.SoftmaxCELoss(), SQUARE, [2, 0, 1]),
    (L.SoftmaxCELoss(from_logits=True), numpy.log(CHANCES), [2, 0, 1]),
    (L.TripletLoss(9), SQUARE, CHANCES, SQUARE.T),
    (L.CosineEmbeddingLoss(), SQUARE, CHANCES, [1, 1, -1]),
    (L.CTCLoss(), DRAW.normal(size=(3, 5, 3)), WORDS),
]
each_weighable = pytest.mark.parametrize("case", WEIGHABLE, ids=lambda case: type(case[0]).__name__)


def values_and_gradient(loss, pred, *others, weights=None):
    pred = variable(pred, "float64")
    result = recorded(lambda: loss(pred, *(np.array(x, "float64") for x in others), sample_weight=weights))
    result.backward()
    return result.asnumpy(), pred.grad.asnumpy().reshape(3, -1)


@each_weighable
def test_a_vector_weights_the_samples_and_a_weight_of_zero_hides_anything(case, hybridize):
    loss, *arguments = case
    loss.hybridize(hybridize, strict=True)
    values, gradient = values_and_gradient(loss, *arguments)
    weights = numpy.array([2, 0, 0.5])
    learned = variable(weights, "float64")
    for position, spoiled in itertools.product(range(len(arguments)), (math.nan, math.inf, -math.inf, -100, 1e200)):
        changed = [numpy.array(x, float) for x in arguments]
        changed[position][1] = spoiled
        found = values_and_gradient(loss, *changed, weights=learned)
        assert_allclose(found[0], values * weights, rtol=1e-12)
        assert_allclose(found[1], gradient * weights[:, None], rtol=1e-9, atol=1e-15)
    values_and_gradient(loss, *arguments, weights=learned)
    assert_allclose(learned.grad.asnumpy(), values, rtol=1e-12)


@pytest.mark.parametrize(
    ("weights", "aligned"),
    [(P[..., 0], P[..., :1]), (P[0], P[:1]), (P[:, 0, 0], P[:, :1, :1]), (P[0, :1], P[:1, :1]), (3, 3)],
)
def test_weights_with_fewer_axes(weights, aligned):
    assert_allclose(L.L1Loss()(*map(np.asarray, (X, Y, weights))).asnumpy(), mean(abs(X - Y) * aligned))


def test_weights_follow_the_batch_axis_and_the_labels():
    weights, classes = P[0, 0], (P[:, 0] > 0.25).astype(int)
    assert_allclose(L.L1Loss(batch_axis=2)(*map(np.asarray, (X, Y, weights))), abs(X - Y).mean((0, 1)) * weights)
    picked = numpy.take_along_axis(softmax(X.swapaxes(1, 2)), classes[..., None], 2)[..., 0]
    found = L.SoftmaxCELoss(1)(*map(np.asarray, (X, classes, Q[:, 0])))
    assert_allclose(found.asnumpy(), -(numpy.log(picked) * Q[:, 0]).mean(1))


def test_float16_overflows_only_if_the_result_does():
    logits, weights = np.array([[60000, -60000]], "float16"), np.array([0.25], "float16")
    assert L.SoftmaxCELoss()(logits, np.array([1]), weights).tolist() == [30000]
    assert L.SoftmaxCELoss(sparse_label=False)(logits, np.array([[0.75, 0.25]], "float16")).tolist() == [30000]
    assert L.CTCLoss(weight=0.25)(logits[None], np.array([[-1]])).tolist() == [30000]


@pytest.mark.parametrize("kind", [L.HingeLoss, L.L2Loss])
def test_checks_and_weights_are_exported(kind, tmp_path):
    loss, pred, weights = kind(), np.array([[0.5, 2], [3, 1], [0, 0]]), np.array([2, 0, 1])
    label = np.array([[1, -1], [math.nan, 0], [1, 1]])
    symbol, _ = loss.export(tmp_path / "loss", inputs=[pred, label, weights])
    imported = mx.gluon.SymbolBlock.imports(symbol)
    expected = [3.5, 0] if kind is L.HingeLoss else [4.625, 0]
    assert imported(pred[:2], label[:2], weights[:2]).tolist() == expected
    if kind is L.HingeLoss:
        with pytest.raises(ValueError, match="neither -1 nor 1"):
            imported(pred, label, weights + 1)


def test_narrow_labels_and_predictions_lose_nothing():
    assert L.L1Loss()(np.array([1], "uint8"), np.array([3], "uint8")).tolist() == [2]
    assert L.KLDivLoss()(np.zeros((1, 2), "float16"), np.array([[0, 1]], "float16")).tolist() == [0]
    assert L.L2Loss()(np.array([[300, 0]], "float16"), np.zeros((1, 2), "float16")).tolist() == [22496]


def test_ctc_over_many_steps():
    """With equal logits, the loss counts alignments: n distinct labels in t steps have C(t + n, 2n)."""
    logits = variable(numpy.zeros((1, 400, 40)))
    result = recorded(L.CTCLoss(), logits, np.arange(30)[None])
    result.backward()
    assert_allclose(result.item(), 400 * math.log(40) - math.log(math.comb(430, 60)), rtol=1e-6)
    assert_allclose(logits.grad[0, 0, -1].item(), 1 / 40 - 370 / 430, rtol=1e-5)


def test_ctc_reads_new_lengths_on_each_call_and_takes_empty_input(hybridize):
    loss, logits = L.CTCLoss(), DRAW.normal(size=(3, 5, 3))
    loss.hybridize(hybridize, strict=True)
    for lengths in ([5, 1, 3], [4, 5, 5]):
        result = loss(np.asarray(logits), np.array(WORDS), np.array(lengths))
        assert_allclose(result.asnumpy(), every_alignment(logits, lengths))
    assert loss(np.zeros((0, 2, 3)), np.zeros((0, 1))).shape == (0,)
    assert_array_equal(loss(np.zeros((2, 0, 3)), np.array([[0], [-1]])).asnumpy(), [math.inf, 0])
    assert_allclose(loss(np.zeros((1, 2, 3)), np.zeros((1, 0))).item(), math.log(9), rtol=1e-6)
    assert math.isnan(loss(np.full((1, 2, 3), math.nan), np.zeros((1, 1))).item())


@pytest.mark.parametrize(
    ("loss", "arguments", "error", "message"),
    [
        (L.CTCLoss(), (X, [[3], [0], [0]]), IndexError, "label 3 is not a class from 0 to 2"),
        (L.CTCLoss(), (X, [[-1, 1]] * 3), IndexError, "label -1 .* pads the end"),
        (L.CTCLoss(), (X, [[0.5]] * 3), IndexError, "label 0.5"),
        (L.CTCLoss(), (X, [[0]] * 3, [1, 3, 1]), ValueError, "pred_lengths: length 3"),
        (L.CTCLoss("TNC"), (X, [[0]] * 3), ValueError, "do not fit the layouts"),
        (L.SDMLLoss(), (X[0, :1], Y[0, :1]), ValueError, "at least two samples"),
        (L.HingeLoss(), (X, Y[0]), ValueError, "need as many labels"),
        (L.L1Loss(), (X, Y, [1, 2, 3, 4]), ValueError, r"sample_weight of shape \(4,\) does not fit"),
        (L.L1Loss(), (X[:2, :, :2], Y[:2, :, :2], Y[0, :, :2]), ValueError, "both the first and the last axes"),
        (L.L2Loss(), (X, Y.reshape(4, 6)), ValueError, "other axes than the predictions"),
        (L.L2Loss(np.ones(4)), (X, Y), TypeError, "weight must be one number"),
        *(
            (loss, ([1, 2], [1, label]), ValueError, f"label {label}.0 is neither -1 nor 1")
            for loss in (L.HingeLoss(), L.SquaredHingeLoss(), L.LogisticLoss())
            for label in (0, 2)
        ),
        *(
            (loss, ([0.5, 0.5], [1, label], [0, 1]), ValueError, f"label {label}.0 is not from 0 to 1")
            for loss in (L.SigmoidBCELoss(), L.SigmoidBCELoss(True), L.LogisticLoss(label_format="binary"))
            for label in (-1, 255)
        ),
        (L.SigmoidBCELoss(True), (X, P), ValueError, "is no probability"),
        (L.SoftmaxCELoss(from_logits=True), (P, SIGNS[..., 0] > 0), ValueError, "is no log-probability"),
        (L.SoftmaxCELoss(from_logits=True, sparse_label=False), (X, P), ValueError, "is no log-probability"),
        (L.SoftmaxCELoss(sparse_label=False), (X, Y), ValueError, "is negative"),
        (L.SoftmaxCELoss(), (X[0], [0, -1], [0, 1]), IndexError, "label -1"),
        (L.KLDivLoss(), (Q, P), ValueError, "is no log-probability"),
        (L.KLDivLoss(), (numpy.log(Q), numpy.log(P)), ValueError, "is negative"),
        (L.PoissonNLLLoss(from_logits=False), (X, P), ValueError, "is no rate"),
        (L.PoissonNLLLoss(), (X, -P), ValueError, "is no count"),
        (L.CosineEmbeddingLoss(), (X, Y, P[..., 0]), ValueError, "is neither 1"),
        (L.SigmoidBCELoss(), (X, P, 1, [1, 2, 3]), ValueError, "pos_weight of shape"),
        (L.L1Loss(), (X * 1j, Y), TypeError, "real numbers"),
    ],
)
def test_bad_input(loss, arguments, error, message, hybridize):
    loss.hybridize(hybridize)
    with pytest.raises(error, match=message):
        loss(*map(np.array, arguments))


@pytest.mark.parametrize(
    "make",
    [lambda: L.HuberLoss(0), lambda: L.CTCLoss("NCT"), lambda: L.LogisticLoss(label_format=""), lambda: L.SDMLLoss(2)],
)
def test_bad_settings(make):
    with pytest.raises(ValueError, match="must be"):
        make()
