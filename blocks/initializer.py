"""Ways to give parameters their first values."""

import logging
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy

from glueball.backends.dtypes import is_float
from glueball.blocks import pickling
from glueball.blocks.casting import require_representable
from glueball.blocks.registry import Registry
from glueball.blocks.settings import Configured
from glueball.graph.guards.purity import is_ours
from glueball.nd.core import seed
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.files import read
from glueball.nd.ops.random import continuous
from glueball.pyx.array import ndarray


class InitDesc(str):
    """A parameter's name as an initializer gets it. `attrs['path']` is its path in the block, such as '0.weight'.

    `attrs['channels']` is 'last' for the weight of a convolution with a layout such as 'NHWC'.
    """

    attrs: dict[str, str]
    global_init: "Initializer | None"

    def __new__(
        cls, name: str, attrs: Mapping[str, str] | None = None, global_init: "Initializer | None" = None
    ) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = dict(attrs or {}), global_init
        return desc


def _attrs_of(name: str) -> dict[str, str]:
    return name.attrs if isinstance(name, InitDesc) else {}


def channels_first_shape(name: str, arr: ndarray) -> tuple[int, ...]:
    """A weight's shape as (outputs, inputs, *window), whichever layout its convolution has."""
    return (arr.shape[0], arr.shape[-1], *arr.shape[1:-1]) if has_channels_last(name) else arr.shape


def has_channels_last(name: str) -> bool:
    return _attrs_of(name).get("channels") == "last"


def _path_of(name: str) -> str:
    return _attrs_of(name).get("path", name)


class Initializer(Configured):
    """Fills a parameter's array. A subclass overrides `_init_weight(name, arr)` and writes into `arr`."""

    def __init__(self, **kwargs: Any) -> None:
        """Gluon's subclasses pass their settings on to here, where they are not needed."""
        if kwargs and is_ours(type(self).__module__):
            raise TypeError(f"{type(self).__name__} has no settings, but got {', '.join(kwargs)}")

    def __call__(self, desc: str, arr: ndarray) -> None:
        """Fill `arr`, which belongs to the parameter named `desc`."""
        self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must override _init_weight(self, name, arr)")

    __reduce_ex__ = pickling.reduce_publicly
    __copy__ = pickling.shallow_copy

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


_registry = Registry("initializer", Initializer, ["glueball.blocks.layer_initializers"])
InitializerClass = TypeVar("InitializerClass", bound=type[Initializer])


def register(klass: InitializerClass) -> InitializerClass:
    """A class decorator that lets an initializer be named by its class name, in any case."""
    _registry.add(klass)
    return klass


def create(name: str | Initializer, *args: Any, **kwargs: Any) -> Initializer:
    """The initializer with this name and these settings; an initializer is returned as it is."""
    return _registry.create(name, *args, **kwargs)


def _draw_into(arr: ndarray, distribution: str, scale: float) -> None:
    dtype = arr.dtype if is_float(arr.dtype) else None
    if distribution == "uniform":
        arr[...] = continuous.uniform(-scale, scale, arr.shape, dtype, arr.device)
    else:
        arr[...] = continuous.normal(0, scale, arr.shape, dtype, arr.device)


def _copy_into(arr: ndarray, value: ArrayLike) -> None:
    require_representable("the initial value", value if isinstance(value, ndarray) else numpy.asarray(value), arr.dtype)
    arr[...] = value.to_device(arr.device) if isinstance(value, ndarray) else value


