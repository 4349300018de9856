"""Reads whichever format a file turns out to have, and writes the one that is asked for."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.backends.dtypes import DType
from glueball.nd.files import npy, npz, safetensors, shards
from glueball.nd.files.snapshots import Arrays
from glueball.nd.files.streams import File, for_reading, name_of, naming_errors, what_it_is
from glueball.nd.readers import OTHER_FORMATS, Contents, Entry, Format

# A file has the first format that recognises it. safetensors leads, since its first bytes may look like anything.
FORMATS = [
    Format("safetensors", safetensors.recognises, safetensors.scan, safetensors.write_safetensors),
    Format("npy", lambda opening: opening.startswith(npy.MAGIC), npy.scan),
    Format("npz", lambda opening: opening.startswith(npz.MAGICS), npz.scan, npz.write_npz),
]


@contextlib.contextmanager
def opened(file: File, allow_single: bool = False) -> Iterator[Contents]:
    """The names, shapes and dtypes in a file. Each entry's values can be read while the `with` block lasts."""
    with contextlib.ExitStack() as stack:

        def open_shard(path: Path) -> Contents:
            return stack.enter_context(_opened_as(FORMATS, path))

        index = Format("an index of shards", shards.recognises, functools.partial(shards.scan, open_shard=open_shard))
        yield stack.enter_context(_opened_as([*OTHER_FORMATS, *FORMATS, index], file, allow_single))


@contextlib.contextmanager
def _opened_as(formats: Sequence[Format], file: File, allow_single: bool = False) -> Iterator[Contents]:
    def fill(entry: Entry, out: NDArray[Any]) -> None:
        with naming_errors(file):
            entry.fill(out)

    with for_reading(file) as (stream, opening, size):
        known = next((format for format in formats if format.recognises(opening)), None)
        if known is None:
            names = ", ".join(format.name for format in formats)
            raise ValueError(f"cannot read {name_of(file)} as a file of arrays ({names}): {what_it_is(opening)}")
        with naming_errors(file):
            contents = known.scan(stream, size)
            if contents.is_single and not allow_single:
                raise ValueError("it is one unnamed array; save named arrays with savez")
        entries = {name: x._replace(fill=functools.partial(fill, x)) for name, x in contents.entries.items()}
        yield contents._replace(entries=entries)


def read(file: File) -> dict[str, NDArray[Any]]:
    """All the named arrays of numbers in a file, C-ordered and in this machine's byte order."""
    with opened(file) as contents:
        return {name: entry.read() for name, entry in contents.numbers().items()}


class Listing(NamedTuple):
    """`stored_as` differs from the `dtype` that loading gives for 8-bit floats, and for other libraries' bfloat16."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    stored_as: str


def describe(file: File) -> tuple[str, list[Listing]]:
    """A file's format and arrays, from its headers alone. The array of an npy file is called 'arr_0'."""
    with opened(file, allow_single=True) as contents:
        return contents.format, [Listing(name, *entry[:3]) for name, entry in contents.entries.items()]


def write(file: File, arrays: Arrays, format: str | None = None) -> None:
    """By default in the format whose name the file's name ends in, and otherwise as npz."""
    writers = {each.name: each.write for each in FORMATS if each.write is not None}
    if format is None:
        format = next((name for name in writers if name_of(file).lower().endswith(f".{name}")), "npz")
    if format not in writers:
        choices = " or ".join(map(repr, sorted(writers)))
        raise ValueError(f"cannot write {name_of(file)}: format must be {choices}, not {format!r}")
    writers[format](file, arrays)
