"""The idx files of MNIST: a big-endian header, then bytes; gzipped or plain."""

import gzip
import hashlib
import io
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


def parse(stored: bytes, rank: int) -> NDArray[Any]:
    """The values in an idx file. Its content decides whether it is compressed, not its name."""
    stream = io.BytesIO(stored)
    try:
        return _read_plain(gzip.GzipFile(fileobj=stream) if stored.startswith(_GZIP_MAGIC) else stream, rank)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from error


def _read_plain(stream: IO[bytes] | gzip.GzipFile, rank: int) -> NDArray[Any]:
    content = bytearray(stream.read(64))
    header_size = 4 + 4 * rank
    if not content.startswith(_BYTES_MAGIC):
        raise ValueError(f"it is not an idx file of bytes: {what_it_is(bytes(content))}")
    if len(content) < header_size:
        raise ValueError("it is truncated inside its header")
    if content[3] != rank:
        raise ValueError(f"it is a {content[3]}-dimensional idx file, not a {rank}-dimensional one")
    shape = struct.unpack_from(f">{rank}I", content, 4)
    size = header_size + math.prod(shape)
    # In chunks, so that neither a false header nor a long tail can claim memory.
    while len(content) <= size and (chunk := stream.read(_CHUNK)):
        content += chunk
    if len(content) != size:
        fault = "truncated" if len(content) < size else "too long"
        raise ValueError(f"it is {fault} for the shape {shape} in its header")
    return numpy.frombuffer(content, numpy.uint8, offset=header_size).reshape(shape)


def digest(values: NDArray[Any]) -> str:
    """The SHA-256 of the plain idx file that holds these values."""
    sha256 = hashlib.sha256(_BYTES_MAGIC + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape))
    sha256.update(values.data)
    return sha256.hexdigest()
