"""MXNet's `-symbol.json` files."""

import copy
import io
import json
import pickle
import re

import numpy
import onnxruntime
import pytest

from glueball import autograd, gluon, np, npx
from glueball.__main__ import main
from glueball.compat.symbols.attributes import parsed
from old_mxnet import SAMPLES, assert_as_recorded, assert_predicts, recorded, sample_module

GRAPHS = recorded("graphs-1") | recorded("graphs-2")
STEMS = ["mx19-cnn", "mx19-lstm", "mx20-cnn"]


def imported(stem, names=None):
    return gluon.SymbolBlock.imports(SAMPLES / f"{stem}-symbol.json", names, SAMPLES / f"{stem}-0000.params")


def written(name, folder):
    paths = [folder / part for part in ("model-symbol.json", "model-0000.params")]
    for path in paths:
        path.write_bytes(GRAPHS[name][path.name].tobytes())
    return paths


def assert_gives_recorded(name, predict):
    for batch in (2, 3):
        outputs = predict(GRAPHS[name][f"x {batch}"])
        outputs = outputs if isinstance(outputs, list) else [outputs]
        assert len(outputs) == sum(part.startswith(f"y {batch}") for part in GRAPHS[name])
        for at, y in enumerate(outputs):
            assert_as_recorded(y, GRAPHS[name][f"y {batch} {at}"])


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize("names", [None, "data", ["data"]])
def test_a_checkpoint_predicts(stem, names):
    block = imported(stem, names)
    assert isinstance(block, gluon.SymbolBlock)
    assert_predicts(block, stem)
    block.hybridize(strict=True)
    for each in (block, copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert_predicts(each, stem)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_recorded_graph_predicts(name, tmp_path):
    graph, parameters = written(name, tmp_path)
    block = gluon.SymbolBlock.imports(graph, None, parameters)
    for hybridizes in (False, True):
        block.hybridize(hybridizes, strict=True)
        assert_gives_recorded(name, lambda x: block(np.array(x)))


@pytest.mark.parametrize("name", sorted(set(GRAPHS) - {"detections"}))
@pytest.mark.parametrize("has_values", [True, False])
def test_a_graph_trains(name, has_values, tmp_path):
    graph, parameters = written(name, tmp_path)
    block, x, losses = (
        gluon.SymbolBlock.imports(graph, "data", parameters if has_values else None),
        GRAPHS[name]["x 3"],
        [],
    )
    if not has_values:
        block.initialize("normal")
    block.hybridize(strict=True)
    trainer = gluon.Trainer(block.collect_params(), "adam", {"learning_rate": 0.01})
    for _ in range(25):
        with autograd.record():
            y = block(np.array(x))
            y = y[0] if isinstance(y, list) else y
            loss = np.square(y[:, 0] - 1).mean()
        loss.backward()
        trainer.step(1)
        losses.append(float(loss))
    assert losses[-1] < 0.9 * losses[0]
    assert {name: x.shape for name, x in block.collect_params().items()} == {
        name[4:]: x.shape for name, x in npx.load(parameters).items()
    }


def test_fine_tuning_follows_the_same_model_in_code():
    own, x = gluon.nn.HybridSequential(), np.array(numpy.load(SAMPLES / "mx19-cnn-expected.npz")["x"])
    own.add(gluon.nn.Conv2D(4, 3, padding=1), gluon.nn.BatchNormReLU(), gluon.nn.MaxPool2D(), gluon.nn.Dense(5))
    own.load_parameters(SAMPLES / "mx19-cnn-0000.params")
    nets = (own, imported("mx19-cnn"))
    for net in nets:
        with autograd.record():
            loss = np.square(net(x)).sum()
        loss.backward()
        gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01}).step(len(x))
    for ours, theirs in zip(*(net.collect_params().values() for net in nets), strict=True):
        assert_as_recorded(theirs.data(), ours.data().asnumpy())


@pytest.mark.parametrize("name", ["faces", "words", "newer", "segments"])
def test_one_command_makes_onnx(name, tmp_path):
    graph, _ = written(name, tmp_path)
    shape = ",".join(map(str, GRAPHS[name]["x 2"].shape))
    assert main(["convert", str(graph), str(tmp_path / "m.onnx"), "--input", shape]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_gives_recorded(name, lambda x: session.run(None, {"data": x}))


def test_the_command_inspects_and_converts(tmp_path, capsys):
    assert main(["convert", str(SAMPLES / "mx19-cnn-0000.params"), str(tmp_path / "m.npz")]) == 0
    assert_predicts(gluon.SymbolBlock.imports(SAMPLES / "mx19-cnn-symbol.json", None, tmp_path / "m.npz"), "mx19-cnn")
    assert main(["inspect", str(SAMPLES / "mx19-arrays.params")]) == 0
    assert main(["inspect", str(SAMPLES / "mx20-cnn-symbol.json")]) == 0
    assert main(["inspect", str(SAMPLES / "mx20-cnn-symbol.json"), "--draw", str(tmp_path / "m.dot")]) == 0
    assert main(["convert", str(SAMPLES / "mx19-cnn-symbol.json"), str(tmp_path / "m.onnx")]) == 1
    shown, errors = capsys.readouterr()
    assert "CSR float32 as float32" in shown
    assert "node_2_output = Activation(node_1_output, act_type=relu)" in shown
    assert "give each as --input 1,3,224,224" in errors
    assert "Convolution" in (tmp_path / "m.dot").read_text()


def edited(change):
    content = json.loads((SAMPLES / "mx19-cnn-symbol.json").read_text())
    change(content["nodes"])
    return io.BytesIO(json.dumps(content).encode())


def test_the_oldest_layout_of_a_graph():
    def make_old(nodes):
        for node in nodes:
            node["param"], node["attr"] = node.pop("attrs", {}), {"weight_lr_mult": "1", "ctx_group": "a"}
            node["inputs"] = [entry[:2] for entry in node["inputs"][:3]]
            node["name"] = node["name"].removesuffix("_fwd")

    block = gluon.SymbolBlock.imports(edited(make_old), "data")
    block.load_dict(
        {name.replace("running", "moving"): x for name, x in npx.load(SAMPLES / "mx19-cnn-0000.params").items()}
    )
    assert_predicts(block, "mx19-cnn")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda nodes: nodes[3].update(op="Convolusion"),
            "operator 'Convolusion' is not supported; the nearest is 'Convolution'",
        ),
        (lambda nodes: nodes[3]["attrs"].update(twist="1"), "net_conv0_fwd.*unexpected keyword argument 'twist'"),
        (lambda nodes: nodes[3]["inputs"].append([3, 0, 0]), "not an output of an earlier node"),
        (lambda nodes: nodes[3]["attrs"].update(kernel=[3, 3]), "attributes must be strings"),
    ],
)
def test_a_graph_that_cannot_be_right_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        gluon.SymbolBlock.imports(edited(change))


