"""Each layer, cell, loss, metric, initializer and optimizer gives on a GPU what it gives on the CPU."""

import inspect

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from glueball import autograd, gluon, init, np, optimizer
from glueball.gluon import loss, metric, nn, rnn

pytestmark = pytest.mark.gpu


def waves(*shape, phase=0):
    return numpy.sin(phase + 1.7 * numpy.arange(numpy.prod(shape))).reshape(shape).astype("float32")


SCORES, OTHERS, CLASSES = waves(4, 3), waves(4, 3, phase=1), numpy.array([2, 0, 1, 2])
CHANCES, SIGNS = abs(OTHERS) / abs(OTHERS).sum(1, keepdims=True), numpy.sign(OTHERS)
TOKENS, LENGTHS = waves(2, 2, 4), numpy.array([2, 1])
IMAGES = {1: waves(2, 2, 4), 2: waves(2, 2, 4, 3), 3: waves(2, 2, 3, 2, 3)}


class Waves(init.Initializer):
    """Each device draws its own random weights."""

    def _init_weight(self, name, arr):
        arr[...] = waves(*arr.shape, phase=len(name) + arr.size) / 2


class Unrolled(gluon.HybridBlock):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x, lengths):
        return self.cell.unroll(x.shape[1], x, valid_length=lengths)[0]


def filled(container, *blocks):
    container.add(*blocks)
    return container


def case(cls, settings, *inputs, **options):
    return cls, lambda: cls(*settings() if callable(settings) else settings, **options), inputs


def container(cls, blocks, *inputs):
    return cls, lambda: filled(cls(), *blocks()), inputs


def by_rank(module, pattern, *settings):
    return [case(getattr(module, pattern.format(rank)), settings, x) for rank, x in IMAGES.items()]


