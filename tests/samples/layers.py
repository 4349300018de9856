"""Layers on either library. Run as a script under MXNet 2.0.0b1, it records their results in layers.npz."""

import inspect
import os
import runpy
from pathlib import Path

import numpy

_SHARED = runpy.run_path(str(Path(__file__).with_name("scenarios.py")))
layer, values = _SHARED["layer"], _SHARED["values"]


def operator(name, *shapes, **options):
    """An `npx` function and its gradients."""

    def run(mx, hybridize):
        block = mx.gluon.nn.HybridLambda(lambda *arrays: getattr(mx.npx, name)(*arrays, **options))
        block.hybridize(hybridize)
        arrays = [mx.np.array(0.95 * values(*shape, phase=phase)) for phase, shape in enumerate(shapes)]
        for x in arrays:
            x.attach_grad()
        with mx.autograd.record():
            y = block(*arrays)
        y.backward(mx.np.array(values(*y.shape, phase=5)))
        return [y, *(x.grad for x in arrays)]

    return run


def modulated(mx, hybridize):
    """Forward only, since MXNet has no gradient for it on a CPU."""
    block = mx.gluon.nn.ModulatedDeformableConvolution(2, 2, padding=1, num_deformable_group=2)
    block.initialize()
    block(mx.np.array(values(2, 2, 4, 3)))
    for phase, (_, parameter) in enumerate(sorted(block.collect_params().items())):
        parameter.set_data(mx.np.array(values(*parameter.shape, phase=phase)))
    block.hybridize(hybridize)
    return [block(mx.np.array(values(2, 2, 4, 3)))]


def signatures(mx):
    """The layers' positional arguments and plain defaults."""
    lines = []
    for name in sorted(CLASSES):
        parameters = inspect.signature(getattr(mx.gluon.nn, name)).parameters.values()
        shown = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in ("op_name", "adj")]
        lines.append(name + repr([(p.name, p.default) if p.default is not p.empty else p.name for p in shown]))
    return lines


SPATIAL = "Conv{}D Conv{}DTranspose MaxPool{}D AvgPool{}D GlobalMaxPool{}D GlobalAvgPool{}D PixelShuffle{}D"
CLASSES = [pattern.format(axes) for pattern in SPATIAL.split() for axes in (1, 2, 3)]
CLASSES += ["Concatenate", "HybridConcatenate", "Lambda", "HybridLambda", "ReflectionPad2D"]
CLASSES += ["LeakyReLU", "ELU", "Swish", "LayerNorm"]
CLASSES += ["GroupNorm", "InstanceNorm", "BatchNormReLU", "DeformableConvolution", "ModulatedDeformableConvolution"]
LINE, IMAGE, VOLUME = (2, 2, 7), (1, 2, 5, 4), (1, 2, 3, 4, 3)
# Left out, since MXNet gets them wrong: SELU's gradient, and a transposed convolution with target_shape.
SCENARIOS = {
    "conv1": layer("Conv1D", LINE, 4, 3, 2, 2, 2, 2, activation="tanh"),
    "conv3": layer("Conv3D", VOLUME, 2, (2, 3, 1), (1, 2, 2), (0, 1, 0), groups=2),
    "transposed1": layer("Conv1DTranspose", (2, 4, 3), 2, 3, 3, 1, 2, 2, 2),
    "transposed2": layer("Conv2DTranspose", (1, 2, 3, 2), 3, (4, 3), 2, 1, (0, 1)),
    "transposed3": layer("Conv3DTranspose", (1, 2, 2, 2, 1), 1, 2, (1, 2, 3), use_bias=False),
    "deformable": layer("DeformableConvolution", (2, 2, 4, 3), 2, (3, 2), (2, 1), 1, (1, 2), 2, 2),
    "modulated": modulated,
    "max1": layer("MaxPool1D", LINE, 3, 2, 1, layout="NCW"),
    "max3": layer("MaxPool3D", VOLUME, ceil_mode=True),
    "max2_last": layer("MaxPool2D", (1, 5, 4, 2), layout="NHWC"),
    "avg1": layer("AvgPool1D", LINE),
    "avg2": layer("AvgPool2D", IMAGE, 3, 2, 1, True),
    "avg2_without_padding": layer("AvgPool2D", IMAGE, 3, 2, 1, True, count_include_pad=False),
    "avg3": layer("AvgPool3D", VOLUME, (2, 3, 2), 1, (1, 0, 0)),
    **{
        f"global_{kind}{len(shape) - 2}": layer(f"Global{kind}Pool{len(shape) - 2}D", shape)
        for kind in ("Max", "Avg")
        for shape in (LINE, IMAGE, VOLUME)
    },
    "shuffle1": layer("PixelShuffle1D", (1, 6, 2), 3),
    "shuffle2": layer("PixelShuffle2D", (1, 12, 2, 1), (2, 3)),
    "shuffle3": layer("PixelShuffle3D", (1, 12, 1, 2, 2), (3, 2, 2)),
    "reflection": layer("ReflectionPad2D", (1, 1, 3, 4), 2),
    "lambda": layer("HybridLambda", (2, 3), "tanh"),
    "layer_norm": layer("LayerNorm", (2, 3, 4), 1),
    "group_norm": layer("GroupNorm", (2, 4, 3), 2),
    "instance_norm": layer("InstanceNorm", IMAGE, scale=True),
    "leaky": layer("LeakyReLU", (2, 5), 0.3),
    "prelu": layer("PReLU", (2, 3, 2), in_channels=3),
    "elu": layer("ELU", (2, 5), 0.5),
    "swish": layer("Swish", (2, 5), 1.5),
    **{name: layer(name, (2, 5)) for name in ("GELU", "SiLU")},
    **{name: operator(name, (7,)) for name in ("erf", "erfinv", "gamma", "gammaln", "softsign")},
    "smooth_l1": operator("smooth_l1", (7,), scalar=1.5),
    "lp": operator("pooling", IMAGE, kernel=(2, 2), stride=(2, 1), pad=(0, 0), pool_type="lp", p_value=2),
}

if __name__ == "__main__":
    os.environ["MXNET_ONEDNN_ENABLED"] = "0"  # that library fails on some transposed convolutions
    import mxnet

    mxnet.npx.set_np()
    mxnet.npx.slice_axis = lambda x, axis, begin, end: x[
        :, begin:end
    ]  # its modulated layer calls this, which is missing
    results = {name: [x.asnumpy() for x in run(mxnet, False)] for name, run in SCENARIOS.items()}
    results = {f"{name}.{i}": x for name, arrays in results.items() for i, x in enumerate(arrays)}
    numpy.savez_compressed(Path(__file__).with_name("layers.npz"), signatures=signatures(mxnet), **results)
