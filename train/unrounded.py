"""The float32 values behind unscaled float16 gradients, which would lose their small elements again."""

from weakref import WeakValueDictionary

from glueball.nd.core.writes import store
from glueball.pyx.array import ndarray


class Unrounded:
    """`values` stand for `gradient` until something else writes to that, or this object is dropped."""

    def __init__(self, gradient: ndarray, values: ndarray, writer: str) -> None:
        self.gradient, self.values = gradient, values
        self.round(writer)
        _by_storage[id(gradient._storage)] = self

    def round(self, writer: str) -> None:
        """Call after `values` have changed."""
        store(self.gradient, self.values, writer)
        self.version: int = self.gradient._storage.version


_by_storage: WeakValueDictionary[int, Unrounded] = WeakValueDictionary()


def behind(gradient: ndarray) -> Unrounded | None:
    found = _by_storage.get(id(gradient._storage))
    is_current = found and found.version == gradient._storage.version and found.gradient._same_elements(gradient)
    return found if is_current else None


def best_values(gradient: ndarray) -> ndarray:
    return gradient if (found := behind(gradient)) is None else found.values
