"""Programs that must give in a job what they give in one process. `python scenarios.py FOLDER [NAME...]` runs them."""

import sys
from pathlib import Path

import numpy

import glueball as mx
from glueball import autograd, gluon, mpi, np
from glueball.gluon import data, metric, nn
from glueball.gluon.contrib import estimator

RANDOM = numpy.random.default_rng(0)
IMAGES = RANDOM.normal(3, 2, (48, 2, 6, 6)).astype("float32")
LABELS = RANDOM.integers(3, size=48)
IDS = RANDOM.integers(50, size=(48, 3))
LOSS = gluon.loss.SoftmaxCrossEntropyLoss()


def loader(*arrays, batch=16):
    sampler = data.ShardedSampler(len(arrays[0]), seed=5)
    return data.DataLoader(data.ArrayDataset(*arrays), batch // mpi.size(), sampler=sampler)


def started(*layers, optimizer="sgd", kvstore="mpi", device=None, **settings):
    """Only rank 0 draws the values that one process draws."""
    mx.random.seed(mpi.rank())
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Xavier(), device=device)
    return net, gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.05, **settings}, kvstore)


def values(net):
    return {name: parameter.list_data()[-1].asnumpy() for name, parameter in net.collect_params().items()}


def backward(net, x, y):
    with autograd.record():
        losses = LOSS(net(x), y)
    losses.backward()


def trained(net, trainer, batches, epochs=2):
    for _ in range(epochs):
        for x, y in batches:
            backward(net, x, y)
            trainer.step(mpi.allreduce(len(x)))
    return values(net)


def convolutional(hybridized=True):
    norm = nn.SyncBatchNorm() if mpi.size() > 1 else nn.BatchNorm()
    net, trainer = started(nn.Conv2D(4, 3, use_bias=False), norm, nn.Activation("tanh"), nn.Dense(3), momentum=0.9)
    net.hybridize(hybridized, strict=True)
    return trained(net, trainer, loader(IMAGES, LABELS))


def imperative():
    return convolutional(hybridized=False)


def uneven_batches():
    """Rank 0 has most samples, and in a job of four the last rank has none."""
    net, trainer = started(nn.Dense(4, use_bias=False), nn.SyncBatchNorm(scale=False), nn.Dense(3), kvstore="horovod")
    bounds = {1: [0, 20], 2: [0, 19, 20], 4: [0, 15, 19, 20, 20]}[mpi.size()]
    share = slice(*bounds[mpi.rank() : mpi.rank() + 2])
    return trained(net, trainer, [(np.array(IMAGES[share]), np.array(LABELS[share]))])


def several_buckets():
    net, trainer = started(nn.Dense(1100, "tanh"), nn.Dense(1100, "tanh"), nn.Dense(3), kvstore="dist_sync")
    return trained(net, trainer, loader(IMAGES, LABELS), epochs=1)


def row_sparse():
    table = nn.Embedding(1000, 4, sparse_grad=True)
    net, trainer = started(table, nn.Dense(3), optimizer="adagrad")
    results = trained(net, trainer, loader(IDS, LABELS))
    return {**results, "rows": table.weight.grad().indices.asnumpy()}


def accumulated_and_clipped():
    net, trainer = started(nn.Dense(3, in_units=72))
    net.setattr("grad_req", "add")
    norms = []
    for _ in range(3):  # never zeroed, so the sums go on
        for x, y in loader(IMAGES, LABELS):
            backward(net, x, y)
        trainer.allreduce_grads()
        norms.append(gluon.utils.clip_global_norm([p.grad() for p in net.collect_params().values()], 50))
        trainer.update(48)
    return {**values(net), "norms": numpy.array(norms)}


def skipped_update():
    net, trainer = started(nn.Dense(3))
    net.setattr("grad_req", "add")
    for number, (x, y) in enumerate(loader(IMAGES, LABELS)):
        backward(net, x, y)
        trainer.allreduce_grads()
        if number != 1:
            trainer.update(16)
        net.zero_grad()
    return values(net)


