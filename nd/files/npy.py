"""NumPy's format for one array."""

import io
from typing import IO, Any, NamedTuple

import numpy
from numpy.lib import format as npy
from numpy.typing import NDArray

from glueball.nd.files import encodings
from glueball.nd.files.encodings import Encoding, UnreadableError
from glueball.nd.files.snapshots import Frozen, Values, snapshot
from glueball.nd.files.streams import File, for_writing
from glueball.nd.readers import UNKNOWN_NUMBERS, Contents, Entry

MAGIC = npy.MAGIC_PREFIX
_LONGEST_HEADER = 10_000  # NumPy's own limit; no array of numbers comes near it
_MXNET_BFLOAT16 = numpy.dtype([("bfloat16", "<u2")])


class Header(NamedTuple):
    text: bytes
    shape: tuple[int, ...]
    is_fortran: bool
    encoding: Encoding
    nbytes: int

    def claim(self, name: str) -> str:
        return f"{name} claims shape {self.shape} of {self.encoding.name}"

    def read_values(self, stream: IO[bytes], out: NDArray[Any], crc: int | None = None) -> int | None:
        if not self.is_fortran:
            return encodings.read_values(stream, self.encoding, out, crc)
        transposed = numpy.empty(self.shape[::-1], out.dtype)
        crc = encodings.read_values(stream, self.encoding, transposed, crc)
        out[...] = transposed.T
        return crc


def read_header(stream: IO[bytes], name: str) -> Header:
    magic = stream.read(len(MAGIC) + 2)
    if magic[:-2] != MAGIC:
        raise UnreadableError(f"{name} is not an array, so this is some other kind of file", "no array")
    if magic[-2:] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise ValueError(f"{name} has the unknown npy version {magic[-2]}.{magic[-1]}")
    is_short = magic[-2] == 1
    rest = stream.read(2 if is_short else 4)
    if (length := int.from_bytes(rest, "little")) > _LONGEST_HEADER:
        reason = f"{name} has a header of {length} bytes, but that of an array of numbers has about 100"
        raise UnreadableError(reason, "records")
    rest += stream.read(length)
    parse = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    try:
        shape, is_fortran, dtype = parse(io.BytesIO(rest))
    except Exception as error:  # even MemoryError, which is how Python's parser refuses deep nesting
        raise ValueError(f"{name} has a truncated or damaged header ({str(error)[:200]})") from error
    if dtype.kind == "V" and dtype.names is None:
        reason = f"{name} holds {dtype}: bytes of a type that npy cannot name; save bfloat16 as safetensors"
        raise UnreadableError(reason, dtype.name, shape, UNKNOWN_NUMBERS)
    if dtype.kind not in "biufc" and dtype != _MXNET_BFLOAT16:
        raise UnreadableError(f"{name} holds {dtype}, not numbers; objects are never unpickled", dtype.name, shape)
    encoding = encodings.BFLOAT16 if dtype.kind == "V" else encodings.plain(dtype)
    return Header(magic + rest, shape, is_fortran, encoding, encoding.nbytes(name, shape))


def scan(stream: IO[bytes], size: int) -> Contents:
    """More arrays may follow in the stream, which `fill` leaves at the next."""
    header = read_header(stream, "it")
    start = stream.tell()
    if header.nbytes > size - len(header.text):
        raise ValueError(f"{header.claim('it')}, which is more than it holds; it is truncated or damaged")

    def fill(out: NDArray[Any]) -> None:
        stream.seek(start)
        header.read_values(stream, out)

    return Contents("npy", {"arr_0": Entry(header.shape, header.encoding.dtype, header.encoding.name, fill)}, True)


def write_array(stream: IO[bytes], array: Frozen) -> None:
    npy.write_array_header_1_0(stream, {"descr": array.stored_dtype.str, "fortran_order": False, "shape": array.shape})
    encodings.write_values(stream, array.pieces())


def write_npy(file: File, values: Values) -> None:
    with snapshot(file, {"arr": values}) as frozen, for_writing(file) as stream:
        write_array(stream, frozen["arr"])
