"""Data sets in RecordIO files."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from glueball.backends.device import cpu
from glueball.compat.files.recordio import MXIndexedRecordIO, unpack
from glueball.nd.core.asarray import array
from glueball.nd.files.streams import PathName, naming_errors
from glueball.train.data.dataset import Dataset
from glueball.train.data.image_decoding import decoded_pixels, require_flag


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes, in the order of the `.idx` file beside it."""

    def __init__(self, filename: PathName) -> None:
        path = Path(filename).expanduser().absolute()
        self.filename, self.idx_file = str(path), str(path.with_suffix(".idx"))
        self.__record = MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self.__record.read_idx(self.__record.keys[idx])

    def __len__(self) -> int:
        return len(self.__record.keys)


class ImageRecordDataset(RecordFileDataset):
    """Images with their labels in a `.rec` file. `flag` and `transform` are those of `ImageFolderDataset`."""

    def __init__(self, filename: PathName, flag: int = 1, transform: Callable[[Any, Any], Any] | None = None) -> None:
        require_flag("ImageRecordDataset", flag)
        super().__init__(filename)
        self.__flag, self.__glueball_transform__ = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record, name = RecordFileDataset.__getitem__(self, idx), f"{idx} of {self.filename}"
        with naming_errors(f"sample {name}"):
            header, encoded = unpack(record)
        image = array(decoded_pixels(io.BytesIO(encoded), name, self.__flag), device=cpu())
        if self.__glueball_transform__ is None:
            return image, header.label
        return self.__glueball_transform__(image, header.label)
