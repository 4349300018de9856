"""PyTorch's models, exported and run by onnxruntime with all its graph optimizations."""

import io
import os
import warnings

import numpy
import onnxruntime
import torch

from torch_models import build
from workloads import Entry, ManyLengths, Model


def prepare(workload: Model) -> Entry:
    is_dynamic = isinstance(workload, ManyLengths)
    file, x = io.BytesIO(), next(workload.inputs())[0] if is_dynamic else workload.batch()
    axes = {"x": {1: "tokens"}} if is_dynamic else None
    with warnings.catch_warnings(action="ignore"):  # of the exporter that needs no further package
        torch.onnx.export(
            build(workload), (torch.from_numpy(x),), file, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads()))
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    if is_dynamic:
        return workload.entry(lambda x: session.run(None, {"x": x})[0], numpy.asarray, numpy.asarray)
    return Entry(lambda: session.run(None, {"x": x}), lambda: session.run(None, {"x": x}))
