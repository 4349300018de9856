"""Metrics against scikit-learn and NumPy."""

import math
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

import glueball as mx
from glueball import autograd, np
from glueball.gluon import metric as M

DRAW = numpy.random.default_rng(0)
SCORES, X, NOISE = DRAW.normal(size=(3, 60, 4))
Y, BITS, CLASSES = X + NOISE, SCORES + NOISE > 0, (SCORES + NOISE).argmax(1)
CHANCES, CHOSEN = numpy.exp(SCORES) / numpy.exp(SCORES).sum(1, keepdims=True), SCORES.argmax(1)
FIRST, KEPT, LIMITS = BITS[:, 0], CLASSES != 2, numpy.array([0, 0.5, -1, 1])


def mean_gap(label, pred):
    return (pred - label).mean()


CASES = [
    (M.Accuracy(), CLASSES, SCORES, sk.accuracy_score(CLASSES, CHOSEN)),
    (M.Accuracy(), CLASSES, CHOSEN[:, None], sk.accuracy_score(CLASSES, CHOSEN)),
    (M.Accuracy(), CLASSES.reshape(30, 2), SCORES.reshape(30, 2, 4).swapaxes(1, 2), sk.accuracy_score(CLASSES, CHOSEN)),
    (M.TopKAccuracy(2), CLASSES[:, None], SCORES, sk.top_k_accuracy_score(CLASSES, SCORES, k=2)),
    (M.BinaryAccuracy(threshold=LIMITS), BITS, SCORES, ((SCORES > LIMITS) == BITS).mean()),
    (M.CrossEntropy(), CLASSES, CHANCES, sk.log_loss(CLASSES, CHANCES)),
    (
        M.Perplexity(ignore_label=-100, from_logits=True),
        numpy.where(KEPT, CLASSES, -100).reshape(30, 2),
        SCORES.reshape(30, 2, 4),
        math.exp(sk.log_loss(CLASSES, CHANCES, sample_weight=KEPT)),
    ),
    (M.F1(), FIRST, CHANCES[:, :1], sk.f1_score(FIRST, CHANCES[:, 0] > 0.5)),
    (M.F1(), FIRST, SCORES[:, 1::-1], sk.f1_score(FIRST, SCORES[:, 0] > SCORES[:, 1])),
    (M.Fbeta(beta=0.5, threshold=0), FIRST, SCORES[:, 0], sk.fbeta_score(FIRST, SCORES[:, 0] > 0, beta=0.5)),
    *[
        case
        for how in ("micro", "macro", None)
        for case in [
            (M.F1(class_type="multiclass", average=how), CLASSES, SCORES, sk.f1_score(CLASSES, CHOSEN, average=how)),
            (
                M.Fbeta(class_type="multilabel", beta=2, threshold=np.array(LIMITS), average=how),
                BITS,
                SCORES,
                sk.fbeta_score(BITS, SCORES > LIMITS, beta=2, average=how),
            ),
        ]
    ],
    (M.F1(average="macro"), FIRST, CHANCES[:, 0], sk.f1_score(FIRST, CHANCES[:, 0] > 0.5, average="macro")),
    (M.F1(average=None), FIRST, CHANCES[:, 0], sk.f1_score(FIRST, CHANCES[:, 0] > 0.5, average=None)),
    (
        M.F1(class_type="multiclass", average="macro"),
        CLASSES % 3,
        numpy.hstack([SCORES, X - 99]),
        sk.f1_score(CLASSES % 3, CHOSEN, average="macro"),
    ),
    (M.CustomMetric(mean_gap), X, Y, (Y - X).mean()),
    (M.MCC(threshold=0), FIRST, SCORES[:, 0], sk.matthews_corrcoef(FIRST, SCORES[:, 0] > 0)),
    (M.MCC(), FIRST, CHANCES[:, 0], sk.matthews_corrcoef(FIRST, CHANCES[:, 0] > 0.5)),
    (M.PCC(), CLASSES, SCORES, sk.matthews_corrcoef(CLASSES, CHOSEN)),
    (M.MAE(), X[:, 0], Y[:, :1], sk.mean_absolute_error(X[:, 0], Y[:, 0])),
    (M.MAE(), CLASSES.astype("uint8"), CHOSEN.astype("uint8"), sk.mean_absolute_error(CLASSES, CHOSEN)),
    (M.MSE(), X, Y, sk.mean_squared_error(X, Y)),
    (M.RMSE(), X, Y, sk.mean_squared_error(X, Y) ** 0.5),
    (M.MeanPairwiseDistance(p=1), X, Y, sk.pairwise.manhattan_distances(X, Y).diagonal().mean()),
    (M.MeanCosineSimilarity(), X, Y, sk.pairwise.cosine_similarity(X, Y).diagonal().mean()),
    (M.PearsonCorrelation(), X + 1e6, Y - 1e6, numpy.corrcoef(X.ravel(), Y.ravel())[0, 1]),
    (M.Loss(), X, Y, Y.mean()),
]


