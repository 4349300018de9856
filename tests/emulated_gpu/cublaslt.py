"""The part of nvmath's binding of cuBLASLt that is used, from cuBLASLt's documentation."""

import ctypes
import enum
import itertools
from types import SimpleNamespace

import numpy

from emulated_gpu import cublas, memory, runtime

Epilogue = enum.IntEnum("Epilogue", {"DEFAULT": 1, "BIAS": 4})
ReductionScheme = enum.IntEnum("ReductionScheme", {"COMPUTE_TYPE": 2})
MatmulAlgoConfigAttribute = enum.IntEnum("MatmulAlgoConfigAttribute", {"ID": 0, "REDUCTION_SCHEME": 3})
MatmulDescAttribute = enum.IntEnum(
    "MatmulDescAttribute", {"TRANSA": 3, "TRANSB": 4, "EPILOGUE": 7, "BIAS_POINTER": 8, "BIAS_BATCH_STRIDE": 10}
)
MatrixLayoutAttribute = enum.IntEnum("MatrixLayoutAttribute", {"BATCH_COUNT": 5, "STRIDED_BATCH_OFFSET": 6})
MatmulPreferenceAttribute = enum.IntEnum(
    "MatmulPreferenceAttribute",
    {"MAX_WORKSPACE_BYTES": 1, "REDUCTION_SCHEME_MASK": 3}
    | {f"MIN_ALIGNMENT_{matrix}_BYTES": number for number, matrix in enumerate("ABCD", 5)},
)
# The other attributes have four bytes.
WIDE_ATTRIBUTES = {"BIAS_POINTER", "BIAS_BATCH_STRIDE", "STRIDED_BATCH_OFFSET", "MAX_WORKSPACE_BYTES"}
matmul_heuristic_result_dtype = numpy.dtype(
    [
        ("algo", [("data_", "u8", 8)]),
        ("workspace_size", "u8"),
        ("state", "i4"),
        ("waves_count", "f4"),
        ("reserved", "i4", 4),
    ]
)
_WORKSPACE = 512
_objects, _numbers = {}, itertools.count(1)


class cuBLASLtError(Exception):
    def __init__(self, status):
        self.status = status


def _new(kind, **fields):
    _objects[kind, number := next(_numbers)] = SimpleNamespace(**fields)
    return number


def _set(target, attribute, address, nbytes):
    assert nbytes == (8 if attribute.name in WIDE_ATTRIBUTES else 4)
    setattr(target, attribute.name, int.from_bytes(ctypes.string_at(address, nbytes), "little"))


def get_version():
    return 130000


def create():
    return _new("handle", device=memory.current_device())


def matmul_desc_create(compute_type, scale_type):
    assert scale_type == (1 if compute_type == 70 else 0)
    return _new("operation", compute=compute_type, TRANSA=0, TRANSB=0, EPILOGUE=1, BIAS_BATCH_STRIDE=0)


def matmul_desc_set_attribute(matmul_desc, attr, buf, size_in_bytes):
    _set(_objects["operation", matmul_desc], MatmulDescAttribute(attr), buf, size_in_bytes)


def matmul_desc_destroy(matmul_desc):
    del _objects["operation", matmul_desc]


def matrix_layout_create(type, rows, cols, ld):
    return _new("layout", type=type, shape=(rows, cols), leading=ld, BATCH_COUNT=1, STRIDED_BATCH_OFFSET=0)


def matrix_layout_set_attribute(mat_layout, attr, buf, size_in_bytes):
    _set(_objects["layout", mat_layout], MatrixLayoutAttribute(attr), buf, size_in_bytes)


def matrix_layout_destroy(mat_layout):
    del _objects["layout", mat_layout]


def matmul_preference_create():
    return _new("preference", REDUCTION_SCHEME_MASK=7, **{f"MIN_ALIGNMENT_{x}_BYTES": 256 for x in "ABCD"})


