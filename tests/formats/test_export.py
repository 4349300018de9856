"""`export` and `SymbolBlock`. The reference is always the original block, run imperatively."""

import collections
import copy
import inspect
import json
import pickle
import random
import re
from pathlib import Path

import numpy
import pytest

import glueball as mx
from exportable import MODELS, Model, assert_same, built, flat, normal, ready, sequence
from glueball import autograd, gluon, np, npx
from glueball.formats.graph.functions import stored_functions, stored_names
from glueball.gluon import SymbolBlock, nn, rnn
from glueball.nd.core.operator import OPERATORS

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def through(tmp_path):
    def export_and_import(block, *inputs, **options):
        graph, parameters = block.export(tmp_path / "net", inputs=inputs or None, **options)
        return SymbolBlock.imports(graph, None, parameters)

    return export_and_import


def values(block):
    return {path: parameter.data().copy() for path, parameter in sorted(block.collect_params().items())}


def training_step(block, inputs):
    """The results, the gradients and the parameters after a pass in training mode."""
    mx.random.seed(1)
    block.zero_grad()
    with autograd.record():
        results = block(*inputs)
        total = sum((x * x).sum() for x in flat(results))
    trained = [parameter for parameter in block.collect_params().values() if parameter.grad_req != "null"]
    if trained:
        total.backward()
    return results, [parameter.grad() for parameter in trained], values(block)


@pytest.mark.parametrize("name", MODELS)
def test_the_imported_block_predicts_and_trains_like_the_original_at_other_batch_sizes(name, through):
    block, inputs = built(name)
    imported = through(block, *inputs(3))
    assert list(imported.collect_params()) == list(block.collect_params())
    for size in (1, 6):
        assert_same(imported(*inputs(size)), block(*inputs(size)))
    assert_same(training_step(imported, inputs(5)), training_step(block, inputs(5)))


@pytest.mark.parametrize("name", ["convolutional", "time_major_lstm", "writes", "modes", "ksum"])
@pytest.mark.usefixtures("device")
def test_it_hybridizes_on_any_device(name, through):
    with mx.cpu():
        block, inputs = built(name)
        example = inputs(3)
    imported = through(block, *example)
    imported.hybridize(strict=True)
    block.reset_device(mx.current_device())
    assert_same(training_step(imported, inputs(4)), training_step(block, inputs(4)), 1e-4)
    assert_same(imported(*inputs(4)), block(*inputs(4)), 1e-4)


def test_new_arrays_are_made_on_the_device_of_the_input(through):
    block, inputs = built("writes")
    result = through(block, *inputs(3))(inputs(2)[0].to_device(mx.cpu(1)))
    assert result["whole"].device is mx.cpu(1)


def test_gluon_s_way_needs_no_example(tmp_path):
    block, inputs = built("projected_lstm_with_states")
    with pytest.raises(RuntimeError, match=r"pass inputs=.*or hybridize"):
        block.export(tmp_path / "net")
    block.hybridize()
    block(*inputs(1))
    names = block.export(tmp_path / "my net", epoch=7)
    assert names == (f"{tmp_path}/my net-symbol.json", f"{tmp_path}/my net-0007.params")
    x, (hidden, memory) = inputs(4)
    imported = SymbolBlock.imports(names[0], ["data2", "data0", "data1"], names[1], ctx=mx.cpu())
    assert_same(imported(memory, x.asnumpy(), hidden), block(x, [hidden, memory]), 1e-6)
    block.load_parameters(names[1])
    with pytest.raises(ValueError, match=r"named \['data0', 'data1', 'data2'\], not \['data'\]"):
        SymbolBlock.imports(names[0], "data")


def test_export_changes_no_parameter_and_draws_no_random_number(through):
    block, inputs = built("convolutional")
    before = values(block)
    mx.random.seed(5)
    with autograd.record():
        through(block, *inputs(3))
    drawn = np.random.uniform(size=3)
    mx.random.seed(5)
    assert_same((values(block), drawn), (before, np.random.uniform(size=3)))


def test_the_modes_share_a_body_unless_forward_tells_them_apart(tmp_path):
    for name, count in [("convolutional", 1), ("modes", 2)]:
        block, inputs = built(name)
        assert len(json.loads(Path(block.export(tmp_path / name, inputs=inputs(3))[0]).read_text())["bodies"]) == count


def test_sharing_and_settings_survive_and_it_fine_tunes_inside_another_block(through):
    first = nn.Dense(4, in_units=4)
    block = ready(sequence(first, nn.Dense(4).share_parameters(first.params), nn.Dense(4)), normal(2, 4))
    block[2].weight.grad_req, block[2].bias.lr_mult = "null", 0.25
    imported = through(block, normal(2, 4))
    parameters = imported.collect_params()
    assert parameters["0.weight"] is parameters["1.weight"]
    imported = pickle.loads(pickle.dumps(copy.deepcopy(imported)))
    for net in (sequence(block), sequence(imported)):
        net.hybridize(strict=True)
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
        for _ in range(3):
            training_step(net, [normal(5, 4)])
            trainer.step(5)
    assert_same(values(imported), values(block))
    imported.share_parameters(ready(sequence(nn.Dense(4), nn.Dense(4), nn.Dense(4)), normal(2, 4)).collect_params())
    hybridized = imported(normal(5, 4))
    assert_same(through(imported, normal(2, 4))(normal(5, 4)), hybridized, 1e-6)


