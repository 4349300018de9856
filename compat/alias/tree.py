"""What each module of the alias holds."""

import builtins
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy

from glueball.compat import module
from glueball.compat.alias import first_version
from glueball.compat.conventions import arrays as array_conventions
from glueball.compat.conventions import data, losses_and_metrics, training
from glueball.compat.gluon import extras, utils
from glueball.compat.legacy import autograd, batches, custom, dialect, functions, image, testing
from glueball.compat.legacy.array import NDArray
from glueball.compat.legacy.bridge import bridged, legacy
from glueball.compat.operators.table import OPERATORS, operators_after
from glueball.compat.symbols import composing, symbol
from glueball.nd.core.on_demand import public_modules
from glueball.nd.exports import defined_in
from glueball.pyx.array import ndarray

Members: TypeAlias = dict[str, Any]

SECOND_NAMES = {
    "nd": "ndarray",
    "sym": "symbol",
    "np": "numpy",
    "npx": "numpy_extension",
    "init": "initializer",
    "mod": "module",
    "img": "image",
    "rnd": "random",
}
_SEMANTICS = "is_np_array is_np_shape set_np reset_np use_np np_shape np_array"
# Those of `npx` that can tell a weight its shape.
_INFERRING = "fully_connected convolution deconvolution batch_norm embedding layer_norm leaky_relu rnn"


def _picked(source: ModuleType, names: str) -> Members:
    return {name: getattr(source, name) for name in names.split()}


def _functions(prefix: str, convert: Callable[[Any], Any] = legacy) -> Members:
    return {name: functions.function_of(op, convert) for name, op in operators_after(prefix).items()}


def _nodes(prefix: str) -> Members:
    return {name: composing.function_of(op) for name, op in operators_after(prefix).items()}


def _public_modules() -> dict[str, Members]:
    """Glueball's own, by their names below the package."""
    found = {}
    for source in public_modules(sys.modules["glueball"]):
        members = {name: getattr(source, name) for name in source.__all__}
        first, dot, rest = source.__name__.removeprefix("glueball").lstrip(".").partition(".")
        path = SECOND_NAMES.get(first, first) + dot + rest
        found[path] = {name: x for name, x in members.items() if not isinstance(x, ModuleType)}
    del found["compat"]
    return found


