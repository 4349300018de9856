"""Programs as CUDA graphs. A graph holds raw addresses, so there is one for each set of them that keeps coming back."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.fallback import note_fallback
from glueball.backends.cuda.launch import BLOCK, Launch
from glueball.backends.dtypes import UINT64
from glueball.pyx.array import ndarray
from glueball.pyx.exchange import address_of

_GRAPHS_KEPT, _KEYS_KEPT = 16, 64
# Capturing costs as much as several plain runs. After the first few, the graphs have to earn further ones.
_FREE_CAPTURES, _RUNS_PER_CAPTURE = _GRAPHS_KEPT, 32
_MOST_SUMMING_THREADS = 1024 * BLOCK
_UNWRITTEN = 0xA5


class _Graph(NamedTuple):
    executable: Any
    checks: dict[int, Any]  # as in `Faults.outstanding`

    def launch(self, gpu: runtime.Gpu) -> None:
        gpu.faults.expect(self.checks)
        self.executable.launch(gpu.stream)


def _captured(gpu: runtime.Gpu, queue: Callable[[], None]) -> _Graph:
    """On a stream of its own, which leaves the default stream and Glueball's to other threads."""
    earlier, gpu.faults.outstanding = gpu.faults.outstanding, {}
    try:
        gpu.capture_stream.use().begin_capture()
        try:
            queue()
        finally:
            executable = gpu.capture_stream.end_capture()
        return _Graph(executable, gpu.faults.outstanding)
    finally:
        gpu.stream.use()
        gpu.faults.outstanding = earlier


class _Trial:
    """Runs the same work in several ways from the same start, and gives a checksum of what each has written."""

    def __init__(self, gpu: runtime.Gpu, written: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
        self._gpu = gpu
        # An output that borrows its memory continues a cache, whose earlier tokens have to stay.
        written = [*written, *(x for x in outputs if x._storage.owner is not None)]
        outputs = [x for x in outputs if x._storage.owner is None]
        self._outputs = [(x._address, x.nbytes) for x in outputs if x.nbytes]
        storages = [x._storage for x in written if x.nbytes]
        self._written = [(address_of(x), x.nbytes) for x in storages]
        self._saved = [gpu.memory.allocate(x.nbytes) for x in storages]
        self._sum = gpu.memory.allocate(UINT64.itemsize)
        for (address, nbytes), saved in zip(self._written, self._saved, strict=True):
            transfers.copy_bytes(saved.ptr, address, nbytes)

    def restart(self) -> None:
        for (address, nbytes), saved in zip(self._written, self._saved, strict=True):
            transfers.copy_bytes(address, saved.ptr, nbytes)
        for address, nbytes in self._outputs:
            transfers.set_bytes(address, _UNWRITTEN, nbytes)

    def checksum_after(self, work: Callable[[], None]) -> int:
        self.restart()
        work()
        transfers.set_bytes(self._sum.ptr, 0, UINT64.itemsize)
        for salt, (address, nbytes) in enumerate([*self._outputs, *self._written]):
            threads = min(nbytes // 16 + 1, _MOST_SUMMING_THREADS)
            Launch("checksum.cuh", "add_checksum", threads, nbytes, salt)(address, self._sum.ptr)
        return transfers.peek(self._sum.ptr)


class Replays:
    """One program's graphs. The first is trusted only if it leaves the same bits as plain launches."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: set[Hashable] = set()
        self._runs = self._captures = 0
        self._has_failed = False

    def launch(self, gpu: runtime.Gpu, key: Hashable) -> bool:
        """If there is a graph for this key."""
        graph = self._graphs.get(key)
        self._runs += 1
        if graph is not None:
            graph.launch(gpu)
        return graph is not None

    def is_worth_capturing(self, key: Hashable) -> bool:
        if key in self._seen:
            return not self._has_failed and self._captures < _FREE_CAPTURES + self._runs // _RUNS_PER_CAPTURE
        if len(self._seen) >= _KEYS_KEPT:
            self._seen.clear()
        self._seen.add(key)
        return False

    def capture(
        self,
        gpu: runtime.Gpu,
        key: Hashable,
        queue: Callable[[], None],
        written: Sequence[ndarray],
        outputs: Sequence[ndarray],
    ) -> None:
        """Does the work of `queue` once, whether or not a graph comes of it."""
        self._captures += 1
        try:
            graph = _captured(gpu, queue)
            trial = None if self._graphs else _Trial(gpu, written, outputs)
        except Exception as error:
            self._give_up(error)
            return queue()
        if trial is None:
            graph.launch(gpu)
        else:
            agrees = trial.checksum_after(queue) == trial.checksum_after(lambda: graph.launch(gpu))
            has_fault = transfers.peek(gpu.faults.address)  # which stops some kernels, so the trial proves nothing
            if not (agrees or has_fault):
                self._give_up("its results differed from those of the same kernels launched one by one")
            if has_fault or not agrees:
                trial.restart()
                return queue()
        if len(self._graphs) >= _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        self._graphs[key] = graph

    def _give_up(self, reason: object) -> None:
        self._has_failed = True
        note_fallback("a CUDA graph", reason)
