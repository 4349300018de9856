"""Reads a model's tensors, from the model itself or from files in its folder."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import DType
from glueball.formats.from_onnx.narrow import is_narrow
from glueball.formats.onnx.writer import load_onnx

_SUPPORTED = "FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 COMPLEX64 COMPLEX128"


def dtype_of(code: int) -> DType:
    onnx = load_onnx()
    kinds = onnx.TensorProto.DataType
    name = kinds.Name(code) if code in kinds.values() else str(code)
    if code in onnx.helper.get_all_tensor_dtypes():
        dtype: DType = numpy.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if name in _SUPPORTED.split() or is_narrow(dtype):
            return dtype
    raise NotImplementedError(f"the element type {name}")


def _confined(location: str, model: Path) -> Path:
    """The Hub's cache links each file of a folder into one store, so the folder of the model's target counts too."""
    target = Path(os.path.realpath(model.parent / location))
    is_inside = target.is_relative_to(os.path.realpath(model.parent))
    is_beside_target = target.parent == Path(os.path.realpath(model)).parent
    in_hub_cache = is_beside_target and target.parent.name == "blobs"
    if os.path.isabs(location) or ".." in Path(location).parts or not (is_inside or in_hub_cache):
        raise ValueError(f"the external data {location!r} lies outside the model's folder; move it into that")
    if not target.is_file():
        raise FileNotFoundError(f"{model} keeps its weights in {location!r}, which is not a file in its folder")
    return target


def _external(tensor: Any, dtype: DType, model: Path) -> NDArray[Any]:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    path = _confined(fields.get("location", ""), model)
    count, offset = math.prod(tensor.dims), int(fields.get("offset", 0))
    bits = int(re.findall(r"\d+", dtype.name)[0]) if is_narrow(dtype) else 8 * dtype.itemsize
    length = -(-count * bits // 8)
    if int(fields.get("length", length)) != length or not 0 <= offset <= path.stat().st_size - length:
        raise ValueError(f"the tensor {tensor.name!r} needs {length} bytes, which are not at {offset} in {path.name}")
    if is_narrow(dtype):
        onnx, raw = load_onnx(), numpy.fromfile(path, "uint8", length, offset=offset).tobytes()
        inline = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        return numpy.asarray(onnx.numpy_helper.to_array(inline))
    return numpy.fromfile(path, dtype, count, offset=offset).reshape(tuple(tensor.dims))


def values_of(tensor: Any, model: Path) -> NDArray[Any]:
    onnx, dtype = load_onnx(), dtype_of(tensor.data_type)
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has the shape {tuple(tensor.dims)}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        return _external(tensor, dtype, model)
    return numpy.asarray(onnx.numpy_helper.to_array(tensor))
