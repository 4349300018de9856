"""Packages that were written for MXNet, unedited, and models that real MXNet saves. `make test-mxnet` runs this."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy
import pytest

import glueball
from glueball import gluon, np
from slow import old_models

pytestmark = pytest.mark.filterwarnings("default")


@pytest.fixture(scope="module")
def mx():
    glueball.compat.install("1.9")
    return sys.modules["mxnet"]


@pytest.fixture(scope="module")
def saved():
    """Real MXNet runs again only if the script has changed."""
    folder, script = Path(__file__).parents[2] / "build" / "old_models", Path(old_models.__file__)
    folder.mkdir(parents=True, exist_ok=True)
    if not (used := folder / script.name).exists() or used.read_text() != script.read_text():
        for source in ("zoo", "gluoncv"):
            subprocess.run([os.environ["REAL_MXNET"], "-I", script, source, folder], check=True)
        used.write_text(script.read_text())
    return folder


def assert_near(found, folder, name, start=0):
    with numpy.load(folder / f"{name}.npz") as recorded:
        for at, y in enumerate(found, start):
            wanted = recorded[f"arr_{at}"]
            numpy.testing.assert_allclose(y, wanted, rtol=0, atol=(1e-3 if start else 1e-4) * abs(wanted).max())


@pytest.mark.parametrize("name", old_models.ZOO)
@pytest.mark.parametrize("suffix", ["", "-prefixed", "-0000"])
def test_the_zoo_loads_what_mxnet_saved(saved, name, suffix):
    net = gluon.model_zoo.vision.get_model(name)
    net.load_parameters(saved / f"{name}{suffix}.params")
    assert_near(old_models.predictions(glueball, net, name, np.array), saved, name)


@pytest.mark.parametrize("name", old_models.ZOO + old_models.GLUONCV)
def test_what_mxnet_exported_runs(saved, name):
    net = gluon.SymbolBlock.imports(saved / f"{name}-symbol.json", "data", saved / f"{name}-0000.params")
    net.hybridize(strict=True)
    assert_near(old_models.predictions(glueball, net, name, np.array), saved, name)


@pytest.mark.parametrize("name", old_models.GLUONCV)
def test_gluoncv_predicts_and_trains_as_on_mxnet(mx, saved, name):
    net = old_models.made(mx, "gluoncv", name)
    net.load_parameters(str(saved / f"{name}.params"))
    net.hybridize(strict=True)
    before = old_models.predictions(mx, net, name, mx.nd.array)
    assert_near(before, saved, name)
    after = old_models.step(mx, net, name)
    assert_near(after, saved, name, start=2)
    assert not numpy.array_equal(after[0], before[0])
    with mx.autograd.record():  # and with batch statistics and dropout
        y = net(mx.nd.array(old_models.images(name, 2)))
    mx.autograd.backward(y)
    assert all(numpy.isfinite(x.grad().asnumpy()).all() for x in net.collect_params(".*weight").values())


@pytest.mark.parametrize("hybridizes", [False, True])
def test_gluonts_deepar_trains_and_forecasts(mx, hybridizes, tmp_path):
    from gluonts.dataset.common import ListDataset
    from gluonts.model.predictor import Predictor
    from gluonts.mx import DeepAREstimator, Trainer

    numpy.random.seed(0)
    mx.random.seed(0)
    wave = 10 + 5 * numpy.sin(numpy.arange(24 * 12) * numpy.pi / 12)
    data = ListDataset([{"start": "2020-01-01", "target": wave[:-24] * scale} for scale in (1, 2, 3)], freq="h")
    trainer = Trainer(epochs=4, num_batches_per_epoch=50, learning_rate=0.01, hybridize=hybridizes)
    predictor = DeepAREstimator(freq="h", prediction_length=24, trainer=trainer).train(data)
    predictor.serialize(tmp_path)
    for scale, forecast in enumerate(Predictor.deserialize(tmp_path).predict(data), 1):
        assert abs(forecast.mean / scale - wave[-24:]).mean() < 0.8  # a constant would miss by 3.2


@pytest.fixture
def d2l(mx, monkeypatch, tmp_path):
    """Its figures are not drawn, and its texts, which it would download, are made here."""
    from d2l import mxnet as d2l

    monkeypatch.setattr(d2l.ProgressBoard, "draw", lambda *args, **kwargs: None)
    monkeypatch.setattr(d2l.TimeMachine, "_download", lambda self: "the quick brown fox jumps over a lazy dog " * 400)
    pairs = [
        f"{who} {does} .\t{qui} {fait} ."
        for who, qui in [("he", "il"), ("she", "elle")]
        for does, fait in [("runs", "court"), ("eats", "mange"), ("reads", "lit")]
    ]
    monkeypatch.setattr(d2l.MTFraEng, "_download", lambda self: "\n".join(pairs * 110))
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "fashion-mnist").symlink_to(Path("/usr/share/datasets/fashion-mnist"))
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    mx.random.seed(0)
    mx.npx.set_np()
    yield d2l
    mx.npx.reset_np()


def classifier(mx, d2l, layers):
    model = d2l.Classifier()
    model.lr, model.net = 0.1, mx.gluon.nn.Sequential()
    model.net.add(*layers)
    model.net.initialize(mx.init.Xavier())
    return model


@pytest.mark.parametrize("kind", ["MLP", "LeNet"])
def test_d2l_classifies(mx, d2l, kind):
    nn = mx.gluon.nn
    stages = [
        nn.Conv2D(6, 5, padding=2, activation="relu"),
        nn.AvgPool2D(2, 2),
        nn.Conv2D(16, 5, activation="relu"),
        nn.AvgPool2D(2, 2),
    ]
    model = classifier(
        mx, d2l, [*stages * (kind == "LeNet"), nn.Dense(120, "relu"), nn.Dense(84, "relu"), nn.Dense(10)]
    )
    data = d2l.FashionMNIST(batch_size=128)
    d2l.Trainer(max_epochs=2).fit(model, data)
    scores = [float(model.accuracy(model(x), y)) for x, y in data.val_dataloader()]
    assert numpy.mean(scores) > 0.75


def test_d2l_s_gru_learns_a_text(d2l):
    data = d2l.TimeMachine(batch_size=256, num_steps=16)
    model = d2l.RNNLM(d2l.GRU(num_hiddens=32, num_layers=1), vocab_size=len(data.vocab), lr=4)
    d2l.Trainer(max_epochs=6, gradient_clip_val=1).fit(model, data)
    assert model.predict("the quick", 20, data.vocab, d2l.try_gpu()) == "the quick brown fox jumps ove"


def test_d2l_s_transformer_translates(mx, d2l):
    data = d2l.MTFraEng(batch_size=64)
    encoder = d2l.TransformerEncoder(len(data.src_vocab), 32, 64, 4, 2, 0.1)

    class Decoder(d2l.Decoder):
        """The book leaves its own decoder out of the package. This one attends to the source from each position."""

        def __init__(self):
            super().__init__()
            self.start, self.positions = mx.gluon.nn.Embedding(len(data.tgt_vocab), 32), d2l.PositionalEncoding(32, 0)
            self.attention, self.dense = (
                d2l.MultiHeadAttention(32, 4, 0),
                mx.gluon.nn.Dense(len(data.tgt_vocab), flatten=False),
            )
            self.initialize()

        def init_state(self, outputs, lengths):
            return outputs, lengths

        def forward(self, x, state):
            queries = self.positions(self.start(x))
            return self.dense(queries + self.attention(queries, state[0], state[0], state[1])), state

    model = d2l.Seq2Seq(encoder, Decoder(), tgt_pad=data.tgt_vocab["<pad>"], lr=0.002)
    with warnings.catch_warnings(action="error", category=gluon.HybridizeWarning):
        d2l.Trainer(max_epochs=40, gradient_clip_val=1).fit(model, data)
    *inputs, labels = data.build(["she eats .", "he reads ."], ["elle mange .", "il lit ."])
    assert model(*inputs).argmax(2)[:, :3].tolist() == labels[:, :3].tolist()
