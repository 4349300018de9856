"""Entries made of others, for files that divide their arrays differently than the layers do."""

import math
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.shapes import Shape
from glueball.nd.files import Entry


class Joined(Entry):
    """Its `parts` are the shapes of what it was made of."""

    parts: list[Shape]


def joined(key: str, parts: list[Entry]) -> Entry:
    """One vector of all their values."""
    if len({part.dtype for part in parts}) > 1:
        raise ValueError(f"the parts of '{key}' differ in their dtypes")

    def fill(out: NDArray[Any]) -> None:
        start = 0
        for part in parts:
            end = start + math.prod(part.shape)
            part.fill(out[start:end].reshape(part.shape))
            start = end

    stored_as = parts[0].stored_as if len({part.stored_as for part in parts}) == 1 else parts[0].dtype.name
    whole = Joined((sum(math.prod(part.shape) for part in parts),), parts[0].dtype, stored_as, fill)
    whole.parts = [part.shape for part in parts]
    return whole


def part_of(key: str, entry: Entry, part: int, parts: int) -> Entry:
    """One of several equal parts along the first axis."""
    if not entry.shape or entry.shape[0] % parts:
        raise ValueError(f"'{key}' has shape {entry.shape}, which does not divide into {parts} parts")

    def fill(out: NDArray[Any]) -> None:
        out[...] = numpy.split(entry._replace(dtype=out.dtype).read(), parts)[part]

    return entry._replace(shape=(entry.shape[0] // parts, *entry.shape[1:]), fill=fill)