def one_of(owner: Initializer, name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{type(owner).__name__}: {name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def _require_matrix(owner: Initializer, name: str, arr: ndarray) -> None:
    if arr.ndim < 2:
        raise ValueError(
            f"{type(owner).__name__} needs at least two axes, but '{name}' has shape {arr.shape}; "
            "give that parameter an initializer of its own"
        )


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    value: ArrayLike

    def __init__(self, value: ArrayLike) -> None:
        self.value = value

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _copy_into(arr, self.value)


class Zero(Initializer):
    """Zeros; also named 'zeros'."""

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = 0


class One(Initializer):
    """Ones; also named 'ones'."""

    def _init_weight(self, name: str, arr: ndarray) -> None:
        arr[...] = 1


_registry.add(Zero, "zeros")
_registry.add(One, "ones")


@register
class Uniform(Initializer):
    """Draws spread evenly between `-scale` and `scale`. This is the default for weights."""

    scale: float

    def __init__(self, scale: float = 0.07) -> None:
        self.scale = scale

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _draw_into(arr, "uniform", self.scale)


@register
class Normal(Initializer):
    """Gaussian draws with mean zero and standard deviation `sigma`."""

    sigma: float

    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = sigma

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _draw_into(arr, "gaussian", self.sigma)


@register
class Xavier(Initializer):
    """Draws whose bound ('uniform') or standard deviation ('gaussian') is `sqrt(magnitude / fan)`.

    The fan counts a weight's inputs ('in'), its outputs ('out') or the mean of the two ('avg'), taking the shape
    as (outputs, inputs, *window), or as a convolution layer's `layout` says.
    """

    rnd_type: str
    factor_type: str
    magnitude: float

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        self.rnd_type = one_of(self, "rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = one_of(self, "factor_type", factor_type, "avg", "in", "out")
        if not magnitude >= 0:
            raise ValueError(f"{type(self).__name__}: magnitude must be at least 0, not {magnitude!r}")
        self.magnitude = magnitude

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _require_matrix(self, name, arr)
        outputs, inputs, *window = channels_first_shape(name, arr)
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type] * math.prod(window)
        distribution = one_of(self, "rnd_type", self.rnd_type, "uniform", "gaussian")
        _draw_into(arr, distribution, math.sqrt(self.magnitude / (fan or 1)))


@register
class MSRAPrelu(Xavier):
    """He initialisation: Gaussian `Xavier` for rectifiers whose negative side has this slope."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))


@register
class Orthogonal(Initializer):
    """`scale` times a matrix with orthonormal rows or columns, made from 'uniform' or 'normal' draws."""

    scale: float
    rand_type: str

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        self.scale = scale
        self.rand_type = one_of(self, "rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: ndarray) -> None:
        _require_matrix(self, name, arr)
        generator, shape = seed.host_generator(), (arr.shape[0], math.prod(arr.shape[1:]))
        draws = generator.uniform(-1, 1, shape) if self.rand_type == "uniform" else generator.standard_normal(shape)
        left, _, right = numpy.linalg.svd(draws, full_matrices=False)
        arr[...] = (self.scale * left @ right).reshape(arr.shape)


@register
class Mixed(Initializer):
    """Uses the initializer of the first pattern that matches the start of a parameter's path or of its name.

    As always, a parameter that has an initializer of its own, as a layer's bias does, keeps that.
    """

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Initializer | str]) -> None:
        if isinstance(patterns, str) or len(patterns) != len(initializers):
            raise ValueError(f"Mixed: needs a list with one pattern for each of {initializers}, not {patterns!r}")
        self.map = [(re.compile(pattern), create(init)) for pattern, init in zip(patterns, initializers, strict=True)]

    def _init_weight(self, name: str, arr: ndarray) -> None:
        for pattern, init in self.map:
            if pattern.match(_path_of(name)) or pattern.match(name):
                return init(name, arr)
        raise ValueError(f"Mixed: no pattern matches '{_path_of(name)}'; end the list with '.*' for all the others")


@register
class Load(Initializer):
    """Takes values by path from a dict or a file of `save_parameters`, and from `default_init` where it has none.

    What it has comes before a parameter's own initializer. `verbose` logs the source to the logger 'glueball'.
    """

    param: dict[str, Any]
    default_init: Initializer | None
    verbose: bool

    def __init__(
        self,
        param: Mapping[str, Any] | str | os.PathLike[str],
        default_init: Initializer | str | None = None,
        verbose: bool = False,
    ) -> None:
        arrays = param if isinstance(param, Mapping) else read(param)
        self.param = {re.sub("^(arg|aux):", "", path): values for path, values in arrays.items()}
        self.default_init = None if default_init is None else create(default_init)
        self.verbose = verbose

    def __repr__(self) -> str:
        return f"Load({len(self.param)} arrays, default_init={self.default_init!r})"

    def _init_weight(self, name: str, arr: ndarray) -> None:
        path = _path_of(name)
        if path in self.param:
            if (shape := numpy.shape(self.param[path])) != arr.shape:
                raise ValueError(f"Load: '{path}' has shape {shape}, but the parameter has {arr.shape}")
            _copy_into(arr, self.param[path])
        elif self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise ValueError(f"Load: there are no values for '{path}'; pass a default_init for such parameters")
        if self.verbose:
            source = "its saved values" if path in self.param else self.default_init
            logging.getLogger("glueball").info("initialized %s with %s", path, source)


class Described(Initializer):
    """Tells an initializer more about its parameter, through `InitDesc.attrs`."""

    init: Initializer
    attrs: dict[str, str]

    def __init__(self, init: Initializer | str, **attrs: str) -> None:
        self.init, self.attrs = create(init), attrs

    def _init_weight(self, name: str, arr: ndarray) -> None:
        self.init(InitDesc(name, _attrs_of(name) | self.attrs), arr)
