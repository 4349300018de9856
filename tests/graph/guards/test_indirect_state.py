"""State that `forward` reaches without naming it, or through the standard library, is guarded or read anew."""

import abc
import array
import collections
import concurrent.futures
import contextvars
import dataclasses
import enum
import functools
import math
import operator
import queue
import threading
import types
import warnings
import weakref

import numpy
import pytest

from glueball import init, np
from glueball.gluon import nn, rnn
from helpers import Counted, recorded, variable


@dataclasses.dataclass(eq=False)  # whose code would name the attribute
class Config:
    k: int = 2


class Positional:
    __match_args__ = tuple("k")
    k = 2


def by_position():
    holder = Positional()

    def read():
        match holder:
            case Positional(value):
                return value

    return read, lambda: setattr(holder, "k", 5)


def of_config(read):
    config = Config()
    return lambda: read(config), lambda: setattr(config, "k", 5)


def of_dict(wrap, read):
    table = {"k": 2}
    wrapped = wrap(table)
    return lambda: read(wrapped), lambda: table.update(k=5)


def of_item(items, key):
    return lambda: items[key], lambda: operator.setitem(items, key, 5)


def behind_a_weak_reference():
    config = Config()
    reference = weakref.ref(config)
    return lambda: reference().k, lambda: setattr(config, "k", 5)


def in_a_context_variable():
    holder = contextvars.ContextVar("k", default=2)
    return lambda: holder.get(), lambda: holder.set(5)


def behind(wrap):
    """`wrap` hides a function of one argument."""
    table = [2]
    read = wrap(lambda *_: table[0])
    return lambda: read(1), lambda: table.insert(0, 5)


def dispatching(function):
    dispatcher = functools.singledispatch(abs)
    dispatcher.register(int, function)
    return dispatcher


def as_method(wrap):
    def hide(function):
        holder = type("Holder", (), {"read": wrap(function)})()
        return lambda x: holder.read(x)

    return hide


def as_method_of(base, make):
    def hide(function):
        holder = make(type("Holder", (base,), {"read": function}))
        return lambda x: holder.read()

    return hide


def in_an_enum():
    class Size(enum.Enum):
        SMALL = 1

    member = Size.SMALL
    member.k = 2
    return lambda: member.k, lambda: setattr(member, "k", 5)


def as_constructor(name):
    """In a base class, whose subclass has a constructor of its own."""

    def hide(function):
        def method(self, *args):
            object.__setattr__(self, "value", function())

        base = type("Base", (), {name: method})

        @dataclasses.dataclass(init=name != "__init__")
        class Made(base):
            other: int = 0

        if name == "__init__":
            Made.__init__ = lambda self: super(Made, self).__init__()
        return lambda x: Made().value

    return hide


def as_new(function):
    kind = type("Made", (), {"__new__": function})
    return lambda x: kind()


def in_a_metaclass():
    meta = type("Meta", (type,), {"k": 2})
    kind = meta("Settings", (), {})
    return lambda: kind.k, lambda: setattr(meta, "k", 5)


def in_a_holder(wrap):
    config = Config()
    holder = wrap(config)
    return lambda: holder[0].k, lambda: setattr(config, "k", 5)


def in_a_mask(mask):
    values = numpy.ma.array([5, -3], mask=mask)
    return lambda: int(values.sum()), lambda: operator.setitem(values, 1, numpy.ma.masked)


def in_an_event():
    event = threading.Event()
    return lambda: 5 if event.is_set() else 2, event.set


def in_the_value_of_an_enum():
    table = [2]
    kind = enum.Enum("Kind", {"ONLY": table})
    return lambda: next(iter(kind)).value[0], lambda: table.insert(0, 5)


def as_attribute(holder, name="k"):
    holder.k = holder.value = 2
    return lambda: holder.k if name == "k" else holder.value, lambda: setattr(holder, name, 5)


def asked_for(holder):
    return lambda: getattr(holder, "k", 2), lambda: setattr(holder, "k", 5)


def behind_a_view():
    whole = numpy.full(3, 2)
    view = whole[:1]
    return lambda: int(view.base[2]), lambda: operator.setitem(whole, 2, 5)


def as_property_of_a_module(function):
    module = type("Module", (types.ModuleType,), {"k": property(function)})("settings")
    return lambda x: module.k


def as_special(name, read, base=object):
    def hide(function):
        holder = type("Holder", (base,), {name: function})(**{"k": 0} if base is dict else {})
        return lambda x: read(holder)

    return hide


def by_key(mapping):
    match mapping:
        case {"k": value}:
            return value


def as_text(name, read):
    return lambda function: as_special(name, read)(lambda *_: str(function()))


def made_by_a_descriptor(function):
    class Making:
        def __get__(self, instance, kind):
            return kind().k

    holder = type("Holder", (), {"made": Making(), "__init__": lambda self: setattr(self, "k", function())})()
    return lambda x: holder.made


def by_registering():
    base, kind = abc.ABCMeta("Base", (), {}), type("Kind", (), {})
    instance = kind()
    return lambda: 5 if isinstance(instance, base) else 2, lambda: base.register(kind)


