"""Counts what one steady training step asks of a GPU, without one, and fails if a count misses its target.

It is a dry run on the tests' emulated GPU, so it shows nothing about results or speed.
"""

import argparse
import collections
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import glueball as mx
from emulated_gpu import dry_run, memory, stand_in
from glueball import autograd, gluon, np
from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import fallback, program
from glueball.backends.cuda.libraries import cublaslt, cudnn
from glueball.backends.cuda.memory import Memory
from glueball.gluon.model_zoo import vision
from glueball_models import TrainedGPT2
from workloads import Decoding

CAPACITY = 80 * 10**9
WARMING_STEPS = 16  # until plans have been compiled and captured
FORMS = {"cast": "cast to float16, multi_precision", "amp": "amp in bfloat16"}


class Counts(NamedTuple):
    """As a target, each is the most that is allowed, or None."""

    launches: int | None = None
    calls_from_python: int | None = None
    gb_touched: float | None = None
    waits: int | None = None
    gb_alive: float | None = None
    gb_held: float | None = None


class Row(NamedTuple):
    title: str
    shape: tuple[int, ...]
    target: Counts
    lengths: Sequence[int] = ()  # that the steps take in turn


ROWS = {
    "resnet50": Row("ResNet-50, batch 256", (256, 3, 224, 224), Counts(launches=700, gb_touched=80, waits=0)),
    "gpt2": Row("GPT-2 small, 8 x 1024", (8, 1024), Counts(launches=700, gb_touched=50, waits=0)),
    "gpt2-long": Row("GPT-2 small, 8 x 4096", (8, 4096), Counts(waits=0, gb_alive=30)),
    "gpt2-varying": Row(
        "GPT-2 small, 8 x 512 to 1024", (8, 1024), Counts(waits=0), (576, 832, 512, 704, 960, 640, 896, 768, 1024)
    ),
}


def bytes_in(buffer: Buffer) -> int:
    """An element that broadcasting or overlapping windows repeat counts once."""
    span = 1 + sum((size - 1) * abs(stride) for size, stride in zip(buffer.shape, buffer.strides, strict=True))
    return min(span, buffer.size) * buffer.dtype.itemsize if buffer.size else 0


class Meter:
    """Watches programs being built and run, and memory being allocated."""

    def __init__(self) -> None:
        self.touched: collections.Counter[str] = collections.Counter()  # bytes, by operator
        self.pool, self.peak = dry_run.new_pool(), 0
        self.timeline: list[Any] | None = None  # with one, plans run operator by operator
        self._costs: weakref.WeakKeyDictionary[Any, collections.Counter[str]] = weakref.WeakKeyDictionary()
        self._being_built: list[Builder] = []
        self._wrap(Builder, "finish", self._finish)
        self._wrap(program.GpuProgram, "__init__", self._make_program)
        self._wrap(program.GpuProgram, "_start", self._start)
        self._wrap(Memory, "allocate", self._allocate)
        self._wrap(Memory, "arena", self._allocate)
        program._time_when_idle = dry_run.launches.total

    @staticmethod
    def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
        method = getattr(owner, name)
        setattr(owner, name, lambda *args: wrapper(method, *args))

    def _finish(self, finish: Callable[..., Any], builder: Builder, outputs: Sequence[Buffer]) -> Any:
        self._being_built.append(builder)
        try:
            return finish(builder, outputs)
        finally:
            self._being_built.pop()

    def _make_program(self, initialize: Callable[..., None], made: Any, *args: Any) -> None:
        initialize(made, *args)
        if self._being_built:
            cost = self._costs[made] = collections.Counter()
            for step in self._being_built[-1].steps:
                cost[step.label.name] += sum(map(bytes_in, [*step.reads, *step.writes]))

    def _start(self, start: Callable[..., None], running: Any, *args: Any) -> None:
        gpu, inputs, outputs, scratch, _ = args
        whole = {"without a builder": sum(array.nbytes for array in (*inputs, *outputs))}
        self.touched.update(self._costs.get(running, whole))
        start(running, gpu, inputs, outputs, scratch, self.timeline)

    def _allocate(self, allocate: Callable[..., Any], gpu_memory: Memory, nbytes: int) -> Any:
        holder = allocate(gpu_memory, nbytes)
        self.peak = max(self.peak, self.pool.used_bytes - gpu_memory.free_bytes)
        return holder

    def count(self, step: Callable[[], None]) -> Counts:
        for counter in (self.touched, memory.counts, dry_run.launches):
            counter.clear()
        self.peak = 0
        step()
        calls = memory.counts["calls"] + memory.counts["graph_launches"]
        touched, alive, held = (nbytes / 1e9 for nbytes in (self.touched.total(), self.peak, self.pool.held_bytes))
        return Counts(dry_run.launches.total(), calls, touched, memory.counts["waits"], alive, held)

    def print_operators(self, step: Callable[[], None], most: int) -> None:
        self.timeline = []
        total = self.count(step).launches
        launches: collections.Counter[str] = collections.Counter()
        for label, before, after in self.timeline:
            launches[label.name] += after - before
        self.timeline = None
        launches["outside programs"] = total - launches.total()
        listed = {name for counter in (self.touched, +launches) for name, _ in counter.most_common(most)}
        for name in sorted(listed, key=lambda name: (-self.touched[name], name)):
            print(f"    {launches[name]:5} launches {self.touched[name] / 1e9:7.2f} GB  {name[:100]}")