def test_a_wrong_input_name_is_refused():
    with pytest.raises(ValueError, match=r"no input 'image'; its variables include \['data'\]"):
        imported("mx19-cnn", "image")


def test_settings_are_parsed_and_not_evaluated():
    texts = [
        "(3L, 3L)",
        "[1,-2]",
        "(None, 1)",
        "(2,)",
        "()",
        "1e-05",
        "True",
        "relu",
        "__import__('os')",
        "(1+1)",
        "-inf",
    ]
    wanted = [(3, 3), (1, -2), (None, 1), (2,), (), 1e-5, True, "relu", "__import__('os')", "(1+1)", -numpy.inf]
    assert list(map(parsed, texts)) == wanted


def test_module_predicts_with_an_inner_output(mx, tmp_path):
    written("faces", tmp_path)
    symbol, arguments, states = mx.model.load_checkpoint(str(tmp_path / "model"), 0)
    assert symbol.list_arguments()[:3] == ["data", "conv0_weight", "bn0_gamma"]
    assert (symbol.list_auxiliary_states(), symbol.list_outputs()) == (list(states), ["softmax_output"])
    module = mx.mod.Module(symbol=symbol.get_internals()["fc1_output"], context=mx.cpu(), label_names=None)
    module.bind(data_shapes=[("data", (1, 3, 7, 7))])
    module.set_params(arguments, states)

    def predict(x):
        module.forward(mx.io.DataBatch((mx.nd.array(x),)), is_train=False)
        return module.get_outputs()[0].softmax()

    assert_gives_recorded("faces", predict)
    mx.model.save_checkpoint(str(tmp_path / "again"), 7, symbol, *module.get_params())
    whole = mx.mod.Module.load(str(tmp_path / "again"), 7)
    whole.bind([("data", (2, 3, 7, 7))], for_training=False)
    assert_gives_recorded("faces", lambda x: whole.predict(mx.io.NDArrayIter(x, batch_size=2)))
    labelled = mx.io.NDArrayIter(GRAPHS["faces"]["x 3"], GRAPHS["faces"]["y 3 0"].argmax(1), 2)
    assert whole.score(labelled, "acc") == [("accuracy", 1)]
    with pytest.raises(AttributeError, match=r"no 'fit'.*SymbolBlock\.imports"):
        whole.fit(labelled)


def test_a_symbol_block_under_the_alias(mx):
    stem = str(SAMPLES / "mx19-cnn")
    net = mx.gluon.nn.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params", ctx=mx.cpu())
    assert_predicts(net, "mx19-cnn", mx.nd.array)
    inner = mx.sym.load(f"{stem}-symbol.json").get_internals()["net_flatten0_flatten0_output"]
    whole = mx.gluon.nn.HybridSequential()
    whole.add(mx.gluon.SymbolBlock(inner, mx.sym.var("data"), net.collect_params()), mx.gluon.nn.Dense(5))
    whole[1].load_dict({part: net.collect_params()[f"net_dense0_{part}"].data() for part in ("weight", "bias")})
    whole.hybridize(strict=True)
    assert_predicts(whole, "mx19-cnn", mx.nd.array)
    assert type(whole(mx.nd.ones((1, 3, 8, 8)))) is mx.nd.NDArray


@pytest.mark.parametrize("name", ["faces", "segments", "detections"])
def test_a_graph_that_is_composed_here_is_the_one_that_mxnet_composed(mx, name, tmp_path):
    """The counters in the names depend on what was composed before, so the parameters go by their order."""
    graph, parameters = written(name, tmp_path)
    theirs, (_, ours) = mx.sym.load(graph), getattr(sample_module("graphs"), name)(mx)
    saved = {key[4:]: x for key, x in npx.load(parameters).items()}
    pairs = list(zip(ours.list_inputs(), theirs.list_inputs(), strict=True))
    assert all(re.sub(r"\d", "", own) == re.sub(r"\d", "", other) for own, other in pairs)
    block = mx.gluon.SymbolBlock(mx.sym.load_json(ours.tojson()), mx.sym.var("data"))
    block.load_dict({own: saved[other] for own, other in pairs if other in saved})
    assert_gives_recorded(name, lambda x: block(mx.nd.array(x)))