@pytest.mark.parametrize(("metric", "label", "pred", "expected"), CASES, ids=[case[0].name for case in CASES])
def test_any_batches_give_the_value_of_the_whole(metric, label, pred, expected):
    assert math.isnan(metric.get()[1])
    metric.update(label[:9], pred[:9])
    for other in (metric, M.create(metric.get_config()), pickle.loads(pickle.dumps(metric))):
        other.reset()
        for part in (slice(1), slice(0), slice(1, 3)):
            with autograd.record():
                other.update(*(np.asarray(x[part], device=mx.cpu(1)) for x in (label, pred)))
        other.update([label[3:20], label[20:]], [pred[3:20], pred[20:]])
        assert other.get()[0] == metric.name
        assert_allclose(other.get()[1], expected, rtol=1e-9, strict=True)


@pytest.mark.parametrize(
    ("metric", "label", "pred", "expected"),
    [
        (M.TopKAccuracy(2), [0, 1, 2, 2], [[0, 0, 0]] * 4, 0.5),
        (M.TopKAccuracy(2), [0], [[math.nan] * 3], 0),
        (M.BinaryAccuracy(threshold=0.3), [0], np.array([0.3]), 1),
        (M.TopKAccuracy(5), [0, 0], [[1, 0, math.nan], [math.nan, 0, 0]], 0),
        (M.Accuracy(), [0, 1, 0], [[math.nan] * 2, [0, math.nan], [1, 0]], 1 / 3),
        (M.BinaryAccuracy(), [0, 1], [math.nan] * 2, 0),
        (M.F1(), [1, 0], [0.9, math.nan], 2 / 3),
        (M.F1(), [1, 1], [[0, 1], [0, math.nan]], 2 / 3),
        (M.F1(class_type="multiclass"), [0, 0], [[math.nan] * 3, [1, 0, 0]], 0.5),
        (M.F1(class_type="multiclass", average="macro"), [0], [[math.nan] * 3], 0),
        (M.F1(class_type="multiclass", average="macro"), [0, 1], [[1, 0, 0], [0, 1, 0]], 1),
        (M.F1(class_type="multilabel", average="macro"), [[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 1, 0]], 1),
        (M.MCC(), [0, 1], [math.nan] * 2, 0),
        (M.PCC(), [0, 1], [[math.nan, 0], [0, math.nan]], math.nan),
        (M.F1(), [0, 0], [0.1, 0.2], 0),
        (M.MCC(), [0, 1], [0.1, 0.2], 0),
        (M.PCC(), [0, 1], [1, 1], math.nan),
        (M.PearsonCorrelation(), [0.1] * 3, [1, 2, 3], math.nan),
        (M.CrossEntropy(), [0], [[0, 1]], 12 * math.log(10)),
        (M.Perplexity(ignore_label=0), [0], [[0.5, 0.5]], math.nan),
        (M.MeanCosineSimilarity(), [0, 0], [1, 1], 0),
        (M.MSE(), [0, 0], [math.inf, 1e200], math.inf),
        (M.Loss(), None, np.full(10, 60000, "float16"), 60000),
    ],
)
def test_edges(metric, label, pred, expected):
    metric.update(label, pred)
    assert_allclose(metric.get()[1], expected)


