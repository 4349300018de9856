"""The processes of a job, and exchanges of bytes and NumPy arrays among them."""

import faulthandler
import itertools
import json
import operator
import os
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.pyx import kernels
from glueball.train.distributed import background, watchdog

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_PLACE_VARIABLE = "GLUEBALL_PARENT_RANK"
BUCKET_BYTES = 4 << 20

_world: "World | None" = None


def _launched_size() -> int:
    return next((int(size) for name in _SIZE_VARIABLES if (size := os.environ.get(name, "")).isdigit()), 1)


def _started_mpi() -> Any:
    # Starting waits for every rank, in C, where only this timer can end it.
    faulthandler.dump_traceback_later(watchdog.timeout, exit=True, file=2)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"MPI does not load ({error}); in Glueball's folder, run pip install '.[mpi]'") from None
    finally:
        faulthandler.cancel_dump_traceback_later()
    return MPI


class World:
    """Every rank must make the same exchanges in the same order, each after `agree`."""

    def __init__(self) -> None:
        self._mpi = _started_mpi()
        self._communicator = self._mpi.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank: int = self._communicator.Get_rank()
        self.size: int = self._communicator.Get_size()
        if self.size == 1 < _launched_size():
            raise RuntimeError(
                f"the launcher started {_launched_size()} processes, but MPI sees one, so each would train alone; use "
                "the mpiexec of the MPI library that mpi4py loads"
            )
        self.background = background.Background(self._mpi, self._communicator.Dup(), self._start_sum)
        self.names = itertools.count()  # for what all ranks make together
        self._watchdog = watchdog.Watchdog(
            self._mpi, self._communicator, lambda: self.background.settle(background.poll)
        )
        self._activity = "the start"
        self.host: str = self._mpi.Get_processor_name()
        cores = set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else [0])
        places = map(json.loads, self.gather(json.dumps([self.host, sorted(cores)]).encode()))
        neighbours = {rank: theirs for rank, (host, theirs) in enumerate(places) if host == self.host}
        self.local_rank = list(neighbours).index(self.rank)
        self._process: int | None = os.getpid()
        if self.size > 1:
            os.environ[_PLACE_VARIABLE] = f"{self.rank} {self.size} {self.local_rank}"
        if not os.environ.get("OMP_NUM_THREADS"):
            sharing = sum(not cores.isdisjoint(theirs) for theirs in neighbours.values())
            kernels.set_thread_count(max(1, kernels.thread_count() // sharing))

    @property
    def is_in_rank(self) -> bool:
        """And not in a process that one has started."""
        return os.getpid() == self._process

    def wait_until(self, is_done: Callable[[], bool]) -> None:
        self._watchdog.wait(is_done, self._activity)

    def _finish(self, requests: list[Any]) -> None:
        self.wait_until(lambda: self._mpi.Request.Testall(requests))

    def agree(self, activity: str, details: str = "", remedy: str = "every rank must make the same calls") -> None:
        """MPI would pair any two exchanges of one kind, and mix up their values."""
        if not self.is_in_rank:
            raise RuntimeError(f"{activity} cannot run in a process that a rank has started, such as a loader's worker")
        self._activity, own = activity, f"{activity} {details}".strip().encode()
        digests = self._gather_equal(numpy.array([zlib.crc32(own) << 32 | zlib.adler32(own)], numpy.uint64))
        if (digests != digests[0]).any():
            other, texts = int((digests != digests[0]).argmax()), self.gather(own)
            first, second = _differing(texts[0].decode(), texts[other].decode())
            raise RuntimeError(f"the ranks disagree: rank 0 is in {first}, but rank {other} in {second}; {remedy}")

    def _gather_equal(self, own: NDArray[Any]) -> NDArray[Any]:
        everyone = numpy.empty((self.size, *own.shape), own.dtype)
        self._finish([self._communicator.Iallgather(own, everyone)])
        return everyone

    def gather(self, own: bytes) -> list[bytes]:
        """Every rank's bytes, on every rank."""
        sizes = self._gather_equal(numpy.array([len(own)])).ravel()
        everyone = numpy.empty(sizes.sum(), numpy.uint8)
        self._finish([self._communicator.Iallgatherv(numpy.frombuffer(own, numpy.uint8), [everyone, sizes])])
        return [part.tobytes() for part in numpy.split(everyone, sizes.cumsum()[:-1])]

    def broadcast(self, data: bytes, root: int = 0) -> bytes:
        size = numpy.array([len(data)])
        self._finish([self._communicator.Ibcast(size, root)])
        buffer = numpy.frombuffer(data, numpy.uint8) if self.rank == root else numpy.empty(size[0], numpy.uint8)
        self._finish([self._communicator.Ibcast(piece, root) for piece in _pieces(buffer, 1 << 30)])
        return data if self.rank == root else buffer.tobytes()

    def add_up(self, vectors: Iterable[NDArray[Any]]) -> None:
        """In place."""
        self._finish([request for vector in vectors for request in self._start_sum(self._communicator, vector)])

    def _start_sum(self, communicator: Any, vector: NDArray[Any]) -> list[Any]:
        """The order of addition depends on the pieces, so the background's are the same."""
        return [communicator.Iallreduce(self._mpi.IN_PLACE, piece) for piece in _pieces(vector, BUCKET_BYTES)]

    def settle(self) -> None:
        """Ends the sums in the background."""
        self.background.settle(self.wait_until)


class _Inherited(World):
    """In a process that a rank has spawned. That sees the launcher's variables, but MPI would abort if it started."""

    def __init__(self, place: str) -> None:
        self.rank, self.size, self.local_rank = map(int, place.split())
        self._process = None


def _pieces(vector: NDArray[Any], nbytes: int) -> list[NDArray[Any]]:
    size = nbytes // vector.itemsize
    return [vector[start : start + size] for start in range(0, len(vector), size)]


def _differing(first: str, second: str) -> tuple[str, str]:
    """Long texts are cut down to where they part."""
    start = sum(itertools.takewhile(bool, map(operator.eq, first, second))) - 60
    opening = "" if start <= 0 else f"{first.partition(' ')[0]} ..."
    return opening + first[max(start, 0) :][:160], opening + second[max(start, 0) :][:160]


def joined() -> World:
    """The first call starts MPI, and waits for all ranks to make it."""
    global _world
    if _world is None:
        _world = _Inherited(place) if (place := os.environ.get(_PLACE_VARIABLE)) else World()
    return _world


def if_several() -> World | None:
    """A program that runs alone needs no MPI."""
    world = joined() if _launched_size() > 1 or "PMIX_RANK" in os.environ else _world
    return world if world is not None and world.size > 1 else None
