"""Makes `import mxnet` find the alias, in this process and in those that it starts."""

import functools
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from glueball.backends.dtypes import bfloat16
from glueball.blocks import block
from glueball.compat.alias import idle_arguments, missing, private_names, tree
from glueball.compat.legacy import dialect
from glueball.compat.legacy.array import NDArray
from glueball.pyx.array import add_methods

_RELEASES = {"1.9": "1.9.1", "2.0": "2.0.0"}
_installed: str | None = None


def _is_aliased(name: str) -> bool:
    return name.partition(".")[0] == "mxnet"


def _missing_attribute(module: ModuleType, name: str) -> Any:
    if (module.__name__, name) == ("mxnet.numpy", "bfloat16"):  # which is loaded on first use
        return bfloat16().type
    raise AttributeError(missing.explanation(module.__name__, name, vars(module)))


class _Refuser:
    """All the alias's modules are imported already, so one that is searched for is missing."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        parent, _, last = name.rpartition(".")
        if _is_aliased(parent):
            # Without the module's name, or `from mxnet import x` would replace the message with its own.
            raise ModuleNotFoundError(
                missing.explanation(sys.modules[parent].__name__, last, vars(sys.modules[parent]))
            )


class _Carrier(str):
    """An entry of `sys.path`. A process that is spawned unpickles that list before it imports the main module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, ("".join(self), _installed, dialect.semantics())


def _arrive(entry: str, version: str, semantics: dialect.Semantics) -> str:
    if _installed is None:
        install(version)
        dialect.set_np(*semantics)
    return _Carrier(entry)


def _modules(version: str) -> dict[str, ModuleType]:
    modules = {}
    for path, members in sorted(tree.members_by_module(version).items()):
        name = f"mxnet.{path}".removesuffix(".")
        module = modules[name] = ModuleType(name, f"Glueball, in the place of MXNet {version}'s {name}.")
        vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True), __file__=__file__)
        vars(module)["__getattr__"] = functools.partial(_missing_attribute, module)
    for short, path in tree.SECOND_NAMES.items():
        start = f"mxnet.{path}"
        modules |= {
            f"mxnet.{short}{name[len(start) :]}": x for name, x in modules.items() if f"{name}.".startswith(f"{start}.")
        }
    for name, module in modules.items():
        parent, _, last = name.rpartition(".")
        if parent:
            setattr(modules[parent], last, module)
    for module in modules.values():
        vars(module)["__all__"] = [name for name in vars(module) if name[0] != "_"]
    vars(modules["mxnet.ndarray"]).update(np=modules["mxnet.np"], npx=modules["mxnet.npx"])  # for `F.np`
    if "mxnet.metric" in modules:  # GluonTS imports it from there
        vars(modules["mxnet.metric"])["ndarray"] = modules["mxnet.ndarray"]
    vars(modules["mxnet"])["__version__"] = _RELEASES[version]
    return modules


def install(version: str) -> None:
    global _installed
    if version not in _RELEASES:
        raise ValueError(f"install: version must be '1.9' or '2.0', not {version!r}")
    if version == _installed:
        return
    if "mxnet" in sys.modules:
        other = f"as version {_installed}" if _installed else "from another package"
        raise RuntimeError(
            f"install: mxnet is already imported {other}; call install({version!r}) before that, and once"
        )
    modules = _modules(version)
    idle_arguments.accept(modules.values())
    sys.modules.update(modules)
    sys.meta_path.insert(0, _Refuser)
    sys.path[-1] = _Carrier(sys.path[-1])
    add_methods(as_nd_ndarray=lambda self: NDArray(self), as_np_ndarray=lambda self: self)
    for kind, attributes in private_names.ATTRIBUTES.items():
        for name, attribute in attributes.items():
            setattr(kind, name, attribute)
    block.OUTPUT_CHECKS.append(dialect.require_one_kind)
    dialect.set_np(version == "2.0", version == "2.0")
    _installed = version
