"""MNIST and Fashion-MNIST."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glueball.train.data import idx
from glueball.train.data.builtin_images import LabelledImages, dataset_folder
from glueball.train.data.download import download

_IMAGE_SHAPE = (28, 28)
_MOST_BYTES = 64 << 20  # the largest file is 45 MiB without compression


class Source(NamedTuple):
    """Where a data set comes from. The digests are of plain content, because redistributors compress anew."""

    name: str
    mirrors: Sequence[str]
    sha256: Mapping[str, str]
    installed: Path | None = None


_DIGITS = Source(
    "mnist",
    ("https://storage.googleapis.com/cvdf-datasets/mnist/", "https://ossci-datasets.s3.amazonaws.com/mnist/"),
    {
        "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
)
_FASHION = Source(
    "fashion-mnist",
    (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    {
        "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
    Path("/usr/share/datasets/fashion-mnist"),
)


class MNIST(LabelledImages):
    """Handwritten digits. A sample is a uint8 image of shape (28, 28, 1) and an int32 label.

    The idx files, gzipped or plain, are read from the folder `root`, by default `glueball/datasets/mnist` in the
    user's cache (`XDG_CACHE_HOME` or `~/.cache`). Missing ones are downloaded into it and checked by SHA-256.
    `train` chooses the 60,000 training or the 10,000 test samples. `transform(image, label)` replaces each sample.
    """

    __glueball_source__ = _DIGITS

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        train: bool = True,
        transform: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        part = "train" if train else "t10k"
        names = f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte"
        (image_path, images), (label_path, labels) = _read_files(self.__glueball_source__, root, names)
        _refuse_other_data_set(type(self), label_path, names[1], labels)
        if images.shape[1:] != _IMAGE_SHAPE:
            raise ValueError(f"{image_path} holds images of shape {images.shape[1:]}, not {_IMAGE_SHAPE}; replace it")
        if len(images) != len(labels):
            raise ValueError(
                f"{image_path} holds {len(images)} images, but {label_path} holds {len(labels)} labels; "
                "replace them with files that belong together"
            )
        super().__init__(images[..., None], labels, transform)


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, with the sizes, files and arguments of `MNIST`.

    Before downloading, it looks for Debian's package `dataset-fashion-mnist`.
    """

    __glueball_source__ = _FASHION


def _refuse_other_data_set(kind: type[MNIST], path: Path, name: str, labels: NDArray[Any]) -> None:
    """The two use the same file names, so one folder for both would give the wrong images without a sign."""
    for other in (MNIST, FashionMNIST):
        source = other.__glueball_source__
        if source is not kind.__glueball_source__ and source.sha256[name] == idx.digest(labels):
            raise ValueError(f"{path} belongs to {other.__name__}, not {kind.__name__}; give each a root of its own")


def _read_files(
    source: Source, root: str | os.PathLike[str] | None, names: Sequence[str]
) -> list[tuple[Path, NDArray[Any]]]:
    folder = dataset_folder(source.name, root, " and ".join(names))
    found = {name: _find(folder, name) for name in names}
    # A whole set that the user names may be data of their own. A part of one must match what completes it.
    is_own = root is not None and all(found.values())
    files = {name: (path, _read(path, name, None if is_own else source)) for name, path in found.items() if path}
    for name in names:
        if name not in files:
            path = source.installed and _find(source.installed, name)
            if path is None:
                path = folder / f"{name}.gz"
                urls = [mirror + path.name for mirror in source.mirrors]
                download(urls, path, _MOST_BYTES, functools.partial(_unpack, name=name, source=source))
            files[name] = path, _read(path, name, source)
    return [files[name] for name in names]


def _find(folder: Path, name: str) -> Path | None:
    """Mirrors put a dot before 'idx' or use underscores; browsers add or drop '.gz' and number their copies."""
    pattern = re.compile(name.replace("-", "[-._]") + r"( ?\(\d+\))?(\.gz)?", re.IGNORECASE)
    matches = [path for path in folder.iterdir() if pattern.fullmatch(path.name)] if folder.is_dir() else []
    return min(filter(Path.is_file, matches), key=lambda path: (len(path.name), path.name), default=None)


def _read(path: Path, name: str, source: Source | None) -> NDArray[Any]:
    try:
        return _unpack(path.read_bytes(), name, source)
    except ValueError as error:
        raise ValueError(f"cannot use {path}: {error}. Replace it, or delete it to have it downloaded") from error


def _unpack(stored: bytes, name: str, source: Source | None) -> NDArray[Any]:
    values = idx.parse(stored, 3 if "images" in name else 1)
    if source is not None and (digest := idx.digest(values)) != source.sha256[name]:
        raise ValueError(f"its content has SHA-256 {digest}, but {source.name}'s has {source.sha256[name]}")
    return values
