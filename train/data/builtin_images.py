"""What MNIST and CIFAR share: a folder for their files, and images that are all in memory."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.backends.dtypes import INT32
from glueball.nd.core.asarray import array
from glueball.train.data.batchify import gather
from glueball.train.data.dataset import Dataset


def dataset_folder(name: str, root: str | os.PathLike[str] | None, contents: str) -> Path:
    """`root`, or else the data set's folder in this user's cache."""
    if root is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME", ""))
        root = (cache if cache.is_absolute() else Path.home() / ".cache") / "glueball" / "datasets" / name
    folder = Path(root).expanduser()
    if folder.is_file():
        raise NotADirectoryError(f"root must be the folder that holds {contents}, but {folder} is a file")
    return folder


class LabelledImages(Dataset):
    def __init__(self, images: NDArray[Any], labels: NDArray[Any], transform: Callable[[Any, Any], Any] | None) -> None:
        self.__data, self.__label = array(images, device=cpu()), labels.astype(INT32)
        self.__glueball_transform__ = transform

    def __getitem__(self, idx: Any) -> Any:
        sample = self.__data[idx], self.__label[idx]
        return sample if self.__glueball_transform__ is None else self.__glueball_transform__(*sample)

    def __len__(self) -> int:
        return len(self.__label)

    def __glueball_gather__(self, indices: Sequence[int]) -> Any:
        if self.__glueball_transform__ is not None:
            return None
        fields = [gather(self.__data, indices), gather(self.__label, indices)]
        return None if any(field is None for field in fields) else fields
