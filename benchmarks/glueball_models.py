"""The networks of the `Model` workloads in Glueball."""

import random

from glueball import gluon, np, npx
from glueball.gluon import nn
from glueball.gluon.model_zoo import vision
from workloads import Decoding, ManyLengths


class TransformerLayer(gluon.HybridBlock):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.project = nn.LayerNorm(), nn.Dense(3 * width, flatten=False)
        self.merge, self.feed_norm = nn.Dense(width, flatten=False), nn.LayerNorm()
        self.widen, self.narrow = nn.Dense(4 * width, flatten=False), nn.Dense(width, flatten=False)
        self.gelu = nn.GELU()

    def forward(self, x: np.ndarray) -> np.ndarray:
        batch, length, width = x.shape
        parts = self.project(self.attention_norm(x)).reshape(batch, length, 3, self.heads, -1)
        queries, keys, values = parts.transpose(2, 0, 3, 1, 4)
        weights = npx.softmax(npx.batch_dot(queries, keys, transpose_b=True) / (width // self.heads) ** 0.5)
        x = x + self.merge(npx.batch_dot(weights, values).swapaxes(1, 2).reshape(x.shape))
        return x + self.narrow(self.gelu(self.widen(self.feed_norm(x))))


def transformer(layers: int = 2) -> gluon.HybridBlock:
    net = nn.HybridSequential()
    net.add(*(TransformerLayer(256, 4) for _ in range(layers)))
    return net


def make_drawing(block: gluon.Block) -> None:
    """As in stochastic depth, the block asks `random` whether to run, and so has to be retraced."""
    forward = type(block).forward
    drawing = {"forward": lambda self, x: forward(self, x) if random.random() < 1 else x}
    block.__class__ = type("Drawing", (type(block),), drawing)


def draw_in_layer(block: gluon.Block) -> None:
    if isinstance(block, TransformerLayer | vision.BasicBlockV1):
        make_drawing(block)


class GPT2(gluon.HybridBlock):
    def __init__(self, shape: Decoding) -> None:
        super().__init__()
        width, options = shape.width, {"activation": nn.GELU("tanh"), "pre_norm": True, "causal": True}
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.capacity, width)
        self.layers, self.norm = nn.HybridSequential(), nn.LayerNorm()
        for _ in range(shape.layers):
            self.layers.add(nn.TransformerEncoderLayer(width, shape.heads, 4 * width, 0, **options))

    def forward(self, ids: np.ndarray, caches: list[nn.KeyValueCache]) -> tuple[np.ndarray, list[nn.KeyValueCache]]:
        x, new = self.tokens(ids) + self.positions(caches[0].length), []
        for layer, cache in zip(self.layers, caches, strict=True):
            x, cache = layer(x, cache=cache)
            new.append(cache)
        return npx.fully_connected(self.norm(x), self.tokens.weight.data(), flatten=False), new


class TrainedGPT2(GPT2):
    """Takes whole sequences, and keeps no cache."""

    def forward(self, ids: np.ndarray) -> np.ndarray:
        x = self.layers(self.tokens(ids) + self.positions.weight.data()[: ids.shape[1]])
        return npx.fully_connected(self.norm(x), self.tokens.weight.data(), flatten=False)


class Encoder(gluon.HybridBlock):
    def __init__(self, shape: ManyLengths) -> None:
        super().__init__()
        width = shape.width
        self.tokens, self.positions = nn.Embedding(shape.vocabulary, width), nn.Embedding(shape.longest, width)
        self.layers = nn.HybridSequential()
        for _ in range(shape.layers):
            self.layers.add(nn.TransformerEncoderLayer(width, shape.heads, 4 * width, 0, "gelu", pre_norm=True))

    def forward(self, ids: np.ndarray) -> np.ndarray:
        return self.layers(self.tokens(ids) + self.positions.weight.data()[: ids.shape[1]]).mean(1)


class BidirectionalGRU(gluon.HybridBlock):
    def __init__(self, shape: ManyLengths) -> None:
        super().__init__()
        self.tokens = nn.Embedding(shape.vocabulary, shape.width // 2)
        self.gru = gluon.rnn.GRU(shape.width // 2, bidirectional=True, use_sequence_length=True)

    def forward(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return self.gru(self.tokens(ids.T), sequence_length=lengths).mean(0)


SEQUENCE_MODELS = {"encoder": Encoder, "gru": BidirectionalGRU}
MODELS = {
    "lstm": lambda: gluon.rnn.LSTM(256),
    "transformer": transformer,
    "transformer6": lambda: transformer(6),
    "resnet18": vision.resnet18_v1,
    "resnet50": vision.resnet50_v1,
    "resnet50_v1b": vision.resnet50_v1b,
    "mobilenet": vision.mobilenet_v2_1_0,
}
# Gluon keeps these in one parameter, `rnn_param`.
PARTS = {"lstm": [(1024, 128), (1024, 256), (1024,), (1024,)], "gru": [(384, 128)] * 4 + [(384,)] * 4}
