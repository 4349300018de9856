import pytest

from glueball.gluon import Parameter, Trainer
from glueball.lr_scheduler import CosineScheduler, FactorScheduler, LRScheduler, MultiFactorScheduler, PolyScheduler

WARM = {"base_lr": 1, "warmup_steps": 4, "warmup_begin_lr": 0.2}


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (FactorScheduler(5, 0.5, 0.2, **WARM), {0: 0.2, 1: 0.4, 4: 1, 5: 1, 6: 0.5, 11: 0.25, 16: 0.2, 10**9: 0.2}),
        (MultiFactorScheduler([5, 7], 0.5, **WARM, warmup_mode="constant"), {3: 0.2, 5: 1, 6: 0.5, 8: 0.25}),
        (PolyScheduler(8, pwr=3, final_lr=0.2, **WARM), {2: 0.6, 4: 1, 6: 0.3, 8: 0.2, 99: 0.2}),
        (CosineScheduler(10, final_lr=0.2, **WARM), {2: 0.6, 4: 1, 6: 0.8, 7: 0.6, 10: 0.2, 99: 0.2}),
    ],
)
def test_updates_may_be_asked_for_in_any_order(schedule, expected):
    for updates in (reversed(expected), expected):
        assert {update: schedule(update) for update in updates} == pytest.approx(expected)


def test_the_optimizers_rate_replaces_the_base_and_its_default_does_not():
    def rate(**settings):
        schedule = CosineScheduler(9, 0.5, warmup_steps=4)
        return Trainer(
            [Parameter()], "adam", {"lr_scheduler": schedule, "begin_num_update": 2, **settings}
        ).learning_rate

    assert (rate(), rate(learning_rate=4)) == (0.25, 2)


def test_ones_own_schedule_may_warm_up():
    class Inverse(LRScheduler):
        def __call__(self, num_update):
            return self.get_warmup_lr(num_update) if num_update < self.warmup_steps else self.base_lr / num_update

    assert list(map(Inverse(2, 2), range(5))) == [0, 1, 1, 2 / 3, 0.5]


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: FactorScheduler(0), ValueError, "step must be at least 1"),
        (lambda: FactorScheduler([1, 2]), TypeError, "step must be a number"),
        (lambda: FactorScheduler(1, 2), ValueError, "factor must be at most 1"),
        (lambda: MultiFactorScheduler([3, 3]), ValueError, r"rising list.*\[3, 3\]"),
        (lambda: MultiFactorScheduler([0.5, 0.75]), ValueError, "updates from 1 on"),
        (lambda: CosineScheduler(100, warmup_steps=0.1), ValueError, "0.1 would give no warm-up"),
        (lambda: MultiFactorScheduler(3), ValueError, "rising list"),
        (lambda: CosineScheduler(5, warmup_steps=5), ValueError, "includes the warm-up"),
        (lambda: PolyScheduler(5, warmup_mode="cosine"), ValueError, "'linear' or 'constant'"),
        (lambda: PolyScheduler(5, -1), ValueError, "base_lr"),
        (lambda: LRScheduler().get_warmup_lr(0), ValueError, "after the 0 of warm-up"),
        (lambda: LRScheduler()(1), NotImplementedError, "override __call__"),
    ],
)
def test_mistakes(act, error, message):
    with pytest.raises(error, match=message):
        act()
