"""Data sets of image files."""

import codecs
import contextlib
import csv
import io
import operator
import os
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import cpu
from glueball.backends.dtypes import FLOAT32, as_dtype, is_float
from glueball.nd.core.asarray import array
from glueball.nd.core.whole_numbers import require_kept
from glueball.train.data.dataset import Dataset
from glueball.train.data.image_decoding import EXTENSIONS, pillow, read_image, require_flag

_LEFT_BY_SYSTEMS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "desktop.ini", "thumbs.db", "icon\r"}


def _checked_root(owner: str, root: str | os.PathLike[str], flag: int) -> Path:
    require_flag(owner, flag)
    folder = Path(root).expanduser().absolute()
    if not folder.is_dir():
        error = NotADirectoryError if folder.exists() else FileNotFoundError
        raise error(f"{owner}: root must be a folder, but {folder} is none")
    pillow()
    return folder


class ImageFolderDataset(Dataset):
    """Images in one folder for each class, as in `root/cat/1.jpg`. A sample is a uint8 image and an int label.

    Images have the shape (height, width, 3), or with `flag=0` are grey and (height, width, 1). `flag=2` is grey, but
    keeps 16-bit files as uint16. `transform(image, label)` replaces each sample. `items` lists each path and label.

    A label is a position in `synsets`: the folders' names, sorted, or else `classes`. Give a validation set the
    training set's `synsets` as its `classes`, and it may lack some folders.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        flag: int = 1,
        transform: Callable[[Any, Any], Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        root, self.__flag = _checked_root(type(self).__name__, root, flag), flag
        self.__glueball_transform__ = transform
        entries = _visible(root)
        folders, ignored = [path for path in entries if path.is_dir()], [path for path in entries if not path.is_dir()]
        self.synsets = _class_names(folders, classes)
        self.items: list[tuple[str, int]] = []
        labels = {name: label for label, name in enumerate(self.synsets)}
        extensions = EXTENSIONS.split()
        for folder in folders:
            for path in _files_under(folder, (root.resolve(),)):
                if path.suffix.lower() in extensions:
                    self.items.append((str(path), labels[_composed(folder)]))
                else:
                    ignored.append(path)
        rule = f"images lie in a folder for each class, as in {root / 'cat' / '1.jpg'}, and end in {EXTENSIONS}"
        if not self.items:
            raise ValueError(f"ImageFolderDataset: found nothing to read in {root}; {rule}")
        if ignored:
            warnings.warn(
                f"ImageFolderDataset: ignoring {len(ignored)} file(s), such as {ignored[0]}; {rule}", stacklevel=2
            )

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        image = read_image(path, self.__flag)
        return (image, label) if self.__glueball_transform__ is None else self.__glueball_transform__(image, label)


def _class_names(folders: list[Path], classes: Sequence[str] | None) -> list[str]:
    found = [_composed(folder) for folder in folders]
    if classes is None:
        return found
    if isinstance(classes, str | set | frozenset) or not all(isinstance(name, str) for name in classes):
        raise TypeError(f"ImageFolderDataset: classes must be a list of folders' names, not {classes!r}")
    names = [unicodedata.normalize("NFC", name) for name in classes]
    if len(set(names)) < len(names):
        raise ValueError(f"ImageFolderDataset: classes has {max(names, key=names.count)!r} more than once")
    if unknown := sorted(set(found) - set(names)):
        raise ValueError(
            f"ImageFolderDataset: {folders[0].parent} has the folders {unknown}, which are not among its classes; "
            "add them to classes, or move them away"
        )
    return names


def _composed(path: Path) -> str:
    """macOS stores accents apart from their letters, which would change the order and so the labels."""
    return unicodedata.normalize("NFC", path.name)


def _visible(folder: Path) -> list[Path]:
    shown = (path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _LEFT_BY_SYSTEMS)
    return sorted(shown, key=lambda path: (_composed(path), path.name))


def _files_under(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) not in ancestors:  # a link may lead back up
        for path in _visible(folder):
            yield from _files_under(path, (*ancestors, real)) if path.is_dir() else (path,)


class ImageListDataset(Dataset):
    """Listed images. A sample is an image as in `ImageFolderDataset`, and a vector of its labels.

    `imglist` is a list of `[label or labels, path]`, or the name of a file whose lines hold an index, the labels and a
    path, with tabs between them. Paths, the list's included, start from `root`. `items` has each path and its labels.
    These are float32 unless `dtype` is given, which whole numbers beyond its precision need.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] = ".",
        imglist: str | os.PathLike[str] | Iterable[Sequence[Any]] | None = None,
        flag: int = 1,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        root, self.__flag = _checked_root(type(self).__name__, root, flag), flag
        if imglist is None:
            raise ValueError("ImageListDataset: give imglist, a list of [label, path] or the name of a .lst file")
        if isinstance(imglist, str | os.PathLike):
            entries = list(_read_list(root / Path(imglist).expanduser()))
        else:
            entries = [_listed(position, entry) for position, entry in enumerate(imglist)]
        if not entries:
            raise ValueError(f"ImageListDataset: {imglist} lists no image")
        self.items = [(_located(root, path), _converted(path, labels, dtype)) for path, labels in entries]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, labels = self.items[idx]
        return read_image(path, self.__flag), array(labels, labels.dtype, cpu())


def _located(root: Path, name: str) -> str:
    path = root / name
    return str(root / name.replace("\\", "/") if "\\" in name and not path.exists() else path)


def _labels(given: Any) -> NDArray[Any]:
    """As Python's numbers, since an integer may be too large for any float."""
    labels = [_number(label) for label in numpy.array(given, object).ravel()]
    if not labels or any(label != label for label in labels):
        raise ValueError("a label is missing")
    return numpy.array(labels, object)


def _number(label: Any) -> int | float:
    with contextlib.suppress(TypeError, ValueError):
        return int(label) if isinstance(label, str) else operator.index(label)
    return float(label)


def _converted(path: str, labels: NDArray[Any], dtype: DTypeLike | None) -> NDArray[Any]:
    wanted, name = as_dtype(dtype, FLOAT32), f"ImageListDataset, for {path}"
    if not is_float(wanted) and any(label % 1 for label in labels):
        raise ValueError(
            f"{name}: the labels {labels.tolist()} are not whole numbers, so their dtype cannot be {wanted}"
        )
    if dtype is None:
        require_kept(name, labels, wanted, as_written=True)
    return labels.astype(wanted)


def _listed(position: int, entry: Any) -> tuple[str, NDArray[Any]]:
    try:
        *labels, path = entry
        return os.fspath(path), _labels(labels)
    except (TypeError, ValueError):
        raise ValueError(
            f"ImageListDataset: entry {position} must be [number or numbers, path], not {entry!r}"
        ) from None


def _read_list(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"ImageListDataset: cannot read {path}: {error}; save it as UTF-8") from None
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            fields = [field.strip() for field in next(csv.reader([line.rstrip()], delimiter="\t"), [])]
            if any(fields):
                index, *labels, name = fields
                float(index)
                if not name.strip("+-.0123456789"):  # without its path, a line ends in a label
                    raise ValueError("the path is missing")
                yield name, _labels(labels)
        except (ValueError, csv.Error):
            raise ValueError(
                f"ImageListDataset: line {number} of {path} is {line.rstrip()[:200]!r}; write an index, one or more "
                "labels (numbers such as 2 or 0.5) and a path, with tabs between them and no header"
            ) from None
