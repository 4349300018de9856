"""Keeps workers busy, and puts their batches back in order."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from glueball.nd.core.seed import host_key
from glueball.train.data.position import Pass
from glueball.train.data.workers import Processes, Task, Threads, described
from glueball.train.stopwatch import Stopwatch


def _tasks(all_indices: Iterable[list[int]], current: Pass) -> Iterator[Task]:
    for number, indices in enumerate(all_indices, current.delivered):
        if current.worker_key is None:
            # The key that shuffled serves again, so that workers leave the program's later draws as they would be.
            current.worker_key = tuple(current.keys[:2]) or host_key()
        yield Task(number, indices, current.worker_key)


def in_order(
    pool: Threads | Processes,
    all_indices: Iterable[list[int]],
    current: Pass,
    workers: int,
    prefetch: int,
    timeout: float | None,
) -> Iterator[Any]:
    """Raises a worker's error as soon as it arrives, even if earlier batches are still to come."""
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
        while (outcomes := pool.poll(patient=number not in loaded)) or number not in loaded:
            for outcome in outcomes:
                if outcome.error is not None:
                    outcome.error.add_note(f"A DataLoader worker was loading {described(awaited[outcome.number])}.")
                    raise outcome.error
                loaded[outcome.number] = outcome.batch
            if timeout is not None and stopwatch.read() > timeout and not outcomes:
                raise TimeoutError(
                    f"DataLoader: {described(awaited[number])} has not come in {timeout} s; "
                    "if loading is that slow, raise timeout"
                )
        del awaited[number]
        request(prefetch)
        yield loaded.pop(number)
