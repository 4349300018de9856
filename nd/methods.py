"""Connects the compiled array class to the operators: its methods, and the hooks behind Python's operators."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from glueball.backends.cuda import transfers
from glueball.backends.device import Device, current_device
from glueball.backends.shapes import Ints, one_axis
from glueball.nd.autograd import variables
from glueball.nd.autograd.backward import propagate
from glueball.nd.core import asarray, conversion, cuda_interface, size_values, tape, tape_exits, views, writes
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.operator import OPERATORS
from glueball.nd.interop import dlpack, numpy_attributes, numpy_protocols, printing
from glueball.nd.interop.array_api.versions import array_namespace
from glueball.nd.ops import sorting
from glueball.nd.ops.creation import matrices
from glueball.nd.ops.indexing import getitem, inserting, selecting
from glueball.nd.ops.linalg import matmul, vector_products
from glueball.nd.ops.manipulation import tiling
from glueball.nd.ops.manipulation.axes import matrix_transpose
from glueball.nd.ops.math import rounding
from glueball.nd.ops.primitives import elementwise, mixed_dtypes
from glueball.nd.ops.primitives.take import take
from glueball.nd.ops.reductions import basic, cumulative
from glueball.pyx.array import add_methods, ndarray, set_hooks
from glueball.pyx.operation import operation


def asnumpy(self: ndarray) -> NDArray[Any]:
    """A copy of the values as a NumPy array."""
    return self._read().copy()


def item(self: ndarray, *index: Any) -> Any:
    """The only element, or the one at an index, as a Python number."""
    return self._read().item(*index)


def tolist(self: ndarray) -> Any:
    """The values as nested lists of Python numbers."""
    return self._read().tolist()


def tobytes(self: ndarray, order: Literal["C", "F", "A"] = "C") -> bytes:
    """The elements' bytes."""
    tape_exits.require_no_gradient(self, "tobytes")
    return self._read().tobytes(order)


def wait_to_read(self: ndarray) -> None:
    """Return once the values are computed, which on the CPU they always are."""
    transfers.wait_for(self)


def copy(self: ndarray, order: str = "C") -> ndarray:
    """A C-ordered copy."""
    return conversion.COPY(self) if order == "C" else tiling.copy(self, order=order)


@operation
def copyto(self: ndarray, other: ndarray | Device) -> ndarray:
    """Copy the values into another array of the same shape, or to a device, and return the copy."""
    if not isinstance(other, ndarray):
        return asarray.array(self, device=other)
    if other.shape != self.shape:
        raise ValueError(f"copyto: shapes {self.shape} and {other.shape} must be the same")
    writes.assign(other, self.to_device(other.device), "copyto")
    return other


@accepts_ctx
def to_device(self: ndarray, device: Device | None = None, *, stream: None = None) -> ndarray:
    """A copy on `device`, or the array itself if it is there already."""
    if stream is not None:
        raise ValueError(
            f"to_device: stream must be None, since a GPU's work goes to CuPy's current stream, not {stream!r}"
        )
    return conversion.to_device(self, device)


def reshape(self: ndarray, *shape: Any, order: str = "C", copy: bool | None = None) -> ndarray:
    """The elements in another shape, given as a tuple or as separate sizes; see `np.reshape`."""
    return views.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def transpose(self: ndarray, *axes: Any) -> ndarray:
    """A view with the axes in this order, by default reversed."""
    return views.transpose(self, axes[0] if len(axes) == 1 else (axes or None))


@operation
def flatten(self: ndarray, order: str = "C") -> ndarray:
    """A copy of the elements along one axis."""
    return views.reshape(self, self.size, order, copy=True)


def clip(
    self: ndarray, min: ArrayLike | None = None, max: ArrayLike | None = None, out: ndarray | None = None
) -> ndarray:
    """The values limited to a range; a bound of None is open."""
    return elementwise.clip(self, min, max, out)


@operation
def fill(self: ndarray, value: ArrayLike) -> None:
    """Set every element to one number."""
    number = asarray.as_array(value, self.dtype, self.device)
    if number.ndim:
        raise ValueError(f"fill: expected one number, not shape {number.shape}; use x[...] = values")
    writes.assign(self, number, "fill")


@operation
def sort(
    self: ndarray,
    axis: int = -1,
    descending: bool | str | None = False,
    stable: bool | None = None,
    *,
    kind: str | None = None,
) -> None:
    """Sort in place; `np.sort` gives a sorted copy."""
    along = one_axis("sort", axis, self.ndim)
    writes.compute_into(self, lambda x: sorting.sort(x, along, descending, stable, kind=kind), self, what="sort")


@operation
def partition(self: ndarray, kth: Ints, axis: int = -1, kind: str = "introselect") -> None:
    """Partition in place; `np.partition` gives a copy."""
    along = one_axis("partition", axis, self.ndim)
    writes.compute_into(self, lambda x: sorting.partition(x, kth, along, kind), self, what="partition")


def compress(self: ndarray, condition: ArrayLike, axis: int | None = None, out: ndarray | None = None) -> ndarray:
    """The slices along an axis where the condition holds."""
    return selecting.compress(condition, self, axis, out)


