"""Every entry of the operator table that runs in float16, in bfloat16: on the CPU, on a GPU and in onnxruntime."""

import re
import zlib

import numpy
import pytest
from numpy.testing import assert_allclose

import glueball as mx
from exportable import session_for, with_float32_ends
from glueball import np
from glueball.formats.graph.model import ExportError
from glueball.gluon import nn
from operator_table import ENTRIES, checks

CHOSEN = [entry for entry in ENTRIES if "float16" in entry.dtypes]
REASONS = "has no counterpart|cast to float32|computes with complex|depends on an array's values|internal operator"


@pytest.mark.parametrize("entry", CHOSEN, ids=str)
def test_on_the_cpu(entry):
    checks.check_bfloat16(entry, checks.LAYOUTS[zlib.crc32(str(entry).encode()) % len(checks.LAYOUTS)])


@pytest.mark.gpu
@pytest.mark.parametrize("entry", CHOSEN, ids=str)
def test_on_a_gpu(entry, gpu):
    checks.check_values(entry, "bfloat16", ["contiguous"])
    if entry.reference:
        checks.check_gradients_across_devices(entry, "bfloat16")


@pytest.mark.parametrize("entry", [entry for entry in CHOSEN if entry.reference and not entry.training], ids=str)
def test_in_onnxruntime(entry, tmp_path):
    function = with_float32_ends(lambda unused, *inputs: entry.call(entry.function, *inputs))
    given = [np.asarray(x, "float32" if x.dtype == "bfloat16" else None) for x in checks.inputs_for(entry, "bfloat16")]
    inputs = [np.ones(1), *given]
    try:
        path = mx.onnx.export(
            nn.HybridLambda(function), tmp_path / "net.onnx", *inputs, batch_axis=[None] * len(inputs)
        )
    except ExportError as error:
        if re.search(REASONS, str(error)):
            return
        raise
    for got, wanted in zip(session_for(path)(inputs), map(numpy.array, function(*inputs)), strict=False):
        scale = float(abs(wanted).max(initial=1, where=numpy.isfinite(wanted)))
        assert_allclose(got, wanted, 0, 2**-6 * scale * (wanted.dtype.kind == "f"), strict=True)
