"""Metrics over the samples of all ranks."""

import copy

from glueball.train.distributed.values import gathered
from glueball.train.distributed.world import World
from glueball.train.metric.base import CompositeEvalMetric, EvalMetric
from glueball.train.serialization.packing import attributes_of, set_attributes


def merge_over_ranks(world: World, metric: EvalMetric) -> None:
    """In place, and in one order, so that all ranks get the same value and decide alike."""
    if isinstance(metric, CompositeEvalMetric):
        for part in metric.metrics:
            merge_over_ranks(world, part)
        return
    first, *others = states = gathered(world, f"the sum of the metric {metric.name!r}", attributes_of(metric))
    if type(metric).merge is EvalMetric.merge:
        for key in sorted(set().union(*states) - {"num_inst", "sum_metric"}):
            if any(repr(state.get(key)) != repr(first.get(key)) for state in others):
                raise TypeError(
                    f"{type(metric).__name__} keeps {key!r}, which differs between ranks; define its merge(other)"
                )
    parts = [set_attributes(copy.copy(metric), state) for state in others]
    set_attributes(metric, first)
    for part in parts:
        metric.merge(part)
