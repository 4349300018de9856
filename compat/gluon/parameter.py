"""Parameters with prefixed names, and the dicts that make and share them."""

from collections.abc import Mapping, Sequence
from typing import Any

from glueball.backends.shapes import Shape, as_ints
from glueball.blocks import parameter as core
from glueball.blocks.block import Block
from glueball.blocks.parameter import UNKNOWN
from glueball.compat.files import array_list
from glueball.compat.files.keys import without_sections
from glueball.compat.gluon.classes import finder_of, once_for_each
from glueball.compat.legacy.bridge import legacy, serves_legacy
from glueball.compat.legacy.dialect import is_np_array, is_np_shape, plain
from glueball.nd.files import File, numpy_io
from glueball.pyx.array import ndarray


def _writes_zero_for_unknown() -> bool:
    return serves_legacy.get() is None and not is_np_shape()


class Parameter(core.Parameter):
    """Its arrays are of the kind that was in use when it got its values. With legacy shapes, 0 is an unknown size."""

    __glueball_settles__ = (*core.Parameter.__glueball_settles__, "_is_legacy")  # type: ignore[assignment]
    _is_legacy = False

    @property
    def name(self) -> str:
        return self.__glueball_name__

    @name.setter
    def name(self, name: str) -> None:
        self.__glueball_name__ = name

    @property
    def shape(self) -> Shape | None:
        shape = self.__glueball_shape__
        return tuple(max(x, 0) for x in shape) if shape and _writes_zero_for_unknown() else shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        sizes = as_ints(f"Parameter '{self.__glueball_name__}'", "the shape", shape)
        new = tuple(x or UNKNOWN for x in sizes) if _writes_zero_for_unknown() else sizes
        vars(core.Parameter)["shape"].fset(self, new)

    def __glueball_adopt__(self, copies: Sequence[ndarray]) -> None:
        self._is_legacy = self._is_legacy if self.__glueball_copies__ else not is_np_array()
        super().__glueball_adopt__(copies)

    def _shown(self, arrays: Any) -> Any:
        return legacy(arrays) if self._is_legacy and serves_legacy.get() is None else arrays

    def data(self, device: Any = None, *, ctx: Any = None) -> Any:
        return self._shown(super().data(device or ctx))

    def list_data(self) -> Any:
        return self._shown(super().list_data())

    def set_data(self, data: Any) -> None:
        super().set_data(plain(data))

    def _reduce(self) -> Any:
        """One array for all devices."""
        return self._shown(self.__glueball_merged__())

    @property
    def _data(self) -> Any:
        return self.list_data() if self.__glueball_copies__ else None

    def __repr__(self) -> str:
        return f"Parameter {self.__glueball_name__} (shape={self.shape}, dtype={self.__glueball_dtype__})"


class Constant(Parameter, core.Constant):
    """A parameter that is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        super().__init__(plain(value))
        self.__glueball_name__ = name


@once_for_each
def adapted_parameter(kind: Any) -> type[Parameter]:
    known = {core.Parameter: Parameter, core.Constant: Constant}
    if kind in known or issubclass(kind, Parameter):
        return known.get(kind, kind)
    return type(kind.__name__, (Parameter, kind), {"__module__": __name__})


__getattr__ = finder_of(core.Parameter, adapted_parameter)


class ParameterDict(dict[str, Any]):
    """Parameters by their full names. `get` makes one, or takes it from `shared`."""

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        super().__init__()
        self.prefix, self._shared = prefix, shared

    @property
    def _params(self) -> "ParameterDict":
        return self

    def __repr__(self) -> str:
        return "\n  ".join([f"{self.prefix} (".lstrip(), *map(repr, self.values())]) + "\n)"

    def _existing(self, name: str) -> Any:
        if name not in self and name in (self._shared or ()):
            self[name] = self._shared[name]  # type: ignore[index]
        return super().get(name)

    def get(self, name: str, **kwargs: Any) -> Any:  # type: ignore[override]
        """The parameter with this name after the prefix. One that exists already must fit the shape."""
        if (found := self._existing(self.prefix + name)) is None:
            return self.setdefault(self.prefix + name, Parameter(self.prefix + name, **kwargs))
        if kwargs.get("shape") is not None:
            found.shape = kwargs["shape"]
        return found

    def get_constant(self, name: str, value: Any = None) -> Any:
        """The constant with this name after the prefix, which is made from `value` if there is none yet."""
        if (found := self._existing(self.prefix + name)) is None and value is None:
            raise KeyError(f"there is no constant named {self.prefix + name!r}; give it a value")
        return found or self.setdefault(self.prefix + name, Constant(self.prefix + name, value))

    def update(self, other: Mapping[str, Any]) -> None:  # type: ignore[override]
        """Take in more parameters. Two different ones cannot have one name."""
        if clashes := [name for name, parameter in other.items() if name in self and self[name] is not parameter]:
            raise ValueError(f"two parameters are named {clashes[0]!r}; give their blocks different prefixes")
        super().update(other)

    def _as_block(self) -> Block:
        block = Block()
        block.__glueball_parameters__.update(self)
        return block

    def initialize(self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False) -> None:
        """Give all parameters values, as a block's `initialize` does."""
        self._as_block().initialize(init, ctx, verbose, force_reinit)

    def zero_grad(self) -> None:
        """Set all gradients to zero."""
        self._as_block().zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        """Move all parameters to this device, or copy them to each of a list."""
        self._as_block().reset_device(ctx)

    def list_ctx(self) -> list[Any]:
        """The devices that any of the parameters is on."""
        return list(dict.fromkeys(device for parameter in self.values() for device in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute of all parameters, such as `grad_req`."""
        self._as_block().setattr(name, value)

    def save(self, filename: File, strip_prefix: str = "") -> None:
        """Write the parameters by name, as MXNet's binary list."""
        if strays := [name for name in self if not name.startswith(strip_prefix)]:
            raise ValueError(f"the name {strays[0]!r} does not start with {strip_prefix!r}; use name_scope()")
        array_list.write(
            filename, {name.removeprefix(strip_prefix): x.__glueball_merged__() for name, x in self.items()}
        )

    def load(
        self,
        filename: File,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read parameters by name, with `restore_prefix` put before each name in the file."""
        if not isinstance(saved := numpy_io.load(filename), dict):
            raise ValueError(f"the arrays in {filename} have no names; read them with nd.load")
        self.load_dict(saved, ctx, allow_missing, ignore_extra, restore_prefix, None, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """`load` from arrays by name."""
        arrays = {restore_prefix + name: plain(x) for name, x in without_sections(param_dict).items()}
        self._as_block().load_dict(arrays, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