def matmul_preference_set_attribute(pref, attr, buf, size_in_bytes):
    _set(_objects["preference", pref], MatmulPreferenceAttribute(attr), buf, size_in_bytes)


def matmul_preference_destroy(pref):
    del _objects["preference", pref]


def _result_at(address):
    nbytes = matmul_heuristic_result_dtype.itemsize
    return numpy.frombuffer((ctypes.c_char * nbytes).from_address(address), matmul_heuristic_result_dtype)


def matmul_algo_get_heuristic(
    light_handle, operation_desc, adesc, bdesc, cdesc, ddesc, preference, requested_algo_count,
    heuristic_results_array, return_algo_count,
):  # fmt: skip
    """The algorithm needs all the alignment that the preference promises."""
    wanted, result = _objects["preference", preference], _result_at(heuristic_results_array)
    assert _objects["handle", light_handle].device == memory.current_device()
    assert wanted.REDUCTION_SCHEME_MASK == ReductionScheme.COMPUTE_TYPE, "partial sums may be rounded"
    assert requested_algo_count == 1
    result["algo"]["data_"][0, :5] = [operation_desc, *(getattr(wanted, f"MIN_ALIGNMENT_{x}_BYTES") for x in "ABCD")]
    result["workspace_size"] = min(_WORKSPACE, wanted.MAX_WORKSPACE_BYTES)
    ctypes.c_int.from_address(return_algo_count).value = 1


def matmul_algo_config_get_attribute(algo, attr, buf, size_in_bytes, size_written):
    assert size_in_bytes == 4
    ctypes.c_int32.from_address(buf).value = MatmulAlgoConfigAttribute(attr)
    ctypes.c_size_t.from_address(size_written).value = 4


def _stack(address, layout, is_transposed=False):
    shape = layout.shape[::-1] if is_transposed else layout.shape
    return cublas.stack(
        address, layout.type, layout.BATCH_COUNT, *shape, layout.leading, layout.STRIDED_BATCH_OFFSET, is_transposed
    )


def matmul(
    light_handle, compute_desc, alpha, a, adesc, b, bdesc, beta, c, cdesc, d, ddesc, algo, workspace,
    workspace_size_in_bytes, stream,
):  # fmt: skip
    operation = SimpleNamespace(**vars(_objects["operation", compute_desc]))  # as it is now
    left, right, out = (_objects["layout", each] for each in (adesc, bdesc, ddesc))
    chosen_for, *alignments = _result_at(algo)["algo"]["data_"][0, :5].tolist()
    assert _objects["handle", light_handle].device == memory.current_device()
    assert (chosen_for, c, cdesc) == (compute_desc, d, ddesc)
    assert not any(address % alignment for address, alignment in zip((a, b, c, d), alignments, strict=True))
    assert workspace % 16 == 0
    assert workspace_size_in_bytes >= _WORKSPACE
    assert (operation.compute, left.type, out.type) in cublas.SUPPORTED
    assert (left.type, left.BATCH_COUNT, left.BATCH_COUNT) == (right.type, right.BATCH_COUNT, out.BATCH_COUNT)
    scalar = ctypes.c_double if operation.compute == 70 else ctypes.c_float
    assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)

    def work():
        memory.counts["launches"] += 1
        memory.view(workspace, [_WORKSPACE], "uint8", [1])[...] = 0xEE
        result, rows = _stack(d, out), out.shape[0]
        sums = cublas.product(_stack(a, left, operation.TRANSA), _stack(b, right, operation.TRANSB), operation.compute)
        assert sums.shape == result.shape
        with numpy.errstate(all="ignore"):
            if operation.EPILOGUE == Epilogue.BIAS:
                stride = operation.BIAS_BATCH_STRIDE
                sums += cublas.stack(operation.BIAS_POINTER, out.type, out.BATCH_COUNT, rows, 1, rows, stride)
            result[...] = sums

    runtime.enqueue(work, stream)