def test_a_sparse_gradient_stays_sparse(through):
    ids = np.array([[4, 1]], "int64")
    imported = through(ready(nn.Embedding(6, 2, sparse_grad=True), ids), ids)
    assert training_step(imported, [ids])[1][0].indices.tolist() == [1, 4]


def test_a_write_reaches_the_caller_s_array_and_a_parameter(through):
    def forward(self, x):
        x *= 2
        self.count.set_data(self.count.data() + len(x))
        return x[:, 0]

    block = Model(forward, count=gluon.Parameter(shape=(), init="zeros", grad_req="null"))
    block.initialize()
    imported, x = through(block, normal(3, 2)), np.ones((5, 2))
    imported(x)[...] = 7
    assert x.tolist() == [[7, 2]] * 5
    assert (imported.params["count"].data().item(), block.count.data().item()) == (5, 0)


def test_a_captured_array_is_stored_and_may_be_read(through):
    block = Model(lambda self, x: self.pool(x) + self.shift, pool=nn.AdaptiveAvgPool1D(np.array([2])), shift=normal(2))
    assert_same(through(block, normal(2, 3, 5))(normal(4, 3, 5)), block(normal(4, 3, 5)))


def test_batch_axis_names_the_batch(through):
    block = nn.HybridLambda(lambda x, y: x.sum(0) / x.shape[2] + y)
    imported = through(block, normal(2, 3, 3), normal(3, 1), batch_axis=[-1, None])
    assert_same(imported(normal(2, 3, 8), normal(3, 1)), block(normal(2, 3, 8), normal(3, 1)))
    for axis, message in [([0], "has 1 entries"), (2, "out of range for input 1"), (0, r"sizes \[2, 3\]")]:
        with pytest.raises(ValueError, match=message):
            through(block, normal(2, 3, 3), normal(3, 1), batch_axis=axis)


def test_inputs_that_do_not_fit_are_refused(through):
    imported = through(nn.HybridLambda(lambda x, y, k: x + y * k + np.ones(2)), normal(3, 2), normal(3, 2), 4)
    for inputs, error, message in [
        ([normal(4, 2), normal(1, 2)], ValueError, r"'data1' of shape \(batch, 2\), where batch is 4, not \(1, 2\)"),
        ([normal(4, 3), normal(4, 3)], ValueError, r"not \(4, 3\)"),
        ([normal(4), normal(4)], ValueError, r"not \(4,\)"),
        ([normal(4, 2).astype("float64"), normal(4, 2)], TypeError, "as float32, not float64"),
        ([normal(4, 2), normal(4, 2), 5], TypeError, "and nothing else, but got 3 values"),
    ]:
        with pytest.raises(error, match=message):
            imported(*inputs)
    with pytest.raises(TypeError, match="fixed dtypes"):
        imported.cast("float16")


def records(self, x):
    with autograd.record():
        return x * 2


def counts_in_a_loop(self, x):
    rows = []
    return npx.foreach(lambda row, _: (rows.append(1) or row * len(rows), []), x, [])


def swallows_the_refusal(self, x):
    try:
        return x * float(x.sum())
    except BaseException:
        return x


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, r"Python reads an array's value \(at .*test_export.py:\d+\)"),
        (lambda self, x: x * float(np.random.uniform()), "Python reads an array's value"),
        (swallows_the_refusal, "Python reads an array's value"),
        (records, "a backward pass of its own"),
        (lambda self, x: npx.cond(x.sum() > 0, lambda: x, x.sum), "different nestings"),
        (lambda self, x: npx.cond(x.sum() > 0, lambda: (x, len(x)), lambda: (x, len(x))), "a size through cond"),
        (lambda self, x: npx.cond(x.sum() > 0, lambda: x * x.sum().item(), lambda: x), "Python reads"),
        (counts_in_a_loop, "a branch or a loop changes"),
        (lambda self, x: OPERATORS["where_positive"](x, x), "operator 'where_positive' .*export.py"),
        (lambda self, x: np.pad(x, 1, lambda *_: None), "gives np.pad a function"),
        (lambda self, x: object(), "returns a object"),
        (lambda self, x: x * random.random(), "other calls each time|changes"),
        (lambda self, x: self.seen.append(x), "changes"),
        (lambda self, x: setattr(self, "last", x), "sets Model.last"),
        (lambda self, x: np.add(self.total, x.sum(), out=self.total), "writes into an array from outside"),
        (lambda self, x: x + self.view, "a view of a parameter"),
    ],
)
def test_what_a_file_cannot_repeat_is_refused(forward, reason, tmp_path):
    block = Model(forward, weight=gluon.Parameter(shape=(2, 2)), seen=[], total=np.zeros(()))
    block.initialize()
    block.view = block.weight.data()[0]
    with pytest.raises(RuntimeError, match=f"cannot export Model, because .*({reason})"):
        block.export(tmp_path / "net", inputs=normal(3, 2))
    assert (list(tmp_path.iterdir()), block.seen, block.total.item()) == ([], [], 0)


