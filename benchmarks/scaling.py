"""Checks that time and memory grow no faster than they should. Each row is a ratio of two runs in one process."""

import dataclasses
import functools
import multiprocessing
import os
import resource
import statistics
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection

from glueball import autograd, np
from glueball.gluon import nn
from rows import ROWS as WORKLOADS
from with_glueball import Applying, lazy_step, prepare
from workloads import LazyStep, Training


def best_time(run: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def first_step(function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...], hybridize: bool) -> float:
    def run() -> None:
        x = np.ones(shape)
        x.attach_grad()
        with autograd.record():
            y = Applying(function, hybridize)(x)
        y.backward()

    return best_time(run)


def tracing(nodes: int) -> float:
    def network(x: np.ndarray) -> np.ndarray:
        y = x
        for _ in range(nodes // 5):
            y = np.tanh(y @ x.T) * y + x
        return y

    return first_step(network, (8, 8), hybridize=True)


def recurrence(x: np.ndarray) -> np.ndarray:
    out = np.zeros_like(x)
    for row in range(1, len(x)):
        out[row] = out[row - 1] * x[row] + x[row - 1]
    return out


def peak_memory_growth() -> float:
    """The peak after 10,000 sizes over the peak after the first 1,000, which are drawn from the same range."""
    net = nn.HybridSequential()
    net.add(nn.Dense(64, "relu", flatten=False), nn.LayerNorm(), nn.Dense(10, flatten=False))
    net.initialize()
    net.hybridize()
    peaks = []
    for number in np.random.permutation(10_000).tolist():
        with autograd.record():
            y = net(np.ones((number // 100 + 1, number % 100 + 1, 16)))
        y.backward()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return peaks[-1] / peaks[999]


def memory_over_steps(hybridize: bool) -> float:
    step, peaks = prepare(Training((16, 1, 12, 12), (8, 16), (32, 10), "adam"), hybridize).step, []
    for count in (1000, 10_000):
        timeit.timeit(step, "import gc; gc.enable()", number=count)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return peaks[1] / peaks[0]


def tenfold_batch(name: str, axis: int, batch: int) -> float:
    workload, steps = WORKLOADS[name].workload, []
    for size in (10 * batch, batch):
        shape = (*workload.input_shape[:axis], size, *workload.input_shape[axis + 1 :])
        steps.append(prepare(dataclasses.replace(workload, input_shape=shape), hybridize=True).step)
    return statistics.median(best_time(steps[0]) / best_time(steps[1]) for _ in range(5))


def _compete(name: str | None, ready: Connection) -> None:
    step = prepare(WORKLOADS[name].workload, hybridize=True).step if name else int
    step()
    ready.send(True)
    while True:
        step()


def crowded(name: str, runs_the_model: bool) -> float:
    """Beside as many other threads as there are cores, a fair share makes a step twice as long."""
    step, context = prepare(WORKLOADS[name].workload, hybridize=True).step, multiprocessing.get_context("spawn")
    count = max(5, int(1 / best_time(step)))
    alone, rivals = timeit.timeit(step, number=count), []
    for _ in range(1 if runs_the_model else os.cpu_count() or 1):
        ours, theirs = context.Pipe()
        rivals.append(context.Process(target=_compete, args=(name if runs_the_model else None, theirs), daemon=True))
        rivals[-1].start()
        ours.recv()
    shared = timeit.timeit(step, number=count)
    for rival in rivals:
        rival.kill()
    return shared / alone


def row_loop(hybridize: bool) -> float:
    return first_step(recurrence, (4000, 1024), hybridize) / first_step(recurrence, (400, 1024), hybridize)


def lazy_growth(optimizer: str) -> float:
    large, small = (lazy_step(LazyStep(rows, optimizer), hybridize=True).step for rows in (10_000_000, 100_000))
    return statistics.median(timeit.timeit(large, number=64) / timeit.timeit(small, number=64) for _ in range(15))


ROWS: dict[str, tuple[Callable[[], float], float]] = {
    "Peak memory after 10,000 input sizes, over that after 1,000": (peak_memory_growth, 1.15),
    "Peak memory after 11,000 training steps, over that after 1,000": (lambda: memory_over_steps(True), 1.01),
    "The same, imperative": (lambda: memory_over_steps(False), 1.01),
    **{
        f"{name} at batch {10 * batch}, over {batch}": (functools.partial(tenfold_batch, name, axis, batch), 13)
        for name, axis, batch in [
            ("MLP step", 0, 64),
            ("CNN step", 0, 128),
            ("LSTM step", 1, 32),
            ("Transformer step", 0, 8),
            ("ResNet-18 step", 0, 4),
            ("ResNet-18 inference", 0, 1),
        ]
    },
    **{
        f"{name} beside {rival}, over alone": (functools.partial(crowded, name, runs_the_model), 4)
        for name in ("MLP step", "CNN step")
        for rival, runs_the_model in [("a second copy", True), ("a busy loop on each core", False)]
    },
    "First step of 10,000 nodes, over 1,000": (lambda: tracing(10_000) / tracing(1000), 13),
    "Recorded loop over 4,000 rows, over 400": (lambda: row_loop(hybridize=False), 13),
    "Traced loop over 4,000 rows, over 400": (lambda: row_loop(hybridize=True), 13),
    **{
        f"Lazy {name} step on 10 million rows, over 100,000": (functools.partial(lazy_growth, name.lower()), 2)
        for name in ("SGD", "AdaGrad", "Adam")
    },
}


def measured(name: str) -> float:
    np.random.seed(0)
    return ROWS[name][0]()


def main() -> None:
    print("| Ratio | Measured | Limit |\n|---|---|---|")
    missed = []
    for name, (_, limit) in ROWS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # whose peak is its own
            ratio = fresh.submit(measured, name).result()
        print(f"| {name} | {ratio:.2f} | {limit} |", flush=True)
        if ratio > limit:
            missed.append(f"{name}: above its limit")
    if missed:
        raise SystemExit("\n".join(["", *missed]))


if __name__ == "__main__":
    main()
