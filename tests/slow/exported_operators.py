"""Every entry of the operator table, in each of its dtypes, is right in onnxruntime or is refused at export."""

import re

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from exportable import flat, session_for
from glueball import np
from glueball.formats.graph.model import ExportError
from glueball.gluon import nn
from operator_table import ENTRIES, checks

REASONS = "has no counterpart|cast to float32|computes with complex|depends on an array's values|internal operator"


def compare(entry, dtype, path):
    def function(unused, *inputs):  # a model needs an input, and some entries have none
        return entry.call(entry.function, *inputs)

    inputs = [np.ones(1), *map(np.asarray, checks.inputs_for(entry, dtype))]
    try:
        mx.onnx.export(nn.HybridLambda(function), path, *inputs, batch_axis=[None] * len(inputs))
    except ExportError as error:
        if re.search(REASONS, str(error)):
            return
        raise
    results, expected = session_for(path)(inputs), list(map(numpy.array, flat(function(*inputs))))
    for got, wanted in zip(results[: len(expected)], expected, strict=True):  # written inputs follow
        if wanted.dtype.kind == "f":
            # Each of the two may be the table's tolerance from the truth.
            bound = 2 * checks.TOLERANCES[wanted.dtype.name] * float(numpy.finfo(wanted.dtype).eps)
            scale = float(abs(wanted).max(initial=1, where=numpy.isfinite(wanted)))
            assert_allclose(got, wanted, 0, bound * scale, err_msg=dtype, strict=True)
        else:
            assert_array_equal(got, wanted, dtype, strict=True)


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.reference and not entry.training], ids=str)
def test_entry(entry, tmp_path):
    for dtype in entry.dtypes:
        compare(entry, dtype, tmp_path / "net.onnx")
