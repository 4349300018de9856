"""Models that run on real MXNet 1.9.1 and on the alias: `python old_models.py zoo|gluoncv FOLDER` saves them."""

import os
import sys

import numpy

ZOO = ["alexnet", "densenet121", "inceptionv3", "mobilenet0.5", "mobilenetv2_0.5", "resnet18_v1", "resnet50_v2"]
ZOO += ["squeezenet1.1", "vgg11_bn"]
GLUONCV = ["resnet18_v1b", "resnet50_v1d", "mobilenetv3_small", "fcn_resnet50_voc", "psp_resnet50_ade"]


def images(name, batch):
    side = 299 if name == "inceptionv3" else 96 if "voc" in name or "ade" in name else 224
    return numpy.random.RandomState(batch).normal(size=(batch, 3, side, side)).astype("float32")


def made(mx, source, name):
    if source == "zoo":
        return mx.gluon.model_zoo.vision.get_model(name)
    import gluoncv

    options = {"pretrained_base": False, "crop_size": 96} if "voc" in name or "ade" in name else {}
    return gluoncv.model_zoo.get_model(name, **options)


def predictions(mx, net, name, convert):
    outputs = [net(convert(images(name, batch))) for batch in (1, 2)]
    return [(y[0] if isinstance(y, (list, tuple)) else y).asnumpy() for y in outputs]


def step(mx, net, name):
    """With frozen statistics and no dropout, so that both libraries compute the same.

    Gives the new predictions, the last gradient, and the norms of all.
    """
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})
    with mx.autograd.record(train_mode=False):
        outputs = net(mx.nd.array(images(name, 2)))
        loss = sum(y.square().mean() for y in (outputs if isinstance(outputs, (list, tuple)) else [outputs])).sqrt()
    loss.backward(train_mode=False)
    gradients = [x.grad().asnumpy() for x in net.collect_params().values() if x.grad_req != "null"]
    trainer.step(1)
    return [
        *predictions(mx, net, name, mx.nd.array),
        gradients[-1],
        numpy.array(list(map(numpy.linalg.norm, gradients))),
    ]


def save(mx, source, name, stem):
    net = made(mx, source, name)
    net.initialize(mx.init.Xavier(magnitude=2))
    net(mx.nd.array(images(name, 1)))
    for path, parameter in net.collect_params().items():
        if not path.endswith("weight"):
            middle = path.endswith(("gamma", "var"))
            parameter.set_data(mx.nd.random.uniform(middle - 0.2, middle + 0.2, parameter.shape))
    net.hybridize()
    before = predictions(mx, net, name, mx.nd.array)
    net.save_parameters(f"{stem}.params")
    net.collect_params().save(f"{stem}-prefixed.params")
    net.export(stem)
    numpy.savez(f"{stem}.npz", *before, *(step(mx, net, name) if source == "gluoncv" else ()))


if __name__ == "__main__":
    # With MKL-DNN, max pooling has a wrong gradient outside training mode.
    os.environ.update(MXNET_MKLDNN_ENABLED="0", MXNET_STORAGE_FALLBACK_LOG_VERBOSE="0")
    import mxnet

    for each in {"zoo": ZOO, "gluoncv": GLUONCV}[sys.argv[1]]:
        save(mxnet, sys.argv[1], each, f"{sys.argv[2]}/{each}")