def branches():
    """The second layer is reached by one sample, and so on one rank."""
    net, trainer = started(nn.Dense(3, in_units=72), nn.Dense(3, in_units=72))
    with autograd.record():
        samples = range(mpi.rank(), 8, mpi.size())
        loss = sum(LOSS(net[int(at == 7)](np.array(IMAGES[[at]])), np.array(LABELS[[at]])) for at in samples)
    loss.backward()
    trainer.step(8)
    return values(net)


def two_devices_each():
    devices = [mx.cpu(0), mx.cpu(1)]
    net, trainer = started(nn.Dense(3), device=devices)
    for batch in loader(IMAGES, LABELS):
        for x, y in zip(*(gluon.utils.split_and_load(part, devices) for part in batch), strict=True):
            backward(net, x, y)
        trainer.step(16)
    return values(net)


def loaded_on_the_first():
    net = nn.Dense(3)
    net.initialize()
    if mpi.rank() == 0:
        net.weight.set_data(IMAGES[:3].reshape(3, -1) / 20)
    return trained(net, gluon.Trainer(net.collect_params(), "sgd", kvstore="mpi"), loader(IMAGES, LABELS))


def metrics():
    share, scores = slice(mpi.rank(), None, mpi.size()), 1 / (1 + IMAGES[:, 0, 0, :3] ** 2)
    classes = metric.create(["accuracy", "pcc", "ce", metric.F1(class_type="multiclass", average="macro")])
    classes.update(np.array(LABELS[share]), np.array(scores[share]))
    numbers = metric.create(["pearsonr", "rmse"])
    if mpi.rank() == mpi.size() - 1:
        numbers.update(np.array(IMAGES[:, 1, 1, 1] + 1e4), np.array(IMAGES[:, 1, 1, 1] + IMAGES[:, 1, 1, 2]))
    if mpi.rank() == 0:
        numbers.update(np.array(IMAGES[:9, 0, 1, 1] + 1e4), np.array(IMAGES[:9, 0, 1, 2]))
    mpi.reduced(classes)  # leaves it as it was
    return dict(pair for each in (classes, numbers) for pair in mpi.reduced(each).get_name_value())


def collectives():
    own = np.arange(12, dtype="int64")[mpi.rank() :: mpi.size()]
    last = mpi.broadcast({"x": [np.ones(3) * (mpi.size() - mpi.rank()), 2**70]}, root=mpi.size() - 1)["x"]
    mpi.barrier()
    halves = mpi.allreduce(np.full(2, 8 / mpi.size(), "float16"))
    assert (last[1], halves.dtype, mpi.local_rank() <= mpi.rank()) == (2**70, "float16", True)
    narrow = mpi.allreduce(np.full(2, 255 if mpi.rank() == 0 else 1 / 2, "bfloat16"))
    assert (narrow.dtype, narrow.tolist()) == ("bfloat16", np.full(2, 254.5 + mpi.size() / 2, "bfloat16").tolist())
    return {"sum": mpi.allreduce(own.sum()).item(), "last": last[0].asnumpy(), "halves": halves.asnumpy()}


def fitted():
    net, trainer = started(nn.Dense(8, "relu"), nn.Dense(3))
    fit = estimator.Estimator(net, LOSS, trainer=trainer)
    history = fit.fit(loader(IMAGES, LABELS), loader(IMAGES[:16], LABELS[:16]), epochs=2)
    one = data.DataLoader(data.ArrayDataset(IMAGES, LABELS), 4, sampler=data.ShardedSampler(1, remainder="keep"))
    return {**values(net), **history, **{f"one's {name}": value for name, value in fit.evaluate(one).items()}}


SCENARIOS = {
    function.__name__: function
    for function in (
        *(convolutional, imperative, uneven_batches, several_buckets, row_sparse, accumulated_and_clipped),
        *(skipped_update, branches, two_devices_each, loaded_on_the_first, metrics, collectives, fitted),
    )
}

if __name__ == "__main__":
    for name in sys.argv[2:] or SCENARIOS:
        numpy.savez(Path(sys.argv[1], f"{name}-{mpi.rank()}.npz"), **SCENARIOS[name]())
