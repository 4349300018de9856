"""What NumPy's functions do with Glueball's arrays: they call Glueball's function of the same name, or run on views."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import dtype_kind, is_inexact
from glueball.nd.core.asarray import as_arrays
from glueball.nd.core.modes import unrecorded
from glueball.nd.core.on_demand import NAMESPACES, imported
from glueball.nd.core.tape_exits import carries_gradient
from glueball.nd.core.writes import assign
from glueball.nd.ops.indexing.getitem import add_at
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dtypes import DTYPE_NAMES

Function: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]

_COUNTERPARTS = {"numpy": "np", "numpy.linalg": "np.linalg", "numpy.fft": "np.fft"}

# These give Python values, text or files, which NumPy's callers expect to be NumPy's.
_VERDICTS = {"allclose", "array_equal", "array_equiv"}
_TEXT_AND_FILES = {"array2string", "array_repr", "array_str", "save", "savez", "savez_compressed", "savetxt"}
_CHANGE_FIRST_ARGUMENT = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_FOLDS = {
    "reduce": {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
    | {"logical_and": "all", "logical_or": "any"},
    "accumulate": {"add": "cumsum", "multiply": "cumprod"},
}
_WHY_IN_NUMPY = "Glueball lacks the function or one of these arguments, or the result goes into a NumPy array"
_UFUNC_DEFAULTS = {"where": True, "casting": "same_kind", "order": "K", "dtype": None, "subok": True}


@functools.cache
def _counterpart(module: str, name: str) -> Function | None:
    if module not in _COUNTERPARTS or name in _TEXT_AND_FILES:
        return None
    ours = imported(NAMESPACES[_COUNTERPARTS[module]])
    return getattr(ours, name) if name in ours.__all__ else None


@functools.cache
def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # compiled functions of older NumPy releases have none
        return None


def _gpu_among(tree: Any) -> Device | None:
    return next((x.device for x in pytree.leaves(tree) if isinstance(x, ndarray) and x._storage.on_gpu), None)


def _is_plain(value: Any) -> bool:
    """False for a NumPy array that would lose something in Glueball, such as its mask or its strings."""
    if not isinstance(value, numpy.ndarray):
        return True
    return type(value) in (numpy.ndarray, numpy.memmap) and value.dtype.name in DTYPE_NAMES


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, str | int) and type(value) is type(default) and value == default)


def _translated(theirs: Function, ours: Function, args: Args, kwargs: Keywords) -> tuple[Args, Keywords]:
    """Options go by name, since Glueball has some in other places. Those left at NumPy's defaults are dropped."""
    their_signature, our_signature = _signature(theirs), _signature(ours)
    if their_signature is None or our_signature is None:
        return args, kwargs
    positional: list[Any] = []
    named: Keywords = {}
    for name, value in their_signature.bind(*args, **kwargs).arguments.items():
        parameter = their_signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            parameter.default is parameter.empty and parameter.kind is not parameter.KEYWORD_ONLY
        ):
            positional.append(value)
        elif not _is_default(value, parameter.default) or (value is None and name in our_signature.parameters):
            named[name] = value
    return tuple(positional), named


def _call_ours(function: Function | None, args: Args, kwargs: Keywords) -> Any:
    """NotImplemented if Glueball lacks the function or one of the options, or if the result goes to the host."""
    if function is None or not isinstance(kwargs.get("out"), ndarray | None):
        return NotImplemented
    if not all(map(_is_plain, pytree.leaves((args, kwargs)))):
        return NotImplemented
    try:
        if (signature := _signature(function)) is not None:
            signature.bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    try:
        return function(*args, **kwargs)
    except NotImplementedError:
        return NotImplemented


def _refuse_to_cut_tape(name: str, arrays: Collection[ndarray], results: Any) -> None:
    if not any(map(carries_gradient, arrays)):
        return
    if any(
        isinstance(x, float | complex) or is_inexact(getattr(x, "dtype", numpy.dtype(int)))
        for x in pytree.leaves(results)
    ):
        raise TypeError(
            f"numpy.{name} would compute this in NumPy, where no gradient can follow: {_WHY_IN_NUMPY}. "
            "Use glueball.np, or pass x.detach()"
        )


