"""Time narrow weights, the key-value cache and packed tokens beside the peers, and fail if a target is missed."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy

import contest
import machine
import precision_steps as steps
from precision_steps import Step
from report import duration, table_row

INT8_OVER_FLOAT32 = 1.6
SHARE_OF_BANDWIDTH = 0.8
LARGE_OVER_SMALL_CACHE = 1.1
PADDED_OVER_FULL = 0.6
MEMORY_OVER_WEIGHTS = 1.2
BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1, "int4": 9 / 16}  # of a weight
# How far a result may lie from the first contestant's, as a share of its norm.
TOLERANCES = {"int4": 0.1, "int8": 0.03, "16": 0.01, "": contest.TOLERANCE}
STREAMED_BYTES = 512 << 20  # far more than any cache holds
Maker = Callable[[], Step]


def _serve(connection: Connection) -> None:
    steps_by_name: dict[str, Step] = {}

    def timed(name: str) -> float:
        start = time.perf_counter()
        steps_by_name[name]()
        return time.perf_counter() - start

    while (message := connection.recv()) is not False:
        match message:
            case None:
                steps_by_name.clear()
            case (name, make):
                steps_by_name[name] = make()
                result = steps_by_name[name]()
                connection.send(numpy.asarray(result, float) if hasattr(result, "shape") else None)
            case name:
                connection.send(contest.turn(partial(timed, name)))


class Contest:
    """Each library has a process, named by the first word of its contestants, and they take turns."""

    def __init__(self, rounds: int) -> None:
        from glueball.pyx import kernels

        self.rounds, self.processes = rounds, dict[str, Connection]()
        self.environment = {**contest.ALLOCATOR_SETTINGS, "OMP_NUM_THREADS": str(kernels.thread_count())}

    def _asked(self, name: str, message: object) -> numpy.ndarray | float | None:
        if (library := name.split()[0]) not in self.processes:
            self.processes[library] = contest.started(_serve, self.environment)
        self.processes[library].send(message)
        return self.processes[library].recv()

    def times(self, makers: Mapping[str, Maker]) -> dict[str, float]:
        results = {name: self._asked(name, (name, make)) for name, make in makers.items()}
        compared = {name: result for name, result in results.items() if result is not None}
        for name, result in compared.items():
            first = next(iter(compared.values()))
            error = numpy.linalg.norm(result - first) / numpy.linalg.norm(first)
            if not error <= max(bound for word, bound in TOLERANCES.items() if word in name):
                raise SystemExit(f"the result of {name} is off by {error:.2g} of its norm")
        turns: dict[str, list[float]] = {name: [] for name in makers}
        for _ in range(self.rounds):
            for name, own in turns.items():
                time.sleep(contest.REST_SECONDS)
                own.append(self._asked(name, name))
        for connection in self.processes.values():
            connection.send(None)
        return {name: statistics.median(own) for name, own in turns.items()}


def _header(*titles: str) -> None:
    print(f"\n{table_row(titles)}\n{'|---' * len(titles)}|", flush=True)


def matmul(race: Contest) -> Iterator[str]:
    _header("Rows, inputs, units", "float32", "int8", "int4", "onnxruntime int8", "int8 over float32", "Lead")
    for shape in [(32, 384, 1536), (32, 3072, 768), (128, 768, 768), (500, 1536, 576), (2048, 768, 3072)]:
        makers = {
            f"Glueball {kind}": partial(steps.glueball_dense, kind, *shape) for kind in ("float32", "int8", "int4")
        }
        times = race.times({**makers, "onnxruntime int8": partial(steps.onnxruntime_dense, "int8", *shape)})
        floats, ours, _, theirs = times.values()
        name = ", ".join(map(str, shape))
        print(table_row([name, *map(duration, times.values()), f"{floats / ours:.2f}", f"{theirs / ours:.2f}"]))
        if floats < INT8_OVER_FLOAT32 * ours:
            yield f"matmul of {name}: int8 is less than {INT8_OVER_FLOAT32} times as fast as float32"
        if theirs < ours:
            yield f"matmul of {name}: onnxruntime's int8 is faster"


def bandwidth(race: Contest) -> Iterator[str]:
    _header("Batch 1", "Weights read", "Memory", "Share", "Peer")
    for precision, each in BYTES.items():
        layers = round(STREAMED_BYTES / (2048 * 2048 * each))
        shape, nbytes = (precision, 1, 2048, 2048, layers), int(layers * 2048 * 2048 * each)
        makers = {f"Glueball {precision}": partial(steps.glueball_dense, *shape)}
        makers |= {f"memory {streams}": partial(machine.memory_reader, nbytes, streams) for streams in (1, 4)}
        if precision in ("float32", "int8"):
            makers[f"onnxruntime {precision}"] = partial(steps.onnxruntime_dense, *shape)
        elif precision != "int4":
            makers[f"PyTorch {precision}"] = partial(steps.torch_dense, *shape)
        ours, *others = (nbytes / seconds / 1e9 for seconds in race.times(makers).values())
        memory, peer = max(others[:2]), f"{list(makers)[-1].split()[0]} {others[2]:.1f} GB/s" if others[2:] else ""
        print(table_row([precision, f"{ours:.1f} GB/s", f"{memory:.1f} GB/s", f"{ours / memory:.0%}", peer]))
        if ours < SHARE_OF_BANDWIDTH * memory:
            yield f"batch 1 in {precision} reads at less than {SHARE_OF_BANDWIDTH:.0%} of the memory's speed"


def cache(race: Contest) -> Iterator[str]:
    _header("Decoding after 16 tokens", "Capacity 128", "Capacity 4,096", "Ratio")
    for mode, hybridize in (("Hybridized", True), ("Imperative", False)):
        makers = {f"Glueball {size}": partial(steps.glueball_decoding, size, hybridize) for size in (128, 4096)}
        small, large = race.times(makers).values()
        print(table_row([mode, duration(small), duration(large), f"{large / small:.2f}"]))
        if large > LARGE_OVER_SMALL_CACHE * small:
            yield f"{mode} decoding costs more at the larger capacity"


def padding(race: Contest) -> Iterator[str]:
    _header("Encoder", "Full", "Half padding", "Ratio", "PyTorch, full", "PyTorch, half padding")
    for mode, trains in (("Prediction", False), ("Training", True)):
        libraries = {"Glueball": steps.glueball_padding, "PyTorch": steps.torch_padding}
        makers = {f"{name} {x}": partial(make, x, trains) for name, make in libraries.items() for x in (False, True)}
        full, half, *theirs = race.times(makers).values()
        print(table_row([mode, duration(full), duration(half), f"{half / full:.2f}", *map(duration, theirs)]))
        if half > PADDED_OVER_FULL * full:
            yield f"{mode} on half padding takes more than {PADDED_OVER_FULL} of a full batch's time"


def _send_memory(connection: Connection, precision: str, file: Path) -> None:
    from glueball import np

    net = steps.language_model(precision, has_values=False)
    machine.restart_peak()
    before = machine.resident_bytes()
    net.load_parameters(file)
    net.hybridize(strict=True)
    for tokens in (16, 1, 8):
        net(np.ones((1, tokens), "int64"))
    connection.send((machine.resident_bytes() - before, machine.peak_resident_bytes() - before))


def memory(race: Contest) -> Iterator[str]:
    _header("Frozen model", "File", "Resident", "Peak", "Peak over file")
    with tempfile.TemporaryDirectory() as folder:
        for precision, file in steps.saved_language_models(folder, BYTES).items():
            size, (resident, peak) = file.stat().st_size, contest.started(_send_memory, {}, precision, file).recv()
            print(table_row([precision, *(f"{x / 1e6:.0f} MB" for x in (size, resident, peak)), f"{peak / size:.2f}"]))
            if peak > MEMORY_OVER_WEIGHTS * size:
                yield f"a frozen model in {precision} takes more than {MEMORY_OVER_WEIGHTS} times its weights"


def main() -> None:
    tables = {table.__name__: table for table in (matmul, bandwidth, cache, padding, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"run only these of: {', '.join(tables)}")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    arguments = parser.parse_args()
    if not set(arguments.tables) <= set(tables) or arguments.rounds < 1:
        parser.error(f"choose at least one round, and tables among: {', '.join(tables)}")
    print(machine.describe("cpu"))
    race = Contest(arguments.rounds)
    missed = [line for name in arguments.tables or tables for line in tables[name](race)]
    for connection in race.processes.values():
        connection.send(False)
    if missed:
        raise SystemExit("\n".join(["", *missed]))


if __name__ == "__main__":
    main()