LAYERS = [
    case(nn.Dense, [2, "tanh"], SCORES),
    case(nn.Embedding, [3, 2], CLASSES),
    case(nn.EmbeddingBag, [3, 2], CLASSES.reshape(2, 2)),
    case(nn.Activation, ["softrelu"], SCORES),
    *(case(cls, [0.3], SCORES) for cls in (nn.LeakyReLU, nn.ELU, nn.Swish, nn.Dropout)),
    *(case(cls, [], SCORES) for cls in (nn.PReLU, nn.SELU, nn.GELU, nn.SiLU, nn.Identity, nn.Flatten)),
    *(case(cls, [], TOKENS) for cls in (nn.BatchNorm, nn.BatchNormReLU, nn.LayerNorm, nn.InstanceNorm, nn.RMSNorm)),
    case(nn.GroupNorm, [2], TOKENS),
    case(nn.SyncBatchNorm, [], TOKENS),
    *by_rank(nn, "Conv{}D", 2, 2),
    *by_rank(nn, "Conv{}DTranspose", 2, 2, 2),
    *(each for kind in ("Max", "Avg") for each in by_rank(nn, kind + "Pool{}D", 2, 1, 1)),
    *(each for kind in ("Max", "Avg") for each in by_rank(nn, f"Global{kind}Pool{{}}D")),
    *(each for kind in ("Max", "Avg") for each in by_rank(nn, f"Adaptive{kind}Pool{{}}D", 2)),
    *(case(getattr(nn, f"PixelShuffle{n}D"), [(2, 1, 1)[:n]], x) for n, x in IMAGES.items()),
    case(nn.ReflectionPad2D, [1], IMAGES[2]),
    case(nn.DeformableConvolution, [2, 2], IMAGES[2], offset_weight_initializer=Waves()),
    case(nn.ModulatedDeformableConvolution, [2, 2], IMAGES[2], offset_weight_initializer=Waves()),
    *(case(cls, ["tanh"], SCORES) for cls in (nn.Lambda, nn.HybridLambda)),
    *(
        container(cls, lambda: [nn.Dense(2), nn.Identity()], SCORES)
        for cls in (nn.Sequential, nn.HybridSequential, nn.Concatenate, nn.HybridConcatenate)
    ),
    case(nn.MultiHeadAttention, [4, 2], TOKENS, None, None, None, LENGTHS, causal=True),
    case(nn.RotaryEmbedding, [], TOKENS),
    case(nn.GatedFeedForward, [4, 3], TOKENS),
    case(nn.TransformerEncoderLayer, [4, 2, 4], TOKENS),
    case(nn.TransformerDecoderLayer, [4, 2, 4], TOKENS, waves(2, 3, 4, phase=2)),
    case(rnn.RNN, [4, 2], TOKENS),
    case(rnn.GRU, [4], TOKENS),
    case(rnn.LSTM, [4], TOKENS, None, LENGTHS, bidirectional=True),
]
CELLS = [
    *(case(cls, [4], TOKENS) for cls in (rnn.RNNCell, rnn.LSTMCell, rnn.GRUCell)),
    case(rnn.LSTMPCell, [4, 2], TOKENS),
    case(rnn.DropoutCell, [0.3], TOKENS),
    case(rnn.ResidualCell, lambda: [rnn.RNNCell(4)], TOKENS),
    case(rnn.BidirectionalCell, lambda: [rnn.RNNCell(4), rnn.RNNCell(4)], TOKENS),
    *(case(cls, lambda: [rnn.RNNCell(4), 0.3, 0.3], TOKENS) for cls in (rnn.ZoneoutCell, rnn.VariationalDropoutCell)),
    *(
        container(cls, lambda: [rnn.RNNCell(4), rnn.RNNCell(4)], TOKENS)
        for cls in (rnn.SequentialRNNCell, rnn.HybridSequentialRNNCell)
    ),
    *(
        case(getattr(rnn, f"Conv{rank}D{kind}Cell"), [x.shape[1:], 2, 2, 1], waves(2, *x.shape))
        for rank, x in IMAGES.items()
        for kind in ("RNN", "LSTM", "GRU")
    ),
]
LOSSES = [
    *(case(cls, [], SCORES, OTHERS) for cls in (loss.L1Loss, loss.L2Loss, loss.HuberLoss, loss.SDMLLoss)),
    *(case(cls, [], SCORES, SIGNS) for cls in (loss.HingeLoss, loss.SquaredHingeLoss, loss.LogisticLoss)),
    *(case(cls, [], SCORES, CHANCES) for cls in (loss.SigmoidBCELoss, loss.PoissonNLLLoss)),
    case(loss.KLDivLoss, [], -CHANCES, CHANCES),
    case(loss.SoftmaxCELoss, [], SCORES, CLASSES, CHANCES[:, :1]),
    case(loss.TripletLoss, [], SCORES, OTHERS, CHANCES),
    case(loss.CosineEmbeddingLoss, [], SCORES, OTHERS, SIGNS[:, 0]),
    case(loss.CTCLoss, [], TOKENS, numpy.array([[0, 2], [1, -1]])),
]
METRICS = [
    *(case(cls, [], CLASSES, CHANCES) for cls in (metric.Accuracy, metric.PCC, metric.CrossEntropy)),
    case(metric.Perplexity, [], CLASSES, SCORES, from_logits=True),
    case(metric.TopKAccuracy, [2], CLASSES, SCORES),
    case(metric.Fbeta, [], CLASSES, SCORES, class_type="multiclass", beta=2),
    *(case(cls, [], CLASSES % 2, SCORES[:, :2]) for cls in (metric.F1, metric.MCC)),
    case(metric.BinaryAccuracy, [], SIGNS > 0, SCORES, threshold=0),
    *(case(cls, [], OTHERS, SCORES) for cls in (metric.MAE, metric.MSE, metric.RMSE, metric.PearsonCorrelation)),
    *(case(cls, [], OTHERS, SCORES) for cls in (metric.MeanPairwiseDistance, metric.MeanCosineSimilarity)),
    *(case(cls, [], OTHERS, SCORES) for cls in (metric.Loss, metric.Torch)),
    case(metric.CustomMetric, [lambda label, pred: (label * pred).sum()], OTHERS, SCORES),
    case(metric.CompositeEvalMetric, [["acc", "ce"]], CLASSES, CHANCES),
]
INITIALIZERS = [
    *(case(cls, [], (4, 3)) for cls in (init.Zero, init.One, init.Orthogonal)),
    case(init.Constant, [SCORES[0]], (4, 3)),
    case(init.Bilinear, [], (1, 2, 4, 4)),
    case(init.LSTMBias, [], (8,)),
    case(init.RNNFused, ["gru", 1, 2], (36,), i2h_weight_initializer=Waves(), h2h_weight_initializer="ones"),
    case(init.Mixed, [["bias", ".*"], ["zeros", Waves()]], (4, 3)),
    case(init.Load, [{"weight": SCORES}], (4, 3)),
]
DRAWN = [case(cls, [], (200, 100)) for cls in (init.Uniform, init.Normal, init.Xavier, init.MSRAPrelu)]
BASES = [nn.Block, nn.HybridBlock, rnn.RecurrentCell, rnn.HybridRecurrentCell, rnn.ModifierCell, loss.Loss]
BASES += [nn.SymbolBlock, metric.EvalMetric, init.Initializer, optimizer.Optimizer]


