"""Entries for the operators of neural networks."""

import functools

import numpy

from glueball import np, npx
from glueball.nd.ops.nn.softmax import cross_entropy, labelled_scores
from operator_table import references
from operator_table.entry import Operand, Refusal, entry


def _last(shape):
    return (shape[0], *shape[2:], shape[1])


def _layout(shape):
    return "N" + "DHW"[5 - len(shape) :] + "C"


def convolution(x, weight, bias=True, rewritten=False, **options):
    """In both layouts."""
    rest = [weight[:1]] if bias else []
    last = {**options, "layout": _layout(x)}
    return [
        entry(npx.convolution, references.convolution, x, weight, *rest, options=options, rewritten=rewritten),
        entry(
            npx.convolution, references.convolution, _last(x), _last(weight), *rest, options=last, rewritten=rewritten
        ),
    ]


def pooling(x, **options):
    """Of each type, in both layouts."""
    types = [{"pool_type": name} for name in ("max", "sum", "avg")] + [{"pool_type": "avg", "count_include_pad": False}]
    return [
        entry(npx.pooling, references.pooling, shape, options=options | kind | layout, exact=kind is types[0])
        for kind in types
        for shape, layout in [(x, {}), (_last(x), {"layout": _layout(x)})]
    ]


def batch_norm(x, **options):
    """In both modes. Training overwrites the running statistics, so it gets copies."""
    channels = (x[options.get("axis", 1)],)
    return [
        entry(
            npx.batch_norm,
            functools.partial(references.batch_norm, training=training),
            *(x, channels, channels, channels, Operand(channels, 0.5, 2)),
            call=lambda f, x, gamma, beta, mean, var: f(x, gamma, beta, mean.copy(), var.copy(), **options),
            label=f"{training=},{options}",
            training=training,
        )
        for training in (False, True)
    ]


ROWS = [((3, 5), -1), ((4, 37), 1), ((3, 4, 2), 1), ((5, 2), 0), ((6,), 0), ((3, 1), 1), ((0, 4), 1), ((67, 1031), 1)]


def labels(shape, axis, dtype="int32"):
    return Operand(tuple(numpy.delete(shape, axis).tolist()), 0, shape[axis] - 1, dtype)


def _with_float_labels(f, logits, labels):
    return f(logits, labels.astype("float32")[:, None], 1)


ENTRIES = [
    *convolution((2, 3, 9), (4, 3, 3)),
    *convolution((2, 4, 11), (6, 2, 3), stride=2, pad=3, dilate=2, num_group=2),
    *convolution((2, 3, 7, 6), (5, 3, 3, 3), pad=1),
    *convolution((1, 2, 9, 8), (3, 2, 2, 3), False, stride=(3, 2), pad=(0, 2), dilate=(2, 1)),
    *convolution((2, 5, 5, 4), (7, 5, 1, 1), stride=2),
    *convolution((2, 3, 5, 5), (6, 1, 3, 3), pad=1, num_group=3),
    *convolution((2, 2, 3, 3), (1, 2, 3, 3)),
    *convolution((1, 2, 4, 5, 6), (4, 1, 2, 3, 2), stride=(1, 2, 3), pad=(1, 0, 1), dilate=(2, 1, 1), num_group=2),
    *convolution((0, 2, 4, 4), (3, 2, 3, 3), pad=1),
    *convolution((2, 0, 4, 4), (3, 0, 3, 3)),
    *convolution((2, 2, 4, 4), (0, 2, 3, 3)),
    *convolution((5, 19, 23, 21), (35, 19, 3, 3), rewritten=True, pad=1),
    *convolution((2, 260, 4, 4), (3, 260, 3, 3)),
    *pooling((2, 3, 9), kernel=3, stride=2, pad=1),
    *pooling((2, 9, 6, 5), kernel=2, stride=2),
    *pooling((1, 2, 8, 7), kernel=(3, 2), stride=(2, 3), pad=(1, 0), pooling_convention="full"),
    *pooling((1, 2, 4, 5, 3), kernel=(2, 3, 2), pad=(1, 1, 0)),
    *pooling((2, 3, 4, 5), global_pool=True),
    *pooling((0, 3, 4, 4), kernel=2),
    *pooling((5, 19, 27, 29), kernel=3, stride=2, pad=1)[1:5:3],
    *batch_norm((6, 3)),
    *batch_norm((2, 3, 2, 3)),
    *batch_norm((2, 3, 5, 7), eps=1e-5),
    *batch_norm((3, 2, 19), axis=-1),
    *batch_norm((3, 4, 5), axis=0),
    *batch_norm((2, 3, 4, 5), axis=2, fix_gamma=True),
    *batch_norm((5, 3), use_global_stats=True),
    *batch_norm((0, 3, 2)),
    *batch_norm((7, 9, 35, 33)),
    *batch_norm((4099, 19)),
    *(
        entry(f, getattr(references, f.__name__), shape, options={"axis": axis})
        for f in (npx.softmax, npx.log_softmax)
        for shape, axis in [*ROWS, ((3, 0), 1)]
    ),
    entry(npx.softmax, references.softmax, (3, 5), options={"temperature": 0.5}),
    entry(npx.log_softmax, references.log_softmax, (3, 5), options={"temperature": 4}),
    *(
        entry(f, getattr(references, f.__name__), shape, labels(shape, axis), options={"axis": axis})
        for f in (cross_entropy, labelled_scores)
        for shape, axis in ROWS
    ),
    entry(cross_entropy, references.cross_entropy, (4, 3), labels((4, 3), 1), call=_with_float_labels, label="floats"),
    *(
        entry(npx.fully_connected, references.fully_connected, *shapes, options={"flatten": flatten})
        for flatten, *shapes in [
            (True, (3, 4), (5, 4), (5,)),
            (True, (3, 2, 2), (5, 4)),
            (False, (3, 2, 4), (5, 4), (5,)),
            (False, (4,), (5, 4), (5,)),
            (True, (0, 2, 2), (5, 4), (5,)),
            (True, (3, 0), (5, 0), (5,)),
            (True, (67, 301), (131, 301), (131,)),
            (True, (2, 4099), (3, 4099), (3,)),
        ]
    ),
    entry(npx.dropout, numpy.copy, (4, 5), label="predicting", exact=True),
    *(
        entry(npx.dropout, None, shape, options=options, training="mode" not in options)
        for shape, options in [
            ((4, 5), {"p": 0.25}),
            ((4, 5), {"mode": "always"}),
            ((3, 4, 5), {"axes": (1,)}),
            ((4,), {"p": 1}),
            ((4,), {"p": 0}),
            ((), {}),
            ((0, 2), {}),
            ((257, 301), {}),
        ]
    ),
]


