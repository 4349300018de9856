"""Installing the alias, what it lacks, and the parts of Gluon 1 that need files or processes."""

import copy
import hashlib
import importlib
import pickle
import subprocess
import sys

import numpy
import PIL.Image
import pytest

import glueball
from old_mxnet import SAMPLES, assert_as_recorded, assert_predicts

SCRIPT = """
import multiprocessing, sys
import mxnet as mx
from mxnet.gluon.data import ArrayDataset, DataLoader

def changed(x):
    return mx.nd.round(x) if mx.__version__ < "2" else mx.np.round(x)

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    rows = (mx.nd if mx.__version__ < "2" else mx.np).array([[0.5], [2.5]])
    (batch,) = DataLoader(ArrayDataset(rows).transform(changed), 2, num_workers=1)
    print(mx.__version__, type(batch).__name__, batch.asnumpy().tolist(), sys.argv[2:])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    ("flags", "shown"), [([], "1.9.1 NDArray [[1.0], [3.0]]"), (["--mxnet", "2.0"], "2.0.0 ndarray [[0.0], [2.0]]")]
)
def test_a_script_runs_with_workers(tmp_path, method, flags, shown):
    (tmp_path / "old.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "glueball", "run", *flags, tmp_path / "old.py", method, "--mxnet"]
    assert subprocess.check_output(command, text=True).strip() == f"{shown} ['--mxnet']"


def test_a_script_keeps_its_traceback_and_status(tmp_path):
    (tmp_path / "old.py").write_text("import mxnet\nraise ValueError('own')")
    result = subprocess.run(
        [sys.executable, "-m", "glueball", "run", tmp_path / "old.py"], capture_output=True, text=True
    )
    assert (result.returncode, 'old.py", line 2' in result.stderr) == (1, True)


def test_it_is_off_by_default():
    program = "import glueball, importlib.util as u, sys; print(u.find_spec('mxnet'), sys.argv[1] in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, "glueball.compat.operators"], text=True).split() == [
        "None",
        "False",
    ]


def test_a_process_has_one_version(mx):
    glueball.compat.install("1.9")
    assert importlib.import_module("mxnet") is mx
    with pytest.raises(RuntimeError, match=r"already imported as version 1\.9"):
        glueball.compat.install("2.0")
    with pytest.raises(ValueError, match=r"'1\.9' or '2\.0', not '1\.5'"):
        glueball.compat.install("1.5")


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("import mxnet.rnn", ImportError, "no mxnet.rnn; use gluon.rnn"),
        ("from mxnet.io import ImageRecordIter", ImportError, "ImageRecordIter; use gluon.data.DataLoader"),
        ("mx.executor", AttributeError, "no mxnet.executor; write the model as a HybridBlock"),
        ("mx.nd.Convolusion", AttributeError, "the nearest is mxnet.ndarray.Convolution"),
        ("mx.nd.histogram", AttributeError, "the nearest is mx.np.histogram"),
        ("mx.nd.ones(2).tolist()", AttributeError, "no 'tolist'; use as_np_ndarray"),
        ("mx.nd.zeros(2, stype='csr')", TypeError, "arrays are dense"),
        ("mx.nd.sum(mx.nd.ones(2), axes=0)", TypeError, "sum: .*'axes'; it takes data, axis, keepdims, exclude"),
        ("mx.nd.dot(mx.nd.ones(2), mx.nd.ones(3))", RuntimeError, r"\(2,\).*\(3,\)"),
        ("mx.nd.ones(2) + mx.nd.ones(2, dtype='int32')", ValueError, "one dtype, not float32 and int32"),
        ("mx.gluon.nn.Dense(2)(mx.sym.var('data'))", TypeError, "cannot be called on a Symbol"),
    ],
)
def test_what_is_missing_is_named(mx, statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement, {"mx": mx})


def test_short_names_are_the_same_modules(mx):
    for short, long in [("nd.random", "ndarray.random"), ("np.linalg", "numpy.linalg"), ("init", "initializer")]:
        assert importlib.import_module(f"mxnet.{short}") is importlib.import_module(f"mxnet.{long}")


def test_a_legacy_array_never_leaves_the_tape_unnoticed(mx):
    x = mx.nd.ones(2)
    x.attach_grad()
    with mx.autograd.record(), pytest.raises(TypeError, match="would lose its gradient"):
        mx.np.exp(x * 2)


def cnn(mx, **naming):
    nn = mx.gluon.nn
    net = nn.HybridSequential(**naming)
    with net.name_scope():
        net.add(
            nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Flatten(), nn.Dense(5)
        )
    return net


@pytest.mark.parametrize("name", ["mx19-cnn", "mx19-cnn-prefixed", "mx19-cnn-0000", "mx20-cnn", "mx20-cnn-0000"])
@pytest.mark.parametrize("prefix", [None, "net_", ""])
def test_an_old_block_loads_every_file(mx, name, prefix):
    net = cnn(mx, prefix=prefix)
    net.load_parameters(str(SAMPLES / f"{name}.params"))
    assert_predicts(net, name[:8], mx.nd.array)


def test_an_old_block_is_saved_copied_and_exported(mx, tmp_path):
    net, other = cnn(mx, prefix="net_"), cnn(mx)
    net.collect_params().load(str(SAMPLES / "mx19-cnn-prefixed.params"))
    net.collect_params().save(str(tmp_path / "all"))
    assert (tmp_path / "all").read_bytes() == (SAMPLES / "mx19-cnn-prefixed.params").read_bytes()
    net.save_params(str(tmp_path / "bare"))
    other.load_params(str(tmp_path / "bare"))
    net.hybridize(static_alloc=True, inline_limit=2)
    assert_predicts(net, "mx19-cnn", mx.nd.array)
    names = net.export(str(tmp_path / "net"))
    for each in (
        other,
        copy.deepcopy(net),
        pickle.loads(pickle.dumps(net)),
        mx.gluon.SymbolBlock.imports(names[0], ["data"], names[1]),
    ):
        assert_predicts(each, "mx19-cnn", mx.nd.array)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_size_as_an_operand_stays_free_in_an_export(mx, dtype, tmp_path):
    class Scaled(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x * x.shape[0]

    net = Scaled()
    net.hybridize()
    net(mx.nd.ones((2, 1), dtype=dtype))
    graph, parameters = net.export(str(tmp_path / "net"))
    imported = mx.gluon.SymbolBlock.imports(graph, ["data"], parameters)
    assert imported(mx.nd.ones((3, 1), dtype=dtype)).asnumpy().tolist() == [[3]] * 3


def test_a_part_of_the_layers_loads_by_name(mx):
    net = cnn(mx)
    net.initialize()
    saved = mx.nd.load(str(SAMPLES / "mx19-cnn-prefixed.params"))
    net.load_dict({name: x for name, x in saved.items() if "dense" not in name}, allow_missing=True)
    assert_as_recorded(net[1].running_var.data(), saved["net_batchnorm0_running_var"].asnumpy())


def test_a_hybridized_old_block_follows_its_attributes(mx):
    class Scaled(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.broadcast_add(self.inner(x) * self.factor, self.shift)

    net, x = Scaled(), mx.nd.array([[-1, 2]])
    net.inner, net.factor, net.shift = mx.gluon.nn.HybridSequential(), 2, mx.nd.zeros((1, 1))
    net.hybridize(strict=True)
    seen = [net(x).asnumpy().tolist()]
    for change in (
        "net.factor = 3",
        "net.inner.add(mx.gluon.nn.Activation('relu'))",
        "net.shift[:] = 1",
        "net.shift = x",
    ):
        exec(change, {"net": net, "mx": mx, "x": x})
        seen.append(net(x).asnumpy().tolist())
    assert seen == [[[-2, 4]], [[-3, 6]], [[0, 6]], [[1, 7]], [[-1, 8]]]


def test_a_parameter_that_no_operator_shapes_says_so(mx):
    class Shifted(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x, shift):
            return F.broadcast_add(x, shift)

    net = Shifted(prefix="net_")
    net.shift = net.params.get("shift", shape=(0,), allow_deferred_init=True)
    net.initialize()
    with pytest.raises(RuntimeError, match="'net_shift' has the incomplete shape"):
        net(mx.nd.ones(2))


def test_the_model_zoo_and_recurrent_layers_take_legacy_arrays(mx):
    net = mx.gluon.model_zoo.vision.get_model("mobilenet0.25", classes=7, prefix="zoo_")
    with net.name_scope():
        net.output = mx.gluon.nn.Dense(3)
    net.initialize()
    x = mx.nd.ones((1, 3, 32, 32))
    assert (type(net.features[:2](x)), net(x).shape, next(iter(net.collect_params()))) == (
        mx.nd.NDArray,
        (1, 3),
        net.features[0].weight.name,
    )
    assert all(name.startswith("zoo_") for name in net.collect_params())
    stack = mx.gluon.nn.Sequential()
    stack.add(layer := mx.gluon.rnn.LSTM(4, 2, layout="NTC", bidirectional=True))
    stack.load_parameters(str(SAMPLES / "mx19-lstm.params"))
    assert_predicts(
        lambda x: layer(x, layer.begin_state(len(x), mx.nd.zeros, ctx=mx.cpu()))[0], "mx19-lstm", mx.nd.array
    )


def test_lists_and_dicts_are_saved(mx, tmp_path):
    path, x = str(tmp_path / "saved"), mx.nd.array([1, 2])
    mx.nd.save(path, x)
    assert [y.asnumpy().tolist() for y in mx.nd.load(path)] == [[1, 2]]
    mx.npx.save(path, {"x": x.as_np_ndarray()})
    assert mx.npx.load(path)["x"].tolist() == [1, 2]


def test_images_are_read_and_cut(mx, tmp_path):
    pixels = numpy.random.default_rng(0).integers(256, size=(9, 12, 3), dtype="uint8")
    (tmp_path / "cat").mkdir()
    PIL.Image.fromarray(pixels).save(path := tmp_path / "cat" / "1.png")
    image = mx.image.imread(str(path))
    assert numpy.array_equal(mx.image.imdecode(path.read_bytes(), to_rgb=False).asnumpy(), pixels[..., ::-1])
    part, (left, top, width, height) = mx.image.random_crop(image, (5, 4))
    assert numpy.array_equal(part.asnumpy(), pixels[top : top + height, left : left + width])
    assert mx.image.random_size_crop(image, (5, 4), 0.3, (0.75, 1.3))[0].shape == part.shape == (4, 5, 3)
    folder = mx.gluon.data.vision.ImageFolderDataset(tmp_path, transform=lambda x, label: (x.flatten(), label))
    assert pickle.loads(pickle.dumps(mx.gluon.data.vision.ImageFolderDataset(tmp_path)))[0][0].context == mx.cpu()
    assert folder[0][0].shape == (9, 36)


def test_a_download_is_checked(mx, tmp_path):
    (source := tmp_path / "source").write_bytes(b"values")
    digest = hashlib.sha1(b"values").hexdigest()
    target = mx.gluon.utils.download(source.as_uri(), str(tmp_path / "new" / "target"), sha1_hash=digest)
    with pytest.raises(OSError, match="without the SHA-1 00"):
        mx.gluon.utils.download(source.as_uri(), target, sha1_hash="00")
    assert mx.gluon.utils.check_sha1(target, digest)


@pytest.mark.parametrize("version", ["mx", "mx2"])
def test_losses_keep_mxnets_conventions(version, request):
    mx = request.getfixturevalue(version)
    array, loss = mx.np.array, mx.gluon.loss
    assert loss.L1Loss()(array([[1, 2], [3, 4]]), array([[0, 0], [0, 0]]), array([2, 0])).tolist() == [1, 3]
    hinge = pickle.loads(pickle.dumps(loss.HingeLoss(2, weight=3)))
    hinge.hybridize()
    assert isinstance(hinge, loss.Loss)
    assert (hinge._margin, hinge._weight, hinge._batch_axis) == (2, 3, 0)
    assert hinge(array([5]), array([0])).tolist() == [6]
    hinge._margin = 1
    assert hinge(array([5]), array([0])).tolist() == [3]


def test_metrics_keep_mxnets_conventions(mx2):
    metric = mx2.gluon.metric
    for f1 in (metric.F1(average="macro"), metric.create("f1", average="macro")):
        f1.update([1, 0], [0.9, 0.9])
        assert f1.get()[1] == pytest.approx(2 / 3)
    for mean in (metric.CustomMetric(lambda label, pred: pred.mean()), metric.np(lambda label, pred: pred.mean())):
        mean.update([0, 0, 0], [1, 1, 1])
        mean.update([0], [5])
        assert mean.get()[1] == 3


def test_old_code_changes_a_dropout_rate(mx):
    dropout = mx.gluon.nn.Dropout(1)
    dropout._rate = 0
    with mx.autograd.train_mode():
        assert dropout(mx.nd.ones(1)).asscalar() == 1


def test_a_label_outside_the_classes_needs_a_weight_of_zero(mx):
    loss, scores, labels = pickle.loads(pickle.dumps(mx.gluon.loss.SoftmaxCELoss())), mx.nd.ones((2, 3)), [0, -1]
    with pytest.raises(IndexError, match="label -1"):
        loss(scores, mx.nd.array(labels), mx.nd.ones((2, 1)))
    with pytest.raises(ValueError, match="sample_weight"):
        loss(scores, mx.nd.zeros(2), mx.nd.ones(2))


@pytest.mark.parametrize(
    ("module", "name", "remedy"),
    [
        ("image", "HorizontalFlipAug", "vision.transforms"),
        ("nd", "sgd_update", "Trainer"),
        ("nd", "load_frombuffer", "BytesIO"),
        ("optimizer", "get_updater", "Trainer"),
        ("gluon", "metric", "mx.metric"),
    ],
)
def test_missing_families_name_their_replacement(mx, module, name, remedy):
    with pytest.raises(AttributeError, match=f"{name}; use .*{remedy}"):
        getattr(getattr(mx, module), name)


def test_blocks_of_gluon_1_are_not_quantized(mx):
    layer = mx.gluon.nn.Dense(3, in_units=2)
    layer.initialize()
    with pytest.raises(TypeError, match="block of Gluon 1"):
        glueball.gluon.quantize(layer)
    assert layer.weight.grad_req == "write"
