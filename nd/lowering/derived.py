"""Weights in the forms that kernels like, kept beside the weights until those are written."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from glueball.pyx.array import ndarray
from glueball.pyx.program import Program


class Derivation(NamedTuple):
    """`program` makes a form of the input at this position. Plans that have the same `key` share the result."""

    position: int
    key: Hashable
    program: Program

    def result(self, inputs: Sequence[ndarray]) -> ndarray:
        source = inputs[self.position]
        storage, key = source._storage, (self.key, source._offset)
        if storage.exposed:  # another library may have written to it
            storage.derived = None
            return self.program((source,), (source.device,))[0]
        known = storage.derived
        if known is None:
            known = storage.derived = {}
        result: ndarray | None = known.get(key)
        if result is None:
            result = known[key] = self.program((source,), (source.device,))[0]
        return result
