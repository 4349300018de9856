"""Finds the blocks and parameters of a tree: in attributes, and in the lists, tuples and dicts that attributes hold."""

import functools
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy

from glueball.blocks.parameter import Parameter
from glueball.graph.runtime.cache import GraphCache
from glueball.nd.core.tape import is_variable
from glueball.pyx.array import ndarray

_PLAIN = {type(None), bool, int, float, str, bytes, FunctionType, ModuleType}
_BOOKKEEPING = ("__glueball_children__", "__glueball_parameters__", "__glueball_hooks__")
_NAMING = (dict, list, tuple, deque)  # whose items have keys or positions, for their paths
_DEEPEST_OBJECT = 3  # a helper's helper's attributes are still searched
_LONGEST_SEARCHED = 10_000  # a longer container is data, and only the classes of its own items are looked at


class BlockLike(Protocol):
    """`Block`, as the modules that it builds on see it."""

    __glueball_parameters__: dict[str, Parameter]
    __glueball_owns_containers__: bool
    __glueball_set_in_forward__: frozenset[str]

    @property
    def __glueball_children__(self) -> Mapping[str, Any]: ...
    @property
    def __glueball_graphs__(self) -> GraphCache | None: ...
    def __glueball_path_of_child__(self, name: str) -> str: ...
    def __glueball_by_path__(self) -> dict[str, Parameter]: ...
    def __glueball_call_for_export__(self, /, *args: Any, **kwargs: Any) -> Any: ...


Member = TypeVar("Member", bound=BlockLike)


class _Held(NamedTuple):
    name: str
    member: Any  # a block, a parameter or an array with a gradient
    hidden_by: Any  # the outermost holder whose items have no names that a file could use, if any


def is_block(value: Any) -> bool:
    return hasattr(type(value), "__glueball_path_of_child__")


def _is_member(value: Any) -> bool:
    if isinstance(value, ndarray):
        return is_variable(value)
    return isinstance(value, Parameter) or is_block(value)


def _search(value: Any, name: str, hidden_by: Any, objects: int, seen: set[int]) -> Iterator[_Held]:
    if _is_member(value):
        yield _Held(name, value, hidden_by)
        return
    if id(value) in seen or isinstance(value, type):
        return
    items: Any
    if isinstance(value, (*_NAMING, set, frozenset)):
        items = value
    elif isinstance(value, numpy.ndarray):
        items = value.ravel() if value.dtype == object else ()
    elif objects < _DEEPEST_OBJECT and not type(value).__module__.startswith("glueball."):
        items = _attributes(value)
        objects += 1
    else:
        return
    kinds = set(map(type, items.values() if isinstance(items, dict) else items)) - _PLAIN
    if len(items) > _LONGEST_SEARCHED:
        kinds = {kind for kind in kinds if issubclass(kind, Parameter) or hasattr(kind, "__glueball_path_of_child__")}
    if kinds:
        seen.add(id(value))
        for key, item in list(items.items() if isinstance(items, dict) else enumerate(items)):
            if type(item) in kinds:
                is_named = isinstance(value, _NAMING) and isinstance(key, str | int)
                holder = value if hidden_by is None and not is_named else hidden_by
                yield from _search(item, f"{name}.{key}", holder, objects, seen)


def _attributes(owner: Any) -> dict[Any, Any]:
    """Also what Python's own wrappers hold, which is no part of their state."""
    if isinstance(owner, MethodType):  # any other object's method is a callback, and no more a part than a function
        return {"__self__": owner.__self__} if _is_member(owner.__self__) else {}
    if isinstance(owner, functools.partial):
        return {"func": owner.func, "args": owner.args, "keywords": owner.keywords}
    if isinstance(owner, MappingProxyType):
        return dict(owner)
    if isinstance(owner, ValuesView) and type(owner).__module__ == "builtins":
        return dict(enumerate(owner))
    try:
        state: Any = object.__getstate__(owner)
    except TypeError:  # a compiled class that keeps its state to itself
        return {}
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}


