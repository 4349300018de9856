"""Writes a model with its weights: inside it or, if a protocol buffer cannot hold them, in a data file beside it.

A data file is named after its digest. So no model ever finds other weights under the name that it holds, whether the
writer was killed between the two renames or the model has been copied or renamed since.
"""

import contextlib
import glob
import hashlib
import mmap
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from glueball.formats.graph.model import ExportError
from glueball.formats.onnx.writer import load_onnx
from glueball.nd.files import replacing, replacing_all
from glueball.nd.files.snapshots import Frozen

MOST_BYTES = 2**31 - 2**20  # of a protocol buffer, with some to spare
_LEAST_EXTERNAL_BYTES = 1024  # shape inference reads the small constants, and only from the model
_BYTES_BESIDE_VALUES = 256  # of a tensor's fields, at most, without its name
_PAGE = 4096  # a runtime can map a tensor that starts at one
_DIGITS = 16


def data_files(path: str | os.PathLike[str]) -> list[Path]:
    """Those that were written for the model which is now at this path."""
    model = Path(os.path.realpath(path))
    beside = list(model.parent.glob(f"{glob.escape(model.name)}.{'[0-9a-f]' * _DIGITS}.data"))
    if beside and model.is_file() and model.stat().st_size:
        with (
            contextlib.suppress(OSError),
            model.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            return [data for data in beside if content.find(os.fsencode(data.name)) >= 0]
    return []


def _embed(model: Any, tensors: Mapping[str, Frozen]) -> None:
    for name, array in tensors.items():  # one at a time, since each step on the way copies
        model.graph.initializer.append(load_onnx().numpy_helper.from_array(array.read(), name))


def _padding(array: Frozen) -> int:
    return -array.nbytes % _PAGE


def _content(tensors: Mapping[str, Frozen]) -> Iterator[bytes | memoryview]:
    for array in tensors.values():
        yield from (piece.data for piece in array.pieces())
        yield bytes(_padding(array))


def _refer(model: Any, tensors: Mapping[str, Frozen], location: str) -> None:
    onnx, offset = load_onnx(), 0
    for name, array in tensors.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = model.graph.initializer.add(name=name, data_type=code, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        offset += array.nbytes + _padding(array)


def _write_both(path: str | os.PathLike[str], model: Any, tensors: Mapping[str, Frozen]) -> Path:
    """Gives the data file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ExportError(f"cannot export to {path}: a model over 2 GiB needs a data file beside a regular file")
    external = {name: array for name, array in tensors.items() if array.nbytes >= _LEAST_EXTERNAL_BYTES}
    digest, target = hashlib.sha256(), Path(os.path.realpath(path))
    for piece in _content(external):
        digest.update(piece)
    data = target.with_name(f"{target.name}.{digest.hexdigest()[:_DIGITS]}.data")
    _embed(model, {name: array for name, array in tensors.items() if name not in external})
    _refer(model, external, data.name)
    with replacing_all(data, path) as (data_file, model_file):
        # The weights are as private as the model.
        os.chmod(data_file.fileno(), stat.S_IMODE(os.fstat(model_file.fileno()).st_mode))
        data_file.writelines(_content(external))
        model_file.write(model.SerializeToString())
    return data


def write_model(path: str | os.PathLike[str], model: Any, tensors: Mapping[str, Frozen]) -> None:
    """`tensors` become the model's initializers. The data file of the model that it replaces is removed."""
    stale = set(data_files(path))
    size = model.ByteSize() + sum(x.nbytes + len(name.encode()) + _BYTES_BESIDE_VALUES for name, x in tensors.items())
    if size > MOST_BYTES:
        stale.discard(_write_both(path, model, tensors))
    else:
        _embed(model, tensors)
        with replacing(path) as file:
            file.write(model.SerializeToString())
    for data in stale:
        with contextlib.suppress(OSError):  # the new model is in place, and does not read it
            data.unlink()
