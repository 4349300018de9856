"""The blocks of Gluon 1."""

import collections
import re
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from glueball.blocks import block as core
from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import Unmatched
from glueball.compat.gluon.parameter import ParameterDict
from glueball.compat.legacy.array import Unshaped
from glueball.compat.legacy.bridge import back_from_core, marked, revived, serves_legacy, serving
from glueball.compat.legacy.dialect import holds_legacy, is_np_array, plain
from glueball.compat.symbols.symbol import Symbol
from glueball.graph.runtime.options import Options
from glueball.nd.files import File
from glueball.pyx import pytree
from glueball.pyx.state import Setting, current_state

_scope: ContextVar["Block | None"] = ContextVar("name_scope", default=None)
_counts_outside_scopes: collections.Counter[str] = collections.Counter()


class Block(core.Block):
    """Its parameters are named by `prefix`, which by default is its kind and a number, after that of the block in
    whose `name_scope` it is made. With `params` it shares those of another block.
    """

    _params: ParameterDict
    _prefix: str
    _empty_prefix: bool
    _counts: collections.Counter[str]
    __glueball_owns_containers__ = False  # old parameter files lack what MXNet left out
    __glueball_is_quantizable__ = False  # its parameters are also known by name, and passed to `hybrid_forward`

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__()
        if "_prefix" not in vars(self):
            self._take_name(prefix, params)

    def _take_name(self, prefix: str | None, params: ParameterDict | None) -> None:
        parent, hint = _scope.get(), self._alias()
        if prefix is None:
            counts = _counts_outside_scopes if parent is None else parent._counts
            prefix = f"{hint}{counts[hint]}_"
            counts[hint] += 1
        if params is not None:
            own = ParameterDict(params.prefix, params)
        elif parent is None:
            own = ParameterDict(prefix)
        else:
            own = ParameterDict(parent._params.prefix + prefix, parent._params._shared)
        whole = prefix if parent is None else parent.prefix + prefix
        vars(self).update(_prefix=whole, _empty_prefix=not prefix, _params=own, _counts=collections.Counter())

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        """What the names of the block's parameters start with."""
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._prefix.removesuffix("_")

    @property
    def params(self) -> ParameterDict:
        """The block's own parameters, without those of its children. `params.get` makes one."""
        return self._params

    def name_scope(self) -> Setting:
        """Blocks that are made inside get this one's prefix before their own."""
        return Setting(_scope, _scope.get() if self._empty_prefix else self)

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """All parameters by their names; only those whose start matches `select`, if given."""
        found, by_path = ParameterDict(self._params.prefix), self.__glueball_by_path__()
        declared = [
            x
            for _, block in self.__glueball_walk__()
            for x in [*getattr(block, "_params", {}).values(), *block.__glueball_parameters__.values()]
        ]
        for parameter in (*declared, *by_path.values()):
            if select is None or re.match(select, parameter.name):
                found.update({parameter.name: parameter})
        return found

    def __glueball_first_paths__(self) -> dict[Parameter, str]:
        return {parameter: name for name, parameter in self.collect_params().items()}

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        return {
            f"{prefix}.{path}".removeprefix("."): parameter for path, parameter in self.__glueball_by_path__().items()
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`."""
        if Symbol in map(type, args):
            raise TypeError(
                "a block cannot be called on a Symbol; call it on arrays, and use export to write its graph"
            )
        if serves_legacy.get() is None:
            return super().__call__(*args, **kwargs)
        return back_from_core(super().__call__, *args, **kwargs)

    def __glueball_call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.__glueball_graphs__ is None or current_state().tracer is not None:
            return self.__glueball_run__(*args, **kwargs)
        return revived(self.__glueball_graphs__.call(self._run_marked, marked(args), marked(kwargs)))

    def _run_marked(self, /, *args: Any, **kwargs: Any) -> Any:
        return marked(self.__glueball_run__(*revived(args), **revived(kwargs)))

    def __glueball_call_for_export__(self, /, *args: Any, **kwargs: Any) -> Any:
        with serving(holds_legacy((args, kwargs)) or not is_np_array()):
            return self(*args, **kwargs)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Make every HybridBlock in the tree run as a cached graph. MXNet's tuning flags change nothing."""
        tuning = ("inline_limit", "forward_bulk_size", "backward_bulk_size", "clear")
        super().hybridize(active, **{name: value for name, value in kwargs.items() if name not in tuning})

    def load_dict(self, param_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Unmatched:
        """`load_parameters` from arrays by path or by name."""
        return super().load_dict(plain(dict(param_dict)), *args, **kwargs)

    def save_params(self, filename: File) -> None:
        """Write the parameters by their names, without the block's prefix."""
        self.collect_params().save(filename, self.prefix)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """An older name of `load_parameters`."""
        self.load_parameters(*args, **kwargs)


class HybridBlock(Block, core.HybridBlock):
    """A subclass defines `hybrid_forward(F, x, *args, **params)`. `F` is always `mx.nd`."""

    _active = False
    # GluonTS saves these beside an exported graph, which here knows its own structure.
    _in_format = _out_format = None

    def __glueball_compile__(self, options: Options | None, warned: set[Any]) -> None:
        super().__glueball_compile__(options, warned)
        vars(self)["_active"] = options is not None

    def _clear_cached_op(self) -> None:
        """Nothing to do: a graph notices by itself when its block has changed."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call `hybrid_forward` with the block's own parameters as keywords."""
        device = next((x.device for x in pytree.leaves((args, kwargs)) if hasattr(x, "as_np_ndarray")), None)
        weights = {
            name: Unshaped(x) if x.__glueball_pending__ else x.data(device)
            for name, x in self.__glueball_parameters__.items()
        }
        return self.hybrid_forward(sys.modules["mxnet.ndarray"], *args, **kwargs, **weights)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the block's result."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """The leaves of a pytree, and its structure as lists with 0 for each array and -1 for each None."""

    def structure(tree: Any) -> Any:
        if isinstance(tree, list | tuple):
            return list(map(structure, tree))
        return -1 if tree is None else 0

    return pytree.leaves(args), structure(args)
