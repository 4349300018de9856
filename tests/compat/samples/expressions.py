"""Evaluates the lines of `expressions.txt` with real MXNet or with the alias."""

import zlib
from pathlib import Path

import numpy

LINES = (Path(__file__).parent / "expressions.txt").read_text().splitlines()


def key_of(line):
    return f"{zlib.crc32(line.encode()):08x}"


def _operands(nd, variables):
    rng = numpy.random.RandomState(0)

    def variable(values):
        variables.append(nd.array(values))
        variables[-1].attach_grad()
        return variables[-1]

    def w(*shape):
        return variable(rng.uniform(-0.9, 0.9, shape))

    corners, square = rng.uniform(0, 0.6, (2, 12, 2)), rng.normal(size=(2, 3, 3))
    boxes = [rng.randint(2, size=(2, 12, 1)), rng.rand(2, 12, 1), corners, corners + rng.uniform(0.1, 0.4, (2, 12, 2))]
    return {
        "a": w(2, 3, 4),
        "m": w(3, 4),
        "v": w(4),
        "img": w(2, 4, 6, 6),
        "p": variable(rng.uniform(0.2, 2, (2, 3, 4))),
        "spd": variable(square @ square.transpose(0, 2, 1) + numpy.eye(3)),
        "halves": nd.array([-2.5, -1.5, -0.5, -0.2, 0.49999997, 0.5, 1.5, 2.5, 2.7]),
        "odd": nd.array([1, numpy.nan, numpy.inf, -numpy.inf]),
        "whole": nd.array([[3, -7, 2], [2, 2, -1]], dtype="int32"),
        "pixels": nd.array(rng.randint(256, size=(4, 6, 3)), dtype="uint8"),
        "boxes": nd.array(numpy.concatenate(boxes, -1)),
        "rois": nd.array([[0, 0, 0, 7, 9], [1, 2.6, 1.2, 5.5, 4], [1, -3, 4, 20, 4.4]]),
        "w": w,
    }


def evaluated(mx, line, differentiates=True):
    """The results by number and, if they are all floats, the gradients that are not zero."""
    variables = []
    names = {"nd": mx.nd, "numpy": numpy, **_operands(mx.nd, variables)}
    with mx.autograd.record() if differentiates else mx.autograd.train_mode():
        results = eval(line, names)
        results = list(results) if isinstance(results, (list, tuple)) else [results]
        anchor = 0 * sum(x.sum() for x in variables)
        floats = [y for y in results if y.dtype == numpy.float32]
        heads = [(y * mx.nd.array(numpy.cos(numpy.arange(y.size)).reshape(y.shape))).sum() for y in floats]
        total = sum(heads, anchor)
    found = {f"result {at}": y.asnumpy() for at, y in enumerate(results)}
    if differentiates:
        total.backward()
        gradients = {f"gradient {at}": x.grad.asnumpy() for at, x in enumerate(variables)}
        found.update((name, x) for name, x in gradients.items() if x.any())
    return found
