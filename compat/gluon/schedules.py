"""The schedules of MXNet 1. An optimizer replaces their `base_lr`, but only the factors are applied to the new one."""

from typing import Any

from glueball.train.optimizer import schedules as core


class LRScheduler(core.LRScheduler):
    """The base of schedules. A warm-up ends at the `base_lr` that the schedule was made with."""

    warmup_final_lr: float = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.warmup_final_lr = self.base_lr_orig = self.base_lr

    def get_warmup_lr(self, num_update: int) -> float:
        rate = super().get_warmup_lr(num_update)
        share = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return rate + (self.warmup_final_lr - self.base_lr) * share


class FactorScheduler(LRScheduler, core.FactorScheduler):
    """Multiplies the rate by `factor` after every `step` updates."""


class MultiFactorScheduler(LRScheduler, core.MultiFactorScheduler):
    """Multiplies the rate by `factor` after each of the updates that `step` lists."""


class _Annealing(LRScheduler, core._Annealing):
    def __glueball_after_warmup__(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self.__glueball_remaining__(progress)


class PolyScheduler(_Annealing, core.PolyScheduler):
    """Falls as a power from its own `base_lr`, whatever the optimizer's rate is."""


class CosineScheduler(_Annealing, core.CosineScheduler):
    """Falls along half a cosine wave from its own `base_lr`, whatever the optimizer's rate is."""