def _held_by(block: BlockLike) -> Iterator[_Held]:
    """What it holds but for its registered children and parameters."""
    for name, value in list(vars(block).items()):
        is_registered = name in block.__glueball_children__ or name in block.__glueball_parameters__
        if type(value) not in _PLAIN and not is_registered and name not in _BOOKKEEPING:
            yield from _search(value, name, None, 0, set())


def _registered(root: BlockLike) -> set[int]:
    """The ids of the blocks and parameters that attributes and `register_child` alone lead to."""
    found, pending = {id(root)}, [root]
    while pending:
        block = pending.pop()
        found.update(map(id, block.__glueball_parameters__.values()))
        pending += (child for child in block.__glueball_children__.values() if id(child) not in found)
        found.update(map(id, block.__glueball_children__.values()))
    return found


class Tree(Generic[Member]):
    """A member that is both registered and in a container keeps its registered path alone."""

    def __init__(self, root: Member) -> None:
        self.root, self._known = root, _registered(root)
        self._held: dict[int, list[_Held]] = {}

    def _unregistered(self, block: Member) -> list[_Held]:
        if id(block) not in self._held:
            held = list(_held_by(block))
            # An object that refers back to the block, such as the experiment that runs it, is its owner and no part.
            owners = {id(x.hidden_by) for x in held if x.hidden_by is not None and _leads_to(x.member, block)}
            self._held[id(block)] = [
                x
                for x in held
                if id(x.member) not in self._known and id(x.hidden_by) not in owners and not _leads_to(x.member, block)
            ]
        return self._held[id(block)]

    def _in_containers(self, block: Member) -> dict[str, Any]:
        held = self._unregistered(block) if block.__glueball_owns_containers__ else ()
        return {x.name: x.member for x in held if x.hidden_by is None}

    def children(self, block: Member) -> Mapping[str, Member]:
        held = {name: x for name, x in self._in_containers(block).items() if is_block(x)}
        return {**block.__glueball_children__, **held}

    def parameters_in_containers(self, block: Member) -> dict[str, Parameter]:
        return {name: x for name, x in self._in_containers(block).items() if isinstance(x, Parameter)}

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Member]]:
        """Each block with its path, which ends in a dot. A link back to an ancestor is not followed."""
        pending: list[tuple[str, Member, frozenset[int]]] = [(prefix, self.root, frozenset())]
        while pending:
            path, block, ancestors = pending.pop()
            yield path, block
            ancestors |= {id(block)}
            for name, child in reversed(list(self.children(block).items())):
                if id(child) not in ancestors:
                    pending.append((path + block.__glueball_path_of_child__(name), child, ancestors))

    def parameters(self) -> dict[str, Parameter]:
        """By path. It raises if the tree holds anything that would be neither trained nor saved."""
        blocks, found = list(self.walk()), dict[str, Parameter]()
        for path, block in blocks:
            for name, parameter in (block.__glueball_parameters__ | self.parameters_in_containers(block)).items():
                if found.setdefault(path + name, parameter) is not parameter:
                    raise ValueError(f"{type(self.root).__name__} has two parameters at '{path}{name}'; rename one")
        arrays = (array for parameter in found.values() for array in parameter.__glueball_copies__)
        members = set(map(id, (*found.values(), *arrays, *(block for _, block in blocks))))
        for path, block in blocks:
            self._refuse_strays(path, block, members)
        return found

    def _refuse_strays(self, path: str, block: Member, members: Set[int]) -> None:
        for name, member, hidden_by in self._unregistered(block):
            if id(member) in members or name.partition(".")[0] in block.__glueball_set_in_forward__:
                continue
            fault = f"{type(self.root).__name__}: '{path}{name}' would be neither trained nor saved"
            if not block.__glueball_owns_containers__:
                warnings.warn(f"{fault}; use a Sequential, an attribute or register_child", stacklevel=5)
            elif isinstance(member, ndarray):
                raise TypeError(f"{fault}: it is an array with attach_grad(); make it a gluon.Parameter")
            else:
                raise TypeError(
                    f"{fault}: it lies in a {type(hidden_by).__name__}; keep it in an attribute, a list, a tuple or a "
                    "dict with strings for keys, or pass it to register_child"
                )


def _leads_to(member: Any, block: BlockLike) -> bool:
    return is_block(member) and id(block) in _registered(member)
