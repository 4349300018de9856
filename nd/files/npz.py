"""NumPy's format for named arrays: a zip file of npy files."""

import functools
import os
import struct
import zipfile
import zlib
from typing import IO, Any

from numpy.typing import NDArray

from glueball.backends.dtypes import is_bfloat16
from glueball.nd.files import npy
from glueball.nd.files.documents import check_version
from glueball.nd.files.encodings import UnreadableError
from glueball.nd.files.limits import checking_before_saving, require_within
from glueball.nd.files.snapshots import Arrays, snapshot
from glueball.nd.files.streams import File, for_writing, name_of
from glueball.nd.readers import NOT_NUMBERS, Contents, Entry

MAGICS = (b"PK\3\4", b"PK\5\6")  # a member, or the end of an empty archive
# The version is the archive's comment, so that NumPy finds nothing in the file but the arrays.
FORMAT_VERSION = 2
_COMMENT_PREFIX = b"glueball arrays "
# Deflate cannot do better than about 1032 to 1, so a larger claim is a lie.
_MOST_COMPRESSION = 1100

_MEMBER = struct.Struct("<26xHH")  # what precedes a member, with the lengths of its name and its extras
_MOST_LISTING = 74  # the bytes that a member takes in the directory, besides its name
_MOST_NPY_HEADER = 512
# The array that makes an npz a training checkpoint: the bytes of a JSON document about the others.
CHECKPOINT_DOCUMENT = "checkpoint.json"


def _require_loadable(arrays: Arrays, compressed: bool) -> None:
    members = [f"{name}.npy".encode() for name in arrays]
    for name, member in zip(arrays, members, strict=True):
        if b"\0" in member or b"PK\6\7" in member or len(member) > 65_000:
            raise ValueError(f"the name {name[:100]!r} has a NUL, a marker of the zip format or over 65,000 bytes")
    require_within("entries", len(members))
    require_within("header_bytes", sum(_MOST_LISTING + len(member) for member in members))
    if compressed:
        require_within("decompressed_bytes", sum(_MOST_NPY_HEADER + x.nbytes for x in arrays.values()))


def _version_for(arrays: Arrays) -> int:
    """The oldest that holds them. A reader of version 1 would leave bfloat16 out, taking it for no numbers."""
    return FORMAT_VERSION if any(is_bfloat16(x.dtype) for x in arrays.values()) else 1


def write_npz(file: File, arrays: Arrays, compressed: bool = False) -> None:
    with checking_before_saving(name_of(file)):
        _require_loadable(arrays, compressed)
    method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    with snapshot(file, arrays) as frozen, for_writing(file) as stream, zipfile.ZipFile(stream, "w", method) as archive:
        archive.comment = _COMMENT_PREFIX + str(_version_for(arrays)).encode()
        try:
            for name, array in frozen.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array)
        except BaseException:
            archive.fp = None  # or closing would add the directory, and make a part look like the whole
            raise


def _claimed_count(stream: IO[bytes], size: int) -> int:
    """Applies the limits before zipfile parses the directory, whose claimed size only its private names tell."""
    private: Any = zipfile
    if (end := private._EndRecData(stream)) is None:
        raise zipfile.BadZipFile("its directory is missing")
    nbytes, count = end[private._ECD_SIZE], end[private._ECD_ENTRIES_TOTAL]
    if nbytes > size:
        raise zipfile.BadZipFile("its directory is larger than the file")
    require_within("header_bytes", nbytes)
    if count <= nbytes:  # a larger one is damage, which parsing finds
        require_within("entries", count)
    return int(count)


def _check_sizes(members: list[zipfile.ZipInfo], start: int, size: int) -> None:
    for info in members:
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or info.flag_bits & 1:
            raise ValueError(f"{info.filename} is encrypted, or compressed in a way that NumPy never uses")
        ratio = 1 if info.compress_type == zipfile.ZIP_STORED else _MOST_COMPRESSION
        if info.file_size > ratio * info.compress_size or not start <= info.header_offset < start + size:
            raise zipfile.BadZipFile(f"{info.filename} claims more than the file holds")
    if sum(info.compress_size for info in members) > size:  # members that overlap could fill any memory
        raise zipfile.BadZipFile("its members claim more than it holds")
    require_within("decompressed_bytes", sum(x.file_size for x in members if x.compress_type != zipfile.ZIP_STORED))


def scan(stream: IO[bytes], size: int) -> Contents:
    start, count = stream.tell(), _claimed_count(stream, size)
    archive = zipfile.ZipFile(stream)  # owns nothing, so it need not be closed
    version = archive.comment.removeprefix(_COMMENT_PREFIX)
    if archive.comment.startswith(_COMMENT_PREFIX) and version.isdigit():
        check_version(int(version), FORMAT_VERSION)
    members = archive.infolist()
    require_within("entries", len(members))
    if len(members) != count:
        raise zipfile.BadZipFile(f"its directory lists {len(members)} of {count} members")
    _check_sizes(members, start, size)
    entries: dict[str, Entry] = {}
    others: dict[str, Entry] = {}
    for info in members:
        name, entry = info.filename.removesuffix(".npy"), _entry(stream, archive, info)
        if entry.dtype != NOT_NUMBERS:
            if name in entries:
                raise ValueError(f"it names {name!r} twice")
            entries[name] = entry
        elif not info.is_dir():
            others[name] = entry
    if others and not entries:
        next(iter(others.values())).require_readable()
    return Contents("npz", entries | {name: entry for name, entry in others.items() if name not in entries})


def _entry(stream: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Entry:
    with archive.open(info) as member:
        try:
            header = npy.read_header(member, info.filename)
        except UnreadableError as error:
            while member.read(1 << 20):  # to its checksum, or a damaged array could pass for something else
                pass
            return error.entry
    if header.nbytes != info.file_size - len(header.text):
        raise ValueError(f"{header.claim(info.filename)}, which is not what the file holds")
    fill = functools.partial(_fill, stream, archive, info, header)
    return Entry(header.shape, header.encoding.dtype, header.encoding.name, fill)


def _fill(
    stream: IO[bytes], archive: zipfile.ZipFile, info: zipfile.ZipInfo, header: npy.Header, out: NDArray[Any]
) -> None:
    if info.compress_type != zipfile.ZIP_STORED:
        with archive.open(info) as member:  # which verifies the checksum on reaching the end
            member.read(len(header.text))
            header.read_values(member, out)
        return
    # Past zipfile, which would copy every piece once more.
    stream.seek(info.header_offset)
    stream.seek(sum(_MEMBER.unpack(stream.read(_MEMBER.size))) + len(header.text), os.SEEK_CUR)
    if header.read_values(stream, out, zlib.crc32(header.text)) != info.CRC:
        raise zipfile.BadZipFile(f"the checksum of {info.filename} is wrong")