def test_a_block_without_values_is_refused(through):
    block = rnn.GRU(2)
    block.initialize()
    with pytest.raises(RuntimeError, match="'rnn_param', which has no values"):
        through(block, normal(2, 3, 4))


def test_a_custom_gradient_is_not_lost_silently(through):
    class Reversal(autograd.Function):
        def forward(self, x):
            return x * 1

        def backward(self, g):
            return -g

    with pytest.warns(UserWarning, match="refuse the modes .*record-train.*autograd.Function"):
        imported = through(nn.HybridLambda(lambda x: Reversal()(x)), normal(2, 3))
    assert_same(imported(normal(4, 3)), normal(4, 3))
    with autograd.record(), pytest.raises(RuntimeError, match=r"cannot run in the mode 'record-train'.*Function"):
        imported(normal(4, 3))


def test_a_mode_in_which_forward_fails_is_left_out(through):
    def function(x, labels=None):
        return x + labels if autograd.is_training() else x + np.random.randn(*x.shape)

    with pytest.warns(UserWarning, match=r"modes \['train', 'record-train'\], because it fails there: .*unsupported"):
        imported = through(nn.HybridLambda(function), normal(2, 3))
    mx.random.seed(2)
    result = imported(normal(4, 3))
    mx.random.seed(2)
    assert_same(result, function(normal(4, 3)))


def test_checks_on_values_survive(through):
    block, inputs = built("unrolled_cell")
    with pytest.raises(ValueError, match=r"length 9 is not a whole number from 0 to 4.*exportable.py"):
        through(block, *inputs(3))(normal(4, 1, 2), np.array(numpy.array([9])))


def test_no_stored_name_is_lost_and_the_private_ones_keep_their_signatures():
    functions = stored_functions()
    assert set((SAMPLES / "graph-1-functions.txt").read_text().split()) | {"np.arange"} <= set(functions)
    assert {name: " ".join(inspect.signature(f).parameters) for name, f in functions.items() if "." not in name} == {
        "getitem": "array key",
        "setitem": "array key value",
        "add_at": "array key value",
        "in_place": "array symbol other",
        "detach": "array",
        "checked": "x is_bad message is_index limit",
        "embedding_bag": "table mode idx values segments groups",
        "attention_in_ranges": "query key value starts stops mask bias scale rate",
        "cross_entropy": "scores labels axis",
        "wide_cross_entropy": "scores labels axis",
        "labelled_scores": "scores labels axis",
        "quantized_linear": "x values scales bias rows columns bits",
        "quantized_rows": "ids values scales rows columns bits",
    }


def test_no_stored_function_takes_a_file_or_a_function():
    signatures = {name: str(inspect.signature(function)) for name, function in stored_functions().items()}
    assert [name for name, text in signatures.items() if re.search(r"Path|IO\[|Callable|\bfile|fname", text)] == []


@pytest.mark.parametrize("name", ["convolutional", "time_major_lstm", "writes", "ksum"])
def test_a_graph_does_not_depend_on_where_functions_are_defined_or_listed(name, tmp_path, monkeypatch):
    block, inputs = built(name)

    def exported():
        stored_functions.cache_clear()
        stored_names.cache_clear()
        return Path(block.export(tmp_path / "net", inputs=inputs(3))[0]).read_text(), stored_names()

    text, names = exported()
    assert not re.search(r"glueball\.", text)
    assert set(re.findall(r"(\w+\.pyx?)\b", text)) <= {"exportable.py", "test_export.py"}
    for function in set(stored_functions().values()):
        monkeypatch.setattr(function, "__module__", "glueball.elsewhere")
        monkeypatch.setattr(function, "__qualname__", "moved", raising=False)
    for module in (np, np.linalg, np.fft, np.random, npx):
        monkeypatch.setattr(module, "__all__", module.__all__[::-1])
    assert exported() == (text, names)


@pytest.mark.parametrize("kind", [collections.OrderedDict, lambda items: collections.defaultdict(list, items)])
def test_inputs_in_a_subclass_of_dict_get_a_free_batch(kind, through):
    class Mean(gluon.HybridBlock):
        def forward(self, batch, y):
            return batch["x"].sum(0) / len(batch["x"]) + y.sum()

    def inputs(size):
        return kind({"x": normal(size, 2)}), normal(size, 5)

    imported, arguments = through(Mean(), *inputs(3)), inputs(6)
    assert_same(imported(*arguments), Mean()(*arguments))


def test_an_array_that_bounds_a_slice_is_kept_until_that_is_taken(through):
    class Start(gluon.HybridBlock):
        def forward(self, x):
            stop = np.array(2, "int64")
            return (x + stop)[:, :stop]

    x = normal(3, 4)
    assert_same(through(Start(), x)(x), Start()(x))
