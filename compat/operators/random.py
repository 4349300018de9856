"""Random numbers. Settings may be numbers or arrays; each element of an array gets its own draws, and no gradient."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.dtypes import is_float
from glueball.compat.operators.creation import device_of
from glueball.compat.operators.table import listed, operator, with_an_axis
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.random import continuous, discrete
from glueball.nd.ops.reductions import cumulative
from glueball.pyx.array import ndarray


def _negative_binomial(mu: Any, alpha: Any, **options: Any) -> ndarray:
    """By its mean and its dispersion. Without any dispersion it is Poisson's."""
    spread = elementwise.maximum(alpha, 1e-12) if isinstance(alpha, ndarray) else max(alpha, 1e-12)
    rates = continuous.gamma(1 / spread, mu * spread, options["size"], "float64", options["device"])
    return discrete.poisson(rates, **options)


# The names of the settings with their defaults, and how to draw.
_DISTRIBUTIONS: dict[str, tuple[dict[str, float], Callable[..., ndarray]]] = {
    "uniform": ({"low": 0, "high": 1}, continuous.uniform),
    "normal": ({"loc": 0, "scale": 1}, continuous.normal),
    "gamma": ({"alpha": 1, "beta": 1}, continuous.gamma),
    "exponential": ({"lam": 1}, lambda lam, **options: continuous.exponential(1 / lam, **options)),
    "poisson": ({"lam": 1}, discrete.poisson),
    "negative_binomial": ({"k": 1, "p": 1}, discrete.negative_binomial),
    "generalized_negative_binomial": ({"mu": 1, "alpha": 1}, _negative_binomial),
}


def _drawn(draw: Callable[..., ndarray], settings: list[Any], shape: Any, dtype: Any, ctx: Any) -> ndarray:
    size, like = listed(shape), next((x for x in settings if isinstance(x, ndarray)), None)
    dtype = dtype or (like.dtype if like is not None and is_float(like.dtype) else "float32")
    if like is None:
        return draw(*settings, size=size or (1,), dtype=dtype, device=device_of(ctx))
    spread = [x.detach().reshape(x.shape + (1,) * len(size)) if isinstance(x, ndarray) else x for x in settings]
    return draw(*spread, size=like.shape + size, dtype=dtype, device=like.device)


def _register(names: str, defaults: dict[str, Any], compute: Callable[..., ndarray]) -> None:
    """As a function whose arguments have these names and defaults."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind, default=value) for name, value in defaults.items()])

    def sample(*args: Any, **kwargs: Any) -> ndarray:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        return compute(**given.arguments)

    vars(sample)["__signature__"] = signature
    operator(names)(sample)


def _register_distribution(name: str, defaults: dict[str, float], draw: Callable[..., ndarray]) -> None:
    def sample(shape: Any, dtype: Any, ctx: Any = None, **settings: Any) -> ndarray:
        return _drawn(draw, list(settings.values()), shape, dtype, ctx)

    def like(data: ndarray, **settings: Any) -> ndarray:
        return sample(data.shape, data.dtype, data.device, **settings)

    short = name if name in ("uniform", "normal") else ""
    _register(f"random_{name} _random_{name} {short}", {**defaults, "shape": (), "ctx": None, "dtype": None}, sample)
    arrays = {"mu": 0, "sigma": 1} if name == "normal" else defaults
    _register(f"sample_{name} _sample_{name}", {**arrays, "shape": (), "dtype": None}, sample)
    _register(f"random.{name}_like _random_{name}_like", {"data": None, **defaults}, like)
    if name != "exponential":
        _register(f"random.{name}", {**defaults, "shape": (), "dtype": None, "ctx": None}, sample)


for _name, _distribution in _DISTRIBUTIONS.items():
    _register_distribution(_name, *_distribution)


@operator("random.exponential")
def _exponential(scale: Any = 1, shape: Any = (), dtype: Any = None, ctx: Any = None) -> ndarray:
    return _drawn(continuous.exponential, [scale], shape, dtype, ctx)


@operator("random.randn")
def _randn(*shape: int, loc: float = 0, scale: float = 1, dtype: Any = None, ctx: Any = None) -> ndarray:
    return _drawn(continuous.normal, [loc, scale], shape, dtype, ctx)


@operator("random.randint random_randint _random_randint")
def _randint(low: int, high: int, shape: Any = (), dtype: Any = None, ctx: Any = None) -> ndarray:
    return _drawn(discrete.randint, [low, high], shape, dtype or "int32", ctx)


operator("random.shuffle shuffle _shuffle")(lambda data: discrete.permutation(data))


@operator("random.multinomial sample_multinomial _sample_multinomial")
def _multinomial(data: ndarray, shape: Any = (), get_prob: bool = False, dtype: Any = "int32") -> Any:
    size = data.shape[:-1] + listed(shape)
    totals = cumulative.cumsum(data.detach(), -1, "float64")[..., None, :]
    draws = continuous.uniform(
        size=(*data.shape[:-1], math.prod(listed(shape)), 1), dtype="float64", device=data.device
    )
    chosen = (totals[..., :-1] <= draws * totals[..., -1:]).sum(-1)
    result = with_an_axis(chosen.reshape(size).astype(dtype))
    if not get_prob:
        return result
    return [result, with_an_axis(elementwise.log(selecting.take_along_axis(data, chosen, -1)).reshape(size))]
