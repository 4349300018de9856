"""Where a loop over batches stands, so that another process can take it up there.

A pass is not stored but played again: its source gets the random numbers that it got before, and the batches that were
delivered are skipped without being loaded. That costs a running pass almost nothing, and suits endless sources too.
"""

import array
import collections
import contextlib
import itertools
import operator
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy

from glueball.nd.core import interrupts, seed
from glueball.train.data import random_generators
from glueball.train.data.sampler import BatchSampler, ShardedSampler

_END: Any = object()


class _Request(NamedTuple):
    """How things stood when the loop last asked for a batch."""

    thread: int
    updates: int
    key: seed.Key
    delivered: int


class Pass:
    """One pass over a source. It holds only data, so that a loader can be copied in the middle of one."""

    def __init__(self, left_over: list[Any], sharding: dict[str, int] | None) -> None:
        # These three are as the pass found them.
        self.left_over, self.sharding, self.foreign_states = left_over, sharding, seed.foreign_states()
        self.own_states: dict[str, Any] = {}  # of the generators that the source holds, also as the pass found them
        self.keys = array.array("Q")  # the words of those that the source has drawn
        self.worker_key: seed.Key | None = None
        self.drawn = self.delivered = 0  # workers make the first run ahead
        self.last: Any = None  # the indices drawn last
        self.note_request()

    def note_request(self) -> None:
        self._request = _Request(threading.get_ident(), interrupts.updates, seed.state(), self.delivered)

    def delivering(self, batches: Iterable[Any]) -> Iterator[Any]:
        self.note_request()
        for batch in batches:
            self.delivered += 1
            yield batch
            self.note_request()

    def unfinished_request(self) -> _Request | None:
        """For a save that interrupts the loop before the latest batch has had its step, and so must not skip that."""
        request = self._request
        is_interrupted = request.thread != threading.get_ident() or interrupts.in_signal_handler()
        return request if is_interrupted and request.updates == interrupts.updates else None

    def items(self, source: Iterable[Any], are_indices: bool) -> Iterator[Any]:
        """Those that have not been delivered yet."""
        iterator, held = None, random_generators.held_by(source)
        if self.drawn:
            iterator, waiting = self._replayed(source, are_indices, held)
            yield from waiting
        else:
            self.own_states = random_generators.states_of(held)
        while True:
            with seed.noting(self.keys):
                iterator = iter(source) if iterator is None else iterator
                item = next(iterator, _END)
            if item is _END:
                return
            self.drawn += 1
            if are_indices:
                item = self.last = list(item)
            yield item

    def _replayed(
        self, source: Iterable[Any], are_indices: bool, held: dict[str, Any]
    ) -> tuple[Iterator[Any], list[Any]]:
        now, ahead = seed.foreign_states(), self.drawn - self.delivered
        own_now = random_generators.states_of(held)
        random_generators.set_states(held, self.own_states)
        seed.set_foreign_states(self.foreign_states)
        try:
            with seed.repeating(list(zip(self.keys[::2], self.keys[1::2], strict=True))):
                iterator = iter(source)
                earlier = itertools.islice(iterator, self.drawn)
                latest = list(collections.deque(map(list, earlier) if are_indices else earlier, max(ahead, 1)))
        finally:
            random_generators.set_states(held, own_now)
            seed.set_foreign_states(now)
        if are_indices and not (latest and _fingerprint(latest[-1]) == _fingerprint(self.last)):
            raise RuntimeError(
                "DataLoader: the sampler gives another order than before the checkpoint, so samples of this pass would "
                "be repeated or left out; have its order follow a random generator alone, or start the pass anew by "
                "loading the checkpoint without the loader"
            )
        return iterator, latest if ahead else []


def _fingerprint(indices: Any) -> int:
    if isinstance(indices, int):  # a loaded pass has nothing else
        return indices
    with contextlib.suppress(TypeError):
        indices = list(map(operator.index, indices))
    return zlib.crc32(repr([x for x in indices if isinstance(x, int | str)]).encode())


def _saved_pass(current: Pass) -> dict[str, Any] | None:
    """None before the first batch, when there is nothing to skip."""
    delivered = (current.unfinished_request() or current).delivered
    if not delivered:
        return None
    saved = {name: getattr(current, name) for name in ("foreign_states", "own_states", "worker_key", "drawn")}
    keys = numpy.array(current.keys, "uint64")
    return saved | {"delivered": delivered, "keys": keys, "last": _fingerprint(current.last or [])}


