"""The safetensors format: the length of a JSON header, that header, and the arrays end to end.

Its library is not used, because that copies a whole open file through memory.
"""

import functools
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import IO, Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32, UINT8
from glueball.nd.files import encodings
from glueball.nd.files.documents import check_version, parse_json
from glueball.nd.files.encodings import Encoding
from glueball.nd.files.limits import checking_before_saving, require_within
from glueball.nd.files.snapshots import Arrays, Frozen, snapshot
from glueball.nd.files.streams import File, for_writing, name_of
from glueball.nd.readers import Contents, Entry

FORMAT_VERSION = 1
_METADATA, _VERSION, _CHECKSUMS = "__metadata__", "glueball.version", "glueball.crc32"
# A program that changes arrays may pass the metadata on. It will not keep this space, without which checksums are void.
_OWN_OPENING = b'{ "'

_PLAIN = {"BOOL": "?", "C64": "<c8", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
_PLAIN |= {f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
_CODES = {numpy.dtype(dtype).name: code for code, dtype in _PLAIN.items()} | {"bfloat16": "BF16"}
# By their names in ml_dtypes.
_SMALL_FLOATS = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}


@functools.lru_cache(32)
def _encoding(code: str) -> Encoding | None:
    if code in _PLAIN:
        return encodings.plain(numpy.dtype(_PLAIN[code]))
    if code not in _SMALL_FLOATS:
        return encodings.BFLOAT16 if code == "BF16" else None
    import ml_dtypes

    patterns = numpy.arange(256, dtype=UINT8)[:, None]
    if code == "F4":  # two values to a byte, the low half first
        patterns = numpy.hstack([patterns & 15, patterns >> 4])
    name = _SMALL_FLOATS[code]
    table = patterns.view(getattr(ml_dtypes, name)).astype(FLOAT32)  # a look-up is faster than their cast
    return Encoding(name, UINT8, FLOAT32, lambda raw: table.take(raw, axis=0).reshape(-1), table.shape[1])


def _label_checksum(name: str, code: str, shape: Sequence[int]) -> int:
    """An array's checksum starts from this, so that it covers the header too."""
    return zlib.crc32(json.dumps([name, code, list(shape)]).encode())


def write_safetensors(file: File, arrays: Arrays) -> None:
    with snapshot(file, arrays) as frozen:
        _write(file, frozen)


def _write(file: File, arrays: Mapping[str, Frozen]) -> None:
    codes = {name: _CODES.get(x.dtype.name, "") for name, x in arrays.items()}
    if bad := [f"{name!r} of {arrays[name].dtype}" for name, code in codes.items() if not code or name == _METADATA]:
        raise ValueError(f"a safetensors file cannot hold {', '.join(bad)}; save as npz")
    order = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)  # which aligns each
    places, end = {}, 0
    for name in order:
        places[name] = [end, end + arrays[name].nbytes]
        end += arrays[name].nbytes
    checksums = (
        encodings.checksum(x.pieces(), _label_checksum(name, codes[name], x.shape)) for name, x in arrays.items()
    )
    header: dict[str, Any] = {
        _METADATA: {_VERSION: str(FORMAT_VERSION), _CHECKSUMS: " ".join(f"{crc:08x}" for crc in checksums)},
        **{name: {"dtype": codes[name], "shape": x.shape, "data_offsets": places[name]} for name, x in arrays.items()},
    }
    text = _OWN_OPENING + json.dumps(header, separators=(",", ":")).encode().removeprefix(b'{"')
    text += b" " * (-len(text) % 8)
    with checking_before_saving(name_of(file)):
        "".join(arrays).encode()  # JSON would let half a surrogate pair through, which other readers refuse
        _parsed(text)
    with for_writing(file) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for name in order:
            encodings.write_values(stream, arrays[name].pieces())


def recognises(opening: bytes) -> bool:
    return len(opening) > 8 and opening[5:8] == b"\0\0\0" and opening[8:].lstrip(b" \t\r\n")[:1] in (b"{", b"")


def _parsed(text: bytes) -> dict[str, Any]:
    require_within("entries", text.count(b'"data_offsets"'))
    if not isinstance(header := parse_json(text), dict):
        raise ValueError("its header is no JSON object, so it is damaged")
    return header


def _checksums(text: bytes, metadata: Any, count: int) -> Sequence[int | None]:
    if not (text.startswith(_OWN_OPENING) and isinstance(metadata, dict) and _VERSION in metadata):
        return [None] * count
    version, listed = str(metadata[_VERSION]), str(metadata.get(_CHECKSUMS)).split()
    check_version(int(version) if version.isdecimal() else version, FORMAT_VERSION)
    if len(listed) != count or not all(len(crc) == 8 and set(crc) <= set("0123456789abcdef") for crc in listed):
        raise ValueError("its checksums are damaged")
    return [int(crc, 16) for crc in listed]


def _place(name: str, record: Any) -> tuple[Encoding, int, int]:
    match record:
        case {"dtype": str(code), "shape": shape, "data_offsets": [int(begin), int(end)]}:
            if (encoding := _encoding(code)) is None:
                raise ValueError(f"{name!r} has the dtype {code[:40]!r}, which is unknown or has no agreed packing")
            if encoding.nbytes(repr(name), shape) != end - begin:
                raise ValueError(f"{name!r} claims shape {tuple(shape)} of {encoding.name} in {end - begin} bytes")
            return encoding, begin, end
    raise ValueError(f"its header is damaged: {name!r} lacks a dtype, a shape or two offsets")


def scan(stream: IO[bytes], size: int) -> Contents:
    length = int.from_bytes(stream.read(8), "little")
    if length > size - 8:
        raise EOFError(f"its header claims {length} bytes, which is more than it holds")
    require_within("header_bytes", length)
    text, start = stream.read(length), stream.tell()
    header = _parsed(text)
    metadata = header.pop(_METADATA, None)
    places = {name: _place(name, record) for name, record in header.items()}
    reached = 0
    for begin, end in sorted(place[1:] for place in places.values()):
        if begin != reached:
            raise ValueError("its arrays overlap or leave gaps, so it is damaged")
        reached = end
    if reached != size - 8 - length:
        raise EOFError(f"its header claims {reached} bytes of values, and it holds {size - 8 - length}")

    def fill(name: str, crc: int | None, out: NDArray[Any]) -> None:
        stream.seek(start + places[name][1])
        label = None if crc is None else _label_checksum(name, header[name]["dtype"], out.shape)
        if encodings.read_values(stream, places[name][0], out, label) != crc:
            raise ValueError(f"it is damaged: the checksum of {name!r} is wrong")

    entries = {}
    for (name, (encoding, _, _)), crc in zip(places.items(), _checksums(text, metadata, len(places)), strict=True):
        entry = Entry(tuple(header[name]["shape"]), encoding.dtype, encoding.name, functools.partial(fill, name, crc))
        entries[name] = entry if crc is None else entry.as_stored()  # only Glueball's own files have checksums
    return Contents("safetensors", entries)
