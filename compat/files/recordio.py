"""RecordIO: a file of byte strings, and an index that says where each starts."""

import atexit
import io
import os
import struct
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from types import TracebackType
from typing import IO, Any, NamedTuple, Self

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32
from glueball.nd.core.whole_numbers import require_kept
from glueball.nd.exports import export_own
from glueball.nd.files import what_it_is
from glueball.nd.files.streams import PathName, Replacement, commit, naming_errors
from glueball.train.data.image_decoding import decoded_pixels, pillow

_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")
_LONGEST_LINE = 1 << 12


def _record_at(descriptor: int, position: int) -> tuple[bytes | None, int]:
    """With where the next starts. It moves no file pointer, so threads and forked workers can share a file."""
    parts: list[bytes] = []
    size = os.fstat(descriptor).st_size
    while position != size or parts:
        head = os.pread(descriptor, 8, position) if position < size else b""
        if not _MAGIC.startswith(head[:4]):
            found = f": {what_it_is(head)}" if position == 0 else ""
            raise ValueError(f"no record starts at byte {position}{found}")
        kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
        start, position = position + 8, position + 8 + length + -length % 4
        if position > size:
            raise EOFError(f"the record at byte {start - 8} does not end")
        if kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise ValueError(f"the parts of the record at byte {start - 8} are out of order")
        parts.append(os.pread(descriptor, length, start))
        if kind in (_WHOLE, _LAST):
            return _MAGIC.join(parts), position
    return None, position


