"""The NumPy and Python random generators that a program keeps for itself, in its data sets, transforms and samplers."""

import copy
import functools
import gc
import random
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from glueball.graph.guards.purity import is_ours

_KINDS = numpy.random.BitGenerator, numpy.random.RandomState, random.Random
_MOST_ITEMS = 64  # a longer list or dict is taken to be data
_DEEPEST = 16


def all_alive(root: object) -> list[Any]:
    """The collector does not list what `gc.freeze` has set aside, so those are looked for from the `root` too."""
    held = list(held_by(root).values())
    everything = gc.get_objects()  # a list that was begun earlier would come to hold itself
    everything += held + gc.get_referents(*held)  # a RandomState refers to its bit generator
    kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, _KINDS)}
    return list({id(x): x for x in everything if type(x) in kinds}.values())


class Reseeder:
    """For a worker process, whose copies of all generators would repeat the draws of every other worker and pass."""

    def __init__(self, found: list[Any]) -> None:
        # A first draw tells generators apart. Those that were in step, as for an image and its mask, stay so.
        self._numpy = [(x, x.random_raw()) for x in found if isinstance(x, numpy.random.BitGenerator)]
        self._python = [(x, x.getrandbits(64)) for x in found if isinstance(x, random.Random)]
        self._legacy = [x for x in found if isinstance(x, numpy.random.RandomState)]

    def reseed(self, seed: int) -> None:
        for bits, mark in self._numpy:
            bits.state = type(bits)([seed, mark]).state
        for generator, mark in self._python:
            generator.seed(seed << 64 | mark)
        for legacy in self._legacy:  # it draws from one of the bit generators, but keeps a spare normal number
            legacy.set_state(legacy.get_state(legacy=False) | {"has_gauss": 0})


def held_by(root: object) -> dict[str, Any]:
    """The generators in an object's attributes, closures and the globals that its code names, by the way to each."""
    found: dict[str, Any] = {}
    seen: dict[int, object] = {}

    def visit(path: str, x: object, depth: int) -> None:
        x = x.bit_generator if isinstance(x, numpy.random.Generator) else x
        if id(x) in seen or depth > _DEEPEST or isinstance(x, random.SystemRandom):
            return
        seen[id(x)] = x
        if isinstance(x, _KINDS):
            found[f"{path} {type(x).__name__}"] = x
            return
        for name, part in _parts(x):
            visit(f"{path}/{name}", part, depth + 1)

    visit("", root, 0)
    seen.clear()  # `visit` refers to itself, so it would keep a loader and its workers until the next collection
    return found


def _parts(x: Any) -> Iterator[tuple[object, object]]:
    if isinstance(x, list | tuple | dict):
        if len(x) <= _MOST_ITEMS:
            yield from enumerate(x.values() if isinstance(x, dict) else x)
    elif isinstance(x, types.FunctionType):
        if not is_ours(x.__module__):
            yield "closure", [gc.get_referents(cell) for cell in x.__closure__ or ()]
            yield "defaults", x.__defaults__
            named = {name: x.__globals__.get(name) for name in x.__code__.co_names}
            yield from ((name, value) for name, value in named.items() if not callable(value))
    elif isinstance(x, types.MethodType | types.BuiltinMethodType):
        yield "self", x.__self__
    elif isinstance(x, functools.partial):
        yield "partial", (x.func, x.args, x.keywords)
    elif not isinstance(x, type | types.ModuleType):
        yield from list(getattr(x, "__dict__", {}).items())
        for name in ("__getitem__", "__iter__", "__call__", "forward"):
            yield name, getattr(type(x), name, None)


def states_of(generators: Mapping[str, Any]) -> dict[str, Any]:
    return {path: _state(generator) for path, generator in generators.items()}


def _state(generator: Any) -> Any:
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.state


def set_states(generators: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for path in generators.keys() & states.keys():
        generator = generators[path]
        if isinstance(generator, numpy.random.RandomState):
            generator.set_state(states[path])
        elif isinstance(generator, random.Random):
            generator.setstate(states[path])
        else:
            generator.state = states[path]


def check_states(generators: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    """Raises what `set_states` would, and refuses the positions out of bounds that NumPy would accept."""
    set_states(copy.deepcopy(generators), states)
    for state in states.values():
        if isinstance(state, dict) and not (
            0 <= state["state"].get("pos", 0) <= 624 and state.get("buffer_pos", 0) >= 0
        ):
            raise ValueError("the position of a NumPy generator is out of bounds")