def training_step(row: Row, form: str) -> Callable[[], None]:
    if len(row.shape) == 4:
        net, optimizer, options = vision.resnet50_v1b(), "sgd", {"momentum": 0.9}
        data = np.zeros(row.shape, "float16" if form == "cast" else "float32")
        labels = np.zeros(row.shape[0], "int32")
    else:
        net, optimizer, options = TrainedGPT2(Decoding("gpt2", row.shape, capacity=row.shape[1])), "adamw", {}
        data, labels = np.zeros(row.shape, "int32"), np.zeros(row.shape, "int32")
    if form == "cast":
        net.cast("float16")
    net.initialize("zeros")
    if form == "amp":
        net = mx.amp.convert_hybrid_block(net, "bfloat16")
    loss_function = gluon.loss.SoftmaxCrossEntropyLoss()
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {**options, "multi_precision": form == "cast"})

    batches = itertools.cycle([(data[:, :n].copy(), labels[:, :n].copy()) for n in row.lengths] or [(data, labels)])

    def step() -> None:
        data, labels = next(batches)
        with autograd.record():
            loss = loss_function(net(data).astype("float32") if form == "cast" else net(data), labels)
        loss.backward()
        trainer.step(row.shape[0])

    return step


def steady_counts(meter: Meter, step: Callable[[], None], row: Row) -> Counts:
    """Where lengths vary, the highest of each."""
    for _ in range(WARMING_STEPS):
        step()
    steps = [meter.count(step) for _ in row.lengths or [None]]
    return Counts(*(max(values) for values in zip(*steps, strict=True)))


def report(counts: Counts, target: Counts) -> list[str]:
    """Gives the names of the counts that miss."""
    misses = []
    for field, count, most in zip(Counts._fields, counts, target, strict=True):
        name, verdict = field.replace("_", " ").replace("gb", "GB").replace("python", "Python"), ""
        if most is not None:
            verdict = f"  target {most}: {'met' if count <= most else 'MISSED'}"
            misses += [name] * (count > most)
        print(f"  {name:18}{round(count, 1):8}{verdict}")
    print("  path:", ", ".join(f"{count} of {origin}" for origin, count in dry_run.launches.most_common()))
    for what, reason in fallback.noted.items():
        print(f"  without {what}: {reason}")
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"of {', '.join(ROWS)}; by default all")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--operators", type=int, nargs="?", const=15, metavar="N", help="list the N costliest")
    parser.add_argument("--without-libraries", action="store_true", help="as if cuDNN and cuBLASLt were not installed")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}; choose from {', '.join(ROWS)}")
    stand_in.install()
    if arguments.without_libraries:
        cudnn.front_end = cublaslt.library = lambda: None
    dry_run.begin(CAPACITY)
    meter, misses = Meter(), []
    print("A dry run: nothing is computed, so every first-use comparison passes. A library's call is one launch.")
    for row in [ROWS[name] for name in arguments.rows or ROWS]:
        for form in arguments.forms:
            print(f"{row.title}, {FORMS[form]}", flush=True)
            with mx.gpu():
                step = training_step(row, form)
                missed = report(steady_counts(meter, step, row), row.target)
                misses += [f"{row.title} ({form}): {name}" for name in missed]
                if arguments.operators:
                    meter.print_operators(step, arguments.operators)
            del step
            gc.collect()
            mx.empty_cache()
            meter.pool = dry_run.new_pool()
    sys.exit("Missed:\n  " + "\n  ".join(misses) if misses else 0)


if __name__ == "__main__":
    main()
