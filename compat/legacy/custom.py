"""Operators that users write in Python, as `mx.operator` has them."""

from collections.abc import Callable, Sequence
from typing import Any

from glueball.compat.legacy.bridge import legacy, marked, revived
from glueball.compat.legacy.dialect import Legacy, plain
from glueball.compat.operators.table import operator
from glueball.nd.autograd.function import Function
from glueball.nd.core.modes import is_training, pause, stop_tracing
from glueball.nd.ops.primitives import filling
from glueball.pyx.array import ndarray

_registered: dict[str, type["CustomOpProp"]] = {}


class CustomOp:
    """A subclass writes its results into `out_data` and its gradients into `in_grad`, with `assign`."""

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Compute the outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        """Compute the gradients, which are zero unless a subclass says otherwise."""

    def assign(self, dst: Legacy, req: str, src: Any) -> None:
        """Write or add `src` to `dst`, as `req` asks."""
        if req != "null":
            target = plain(dst)
            target[...] = target + plain(src) if req == "add" else plain(src)


class CustomOpProp:
    """Describes a `CustomOp`. By default it has one input and one output, of one shape and dtype."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        """The names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """The names of the outputs."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """The names of further inputs, which have no gradient."""
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        """The shapes of the inputs, of the outputs and of the auxiliary states."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        """Likewise their dtypes."""
        return in_type, [in_type[0]] * len(self.list_outputs()), [in_type[0]] * len(self.list_auxiliary_states())

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        """The operator for one call."""
        raise NotImplementedError(f"{type(self).__name__} must define create_operator")


def register(reg_name: str) -> Callable[[type[CustomOpProp]], type[CustomOpProp]]:
    """A decorator that lets `nd.Custom(..., op_type=reg_name)` find a `CustomOpProp`."""

    def add(description: type[CustomOpProp]) -> type[CustomOpProp]:
        _registered[reg_name] = description
        return description

    return add


class _Call(Function):
    def __init__(self, description: CustomOpProp, states: Sequence[ndarray]) -> None:
        self.description, self.states = description, marked(legacy(list(states)))

    def forward(self, *inputs: ndarray) -> list[ndarray]:
        shapes, dtypes, device = [list(x.shape) for x in inputs], [x.dtype.type for x in inputs], inputs[0].device
        specs = zip(self.description.infer_shape(shapes)[1], self.description.infer_type(dtypes)[1], strict=True)
        self.inputs = list(inputs)
        self.outputs = [filling.zeros(tuple(shape), dtype, device=device) for shape, dtype in specs]
        self.op, requests = self.description.create_operator(device, shapes, dtypes), ["write"] * len(self.outputs)
        self.op.forward(is_training(), requests, legacy(self.inputs), legacy(self.outputs), revived(self.states))
        return self.outputs

    def backward(self, *cotangents: ndarray) -> list[ndarray]:
        gradients = [filling.zeros_like(x) for x in self.inputs]
        with pause(is_training()):
            given, inputs, outputs, targets = legacy([list(cotangents), self.inputs, self.outputs, gradients])
            self.op.backward(["write"] * len(gradients), given, inputs, outputs, targets, revived(self.states))
        return gradients


@operator("Custom")
def _custom(*data: ndarray, op_type: str, **settings: Any) -> Any:
    if op_type not in _registered:
        raise ValueError(f"Custom: no operator is registered as {op_type!r}; import the module that registers it")
    stop_tracing(f"it calls the custom operator {op_type!r}")
    named = {name: x for name, x in settings.items() if isinstance(x, ndarray)}
    description = _registered[op_type](**{name: str(x) for name, x in settings.items() if name not in named})  # type: ignore[arg-type]
    arguments = description.list_arguments()
    names = [*arguments, *description.list_auxiliary_states()]
    if len(data) > len(names) or set(named) != set(names[len(data) :]):
        raise TypeError(f"Custom: {op_type!r} takes the arrays {names}, but got {len(data)} and {list(named)}")
    arrays = [*data, *(named[name] for name in names[len(data) :])]
    outputs = _Call(description, arrays[len(arguments) :])(*arrays[: len(arguments)])
    return outputs if len(outputs) > 1 else outputs[0]
