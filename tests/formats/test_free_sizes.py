"""Graph files and ONNX models at sizes that export never saw. The reference is the block, run imperatively."""

import itertools
import math
import warnings
from pathlib import Path

import numpy
import onnx
import pytest

import glueball as mx
from exportable import Model, assert_same, flat, normal, ready, sequence, session_for, traces, whole
from glueball import autograd, gluon, np, npx
from glueball.formats.graph import document
from glueball.gluon import SymbolBlock, nn, rnn


class Exports:
    """Of a block, or of a function as one."""

    def __init__(self, folder, block, *inputs, with_onnx=True, **options):
        self.block = block if isinstance(block, gluon.Block) else nn.HybridLambda(block)
        self.files = self.block.export(folder / "net", inputs=inputs, **options)
        self.shapes = [x.shape for x in document.from_bytes(Path(self.files[0]).read_bytes()).inputs]
        self.imported = SymbolBlock.imports(self.files[0], None, self.files[1])
        self.path = with_onnx and mx.onnx.export(self.block, folder / "net.onnx", *inputs, **options)
        self.onnx = with_onnx and session_for(self.path)

    def agree(self, *inputs):
        wanted = self.block(*inputs)
        assert_same(self.imported(*inputs), wanted)
        if self.onnx:
            assert_same(self.onnx(inputs), wanted, 3e-5)

    def refuse(self, inputs, message, onnx_message=None):
        with pytest.raises(ValueError, match=message):
            self.imported(*inputs)
        if self.onnx:
            with pytest.raises(Exception, match=onnx_message or message):
                self.onnx(inputs)

    def onnx_shapes(self):
        graph = onnx.load(self.path).graph
        values = (*graph.input, *graph.output)
        return [tuple(n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim) for x in values]

    def kinds(self):
        return {node.op_type for node in onnx.load(self.path).graph.node}


@pytest.fixture
def exports(tmp_path):
    return lambda *args, **options: Exports(tmp_path, *args, **options)


def test_a_loop_over_chunks_is_never_short_of_rows(exports):
    def chunked(x):
        return np.concatenate([x[i : i + 1024] * 2 for i in range(0, len(x), 1024)])

    with pytest.warns(UserWarning, match=r"only the size 4 along axis 0 of 'data', .*test_free_sizes.py:\d+") as caught:
        both = exports(chunked, normal(4, 2))
    assert caught[0].filename == __file__
    both.agree(normal(4, 5))
    both.refuse([normal(3000, 2)], r"of shape \(4, data_1\), not \(3000, 2\)", "invalid dimensions")


