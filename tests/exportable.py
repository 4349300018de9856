"""Small models that must survive export. Each gives a block and a function from a batch size to its arguments."""

import math

import numpy
from numpy.testing import assert_allclose

from glueball import autograd, gluon, np, npx
from glueball.gluon import nn, rnn

MODELS = {}


def normal(*shape):
    return np.array(numpy.random.default_rng(sum(shape)).normal(size=shape))


def whole(below, *shape):
    return np.array(numpy.random.default_rng(sum(shape)).integers(0, below, shape))


class Model(gluon.HybridBlock):
    """`function(self, *inputs)` is the forward."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def sequence(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


def ready(block, *inputs):
    """With every parameter drawn anew, so that no bias is zero and no variance one."""
    block.initialize()
    block(*inputs)
    rng = numpy.random.default_rng(0)
    for path, parameter in block.collect_params().items():
        parameter.set_data(rng.uniform(0.5 if "var" in path else -0.5, 0.9, parameter.shape))
    return block


def built(name):
    block, inputs = MODELS[name]()
    return ready(block, *inputs(3)), inputs


def flat(tree):
    if isinstance(tree, dict | tuple | list):
        return [x for item in (tree.values() if isinstance(tree, dict) else tree) for x in flat(item)]
    return [tree] if isinstance(tree, np.ndarray | numpy.ndarray) else []


def assert_same(got, wanted, tolerance=0):
    for first, second in zip(flat(got), flat(wanted), strict=True):
        assert_allclose(numpy.array(first), numpy.array(second), rtol=tolerance, atol=tolerance, strict=True)


def traces(block):
    return block.__glueball_graphs__.history.traces


def model(function):
    MODELS[function.__name__] = function
    return function


def formula(*shapes):
    """A model that is a function of arrays of these shapes, in which None is the batch."""

    def register(function):
        def inputs(n):
            return [normal(*(n if length is None else length for length in shape)) for shape in shapes]

        MODELS[function.__name__] = lambda: (nn.HybridLambda(function), inputs)
        return function

    return register


@model
def convolutional():
    layers = [nn.Conv2D(4, 3, padding=1, activation="relu"), nn.BatchNorm(), nn.MaxPool2D(3, 2, ceil_mode=True)]
    layers += [nn.Conv2D(4, 2, groups=2, dilation=2, use_bias=False), nn.Dropout(0.3), nn.Flatten(), nn.Dense(5)]
    return sequence(*layers), lambda n: [normal(n, 3, 8, 8)]


@model
def channels_last():
    layers = [nn.Conv2D(4, 3, 2, layout="NHWC"), nn.BatchNorm(axis=3, scale=False), nn.AvgPool2D(2, layout="NHWC")]
    layers += [nn.Conv2DTranspose(3, 3, 2, 1, 1, layout="NHWC"), nn.GlobalAvgPool2D(layout="NHWC")]
    return sequence(*layers), lambda n: [normal(n, 9, 9, 2)]


@model
def other_image_layers():
    layers = [nn.Conv2DTranspose(8, 3, (2, 1), (1, 0), (1, 0), groups=2), nn.GroupNorm(2), nn.PixelShuffle2D(2)]
    layers += [nn.ReflectionPad2D(1), nn.InstanceNorm(), nn.PReLU(), nn.GlobalMaxPool2D()]
    return sequence(*layers), lambda n: [normal(n, 2, 3, 3)]


@model
def activations():
    layers = [nn.ELU(), nn.SELU(), nn.GELU(), nn.Swish(), nn.LeakyReLU(0.1), nn.RMSNorm(), nn.LayerNorm()]
    layers += map(nn.Activation, ["sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"])
    joined = nn.HybridConcatenate()
    joined.add(*layers)
    return joined, lambda n: [normal(n, 6)]


@model
def time_major_lstm():
    net = sequence(nn.Embedding(9, 4), rnn.LSTM(3, 2, dropout=0.2, bidirectional=True), nn.Dense(2, flatten=False))
    return net, lambda n: [whole(9, 3, n)]


@model
def projected_lstm_with_states():
    net = rnn.LSTM(4, projection_size=2, state_clip_min=-0.3, state_clip_max=0.3)
    return net, lambda n: [normal(3, n, 5), [normal(1, n, 2), normal(1, n, 4)]]


@model
def gru_with_lengths():
    return rnn.GRU(3, layout="NTC", bidirectional=True), lambda n: [normal(n, 4, 2), None, whole(5, n)]


@model
def unrolled_cell():
    def forward(self, x, lengths):
        return self.cell.unroll(4, x, layout="TNC", valid_length=lengths)

    return Model(forward, cell=rnn.LSTMCell(3)), lambda n: [normal(4, n, 2), whole(5, n)]


@model
def transformer():
    def forward(self, source, target, lengths):
        memory = self.encoder(self.embed(source), valid_length=lengths)
        return npx.log_softmax(self.decoder(self.embed(target), memory, memory_length=lengths))

    encoder, decoder = nn.TransformerEncoderLayer(8, 2, 6, activation="gelu"), nn.TransformerDecoderLayer(8, 2, 6)
    net = Model(forward, embed=nn.Embedding(11, 8), encoder=encoder, decoder=decoder)
    return net, lambda n: [whole(11, n, 5), whole(11, n, 4), whole(6, n)]


@model
def packed_llama():
    def forward(self, ids, lengths):
        packed = npx.pack_tokens(ids, lengths)
        return npx.unpack_tokens(self.layer(packed.with_tokens(self.embed(packed.tokens))))

    options = {"num_kv_heads": 1, "rotary": nn.RotaryEmbedding(), "window": 3, "norm": "rms", "gated": True}
    layer = nn.TransformerEncoderLayer(8, 2, 6, activation="silu", causal=True, **options)
    return Model(forward, embed=nn.Embedding(11, 8), layer=layer), lambda n: [whole(11, n, 5), whole(6, n)]


@model
def cached_attention():
    def forward(self, x, keys, values, length):
        cache = self.attention.begin_cache(1, 1)._replace(keys=keys, values=values, length=length)
        return self.attention(x, cache=cache)

    net = Model(forward, attention=nn.MultiHeadAttention(4, 2, causal=True))
    return net, lambda n: [normal(n, 2, 4), normal(n, 2, 6, 2), normal(n, 2, 6, 2) * 2, np.array(numpy.int64(3))]


def bags(n, each=1):
    """The example has as many ids as samples, which must not tie the two. Some bags are empty."""
    lengths = numpy.resize([2, 0, 1] if n == 3 else [3, 0, 1, 4], n * each)
    ends, count = np.array(lengths.cumsum()), int(lengths.sum())
    return [whole(7, count), normal(count), ends[each - 1 :: each].copy(), *[ends] * (each > 1)]


@model
def ksum():
    def forward(self, idx, values, segments):
        table = self.table.data()
        return npx.ksum(table, idx % 5, values, segments), npx.ksum(table, idx, None, segments, average=True)

    return Model(forward, table=gluon.Parameter(shape=(7, 3))), bags


@model
def grouped_maxima():
    return nn.EmbeddingBag(7, 3, "max"), lambda n: bags(n, 2)


@model
def even_bags():
    return nn.EmbeddingBag(7, 3, "mean"), lambda n: [whole(7, n, 2, 4)]


@model
def loss():
    return gluon.loss.SoftmaxCrossEntropyLoss(), lambda n: [normal(n, 5), whole(5, n)]


@model
def pooled_to_sizes_in_arrays():
    def forward(self, x):
        features, three = self.dense(x), np.array([3], dtype="int32")
        sizes = [[3, 3], [three, three + 0], [three, 3], np.array([3, 3])]
        return [npx.adaptive_avg_pool2d(x=features, output_size=size) for size in sizes]

    return Model(forward, dense=nn.Dense(6, flatten=False)), lambda n: [normal(n, 3, 6, 6)]


@formula((None, 2, 7, 5))
def resized(x):
    pooled = [npx.adaptive_avg_pool2d(x, (3, 8)), npx.adaptive_max_pool2d(x, (2, None), "NHWC")]
    modes = ["nearest", "bilinear", "bicubic", "area"]
    images = [npx.interpolate(x, (9, 3), mode=mode) for mode in modes]
    images.append(npx.interpolate(x, (9, 3), mode="bicubic", antialias=True))
    return pooled, images, npx.adaptive_avg_pool2d(x, (1, 5))


@formula((None, 2, 8))
def windows(x):
    kinds = [("avg", True), ("avg", False), ("sum", None), ("max", None)]
    return [npx.pooling(x, 3, 2, 1, kind, way, count_include_pad=c) for kind, c in kinds for way in ("valid", "full")]


@formula((None, 4, 5))
def indexing(x):
    rows, best = np.arange(len(x), dtype="int64"), x.sum(2).argmax(1)
    basic = x[::-1, 1], x[:, None, -1:0:-2, ..., 2], x[-1], x[:, 3:3], x[0, 0, 0], x[1:]
    advanced = x[rows, best], x[:, [3, -1], :], x[:, [[0], [2]], [1, 4]], x[rows, :, best], x[:, numpy.arange(4) > 1]
    return basic, advanced, np.take_along_axis(x, x.argsort(2), 2), npx.pick(x[:, :, 0], best), npx.topk(x, k=2)


@formula((None, 6, 5))
def strided_slices(x):
    backwards = npx.strided_slice(x, [0, 5, 0], [0, 0, 5], [-1, -2, 3], begin_mask=1, end_mask=1)
    return backwards, npx.strided_slice(x, [0, 0, 2], [0, 0, 3], [1, 1, 1], 0, 0, 1, 2, 4)


@formula((None, 4))
def writes(x):
    y = np.zeros((len(x), 2, 4))
    row = y[:, 1]
    y[:, 0] = x
    row += 2 * x
    y.reshape(-1, 8).T[::3] *= -1
    y[:, 0, [1, 3, 1]] = x[:, :3]
    y[y > 1] = 1
    np.add(x, 1, out=y[:, 0, ::-1]).sum()
    y[:, 1, [0, 0]] += x[:, 2:]
    return {"whole": y, "row": row, "padded": np.pad(x, ((0, 0), (1, 2)))}


@formula((None, 3), (3,))
def sizes(x, shift):
    n = len(x)
    scaled = x.sum(0) / n, x * (1 / (3 * n)), x * n**-0.5, x + (n - 0.5), x / math.prod(x.shape), x[:, 0] + n * n
    return (
        scaled,
        np.array(x.shape, "int64"),
        x.reshape(3 * n),
        np.arange(1, 2 * n + 1, 2),
        np.stack(x * k + shift for k in (1, 2)),
        x.T @ x,
    )


@formula((None, 5), (None, 5))
def arithmetic(x, y):
    y, i = y[:, ::-1] * 1.7, (x * 9).astype("int32")
    floats = x % y, x // y, abs(x) ** y, np.expm1(x * 1e-6) * 1e6, np.log1p(abs(x) * 1e-6) * 1e6, np.clip(x, -1, y)
    reduced = x.max(1), x.min(), x.prod(1), x.std(0), x.cumsum(1), (x > 0).any(1), (x > 0).sum(), np.sort(x), x.argmin()
    small = abs(i).astype("uint8")
    others = x.sum(()), npx.relu(i), npx.relu(small) ** 2, small.cumsum(1), np.tile(x, (0, 1)), np.roll(x, 1, 0)
    return floats, reduced, i // -4, i % -4, i & 6, ~(x > y) | (x == y), np.where(i, i, 0.5), np.trunc(x), others


@model
def modes():
    def forward(self, x):
        with autograd.pause():
            frozen = self.norm(self.first(x))
        with autograd.predict_mode():
            calm = npx.dropout(self.second(x), 0.5)
        return self.last(frozen + calm + self.third(x).detach()) * (2 if autograd.is_training() else 1)

    layers = {name: nn.Dense(3) for name in ("first", "second", "third", "last")}
    return Model(forward, norm=nn.BatchNorm(), **layers), lambda n: [normal(n, 4)]


def with_float32_ends(function):
    """Runs it in bfloat16, which onnxruntime's `run` can neither take from NumPy nor give to it."""

    def converted(x, source, target):
        return x.astype(target) if x.dtype == source else x

    def run(*inputs):
        results = flat(function(*(converted(x, "float32", "bfloat16") for x in inputs)))
        return [converted(y, "bfloat16", "float32") for y in results]

    return run


def session_for(path):
    """Checks the ONNX model, and gives a function that runs it on nested arrays."""
    import onnx
    import onnxruntime

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, (x.asnumpy() for x in flat(inputs)), strict=True)))
