"""Saves see all their arrays as they were at one moment, or fail, and hold no second copy of the large ones."""

import contextlib
import itertools
import time
import zlib
from collections.abc import Iterator, Mapping, Set
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import is_numeric
from glueball.nd.files.encodings import checksum, pieces_of
from glueball.nd.files.streams import File, name_of
from glueball.pyx.array import ndarray
from glueball.pyx.memory import Storage
from glueball.pyx.writing import Watch

Values: TypeAlias = NDArray[Any] | ndarray  # one on a GPU is fetched only when its turn comes
Arrays: TypeAlias = Mapping[str, Values]

# The smallest arrays are copied first, so a forward pass may update running statistics while the rest is written.
_MOST_BYTES_COPIED = 8 << 20
_SECONDS_TO_TRY = 0.25


class ChangedError(RuntimeError):
    """An array was written to while it was being saved."""

    def __str__(self) -> str:
        file, name = self.args
        return (
            f"cannot save {file}: {name!r} changed while it was being saved; keep other threads from writing to it "
            "until the save returns, or let the thread that writes make a copy to save"
        )


def _watchable_storage(values: Values) -> Storage | None:
    """None for memory that NumPy or another library can write to unseen."""
    owner: Any = values._storage if isinstance(values, ndarray) else values
    while isinstance(owner, numpy.ndarray):
        owner = owner.base
    return owner if isinstance(owner, Storage) and not owner.exposed else None


class Frozen:
    """An array as it was when this was made. A write shows in `unwritten` or, failing that, in its checksum."""

    def __init__(self, file: File, name: str, values: Values, unwritten: Set[Storage]) -> None:
        if not is_numeric(values.dtype):
            raise TypeError(f"cannot save {name!r}: it holds {values.dtype}, not numbers")
        self.shape, self.dtype, self.nbytes = tuple(values.shape), values.dtype, values.nbytes
        self.stored_dtype = values.dtype.newbyteorder("<")
        self._file, self._name = name_of(file), name
        self._values, self._unwritten = values, unwritten
        self._storage = _watchable_storage(values)
        self._crc = checksum(pieces_of(self._host())) if self._storage is None else None

    def _host(self) -> NDArray[Any]:
        return self._values._read() if isinstance(self._values, ndarray) else numpy.asarray(self._values)

    def require_unwritten(self) -> None:
        if self._storage is not None and (self._storage not in self._unwritten or self._storage.exposed):
            raise ChangedError(self._file, self._name)

    def _require_checksum(self, crc: int) -> None:
        if crc != self._crc:
            raise ChangedError(self._file, self._name)

    def read(self) -> NDArray[Any]:
        copy = self._host().copy()
        self.require_unwritten()
        if self._crc is not None:
            self._require_checksum(checksum(pieces_of(copy)))
        return copy

    def keep_copy(self) -> None:
        self._values, self._storage, self._crc = self.read(), None, None

    def pieces(self) -> Iterator[NDArray[Any]]:
        """As `pieces_of`. A change is found before the last piece is given, so a torn file never looks whole."""
        left, crc = self.nbytes, 0
        for piece in pieces_of(self._host()):
            left -= piece.nbytes
            if self._crc is not None:
                piece = piece.copy()  # so that what is checked is what is written
                crc = zlib.crc32(piece.data, crc)
                if not left:
                    self._require_checksum(crc)
            elif self._storage is not None and not left:
                yield piece[:-1]
                piece = piece[-1:].copy()  # nothing is read after the last check
            self.require_unwritten()
            yield piece


def _frozen(file: File, arrays: Arrays, unwritten: Set[Storage]) -> dict[str, Frozen]:
    frozen = {name: Frozen(file, name, values, unwritten) for name, values in arrays.items()}
    by_size = sorted(frozen.values(), key=lambda array: array.nbytes)
    for array, total in zip(by_size, itertools.accumulate(array.nbytes for array in by_size), strict=True):
        if total <= _MOST_BYTES_COPIED:
            array.keep_copy()
        else:
            array.require_unwritten()
    return frozen


@contextlib.contextmanager
def snapshot(file: File, arrays: Arrays) -> Iterator[dict[str, Frozen]]:
    """The arrays at one moment, for saving as `file`. It waits a little for a moment when none is being written."""
    arrays, deadline = dict(arrays), time.monotonic() + _SECONDS_TO_TRY
    while True:
        is_last_try = time.monotonic() > deadline
        with Watch(filter(None, map(_watchable_storage, arrays.values()))) as unwritten:
            try:
                frozen = _frozen(file, arrays, unwritten)
            except ChangedError:
                if is_last_try:
                    raise
            else:
                yield frozen
                return
        time.sleep(0.001)
