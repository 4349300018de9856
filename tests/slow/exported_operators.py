"""Every entry of the operator table, in each of its dtypes, is right in onnxruntime or is refused at export.

So it is at other sizes, where a graph file has to give the same bits.
"""

import itertools
import re
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glueball as mx
from exportable import assert_same, flat, session_for
from glueball import np
from glueball.formats.graph import document
from glueball.formats.graph.model import ExportError
from glueball.gluon import SymbolBlock, nn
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


def outcome(run, inputs):
    try:
        return [numpy.array(x) for x in flat(run(*inputs))]
    except Exception as error:
        return error


@pytest.mark.filterwarnings("ignore:the (exported|ONNX)")
def test_the_entries_at_sizes_that_export_never_saw(tmp_path):
    """A refusal is no fault, but most calls have to run."""
    calls, taken = {"file": 0, "ONNX": 0}, {"file": 0, "ONNX": 0}
    for entry in (entry for entry in ENTRIES if entry.reference and entry.operands and not entry.training):
        dtype = "float32" if "float32" in entry.dtypes else entry.dtypes[0]

        def inputs(shapes, entry=entry, dtype=dtype):
            rng, operands = numpy.random.default_rng(0), zip(entry.operands, shapes, strict=True)
            return [np.asarray(x._replace(shape=tuple(shape)).values(rng, dtype)) for x, shape in operands]

        block = nn.HybridLambda(lambda *arrays, entry=entry: entry.call(entry.function, *arrays))
        example, forms = inputs([x.shape for x in entry.operands]), {}
        try:
            graph = document.from_bytes(Path(block.export(tmp_path / "net", inputs=example)[0]).read_bytes())
            forms["file"] = SymbolBlock(graph)
            session = session_for(mx.onnx.export(block, tmp_path / "net.onnx", *example))
            forms["ONNX"] = lambda *arrays, session=session: session(arrays)
        except ExportError as error:
            if not re.search(REASONS, str(error)):
                raise
        for pattern in ([1], [2], [7, 2, 5, 3], [1, 6, 4], [0, 3, 2], [3, 0, 2]) if forms else ():
            names = dict.fromkeys(size for x in graph.inputs for size in x.shape if isinstance(size, str))
            sizes = dict(zip(names, itertools.cycle(pattern)))
            shapes = [[sizes.get(size, size) for size in x.shape] for x in graph.inputs]
            if isinstance(wanted := outcome(block, inputs(shapes)), Exception):
                continue
            for name, run in forms.items():
                calls[name] += 1
                if not isinstance(got := outcome(run, inputs(shapes)), Exception):
                    taken[name] += 1
                    try:
                        assert_same(got[: len(wanted)], wanted, 1e-4 * (name == "ONNX"))
                    except AssertionError as error:
                        raise AssertionError(f"{entry} as {name} at {shapes}") from error
    print(calls, taken)
    assert taken["file"] > 0.98 * calls["file"]
    assert taken["ONNX"] > 0.85 * calls["ONNX"]
