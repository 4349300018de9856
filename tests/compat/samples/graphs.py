"""Graphs that real MXNet builds and runs. Each gives the shape of its input, and a symbol or a block."""


def faces(mx):
    sym, data = mx.sym, mx.sym.var("data")
    x = (sym.identity(data, name="id") - 127.5) * 0.0078125
    x = sym.BatchNorm(
        sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True, name="conv0"), name="bn0"
    )
    x = sym.LeakyReLU(x, act_type="prelu", name="relu0")
    branch = sym.Activation(sym.Convolution(x, kernel=(1, 1), num_filter=4, name="conv1"), "relu")
    x = sym.Concat(sym.clip(x + branch, -1, 1), 1 - sym.LeakyReLU(x) / 2, 2 / (1 + x**2) * branch)
    x = sym.Pooling(sym.Pooling(x, (2, 2)), (3, 3), "avg", stride=(2, 2), pooling_convention="full")
    x = sym.FullyConnected(sym.Dropout(sym.Flatten(x, name="flatten")), num_hidden=5, name="fc")
    return (None, 3, 7, 7), sym.SoftmaxOutput(sym.BatchNorm(x, fix_gamma=False, eps=2e-5, name="fc1"), name="softmax")


def segments(mx):
    sym, data = mx.sym, mx.sym.var("data")
    x = sym.Convolution(sym.Pad(data, "reflect", (0, 0, 0, 0, 1, 1, 1, 1)), kernel=(3, 3), stride=(2, 2), num_filter=4)
    grown = [
        sym.UpSampling(x, scale=2, sample_type="nearest"),
        sym.UpSampling(x, scale=2, sample_type="bilinear", num_filter=4, num_args=2),
        sym.Crop(sym.Deconvolution(x, kernel=(4, 4), stride=(2, 2), num_filter=4), data, offset=(1, 1)),
        sym.contrib.BilinearResize2D(x, height=6, width=6),
    ]
    gate = sym.sigmoid(sym.contrib.AdaptiveAvgPooling2D(x, output_size=1))
    y = sym.broadcast_mul(sym.add_n(*grown), gate) + sym.broadcast_like(gate, grown[0])
    rows = sym.L2Normalization(y, mode="channel").reshape((0, 0, -1))
    mixed = sym.reshape_like(sym.batch_dot(sym.softmax(sym.batch_dot(rows, rows, transpose_b=True)), rows), y)
    cut = sym.slice_like(sym.tile(sym.slice(mixed, (None, 1), (None, 3)), (1, 3, 1, 1)), y, axes=(1,))
    chosen = sym.where(cut > 0, sym.repeat(sym.slice_axis(y, 1, 0, 2), 2, axis=1), cut)
    return (None, 3, 6, 6), sym.Group([sym.SoftmaxActivation(chosen, mode="channel"), gate])


def detections(mx):
    sym, data = mx.sym, mx.sym.var("data")
    rows = sym.Convolution(data, kernel=(1, 1), num_filter=10).transpose((0, 2, 3, 1)).reshape((0, -1, 5))
    anchors = sym.contrib.MultiBoxPrior(data, sizes=(0.5, 0.7))
    corners = sym.contrib.box_decode(rows.slice_axis(2, 1, 5), anchors, 0.1, 0.1, 0.2, 0.2, format="corner")
    scores = sym.sigmoid(rows.slice_axis(2, 0, 1))
    table = sym.concat(sym.zeros_like(scores), scores, corners, dim=-1)
    return (None, 3, 3, 3), sym.contrib.box_nms(table, 0.3, 0.01, 10, id_index=0).slice_axis(1, 0, 8)


def words(mx):
    rnn, sym, data = mx.gluon.rnn, mx.sym, mx.sym.var("data")
    x = sym.LayerNorm(sym.Embedding(sym.clip(sym.abs(data) * 5, 0, 6).floor(), input_dim=7, output_dim=3))
    outputs, _ = rnn.LSTMCell(4).unroll(5, x, merge_outputs=True)
    return (None, 5), rnn.GRU(2, 2, layout="NTC", input_size=4)(outputs)


def newer(mx):
    np, npx, nn = mx.np, mx.npx, mx.gluon.nn

    class Net(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.last = nn.Dense(4, flatten=False), nn.LayerNorm(), nn.Dense(2)

        def forward(self, x):
            y = self.norm(self.first(x))
            z = (1 - y) * np.tanh(y) / 2 + 3 / (npx.sigmoid(y) + 1) - np.maximum(y, 0.1) ** 2 + npx.relu(-y)
            z = np.concatenate([z, np.where(y > 0, np.exp(y), np.abs(y))], axis=-1).transpose(0, 2, 1)
            z = (
                npx.softmax(np.matmul(z, y), axis=1)
                - z.mean(axis=2, keepdims=True)
                + np.sum(z, axis=(1, 2), keepdims=True)
            )
            z = np.stack([z, np.clip(z, -1, 1)], axis=1).max(axis=1)
            return self.last(np.squeeze(np.expand_dims(npx.reshape(z, (-2, -1)), 1), 1).reshape(-1, 32))

    return (None, 3, 5), Net()


FIRST_VERSION, SECOND_VERSION = (faces, segments, detections, words), (newer,)