def _convolve(x=(1, 2, 5, 5), weight=(4, 2, 3, 3), dtype="float32", **options):
    return lambda: npx.convolution(np.ones(x, dtype), np.ones(weight), **options)


def _pool(dtype="float32", **options):
    return lambda: npx.pooling(np.ones((1, 2, 4, 4), dtype), **options)


def _normalise(channels=3, **options):
    return lambda: npx.batch_norm(np.ones((2, 3)), *(np.ones(channels) for _ in range(4)), **options)


REFUSALS = [
    Refusal(_convolve(x=(1, 3, 5, 5)), ValueError, r"convolution: .*\(1, 3, 5, 5\) has 3 channels.*takes 2"),
    Refusal(_convolve(x=(2, 5, 5)), ValueError, r"convolution: .*height, width.*\(2, 5, 5\)"),
    Refusal(_convolve(x=(1, 2, 2, 5)), ValueError, r"convolution: a window of \(3, 3\).*\(2, 5\)"),
    Refusal(_convolve(x=(1, 6, 5, 5), num_group=3), ValueError, "convolution: .*3 group"),
    Refusal(_convolve(dtype="float64"), TypeError, "convolution: the input is float64 but the weight is float32"),
    Refusal(_convolve(bias=[1.0, 2.0]), ValueError, r"convolution: .*\(4,\), not \(2,\)"),
    Refusal(_convolve(stride=0), ValueError, "convolution: stride .*not 0"),
    Refusal(_convolve(pad=(1, 1, 1)), ValueError, r"convolution: pad .*\(1, 1, 1\)"),
    Refusal(_convolve(kernel=(2, 2)), ValueError, r"convolution: kernel=\(2, 2\)"),
    Refusal(_convolve(layout="NWC"), ValueError, "convolution: .*'NCHW' or 'NHWC', not 'NWC'"),
    Refusal(_pool(), ValueError, "pooling: give a kernel"),
    Refusal(_pool(kernel=5), ValueError, "pooling: a window of 5 .*size 4"),
    Refusal(_pool(kernel=2, pad=2), ValueError, "pooling: .*padding 2"),
    Refusal(_pool(kernel=2, pool_type="median"), ValueError, "pooling: .*'median'"),
    Refusal(_pool("int32", kernel=2), TypeError, "pooling: .*int32"),
    Refusal(_pool("int32", global_pool=True, pool_type="avg"), TypeError, "pooling: .*int32"),
    Refusal(_normalise(4), ValueError, r"batch_norm: .*3 channels.*\(4,\)"),
    Refusal(_normalise(axis=2), numpy.exceptions.AxisError, "batch_norm: axis 2"),
    Refusal(_normalise(momentum=2), ValueError, "batch_norm: .*momentum.* 2"),
    Refusal(lambda: npx.softmax(np.ones(3, "int32")), TypeError, "softmax: .*int32"),
    Refusal(lambda: npx.softmax(np.ones(3), temperature=0), ValueError, "softmax: .*temperature"),
    Refusal(lambda: npx.log_softmax(np.ones(3), 1), numpy.exceptions.AxisError, "log_softmax: axis 1"),
    Refusal(lambda: cross_entropy(np.ones((2, 3)), np.ones(3), 1), ValueError, r"cross_entropy: .*\(2,\), not \(3,\)"),
    Refusal(lambda: npx.fully_connected(np.ones((2, 3)), np.ones((4, 5))), ValueError, "3 features.*takes 5"),
    Refusal(lambda: npx.fully_connected(np.ones((2, 3)), np.ones((4, 3)), np.ones(3)), ValueError, r"not \(3,\)"),
    Refusal(lambda: npx.dropout(np.ones(2), 1.5), ValueError, "dropout: .*1.5"),
]
