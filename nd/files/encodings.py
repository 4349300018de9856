"""An array's values as bytes, moved a piece at a time so that no second copy of it is ever held."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple, NoReturn

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import BOOL, FLOAT32, UINT8, DType, as_dtype, bfloat16, is_bfloat16
from glueball.nd.readers import NOT_NUMBERS, Entry

_PIECE_BYTES = 1 << 20  # stays in the cache between its checksum and its copy
_MOST_AXES = 64
_LONG_DOUBLES = {"g": "float64", "G": "complex128"}  # by NumPy's letters, with the dtypes that they are rounded to


class UnreadableError(ValueError):
    """A sound part of a file that gives no array. Its `entry` stands for it, so that the rest can still be read."""

    def __init__(self, reason: str, stored_as: str, shape: tuple[int, ...] = (), dtype: DType = NOT_NUMBERS) -> None:
        def fill(out: NDArray[Any]) -> NoReturn:
            raise ValueError(reason)

        super().__init__(reason)
        self.entry = Entry(shape, dtype, stored_as, fill)


class Encoding(NamedTuple):
    """How values of `dtype` are stored as items of `raw`. Without `decode`, a cast turns one into the other."""

    name: str
    raw: DType
    dtype: DType
    decode: Callable[[NDArray[Any]], NDArray[Any]] | None = None
    values_per_item: int = 1

    def is_verbatim(self, dtype: DType) -> bool:
        """Whether an array of `dtype` has the bytes that the file has."""
        return self.raw == dtype or (self.name == "bfloat16" and is_bfloat16(dtype))

    def nbytes(self, name: str, shape: Any) -> int:
        """Checks the shape first, since it comes from a file."""
        has_sizes = isinstance(shape, list | tuple) and all(type(n) is int and n >= 0 for n in shape)
        if not has_sizes or len(shape) > _MOST_AXES or math.prod(filter(None, shape)) >= 2**58:
            raise ValueError(f"{name} claims shape {str(shape)[:200]}, which no array has")
        items, rest = divmod(math.prod(shape), self.values_per_item)
        if rest:
            raise ValueError(f"{name} claims shape {tuple(shape)} of {self.name}, which ends inside a byte")
        return int(items * self.raw.itemsize)


def plain(raw: DType) -> Encoding:
    if raw.kind == "b":
        return Encoding("bool", UINT8, BOOL)  # kernels count on 0 and 1
    return Encoding(raw.name, raw, as_dtype(_LONG_DOUBLES.get(raw.char, raw)))


# As other libraries' files load.
BFLOAT16 = Encoding("bfloat16", numpy.dtype("<u2"), FLOAT32, lambda raw: (raw.astype("uint32") << 16).view(FLOAT32))


def own_bfloat16() -> Encoding:
    """What Glueball has saved as bfloat16 loads as that."""
    return BFLOAT16._replace(dtype=bfloat16())


def _read_exactly(stream: Any, piece: NDArray[Any]) -> None:
    rest = piece.view(UINT8).data
    while rest:
        if not (count := stream.readinto(rest)):
            raise EOFError
        rest = rest[count:]


def _read_pieces(stream: IO[bytes], encoding: Encoding, out: NDArray[Any]) -> Iterator[NDArray[Any]]:
    flat, step = out.reshape(-1), _PIECE_BYTES // encoding.raw.itemsize * encoding.values_per_item
    if is_verbatim := encoding.is_verbatim(out.dtype):
        flat = flat.view(encoding.raw)
    for start in range(0, flat.size, step):
        part = flat[start : start + step]
        raw = part if is_verbatim else numpy.empty(part.size // encoding.values_per_item, encoding.raw)
        _read_exactly(stream, raw)
        if raw is not part:
            with numpy.errstate(all="ignore"):
                part[...] = raw if encoding.decode is None else encoding.decode(raw)
        yield raw


def checksum(pieces: Iterable[NDArray[Any]], start: int = 0) -> int:
    for piece in pieces:
        start = zlib.crc32(piece.data, start)
    return start


def read_values(stream: IO[bytes], encoding: Encoding, out: NDArray[Any], crc: int | None = None) -> int | None:
    """Fill `out` from where the stream stands. Given the CRC-32 of what came before, returns that of all."""
    pieces = _read_pieces(stream, encoding, out)
    if crc is None:
        for _ in pieces:
            pass
        return None
    if out.nbytes <= _PIECE_BYTES or not encoding.is_verbatim(out.dtype):
        return checksum(pieces, crc)
    # The checksum takes as long as the reading, and neither holds the GIL.
    running = [crc]
    with ThreadPoolExecutor(1) as helper:
        for piece in pieces:
            helper.submit(lambda done: running.append(checksum([done], running.pop())), piece)
    return running[0]


def pieces_of(host: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The bytes in C order, little-endian. Each piece is good until the next is asked for."""
    if is_bfloat16(host.dtype):
        host = host.view(f"{host.dtype.byteorder}u2")
    dtype, step = host.dtype.newbyteorder("<"), _PIECE_BYTES // host.itemsize
    if host.flags.c_contiguous and host.dtype == dtype:
        flat = host.reshape(-1)
        pieces: Iterable[Any] = (flat[start : start + step] for start in range(0, flat.size, step))
    else:
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        pieces = numpy.nditer(host, flags, op_dtypes=[dtype], order="C", buffersize=step)
    for piece in pieces:
        yield numpy.ascontiguousarray(piece).view(UINT8)


def write_values(stream: IO[bytes], pieces: Iterable[NDArray[Any]]) -> None:
    for piece in pieces:
        stream.write(piece.data)
