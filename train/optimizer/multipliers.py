"""Each parameter's factors on the learning rate and the decay. `name` is 'lr_mult' or 'wd_mult'."""

import difflib
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from glueball.train.optimizer.checks import not_negative

if TYPE_CHECKING:
    from glueball.train.optimizer.base import Optimizer


def keys_of(optimizer: "Optimizer", index: Hashable) -> list[Hashable]:
    """What may stand for a parameter among the optimizer's factors. A shared one has several paths."""
    return [index, optimizer.idx2name.get(index, index), *optimizer.__glueball_paths__.get(index, ())]


def factor_of(optimizer: "Optimizer", name: str, index: Hashable) -> float | None:
    """The optimizer's own factor for a parameter, if it has one."""
    factors: Mapping[Hashable, float] = getattr(optimizer, name)
    return next((factors[key] for key in keys_of(optimizer, index) if key in factors), None)


def checked_factors(optimizer: "Optimizer", name: str, factors: Mapping[Hashable, float]) -> dict[Hashable, float]:
    kind = type(optimizer).__name__
    if not isinstance(factors, Mapping):
        raise TypeError(f"{kind}: {name} must be a dict of factors by parameter path, not {factors!r}")
    if optimizer.__glueball_paths__:  # without a trainer, any index may yet come
        known = {key for index in optimizer.param_dict for key in keys_of(optimizer, index)}
        if strays := [key for key in factors if key not in known]:
            nearest = difflib.get_close_matches(str(strays[0]), map(str, known), n=1, cutoff=0)
            raise ValueError(
                f"{kind}: {name} has a factor for {strays[0]!r}, which is no parameter of its trainers; use a whole "
                f"path from collect_params(), such as {nearest[0]!r}"
            )
    return {key: not_negative(optimizer, f"the {name} of {key!r}", factor) for key, factor in factors.items()}


def multiplied(optimizer: "Optimizer", value: float, name: str, indices: Sequence[Hashable]) -> list[float]:
    factors = [getattr(parameter, name, 1) for parameter in map(optimizer.param_dict.get, indices)]
    if not getattr(optimizer, name) and factors.count(1) == len(factors):
        return [value] * len(factors)
    for at, index in enumerate(indices):
        own = not_negative(optimizer, f"the {name} of {optimizer.idx2name.get(index, index)!r}", factors[at])
        extra = factor_of(optimizer, name, index) if getattr(optimizer, name) else None
        factors[at] = value * own * (1 if extra is None else extra)
    return factors