def through_the_array_interface():
    values = numpy.array([2])
    holder = types.SimpleNamespace(__array_interface__=values.__array_interface__)
    return lambda: numpy.asarray(holder), lambda: values.fill(5)


def by_a_new_class():
    old, new = (type("Slotted", (), {"__slots__": ("other",), "k": k}) for k in (2, 5))
    holder = old()
    return lambda: holder.k, lambda: setattr(holder, "__class__", new)


CASES = {
    "ABC.register": by_registering,
    "__array_interface__": through_the_array_interface,
    "class of an object with slots": by_a_new_class,
    "value of an enum's member": in_the_value_of_an_enum,
    "attribute of a partial": lambda: as_attribute(functools.partial(abs)),
    "initializer": lambda: as_attribute(init.Constant(2), "value"),
    "new attribute": lambda: asked_for(Counted(abs)),
    "new attribute of a module": lambda: asked_for(types.ModuleType("settings")),
    "new attribute of a function": lambda: asked_for(lambda: None),
    "base of a view": behind_a_view,
    "property of a module": lambda: behind(as_property_of_a_module),
    "match by key": lambda: behind(as_special("get", by_key, dict)),
    "constructor called by name": lambda: behind(as_special("__post_init__", lambda x: x.__post_init__())),
    "str.format": lambda: behind(as_text("__format__", lambda x: int("{}".format(x)))),  # noqa: UP032
    "operator.mod": lambda: behind(as_text("__str__", lambda x: int(operator.mod("%s", x)))),
    "descriptor": lambda: behind(made_by_a_descriptor),
    "format string": lambda: of_config(lambda config: int("{.k}".format(config))),  # noqa: UP032
    "methodcaller": lambda: of_config(operator.methodcaller("__getattribute__", "k")),
    "inherited __init__": lambda: behind(as_constructor("__init__")),
    "__post_init__": lambda: behind(as_constructor("__post_init__")),
    "__setattr__": lambda: behind(as_constructor("__setattr__")),
    "__new__": lambda: behind(as_new),
    "metaclass": in_a_metaclass,
    "array of objects": lambda: in_a_holder(lambda config: numpy.array([config])),
    "weak dict": lambda: in_a_holder(lambda config: weakref.WeakValueDictionary({0: config})),
    "mask": lambda: in_a_mask([False, False]),
    "new mask": lambda: in_a_mask(numpy.ma.nomask),
    "event": in_an_event,
    "match by position": by_position,
    "asdict": lambda: of_config(lambda config: sum(dataclasses.asdict(config).values())),
    "astuple": lambda: of_config(lambda config: dataclasses.astuple(config)[0]),
    "attrgetter": lambda: of_config(operator.attrgetter("k")),
    "mapping proxy": lambda: of_dict(types.MappingProxyType, operator.itemgetter("k")),
    "values of a dict": lambda: of_dict(dict.values, sum),
    "ChainMap": lambda: of_dict(collections.ChainMap, operator.itemgetter("k")),
    "method wrapper": lambda: of_dict(lambda table: types.MappingProxyType(table).__getitem__, lambda get: get("k")),
    "UserDict": lambda: of_item(collections.UserDict(k=2), "k"),
    "UserList": lambda: of_item(collections.UserList([2]), 0),
    "array.array": lambda: of_item(array.array("i", [2]), 0),
    "weak reference": behind_a_weak_reference,
    "context variable": in_a_context_variable,
    "singledispatch": lambda: behind(dispatching),
    "singledispatchmethod": lambda: behind(as_method(functools.singledispatchmethod)),
    "partialmethod": lambda: behind(as_method(functools.partialmethod)),
    "method of a number": lambda: behind(as_method_of(int, lambda kind: kind(1))),
    "attribute of an enum's member": in_an_enum,
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_seen(name):
    read, change = CASES[name]()
    block = Counted(lambda x: x * read())
    assert [block(np.ones(1)).item() for _ in range(2)] == [2, 2]
    change()
    assert [block(np.ones(1)).item() for _ in range(2)] == [5, 5]
    assert (block.runs, "imperative" in block.explain()) in [(2, False), (4, False)]


def test_each_thread_has_its_own_local():
    holder = threading.local()
    block = Counted(lambda x: x * holder.k)

    def call(k):
        holder.k = k
        return block(np.ones(1)).item()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert [call(2), call(2), pool.submit(call, 5).result(), call(2)] == [2, 2, 5, 2]


def test_a_class_that_is_an_argument():
    class Settings:
        k = 2

    block = Counted(lambda x, settings: x * settings.k)
    assert block(np.ones(1), Settings).item() == 2
    Settings.k = 5
    assert block(np.ones(1), Settings).item() == 5


def test_a_method_of_a_named_tuple_that_is_an_argument():
    k = 2

    class Pair(collections.namedtuple("Pair", "a b")):
        def mixed(self):
            return self.a + self.b * k

    block, pair = Counted(lambda pair: pair.mixed()), Pair(np.zeros(1), np.ones(1))
    assert block(pair).item() == 2
    k = 5
    assert block(pair).item() == 5


def test_work_that_is_handed_to_another_thread():
    def own_pool(x):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(np.square, x + 1).result() * x

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for function in (own_pool, lambda x: pool.submit(np.square, x + 1).result() * x):
            net = nn.HybridSequential()
            net.add(Counted(np.negative), Counted(function))
            net.hybridize()
            assert [recorded(net, variable([value])).item() for value in (2, 3)] == [-2, -12]


def test_what_is_put_in_a_queue_is_put_on_every_call():
    sent = queue.Queue()
    block = Counted(lambda x: sent.put(x * 2) or x)
    for value in range(5):
        block(np.array(value))
    assert [sent.get_nowait().item() for _ in range(5)] == [0, 2, 4, 6, 8]


def test_super_does_not_make_all_that_the_constructor_sets_count():
    class Logged(Counted):
        def __init__(self):
            super().__init__(np.negative)
            self.losses = []

        def forward(self, x):
            return super().forward(x)

    block = Logged()
    for _ in range(3):
        block.losses.append(block(np.ones(1)).item())
    assert block.runs == 1


class Tagged(str):
    def __new__(cls, k):
        made = super().__new__(cls, "name")
        made.k = k
        return made


class Percent(float):
    def __new__(cls, hundredths):
        return super().__new__(cls, hundredths / 100)


@pytest.mark.parametrize(
    ("read", "first", "second"),
    [
        (lambda given: given.stop, range(0, 3, 2), range(0, 4, 2)),
        (lambda given: math.copysign(1, given), math.nan, -math.nan),
        (lambda given: given * 100, Percent(25), Percent(50)),
        (lambda given: int(given > 1), numpy.longdouble(1), numpy.nextafter(numpy.longdouble(1), 2)),
    ],
)
def test_python_arguments_that_are_nearly_equal(read, first, second):
    block = Counted(lambda given: np.ones(1) * read(given))
    assert [block(given).item() for given in (first, second) * 2] == [read(first), read(second)] * 2
    assert block.runs == 2


def test_equal_arguments_with_different_attributes():
    block = Counted(lambda given: np.ones(1) * given.k)
    assert [block(Tagged(k)).item() for k in (2, 5)] == [2, 5]


def test_a_list_argument_that_forward_also_reaches_another_way():
    x, log = np.ones(1), []
    twice = Counted(lambda first, second: first.append(0) or second[0] * len(second))
    held = Counted(lambda given: given.append(0) or x * len(log))
    assert twice(*[[x]] * 2).item() == 2
    assert [held(log).item(), held(log).item()] == [1, 2]


@pytest.mark.parametrize("holder", [types.ModuleType("state"), lambda: None])
def test_an_attribute_that_forward_adds(holder):
    def forward(x):
        holder.last = x * 2
        return x + 1

    block = Counted(forward)
    for value in range(8):
        block(np.array(value))
        assert vars(holder).pop("last").item() == 2 * value


def test_what_happens_as_an_iterator_ends():
    class Empty:
        epochs = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.epochs += 1
            raise StopIteration

    empty = Empty()
    block = Counted(lambda x: x + sum(empty))
    for _ in range(5):
        block(np.ones(1))
    assert empty.epochs == 5


def test_errors_that_are_swallowed_without_except():
    class Quiet:
        def __enter__(self):
            pass

        def __exit__(self, *error):
            return True

    timer = types.SimpleNamespace(record=Quiet)

    def in_a_scope(m):
        with timer.record():
            m = np.linalg.cholesky(m)
        return m

    names = {"np": np}
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        exec("def in_a_finally(m):\n try: m = np.linalg.cholesky(m)\n finally: return m", names)

    for block in map(Counted, (in_a_scope, names["in_a_finally"])):
        assert [block(np.array([[value]])).item() for value in (4, -3, 9)] == [2, -3, 3]


class Mode(enum.Enum):
    SUM, MEAN = 1, 2


@dataclasses.dataclass(frozen=True)
class Sizes:
    width: int = 4


class Ordinary(Counted):
    def __init__(self, body):
        super().__init__(body)
        self.sizes, self.mode, self.lstm = Sizes(), Mode.SUM, rnn.LSTM(4, input_size=4)
        self.born = threading.get_ident()  # a constructor may do anything
        self.initialize()

    def forward(self, x):
        return super(Ordinary, self).forward(self, x)  # noqa: UP008


@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: x * isinstance(self, Ordinary) * isinstance(x, (np.ndarray, list)),
        lambda self, x: x * hasattr(self, "bias") * getattr(self.sizes, "depth", 2),
        lambda self, x: x * {"w4": 1}[f"w{self.sizes.width}"] * (self.sizes.width % 3),
        lambda self, x: x * (self.mode is Mode.SUM) * self.mode.value,
        lambda self, x: self.lstm(x),
    ],
)
def test_ordinary_code_is_proved(body):
    block = Ordinary(body)
    for _ in range(3):
        block(np.ones((2, 1, 4)))
    assert block.runs == 1, block.explain()
