"""MXNet's binary list of arrays, in all its versions. Sparse arrays are read as dense ones."""

import functools
import os
import struct
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import DType, is_bfloat16
from glueball.backends.shapes import Shape
from glueball.nd.core.modes import stop_tracing
from glueball.nd.files import Contents, Entry, File, Values, encodings, for_writing, name_of, snapshot
from glueball.nd.files.encodings import Encoding
from glueball.nd.files.limits import checking_before_saving, require_within

NAME = "MXNet's binary list"
MAGIC = 0x112
_WIDE_SHAPES, _WITH_STORAGE, _WITH_SCALARS = range(0xF993FAC8, 0xF993FACB)
_DENSE, _ROW_SPARSE, _COMPRESSED_ROWS = range(3)
_DTYPES = [numpy.dtype(code) for code in "<f4 <f8 <f2 u1 <i4 i1 <i8 ? <i2 <u2 <u4 <u8".split()]  # noqa: SIM905
_ENCODINGS = [*map(encodings.plain, _DTYPES), encodings.BFLOAT16]
_MOST_AXES = 64
_CPU = (1, 0)


def dtype_numbered(number: object) -> Encoding:
    if type(number) is not int or not 0 <= number < len(_ENCODINGS):
        raise ValueError(f"it has the unknown dtype number {number}")
    return _ENCODINGS[number]


def _number_of(dtype: DType) -> int:
    return _ENCODINGS.index(encodings.BFLOAT16) if is_bfloat16(dtype) else _DTYPES.index(dtype)


class _Piece(NamedTuple):
    """Values that lie in the file."""

    start: int
    shape: Shape
    encoding: Encoding

    def fill(self, stream: IO[bytes], out: NDArray[Any]) -> None:
        stream.seek(self.start)
        encodings.read_values(stream, self.encoding, out)

    def read(self, stream: IO[bytes]) -> NDArray[Any]:
        self.fill(stream, values := numpy.empty(self.shape, self.encoding.dtype))
        return values


class _Scanner:
    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._end = stream, stream.tell() + size
        self._expanded_bytes = self._name_bytes = 0

    @property
    def left(self) -> int:
        return self._end - self._stream.tell()

    def numbers(self, layout: str) -> tuple[int, ...]:
        size = struct.calcsize(f"<{layout}")
        if size > self.left:
            raise EOFError
        return struct.unpack(f"<{layout}", self._stream.read(size))

    def count(self) -> int:
        (count,) = self.numbers("Q")
        if count > self.left // 4:
            raise ValueError(f"it claims {count} items in {self.left} bytes, so it is truncated or damaged")
        require_within("entries", count)
        return count

    def _shape(self, rank: int, code: str = "q") -> Shape:
        if not 0 <= rank <= _MOST_AXES:
            raise ValueError(f"it claims an array of {rank} axes, so it is damaged")
        return self.numbers(f"{rank}{code}")

    def _piece(self, shape: Shape, encoding: Encoding) -> _Piece:
        piece, size = _Piece(self._stream.tell(), shape, encoding), encoding.nbytes("an array", shape)
        if size > self.left:
            raise ValueError(f"an array claims shape {shape}, which is more than it holds; it is truncated or damaged")
        self._stream.seek(size, os.SEEK_CUR)
        return piece

    def name(self) -> str:
        (length,) = self.numbers("Q")
        if length > self.left:
            raise EOFError
        self._name_bytes += length
        require_within("header_bytes", self._name_bytes)
        return self._stream.read(length).decode()

    def entry(self) -> Entry:
        (version,) = self.numbers("I")
        (storage,) = self.numbers("i") if version in (_WITH_STORAGE, _WITH_SCALARS) else (_DENSE,)
        if storage not in (_DENSE, _ROW_SPARSE, _COMPRESSED_ROWS):
            raise ValueError(f"it has the unknown storage type {storage}")
        if storage != _DENSE:
            self._shape(self.numbers("i")[0])  # that of the stored values, which is stale in real files
        is_oldest = version not in (_WIDE_SHAPES, _WITH_STORAGE, _WITH_SCALARS)
        (rank,) = (version,) if is_oldest else self.numbers("i")
        if rank == (-1 if version == _WITH_SCALARS else 0):  # stands for no array at all
            return Entry((0,), _DTYPES[0], "nothing", lambda out: None)
        shape = self._shape(rank, "I" if is_oldest else "q")
        encoding = dtype_numbered(self.numbers("iii")[2])
        if storage == _DENSE:
            fill = functools.partial(self._piece(shape, encoding).fill, self._stream)
            return Entry(shape, encoding.dtype, encoding.name, fill)
        return self._sparse(storage, shape, encoding)

    def _sparse(self, storage: int, shape: Shape, encoding: Encoding) -> Entry:
        specs = [(dtype_numbered(*self.numbers("i")), self._shape(self.numbers("i")[0])) for _ in range(storage)]
        is_sound = shape and all(kind.dtype.kind in "iu" and len(sizes) == 1 for kind, sizes in specs)
        if not is_sound or (storage == _COMPRESSED_ROWS and len(shape) != 2):
            raise ValueError(f"a sparse array of shape {shape} has damaged indices")
        self._expanded_bytes += encoding.nbytes("a sparse array", shape)
        require_within("decompressed_bytes", self._expanded_bytes)
        values = self._piece(specs[-1][1] + (shape[1:] if storage == _ROW_SPARSE else ()), encoding)
        indices = [self._piece(sizes, kind) for kind, sizes in specs]
        stored_as = f"{'row-sparse' if storage == _ROW_SPARSE else 'CSR'} {encoding.name}"
        return Entry(shape, encoding.dtype, stored_as, functools.partial(_expand, self._stream, values, indices))


