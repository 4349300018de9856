"""Runs ONNX's own node tests on `onnx.load`."""

import importlib
import re
import warnings

import numpy
import onnx
from onnx.backend.test.case import node

import glueball as mx


def cases_of(*modules):
    """All of them, if no module of `onnx.backend.test.case.node` is named."""
    with warnings.catch_warnings(), numpy.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if not modules:
            return node.collect_testcases()
        for name in modules:
            importlib.import_module(f"{node.__name__}.{name}")
    return list(node._NodeTestCases)


def is_numeric(case):
    """Whether it takes and gives only tensors of numbers, be they of 4 or 8 bits."""
    types = [value.type for value in (*case.model.graph.input, *case.model.graph.output)]
    return all(x.HasField("tensor_type") and x.tensor_type.elem_type != onnx.TensorProto.STRING for x in types)


def _values(given):
    """Integers of under 8 bits as bytes, and floats of under 16 bits as float32."""
    x = onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else numpy.asarray(given)
    if re.match(r"float[468]_", x.dtype.name):
        return x.astype("float32")
    return x.astype(f"{x.dtype.name[:-1]}8") if re.fullmatch(r"u?int[24]", x.dtype.name) else x


def load(case, folder):
    onnx.save(case.model, folder / "case.onnx")
    return mx.onnx.load(folder / "case.onnx")


def check(case, block):
    """With the tolerances of ONNX's own runner."""
    for inputs, outputs in case.data_sets:
        results = block(*(mx.np.array(x, x.dtype) for x in map(_values, inputs)))
        results = results if isinstance(results, tuple) else [results]
        for result, expected in zip(results, map(_values, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            if expected.dtype.kind in "biu":
                numpy.testing.assert_array_equal(result.asnumpy(), expected)
            else:
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                wide = result.astype("float64").asnumpy(), expected.astype("float64")
                numpy.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)
