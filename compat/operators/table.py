"""MXNet's operators by name. Each is a function of Glueball's arrays with MXNet's arguments and defaults.

They serve both the legacy `mx.nd` functions and the nodes of `-symbol.json` graphs.
"""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from glueball.backends.shapes import Shape
from glueball.blocks.parameter import Parameter
from glueball.nd.core.on_demand import NAMESPACES, imported
from glueball.pyx import pytree
from glueball.pyx.array import ndarray

Function = TypeVar("Function", bound=Callable[..., Any])
# From all of a call's arguments, the shapes of those that are weights.
ShapeRule: TypeAlias = Callable[[Any], Mapping[str, Shape]]

# Settings of MXNet's engine, which change no result.
TUNING = frozenset(
    ["name", "attr", "workspace", "cudnn_tune", "cudnn_off", "num_args", "forward_stype"]
    + [f"{end}_calib_range" for end in ("min", "max")]
)
# Those that arrays and symbols also have as methods.
METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes broadcast_like
    broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expand_dims expm1 fix flatten flip floor log
    log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt
    reciprocal relu repeat reshape reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice
    slice_axis slice_like softmax softmin sort space_to_depth split split_v2 sqrt square squeeze sum swapaxes take tan
    tanh tile topk tostype transpose trunc zeros_like
""".split()  # noqa: SIM905


class LegacyOperator(NamedTuple):
    """`states` names the inputs that it updates itself, and that are never trained."""

    name: str
    function: Callable[..., Any]
    shapes: ShapeRule | None
    states: tuple[str, ...]

    def bound(self, args: Sequence[Any], settings: Mapping[str, Any]) -> inspect.BoundArguments:
        try:
            arguments = inspect.signature(self.function).bind(*args, **settings)
        except TypeError as error:
            known = ", ".join(inspect.signature(self.function).parameters)
            raise TypeError(f"{self.name}: {error}; it takes {known}") from None
        arguments.apply_defaults()
        return arguments

    def __call__(self, /, *args: Any, **settings: Any) -> Any:
        """An argument may be a Parameter that is still waiting for its shape."""
        settings = {name: value for name, value in settings.items() if name not in TUNING}
        if any(isinstance(x, Parameter) for x in (*args, *settings.values())):
            args, settings = self._with_values(args, settings)
        try:
            return self.function(*args, **settings)
        except TypeError:
            self.bound(args, settings)  # which words a mistake in the arguments better
            raise

    def _with_values(self, args: Sequence[Any], settings: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = self.bound(args, settings).arguments
        for name, shape in (self.shapes(SimpleNamespace(**given)) if self.shapes else {}).items():
            if isinstance(given[name], Parameter):
                given[name].shape = shape
        device = next((x.device for x in pytree.array_leaves(given)), None)

        def value(x: Any) -> Any:
            return Parameter.data(x, device) if isinstance(x, Parameter) else x

        return tuple(map(value, args)), {name: value(x) for name, x in settings.items()}


OPERATORS: dict[str, LegacyOperator] = {}


def operator(names: str, shapes: ShapeRule | None = None, states: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            OPERATORS[name] = LegacyOperator(name, function, shapes, tuple(states.split()))
        return function

    return register


def operator_named(name: str) -> LegacyOperator:
    if name not in OPERATORS:
        nearest = "".join(f"; the nearest is {other!r}" for other in difflib.get_close_matches(name[:80], OPERATORS, 1))
        raise ValueError(f"MXNet's operator {name[:80]!r} is not supported{nearest}")
    return OPERATORS[name]


def public_functions(namespace: str, names: str) -> dict[str, Callable[..., Any]]:
    """Those of 'np' or 'npx' by their names, for operators that MXNet names in the same way."""
    module = imported(NAMESPACES[namespace])
    return {name: getattr(module, name) for name in names.split()}


def with_an_axis(x: ndarray) -> ndarray:
    """A legacy scalar has the shape (1,)."""
    return x if x.ndim else x.reshape(1)


def listed(value: Any) -> tuple[Any, ...]:
    """A setting that may be one number, several or None."""
    if isinstance(value, tuple | list | range):
        return tuple(value)
    return () if value is None else (value,)


def operators_after(prefix: str) -> dict[str, LegacyOperator]:
    """The public ones, by what follows the prefix in their names."""
    short = {name.removeprefix(prefix): op for name, op in OPERATORS.items() if name.startswith(prefix)}
    return {name: op for name, op in short.items() if name.isidentifier() and name[0] != "_"}
