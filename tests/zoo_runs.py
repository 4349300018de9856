"""Runs an image model on either library. Run as a script under MXNet 2.0.0b1, it records every model in zoo.json."""

import hashlib
import json
import math
from pathlib import Path

import numpy

RECORD = Path(__file__).parent / "samples" / "zoo.json"
NAMES = [
    *(f"resnet{depth}_v{version}" for version in (1, 2) for depth in (18, 34, 50, 101, 152)),
    *(f"vgg{depth}{suffix}" for suffix in ("", "_bn") for depth in (11, 13, 16, 19)),
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    *(f"mobilenet{version}{width}" for version in ("", "v2_") for width in (1.0, 0.75, 0.5, 0.25)),
    *("alexnet", "inceptionv3", "squeezenet1.0", "squeezenet1.1"),
]
SIZES = {"alexnet": 99, "densenet": 224, "inception": 299, "squeezenet": 224, "vgg": 35}
NOISE = numpy.random.RandomState(0).standard_normal(100003).astype("float32")  # this generator never changes


def noise(shape, seed):
    return numpy.resize(numpy.roll(NOISE, 997 * seed)[: math.prod(shape)], shape)


def weights(name, shape, seed):
    """Of a scale at which the image still decides the scores of a deep model."""
    if name.endswith("weight"):
        return noise(shape, seed) * math.sqrt(1.5 / math.prod(shape[1:]))
    return noise(shape, seed) * 0.05 + name.endswith(("gamma", "running_var"))


def run(mx, name, hybridize):
    """A digest of the parameters' names, order and shapes and of which are trained, and the scores of one image."""
    size = next((size for family, size in SIZES.items() if name.startswith(family)), 67)
    net, x = mx.gluon.model_zoo.vision.get_model(name, classes=6), mx.np.array(noise((1, 3, size, size), 1))
    parameters = net.collect_params()
    trained = [parameter.grad_req for parameter in parameters.values()]
    for parameter in parameters.values():
        parameter.grad_req, parameter.init = "null", "zeros"
    net.initialize()
    net(x)
    for seed, (key, parameter) in enumerate(parameters.items()):
        parameter.set_data(mx.np.array(weights(key, parameter.shape, seed).astype("float32")))
    net.hybridize(hybridize)
    listing = repr([[(key, tuple(parameter.shape)) for key, parameter in parameters.items()], trained])
    return hashlib.sha256(listing.encode()).hexdigest()[:16], [float(f"{y:.7g}") for y in net(x).asnumpy()[0]]


def check(mx, name, hybridize):
    digest, scores = run(mx, name, hybridize)
    recorded_digest, recorded = json.loads(RECORD.read_text())[name]
    assert digest == recorded_digest, "the parameters are not MXNet's"
    numpy.testing.assert_allclose(scores, recorded, rtol=0, atol=2e-5 * max(map(abs, recorded)))


if __name__ == "__main__":
    import mxnet

    mxnet.npx.set_np()
    lines = [f"{json.dumps(name)}: {json.dumps(run(mxnet, name, False))}" for name in NAMES]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