def _numpy_array(version: str, own: Callable[..., ndarray]) -> Callable[..., ndarray]:
    @functools.wraps(own)
    def array(object: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> ndarray:
        given = dialect.plain(object)
        keeps_dtype = isinstance(given, ndarray) or (version == "1.9" and isinstance(given, numpy.ndarray))
        return own(given, (given.dtype if keeps_dtype else "float32") if dtype is None else dtype, *args, **kwargs)

    return array


def _inferring(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
    settling = functions.function_of(OPERATORS[f"_npx_{name}"], dialect.plain)

    @functools.wraps(own)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (settling if dialect.holds_legacy((args, kwargs)) else own)(*args, **kwargs)

    return call


def _numpy_modules(version: str, public: dict[str, Members]) -> dict[str, Members]:
    own, more = public["numpy_extension"], _functions("_contrib_", dialect.plain)
    extension = {name: _inferring(name, own[name]) for name in _INFERRING.split()}
    extension |= {name: x for name, x in _functions("_npx_", dialect.plain).items() if name not in own}
    extension |= {name: more[name] for name in more if name.startswith(("box_", "bipartite"))}
    return {
        "numpy": {"array": _numpy_array(version, public["numpy"]["array"])},
        "numpy_extension": extension | _picked(dialect, _SEMANTICS) | {"current_context": own["current_device"]},
        "numpy_extension.image": _functions("_image_", dialect.plain),
        "numpy_extension.random": public["random"],
    }


def _legacy_modules(public: dict[str, Members]) -> dict[str, Members]:
    npx, random = public["numpy_extension"], _functions("random.")
    arrays = _functions("") | _picked(functions, "array from_numpy save load")
    arrays |= {name: bridged(npx[name]) for name in ("to_dlpack_for_read", "to_dlpack_for_write")}
    arrays |= {"NDArray": NDArray, "waitall": npx["waitall"], "from_dlpack": lambda x: legacy(npx["from_dlpack"](x))}
    return {
        "": {"NDArray": NDArray},
        "ndarray": arrays,
        "ndarray.ndarray": arrays | {"py_slice": builtins.slice},
        "ndarray.op": arrays,
        "ndarray.contrib": _functions("_contrib_") | _picked(functions, "foreach while_loop cond"),
        "ndarray.image": _functions("_image_"),
        "ndarray.linalg": _functions("linalg_"),
        "ndarray.random": random,
        "random": random,
        "autograd": {name: bridged(public["autograd"][name]) for name in ("backward", "grad", "mark_variables")}
        | {"Function": autograd.Function},
        "operator": _picked(custom, "CustomOp CustomOpProp register"),
        "io": defined_in(vars(batches)),
        "model": _picked(module, "load_checkpoint load_params save_checkpoint"),
        "module": {"Module": module.Module},
        "symbol": _nodes("") | _picked(symbol, "Symbol Group load load_json var") | {"Variable": symbol.var},
        "symbol.contrib": _nodes("_contrib_"),
        "symbol.linalg": _nodes("linalg_"),
        **{path: defined_in(vars(image)) | _picked(image, "_get_interp_method") for path in ("image", "image.image")},
    }


def _general_modules(public: dict[str, Members]) -> dict[str, Members]:
    top, npx = public[""], public["numpy_extension"]
    devices = {
        name: top[name]
        for name in ("Context", "Device", "cpu", "cpu_pinned", "gpu", "current_context", "current_device")
    }
    devices |= {name: npx[name] for name in ("num_gpus", "gpu_memory_info")}
    semantics = _picked(dialect, _SEMANTICS) | dict.fromkeys(("use_np_shape", "use_np_array"), dialect.use_np)
    base = {"MXNetError": RuntimeError, "string_types": (str,), "integer_types": (int, numpy.int32, numpy.int64)}
    base["numeric_types"] = (float, int, numpy.generic)
    defaults = dict.fromkeys(("default_context", "default_device"), top["current_device"])
    defaults |= {"set_default_device": testing.set_default_context, "use_np": dialect.use_np}
    gluon = public["gluon"]
    return {
        "": devices | semantics | {"MXNetError": RuntimeError},
        "context": devices,
        "device": devices,
        "base": base,
        "util": semantics,
        "test_utils": defined_in(vars(testing)) | defaults,
        "contrib": {},
        "contrib.amp": public["amp"],
        "gluon": {"SymbolBlock": extras.SymbolBlock},
        "gluon.utils": {name: bridged(x) for name, x in public["gluon.utils"].items()} | defined_in(vars(utils)),
        "gluon.block": {name: gluon[name] for name in ("Block", "HybridBlock")} | {"SymbolBlock": extras.SymbolBlock},
        "gluon.parameter": {name: gluon[name] for name in ("Parameter", "Constant", "DeferredInitializationError")},
        "gluon.trainer": {"Trainer": gluon["Trainer"]},
        **{f"gluon.data.{name}": public["gluon.data"] for name in ("dataset", "dataloader", "sampler")},
    }


def members_by_module(version: str) -> dict[str, Members]:
    """By their names below `mxnet`."""
    public = _public_modules()
    for conventions in (array_conventions, data, losses_and_metrics, training):
        for path, members in conventions.MEMBERS.items():
            public[path].update(members)
    modules = {path: dict(members) for path, members in public.items()}
    for more in (_general_modules(public), _legacy_modules(public), _numpy_modules(version, public)):
        for path, members in more.items():
            modules.setdefault(path, {}).update(members)
    return first_version.changed(modules) if version == "1.9" else modules
