"""CIFAR-10 and CIFAR-100, from their binary version."""

import functools
import gzip
import hashlib
import os
import tarfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.nd.files import what_it_is
from glueball.train.data.builtin_images import LabelledImages, dataset_folder
from glueball.train.data.download import download

_PIXELS = 3 * 32 * 32
_MOST_BYTES = 256 << 20  # the archives have 162 MiB, and the largest file in them 147


class Source(NamedTuple):
    name: str
    url: str
    sha256: str
    folder: str
    training: Sequence[str]
    test: Sequence[str]
    classes: Sequence[int]  # for each of the label bytes that open a record


_TEN = Source(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    "cifar-10-batches-bin",
    [f"data_batch_{number}.bin" for number in range(1, 6)],
    ["test_batch.bin"],
    [10],
)
_HUNDRED = Source(
    "cifar100",
    "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
    "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    "cifar-100-binary",
    ["train.bin"],
    ["test.bin"],
    [20, 100],
)


class CIFAR10(LabelledImages):
    """Small photographs in ten classes. A sample is a uint8 image of shape (32, 32, 3) and an int32 label.

    The binary version's archive, or the files in it, are read from the folder `root`, by default
    `glueball/datasets/cifar10` in the user's cache. If missing, the archive is downloaded and checked by SHA-256.
    `train` chooses the 50,000 training or the 10,000 test samples. `transform(image, label)` replaces each sample.
    """

    __glueball_source__ = _TEN
    __glueball_label_byte__ = 0

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        train: bool = True,
        transform: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        source = self.__glueball_source__
        files = _read_files(source, root, source.training if train else source.test)
        records = numpy.concatenate([_records(source, name, content) for name, content in files])
        images = records[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        super().__init__(images, records[:, self.__glueball_label_byte__], transform)


class CIFAR100(CIFAR10):
    """Like `CIFAR10`, with 20 coarse classes or, with `fine_label`, 100. Its folder in the cache is `cifar100`."""

    __glueball_source__ = _HUNDRED

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        self.__glueball_label_byte__ = 1 if fine_label else 0
        super().__init__(root, train, transform)


def _read_files(source: Source, root: str | os.PathLike[str] | None, names: Sequence[str]) -> list[tuple[str, bytes]]:
    folder = dataset_folder(source.name, root, f"{source.name}'s files")
    for place in (folder, folder / source.folder):
        if all((place / name).is_file() for name in names):
            return [(str(place / name), (place / name).read_bytes()) for name in names]
    archive = folder / source.url.rpartition("/")[2]
    is_cached = archive.exists()
    if not is_cached:
        try:
            download([source.url], archive, _MOST_BYTES, functools.partial(_check_digest, source))
        except OSError as error:
            error.add_note("Only the binary version is read: the Python version is a pickle, which could run code.")
            raise
    try:
        if is_cached and root is None:  # an archive that the user names may be data of their own
            _check_digest(source, archive.read_bytes())
        return _unpack(archive, names)
    except (ValueError, EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise ValueError(f"cannot use {archive}: {error}. Replace it, or delete it to have it downloaded") from error


def _check_digest(source: Source, content: bytes) -> None:
    if (digest := hashlib.sha256(content).hexdigest()) != source.sha256:
        raise ValueError(f"it has SHA-256 {digest}, but {source.name}'s archive has {source.sha256}")


def _unpack(path: Path, names: Sequence[str]) -> list[tuple[str, bytes]]:
    """Into memory, so that no name in the archive is ever used as a path."""
    with path.open("rb") as file:
        if not (opening := file.read(64)).startswith(b"\x1f\x8b"):
            raise ValueError(what_it_is(opening))
    found = {}
    with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (content := archive.extractfile(member)):
                if member.size > _MOST_BYTES:
                    raise ValueError(f"its {name} claims {member.size} bytes")
                found[name] = content.read()
        while stream.read(1 << 20):  # gzip's checksum is at the very end
            pass
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return [(f"{name} in {path}", found[name]) for name in names]


def _records(source: Source, name: str, content: bytes) -> NDArray[Any]:
    size = len(source.classes) + _PIXELS
    if not content or len(content) % size:
        raise ValueError(f"cannot use {name}: its {len(content)} bytes are not whole records of {size}; replace it")
    records = numpy.frombuffer(content, numpy.uint8).reshape(-1, size)
    for labels, count in zip(records.T, source.classes, strict=False):
        if labels.max() >= count:
            raise ValueError(
                f"cannot use {name}: record {labels.argmax()} has label {labels.max()} of {count} classes; replace it"
            )
    return records
