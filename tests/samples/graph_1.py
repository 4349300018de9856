"""Wrote graph-1-symbol.json, graph-1-0000.params and graph-1-expected.npz. It uses each kind of stored value."""

import math
from pathlib import Path

import numpy

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn, rnn


class Sample(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv1D(2, 3), nn.BatchNorm(), nn.Dropout(0.5)
        self.gru, self.dense = rnn.GRU(3, layout="NTC"), nn.Dense(3, flatten=False)
        self.again = nn.Dense(3, flatten=False).share_parameters(self.dense.params)

    def forward(self, x, lengths):
        n = len(x)
        y = self.gru(self.drop(self.norm(self.conv(x))), None, lengths)
        with autograd.pause():
            y = y + self.dense(y)
        y = self.again(y).reshape(2 * n, 3) / n
        y[..., ::2] += np.arange(2 * n)[:, None] * numpy.float32(0.5)
        y = np.clip(y, -math.inf, np.array(numpy.array([1.0, 2, 9]))).astype("float64")
        return {"y": y[:, range(2)], "others": [npx.relu(abs(x * 1j)).sum(), np.array(numpy.array(x.shape))]}


if __name__ == "__main__":
    mx.random.seed(0)
    net, x, lengths = Sample(), np.random.normal(size=(3, 2, 5)), np.array([2, 0, 1], "int64")
    net.initialize(mx.init.Normal(0.5))
    result = net(x, lengths)
    stem = Path(__file__).with_name("graph-1")
    net.export(stem, inputs=[x[:2], lengths[:2]])
    numpy.savez(f"{stem}-expected.npz", x=x, lengths=lengths, y=result["y"], total=result["others"][0])
