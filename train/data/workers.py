"""Threads and processes that load batches for one pass of a DataLoader."""

import contextlib
import contextvars
import itertools
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any, NamedTuple, TypeAlias

import numpy

from glueball.nd.core import seed as own_random
from glueball.pyx import kernels
from glueball.train.data import channel
from glueball.train.data.position import Pass
from glueball.train.data.random_generators import Reseeder, all_alive
from glueball.train.stopwatch import POLL_SECONDS, Stopwatch

Load: TypeAlias = Callable[[list[int]], Any]
_GRACE_SECONDS = 1.0


class Task(NamedTuple):
    """A batch's random numbers depend on the pass's key and its number alone, and so on no worker."""

    number: int
    indices: list[int]
    key: own_random.Key

    def seeds(self) -> list[int]:
        words = numpy.array([*self.key, self.number], numpy.uint64).view(numpy.uint32)
        return list(map(int, numpy.random.SeedSequence(words.tolist()).generate_state(3, numpy.uint64)))


class Outcome(NamedTuple):
    number: int
    batch: Any = None
    error: BaseException | None = None


class Threads:
    def __init__(self, load: Load) -> None:
        self._load, self._closed = load, False
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def add_worker(self) -> None:
        thread = threading.Thread(target=self._serve, name="DataLoader worker", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None and not self._closed:
            try:
                self._outcomes.put(Outcome(task.number, contextvars.Context().run(self._run, task)))
            except BaseException as error:
                self._outcomes.put(Outcome(task.number, error=error))

    def _run(self, task: Task) -> Any:
        with own_random.apart(task.seeds()[0]):
            return self._load(task.indices)

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def poll(self, blocks: bool) -> list[Outcome]:
        try:
            return [self._outcomes.get(blocks, POLL_SECONDS)]
        except queue.Empty:
            return []

    def close(self) -> None:
        """A thread cannot be killed: one that is stuck ends when its batch does."""
        self._closed = True
        for _ in range(len(self._threads) + 1):  # one more, in case Ctrl-C came between starting and listing one
            self._tasks.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may run in any
                thread.join(max(0, deadline - time.monotonic()))


class _Worker(NamedTuple):
    process: Any
    end: socket.socket
    tasks: dict[int, Task]


def _start_method() -> str:
    """The user's choice, or else forking, which needs no pickling, so that lambdas and notebooks work.

    Python's default is no such choice: any library that makes a lock, as tqdm does, fixes it as the start method, and
    from 3.14 it is forkserver. On macOS, system libraries do not survive a fork.
    """
    default = multiprocessing.context._default_context._default_context.get_start_method()  # type: ignore[attr-defined]
    chosen = multiprocessing.get_start_method(allow_none=True)
    if chosen is not None and chosen != default:
        return chosen
    return "fork" if sys.platform == "linux" else "spawn"


class Processes:
    def __init__(self, load: Load, timeout: float | None) -> None:
        self._load, self._timeout, self._owner = load, timeout, os.getpid()
        self._workers: list[_Worker] = []
        self._context: Any = multiprocessing.get_context(method := _start_method())
        # Looking for them after a fork would copy every page that holds an object.
        self._generators = all_alive(load) if method == "fork" else None

    def add_worker(self) -> None:
        ours, theirs = socket.socketpair()
        ours.settimeout(POLL_SECONDS)
        theirs.settimeout(None)
        arguments = self._load, theirs, self._generators
        process = self._context.Process(target=_serve, args=arguments, name="DataLoader worker", daemon=True)
        with theirs, _interrupts_delayed():
            self._workers.append(_Worker(process, ours, {}))
            process.start()

    def submit(self, task: Task) -> None:
        worker = min(self._workers, key=lambda worker: len(worker.tasks))
        worker.tasks[task.number] = task
        with _watching(worker):
            channel.send(worker.end, channel.encode(task), self._timeout)

    def poll(self, blocks: bool) -> list[Outcome]:
        ready = wait([worker.end for worker in self._workers], POLL_SECONDS if blocks else 0)
        outcomes = []
        for worker in self._workers:
            if worker.end in ready:
                with _watching(worker):
                    message = channel.receive(worker.end, self._timeout)
                outcomes.append(channel.decode(*message))
                del worker.tasks[outcomes[-1].number]
            elif not worker.process.is_alive():  # a child of its own may keep the socket open
                raise _death_of(worker)
        return outcomes

    def close(self) -> None:
        if os.getpid() != self._owner:  # a later fork has collected its copy of the loop
            return
        with _interrupts_delayed():
            started = [worker.process for worker in self._workers if worker.process.pid is not None]
            for process in started:
                process.kill()
            for process in started:
                process.join()
                with contextlib.suppress(ValueError):  # where SIGCHLD is ignored, it never learns of the end
                    process.close()
            for worker in self._workers:
                worker.end.close()


@contextlib.contextmanager
def _interrupts_delayed() -> Iterator[None]:
    """A new process inherits this, so Ctrl-C cannot reach it before it has chosen to ignore that."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _watching(worker: _Worker) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise _death_of(worker) from None
    except TimeoutError:
        raise TimeoutError(f"DataLoader: worker process {worker.process.pid} has stopped answering") from None


def _death_of(worker: _Worker) -> RuntimeError:
    worker.process.join(_GRACE_SECONDS)
    code = worker.process.exitcode
    how = f"exited with code {code}"
    if code is not None and code < 0:
        how = f"was ended by signal {-code} ({signal.strsignal(-code)})"
    task = next(iter(worker.tasks.values()), None)
    doing = "" if task is None else f" before it had delivered {_described(task)}"
    hint = "it may have run out of memory" if code == -signal.SIGKILL else "num_workers=0 may show why"
    return RuntimeError(f"DataLoader: worker process {worker.process.pid} {how}{doing}; {hint}")


def _described(task: Task) -> str:
    shown = ", ".join(map(str, task.indices[:8]))
    return f"batch {task.number} (samples {shown}{', ...' if len(task.indices) > 8 else ''})"


def _serve(load: Load, end: socket.socket, generators: list[Any] | None) -> None:
    """A worker process. Other threads listen and send, so that neither waits for loading, nor loading for them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent handles it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    kernels.set_thread_count(1)
    reseeder = Reseeder(all_alive(load) if generators is None else generators)
    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    replies: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    for job in (lambda: _listen(end, tasks), lambda: _reply(end, replies)):
        threading.Thread(target=_exit_after, args=(job,), daemon=True).start()
    while True:
        # A fresh context has no recording, trace or default device from the parent.
        reply = contextvars.Context().run(_encoded_outcome, load, tasks.get(), reseeder)
        for stream in (sys.stdout, sys.stderr):  # the process ends by being killed
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        replies.put(reply)


def _exit_after(job: Callable[[], None]) -> None:
    try:
        job()
    finally:
        os._exit(1)


def _listen(end: socket.socket, tasks: "queue.SimpleQueue[Task]") -> None:
    """Returns when the parent has died. Forks keep its sockets open, so silence is not enough to tell."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    while parent is not None and parent.is_alive() and os.getppid() == parent_id:
        if wait([end], POLL_SECONDS):
            tasks.put(channel.decode(*channel.receive(end)))


def _reply(end: socket.socket, replies: "queue.SimpleQueue[list[Any]]") -> None:
    while True:
        channel.send(end, replies.get())


def _encoded_outcome(load: Load, task: Task, reseeder: Reseeder) -> list[Any]:
    own_seed, numpy_seed, python_seed = task.seeds()
    reseeder.reseed(numpy_seed)
    own_random.seed(own_seed)
    numpy.random.seed(divmod(numpy_seed, 2**32))
    random.seed(python_seed)
    try:
        return channel.encode(Outcome(task.number, load(task.indices)))
    except Exception as error:
        return channel.encode(Outcome(task.number, error=_portable(error)))


def _portable(error: Exception) -> Exception:
    """A copy that survives pickling, which drops tracebacks, and fails for classes with arguments of their own."""
    copy: Exception | None = None
    with contextlib.suppress(Exception):
        copy = pickle.loads(pickle.dumps(error))
    if copy is None or str(copy) != str(error):
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In the worker process:\n{''.join(traceback.format_exception(error)).rstrip()}")
    return copy


def _tasks(all_indices: Iterable[list[int]], current: Pass) -> Iterator[Task]:
    for number, indices in enumerate(all_indices, current.delivered):
        if current.worker_key is None:
            # The key that shuffled serves again, so that workers leave the program's later draws as they would be.
            current.worker_key = tuple(current.keys[:2]) or own_random.host_key()
        yield Task(number, indices, current.worker_key)


def in_order(
    pool: Threads | Processes,
    all_indices: Iterable[list[int]],
    current: Pass,
    workers: int,
    prefetch: int,
    timeout: float | None,
) -> Iterator[Any]:
    """Keeps workers busy, and yields their batches in order. An error is raised as soon as it arrives."""
    tasks, first = _tasks(all_indices, current), current.delivered
    awaited: dict[int, Task] = {}
    loaded: dict[int, Any] = {}

    def request(count: int) -> None:
        for task in itertools.islice(tasks, count - len(awaited)):
            if task.number - first < min(workers, max(prefetch, 1)):
                pool.add_worker()
            awaited[task.number] = task
            pool.submit(task)

    for number in itertools.count(first):
        request(max(prefetch, 1))
        if not awaited:
            return
        stopwatch = Stopwatch()
        while (outcomes := pool.poll(blocks=number not in loaded)) or number not in loaded:
            for outcome in outcomes:
                if outcome.error is not None:
                    outcome.error.add_note(f"A DataLoader worker was loading {_described(awaited[outcome.number])}.")
                    raise outcome.error
                loaded[outcome.number] = outcome.batch
            if timeout is not None and stopwatch.read() > timeout and not outcomes:
                raise TimeoutError(
                    f"DataLoader: {_described(awaited[number])} has not come in {timeout} s; "
                    "if loading is that slow, raise timeout"
                )
        del awaited[number]
        request(prefetch)
        yield loaded.pop(number)
