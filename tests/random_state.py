"""A number that `forward` reads through a chain of Python's holders, any link of which can change between calls.

A holder takes what it is to hold. It gives itself, a function that reads from it, and one that puts something else in.
"""

import collections
import contextvars
import dataclasses
import functools
import itertools
import operator
import random
import threading
import types
import weakref

import numpy


class Plain:
    def method(self):
        return self.value

    @property
    def shown(self):
        return self.value


class Slotted:
    __slots__ = ("value",)


@dataclasses.dataclass
class Config:
    value: object = None


def attribute(make, read=lambda holder: holder.value):
    def hold(value):
        (holder := make()).value = value
        return holder, read, functools.partial(setattr, holder, "value")

    return hold


def item(make, key):
    def hold(value):
        (holder := make())[key] = value
        return holder, lambda holder: holder[key], functools.partial(operator.setitem, holder, key)

    return hold


def inherited(value):
    base = type("Base", (), {"value": (value,)})  # in a tuple, or a function would become a method
    return type("Derived", (base,), {})(), lambda holder: holder.value[0], lambda new: setattr(base, "value", (new,))


def cell(value):
    def put(new):
        nonlocal value
        value = new

    return lambda: value, lambda holder: holder(), put


def default(value):
    def holder(held=value):
        return held

    return holder, lambda holder: holder(), lambda new: setattr(holder, "__defaults__", (new,))


def global_name(value):
    holder = types.FunctionType((lambda: HELD).__code__, names := {"HELD": value})  # noqa: F821
    return holder, lambda holder: holder(), functools.partial(operator.setitem, names, "HELD")


def partial(value):
    holder = functools.partial(lambda held: held, held=value)
    return holder, lambda holder: holder(), functools.partial(operator.setitem, holder.keywords, "held")


def reloaded(value):
    first, second = (lambda a, b: a), (lambda a, b: b)

    def put(new):
        first.__code__, second.__code__, first.__defaults__ = second.__code__, first.__code__, (new, new)

    first.__defaults__ = value, None
    return first, lambda holder: holder(), put


def context_variable(value):
    holder = contextvars.ContextVar("held", default=value)
    return holder, lambda holder: holder.get(), holder.set


def weak(value):
    kept, _, put = attribute(Plain)(value)
    return weakref.ref(kept), lambda holder: holder().value, put


def by_a_host_array(value):
    index, values = numpy.zeros(1, int), [value]

    def put(new):
        values.append(new)
        index[0] += 1

    return (index, values), lambda holder: holder[1][holder[0][0]], put


def varying(make, draw):
    """It holds the value beside a source of numbers, which `make_state` adds to the result."""

    def hold(value):
        holder = [value, make()]
        return holder, lambda holder: (holder[0], draw(holder[1])), functools.partial(operator.setitem, holder, 0)

    hold.varies = True
    return hold


def count_up(holder):
    holder.value += 1
    return holder.value


GUARDED = {
    "attribute": attribute(Plain),
    "method": attribute(Plain, lambda holder: holder.method()),
    "property": attribute(Plain, lambda holder: holder.shown),
    "slot": attribute(Slotted),
    "dataclass": attribute(Config),
    "namespace": attribute(types.SimpleNamespace),
    "class": attribute(lambda: type("Settings", (), {})),
    "module": attribute(lambda: types.ModuleType("settings")),
    "base class": inherited,
    "list": item(lambda: [0], 0),
    "dict": item(dict, "k"),
    "OrderedDict": item(collections.OrderedDict, "k"),
    "deque": item(lambda: collections.deque([0]), 0),
    "cell": cell,
    "default": default,
    "global": global_name,
    "partial": partial,
    "reloaded code": reloaded,
    "host array": by_a_host_array,
}
UNGUARDED = {
    "getattr": attribute(Plain, lambda holder: getattr(holder, "value"[:])),
    "vars": attribute(Plain, lambda holder: vars(holder)["value"]),
    "thread-local": attribute(threading.local),
    "ChainMap": item(collections.ChainMap, "k"),
    "big table": item(lambda: [0] * 2000, 7),
    "context variable": context_variable,
    "weak reference": weak,
    "iterator": varying(itertools.count, next),
    "random": varying(lambda: random.Random(0), lambda rng: rng.randrange(4)),
    "NumPy generator": varying(lambda: numpy.random.default_rng(0), lambda rng: int(rng.integers(4))),
    "counter": varying(lambda: Config(0), count_up),
    "log": varying(list, lambda log: log.append(0) or len(log)),
}


def _through(outer, inner, varies):
    if not varies:
        return lambda holder: inner(outer(holder))

    def read(holder):
        held, number = outer(holder)
        return inner(held) + number

    return read


def _chain(names, number):
    """The outermost holder, the function that reads the number, and each holder's way to put in something else."""
    if not names:
        return number, lambda number: number, []
    inner, read_inner, puts = _chain(names[1:], number)
    hold = (GUARDED | UNGUARDED)[names[0]]
    holder, read, put = hold(inner)
    return holder, _through(read, read_inner, hasattr(hold, "varies")), [put, *puts]


def make_state(names):
    """What the block holds, how it reads the number, and `change(depth, number)`, which gives what to hold then."""
    held, read, puts = _chain(names, 1)

    def change(depth, number):
        nonlocal held
        depth = min(depth, len(names))
        new, _, inner_puts = _chain(names[depth:], number)
        if depth:
            puts[depth - 1](new)
        else:
            held = new
        puts[depth:] = inner_puts
        return held

    return held, read, change