@pytest.mark.parametrize(
    ("is_so", "example", "taken", "refused", "message"),
    [
        (lambda n: n % 8, 3, [1, 7, 9], [0, 8, 64], "batch % 8 >= 1"),
        (lambda n: n % 8, 16, [0, 8, 64], [1, 9], "batch % 8 == 0"),
        (lambda n: 16 <= n <= 512, 20, [16, 512], [15, 513], "batch (>= 16|<= 512)"),
        (lambda n: 16 <= n <= 512, 1, [0, 2, 15], [16, 600], "batch <= 15"),
        (lambda n: n == 0, 3, [1, 9], [0], "batch >= 1"),
        (lambda n: n / 4 > 1.5, 9, [7, 100], [6], r"batch / 4 > 1.5"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*refuse a batch of one")
def test_a_branch_on_a_size_is_a_condition(is_so, example, taken, refused, message, exports):
    both = exports(lambda x: x + 1 if is_so(len(x)) else x - 1, normal(example, 2))
    for size in taken:
        both.agree(normal(size, 2))
    for size in refused:
        both.refuse([normal(size, 2)], rf"relies on {message} \(at test_free_sizes.py:\d+\)")


def test_an_error_names_the_axes_and_comes_before_any_write(exports):
    def function(x, y):
        x += 1
        return x.sum() if len(x) < y.shape[1] else y

    both, x = exports(function, normal(2), normal(1, 4)), np.zeros(7)
    with pytest.raises(ValueError, match=r"batch, axis 0 of 'data0', is 7 and data1_1, axis 1 of 'data1', is 5"):
        both.imported(x, normal(3, 5))
    assert not x.any()
    both = exports(lambda x: x * min(len(np.concatenate([x, x])), 64), normal(2))
    with pytest.raises(ValueError, match=r"axis 0 of what np.concatenate gives at .* is 66; .* shapes \(33,\)"):
        both.imported(normal(33))


def test_a_batch_of_one_is_refused_where_it_is_special(exports):
    with pytest.warns(UserWarning, match="refuse a batch of one, because it relies on .* != 1"):
        both = exports(lambda x: x.squeeze(), normal(3, 1, 2))
    both.agree(normal(5, 1, 4))
    both.refuse([normal(1, 1, 2)], "batch != 1")
    with pytest.warns(UserWarning, match="only the size 1 along axis 0"):
        exports(lambda x: x.squeeze(), normal(1, 2))


def arithmetic(x):
    n, m = x.shape
    numbers = n // 2, -n // 3, n % 3, (n - 4) % -3, n * m - 2 * n, math.sqrt(n + 1), (m + 1) ** -0.5, math.ceil(n / 3)
    counted = np.arange(n), np.arange(m, -1, -2, dtype="int64"), np.array(x.shape, "int64"), np.ones((m, n + 1))
    return [x + number for number in numbers], counted, x.reshape(m, n), x.T @ x, x.repeat(n, 1), x.sum(0) / (n + 1)


def slices(x):
    n, m = x.shape
    clamped = x[:64], x[:3], x[::2], x[::-1], x[1:] - x[:-1], x[-3:], x[2:5, ::-3], x[4:1:-1], x[: n // 2], x[-m:, n:]
    y = x.copy()
    y[:3, 1::2] = 7
    y[1:] += x[:-1]
    y[::-2][:2] *= -1
    return clamped, y, np.roll(x, 5, 0), np.tril(x), np.pad(x, 1), np.concatenate([x, x[:2]]).T.reshape(-1)


def masks(x):
    positive, rows = x[x > 0], x[x.sum(1) > 0]
    y = x.copy()
    y[x < 0] = x[x < 0] ** 2
    y[x.sum(1) > 0] += 1
    with_sizes = positive.sum() / (len(positive) + 1), np.arange(len(rows)), positive[: len(positive) // 2]
    return positive * np.exp(x)[x > 0], rows, y, np.nonzero(x > 1), with_sizes, x[np.arange(len(x)) % 2 == 0]


def control_flow(x):
    def body(row, total):
        return npx.cond(row.sum() > 0, lambda: row * len(x), lambda: total / (len(row) + 1)), total + row

    def step(i, y):
        return y[::-1] + i, (i + 1, y * 0.5)

    first = np.zeros((), "int64")
    limited = npx.while_loop(lambda i, y: x[i].sum() < 1, step, (first, x.sum(0)), len(x))
    endless = npx.while_loop(lambda y: abs(y).sum() > 0.5, lambda y: (None, y / 2), x)
    return npx.foreach(body, x, np.ones(x.shape[1])), limited, endless


@pytest.mark.parametrize("function", [arithmetic, slices, masks, control_flow])
@pytest.mark.parametrize("example", [(1, 1), (4, 4)])
def test_any_example_gives_a_graph_for_all_sizes(function, example, exports):
    both = exports(function, normal(*example))
    assert both.shapes == [("batch", "data_1")]
    for shape in [(1, 1), (2, 2), (1, 5), (5, 1), (3, 7), (70, 2), (0, 3), (3, 0)]:
        both.agree(normal(*shape))
    both.agree(-np.ones((3, 2)))
    assert {masks: {"NonZero"}, control_flow: {"Loop"}}.get(function, set()) <= both.kinds()


def test_gradients_go_through_masks_branches_and_loops(exports):
    for function in (masks, control_flow):
        both, gradients = exports(function, normal(2, 3), with_onnx=False), []
        for block in (both.block, both.imported):
            x = normal(5, 4)
            x.attach_grad()
            with autograd.record():
                total = sum(np.sin(y.astype("float32")).sum() for y in flat(block(x)))
            total.backward()
            gradients.append(x.grad)
        assert_same(*gradients, 1e-6)


def test_what_only_a_graph_file_holds(exports):
    def function(x, counts):
        distinct = np.unique(counts)
        uneven = npx.cond(x.sum() > 0, lambda: x, lambda: x[1:])
        rows, _ = npx.while_loop(lambda y: y.sum() < 9, lambda y: (y, abs(y) + 1), x)
        return distinct * len(distinct), np.repeat(x, counts), np.bincount(counts), uneven / len(rows), rows

    both = exports(function, normal(3), whole(3, 3), with_onnx=False)
    for hybridize in (False, True):
        both.imported.hybridize(hybridize)
        for size, sign in itertools.product([1, 2, 6], [1, -1]):
            x, counts = normal(size) * sign, whole(4, size)
            assert_same(both.imported(x, counts), function(x, counts), 1e-6)


@pytest.mark.parametrize("function", [masks, control_flow])
def test_an_imported_block_hybridizes_into_one_trace(function, exports):
    imported = exports(function, normal(2, 2), with_onnx=False).imported
    imported.hybridize(strict=function is control_flow)
    for shape in [(5, 6), (7, 9), (6, 11)]:
        assert_same(imported(normal(*shape)), function(normal(*shape)), 1e-5)
    assert traces(imported) == 1


def test_a_mask_s_size_is_checked_once_it_is_known(exports):
    both = exports(lambda x: x[x > 0].max() if len(x[x > 0]) else x.sum(), normal(4))
    both.agree(np.array([-1, 2]))
    both.refuse([-np.ones(3)], r"relies on \S+ >= 1")


def test_a_branch_on_a_size_in_an_array_takes_both_ways(exports):
    both = exports(lambda x: npx.cond(np.array(len(x)) > 4, lambda: x + 1, lambda: x - 1), normal(3))
    both.agree(normal(1))
    both.agree(normal(9))


def test_a_state_may_start_as_a_number(exports):
    with pytest.warns(UserWarning, match="refuse a batch of one"):
        both = exports(lambda x: npx.foreach(lambda row, total: (row * total, row + total), x, 1), normal(3, 2))
    both.agree(normal(2, 1))
    both.agree(normal(9, 4))


def test_a_branch_may_guard_what_needs_elements(exports):
    def function(x):
        picked = x[x > 0]
        return npx.cond((x > 0).any(), picked.max, x.sum)

    both = exports(function, normal(4))
    both.agree(np.array([-1, 2]))
    both.agree(-np.ones(3))


def test_values_for_a_mask_may_be_an_input(exports):
    both = exports(lambda x, values: (y := x * 1).__setitem__(x > 0, values) or y, normal(5), normal(2))
    both.agree(np.array([1, -1, 2, 3]), normal(3))


def test_a_check_within_a_branch_counts_only_if_that_runs(exports):
    def function(x, i):
        npx.cond(x.sum() > 0, lambda: x[i], lambda: x[0])
        return x * 2

    both, far = exports(function, normal(3), np.zeros((), "int64")), np.full((), 9, "int64")
    both.agree(-np.ones(2), far)
    with pytest.raises(Exception, match="out of range"):
        both.onnx([np.ones(2), far])


def test_a_write_that_could_tell_a_view_from_a_copy_is_never_wrong(exports):
    def function(x):
        y = x * 1
        y.T.reshape(-1)[...] = 0  # a view only if an axis has size 1
        return y

    both = exports(function, normal(3, 4))
    both.agree(normal(2, 5))
    assert_same(both.imported(normal(1, 5)), np.zeros((1, 5)))
    with pytest.raises(Exception, match="the model relies on"):
        both.onnx([normal(1, 5)])


def test_an_argument_that_comes_back_only_in_the_example_is_not_mixed_up(exports):
    both = exports(lambda x, y: (np.broadcast_arrays(x, y)[0], x + 0), normal(2), normal(1), with_onnx=False)
    both.agree(normal(1), normal(1))
    both.agree(normal(4), normal(1))


def by_trying(x):
    try:
        return x.reshape(3, -1)
    except ValueError:
        return x


def by_type(x):
    return x * (2 if type(len(x)) is int else 3)


@pytest.mark.parametrize(
    "function",
    [
        by_type,
        by_trying,
        lambda x: x * np.arange(len(x)).sum().item(),
        lambda x: x * float(np.ones_like(x).sum()),
        lambda x: x * len(f"{len(x)}"),
        lambda x: x * {4: 2}.get(len(x), 5),
        lambda x: x * numpy.sqrt(numpy.arange(len(x))).sum(),
        lambda x: np.stack([row * 2 for row in x]),
    ],
)
def test_what_needs_a_plain_size_fixes_it_with_a_warning(function, exports):
    with pytest.warns(UserWarning, match="will take only"):
        both = exports(function, normal(4))
    both.agree(normal(4))
    both.refuse([normal(12)], r"of shape \(4\), not \(12,\)", "invalid dimensions")


def test_a_size_that_is_stored_leaves_no_trace(exports):
    def forward(self, x):
        self.seen["rows"] = len(x)
        return x * self.seen["rows"]

    block = Model(forward, seen={"rows": 4})
    with pytest.warns(UserWarning, match="will take only"):
        both = exports(block, normal(4))
    assert type(block.seen["rows"]) is int
    both.agree(normal(4))


def transformer():
    def forward(self, source, target, lengths):
        x = self.embed(source) + self.places.data()[: source.shape[1]]
        memory = self.encoder(x, valid_length=lengths)
        return self.decoder(self.embed(target), memory, memory_length=lengths)

    layers = {"encoder": nn.TransformerEncoderLayer(8, 2, 6), "decoder": nn.TransformerDecoderLayer(8, 2, 6)}
    return Model(forward, embed=nn.Embedding(11, 8), places=gluon.Parameter(shape=(40, 8)), **layers)


def sentences(batch, sources, targets):
    return whole(11, batch, sources), whole(11, batch, targets), whole(sources + 1, batch)


@pytest.mark.parametrize("example", [(1, 1, 1), (2, 2, 2)])
def test_a_transformer_takes_any_batch_and_tokens(example, exports):
    both = exports(ready(transformer(), *sentences(*example)), *sentences(*example))
    assert both.shapes == [("batch", "length"), ("batch", "data1_1"), ("batch",)]
    assert both.onnx_shapes() == [*both.shapes, ("batch", "data1_1", 8)]
    for sizes in [(1, 1, 1), (3, 3, 3), (1, 9, 2), (4, 1, 5), (2, 40, 8)]:
        both.agree(*sentences(*sizes))
    both.imported.hybridize(strict=True)
    for sizes in [(3, 5, 7), (4, 9, 11), (6, 7, 13)]:
        assert_same(both.imported(*sentences(*sizes)), both.block(*sentences(*sizes)), 2e-5)
    assert traces(both.imported) == 1


def test_a_growing_cache_and_its_mask(exports):
    def function(x, past, mask):
        keys = np.concatenate([past, x], 1)
        return np.einsum("bqc,bkc->bqk", x, keys) * mask[:, None], keys

    def inputs(batch, new, old):
        return normal(batch, new, 4), normal(batch, old, 4), normal(batch, new + old)

    both = exports(function, *inputs(1, 1, 3))
    for sizes in [(1, 1, 1), (2, 5, 0), (3, 1, 9)]:
        both.agree(*inputs(*sizes))


def image_layers(self, x):
    y = self.body(x)
    pooled = [npx.pooling(y, 3, 2, 1, kind, "full") for kind in ("max", "avg", "sum")]
    bins = [npx.adaptive_avg_pool2d(y, size) for size in (1, (3, 2))], npx.adaptive_max_pool2d(y, (2, None))
    modes = ["nearest", "nearest-exact", "bilinear", "bicubic"]
    resized = [
        npx.interpolate(y, **how, mode=m) for m in modes for how in ({"size": x.shape[2:]}, {"scale_factor": 1.5})
    ]
    return pooled, bins, resized, npx.interpolate(y, (5, 4), mode="bilinear", align_corners=True), self.head(y)


def test_a_convolutional_net_takes_any_height_and_width(exports):
    body = [nn.Conv2D(4, 3, 2, 1), nn.BatchNorm(), nn.MaxPool2D(3, 1, 1), nn.Conv2DTranspose(8, 3, 1), nn.GroupNorm(2)]
    body += [nn.PixelShuffle2D(2), nn.ReflectionPad2D(1), nn.AvgPool2D(2), nn.Conv2D(2, 2), nn.InstanceNorm()]
    head = sequence(nn.GlobalAvgPool2D(), nn.Flatten(), nn.Dense(3))
    block = ready(Model(image_layers, body=sequence(*body), head=head), normal(1, 3, 8, 8))
    both = exports(block, normal(1, 3, 8, 8))
    assert both.shapes == both.onnx_shapes()[:1] == [("batch", 3, "height", "width")]
    for shape in [(1, 3, 1, 1), (2, 3, 9, 17), (3, 3, 18, 5)]:
        both.agree(normal(*shape))


def test_sizes_that_the_weights_fix_are_declared(exports):
    block = ready(sequence(nn.Conv2D(2, 3, 2), nn.Flatten(), nn.Dense(3)), normal(1, 1, 8, 8))
    both = exports(block, normal(1, 1, 8, 8))
    assert both.onnx_shapes() == [*both.shapes, ("batch", 3)] == [("batch", 1, 8, 8), ("batch", 3)]


@pytest.mark.parametrize(
    ("layer", "dtype", "kind"),
    [
        (lambda: rnn.LSTM(3, 2, bidirectional=True), "float32", "LSTM"),
        (lambda: rnn.LSTM(4, 2, bidirectional=True, projection_size=2), "float32", "Loop"),
        (lambda: rnn.LSTM(3, state_clip_min=-0.2, state_clip_max=0.2, state_clip_nan=True), "float32", "Loop"),
        (lambda: rnn.GRU(3, bidirectional=True), "float64", "Loop"),
        (lambda: rnn.RNN(3), "float64", "Loop"),
    ],
)
def test_recurrent_layers_take_any_number_of_steps(layer, dtype, kind, exports):
    def forward(self, x, lengths):
        return self.layer(x), self.layer(x, self.layer.begin_state(x.shape[1]), lengths)

    def inputs(steps, batch):
        return normal(steps, batch, 2).astype(dtype), whole(steps + 1, batch)

    block = Model(forward, layer=layer())
    block.cast(dtype)
    both = exports(ready(block, *inputs(1, 1)), *inputs(1, 1))
    assert both.shapes == [("length", "batch", 2), ("batch",)]
    assert kind in both.kinds()
    for sizes in [(1, 1), (7, 3), (2, 2)]:
        both.agree(*inputs(*sizes))


def losses():
    def pair(n, m):
        return -abs(normal(n, m)), np.ones((n, m))

    names = ["L1", "L2", "Huber", "Hinge", "SquaredHinge", "Logistic", "SigmoidBinaryCrossEntropy", "KLDiv"]
    for name in [*names, "PoissonNLL", "SDML"]:
        yield pytest.param(getattr(gluon.loss, f"{name}Loss"), pair, id=name)
    yield pytest.param(gluon.loss.L2Loss, lambda n, m: (*pair(n, m), abs(normal(n))), id="weighted")
    yield pytest.param(gluon.loss.L2Loss, lambda n, m: (normal(n, 1), normal(n) * 2), id="column")
    yield pytest.param(gluon.loss.TripletLoss, lambda n, m: (*pair(n, m), normal(n, m) * 2), id="Triplet")
    yield pytest.param(gluon.loss.CosineEmbeddingLoss, lambda n, m: (*pair(n, m), np.ones(n)), id="Cosine")
    yield pytest.param(gluon.loss.SoftmaxCELoss, lambda n, m: (normal(n, m, 3), whole(3, n, m)), id="SoftmaxCE")


def layers():
    def images(n, m):
        return [normal(n, 4, m + 2, n + 2)]

    def tokens(n, m):
        return [normal(n, m, 4)]

    for make in [nn.LayerNorm, nn.RMSNorm, nn.PReLU, nn.Flatten, nn.GlobalMaxPool1D, nn.GELU]:
        yield pytest.param(make, tokens, id=make.__name__)
    yield pytest.param(lambda: nn.MultiHeadAttention(4, 2, causal=True), tokens, id="attention")
    yield pytest.param(lambda: nn.DeformableConvolution(2, 2), images, id="deformable")
    masked = lambda n, m: (normal(n, m, 4), normal(n, n, 4), None, normal(n, m, n) > 0)  # noqa: E731
    yield pytest.param(lambda: nn.MultiHeadAttention(4, 2), masked, id="masked attention")
    yield pytest.param(lambda: rnn.GRUCell(3), lambda n, m: (normal(n, 4), [normal(n, 3)]), id="cell")
    yield pytest.param(lambda: nn.EmbeddingBag(5, 2), lambda n, m: [whole(5, n, m)], id="bags")


@pytest.mark.parametrize(("make", "inputs"), [*losses(), *layers()])
@pytest.mark.parametrize("example", [(1, 1), (3, 3)])
def test_layers_and_losses_leave_no_needless_condition(make, inputs, example, exports):
    least = 2 if make is gluon.loss.SDMLLoss else 1  # it needs another sample to tell each one from
    example = [max(size, least) for size in example]
    with warnings.catch_warnings(action="error" if least == 1 else "ignore"):
        both = exports(ready(make(), *inputs(*example)), *inputs(*example))
    for sizes in itertools.product([least, 5], [1, 5]):
        both.agree(*inputs(*sizes))


def product(x, y):
    return x @ y.swapaxes(1, 2) + np.ones(5)


@pytest.mark.parametrize(
    ("dynamic_axes", "shapes"),
    [
        (None, [("batch", "data0_1", "data0_2"), ("batch", 5, "data0_2")]),
        ({"data0": {0: "n", 1: "tokens"}, "data1": {0: "n"}, "output": {0: "n"}}, [("n", "tokens", 3), ("n", 5, 3)]),
        ({0: [0, -2], 1: [0]}, [("batch", "length", 3), ("batch", 5, 3)]),
        ({"data0": {0: "n", 1: "n"}, 1: {0: "m"}}, [("n", "n", 3), ("m", 5, 3)]),
        ({}, [(2, 2, 3), (2, 5, 3)]),
    ],
)
def test_dynamic_axes_name_and_fix_sizes(dynamic_axes, shapes, exports):
    both = exports(product, normal(2, 2, 3), normal(2, 5, 3), dynamic_axes=dynamic_axes)
    assert both.shapes == both.onnx_shapes()[:2] == shapes
    both.agree(*(normal(*(4 if isinstance(size, str) else size for size in shape)) for shape in shapes))


def test_one_name_twice_means_equal(exports):
    both = exports(lambda x, y: x[:, None] + y, normal(2), normal(2), dynamic_axes={0: {0: "n"}, 1: {0: "n"}})
    both.refuse([normal(3), normal(4)], "where n is 3", "must have the same n as 'data0'")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dynamic_axes": {"data1": [1]}}, RuntimeError, r"only the size 5 along axis 1 of 'data1'.*sizes.py:\d+"),
        ({"dynamic_axes": {"data0": [0]}}, RuntimeError, r"only the size 2 along axis 0 of 'data0'.*sizes.py:\d+"),
        ({"dynamic_axes": {"input": [0]}}, ValueError, r"names 'input', but the inputs are \['data0', 'data1'\]"),
        ({"dynamic_axes": {0: [3]}}, ValueError, "out of range for input 0"),
        ({"dynamic_axes": {0: {0: "n", 2: "n"}}}, ValueError, r"named 'n' have the sizes \[2, 3\]"),
        ({"dynamic_axes": [0]}, TypeError, "must be a dict"),
        ({"dynamic_axes": {0: 0}}, TypeError, "a list of axes or a dict of names"),
        ({"dynamic_axes": {0: {"batch": 0}}}, TypeError, "must be a string"),
        ({"dynamic_axes": {}, "batch_axis": 0}, ValueError, "not both"),
    ],
)
def test_dynamic_axes_that_cannot_be_met_are_refused(options, error, message, exports):
    with pytest.raises(error, match=message):
        exports(product, normal(2, 2, 3), normal(2, 5, 3), **options)


def test_a_size_that_only_onnx_cannot_leave_free_keeps_the_example_s(exports):
    def function(x):
        return npx.interpolate(x, (2, 3), mode="bilinear", antialias=True)

    both = exports(function, normal(1, 1, 4, 6))
    assert both.onnx_shapes()[0] == ("batch", "data_1", 4, 6)
    both.agree(normal(2, 3, 4, 6))
    with pytest.raises(RuntimeError, match=r"dynamic_axes, because .* needs 'h' as a plain number .*sizes.py:\d+"):
        exports(function, normal(1, 1, 4, 6), dynamic_axes={0: {2: "h"}})
    with pytest.warns(UserWarning, match="only the example's batch size"):
        exports(lambda x: np.delete(x, 1, 0), normal(2, 3))


def written_after_a_reshape(x):
    x = x * 1
    rows = x.swapaxes(0, 1).reshape(-1, 4)
    rows *= 2
    return x, rows


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (written_after_a_reshape, (3, 2, 4)),
        (lambda x: np.array_split(x, 3, 1), (2, 3)),
        (lambda x: np.array_split(x, 3, 1), (2, 4)),
        (lambda x: np.array_split(x, 3, 1), (2, 5)),
        (lambda x: np.pad(x, ((0, 0), (3, 3)), mode="reflect"), (2, 2)),
        (lambda x: npx.foreach(lambda row, state: (state.sum(), row), x, np.zeros(len(x)))[0], (4, 4)),
    ],
)
def test_a_model_takes_the_example_that_it_was_exported_with(function, shape, exports):
    exports(function, normal(*shape)).agree(normal(*shape))
