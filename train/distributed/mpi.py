"""What a program itself may ask of the job."""

import copy
import json
import operator
from typing import Any

from glueball.backends.device import current_device
from glueball.nd.core.asarray import as_array
from glueball.nd.core.modes import pause, stop_tracing
from glueball.nd.core.tape_exits import require_no_gradient
from glueball.train.distributed import objects, sums, watchdog
from glueball.train.distributed.world import World, if_several
from glueball.train.metric.base import CompositeEvalMetric, EvalMetric, Metric
from glueball.train.serialization.packing import attributes_of, modelled_on, set_attributes


def rank() -> int:
    """This process's number in the job, from 0."""
    return world.rank if (world := if_several()) else 0


def size() -> int:
    """The number of processes in the job: 1 without a launcher."""
    return world.size if (world := if_several()) else 1


def local_rank() -> int:
    """This process's number among those on its host, for choosing a GPU."""
    return world.local_rank if (world := if_several()) else 0


def set_timeout(seconds: float) -> None:
    """Set how long a rank waits for the others before it ends the job. It starts at 600."""
    if not seconds > 0:
        raise ValueError(f"set_timeout: seconds must be positive, not {seconds}")
    watchdog.timeout = float(seconds)


def barrier() -> None:
    """Wait until every rank has called this."""
    stop_tracing("it waits for other ranks")
    if world := if_several():
        world.agree("mpi.barrier")


def allreduce(value: Any) -> Any:
    """The sum of every rank's array, or Python number. It has no gradient, so detach a recorded array."""
    stop_tracing("it sums over ranks")
    world = if_several()
    if type(value) in (bool, int, float):
        if world is not None:
            world.agree("mpi.allreduce", "of a number")
        return sum(map(json.loads, world.gather(json.dumps(value).encode())) if world else [value])
    array = as_array(value)
    require_no_gradient(array, "mpi.allreduce", "item()")
    with pause():
        if array.dtype.kind == "b":
            raise TypeError("mpi.allreduce: an array of bools has no sum of its own dtype; cast it with astype")
        if world is None:
            return array.copy()
        world.agree("mpi.allreduce", f"of {sums.described(array)}")
        return sums.over_ranks(world, array).astype(array.dtype, copy=False)


def broadcast(value: Any, root: int = 0) -> Any:
    """The value that rank `root` passes: arrays, numbers, strings, and tuples, lists or dicts of them.

    An array comes on the device of the one that this rank has passed in its place, or else on the current device.
    """
    stop_tracing("it broadcasts to other ranks")
    if not 0 <= (root := operator.index(root)) < size():
        raise ValueError(f"mpi.broadcast: root is {root}, but the ranks are 0 to {size() - 1}")
    if (world := if_several()) is None:
        return value
    received = objects.shared(world, "mpi.broadcast", value, root)
    return value if world.rank == root else modelled_on(value, received, current_device())


def reduced(metric: Metric) -> Metric:
    """A copy of the metric that has taken in the updates of all ranks."""
    if not isinstance(metric, EvalMetric):
        raise TypeError(f"mpi.reduced needs a metric, not a {type(metric).__name__}; for numbers use mpi.allreduce")
    whole = copy.deepcopy(metric)
    if world := if_several():
        merge_over_ranks(world, whole)
    return whole


def merge_over_ranks(world: World, metric: EvalMetric) -> None:
    """In place, and in one order, so that all ranks get the same value and decide alike."""
    if isinstance(metric, CompositeEvalMetric):
        for part in metric.metrics:
            merge_over_ranks(world, part)
        return
    first, *others = states = objects.gathered(world, f"the sum of the metric {metric.name!r}", attributes_of(metric))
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
