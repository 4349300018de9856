"""Blocks: trees of layers and parameters that compute a function."""

import contextlib
import copy
import inspect
import itertools
import logging
import os
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy
from numpy.exceptions import AxisError
from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT32, DType, as_dtype
from glueball.blocks import parameter_files, pickling, reports, rollback, stray_settings
from glueball.blocks.hooks import Hook, HookHandle
from glueball.blocks.initializer import Described, Initializer, Load
from glueball.blocks.members import Tree
from glueball.blocks.parameter import DeferredInitializationError, Parameter
from glueball.blocks.replicas import Devices, block_arguments, chosen_devices
from glueball.graph.inspect.display import Graph
from glueball.graph.inspect.tracing import graph_of
from glueball.graph.runtime.cache import GraphCache
from glueball.graph.runtime.options import Options
from glueball.graph.trace.base import current_tracer
from glueball.graph.trace.tracer import sizes_unwatched
from glueball.nd.core.autocast import autocast_dtype, autocasting
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.inspector import Inspector
from glueball.nd.core.interrupts import atomically, saving
from glueball.nd.core.modes import stop_tracing
from glueball.nd.files import File, name_of, opened, write
from glueball.pyx import memory
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope, Setting

# From the folders above. Each gets a block and its result, and may raise.
OUTPUT_CHECKS: list[Callable[["Block", Any], None]] = []

# Other classes may give their arguments a meaning of their own, so they are left alone.
_PLAIN_ERRORS = (ValueError, TypeError, IndexError, RuntimeError, OverflowError, DeferredInitializationError)