def _expand(stream: IO[bytes], values: _Piece, indices: Sequence[_Piece], out: NDArray[Any]) -> None:
    *pointers, places = (piece.read(stream).astype("int64") for piece in indices)
    rows = []
    if pointers and len(places):
        (bounds,) = pointers
        is_whole = len(bounds) == len(out) + 1 and (bounds[0], bounds[-1]) == (0, len(places))
        if not is_whole or (bounds[1:] < bounds[:-1]).any():
            raise ValueError("the row pointers of a sparse array are damaged")
        rows = [numpy.repeat(numpy.arange(len(out)), numpy.diff(bounds))]
    if ((places < 0) | (places >= out.shape[len(pointers)])).any():
        raise ValueError(f"an index of a sparse array lies outside its shape {out.shape}")
    if len(numpy.unique(rows[0] * out.shape[1] + places if rows else places)) < len(places):
        raise ValueError("a sparse array has an index twice")
    out[...] = 0
    if len(places):
        out[(*rows, places)] = values.read(stream)


def scan(stream: IO[bytes], size: int) -> Contents:
    scanner = _Scanner(stream, size)
    scanner.numbers("QQ")
    entries = [scanner.entry() for _ in range(scanner.count())]
    names = [scanner.name() for _ in range(scanner.count())]
    if scanner.left:
        raise ValueError(f"{scanner.left} bytes follow its end, so it is damaged")
    if not names:
        return Contents(NAME, {f"arr_{number}": entry for number, entry in enumerate(entries)}, is_list=bool(entries))
    if not len(set(names)) == len(names) == len(entries):
        raise ValueError(f"it has {len(entries)} arrays, but {len(set(names))} different names")
    return Contents(NAME, dict(zip(names, entries, strict=True)))


def write(file: File, arrays: Mapping[str, Values] | Sequence[Values]) -> None:
    """In the version that MXNet 1 reads without NumPy semantics, wherever the shape allows that."""
    stop_tracing("it writes a file")
    names = [name.encode() for name in arrays] if isinstance(arrays, Mapping) else []
    named = arrays if isinstance(arrays, Mapping) else {f"arr_{number}": x for number, x in enumerate(arrays)}
    if unknown := [x.dtype for x in named.values() if x.dtype not in _DTYPES and not is_bfloat16(x.dtype)]:
        raise TypeError(f"{NAME} cannot hold {unknown[0]}; use savez")
    with checking_before_saving(name_of(file)):
        require_within("entries", len(named))
        require_within("header_bytes", sum(map(len, names)))
    with snapshot(file, named) as frozen, for_writing(file) as stream:
        stream.write(struct.pack("<QQQ", MAGIC, 0, len(frozen)))
        for x in frozen.values():
            version = _WITH_STORAGE if x.shape and x.nbytes else _WITH_SCALARS
            fields = (version, _DENSE, len(x.shape), *x.shape, *_CPU, _number_of(x.dtype))
            stream.write(struct.pack(f"<Iii{len(x.shape)}qiii", *fields))
            encodings.write_values(stream, x.pieces())
        stream.write(struct.pack("<Q", len(names)))
        for name in names:
            stream.write(struct.pack("<Q", len(name)) + name)
