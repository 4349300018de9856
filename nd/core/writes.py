"""Writing into arrays, so that version counters, views, the tape and the tracer all stay right."""

from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import dtype_kind, is_float
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape, are_certainly_equal, broadcasts_to
from glueball.nd.core import views
from glueball.nd.core.asarray import as_array, number_like
from glueball.nd.core.callsite import user_line
from glueball.nd.core.conversion import CAST, COPY
from glueball.nd.core.operator import Elementwise, Kind, Operator
from glueball.nd.core.tape import Edge, Flow, Leaf, Node, OperatorNode, Owned, Selection, Steps, is_differentiable
from glueball.nd.core.value_checks import exact_in
from glueball.nd.core.versions import announce_write, save
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call, edge_of
from glueball.pyx.exchange import address_of
from glueball.pyx.operation import operation
from glueball.pyx.sizes import Valuation
from glueball.pyx.state import current_state

# Below this size, a temporary costs less than the checks that could spare it.
_WORTH_NO_TEMPORARY = 1 << 14


def _lower_store(builder: Builder, call: Call, target: Buffer, *operands: Buffer) -> list[Buffer]:
    if call.attrs is None:
        pointwise.copy(builder, target, *operands)
    elif isinstance(call.attrs, Elementwise):
        writer = pointwise.PointwiseWriter(builder, target.shape)
        result = call.attrs.emit(writer, None, [writer.load(x) for x in operands])
        writer.finish([writer.cast(result, target.dtype)], [target])
    else:
        update, attrs = call.attrs
        update.change(builder, attrs, target, *operands)
    return []


# The one operator with an effect: a copy, an elementwise operator or an update, straight into its first input. It
# never reaches the tape or a graph.
STORE = Operator("store", Kind.OPAQUE, infer=lambda attrs, *inputs: [], lowering=_lower_store, gradient=None)


def may_overlap(a: ndarray, b: ndarray) -> bool:
    first, second = a._storage, b._storage
    if first is second or (first.owner is None and second.owner is None):
        return first is second
    # Imported memory may have left Glueball by a way that kept no note of its storage.
    return -second.nbytes < address_of(second) - address_of(first) < first.nbytes


def _apart_from(target: ndarray, value: ndarray) -> ndarray:
    """As in NumPy, all of a value is read before any of it is written."""
    return COPY.execute(value)[0] if may_overlap(target, value) else value


def perform(target: ndarray, value: ndarray, selection: Selection | None = None) -> None:
    if selection is None:
        STORE.execute(target, _apart_from(target, value))
    else:
        STORE.execute(target, _apart_from(target, value), *selection.indices, attrs=selection[:2])


def store(target: ndarray, value: ndarray, what: str) -> None:
    """A write that neither the tape nor the tracer follows, of a value that is known to fit."""
    announce_write(target, what)
    note_unrecorded_write(target, what)
    perform(target, value)


def write(target: ndarray, value: ndarray, what: str, selection: Selection | None = None) -> None:
    """`value` has the target's dtype, and the shape of the target or of the selection from it."""
    state = current_state()
    if selection is not None:
        indices = [index.copy() if may_overlap(target, index) else index for index in selection.indices]
        selection = selection._replace(indices=indices)
    is_deferred = state.tracer is not None and state.tracer.write(target, value, selection, what)
    if is_deferred is None:  # abstract evaluation, which writes nothing
        return
    announce_write(target, what)
    if not is_deferred:
        perform(target, value, selection)
    if state.recording:
        record_write(target, edge_of(value), selection, value.shape)
    elif not is_deferred:
        note_unrecorded_write(target, what, selection is not None)


def require_writable(target: ndarray) -> None:
    if target._read_only:
        raise ValueError(
            f"cannot write to this array of shape {target.shape}: it is broadcast or otherwise read-only; "
            "write to a copy"
        )


def value_for(target: ndarray, value: Any, shape: Shape) -> ndarray:
    """What is assigned, as an array that broadcasts to `shape`."""
    require_writable(target)
    result = as_array(value, target.dtype, target.device)
    if result.device is not target.device:
        raise ValueError(f"cannot write an array on {result.device} into one on {target.device}; use to_device first")
    if result.dtype.kind == "c" and dtype_kind(target.dtype) in "iuf":
        raise TypeError(f"cannot write {result.dtype} into an array of {target.dtype}; take its real part first")
    if result.dtype != target.dtype:
        result = exact_in("assignment", result, target.dtype)
    extra = result.ndim - len(shape)
    if extra > 0 and all(size == 1 for size in result.shape[:extra]):
        result = result.reshape(result.shape[extra:])
    if not broadcasts_to(result.shape, shape):
        raise ValueError(f"cannot write a value of shape {result.shape} into shape {shape}: it does not broadcast")
    return result