def classes_in(module):
    exported = [getattr(module, name) for name in module.__all__]
    return [cls for cls in exported if inspect.isclass(cls) and issubclass(cls, tuple(BASES)) and cls not in BASES]


def each_of(cases):
    ids = [each[0].__name__ for each in cases]
    return pytest.mark.parametrize(("make", "inputs"), [each[1:] for each in cases], ids=ids)


def assert_devices_agree(run):
    """`run(device)` gives arrays on that device. The default device stays the CPU, so nothing may rely on it."""
    results = []
    for device in (mx.cpu(), mx.gpu()):
        mx.random.seed(0)
        arrays = run(device)
        assert {x.device for x in arrays} == {device}
        results.append([x.asnumpy() for x in arrays])
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=False, strict=True)


def trained_once(block, inputs, device):
    """The output, the gradients and the parameters, hybridized on the GPU only."""
    block.initialize(Waves(), device=device)
    arrays = [None if x is None else np.array(x, x.dtype, device) for x in inputs]
    sources = arrays[:1] if inputs[0].dtype.kind == "f" else []
    for x in sources:
        x.attach_grad()
    if device != mx.cpu():
        block.hybridize(strict=True)
    with autograd.record():
        y = block(*arrays) * 1
    y.backward(np.array(waves(*y.shape, phase=3), device=device))
    parameters = block.collect_params().values()
    gradients = [x.grad for x in sources] + [p.grad() for p in parameters if p.grad_req != "null"]
    return [y, *gradients, *(p.data() for p in parameters)]


def test_every_class_has_a_case():
    tested = {each[0] for each in LAYERS + CELLS + LOSSES + METRICS + INITIALIZERS + DRAWN}
    assert [cls for module in (nn, rnn, loss, metric, init) for cls in classes_in(module) if cls not in tested] == []


@each_of(LAYERS + LOSSES)
def test_block(make, inputs):
    assert_devices_agree(lambda device: trained_once(make(), inputs, device))


@each_of(CELLS)
def test_cell(make, inputs):
    assert_devices_agree(lambda device: trained_once(Unrolled(make()), [*inputs, LENGTHS], device))


@each_of(METRICS)
def test_metric(make, inputs):
    on_cpu, on_gpu = make(), make()
    for each, device in ((on_cpu, mx.cpu()), (on_gpu, mx.gpu())):
        each.update(*(np.array(x, x.dtype, device) for x in inputs))
    assert_allclose(on_gpu.get()[1], on_cpu.get()[1], rtol=1e-5, equal_nan=False)


def initialized(initializer, shape, device):
    weight = gluon.Parameter("weight", shape=shape)
    weight.initialize(initializer, device)
    return weight


@each_of(INITIALIZERS)
def test_initializer(make, inputs):
    assert_devices_agree(lambda device: [initialized(make(), *inputs, device).data()])


@each_of(DRAWN)
def test_random_initializer(make, inputs):
    on_cpu, on_gpu = (initialized(make(), *inputs, device).data().asnumpy() for device in (mx.cpu(), mx.gpu()))
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    assert_allclose(numpy.quantile(on_gpu, shares), numpy.quantile(on_cpu, shares), atol=0.1 * on_cpu.std())


@pytest.mark.parametrize("cls", classes_in(optimizer), ids=lambda cls: cls.__name__)
def test_optimizer(cls):
    def run(device):
        weight = initialized(init.Constant(SCORES), SCORES.shape, device)
        trainer = gluon.Trainer([weight], cls(learning_rate=0.5, wd=0.1, clip_gradient=0.4))
        for step in range(3):
            with autograd.record():
                y = weight.data() * np.array(waves(4, 3, phase=step + 1), device=device)
            y.backward()
            trainer.step(2)
        assert abs(weight.data().asnumpy() - SCORES).max() > 3e-4
        return [weight.data()]

    assert_devices_agree(run)
