"""Operators that take positions or lengths. Those may be floats."""

from typing import Any

from glueball.compat.operators.table import operator, with_an_axis
from glueball.nd.ops.indexing import index_arrays, selecting
from glueball.nd.ops.manipulation import joining
from glueball.nd.ops.nn import sequences
from glueball.nd.ops.npx import indexing
from glueball.nd.ops.primitives import take as taking
from glueball.pyx.array import ndarray


def _whole(positions: ndarray) -> ndarray:
    return positions.astype("int64", copy=False)


operator("take")(lambda a, indices, axis=0, mode="clip": taking.take(a, _whole(indices), axis, mode))
operator("batch_take choose_element_0index")(lambda a, indices: indexing.pick_clipped(a, _whole(indices), 1))
operator("gather_nd")(lambda data, indices: with_an_axis(indexing.gather_nd(data, _whole(indices))))
operator("scatter_nd")(lambda data, indices, shape: indexing.scatter_nd(data, _whole(indices), shape))
operator("SequenceMask _npx_sequence_mask")(sequences.sequence_mask)
operator("SequenceLast")(sequences.sequence_last)
operator("SequenceReverse")(sequences.sequence_reverse)
operator("_contrib_boolean_mask")(lambda data, index, axis=0: selecting.compress(index != 0, data, axis))


@operator("pick _npx_pick")
def _pick(data: ndarray, index: ndarray, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> ndarray:
    return with_an_axis(indexing.pick(data, _whole(index), axis, mode, bool(keepdims)))


@operator("one_hot _npx_one_hot")
def _one_hot(
    indices: ndarray, depth: int, on_value: float = 1, off_value: float = 0, dtype: Any = "float32"
) -> ndarray:
    return indexing.one_hot_or_off(_whole(indices), depth, on_value, off_value, dtype)


@operator("_contrib_index_copy")
def _index_copy(old_tensor: ndarray, index_vector: ndarray, new_tensor: ndarray) -> ndarray:
    result = old_tensor.copy()
    result[_whole(index_vector)] = new_tensor
    return result


@operator("ravel_multi_index")
def _ravel_multi_index(data: ndarray, shape: Any) -> ndarray:
    return index_arrays.ravel_multi_index(tuple(_whole(data)), shape).astype(data.dtype)


@operator("unravel_index")
def _unravel_index(data: ndarray, shape: Any) -> ndarray:
    return joining.stack(index_arrays.unravel_index(_whole(data), shape)).astype(data.dtype)
