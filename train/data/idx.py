"""The idx files of MNIST: a big-endian header, then bytes; gzipped or plain."""

import gzip
import math
import struct
import zlib
from typing import IO, Any

import numpy
from numpy.typing import NDArray

from glueball.nd.files import what_it_is

_GZIP_MAGIC = b"\x1f\x8b"
_BYTES_MAGIC = b"\x00\x00\x08"
_CHUNK = 1 << 20


def read_content(stream: IO[bytes], rank: int) -> bytearray:
    """An idx file's checked bytes, without compression. Its content decides whether it has any, not its name."""
    is_gzip = stream.read(2) == _GZIP_MAGIC
    stream.seek(0)
    try:
        return _read_plain(gzip.GzipFile(fileobj=stream) if is_gzip else stream, rank)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from error


def _read_plain(stream: IO[bytes] | gzip.GzipFile, rank: int) -> bytearray:
    content = bytearray(stream.read(64))
    if not content.startswith(_BYTES_MAGIC):
        raise ValueError(f"it is not an idx file of bytes: {what_it_is(bytes(content))}")
    if len(content) < _header_size(rank):
        raise ValueError("it is truncated inside its header")
    if content[3] != rank:
        raise ValueError(f"it is a {content[3]}-dimensional idx file, not a {rank}-dimensional one")
    shape = _shape(content)
    size = _header_size(rank) + math.prod(shape)
    # In chunks, so that neither a false header nor a long tail can claim memory.
    while len(content) <= size and (chunk := stream.read(_CHUNK)):
        content += chunk
    if len(content) != size:
        fault = "truncated" if len(content) < size else "too long"
        raise ValueError(f"it is {fault} for the shape {shape} in its header")
    return content


def as_values(content: bytearray) -> NDArray[Any]:
    return numpy.frombuffer(content, numpy.uint8, offset=_header_size(content[3])).reshape(_shape(content))


def _header_size(rank: int) -> int:
    return 4 + 4 * rank


def _shape(content: bytearray) -> tuple[int, ...]:
    return struct.unpack_from(f">{content[3]}I", content, 4)