class Block:
    """The base of all layers and models. A subclass assigns its blocks and parameters to attributes in `__init__`,
    alone or in lists, tuples and dicts, and computes in `forward`. Call the block itself, not `forward`.
    """

    __glueball_children__: dict[str, "Block"]
    __glueball_parameters__: dict[str, Parameter]
    __glueball_hooks__: tuple[Hook, ...] = ()
    __glueball_graphs__: GraphCache | None = None
    # Whether the blocks and parameters in its lists, tuples and dicts are part of it.
    __glueball_owns_containers__ = True
    __glueball_is_quantizable__ = True
    # Whether its own parameters are no part of the pretrained weights, and so are trained and saved with adapters.
    __glueball_is_new__ = False
    # Whether reports are to treat it as a parameter of the block that holds it.
    __glueball_stands_for_parameter__ = False
    # The attributes that keep a call's arrays, which are no weights.
    __glueball_set_in_forward__: frozenset[str] = frozenset()
    # The dtype of its products under mixed precision. With None, its caller's holds.
    __glueball_autocast__: DType | None = None
    __glueball_reads__ = (
        "forward",
        "__glueball_children__",
        "__glueball_parameters__",
        "__glueball_hooks__",
        "__glueball_autocast__",
    )

    def __init__(self) -> None:
        vars(self).update(__glueball_children__={}, __glueball_parameters__={})
        if (tracer := current_tracer()) is not None:
            tracer.note_new(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in stray_settings.OF_BLOCKS:
            stray_settings.refuse(self, name, stray_settings.OF_BLOCKS)
        if "__glueball_children__" in vars(self):
            if name in self.__glueball_parameters__ and isinstance(value, ndarray | numpy.ndarray):
                raise TypeError(f"{type(self).__name__}.{name} is a Parameter; give it values with its set_data")
            if isinstance(value, ndarray | list | tuple | dict) and block_arguments.get():
                vars(self)["__glueball_set_in_forward__"] = self.__glueball_set_in_forward__ | {name}
            old = vars(self).get(name, self)
            is_same = old is value or (type(old) is type(value) and isinstance(old, int | str) and old == value)
            if not is_same:
                self.__changed(name)
            for members, kind in ((self.__glueball_children__, Block), (self.__glueball_parameters__, Parameter)):
                if isinstance(value, kind):
                    members[name] = value  # type: ignore[assignment]
                else:
                    members.pop(name, None)
        elif isinstance(value, Block | Parameter):
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__() before it sets '{name}'")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self.__changed(name)
        self.__glueball_children__.pop(name, None)
        self.__glueball_parameters__.pop(name, None)

    __reduce_ex__ = pickling.reduce_publicly
    __copy__ = pickling.shallow_copy
    __glueball_part__ = staticmethod(pickling.part_named)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Even a shallow copy must not share these, or a change to one block would reach the other.
        own = {
            name: copy.copy(state[name])
            for name in ("__glueball_children__", "__glueball_parameters__", "__glueball_graphs__")
            if name in state
        }
        vars(self).update(state, **own)
        vars(self).pop("__glueball_checkpoint__", None)

    def __changed(self, name: str) -> None:
        if (tracer := current_tracer()) is not None:
            tracer.note_setting(self, name)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        named = [x for x in Tree(self).children(self).items() if not x[1].__glueball_stands_for_parameter__]
        children = "".join(f"\n({name}): {child!r}".replace("\n", "\n  ") for name, child in named)
        if children:
            children += "\n"
        return f"{type(self).__name__}({self.__glueball_settings__()}{children})"

    def __glueball_settings__(self) -> str:
        """What tells this layer from others of its class, for printing and for errors."""
        return ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`."""
        try:
            if self.__glueball_hooks__:
                return self.__call_with_hooks(args, kwargs)
            return self.__glueball_call__(args, kwargs)
        except Exception as error:
            _name_layer(error, self)
            raise

    def __call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (tracer := current_tracer()) is not None:
            tracer.fall_back(f"{tracer.paths.get(id(self), type(self).__name__)} has a forward hook", with_line=False)
        hooks = self.__glueball_hooks__
        for hook in hooks:
            if hook.comes_first:
                hook.function(self, args)
        result = self.__glueball_call__(args, kwargs)
        for hook in hooks:
            if not hook.comes_first:
                hook.function(self, args, result)
        return result

    def __glueball_call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (graphs := self.__glueball_graphs__) is None:
            return self.__glueball_run__(*args, **kwargs)
        return graphs.call(self.__glueball_run__, args, kwargs)

    def __glueball_call_for_export__(self, /, *args: Any, **kwargs: Any) -> Any:
        """With plain arrays on both sides, whatever a subclass shows its callers."""
        return self(*args, **kwargs)

    def __glueball_run__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (tracer := current_tracer()) is None:
            return self.__forward(args, kwargs)
        if id(self) not in tracer.paths:
            for path, block in self.__glueball_walk__(f"{type(self).__name__}."):
                tracer.paths.setdefault(id(block), path.removesuffix("."))
        return tracer.run_block(self, self.__forward, args, kwargs)

    def __glueball_matrices__(self) -> dict[str, bool]:
        """Its own parameters that `quantize` may replace, and whether each has its outputs along the second axis."""
        return {}

    def __glueball_replace__(self, name: str, weight: "Block") -> None:
        setattr(self, name, weight)

    def __glueball_has_matrices__(self) -> bool:
        parameters = (x for _, block in self.__glueball_walk__() for x in block.__glueball_parameters__.values())
        return any(parameter.shape is None or len(parameter.shape) > 1 for parameter in parameters)

    def __forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (dtype := self.__glueball_autocast__) is not None and dtype is not autocast_dtype():
            with autocasting(dtype):
                return self.__forward(args, kwargs)
        with Setting(block_arguments, (args, kwargs)):
            for parameter in self.__glueball_parameters__.values():
                if parameter.__glueball_pending__ is not None:
                    result = self.__run_deferred(args, kwargs)
                    break
            else:
                result = self.forward(*args, **kwargs)
            for check in OUTPUT_CHECKS:
                check(self, result)
            return result

    def __run_deferred(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with contextlib.ExitStack() as on_error:
            for parameter in self.__glueball_parameters__.values():
                # An input that the layer goes on to refuse must not decide its shape.
                if parameter.__glueball_pending__ is not None:
                    on_error.enter_context(parameter.__glueball_as_before_on_error__())
            with sizes_unwatched():
                self.infer_shape(*args or inspect.signature(self.forward).bind(**kwargs).args)
            for parameter in self.__glueball_parameters__.values():
                if parameter.__glueball_shape_is_known__:
                    parameter.__glueball_finish_deferred_init__()
            try:
                return self.forward(*args, **kwargs)
            except Exception as error:
                _name_layer(error, self)  # while it still has the shapes that the message speaks of
                raise

    # Typed loosely, so that a subclass may take whatever arguments it needs.
    forward: Callable[..., Any]
    infer_shape: Callable[..., None]

    def forward(self, *args: Any) -> Any:  # type: ignore[no-redef]
        """Compute the block's result."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def infer_shape(self, *args: Any) -> None:  # type: ignore[no-redef]
        """Called with the inputs while the block's own parameters wait for their shapes; override it to set them."""

    def register_child(self, block: "Block", name: str | None = None) -> None:
        """Make a block part of this one under a name, without an attribute."""
        if not isinstance(block, Block):
            raise TypeError(f"{type(self).__name__}: a child must be a Block, not {block!r}")
        if name is None:
            numbers = map(str, itertools.count(len(self.__glueball_children__)))
            name = next(number for number in numbers if number not in self.__glueball_children__)
        self.__changed(name)
        self.__glueball_children__[name] = block

    def __glueball_walk__(self, prefix: str = "") -> Iterator[tuple[str, "Block"]]:
        return Tree(self).walk(prefix)

    def __glueball_path_of_child__(self, name: str) -> str:
        return f"{name}."

    @property
    def params(self) -> dict[str, Parameter]:
        """The block's own parameters by attribute name, without those of its children."""
        return dict(self.__glueball_parameters__)

    def collect_params(self, select: str | None = None) -> dict[str, Parameter]:
        """All parameters by their paths, such as '0.weight'; only those whose start matches `select`, if given."""
        return {path: x for path, x in self.__glueball_by_path__().items() if select is None or re.match(select, path)}

    def __glueball_by_path__(self) -> dict[str, Parameter]:
        rollback.models[id(self)] = self
        return Tree(self).parameters()

    @accepts_ctx
    def initialize(
        self,
        init: Initializer | str | None = None,
        device: Devices = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Give all parameters values. `init`, by default `Uniform()`, serves those without their own initializer.

        With a list of devices, each gets a copy of the same values. `verbose` logs each parameter's path to the
        logger 'glueball'.
        """
        devices = None if device is None else chosen_devices(device)
        for parameter, path in self.__glueball_first_paths__().items():
            if verbose:
                logging.getLogger("glueball").info("initializing %s with %r", path, parameter.init or init or "uniform")
            default = None if init is None else Described(init, path=path)
            is_saved = isinstance(init, Load) and path in init.param  # that comes before the parameter's own
            parameter.initialize(default if is_saved else None, devices, default, force_reinit)

    def __glueball_first_paths__(self) -> dict[Parameter, str]:
        return parameter_files.first_paths(self.__glueball_by_path__())

    @accepts_ctx
    def reset_device(self, device: Devices = None) -> None:
        """Move all parameters to this device, or copy them to each of a list."""
        devices, paths = chosen_devices(device), self.__glueball_first_paths__()
        if missing := [f"'{path}'" for parameter, path in paths.items() if not parameter.__glueball_devices__]:
            raise RuntimeError(
                f"{type(self).__name__}.reset_device: {', '.join(missing)} must be initialized first; call "
                "initialize(device=...) instead"
            )
        for parameter in paths:
            parameter.reset_device(devices)

    reset_ctx = reset_device

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of all parameters in the tree; `setattr('grad_req', 'null')` freezes them."""
        parameters = self.__glueball_first_paths__()
        if not all(hasattr(parameter, name) for parameter in parameters):
            raise AttributeError(
                f"{type(self).__name__}.setattr: a Parameter has no {name!r}; use grad_req, lr_mult or wd_mult"
            )
        for parameter in parameters:
            setattr(parameter, name, value)

    def hybridize(
        self,
        active: bool = True,
        *,
        strict: bool = False,
        check: bool = False,
        exact: bool = False,
        save_graphs: str | os.PathLike[str] | None = None,
        static_alloc: bool = False,
        static_shape: bool = False,
    ) -> None:
        """Make every HybridBlock in the tree run as a cached graph, or imperatively again if `active` is False.

        `strict` raises HybridizeError where a block would fall back. `check` also runs each call imperatively, and
        raises it at the first difference. `exact` allows no rewrite that changes rounding. `save_graphs` is a folder
        that gets each graph after each pass. Graphs made earlier are dropped. Buffers are always planned ahead, so the
        last two flags change nothing.
        """
        options = Options(strict, check, exact, None if save_graphs is None else Path(save_graphs).absolute())
        warned: set[Any] = set()
        for _, block in self.__glueball_walk__():
            block.__glueball_compile__(options if active else None, warned)

    def __glueball_compile__(self, options: Options | None, warned: set[Any]) -> None:
        """Only a HybridBlock has graphs."""

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The fused graph for these arguments in the present mode. It prints, draws itself and has `nodes`.

        Nothing is computed, unless a size or a branch depends on values. HybridizeError says why there is no graph.
        """
        stop_tracing("it asks for a graph")

        def names() -> dict[int, str]:
            return {
                id(x): path
                for path, parameter in self.__glueball_by_path__().items()
                for x in parameter.__glueball_copies__
            }

        cache = self.__glueball_graphs__
        exact = cache is not None and cache.options.exact
        graph = graph_of(type(self).__name__, self.__glueball_run__, args, kwargs, names, exact)
        graph.retraces = () if cache is None else cache.history.latest_misses()
        return graph

    def explain(self) -> str:
        """What has been cached, traced again or left imperative in this tree since `hybridize`, and why."""
        return reports.explanation(self)

    def summary(self, /, *args: Any, **kwargs: Any) -> None:
        """Run the block in prediction mode, and print each layer's output shape and number of parameters."""
        summary = reports.Summary(self)
        with contextlib.ExitStack() as hooks, Scope(False, False, inspector=Inspector()):
            for block in {id(block): block for _, block in self.__glueball_walk__()}.values():
                hooks.enter_context(block.register_forward_hook(summary.add_row))
            self(*args, **kwargs)
        print(summary)

    def register_forward_pre_hook(self, hook: Callable[["Block", tuple[Any, ...]], object]) -> HookHandle:
        """Have `hook(block, args)` called before each call. A hybridized parent then runs imperatively."""
        return HookHandle(self, Hook(hook, comes_first=True))

    def register_forward_hook(self, hook: Callable[["Block", tuple[Any, ...], Any], object]) -> HookHandle:
        """Have `hook(block, args, result)` called after each call. A hybridized parent then runs imperatively."""
        return HookHandle(self, Hook(hook, comes_first=False))

    def share_parameters(self, shared: Mapping[str, Parameter] | None) -> Self:
        """Use these parameters, by path as `collect_params` gives them, in place of the block's own."""
        places = {
            path + name: (block, name)
            for path, block in self.__glueball_walk__()
            for name in block.__glueball_parameters__
        }
        for path, parameter in (shared or {}).items():
            if not isinstance(parameter, Parameter):
                raise TypeError(f"share_parameters: '{path}' must be a Parameter, not {type(parameter).__name__}")
            if path not in places:
                raise ValueError(f"share_parameters: {type(self).__name__} has no '{path}', only {', '.join(places)}")
            block, name = places[path]
            own = block.__glueball_parameters__[name]
            if parameter.shape is not None and not own.__glueball_allows__(parameter.shape):
                raise ValueError(f"share_parameters: '{path}' has shape {own.shape}, but was offered {parameter.shape}")
        for path, parameter in (shared or {}).items():
            setattr(*places[path], parameter)
        return self

    def cast(self, dtype: DTypeLike) -> None:
        """Change the dtype of the parameters in the tree. If one of them has values that do not fit, none changes.

        Integers that are not trained stay as they are, and BatchNorm keeps float32 in place of 16 bits.
        """
        wanted, tree = as_dtype(dtype), Tree(self)
        with atomically(), contextlib.ExitStack() as on_error:
            for parameter in self.__glueball_first_paths__():
                on_error.enter_context(parameter.__glueball_as_before_on_error__())
            for _, block in tree.walk():
                try:
                    block.__glueball_cast_own__(wanted)
                    _cast_all(tree.parameters_in_containers(block), wanted)
                except ValueError as error:
                    _name_layer(error, block)
                    _name_layer(error, self)
                    raise
            if self.__glueball_autocast__ == FLOAT32 and wanted != FLOAT32:  # it would widen the new parameters
                for _, block in tree.walk():
                    if block.__glueball_autocast__ == FLOAT32:
                        block.__glueball_autocast__ = None
        memory.give_back(memory.cached_bytes())  # the old values, or narrowing a model would save nothing

    def __glueball_cast_own__(self, dtype: DType) -> None:
        _cast_all(self.__glueball_parameters__, dtype)

    def apply(self, fn: Callable[["Block"], object]) -> Self:
        """Call `fn` on every block of the tree, children before their parent."""
        tree: Tree[Block] = Tree(self)

        def visit(block: Block, lineage: set[int]) -> None:
            for child in tree.children(block).values():
                if id(child) not in lineage:
                    visit(child, lineage | {id(child)})
            fn(block)

        visit(self, {id(self)})
        return self

    def zero_grad(self) -> None:
        """Set all gradients to zero, as `grad_req='add'` needs between steps."""
        for parameter in self.__glueball_first_paths__():
            parameter.zero_grad()

    def save_parameters(self, filename: File, deduplicate: bool = False, *, format: str | None = None) -> None:
        """Write the parameters by path. If that fails, an existing file is left as it was.

        A shared parameter is written under each of its paths, or with `deduplicate` under the first alone. `format` is
        'npz' or 'safetensors'; by default the second if the name ends in '.safetensors', and otherwise the first.
        """
        with saving("parameters"):
            write(filename, parameter_files.arrays_by_path(self.__glueball_by_path__(), deduplicate), format)

    def export(
        self,
        path: str | os.PathLike[str],
        epoch: int = 0,
        *,
        inputs: Any = None,
        batch_axis: int | Sequence[int | None] | None = None,
        dynamic_axes: Mapping[Any, Mapping[int, str] | Sequence[int]] | None = None,
    ) -> tuple[str, str]:
        """Write `<path>-symbol.json` and `<path>-<epoch>.params` for `SymbolBlock.imports`, and return their names.

        `inputs` lists example arguments; a hybridized block otherwise uses those of its latest graph. All sizes that
        the model allows are free, unless `dynamic_axes` lists the free ones, as in `{"data": {0: "batch"}}` or
        `{"data": [0]}`. `batch_axis`, one for all arrays or an axis or None for each, says which axis is the batch.
        """
        from glueball.blocks.export import export  # few programs need all that it imports

        return export(self, path, epoch, inputs, batch_axis, dynamic_axes, self.save_parameters)

    @accepts_ctx
    def load_parameters(
        self,
        filename: File,
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> parameter_files.Unmatched:
        """Read an npz, a safetensors file or one of MXNet's. If a name, shape or dtype does not fit, nothing changes.

        With `cast_dtype`, differing dtypes become those of the 'current' parameters or the 'saved' ones. It returns the
        `missing` and `extra` names that `allow_missing` and `ignore_extra` have let pass.
        """
        options = parameter_files.LoadOptions(device, allow_missing, ignore_extra, cast_dtype, dtype_source)
        parameters = self.__glueball_by_path__()
        with opened(filename) as contents:
            unmatched = parameter_files.load(parameters, contents.entries, name_of(filename), options)
        memory.give_back(memory.cached_bytes())  # the values waited in blocks that may be as large as the model
        return unmatched

    @accepts_ctx
    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        device: Devices = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> parameter_files.Unmatched:
        """`load_parameters` from arrays by path."""
        options = parameter_files.LoadOptions(device, allow_missing, ignore_extra, cast_dtype, dtype_source)
        entries = {path: parameter_files.entry_of(value) for path, value in param_dict.items()}
        return parameter_files.load(self.__glueball_by_path__(), entries, "the dict", options)


def _name_layer(error: Exception, block: Block) -> None:
    """Call from each block that the error passes through, the innermost first."""
    is_plain = type(error) in _PLAIN_ERRORS and len(error.args) == 1 and isinstance(error.args[0], str)
    if not is_plain and type(error) is not AxisError:
        return
    label = f"{type(block).__name__}({block.__glueball_settings__()})".removesuffix("()")
    layer, label, message = vars(error).setdefault("_layer", (id(block), label, str(error)))
    path = next((path for path, member in block.__glueball_walk__() if id(member) == layer), None)
    if path is not None:
        place = f" at {type(block).__name__}.{path.removesuffix('.')}" if path else ""
        error.args = (f"{label}{place}: {message}",)
        if isinstance(error, AxisError):  # it prints what its constructor was given, not `args`
            AxisError.__init__(error, *error.args)


def _cast_all(parameters: Mapping[str, Parameter], dtype: DType) -> None:
    for parameter in parameters.values():
        if parameter.dtype.kind not in "biu" or parameter.grad_req != "null":
            parameter.cast(dtype)


class HybridBlock(Block):
    """A block that `hybridize()` can turn into cached, fused graphs. `forward` is written the same either way."""

    def __glueball_compile__(self, options: Options | None, warned: set[Any]) -> None:
        name = type(self).__name__
        self.__glueball_graphs__ = (
            None if options is None else GraphCache(name, f"the hybridized {name}", options, warned)
        )