def _call_numpy(name: str, function: Function, args: Args, kwargs: Keywords, targets: Any) -> Any:
    """NumPy sees read-only views, and copies of the `targets` that it writes to."""
    arrays, description = pytree.flatten((args, kwargs))
    if name not in _TEXT_AND_FILES and (device := _gpu_among(arrays)):
        raise TypeError(
            f"numpy.{name} would compute this in NumPy, but an array is on {device}: {_WHY_IN_NUMPY}. "
            "Use glueball.np, or pass x.asnumpy()"
        )
    _refuse_to_cut_tape(name, arrays, targets)
    copies = {id(x): x.asnumpy() for x in pytree.leaves(targets) if isinstance(x, ndarray)}
    with unrecorded():
        hosts = [copies[id(x)] if id(x) in copies else numpy.asarray(x) for x in arrays]
    host_args, host_kwargs = pytree.unflatten(description, hosts)
    result = function(*host_args, **host_kwargs)
    _refuse_to_cut_tape(name, arrays, result)
    written = {id(host): x for x, host in zip(arrays, hosts, strict=True) if id(x) in copies}
    for x in written.values():
        assign(x, copies[id(x)], f"numpy.{name}")
    if type(result) is tuple:
        return tuple(written.get(id(item), item) for item in result)
    return written.get(id(result), result)


def array_function(self: ndarray, func: Function, types: Collection[type], args: Args, kwargs: Keywords) -> Any:
    if not all(issubclass(kind, ndarray | numpy.ndarray) for kind in types):
        return NotImplemented
    name, ours, out = func.__name__, _counterpart(func.__module__, func.__name__), kwargs.get("out")
    changed = args[0] if args and name in _CHANGE_FIRST_ARGUMENT else None
    if name in _VERDICTS and not _gpu_among((args, kwargs)):
        ours = None
    if ours is not None and isinstance(changed, ndarray | None):
        our_args, our_kwargs = _translated(func, ours, args, kwargs)
        if (result := _call_ours(ours, our_args, our_kwargs)) is not NotImplemented:
            return bool(result) if name in _VERDICTS else result
        out = our_kwargs.get("out")
    return _call_numpy(name, getattr(func, "_implementation", func), args, kwargs, (changed, out))


def _outer(function: Function, a: Any, b: Any, out: ndarray | None = None) -> Any:
    first, second = as_arrays(a, b)
    return function(first[(..., *[None] * second.ndim)], second, out=out)


def _add_at(name: str, target: ndarray, key: Any, value: Any) -> Any:
    terms = as_arrays(target, value)[1]
    if (
        dtype_kind(terms.dtype)
        not in {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}[dtype_kind(target.dtype)]
    ):
        return NotImplemented  # NumPy casts each sum, which differs from casting the terms
    terms = terms.astype(target.dtype, copy=False)  # first, or unsigned terms would wrap around when negated
    return add_at(target, key, terms if name == "add" else -terms)


def _our_ufunc(name: str, method: str, inputs: Args, options: Keywords) -> Any:
    if method in _FOLDS:
        fold = _counterpart("numpy", _FOLDS[method].get(name, ""))
        is_folded = getattr(inputs[0], "ndim", 0) > 0 and (method == "reduce" or options.get("axis", 0) is not None)
        return _call_ours(fold if is_folded else None, inputs, {"axis": 0, **options})
    if method == "at" and name in ("add", "subtract") and isinstance(inputs[0], ndarray):
        return _add_at(name, *inputs)
    function = _counterpart("numpy", name)
    if function is not None and method == "outer" and options.keys() <= {"out"}:
        return _call_ours(_outer, (function, *inputs), options)
    if function is None or method != "__call__":
        return NotImplemented
    if name in _COMPARISONS:  # in `scalar < x`, NumPy has made the scalar an array, which would not be weak
        inputs = tuple(x[()] if type(x) is numpy.ndarray and x.ndim == 0 and _is_plain(x) else x for x in inputs)
    if not options and all(map(_is_plain, inputs)):
        return function(*inputs)
    return _call_ours(function, inputs, options)


def array_ufunc(self: ndarray, ufunc: numpy.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    name, out = ufunc.__name__, kwargs.get("out", ())
    if any(not isinstance(x, ndarray | numpy.ndarray) and hasattr(x, "__array_ufunc__") for x in (*inputs, *out)):
        return NotImplemented
    if getattr(numpy, name, None) is ufunc and len(out) < 2:  # SciPy has ufuncs of the same names
        options = {key: value for key, value in kwargs.items() if not _is_default(value, _UFUNC_DEFAULTS.get(key, ...))}
        result = _our_ufunc(name, method, inputs, options | {"out": out[0]} if out else options)
        if result is not NotImplemented:
            return result
    shown = name if method == "__call__" else f"{name}.{method}"
    return _call_numpy(shown, getattr(ufunc, method), inputs, kwargs, inputs[0] if method == "at" else out)
