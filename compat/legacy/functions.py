"""The functions of `mx.nd`, and the methods that are the same operators."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from glueball.backends.device import Device
from glueball.compat.files import array_list
from glueball.compat.legacy.array import NDArray, Unshaped
from glueball.compat.legacy.bridge import back_from_core, legacy, serving
from glueball.compat.legacy.dialect import mapped, plain
from glueball.compat.operators.table import METHODS, OPERATORS, LegacyOperator
from glueball.graph.runtime import control_flow
from glueball.nd.core import asarray
from glueball.nd.files import File, numpy_io
from glueball.nd.interop import dlpack
from glueball.pyx import pytree
from glueball.pyx.array import ndarray

_DRAWING = ("random", "uniform", "normal")  # which take their shape from `out`


class OperatorError(ValueError, RuntimeError):
    """Old code catches it as `MXNetError`, which is RuntimeError."""


def _operand(x: Any) -> Any:
    return x.parameter if type(x) is Unshaped else plain(x)


def _results(op: LegacyOperator, args: Any, kwargs: Any) -> Any:
    """None of them shares memory with an operand."""
    args, kwargs = mapped(_operand, (args, kwargs))
    try:
        with serving(False):
            results = op(*args, **kwargs)
    except ValueError as error:
        raise OperatorError(*error.args) from error
    given = {x._storage for x in pytree.array_leaves((args, kwargs))}
    results = pytree.map_arrays(lambda x: x.copy() if x._storage in given else x, results)
    return list(results) if isinstance(results, tuple) else results


def function_of(op: LegacyOperator, convert: Callable[[Any], Any] = legacy) -> Callable[..., Any]:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is None:
            return convert(_results(op, args, kwargs))
        lacks_shape = op.name.startswith(_DRAWING) and op.bound(args, kwargs).arguments.get("shape") == ()
        if lacks_shape and not any(isinstance(x, NDArray) for x in (*args, *kwargs.values())):
            kwargs["shape"] = out.shape
        results = _results(op, args, kwargs)
        for target, result in zip(pytree.leaves(plain(out)), pytree.leaves(results), strict=True):
            result.copyto(target)
        return out

    call.__name__ = call.__qualname__ = op.name.rpartition(".")[2]
    call.__doc__ = f"MXNet's operator {op.name}{inspect.signature(op.function)}"
    return call


def array(source_array: Any, ctx: Device | None = None, dtype: Any = None) -> NDArray:
    """A legacy array of these values, which is float32 unless they are an array of MXNet's already."""
    source = plain(source_array)
    return NDArray(asarray.array(source, dtype or (source.dtype if isinstance(source, ndarray) else "float32"), ctx))


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """A legacy array in the memory of a C-ordered NumPy array, which becomes read-only."""
    return NDArray(dlpack.from_numpy(ndarray, zero_copy))


def save(fname: File, data: Any) -> None:
    """Write an array, or a list or dict of them, as MXNet's binary list."""
    if not isinstance(data, Mapping | list | tuple):
        data = [data]
    arrays = plain(dict(data) if isinstance(data, Mapping) else list(data))
    if not all(isinstance(x, ndarray) for x in (arrays.values() if isinstance(arrays, dict) else arrays)):
        raise TypeError("save takes an array, a list of arrays or a dict of arrays by name")
    array_list.write(fname, arrays)


def load_listed(file: File) -> Any:
    """The list or the dict of arrays in a file of any format."""
    loaded = numpy_io.load(file)
    return [loaded] if isinstance(loaded, ndarray) else loaded


def load(fname: File) -> Any:
    """The list or the dict of legacy arrays in a file of any format."""
    return legacy(load_listed(fname))


def _loop(function: Callable[..., Any], *args: Any) -> Any:
    def from_core(given: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *values: back_from_core(given, *values)

    with serving(True):
        return legacy(function(*(from_core(x) if callable(x) else plain(x) for x in args)))


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str | None = None) -> Any:
    """`npx.foreach` for legacy arrays."""
    return _loop(control_flow.foreach, body, data, init_states)


def while_loop(cond: Any, func: Any, loop_vars: Any, max_iterations: int | None = None, name: str | None = None) -> Any:
    """`npx.while_loop` for legacy arrays."""
    return _loop(control_flow.while_loop, cond, func, loop_vars, max_iterations)


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str | None = None) -> Any:
    """The result of one of two functions, chosen by an array of one element."""
    return _loop(control_flow.cond, pred, then_func, else_func)


def _missing_method(self: NDArray, name: str) -> Any:
    nearest = difflib.get_close_matches(name, [known for known in dir(NDArray) if known[0] != "_"], 1)
    remedy = "use as_np_ndarray()" if hasattr(ndarray, name) or not nearest else f"the nearest is {nearest[0]!r}"
    raise AttributeError(f"a legacy NDArray has no {name!r}; {remedy}")


for _name in set(METHODS) - set(vars(NDArray)):
    setattr(NDArray, _name, function_of(OPERATORS[_name]))
setattr(NDArray, "__getattr__", _missing_method)  # noqa: B010
