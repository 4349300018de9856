"""NumPy's format for one array."""

import io
from typing import IO, Any, NamedTuple

import numpy
from numpy.lib import format as npy
from numpy.typing import NDArray

from glueball.backends.dtypes import DType, dtype_kind, is_bfloat16, is_numeric
from glueball.nd.files import encodings
from glueball.nd.files.encodings import Encoding, UnreadableError
from glueball.nd.files.snapshots import Frozen, Values, snapshot
from glueball.nd.files.streams import File, for_writing
from glueball.nd.readers import UNKNOWN_NUMBERS, Contents, Entry

MAGIC = npy.MAGIC_PREFIX
_LONGEST_HEADER = 10_000  # NumPy's own limit; no array of numbers comes near it
# The format has no name for bfloat16, so it is a record's one field. NumPy can take our raw bytes for no other number.
_OWN_BFLOAT16, _MXNET_BFLOAT16 = numpy.dtype([("bfloat16", "V2")]), numpy.dtype([("bfloat16", "<u2")])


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


def _encoding_of(name: str, dtype: DType, shape: tuple[int, ...]) -> Encoding:
    if dtype == _OWN_BFLOAT16:
        return encodings.own_bfloat16()
    if dtype == _MXNET_BFLOAT16:
        return encodings.BFLOAT16
    if dtype_kind(dtype) == "V" and dtype.names is None:
        remedy = "save bfloat16 as safetensors, or with Glueball's np.save or np.savez"
        reason = f"{name} holds {dtype}: bytes of a type that npy cannot name; {remedy}"
        raise UnreadableError(reason, dtype.name, shape, UNKNOWN_NUMBERS)
    if not is_numeric(dtype):
        raise UnreadableError(f"{name} holds {dtype}, not numbers; objects are never unpickled", dtype.name, shape)
    return encodings.plain(dtype)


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
    encoding = _encoding_of(name, dtype, shape)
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
    description = _OWN_BFLOAT16.descr if is_bfloat16(array.dtype) else array.stored_dtype.str
    npy.write_array_header_1_0(stream, {"descr": description, "fortran_order": False, "shape": array.shape})
    encodings.write_values(stream, array.pieces())


def write_npy(file: File, values: Values) -> None:
    with snapshot(file, {"arr": values}) as frozen, for_writing(file) as stream:
        write_array(stream, frozen["arr"])