def _loaded_pass(saved: Mapping[str, Any], left_over: list[Any], sharding: dict[str, int] | None) -> Pass:
    loaded = Pass(left_over, sharding)
    loaded.foreign_states, loaded.own_states = saved["foreign_states"], saved.get("own_states", {})
    seed.check_foreign_states(loaded.foreign_states)
    random_generators.check_states({}, loaded.own_states)
    loaded.keys = array.array("Q", saved["keys"].tolist())
    loaded.worker_key = saved["worker_key"] and tuple(array.array("Q", saved["worker_key"]))
    loaded.drawn, loaded.delivered, loaded.last = (operator.index(saved[x]) for x in ("drawn", "delivered", "last"))
    loaded.note_request()
    if not 0 < loaded.delivered <= loaded.drawn or len(loaded.keys) % 2:
        raise ValueError("the loader's position is impossible")
    return loaded


class Resumable:
    """Something to loop over whose position a checkpoint can hold: that of its latest loop, while that runs."""

    __glueball_batch_sampler__: Any = None
    __pass: Pass | None = None
    __is_resuming = False

    def __glueball_description__(self) -> dict[str, int | None]:
        """What must be the same where a position is loaded."""
        return {}

    def __left_over(self, new: list[Any] | None = None) -> list[Any]:
        """The indices that roll over into the next pass."""
        if not isinstance(self.__glueball_batch_sampler__, BatchSampler):
            return []
        if new is not None:
            self.__glueball_batch_sampler__.__glueball_left_over__ = list(new)
        return list(self.__glueball_batch_sampler__.__glueball_left_over__)

    def __sharding(self, passes: int | None = None) -> dict[str, int] | None:
        """A sharded order follows the number of its pass, not the random numbers, which differ between ranks."""
        sampler = getattr(self.__glueball_batch_sampler__, "__glueball_sampler__", None)
        if not isinstance(sampler, ShardedSampler):
            return None
        if passes is not None:
            sampler.__glueball_passes__ = passes
        return {"ranks": sampler.__glueball_size__, "passes": sampler.__glueball_passes__}

    @contextlib.contextmanager
    def __glueball_passing__(self) -> Iterator[Pass]:
        current = self.__pass if self.__is_resuming and self.__pass else Pass(self.__left_over(), self.__sharding())
        self.__pass, self.__is_resuming = current, False
        try:
            yield current
        finally:
            if self.__pass is current:
                self.__pass = None

    def __glueball_leave_pass__(self) -> None:
        self.__pass, self.__is_resuming = None, False

    def __glueball_position__(self) -> dict[str, Any]:
        current = self.__pass
        return {
            "loader": self.__glueball_description__(),
            "generators": random_generators.states_of(random_generators.held_by(self)),
            "left_over": current.left_over if current else self.__left_over(),
            "sharding": current.sharding if current else self.__sharding(),
            "pass": _saved_pass(current) if current else None,
        }

    def __glueball_key_before_unfinished_batch__(self) -> seed.Key | None:
        request = self.__pass and self.__pass.unfinished_request()
        return request.key if request else None

    def __glueball_mismatches__(self, position: Mapping[str, Any]) -> Iterator[str]:
        """Between passes any data will do, unless samples roll over."""
        if position["pass"] is not None or position["left_over"]:
            then, now = ((x or {"ranks": 1})["ranks"] for x in (position.get("sharding"), self.__sharding()))
            if then != now:
                yield f"the saved loader is in a pass that {then} rank(s) share, but there are {now}; leave it out"
            for name, own in self.__glueball_description__().items():
                if (saved := position["loader"].get(name)) != own:
                    yield f"the saved loader's {name} is {saved}, but this one's is {own}"

    def __glueball_staged__(self, position: Mapping[str, Any]) -> Callable[[], None]:
        left_over, sharding = list(position["left_over"]), position.get("sharding")
        if sharding is not None and operator.index(sharding["passes"]) < 0:
            raise ValueError("the loader's number of passes is impossible")
        held, states = random_generators.held_by(self), position.get("generators", {})
        random_generators.check_states(held, states)
        resumed = None if position["pass"] is None else _loaded_pass(position["pass"], left_over, sharding)

        def commit() -> None:
            random_generators.set_states(held, states)
            self.__left_over(left_over)
            self.__sharding(sharding and sharding["passes"])
            self.__pass, self.__is_resuming = resumed, resumed is not None

        return commit


class Batches(Resumable):
    """Gives any iterable of batches a position. To resume, it has to make the earlier batches again."""

    def __init__(self, batches: Iterable[Any]) -> None:
        self.__batches = batches
        if isinstance(batches, Resumable):  # a loader with a loop of its own, whose sampler still remembers passes
            self.__glueball_batch_sampler__ = batches.__glueball_batch_sampler__

    def __iter__(self) -> Iterator[Any]:
        with self.__glueball_passing__() as current:
            yield from current.delivering(current.items(self.__batches, are_indices=False))

    def __len__(self) -> int:
        return len(self.__batches)  # type: ignore[arg-type]