@pytest.mark.parametrize(
    ("metric", "label", "pred", "error", "message"),
    [
        (M.Accuracy(), [4], SCORES[:1], IndexError, "Accuracy: label 4 is not a class from 0 to 3"),
        (M.TopKAccuracy(), [-1], SCORES[:1], IndexError, "label -1"),
        (M.Perplexity(), [0.5], CHANCES[:1], IndexError, "label 0.5"),
        (M.F1(), [-1, 1], [0.2, 0.7], IndexError, "label -1"),
        (M.Accuracy(), FIRST, CHANCES[:, :1], ValueError, "use BinaryAccuracy"),
        (M.Accuracy(), BITS, CHANCES, ValueError, "argmax of one-hot"),
        (M.Accuracy(), CLASSES.reshape(30, 2), SCORES.reshape(30, 2, 4), ValueError, "along axis 1"),
        (M.CrossEntropy(), CLASSES, SCORES, ValueError, "from_logits=True"),
        *((kind(), FIRST, SCORES[:, 0], ValueError, "pass threshold=0") for kind in (M.BinaryAccuracy, M.F1, M.MCC)),
        (M.F1(threshold=0.3), FIRST, SCORES[:, :2], ValueError, "take their softmax"),
        (M.F1(), CLASSES, SCORES, ValueError, "class_type='multiclass'"),
        (M.MSE(), X.T, Y, ValueError, r"labels of shape \(60, 4\), not \(4, 60\)"),
        (M.MAE(), [X], [Y, Y], ValueError, "1 array.* but 2"),
        (
            M.F1(class_type="multilabel", threshold=0),
            [BITS, BITS[:, 1:]],
            [X, X[:, 1:]],
            ValueError,
            "3 classes.* had 4",
        ),
    ],
)
def test_bad_input(metric, label, pred, error, message):
    with pytest.raises(error, match=message):
        metric.update(label, pred)


def test_names_functions_and_composites():
    class Largest(M.EvalMetric):
        def __init__(self):
            super().__init__("largest")

        def update(self, labels, preds):
            self.sum_metric, self.num_inst = self.sum_metric + preds[0].max(), self.num_inst + 1

    M.register(Largest)
    several = M.create(["MAE", "largest", lambda label, pred: (pred.sum(), 4), M.np(numpy.ndarray.dot)])
    several.add(M.CompositeEvalMetric([M.MSE(label_names=["b"], output_names=["a"])]))
    several.update_dict({"b": np.array([1, 2])}, {"a": np.array([3, 6])})
    names = ["mae", "largest", "custom(<lambda>)", "dot", "mse"]
    assert several.get() == (names, [3, 6, 2.25, 15, 10])
    assert type(several.get_metric(1).get()[1]) is float
    assert M.create("top_k_accuracy", 3).name == M.create("top_k_acc", top_k=3).name == "top_k_accuracy_3"
    with pytest.raises(ValueError, match="use 'accuracy'"):
        M.create("acuracy")
    with pytest.raises(TypeError, match=r"Accuracy\(\)"):
        M.create(M.Accuracy)


def test_extra_outputs_and_check_label_shapes():
    metric = M.CustomMetric(lambda label, pred: pred - label, "gap", allow_extra_outputs=True)
    metric.update([np.array(1)], [np.array(4), np.array(9)])
    assert str(metric) == "EvalMetric: {'gap': 3.0}"
    assert [x[0].shape for x in M.check_label_shapes(X, CLASSES, wrap=True)] == [(60, 4), (60,)]
    with pytest.raises(ValueError, match="differ in shape"):
        M.check_label_shapes(X, CLASSES, shape=True)


def test_create_takes_a_name_and_positional_settings_and_lists_the_known_ones():
    assert mx.gluon.metric.create("top_k_acc", 3, name="best").name == "best_3"
    with pytest.raises(TypeError, match="Accuracy has no setting 'axes'; its settings are axis, name"):
        mx.gluon.metric.create("acc", axes=1)


def test_a_subclass_reads_recorded_arrays_off_the_tape():
    class Total(M.EvalMetric):
        def update(self, labels, preds):
            assert not autograd.is_recording()
            self.sum_metric, self.num_inst = self.sum_metric + float(preds.sum()), self.num_inst + 1

    x, metrics = np.ones(2), M.create([Total("total"), "loss", lambda label, pred: float(pred[0])])
    x.attach_grad()
    with autograd.record():
        metrics.update(x, x * 3)
        assert metrics.get()[1] == [6, 3, 3]


def test_settings_that_are_assigned_later_count():
    metric = M.F1(class_type="multiclass")
    metric.update(CLASSES, SCORES)
    metric.average = "macro"
    assert_allclose(metric.get()[1], sk.f1_score(CLASSES, CHOSEN, average="macro"))
    assert metric.get_config()["average"] == "macro"
    metric.average = "weighted"
    with pytest.raises(ValueError, match=r"not 'multiclass' and 'weighted'"):
        metric.get()
    with pytest.raises(ValueError, match="leave out the threshold"):
        M.F1(class_type="multiclass", threshold=0.3)
