"""Learning rates as functions of the number of updates. They keep no state, so any update can be asked for."""

import bisect
import itertools
import math
from collections.abc import Sequence

from glueball.train.checks import not_negative


class LRScheduler:
    """The base of schedules. A subclass overrides `__call__`, and uses `get_warmup_lr` before `warmup_steps`.

    During the warm-up the rate goes from `warmup_begin_lr` to `base_lr` ('linear'), or stays there ('constant').
    """

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        if warmup_mode not in ("linear", "constant"):
            raise ValueError(f"{type(self).__name__}: warmup_mode must be 'linear' or 'constant', not {warmup_mode!r}")
        self.base_lr, self.warmup_mode = not_negative(self, "base_lr", base_lr), warmup_mode
        if 0 < not_negative(self, "warmup_steps", warmup_steps) < 1:
            raise ValueError(
                f"{type(self).__name__}: warmup_steps counts updates, so {warmup_steps} would give no warm-up; "
                "multiply a share by the number of updates"
            )
        self.warmup_steps = warmup_steps
        self.warmup_begin_lr = not_negative(self, "warmup_begin_lr", warmup_begin_lr)

    @property
    def warmup_final_lr(self) -> float:
        """Where a linear warm-up ends: `base_lr`."""
        return self.base_lr

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate of an update before `warmup_steps`."""
        if not num_update < self.warmup_steps:
            raise ValueError(f"{type(self).__name__}: update {num_update} is after the {self.warmup_steps} of warm-up")
        share = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.base_lr - self.warmup_begin_lr) * share

    def __call__(self, num_update: int) -> float:
        """The rate of this update; an optimizer's first is number 1."""
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        return self.__glueball_after_warmup__(num_update)

    def __glueball_after_warmup__(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must override __call__(self, num_update)")


def _shrinking(owner: LRScheduler, factor: float) -> float:
    if not_negative(owner, "factor", factor) > 1:
        raise ValueError(f"{type(owner).__name__}: factor must be at most 1, so that the rate falls, not {factor}")
    return factor


class FactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after every `step` updates, but takes it no lower than `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if not_negative(self, "step", step) < 1:
            raise ValueError(f"FactorScheduler: step must be at least 1, not {step}")
        self.step, self.factor = step, _shrinking(self, factor)
        self.stop_factor_lr = not_negative(self, "stop_factor_lr", stop_factor_lr)

    def __glueball_after_warmup__(self, num_update: int) -> float:
        cuts = max(num_update - 1, 0) // self.step
        return max(self.base_lr * self.factor**cuts, min(self.stop_factor_lr, self.base_lr))


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by `factor` after each of the updates that `step` lists."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if not hasattr(step, "__len__") or not all(a < b and b >= 1 for a, b in itertools.pairwise([0, *step])):
            raise ValueError(f"MultiFactorScheduler: step must be a rising list of updates from 1 on, not {step!r}")
        self.step, self.factor = list(step), _shrinking(self, factor)

    def __glueball_after_warmup__(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Annealing(LRScheduler):
    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if not_negative(self, "max_update", max_update) <= warmup_steps:
            raise ValueError(
                f"{type(self).__name__}: max_update includes the warm-up, so it must be above {warmup_steps}, not "
                f"{max_update}"
            )
        self.max_update, self.final_lr = max_update, not_negative(self, "final_lr", final_lr)

    def __glueball_after_warmup__(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.base_lr - self.final_lr) * self.__glueball_remaining__(progress)

    def __glueball_remaining__(self, progress: float) -> float:
        raise NotImplementedError


class PolyScheduler(_Annealing):
    """Goes from `base_lr` after the warm-up to `final_lr` at `max_update` as `(1 - progress) ** pwr`, and stays."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = not_negative(self, "pwr", pwr)

    def __glueball_remaining__(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


class CosineScheduler(_Annealing):
    """Goes from `base_lr` after the warm-up to `final_lr` at `max_update` along half a cosine wave, and stays."""

    def __glueball_remaining__(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
