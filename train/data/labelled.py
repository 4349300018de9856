"""The base of data sets whose images are all in memory."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.backends.dtypes import INT32
from glueball.nd.core.asarray import array
from glueball.train.data.batching import gather
from glueball.train.data.dataset import Dataset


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
