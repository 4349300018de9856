"""File formats that the folders above add. The table lies outside `files/`, so filling it loads no reader."""

from collections.abc import Callable
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from glueball.nd.files import Contents


class Format(NamedTuple):
    """`recognises` gets a file's first 64 bytes. `scan` gets a stream at its start and its size, and reads no values.

    It must refuse claims that the size cannot hold. Its errors, and those of its entries, get the file's name later.
    """

    name: str
    recognises: Callable[[bytes], bool]
    scan: Callable[[IO[bytes], int], "Contents"]


OTHER_FORMATS: list[Format] = []
