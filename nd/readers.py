"""What the reader of a file format gives. The table of formats is in `files/formats.py`.

This lies outside `files/`, so that a folder above can add a format without importing any reader.
"""

from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32, DType, bfloat16, is_bfloat16, is_numeric

# The dtypes of entries that cannot be read: text, objects and other files; and numbers in an unknown encoding.
NOT_NUMBERS, UNKNOWN_NUMBERS = numpy.dtype("O"), numpy.dtype("V")


class Entry(NamedTuple):
    """An array in an open file. `fill` reads it into a C-ordered array of this shape and dtype, and checks it.

    One that is `stored_as` bfloat16 fills an array of bfloat16 or of float32, whichever its `dtype` is.
    """

    shape: tuple[int, ...]
    dtype: DType
    stored_as: str
    fill: Callable[[NDArray[Any]], None]

    def require_readable(self) -> None:
        if not is_numeric(self.dtype):
            self.fill(numpy.empty(0))

    def for_dtype(self, wanted: DType) -> "Entry":
        """The entry with the `wanted` dtype if it can be read as that without `cast_dtype`, or else as it is."""
        if self.stored_as == "bfloat16" and (wanted == FLOAT32 or is_bfloat16(wanted)):
            return self._replace(dtype=wanted)
        return self

    def as_stored(self) -> "Entry":
        """The entry with bfloat16 kept, whoever wrote it."""
        return self._replace(dtype=bfloat16()) if self.stored_as == "bfloat16" else self

    def read(self) -> NDArray[Any]:
        self.require_readable()
        self.fill(values := numpy.empty(self.shape, self.dtype))
        return values


class Contents(NamedTuple):
    """What a file holds. If it `is_single`, its one entry has no name of its own, and if it `is_list` none has."""

    format: str
    entries: dict[str, Entry]
    is_single: bool = False
    is_list: bool = False

    def numbers(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.entries.items() if entry.dtype != NOT_NUMBERS}


class Format(NamedTuple):
    """`recognises` gets a file's first 64 bytes. `scan` gets a stream at its start and its size, and reads no values.

    It must refuse claims that the size cannot hold. Its errors, and those of its entries, get the file's name later.
    `write` gets a path or an open file, and the arrays by name.
    """

    name: str
    recognises: Callable[[bytes], bool]
    scan: Callable[[IO[bytes], int], Contents]
    write: Callable[..., None] | None = None


# MXNet's format, which `compat/` adds.
OTHER_FORMATS: list[Format] = []
