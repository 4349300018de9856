"""Wrote graph-2-symbol.json, graph-2-0000.params and graph-2-expected.npz. It uses all that format 2 has added."""

import math
from pathlib import Path

import numpy

import glueball as mx
from glueball import gluon, np, npx
from glueball.gluon import nn


class Sample(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(3, flatten=False)

    def forward(self, x, lengths):
        batch, length, _ = x.shape
        if length % 2:
            raise ValueError("the length must be even")
        y = self.dense(x) * 0.5 / math.sqrt(length) + np.arange(length)[:, None] * length**-1
        pairs = y.reshape(batch, length // 2, 6)[: math.ceil(batch / 2)]
        picked = y[y > 0]
        scaled = npx.cond(lengths.sum() > 2, lambda: y * len(picked), lambda: -y)
        sums, total = npx.foreach(lambda row, total: (total + row / len(row), total + row), scaled, y[0] * 0)
        _, (halved,) = npx.while_loop(lambda z: abs(z).max() > 1, lambda z: (None, z / 2), [total], 9)
        return pairs, picked[: len(picked) - 1], sums, halved


if __name__ == "__main__":
    mx.random.seed(0)
    net, x, lengths = Sample(), np.random.normal(size=(3, 6, 3)), np.array([2, 0, 1], "int64")
    net.initialize(mx.init.Normal(0.5))
    results = net(x, lengths)
    stem = Path(__file__).with_name("graph-2")
    net.export(stem, inputs=[x[:2, :4], lengths[:2]])
    numpy.savez(f"{stem}-expected.npz", x, lengths, *results)