def fitted(value: ndarray, target: ndarray, shape: Shape) -> ndarray:
    if is_float(value.dtype) and target.dtype.kind in "iu":
        value = CAST(value, attrs=target.dtype)  # unlike astype, it passes an integer result's gradient on
    value = value.astype(target.dtype, copy=False)
    return value if are_certainly_equal(value.shape, shape) else views.BROADCAST(value, attrs=shape)


@operation
def assign(target: ndarray, value: Any, what: str = "an assignment") -> None:
    """`target[...] = value`"""
    value, state = value_for(target, value, target.shape), current_state()
    if state.recording or state.tracer is not None:
        write(target, fitted(value, target, target.shape), what)
    else:
        store(target, value, what)


def _require_fit(what: str, out: ndarray, result: ndarray, broadcasts: bool) -> None:
    if not (broadcasts_to(result.shape, out.shape) if broadcasts else result.shape == out.shape):
        raise ValueError(f"{what}: a result of shape {result.shape} does not fit an array of shape {out.shape}")
    kinds = "buifc"
    if kinds.index(dtype_kind(result.dtype)) > kinds.index(dtype_kind(out.dtype)):
        raise TypeError(f"{what}: a result of {result.dtype} does not fit an array of {out.dtype}; cast it with astype")


def into(out: ndarray | None, result: ndarray, what: str = "out=", broadcasts: bool = False) -> ndarray:
    """Finish a function that takes `out=`, or an in-place operator. Only an elementwise one `broadcasts`."""
    if out is None:
        return result
    if not isinstance(out, ndarray):
        raise TypeError(f"{what}: expected an array to write into, not {type(out).__name__}")
    _require_fit(what, out, result, broadcasts)
    assign(out, result, what)
    return out


def compute_into(
    out: ndarray | None, function: Callable[..., ndarray], *operands: Any, what: str = "out=", broadcasts: bool = True
) -> ndarray:
    if not isinstance(out, ndarray):
        return into(out, function(*operands), what)
    state = current_state()
    if state.recording:
        # The gradient may need an operand whose memory is about to be written.
        operands = tuple(x.copy() if isinstance(x, ndarray) and may_overlap(out, x) else x for x in operands)
    elif isinstance(function, Elementwise) and not (state.tracer or state.inspector or out.size < _WORTH_NO_TEMPORARY):
        arrays = function.operands(*operands)
        if arrays is not None and (call := function.prepare(arrays, None)).device is out.device:
            return _compute_in_place(out, call, arrays, what)
    return into(out, function(*operands), what, broadcasts)


def _compute_in_place(out: ndarray, call: Call, operands: Sequence[ndarray], what: str) -> ndarray:
    _require_fit(what, out, call.outputs[0], broadcasts=True)
    require_writable(out)
    operands = [x if x._same_elements(out) and x.dtype == out.dtype else _apart_from(out, x) for x in operands]
    announce_write(out, what)
    note_unrecorded_write(out, what)
    STORE.execute(out, *operands, attrs=call.op)
    return out


@operation
def in_place(function: Callable[..., ndarray], symbol: str, array: ndarray, other: Any) -> ndarray:
    # Only a matmul can be smaller than its first operand.
    return compute_into(array, function, array, other, what=symbol, broadcasts=symbol != "@=")


def view_through(array: ndarray, steps: Steps) -> ndarray:
    """A copy if the array's layout does not allow a reshape among the steps."""
    for op, attrs in steps:
        array = op(array if op.geometry(attrs, array.shape, array._strides) else array.copy(), attrs=attrs)
    return array


def change_through(array: ndarray, steps: Steps, change: Callable[[ndarray], object]) -> None:
    """Let `change` write to the view that the steps give, even where the array's layout allows no such view."""
    for done, (op, attrs) in enumerate(steps):
        if op.geometry(attrs, array.shape, array._strides) is None:
            dense = array.copy()
            change_through(dense, steps[done:], change)
            assign(array, dense)
            return
        array = op(array, attrs=attrs)
    change(array)


