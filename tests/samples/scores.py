"""Losses, metrics and signatures, computed by the library that is passed in. As a script, it records MXNet's."""

import inspect
import json
from pathlib import Path

import numpy

_draw = numpy.random.RandomState(0)
X, Y, Z = _draw.randn(3, 4, 3)
CHANCES, OTHER_CHANCES = _draw.dirichlet(numpy.ones(3), (2, 4))
BITS, COUNTS, STEPS = _draw.randint(0, 2, (4, 3)), _draw.randint(1, 5, (4, 3)), _draw.randn(4, 6, 3)
WEIGHTS, CLASSES, SIGNS = _draw.rand(4, 1), numpy.array([2, 0, 1, 2]), 2 * BITS - 1
WORDS = numpy.array([[0, 1, 1], [1, -1, -1], [0, 0, -1], [1, 0, 1]])

LOSSES = [
    ("L2Loss", {"weight": 3}, (X, Y, WEIGHTS)),
    ("L1Loss", {"batch_axis": 1}, (X, Y)),
    ("HuberLoss", {"rho": 0.7}, (X, Y.ravel(), WEIGHTS)),
    ("PoissonNLLLoss", {}, (X, COUNTS - 1, WEIGHTS)),
    ("PoissonNLLLoss", {"from_logits": False, "compute_full": True}, (CHANCES, COUNTS)),
    ("SoftmaxCELoss", {"sparse_label": False}, (X, CHANCES, WEIGHTS)),
    ("SigmoidBCELoss", {}, (X, CHANCES, WEIGHTS)),
    ("SigmoidBCELoss", {"weight": 2}, (X, BITS, None, CHANCES[:1])),
    ("SigmoidBCELoss", {"from_sigmoid": True}, (CHANCES, BITS, WEIGHTS, COUNTS)),
    ("KLDivLoss", {}, (numpy.log(OTHER_CHANCES), CHANCES, WEIGHTS)),
    ("KLDivLoss", {"from_logits": False, "axis": 0}, (X, BITS)),
    ("HingeLoss", {"margin": 0.5}, (X, SIGNS, WEIGHTS)),
    ("SquaredHingeLoss", {}, (X, SIGNS)),
    ("LogisticLoss", {}, (X, SIGNS, WEIGHTS)),
    ("LogisticLoss", {"label_format": "binary"}, (X, BITS)),
    ("TripletLoss", {"margin": 2, "weight": 3}, (X, Y, Z, WEIGHTS[:, 0])),
    ("CosineEmbeddingLoss", {"margin": -0.5}, (X, Y, numpy.array([1, -1, -1, 1]), WEIGHTS)),
    ("SDMLLoss", {}, (X, Y)),
    ("CTCLoss", {}, (STEPS, WORDS)),
    ("CTCLoss", {"weight": 2}, (STEPS, abs(WORDS), CLASSES + 4, numpy.array([3, 1, 2, 0]), WEIGHTS[:, 0])),
    ("CTCLoss", {"layout": "TNC", "label_layout": "TN"}, (STEPS.swapaxes(0, 1), WORDS.T)),
]

MANY, TARGETS = _draw.dirichlet(numpy.ones(3), 40), _draw.randint(0, 3, 40)
METRICS = [
    *[(name, {}, (TARGETS, MANY)) for name in ("Accuracy", "CrossEntropy", "Perplexity", "PCC")],
    ("TopKAccuracy", {"top_k": 2}, (TARGETS, MANY)),
    ("CrossEntropy", {"ignore_label": 1, "from_logits": True, "eps": 0.3}, (TARGETS, MANY)),
    *[(name, {}, (TARGETS % 2, MANY[:, 0])) for name in ("BinaryAccuracy", "F1", "MCC")],
    ("Fbeta", {"beta": 2, "threshold": 0.3}, (TARGETS % 2, numpy.stack([1 - MANY[:, 0], MANY[:, 0]], 1))),
    *[("F1", {"class_type": "multiclass", "average": how}, (TARGETS, MANY)) for how in ("micro", "macro", None)],
    ("F1", {"class_type": "multilabel", "threshold": 0.2, "average": "macro"}, (BITS, CHANCES)),
    *[(name, {}, (X, Y)) for name in ("MAE", "MSE", "RMSE", "MeanCosineSimilarity", "PearsonCorrelation", "Loss")],
    ("MeanCosineSimilarity", {"eps": 3}, (X, Y)),
    ("MeanPairwiseDistance", {"p": 4}, (STEPS, STEPS[::-1])),
]


def loss_results(mx, case, hybridize=False):
    """The losses, and the gradient of their sum by the predictions."""
    name, settings, arguments = case
    loss = getattr(mx.gluon.loss, name)(**settings)
    loss.hybridize(hybridize)
    pred, *rest = [None if x is None else mx.np.array(x, dtype="float32") for x in arguments]
    pred.attach_grad()
    with mx.autograd.record():
        result = loss(pred, *rest)
    result.backward()
    return [result.tolist(), pred.grad.tolist()]


def metric_result(mx, case):
    name, settings, arguments = case
    metric = getattr(mx.gluon.metric, name)(**settings)
    for part in (slice(3), slice(3, None)):
        metric.update(*(mx.np.array(x[part], dtype="float32") for x in arguments))
    name, value = metric.get()
    return [name, value.tolist() if hasattr(value, "tolist") else value]


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    shown = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self"]
    return " ".join(p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in shown)


def signatures(mx):
    found = {}
    for path in ("loss", "metric", "data.batchify", "data.vision.transforms", "contrib.estimator"):
        module = __import__(f"{mx.__name__}.gluon.{path}", fromlist=["*"])
        for name, value in vars(module).items():
            if inspect.isclass(value) and name[0] != "_" and value.__module__.startswith(module.__name__):
                found[f"{path}.{name}"] = signature(value)
                for method in ("forward", "fit", "evaluate", "fit_batch", "evaluate_batch"):
                    if hasattr(value, method) and name != "Loss" and "transforms" not in path:
                        found[f"{path}.{name}.{method}"] = signature(getattr(value, method))
    return found


if __name__ == "__main__":
    import mxnet

    mxnet.npx.set_np()
    recorded = {
        "losses": [loss_results(mxnet, case) for case in LOSSES],
        "metrics": [metric_result(mxnet, case) for case in METRICS],
        "signatures": signatures(mxnet),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(recorded) + "\n")
