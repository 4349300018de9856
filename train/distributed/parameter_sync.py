"""Keeps a trainer's parameters the same on all ranks."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy

from glueball.backends.cuda import runtime
from glueball.backends.device import current_device
from glueball.backends.dtypes import as_dtype, for_numpy, is_bfloat16
from glueball.blocks import replicas
from glueball.blocks.parameter import Parameter, after_initialization
from glueball.nd.autograd.row_sparse import RowSparse, no_rows
from glueball.nd.core.modes import pause
from glueball.nd.core.tape import leaf_of
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.train.distributed import objects, sums
from glueball.train.distributed.early_sums import EarlySums, Group
from glueball.train.distributed.sums import Bucket
from glueball.train.distributed.watchdog import named
from glueball.train.distributed.world import World

_STEPS_BETWEEN_COMPARISONS = 200
_SAME_MODEL = "every rank must build the same model"


def _take_from_first(world: World, name: str, parameter: Parameter) -> None:
    own = parameter.__glueball_copies__[0]
    world.agree("Trainer's start", f"with '{name}' as {own.dtype}{list(own.shape)}", _SAME_MODEL)
    data = world.broadcast(own.asnumpy().tobytes() if world.rank == 0 else b"")
    if world.rank:
        parameter.__glueball_load__(
            numpy.frombuffer(data, own.dtype).reshape(own.shape), own.dtype, parameter.__glueball_devices__
        )


def own_total(parameter: Parameter) -> Any:
    """The gradient, summed over this process's devices. Zero on a rank whose samples did not reach the parameter."""
    leaves, adds = [leaf_of(copy) for copy in parameter.__glueball_copies__], parameter.grad_req == "add"
    parts, first = [leaf.gradient for leaf in leaves if leaf.fresh or adds], leaves[0].gradient
    if parts:
        return parts[0] if len(leaves) == 1 else replicas.total(parts, first.device)
    return no_rows(first.shape, first.dtype, first.device) if isinstance(first, RowSparse) else zeros_like(first)


