"""Times the contestants of one row, after checking that their results agree.

Each has a fresh process. They take turns, so a noisy machine treats them alike.
"""

import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import numpy

from machine import peak_resident_bytes, restart_peak
from rows import ROWS
from workloads import Entry, Expression, Host, Matmul, Model, Training, WhileLoop, Workload

OURS, IMPERATIVE, ONE_THREAD = "Glueball", "Glueball imperative", "Glueball on one thread"
EAGER_PYTORCH = ("PyTorch", "PyTorch channels-last")
CONTESTANTS: dict[str, tuple[str, dict[str, Any]]] = {
    OURS: ("with_glueball", {"hybridize": True}),
    ONE_THREAD: ("with_glueball", {"hybridize": True}),
    "Glueball proved": ("with_glueball", {"hybridize": True, "proved": True}),
    IMPERATIVE: ("with_glueball", {"hybridize": False}),
    "PyTorch": ("with_torch", {}),
    "PyTorch packed": ("with_torch", {"packed": True}),
    "PyTorch channels-last": ("with_torch", {"channels_last": True}),
    "PyTorch frozen": ("with_torch", {"channels_last": True, "compiler": "freeze"}),
    "torch.compile": ("with_torch", {"channels_last": True, "compiler": "inductor"}),
    "jax.jit": ("with_jax", {}),
    "NumPy": ("with_numpy", {}),
    "onnxruntime": ("with_onnxruntime", {}),
}
TURN_SECONDS = 0.3
# Lets the threads of the last contestant stop spinning.
REST_SECONDS = 0.2
# Of a result's norm.
TOLERANCE = 1e-4
# Rounding tips a few of the millions of ReLUs and pooling windows the other way, which moves whole terms of the
# convolutions' gradients: PyTorch's two layouts differ from each other, and from float64, by up to 6e-3 there.
TOLERANCE_BEHIND_POOLING = 2e-2
# glibc keeps freed memory, as the allocators recommended for PyTorch do. Otherwise its steps wait on page faults.
ALLOCATOR_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
STEPS_FOR_MEMORY = 3


class Timing(NamedTuple):
    first_call: float
    step: float


def is_model(name: str) -> bool:
    workload = ROWS[name].workload
    is_variant = getattr(workload, "draws", "") or getattr(workload, "on_digits", False)
    return isinstance(workload, Training | Model) and not is_variant


def prepare(contestant: str, workload: Workload) -> Entry:
    module, settings = CONTESTANTS[contestant]
    entry: Entry = importlib.import_module(module).prepare(workload, **settings)
    return entry


def turn(timed_step: Callable[[], float]) -> float:
    end = time.perf_counter() + TURN_SECONDS
    times = [timed_step()]  # which finds cold caches and sleeping threads
    while time.perf_counter() < end or len(times) < 2:
        times.append(timed_step())
    return statistics.median(times[1:])


def _take_turns(connection: Connection, contestant: str, name: str) -> None:
    entry = prepare(contestant, ROWS[name].workload)

    def timed_step() -> float:
        start = time.perf_counter()
        entry.step()
        return (time.perf_counter() - start) / getattr(ROWS[name].workload, "repeats", 1)

    connection.send((timed_step(), entry.results()))
    while connection.recv():
        connection.send(turn(timed_step))


def started(target: Callable[..., None], environment: Mapping[str, str], *arguments: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with mock.patch.dict(os.environ, environment):
        context.Process(target=target, args=(theirs, *arguments), daemon=True).start()
    theirs.close()
    return ours


def relative_error(result: Host, reference: Host) -> float:
    return numpy.linalg.norm(numpy.subtract(result, reference, dtype=float)) / numpy.linalg.norm(
        reference.astype(float)
    )


def tolerance(workload: Workload, position: int) -> float:
    """Of one of the results, in float32."""
    convolutions = (
        len(workload.input_shape) == 4 if isinstance(workload, Model) else len(getattr(workload, "convolutions", ()))
    )
    return TOLERANCE_BEHIND_POOLING if 1 <= position <= convolutions else TOLERANCE


def require_agreement(workload: Workload, results: dict[str, list[Host]]) -> None:
    for contestant, theirs in results.items():
        for position, (ours, other) in enumerate(zip(results[OURS], theirs, strict=True)):
            error = relative_error(ours, other)
            if not error <= tolerance(workload, position):
                raise SystemExit(f"result {position} of Glueball and {contestant} differ by {error:.2g} of its norm")
            if contestant == ONE_THREAD and ours.tobytes() != other.tobytes():
                raise SystemExit(f"result {position} of Glueball depends on the number of threads")


def contestants_of(name: str) -> list[str]:
    row = ROWS[name]
    ours = [OURS] if isinstance(row.workload, Matmul | Expression | WhileLoop) else [OURS, IMPERATIVE]
    return [*ours, *[ONE_THREAD] * is_model(name), *row.peers]


def timings(name: str, contestants: list[str], rounds: int) -> dict[str, Timing]:
    connections, first_calls, results = {}, {}, {}
    with tempfile.TemporaryDirectory() as cold_cache:
        environment = {**ALLOCATOR_SETTINGS, "TORCHINDUCTOR_CACHE_DIR": cold_cache, "TMPDIR": cold_cache}
        if getattr(ROWS[name].workload, "optimizer", True) is None:
            environment["TORCHINDUCTOR_FREEZING"] = "1"
        for contestant in contestants:
            threads = {"OMP_NUM_THREADS": "1"} if contestant == ONE_THREAD else {}
            connections[contestant] = started(_take_turns, environment | threads, contestant, name)
            first_calls[contestant], results[contestant] = connections[contestant].recv()
        require_agreement(ROWS[name].workload, results)
        times: dict[str, list[float]] = {contestant: [] for contestant in connections}
        for _ in range(rounds):
            for contestant, connection in connections.items():
                time.sleep(REST_SECONDS)
                connection.send(True)
                times[contestant].append(connection.recv())
        for connection in connections.values():
            connection.send(False)
        for process in multiprocessing.active_children():
            process.join()
    return {contestant: Timing(first_calls[contestant], statistics.median(times[contestant])) for contestant in times}


def _send_memory(connection: Connection, contestant: str, name: str) -> None:
    importlib.import_module(CONTESTANTS[contestant][0]).load_library()
    restart_peak()
    before, entry = peak_resident_bytes(), prepare(contestant, ROWS[name].workload)
    for _ in range(STEPS_FOR_MEMORY):
        entry.step()
    connection.send(before and peak_resident_bytes() - before)


def peak_memory(contestant: str, name: str) -> int | None:
    """What building the model and a few steps add to a process that has imported the library. `malloc` is untuned."""
    added: int | None = started(_send_memory, {}, contestant, name).recv()
    return added


def _send_operations(connection: Connection, name: str) -> None:
    connection.send(importlib.import_module("with_torch").count_operations(ROWS[name].workload))


def operations(name: str) -> int:
    """In a step's matmuls and convolutions, as PyTorch counts them for the direct algorithms."""
    count: int = started(_send_operations, {}, name).recv()
    return count