def put(self: ndarray, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
    """Write values at positions that count through all the elements."""
    inserting.put(self, indices, values, mode)


def drop_grad(self: ndarray) -> None:
    """Undo `attach_grad`, and free the gradient."""
    if (gradient := self.grad) is not None:
        variables.mark_variables(self, gradient, "null")


def backward(
    self: ndarray, out_grad: ArrayLike | None = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Compute the gradient of this array, weighted by `out_grad` or by ones; see `autograd.backward`."""
    variables.backward([self], [out_grad], retain_graph, train_mode)


def _set_grad(self: ndarray, value: object) -> None:
    """`x.grad /= n` ends by assigning the gradient that it has already changed."""
    if value is not self.grad:
        raise AttributeError("grad cannot be replaced; write into it with x.grad[...] = values, or use mark_variables")


def _round(self: ndarray, ndigits: int | None = None) -> Any:
    if self.ndim:
        raise TypeError(f"round() takes only a 0-d array, not one of shape {self.shape}; use np.rint")
    return round(self.item(), ndigits)


def _to_integer(function: Callable[[Any], int]) -> Callable[[ndarray], int]:
    """Without these methods `math` goes through a float, which cannot hold every int64."""

    def method(self: ndarray) -> int:
        if self.size != 1:
            raise TypeError(f"math.{function.__name__} takes only an array of one element, not of shape {self.shape}")
        return function(self.item())

    return method


def _reduce(self: ndarray) -> tuple[Any, Sequence[Any]]:
    """A pickle holds the values alone: no views, no gradient and no tape."""
    tape_exits.require_no_gradient(self, "pickling")
    return asarray.array, (self.asnumpy(), self.dtype, self.device)


def install() -> None:
    # Pickles name these two, and must keep opening when the private modules move.
    asarray.array.__module__ = "glueball.np"
    Device.__module__ = "glueball"
    tape.propagate = propagate
    _set_hooks()
    _add_methods()


def _set_hooks() -> None:
    arithmetic = "add subtract multiply divide floor_divide remainder negative absolute"
    logic = "equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor invert"
    set_hooks(
        upload=transfers.upload,
        download=transfers.download,
        copy_storage=transfers.copy_storage,
        gpu_number=transfers.number,
        **{name: OPERATORS[name] for name in f"{arithmetic} {logic} left_shift right_shift index copy".split()},
        positive=conversion.COPY,
        power=elementwise.raise_to,
        matmul=matmul.matmul,
        in_place=writes.in_place,
        read_advanced=getitem.read_advanced,
        setitem=getitem.setitem,
        record=tape.record,
        relink=writes.relink,
        before_becoming_numpy=tape_exits.before_becoming_numpy,
        before_becoming_number=tape_exits.before_becoming_number,
        as_operands=asarray.as_operands,
        from_size=size_values.from_size,
        apply_widened=mixed_dtypes.apply_widened,
        current_device=current_device,
        str=printing.array_str,
        repr=printing.array_repr,
    )


def _add_methods() -> None:
    methods = (
        *(asnumpy, item, tolist, wait_to_read, copy, copyto, reshape, transpose, flatten, clip, backward),
        *(conversion.astype, to_device, variables.attach_grad, matmul.dot),
        *(dlpack.to_dlpack_for_read, dlpack.to_dlpack_for_write),
        *(tobytes, fill, sort, partition, compress, drop_grad, elementwise.conjugate, rounding.round),
        *(sorting.argsort, sorting.argpartition, sorting.searchsorted, cumulative.cumsum, cumulative.cumprod),
        *(take, selecting.nonzero, selecting.choose, put, tiling.repeat, tiling.tile),
        *(matrices.diagonal, vector_products.trace),
        *(views.broadcast_to, views.detach, views.swapaxes, views.squeeze, views.ravel),
        *(basic.sum, basic.prod, basic.mean, basic.var, basic.std, basic.max, basic.min),
        *(basic.argmax, basic.argmin, basic.any, basic.all),
    )
    device = property(lambda self: self.device, doc="Another name for `device`.")
    add_methods(
        **{method.__name__: method for method in methods},
        T=property(transpose, doc="A view with the axes reversed."),
        grad=property(variables.gradient_of, _set_grad),
        mT=property(matrix_transpose),
        real=property(numpy_attributes.real),
        imag=property(numpy_attributes.imag),
        flat=property(numpy_attributes.FlatView, numpy_attributes.set_flat),
        base=property(numpy_attributes.base),
        flags=property(numpy_attributes.flags),
        stype=property(lambda self: "default", doc="How the elements are stored, which is always densely."),
        ctx=device,
        context=device,
        as_in_ctx=conversion.to_device,
        as_in_context=conversion.to_device,
        conj=elementwise.conjugate,
        __format__=printing.formatted,
        __dlpack__=dlpack.dlpack,
        __dlpack_device__=dlpack.dlpack_device,
        __cuda_array_interface__=property(cuda_interface.cuda_array_interface),
        __array_namespace__=array_namespace,
        __array_ufunc__=numpy_protocols.array_ufunc,
        __array_function__=numpy_protocols.array_function,
        __round__=_round,
        __floor__=_to_integer(math.floor),
        __ceil__=_to_integer(math.ceil),
        __trunc__=_to_integer(math.trunc),
        __copy__=copy,
        __deepcopy__=lambda self, memo: copy(self),
        __reduce__=_reduce,
    )