class ParameterSync:
    def __init__(self, world: World, names: Mapping[Parameter, str]) -> None:
        self.world, self._names, self._steps = world, names, 0
        self._is_comparison_due = False
        world.agree("Trainer's start", f"with the parameters {list(names.values())}", _SAME_MODEL)
        # Rank 0 may have loaded a file, while the others still wait to see their shapes.
        own = [(p.shape, p.dtype.name) if p.__glueball_copies__ else None for p in names]
        for parameter, spec in zip(names, objects.shared(world, "Trainer's start", own), strict=True):
            if spec is not None and not parameter.__glueball_copies__:
                parameter.shape, dtype = spec[0], as_dtype(spec[1])
                parameter.__glueball_load__(
                    numpy.zeros(spec[0], dtype), dtype, parameter.__glueball_devices__ or (current_device(),)
                )
        world.agree(
            "Trainer's start", f"with values for {[names[p] for p in names if p.__glueball_copies__]}", _SAME_MODEL
        )
        for parameter, name in names.items():
            after_initialization[parameter] = functools.partial(_take_from_first, world, name)
            if parameter.__glueball_copies__:
                _take_from_first(world, name, parameter)
        self._early = EarlySums(world)

    def begin_step(self, batch_size: float) -> None:
        remedy = "every rank must step, with the size of the whole batch: mpi.allreduce(len(data)) gives it"
        self.world.agree("Trainer.step", f"with batch_size={float(batch_size)}", remedy)
        self._is_comparison_due = self._steps % _STEPS_BETWEEN_COMPARISONS in (0, 1)  # the second sees an update
        self._steps += 1

    def _compare(self, trained: Sequence[Parameter]) -> None:
        """Nothing else would notice values or settings that were changed on some ranks only."""
        for parameter in trained:
            with pause():
                weight = parameter.__glueball_copies__[0]
                own = weight.reshape(-1)[:: 1 + weight.size // 61].asnumpy()
            first, *others = (for_numpy(numpy.frombuffer(data, own.dtype)) for data in self.world.gather(own.tobytes()))
            # Processors of different kinds may round an update differently.
            slack = (1e-2 if is_bfloat16(own.dtype) else 1e-3) * numpy.abs(first[numpy.isfinite(first)]).max(initial=0)
            ranks = [r for r, x in enumerate(others, 1) if not numpy.allclose(x, first, 0, slack, equal_nan=True)]
            if ranks:
                raise RuntimeError(
                    f"Trainer.step: '{self._names[parameter]}' differs between rank 0 and {named(ranks)}; once the "
                    "trainer exists, load or set parameters, and change the learning rate, on all ranks alike"
                )

    def _agreed_on_trained(self) -> list[Parameter]:
        trained = [p for p in self._names if p.grad_req != "null" and p.__glueball_copies__]
        kinds = ", ".join(
            f"'{self._names[p]}' {sums.described(leaf_of(p.__glueball_copies__[0]).gradient)}" for p in trained
        )
        self.world.agree("the sum of gradients", f"for {kinds}", _SAME_MODEL)
        return trained

    def sum_gradients(self, keep: Callable[[Parameter, Any], None]) -> None:
        """Those that a backward pass has reached on any rank, over all devices of all. `keep` gets each sum.

        The host waits for a GPU only at the end, so that its own work is done while backward still runs there.
        """
        world, trained = self.world, self._agreed_on_trained()
        gradients = [leaf_of(parameter.__glueball_copies__[0]).gradient for parameter in trained]
        # The same whether or not a bucket was sent early, since the order of addition depends on them.
        groups = [tuple(trained[position] for position in bucket) for bucket in sums.in_buckets(gradients)]
        links = sums.links_for(world, gradients)
        waits_sooner = self._is_comparison_due or any(len(x.__glueball_copies__) > 1 for x in trained)
        fault = _fault_on_gpus(trained) if waits_sooner else None
        if self._is_comparison_due:
            self._is_comparison_due = False
            self._compare(trained)
        world.settle()
        due, buckets = self._agreed_on_gradients(trained, groups)
        self._early.expect(groups, links)
        late = [kept for group in groups if group not in buckets and (kept := tuple(filter(due.__contains__, group)))]
        with pause(train_mode=True):  # in which a GPU leaves its checks for later
            own = [list(map(own_total, group)) for group in late]
            buckets.update(zip(late, sums.dense_over_ranks(world, own, links), strict=True))
            for group, bucket in buckets.items():
                for parameter, total in zip(group, bucket.parts(), strict=True):
                    keep(parameter, total)
            sums.wait_for(world, buckets.values())
            if any(gradient.device.device_type == "gpu" for gradient in gradients):
                self._raise_on_all(fault or _fault_on_gpus(trained), trained)
            for parameter, gradient in zip(trained, gradients, strict=True):
                if isinstance(gradient, RowSparse) and parameter in due:
                    keep(parameter, sums.rows_over_ranks(world, own_total(parameter)))

    def _agreed_on_gradients(
        self, trained: Sequence[Parameter], groups: Sequence[Group]
    ) -> tuple[set[Parameter], dict[Group, Bucket]]:
        """The parameters that any rank has reached, and the early sums that are right on all."""
        early = self._early.take()
        is_reached = [any(leaf_of(x).fresh for x in parameter.__glueball_copies__) for parameter in trained]
        counts = numpy.array([*is_reached, *(group not in early for group in groups)], numpy.int32)
        self.world.add_up([counts])
        reached, missed = numpy.split(counts, [len(trained)])
        right = itertools.compress(groups, missed == 0)
        return set(itertools.compress(trained, reached)), {group: early[group] for group in right}

    def _raise_on_all(self, fault: Exception | None, trained: Sequence[Parameter]) -> None:
        is_faulty = numpy.zeros(self.world.size, numpy.int32)
        is_faulty[self.world.rank] = fault is not None
        self.world.add_up([is_faulty])
        if is_faulty.any():
            for parameter in trained:  # a faulty GPU has not stored the sums, so another step would part the ranks
                parameter.zero_grad()
            ranks = named(is_faulty.nonzero()[0].tolist())
            raise fault or RuntimeError(f"Trainer: the GPU of {ranks} has met a bad id or label, so no rank steps")


def _fault_on_gpus(parameters: Sequence[Parameter]) -> Exception | None:
    """It waits for them. A GPU skips the update after a bad id or label, but those of other ranks would not."""
    devices = {copy.device for parameter in parameters for copy in parameter.__glueball_copies__}
    try:
        for device in devices:
            if device.device_type == "gpu":
                runtime.gpu_of(device).raise_faults()
    except Exception as error:
        return error
    return None
