"""The contestants on a GPU. Each lives in a process of its own for all rows, and does what it is asked there."""

import dataclasses
import functools
import gc
import importlib
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import contest
from gpu_rows import ROWS
from workloads import Entry, Host, MixedTraining, Workload

OURS, EAGER, COMPILED = contest.OURS, "PyTorch", "torch.compile"
WARMING_STEPS = 8  # until Glueball has captured its CUDA graphs
TURN_SECONDS, FEWEST_STEPS = 0.15, 2


class Bytes(NamedTuple):
    alive: int  # at the peak of a step
    held: int  # by the allocator, after all steps


class Contestant:
    _entry: Entry | None = None

    def prepare(self, name: str) -> None:
        self._entry = self._prepared(ROWS[name].workload)
        self._wait()

    def first_call(self) -> tuple[float, list[Host]]:
        return self._timed(1), self._entry.results()

    def warm_up(self) -> None:
        self._timed(WARMING_STEPS)
        self._steps = max(FEWEST_STEPS, round(TURN_SECONDS / self._timed(FEWEST_STEPS)))

    def turn(self) -> float:
        return self._timed(self._steps)

    def clear(self) -> None:
        self._entry = None
        gc.collect()
        self._empty_cache()

    def _timed(self, steps: int) -> float:
        """As in training, the steps run back to back, with one wait at the end."""
        step, start = self._entry.step, time.perf_counter()
        for _ in range(steps):
            step()
        self._wait()
        return (time.perf_counter() - start) / steps


class Glueball(Contestant):
    def __init__(self) -> None:
        mx = importlib.import_module("glueball")
        self._device, self._wait, self._empty_cache = mx.gpu().__enter__(), mx.npx.waitall, mx.empty_cache

    def _prepared(self, workload: Workload) -> Entry:
        return contest.prepare(OURS, workload)

    def memory(self) -> Bytes:
        from glueball.backends.cuda import runtime

        pool, memory = runtime.cupy().get_default_memory_pool(), runtime.gpu_of(self._device).memory
        allocate, alive = memory.allocate, []

        def watched(nbytes: int) -> Any:
            holder = allocate(nbytes)
            alive.append(pool.used_bytes() - memory.free_bytes)
            return holder

        with mock.patch.object(memory, "allocate", watched):
            self._timed(1)
        return Bytes(max([*alive, pool.used_bytes() - memory.free_bytes]), pool.total_bytes())

    def fallbacks(self) -> dict[str, str]:
        return importlib.import_module("glueball.backends.cuda.fallback").noted


class PyTorch(Contestant):
    """With its defaults, and with cuDNN choosing its algorithms by timing them."""

    def __init__(self, settings: str) -> None:
        self._torch = torch = importlib.import_module("torch")
        self._settings, self._wait, self._empty_cache = settings, torch.cuda.synchronize, torch.cuda.empty_cache
        torch.backends.cudnn.benchmark = True

    def _prepared(self, workload: Workload) -> Entry:
        with self._torch.device("cuda"):  # only for now, since a default device slows down every operator
            return contest.prepare(self._settings, workload)

    def clear(self) -> None:
        self._torch.compiler.reset()  # or the next row's sizes would have the same function compiled for any size
        super().clear()

    def memory(self) -> Bytes:
        cuda = self._torch.cuda
        cuda.reset_peak_memory_stats()
        self._timed(1)
        return Bytes(cuda.max_memory_allocated(), cuda.memory_reserved())


class EagerPyTorch(PyTorch):
    def prepare(self, name: str) -> list[Host]:
        """Also gives the reference: the results with no 16-bit arithmetic and no TF32."""
        workload = ROWS[name].workload
        if isinstance(workload, MixedTraining):
            workload = dataclasses.replace(workload, dtype="float32")
        with self._torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            self._entry = self._prepared(workload)
            reference = self.first_call()[1]
        self.clear()
        super().prepare(name)
        return reference


CONTESTANTS = {
    OURS: Glueball,
    EAGER: functools.partial(EagerPyTorch, "PyTorch channels-last"),
    COMPILED: functools.partial(PyTorch, "torch.compile"),
}


def serve(connection: Connection, name: str) -> None:
    """Answers each call with an error's text and a result. It ends at the first error, which may have spoilt CUDA."""
    try:
        contestant = CONTESTANTS[name]()
        while call := connection.recv():
            connection.send((None, getattr(contestant, call[0])(*call[1:])))
    except Exception:
        connection.send((traceback.format_exc(), None))
