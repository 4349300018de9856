"""Programs that run on either library. Run as a script under MXNet 2.0.0b1, it records their results in mxnet2.npz."""

from pathlib import Path

import numpy


def values(*shape, phase=0):
    """Irregular numbers that depend on no random generator."""
    steps = numpy.arange(numpy.prod(shape)) + phase
    return numpy.sin(steps**2 * 0.37 + 1).reshape(shape).astype("float32")


def layer(name, shape, *args, **kwargs):
    """Two training calls with their gradients, a prediction, and any running statistics."""

    def run(mx, hybridize):
        block = getattr(mx.gluon.nn, name)(*args, **kwargs)
        block.initialize()
        block(mx.np.array(values(*shape)))
        parameters = [parameter for _, parameter in sorted(block.collect_params().items())]
        for phase, parameter in enumerate(parameters):
            parameter.set_data(mx.np.array(values(*parameter.shape, phase=phase) + (parameter.name == "running_var")))
        block.hybridize(hybridize)
        for phase in (3, 4):
            x = mx.np.array(values(*shape, phase=phase))
            x.attach_grad()
            with mx.autograd.record():
                y = block(x)
            y.backward(mx.np.array(values(*y.shape, phase=5)))
        gradients = [parameter.grad() for parameter in parameters if parameter.grad_req != "null"]
        statistics = [parameter.data() for parameter in parameters if parameter.name.startswith("running")]
        return [y, x.grad, *gradients, block(x), *statistics]

    return run


def loss(name, shape, label, sample_weight=None, **kwargs):
    def run(mx, hybridize):
        block = getattr(mx.gluon.loss, name)(**kwargs)
        block.hybridize(hybridize)
        pred = mx.np.array(values(*shape))
        pred.attach_grad()
        with mx.autograd.record():
            losses = block(pred, *(mx.np.array(x) for x in (label, sample_weight) if x is not None))
        losses.backward()
        return [losses, pred.grad]

    return run


def training(name, **settings):
    """Five steps with a change of rate, on a weight and a bias with different multipliers."""

    def run(mx, hybridize):
        net = mx.gluon.nn.Dense(2, in_units=3)
        net.initialize()
        net.weight.set_data(mx.np.array(values(2, 3)))
        net.weight.wd_mult, net.bias.lr_mult, net.bias.wd_mult = 0.5, 2.0, 3.0
        net.hybridize(hybridize)
        trainer = mx.gluon.Trainer(net.collect_params(), name, dict(settings))
        for step in range(5):
            with mx.autograd.record():
                losses = (net(mx.np.array(values(4, 3, phase=step))) - 1) ** 2
            losses.backward()
            trainer.step(4)
            if step == 2:
                trainer.set_learning_rate(trainer.learning_rate / 2)
        return [net.weight.data(), net.bias.data()]

    return run


CE = "SoftmaxCrossEntropyLoss"
SCENARIOS = {
    "dense": layer("Dense", (2, 3, 2), 3, "tanh"),
    "dense_last_axis": layer("Dense", (2, 3, 2), 3, None, False, False),
    "conv": layer("Conv2D", (2, 2, 5, 4), 3, 3, padding=1, activation="relu"),
    "conv_unusual": layer("Conv2D", (1, 4, 7, 6), 2, (2, 3), (2, 1), (1, 0), (1, 2), 2),
    "pool": layer("MaxPool2D", (1, 2, 5, 5)),
    "pool_ceil": layer("MaxPool2D", (1, 2, 6, 5), (3, 2), 2, (1, 0), ceil_mode=True),
    "batch_norm": layer("BatchNorm", (3, 2, 2, 2)),
    "batch_norm_last_axis": layer("BatchNorm", (3, 2, 4), -1, 0.7, 1e-2),
    "batch_norm_bare": layer("BatchNorm", (5, 3), center=False, scale=False),
    "batch_norm_global": layer("BatchNorm", (5, 3), use_global_stats=True),
    "flatten": layer("Flatten", (2, 3, 2)),
    **{name: layer("Activation", (2, 3), name) for name in ("relu", "sigmoid", "tanh", "softrelu", "softsign")},
    "l2": loss("L2Loss", (3, 1), values(3, phase=1)),
    "l2_weighted": loss("L2Loss", (3, 2), values(3, 2, phase=1), values(3, 1), weight=3.0, batch_axis=1),
    "entropy": loss(CE, (3, 4), [0, 3, 1]),
    "entropy_weighted": loss(CE, (3, 4), [0, 3, 1], values(3, 1), weight=0.5),
    "entropy_axis": loss(CE, (2, 3, 2), [[0, 2], [1, 1]], axis=1),
    "entropy_dense": loss(CE, (3, 4), abs(values(3, 4, phase=1)), sparse_label=False),
    "entropy_logits": loss(CE, (3, 4), [0, 3, 1], from_logits=True),
    "sgd": training("sgd"),
    "sgd_decay": training("sgd", wd=0.1, clip_gradient=0.5, rescale_grad=0.5),
    "momentum": training("sgd", learning_rate=0.05, momentum=0.9, wd=0.1, clip_gradient=0.5, rescale_grad=0.5),
    "adam": training("adam"),
    "adam_tuned": training(
        "adam", learning_rate=0.1, beta1=0.5, beta2=0.9, epsilon=0.01, wd=0.1, clip_gradient=0.5, rescale_grad=0.5
    ),
}

if __name__ == "__main__":
    import mxnet

    mxnet.npx.set_np()
    results = {f"{name}.{i}": x.asnumpy() for name, run in SCENARIOS.items() for i, x in enumerate(run(mxnet, False))}
    numpy.savez_compressed(Path(__file__).with_name("mxnet2.npz"), **results)
