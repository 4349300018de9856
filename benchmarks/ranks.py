"""Times a training step on 1, 2 and more ranks of one thread each, and the share of it spent communicating."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from glueball import autograd, gluon, mpi, np
from glueball.gluon import nn
from glueball.gluon.model_zoo import vision
from glueball.pyx import kernels


def mlp() -> gluon.HybridBlock:
    net = nn.HybridSequential()
    net.add(nn.Dense(1024, "relu"), nn.Dense(1024, "relu"), nn.Dense(10))
    return net


# Each with the shape of one rank's batch.
MODELS = {"MLP": (mlp, (256, 784)), "ResNet-18": (lambda: vision.resnet18_v1(classes=10), (16, 3, 112, 112))}


def measure(name: str) -> dict[str, float]:
    """Communicating includes the wait for the slowest rank."""
    build, shape = MODELS[name]
    net, loss = build(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize()
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9}, "mpi")
    x, labels, steps, exchanges = np.random.normal(size=shape), np.zeros(shape[0], "int64"), [], []
    for _ in range(25):
        start = time.perf_counter()
        with autograd.record():
            losses = loss(net(x), labels)
        losses.backward()
        middle = time.perf_counter()
        trainer.allreduce_grads()
        exchanges.append(time.perf_counter() - middle)
        trainer.update(len(x) * mpi.size())
        steps.append(time.perf_counter() - start)
    step, exchange = (mpi.allreduce(statistics.median(times[3:])) / mpi.size() for times in (steps, exchanges))
    nbytes = sum(p.data().nbytes for p in net.collect_params().values() if p.grad_req != "null")
    return {"step": step, "exchange": exchange, "bytes": nbytes}


def launched(name: str, ranks: int, options: list[str]) -> dict[str, float]:
    command = [str(Path(sys.executable).with_name("mpiexec")), *options, "-n", str(ranks), sys.executable, __file__]
    return json.loads(subprocess.check_output([*command, "--measure", name], env=os.environ | {"OMP_NUM_THREADS": "1"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as -hosts, go to mpiexec.")
    parser.add_argument("--ranks", type=int, default=kernels.thread_count(), help="the most; by default one per core")
    parser.add_argument("--measure", choices=MODELS, help=argparse.SUPPRESS)
    arguments, options = parser.parse_known_args()
    if arguments.measure:
        result = measure(arguments.measure)
        if mpi.rank() == 0:
            print(json.dumps(result))
        return
    print("| Model | Gradients, MB | Ranks | Step, ms | Samples per second, against one rank | Communicating |")
    print("|---" * 6 + "|")
    for name in MODELS:
        results = {2**power: launched(name, 2**power, options) for power in range(arguments.ranks.bit_length())}
        for ranks, result in results.items():
            gain, share = ranks * results[1]["step"] / result["step"], result["exchange"] / result["step"]
            cells = [name, f"{result['bytes'] / 1e6:.1f}", ranks, f"{result['step'] * 1e3:.1f}", f"{gain:.2f}"]
            print("|", " | ".join(map(str, [*cells, f"{share:.0%}"])), "|", flush=True)


if __name__ == "__main__":
    main()