class Overwrite(Node):
    """A root that was written through the view that `steps` give, at the storage's tape epoch `epoch`."""

    __slots__ = ("changes_gradient", "epoch", "selection", "shape", "steps")

    def __init__(self, old: Edge | None, value: Edge | None, is_partial: bool) -> None:
        # What is overwritten entirely takes no gradient, so a buffer can be refilled after its history was freed.
        self.changes_gradient = is_partial and is_differentiable(old)
        super().__init__((old, value), self.changes_gradient or is_differentiable(value))
        self.epoch = 0
        self.steps: Steps = ()
        self.selection: Selection | None = None
        self.shape: Shape = ()

    @property
    def name(self) -> str:
        return "an assignment"

    def resize(self, valuation: Valuation) -> None:
        self.steps, self.selection, self.shape = valuation((self.steps, self.selection, self.shape))

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        (old, value), gradient = self.sources, gradients[0]
        results: list[ndarray | Owned | None] = [None, None]
        if gradient is not None:
            indices = [self.saved_value(place, "the index of an assignment") for place in self.saved]
            if is_differentiable(value):
                results[1] = self._value_gradient(view_through(gradient, self.steps), indices)
            if self.changes_gradient:
                change_through(gradient, self.steps, lambda view: self._clear(view, indices))
                results[0] = Owned(gradient)
        return [(edge, result) for edge, result in zip((old, value), results, strict=True) if edge is not None]

    def _value_gradient(self, view: ndarray, indices: Sequence[ndarray]) -> ndarray:
        if self.selection is None:
            return view.copy() if self.changes_gradient else view
        assert self.selection.update.picks is not None
        return self.selection.update.picks(self.selection.attrs, view, *indices)

    def _clear(self, view: ndarray, indices: Sequence[ndarray]) -> None:
        if self.selection is None:
            assign(view, number_like(0, view))
        elif not self.selection.update.adds:
            zeros = fitted(number_like(0, view), view, self.shape)
            write(view, zeros, "backward", self.selection._replace(indices=indices))


class UnrecordedWrite(Overwrite):
    """A recorded array whose values are no longer those that its history gave."""

    __slots__ = ("write",)

    def __init__(self, old: Edge, write: str) -> None:
        super().__init__(None, old, is_partial=False)
        self.write = write

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        if gradients[0] is not None:
            raise RuntimeError(
                f"backward: a recorded array was changed by {self.write}, which was not recorded, so its gradient is "
                "unknown; make the change inside `with autograd.record():`, or detach() the array if it is a constant"
            )
        return self.zero_flow()


def is_tape_root(array: ndarray) -> bool:
    return array._leaf is not None or array._step is views.DETACH


def are_both_on_tape_or_off(first: ndarray, second: ndarray) -> bool:
    """As they were made, whatever has been written to their memory since."""
    return (first._edge is None) == (second._edge is None)


def hides_tape(view: ndarray) -> bool:
    """Whether a recorded write through this view would reach the tape although the view is not on it."""
    return edge_of(view) is None and edge_of(views.chain_to(view, is_tape_root)[0]) is not None


def record_write(target: ndarray, value: Edge | None, selection: Selection | None = None, shape: Shape = ()) -> None:
    root, chain = views.chain_to(target, is_tape_root)
    old = edge_of(root)
    if old is None and value is None:
        return
    node = Overwrite(old, value, is_partial=selection is not None or target.size < root.size)
    node.steps = tuple(views.step_of(view)[1:] for view in chain)
    if selection is not None and node.differentiable_outputs:
        node.selection, node.shape = selection._replace(indices=()), shape
        node.saved = {place: save(index) for place, index in enumerate(selection.indices, len(node.sources))}
    _restart_history(root, node)


def has_live_history(target: ndarray) -> bool:
    """Whether a write that is not recorded would leave it with a history that no longer gives its values."""
    root = views.chain_to(target, is_tape_root)[0]
    edge = edge_of(root)
    return (
        edge is not None and edge[0] is not root._leaf and is_differentiable(edge) and not edge[0].has_released(edge[1])
    )


def note_unrecorded_write(target: ndarray, what: str, is_partial: bool = False) -> None:
    root = target if target._parent is None else views.chain_to(target, is_tape_root)[0]
    if root._edge is None or root._edge[0] is root._leaf:
        return
    if root._leaf is not None and not is_partial and target.size == root.size:
        _restart_history(root, root._leaf)  # a variable with new values
    elif has_live_history(root) and type(root._edge[0]) is not UnrecordedWrite:
        _restart_history(root, UnrecordedWrite(root._edge, f"{what} at {user_line()}"))


def _restart_history(root: ndarray, node: Overwrite | Leaf) -> None:
    root._storage.tape_epoch += 1
    node.epoch = root._epoch = root._storage.tape_epoch
    root._edge = (node, 0)


def relink(array: ndarray) -> None:
    """Bring an array's edge up to date after recorded writes to its storage."""
    root, chain = views.chain_to(array, is_tape_root)
    node = None if root._edge is None else root._edge[0]
    if chain and isinstance(node, Overwrite | Leaf) and node.epoch > array._epoch:
        # As its root has it, even if the view was made while not recording. No view's gradient reads a value.
        edge = edge_of(root)
        for view in chain:
            edge = (OperatorNode(views.call_of(view), [edge]), 0)
        array._edge = edge
    elif array._leaf is not None and node is not None and node.released:
        array._edge = (array._leaf, 0)  # the write has had its backward pass, so this is a plain variable again
    array._epoch = array._storage.tape_epoch
