"""The seed. Every draw is a pure function of a key, and keys come in sequence from the one seed."""

import itertools
import operator
import os
import random
import threading
from collections.abc import Iterator, MutableSequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import UINT64
from glueball.nd.core.modes import stop_tracing
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.state import Setting, current_state

Key: TypeAlias = tuple[int, ...]


def _key_sequence(seed_value: int, counter: Iterator[int]) -> Iterator[Key]:
    # Built from C iterators, so threads can share it without a lock.
    return zip(itertools.repeat(seed_value), counter)


_seed, _counter = int.from_bytes(os.urandom(8)), itertools.count()
_keys = _key_sequence(_seed, _counter)
_repeated: ContextVar["_Own | _Noting | _Repeating | None"] = ContextVar("glueball_repeated_keys", default=None)
_LENT_KEYS = 1 << 32
_lending = threading.RLock()


def _unlock_in_child() -> None:
    global _lending
    _lending = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


def seed(seed_state: int) -> None:
    """Restart all of Glueball's random numbers: draws, initial weights, dropout and shuffling.

    All devices share one sequence.
    """
    set_state((operator.index(seed_state) % 2**64, 0))


def state() -> Key:
    """The next key, which stays the next."""
    return _seed, int(repr(_counter).removeprefix("count(").removesuffix(")"))  # a count shows itself in no other way


def set_state(key: Key) -> None:
    stop_tracing("it sets the random seed")
    _move_to(key)


def _move_to(key: Key) -> None:
    global _seed, _counter, _keys
    _seed, _counter = key[0], itertools.count(key[1])
    _keys = _key_sequence(_seed, _counter)


def foreign_states() -> tuple[Any, ...]:
    """Those of NumPy's and Python's global generators, which data sets and samplers often use."""
    return numpy.random.get_state(legacy=False), random.getstate()


def set_foreign_states(states: Any) -> None:
    numpy.random.set_state(states[0])
    random.setstate(states[1])


def check_foreign_states(states: Any) -> None:
    """Raises what `set_foreign_states` would, and refuses the position out of bounds that NumPy would accept."""
    now = foreign_states()
    try:
        set_foreign_states(states)
    finally:
        set_foreign_states(now)
    if not 0 <= states[0]["state"].get("pos", 0) <= 624:
        raise ValueError("the position of NumPy's generator is out of bounds")


class _Own:
    def __init__(self, seed_value: int) -> None:
        self._next: Key = seed_value, 0

    def __next__(self) -> Key:
        key, self._next = self._next, (self._next[0], self._next[1] + 1)
        return key

    def peek(self) -> Key:
        return self._next


class _Noting:
    def __init__(self, words: MutableSequence[int]) -> None:
        self._words, self._outer = words, _repeated.get()

    def __next__(self) -> Key:
        self._words.extend(key := next(self._outer or _keys))
        return key

    def peek(self) -> Key:
        return state() if self._outer is None else self._outer.peek()


class _Repeating:
    def __init__(self, keys: list[Key]) -> None:
        self._keys, self._position = keys, 0

    def __next__(self) -> Key:
        if self._position == len(self._keys):
            self._keys.append(next(_keys))
        self._position += 1
        return self._keys[self._position - 1]

    def peek(self) -> Key:
        return self._keys[self._position] if self._position < len(self._keys) else state()


def apart(seed_value: int) -> Setting:
    """Draws in this context come from a sequence of their own."""
    return Setting(_repeated, _Own(seed_value))


def noting(words: MutableSequence[int]) -> Setting:
    """Draws in this context are what they would have been, and their keys are added to `words`."""
    return Setting(_repeated, _Noting(words))


def repeating(keys: list[Key]) -> Setting:
    """Draws in this context take these keys first, and add any further ones to the list."""
    return Setting(_repeated, _Repeating(keys))


def take() -> Key:
    return next(_repeated.get() or _keys)


def borrow() -> Key:
    """The next key, for a caller that counts on from it and then tells `give_back` how many it has used.

    Until then, other threads draw from further on.
    """
    if (source := _repeated.get()) is not None:
        return source.peek()
    with _lending:
        earlier = _keys
        _move_to((_seed, state()[1] + _LENT_KEYS))
        return next(earlier)


def give_back(first: Key, used: int) -> None:
    if (source := _repeated.get()) is not None:
        for _ in range(used):
            next(source)
        return
    with _lending:
        if state() == (first[0], first[1] + _LENT_KEYS):  # no other thread has drawn since
            _move_to((first[0], first[1] + used))


def next_key(device: Device) -> ndarray:
    tracer = current_state().tracer
    if tracer is not None and (derived := tracer.derived_key(device)) is not None:
        return derived
    key = allocate((2,), UINT64, device)
    if tracer is not None:
        key._fill(0)
    if tracer is None or tracer.random_key(key):
        key._fill(take())
    return key


def generator_for(key: Any) -> "numpy.random.Generator":
    return numpy.random.Generator(numpy.random.Philox(key=numpy.array(key, UINT64)))


def host_key() -> Key:
    stop_tracing("it draws random numbers on the host")
    return take()


def host_generator() -> "numpy.random.Generator":
    """A NumPy generator that follows the seed, for draws that are made on the host."""
    return generator_for(host_key())
