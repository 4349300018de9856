"""The seed. Every draw is a pure function of a key, and keys come in sequence from the one seed."""

import itertools
import operator
import os
import random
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


def _key_sequence(seed_value: int, counter: Iterator[int] | None = None) -> Iterator[Key]:
    # Built from C iterators, so threads can share it without a lock.
    return zip(itertools.repeat(seed_value), counter or itertools.count())


_seed, _counter = int.from_bytes(os.urandom(8)), itertools.count()
_keys = _key_sequence(_seed, _counter)
_repeated: ContextVar[Iterator[Key] | None] = ContextVar("glueball_repeated_keys", default=None)


def seed(seed_state: int) -> None:
    """Restart all of Glueball's random numbers: draws, initial weights, dropout and shuffling.

    All devices share one sequence.
    """
    set_state((operator.index(seed_state) % 2**64, 0))


def state() -> Key:
    """The next key, which stays the next."""
    return _seed, int(repr(_counter).removeprefix("count(").removesuffix(")"))  # a count shows itself in no other way


def set_state(key: Key) -> None:
    global _seed, _counter, _keys
    stop_tracing("it sets the random seed")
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


def noting(words: MutableSequence[int]) -> Setting:
    """Draws in this context are what they would have been, and their keys are added to `words`."""
    outer = _repeated.get()

    def source() -> Iterator[Key]:
        while True:
            words.extend(key := next(outer or _keys))
            yield key

    return Setting(_repeated, source())


def repeating(keys: list[Key]) -> Setting:
    """Draws in this context take these keys first, and add any further ones to the list."""

    def source() -> Iterator[Key]:
        for position in itertools.count():
            if position == len(keys):
                keys.append(next(_keys))
            yield keys[position]

    return Setting(_repeated, source())


def next_key(device: Device) -> ndarray:
    key = allocate((2,), UINT64, device)
    tracer = current_state().tracer
    if tracer is not None:
        key._fill(0)
    if tracer is None or tracer.random_key(key):
        key._fill(next(_repeated.get() or _keys))
    return key


def generator_for(key: Any) -> "numpy.random.Generator":
    return numpy.random.Generator(numpy.random.Philox(key=numpy.array(key, UINT64)))


def host_key() -> Key:
    stop_tracing("it draws random numbers on the host")
    return next(_repeated.get() or _keys)


def host_generator() -> "numpy.random.Generator":
    """A NumPy generator that follows the seed, for draws that are made on the host."""
    return generator_for(host_key())
