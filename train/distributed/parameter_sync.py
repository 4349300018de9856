"""Keeps a trainer's parameters the same on all ranks."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy

from glueball.backends.device import current_device
from glueball.backends.dtypes import as_dtype, for_numpy, is_bfloat16
from glueball.blocks import replicas
from glueball.blocks.parameter import Parameter, after_initialization
from glueball.nd.autograd.row_sparse import RowSparse, no_rows
from glueball.nd.core.modes import pause
from glueball.nd.core.tape import leaf_of
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.train.distributed import objects, sums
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

    def begin_step(self, batch_size: float) -> None:
        remedy = "every rank must step, with the size of the whole batch: mpi.allreduce(len(data)) gives it"
        self.world.agree("Trainer.step", f"with batch_size={float(batch_size)}", remedy)
        if self._steps % _STEPS_BETWEEN_COMPARISONS in (0, 1):  # the second sees what an update has done
            self._compare()
        self._steps += 1

    def _compare(self) -> None:
        """Nothing else would notice values or settings that were changed on some ranks only."""
        for parameter in self._agreed_on_trained():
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

    def totals(self) -> dict[Parameter, Any]:
        """The gradients that a backward pass has reached on any rank, summed over all devices of all."""
        trained = self._agreed_on_trained()
        reached = numpy.array(
            [any(leaf_of(x).fresh for x in parameter.__glueball_copies__) for parameter in trained], numpy.int32
        )
        self.world.add_up([reached])
        due = [parameter for parameter, count in zip(trained, reached, strict=True) if count]
        with pause():
            return dict(zip(due, sums.over_ranks(self.world, list(map(own_total, due))), strict=True))
