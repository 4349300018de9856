"""Separates a pytree of arguments or results into their arrays and a hashable description of the rest."""

import enum
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import is_bfloat16_scalar
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray

_PLAIN = (
    type(None),
    type(...),
    int,
    str,
    bytes,
    type,
    Device,
    enum.Enum,
    numpy.dtype,
    numpy.integer,
    numpy.bool_,
)
_PLAIN_OR_NUMBER = (*_PLAIN, range, float, complex, numpy.number)
# Their instances never change, and lead to nothing that does.
CONSTANT_TYPES = frozenset([type(None), type(...), bool, int, float, complex, str, bytes, range, Device])
_COMMONEST = frozenset([type(None), bool, int, str])


class OpaqueValueError(TypeError):
    """A value that could change without a cache key showing it."""


def flatten(tree: Any) -> tuple[list[ndarray], Hashable]:
    return pytree.flatten(tree, describe_leaf)


def arrays_in(tree: Any) -> list[ndarray]:
    return pytree.flatten(tree, type)[0]


def holds_only_arrays(tree: Any) -> bool:
    leaves: list[object] = []
    pytree.flatten(tree, leaves.append)
    return all(leaf is None for leaf in leaves)


def is_plain(value: Any) -> bool:
    if not (issubclass(type(value), _PLAIN_OR_NUMBER) or is_bfloat16_scalar(value)):
        return False
    # Equal instances of a subclass may differ in their attributes.
    return isinstance(value, type | enum.Enum) or not getattr(value, "__dict__", None)


def describe_leaf(tree: Any) -> object:
    kind = type(tree)
    # The type tells 1 from True and 1.0; the text tells 0.0 from -0.0, and makes NaN equal to itself.
    if kind in _COMMONEST:
        return None, kind, tree
    if kind is float and tree == tree:
        return float, kind, tree.hex()
    if kind is sizes.Size:
        number = sizes.settled(tree)
        return (None, tree.__class__, tree) if number is tree else describe_leaf(number)
    if not is_plain(tree):
        raise OpaqueValueError(f"{kind.__module__}.{kind.__qualname__}")
    if not (isinstance(tree, float | numpy.floating) or is_bfloat16_scalar(tree)):
        return None, kind if isinstance(tree, _PLAIN) else (kind, repr(tree)), tree
    if math.isnan(tree):
        return float, kind, "-nan" if math.copysign(1, tree) < 0 else "nan"
    return None, (kind, float(tree).hex()), tree


def describe_by_class(tree: Any) -> object:
    return None, describe_by_class, type(tree)


def classes_in(description: Any) -> Iterator[Any]:
    """The classes of the containers in a description, and its leaves, which may have attributes as an enum's do."""
    if type(description) is not int:
        kind, *parts = description
        if kind is None or kind is float:
            yield parts[1] if kind is None else parts[0]
        else:
            yield from itertools.chain([kind], *map(classes_in, parts))


def holds_containers(description: Any) -> bool:
    """Whether there is a list or a dict among the arguments that this describes."""
    _, args, (_, *keywords) = description
    return any(kind is list or kind is dict for part in (args, *keywords) for kind in classes_in(part))


def subtrees(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The tree and all the containers and leaves in it, each with the keys that lead to it."""
    yield path, tree
    if pytree.is_container(tree):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(pytree.stored_form(tree)[1]):
            yield from subtrees(item, (*path, key))


def renumbered(description: Any, positions: Sequence[int]) -> Any:
    """The description with the array at each position moved to `positions[position]`."""
    if type(description) is int:
        return positions[description]
    kind, *parts = description
    return description if kind is None or kind is float else (kind, *(renumbered(part, positions) for part in parts))


class TracedArguments:
    """The caller's objects as a traced function gets them: with traced arrays, in copies of their containers."""

    def __init__(self, given: Any, traced: Sequence[ndarray]) -> None:
        originals = arrays_in(given)
        self._copies: dict[int, Any] = dict(zip(map(id, originals), traced, strict=True))
        self._originals: dict[int, Any] = dict(zip(map(id, traced), originals, strict=True))
        self._mutable: list[tuple[Any, Any, list[Any]]] = []
        # Of named tuples that store other arrays than they show: each field, with its copy.
        self.shown_fields: list[tuple[ndarray, ndarray]] = []
        self.copy = self._copy_of(given)

    def _copy_of(self, tree: Any) -> Any:
        if id(tree) not in self._copies and _stores_others(tree):
            make, stored = pytree.stored_form(tree)
            contents = list(map(self._copy_of, stored))
            copy = tree if _are_same(contents, stored) else make(*contents)
            self._copies[id(tree)], self._originals[id(copy)] = copy, tree
            self._originals.update(zip(map(id, copy), tree, strict=True))
            self.shown_fields += zip(tree, copy, strict=True)
        if id(tree) not in self._copies and (pytree.is_container(tree) or type(tree) is slice):
            contents = [self._copy_of(item) for item in _contents(tree)]
            copy = tree if _are_same(contents, _contents(tree)) else _like(tree, contents)
            self._copies[id(tree)], self._originals[id(copy)] = copy, tree
            if isinstance(tree, list | dict):
                self._mutable.append((tree, copy, contents))
        return self._copies.get(id(tree), tree)

    def has_given(self, container: Any) -> bool:
        return id(container) in self._originals

    def changed(self) -> list[tuple[Any, Any]]:
        """The lists and dicts whose copies have been changed, with those copies."""
        return [(original, copy) for original, copy, before in self._mutable if not _are_same(_contents(copy), before)]

    def pass_on_changes(self) -> None:
        for original, copy in self.changed():
            refill(original, [self.restored(item) for item in _contents(copy)])

    def restored(self, tree: Any) -> Any:
        """The tree with the caller's own objects back in it."""
        if id(tree) in self._originals:
            return self._originals[id(tree)]
        if not pytree.is_container(tree):
            return sizes.fixed(tree)
        before = _contents(tree)
        after = [self.restored(item) for item in before]
        if _are_same(before, after):
            return tree
        if isinstance(tree, tuple):
            return _like(tree, after)
        refill(tree, after)
        return tree


def _stores_others(tree: Any) -> bool:
    return isinstance(tree, tuple) and pytree.stored_form(tree)[1] is not tree


def showing(tree: Any) -> list[tuple[ndarray, ...]]:
    """The named tuples in it that store other arrays than they show. `unflatten` gives each of them new fields."""
    return [item for _, item in subtrees(tree) if _stores_others(item)]


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _like(tree: Any, contents: Sequence[Any]) -> Any:
    if isinstance(tree, list | dict):
        refill(made := type(tree)(), contents)
        return made
    return tuple(contents) if type(tree) is tuple else type(tree)(*contents)


def _contents(tree: Any) -> list[Any]:
    if type(tree) is slice:
        return [tree.start, tree.stop, tree.step]
    return [*tree, *tree.values()] if isinstance(tree, dict) else list(tree)


def refill(container: Any, contents: Sequence[Any]) -> None:
    """A dict's contents are its keys, followed by its values."""
    if isinstance(container, dict):
        half = len(contents) // 2
        container.clear()
        for key, value in zip(contents[:half], contents[half:], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.clear()
        container.update(contents)
    else:
        while container:
            container.pop()
        container.extend(contents)
