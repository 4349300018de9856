"""The workloads in Glueball."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from glueball_models import GPT2, MODELS, PARTS, SEQUENCE_MODELS, TrainedGPT2, draw_in_layer, make_drawing
from workloads import (
    Decoding,
    Entry,
    Expression,
    Gradient,
    LazyStep,
    ManyLengths,
    Matmul,
    MixedTraining,
    Model,
    Training,
    WhileLoop,
    Workload,
    normal,
)


def prepare(workload: Workload, hybridize: bool, proved: bool = False) -> Entry:
    if proved:
        workload = dataclasses.replace(workload, draws="")
    kinds = {Training: training, Model: model, Decoding: decoding, ManyLengths: many_lengths, WhileLoop: while_loop}
    kinds |= {Expression: expression, LazyStep: lazy_step, Gradient: gradient, MixedTraining: mixed_training}
    return matmul(workload) if isinstance(workload, Matmul) else kinds[type(workload)](workload, hybridize)


def load_library() -> None:
    training(Training((2, 2), (), (2,), "adam"), hybridize=True).step()


def trainer_for(net: gluon.Block, workload: Training | Model) -> gluon.Trainer:
    settings = {"momentum": workload.momentum} if workload.optimizer == "sgd" else {}
    return gluon.Trainer(
        net.collect_params(), workload.optimizer, {"learning_rate": workload.learning_rate, **settings}
    )


def started(net: gluon.Block, workload: Model) -> list[gluon.Parameter]:
    """Gives the parameters that are trained their first values, and returns them."""
    trained = [parameter for parameter in net.collect_params().values() if parameter.grad_req != "null"]
    parts = [PARTS[workload.name] if each.name.endswith("rnn_param") else [each.shape] for each in trained]
    starts = workload.starts(itertools.chain(*parts))
    for parameter, shapes in zip(trained, parts, strict=True):
        parameter.set_data(numpy.concatenate([next(starts).ravel() for _ in shapes]).reshape(parameter.shape))
        parameter.grad_req = "write" if workload.optimizer else "null"
    return trained


def decoding(workload: Decoding, hybridize: bool) -> Entry:
    net, ids, length = GPT2(workload), np.asarray(workload.batch()), np.asarray(numpy.int64(workload.seen))
    caches = [nn.KeyValueCache(np.array(keys), np.array(values), length) for keys, values in workload.caches()]
    net.initialize(mx.init.Zero())
    net(ids, caches)
    started(net, workload)
    net.hybridize(hybridize, strict=True)
    return Entry(lambda: net(ids, caches), lambda: [net(ids, caches)[0].asnumpy()])


def model(workload: Model, hybridize: bool) -> Entry:
    net, x = MODELS[workload.name](), np.array(workload.batch())
    net.initialize(mx.init.Zero())
    outputs = net(x[:1])  # which settles the parameters' shapes
    targets, trained = np.array(workload.targets((len(x), *outputs.shape[1:]))), started(net, workload)
    if workload.draws == "once":
        make_drawing(net)
    elif workload.draws:
        net.apply(draw_in_layer)
    net.hybridize(hybridize, strict=True)
    if workload.optimizer is None:
        return Entry(lambda: net(x), lambda: [net(x).asnumpy()])
    squared_error = Applying(lambda outputs: ((outputs - targets) ** 2).mean(), hybridize)
    trainer, last = trainer_for(net, workload), {}

    def step() -> None:
        with autograd.record():
            last["outputs"] = net(x)
            loss = squared_error(last["outputs"])
        loss.backward()
        trainer.step(1)

    def results() -> list[numpy.ndarray]:
        return [last["outputs"].asnumpy(), numpy.concatenate([each.grad().asnumpy().ravel() for each in trained])]

    return Entry(step, results)


def mixed_training(workload: MixedTraining, hybridize: bool) -> Entry:
    net, batch = TrainedGPT2(workload.decoder) if workload.decoder else MODELS[workload.name](), workload.batch()
    x, labels = np.array(batch), np.array(workload.labels())
    with mx.cpu():  # so that the first step on a GPU finds no kernel compiled yet
        net.initialize(mx.init.Zero())
        net(np.array(batch[:1, :3]))  # which settles the parameters' shapes
        trained = started(net, workload)
    net.reset_device(x.device)
    net, cross_entropy = mx.amp.convert_hybrid_block(net, workload.dtype), gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize(hybridize, strict=True)
    cross_entropy.hybridize(hybridize)
    trainer, last = trainer_for(net, workload), {}

    def step() -> None:
        with autograd.record():
            last["losses"] = cross_entropy(net(x), labels)
        last["losses"].backward()
        trainer.step(len(x))

    def results() -> list[numpy.ndarray]:
        gradients = workload.compared([parameter.grad() for parameter in trained])
        return [last["losses"].asnumpy().astype(float).mean(), *(each.asnumpy() / len(x) for each in gradients)]

    return Entry(step, results)


def many_lengths(workload: ManyLengths, hybridize: bool) -> Entry:
    net = SEQUENCE_MODELS[workload.name](workload)
    net.initialize(mx.init.Zero())
    net(*(np.ones((1,) * x.ndim, "int64") for x in next(workload.inputs())))  # which settles the parameters' shapes
    started(net, workload)
    net.hybridize(hybridize, strict=True)
    if workload.optimizer is None:
        return workload.entry(net, np.array, np.ndarray.asnumpy)
    targets, trainer = np.array(workload.targets((*workload.input_shape, workload.width))), trainer_for(net, workload)
    # A sum keeps the gradients far above Adam's epsilon, which the libraries add at different places.
    squared_error = Applying(lambda outputs: ((outputs - targets) ** 2).sum(), hybridize)

    def train(*inputs: np.ndarray) -> np.ndarray:
        with autograd.record():
            outputs = net(*inputs)
            loss = squared_error(outputs)
        loss.backward()
        trainer.step(1)
        return outputs.detach()

    return workload.entry(train, np.array, np.ndarray.asnumpy, lambda: [net.tokens.weight.grad()])


def while_loop(workload: WhileLoop, hybridize: bool) -> Entry:
    iterations = workload.iterations

    def in_graph(count: np.ndarray, x: np.ndarray, factor: np.ndarray) -> np.ndarray:
        def body(count: np.ndarray, x: np.ndarray) -> tuple[None, list[np.ndarray]]:
            return None, [count + 1, np.tanh(x * factor + 1)]

        return npx.while_loop(lambda count, x: count < iterations, body, [count, x])[1][1]

    def in_python(count: np.ndarray, x: np.ndarray, factor: np.ndarray) -> np.ndarray:
        while count < iterations:
            count, x = count + 1, np.tanh(x * factor + 1)
        return x

    loop = Applying(in_graph, True) if hybridize else in_python
    operands = [np.array(0), np.array(normal(0, workload.size)), np.array(normal(1, workload.size) / 4)]
    return Entry(lambda: [loop(*operands) for _ in range(workload.repeats)], lambda: [loop(*operands).asnumpy()])


def training(workload: Training, hybridize: bool) -> Entry:
    net = nn.HybridSequential()
    for channels in workload.convolutions:
        net.add(nn.Conv2D(channels, 3, padding=1))
        net.add(nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    for position, units in enumerate(workload.dense, 1):
        net.add(nn.Dense(units, "relu" if position < len(workload.dense) else None))
    net.initialize(mx.init.Zero())
    for weight, start in zip(net.collect_params(r".*\.weight").values(), workload.weights(), strict=True):
        weight.set_data(start)
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize(hybridize, strict=True)
    cross_entropy.hybridize(hybridize)
    trainer = trainer_for(net, workload)
    x, labels = map(np.array, workload.batch())
    last = {}

    def step() -> None:
        with autograd.record():
            last["losses"] = cross_entropy(net(x), labels)
        last["losses"].backward()
        trainer.step(len(x))

    def results() -> list[numpy.ndarray]:
        weights = net.collect_params(r".*\.weight").values()
        gradients = [weight.grad().asnumpy() / len(x) for weight in weights]
        return [last["losses"].mean().asnumpy(), *gradients, *(weight.data().asnumpy() for weight in weights)]

    return Entry(step, results)


class Applying(gluon.HybridBlock):
    def __init__(self, function: Callable[..., np.ndarray], hybridize: bool) -> None:
        super().__init__()
        self.forward = function
        self.hybridize(hybridize, strict=True)


def expression(workload: Expression, hybridize: bool) -> Entry:
    function = functools.partial(workload.function, np)
    call = Applying(function, True) if workload.compiled and hybridize else function
    return workload.entry(call, list(map(np.asarray, workload.operands())), np.ndarray.asnumpy)


def gradient(workload: Gradient, hybridize: bool) -> Entry:
    x, *others = map(np.asarray, workload.operands())
    x.attach_grad()
    function, last = workload.function_for(npx if workload.in_npx else np), {}
    block, head = Applying(function, hybridize), np.asarray(normal(9, *function(x, *others).shape))

    def step() -> None:
        with autograd.record():
            last["y"] = block(x, *others)
        last["y"].backward(head)

    return Entry(step, lambda: [last["y"].asnumpy(), x.grad.asnumpy()])


def matmul(workload: Matmul) -> Entry:
    a, b = workload.operands(np.array)
    return Entry(lambda: a @ b, lambda: [(a @ b).asnumpy()])


def lazy_step(workload: LazyStep, hybridize: bool) -> Entry:
    bag = nn.EmbeddingBag(workload.rows, workload.width, sparse_grad=True)
    bag.initialize(mx.init.Zero())
    bag.weight.set_data(workload.table())
    squared_error = Applying(lambda sums, targets: ((sums - targets) ** 2).sum(), hybridize)
    settings = {"learning_rate": workload.learning_rate, "lazy_update": True}
    trainer = gluon.Trainer(bag.collect_params(), workload.optimizer, settings)
    ids, targets = list(np.asarray(workload.batches())), np.asarray(workload.targets())
    ends = np.arange(1, workload.bags + 1) * workload.bag_size
    batches, before, last = itertools.cycle(ids), bag.weight.data()[ids[0]], {}

    def step() -> None:
        with autograd.record():
            last["sums"] = bag(next(batches), None, ends)
            loss = squared_error(last["sums"], targets)
        loss.backward()
        trainer.step(1)

    return Entry(step, lambda: [last["sums"].asnumpy(), (bag.weight.data()[ids[0]] - before).asnumpy()])