def _framed(record: bytes) -> Iterator[bytes]:
    """The format's marker may not stand inside a record at a multiple of four bytes, so a record is split there."""
    if len(record) >> _LENGTH_BITS:
        raise ValueError(f"a record must be shorter than {1 << _LENGTH_BITS} bytes, but has {len(record)}")
    cuts = 4 * numpy.flatnonzero(numpy.frombuffer(record, "S4", len(record) // 4) == _MAGIC)
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if len(cuts) else [_WHOLE]
    for kind, start, end in zip(kinds, [0, *(cuts + 4)], [*cuts, len(record)], strict=True):
        length = end - start
        yield _MAGIC + struct.pack("<I", kind << _LENGTH_BITS | length) + record[start:end] + bytes(-length % 4)


def _last_uncaught_error() -> int:
    """Only its identity, since the error would keep its frames, and any writer in them, alive."""
    return _error_at_exit[0] if _error_at_exit else id(getattr(sys, "last_value", None))


# Python forgets the error before it drops the program's objects.
_error_at_exit: list[int] = []
atexit.register(lambda: _error_at_exit.append(_last_uncaught_error()))


class MXRecordIO:
    """Reads the records of a file in turn if `flag` is 'r', or writes them if it is 'w'.

    What is written takes the place of an old file on `close`, unless a write or the `with` block has failed.
    """

    def __init__(self, uri: PathName, flag: str) -> None:
        self.__file: IO[bytes] | None = None
        self.__new: list[Replacement] = []
        if flag not in ("r", "w"):
            raise ValueError(f"{type(self).__name__}: flag must be 'r' or 'w', not {flag!r}")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.open()

    @property
    def is_open(self) -> bool:
        """Whether the file is open."""
        return self.__file is not None

    def open(self) -> None:
        """Start at the beginning of the file, which for writing is a new one."""
        self.close()
        self.__glueball_position__, self.__lock = 0, threading.Lock()
        if not self.writable:
            self.__file = open(self.uri, "rb")  # noqa: SIM115
            return
        self.__process, self.__last_error = os.getpid(), _last_uncaught_error()
        try:
            for path in (self.uri, *self.__glueball_companions__()):
                self.__new.append(Replacement(path))
        except BaseException:
            self.__discard()
            raise
        self.__file = self.__new[0].stream

    def __glueball_companions__(self) -> dict[str, bytes]:
        """The contents of the files that are written with the records, by path."""
        return {}

    def reset(self) -> None:
        """The same as `open`."""
        self.open()

    def close(self) -> None:
        """Finish writing, and close the file."""
        try:
            if self.__new:
                for file, content in zip(self.__new[1:], self.__glueball_companions__().values(), strict=True):
                    file.stream.write(content)
                commit(*self.__new)
        finally:
            self.__discard()

    def __discard(self) -> None:
        file, self.__file = self.__file, None
        if file is not None and not self.writable:
            file.close()
        while self.__new:
            self.__new.pop().discard()

    def __opened(self, flag: str) -> IO[bytes]:
        if self.__file is None or self.flag != flag:
            raise ValueError(f"{self.uri} is not open with the flag {flag!r}")
        return self.__file

    def __glueball_read_at__(self, position: int) -> bytes | None:
        descriptor = self.__opened("r").fileno()
        with naming_errors(self.uri):
            record, self.__glueball_position__ = _record_at(descriptor, position)
        return record

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        with self.__lock:
            return self.__glueball_read_at__(self.__glueball_position__)

    def write(self, buf: bytes) -> None:
        """Append a record."""
        framed = b"".join(_framed(bytes(memoryview(buf))))
        file = self.__opened("w")
        try:
            self.__glueball_position__ += file.write(framed)
        except BaseException:
            self.__discard()
            raise
        self.__last_error = _last_uncaught_error()

    def tell(self) -> int:
        """Where the next record starts, in bytes."""
        return self.__glueball_position__

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise TypeError(f"{self.uri} is being written, so it cannot be copied to another process")
        return vars(self) | {"_MXRecordIO__file": self.is_open, "_MXRecordIO__lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        was_open, self.__file, self.__lock, self.__new = self.__file, None, threading.Lock(), []
        if was_open:
            self.__file = open(self.uri, "rb")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.__discard()
        self.close()

    def __del__(self) -> None:
        """Programs often leave closing to this. One that has failed since its last write must not replace a file."""
        if self.__new and self.__process != os.getpid():
            return
        if self.__new and _last_uncaught_error() != self.__last_error and os.path.exists(self.uri):
            self.__discard()
        self.close()


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. `keys` lists them in the order of the index, which is written when the file is closed."""

    def __init__(self, idx_path: PathName, uri: PathName, flag: str, key_type: Callable[[Any], Hashable] = int) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        """Start afresh, and for reading read the index."""
        self.close()
        self.idx = {} if self.writable else self.__index()
        self.keys = list(self.idx)
        super().open()

    def __index(self) -> dict[Hashable, int]:
        index: dict[Hashable, int] = {}
        with open(self.idx_path, "rb") as raw, naming_errors(self.idx_path):
            encoding = "utf-16" if raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            with io.TextIOWrapper(raw, encoding) as text:
                for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                    if line.strip():
                        self.__add_line(index, number, line)
            if not index and os.path.isfile(self.uri) and os.path.getsize(self.uri):
                raise ValueError(
                    f"it is empty, but {self.uri} is not; write it again, or read in order with MXRecordIO"
                )
        return index

    def __add_line(self, index: dict[Hashable, int], number: int, line: str) -> None:
        try:
            text, offset = line.strip().rsplit(maxsplit=1)
            key, position = self.key_type(text), int(offset)
        except ValueError:
            raise ValueError(f"line {number} must be a key, a tab and an offset, not {line[:80]!r}") from None
        if key in index or position < 0 or position % 4:
            raise ValueError(f"line {number} repeats the key {key!r}, or has an offset that no record can have")
        index[key] = position

    def __glueball_companions__(self) -> dict[str, bytes]:
        return {self.idx_path: "".join(f"{key}\t{position}\n" for key, position in self.idx.items()).encode()}

    def __position_of(self, key: Hashable) -> int:
        if key not in self.idx:
            raise KeyError(f"{self.idx_path} has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Hashable) -> None:
        """Make the record with this key the next to be read."""
        self.__glueball_position__ = self.__position_of(idx)

    def read_idx(self, idx: Hashable) -> bytes:
        """The record with this key."""
        if (record := self.__glueball_read_at__(self.__position_of(idx))) is None:
            raise ValueError(f"cannot read {self.uri}: it ends before the record {idx!r}, so it is truncated")
        return record

    def write_idx(self, idx: Hashable, buf: bytes) -> None:
        """Append a record under a new key."""
        key, position = self.key_type(idx), self.tell()
        text = str(key)
        is_one_line = len(text.splitlines()) == 1 and len(text.encode()) < _LONGEST_LINE - 24  # with its offset
        if key in self.idx or text.strip() != text or not is_one_line:
            raise ValueError(f"{Path(self.idx_path).name}: the key {key!r} is taken, or does not fit on a line")
        self.write(buf)
        self.idx[key] = position
        self.keys.append(key)


class IRHeader(NamedTuple):
    """What `pack` puts before a record's bytes: a label or a vector of them, and two ids. `flag` is that length."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: tuple[int, Any, int, int], s: bytes) -> bytes:
    """One record of a header and bytes."""
    _, label, *ids = header
    remedy = "the format's labels are always float32, so keep such a number in the header's id or in the bytes"
    require_kept("pack", numpy.asarray(label), FLOAT32, remedy, as_written=True)
    labels = numpy.asarray(label, "<f4")
    if labels.ndim == 0:
        return _HEADER.pack(0, labels, *ids) + s
    return _HEADER.pack(labels.size, 0, *ids) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes that `pack` was given."""
    header = IRHeader(*_HEADER.unpack_from(s)) if len(s) >= _HEADER.size else None
    if header is None or len(s) < (end := _HEADER.size + 4 * header.flag):
        raise ValueError(f"unpack: a record of {len(s)} bytes is too short for its header, so pack did not make it")
    labels = numpy.frombuffer(s, "<f4", header.flag, _HEADER.size).copy() if header.flag else header.label
    return header._replace(label=labels), s[end:]


def pack_img(header: tuple[int, Any, int, int], img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """`pack` with an image of uint8 as '.jpg' or '.png'. Its colours are blue, green and red, as in OpenCV."""
    pixels, kind = numpy.atleast_3d(img), {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}.get(img_fmt.lower())
    if kind is None or pixels.dtype != "uint8" or pixels.shape[2:] not in ((1,), (3,)):
        raise ValueError(
            f"pack_img: needs '.jpg' or '.png', and uint8 with 1 or 3 channels; got {img_fmt!r} and {pixels.dtype} of "
            f"shape {pixels.shape}"
        )
    image = pillow().Image.fromarray(pixels[..., ::-1] if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(encoded := io.BytesIO(), kind, quality=quality)
    return pack(header, encoded.getvalue())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, NDArray[Any]]:
    """The header, and a NumPy image of blue, green and red. `iscolor` is 1, 0 for grey, or -1 as stored."""
    header, encoded = unpack(s)
    pixels = decoded_pixels(io.BytesIO(encoded), f"of record {header.id}", iscolor)
    return header, numpy.ascontiguousarray(pixels[..., ::-1] if pixels.shape[2] == 3 else pixels[..., 0])


export_own(globals())
