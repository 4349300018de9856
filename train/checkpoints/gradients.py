"""The gradients that `grad_req='add'` has gathered since the last step, as part of a checkpoint."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from glueball.blocks import replicas
from glueball.blocks.block import Block
from glueball.blocks.parameter_files import Commit
from glueball.nd.autograd.row_sparse import RowSparse, nonzero_rows
from glueball.nd.core.tape import leaf_of
from glueball.pyx.array import ndarray
from glueball.train.distributed.world import World
from glueball.train.trainer import Trainer

# For each net, by path, each device's gradient: an array, or the indices, values and shape of a row-sparse one.
Gathered: TypeAlias = list[dict[str, list[Any]]]


def gathered(nets: Sequence[Block], trainers: Sequence[Trainer]) -> Gathered:
    if any(parameter.grad_req == "add" for trainer in trainers for parameter in trainer.__glueball_state__.sums):
        raise RuntimeError("save_checkpoint: allreduce_grads has begun a step; call update first")
    return [
        {
            path: [(x.indices, x.values, x.shape) if isinstance(x, RowSparse) else x for x in parameter.list_grad()]
            for parameter, path in Block.__glueball_first_paths__(net).items()
            if parameter.grad_req == "add" and any(leaf_of(copy).fresh for copy in parameter.__glueball_copies__)
        }
        for net in nets
    ]


def mismatches(nets: Sequence[Block], saved: Gathered, ranks: int, world: World | None) -> Iterator[str]:
    if any(saved) and ranks != (world.size if world else 1):
        yield f"it was saved between two steps, with the gradients of {ranks} ranks; resume on as many"
    for net, gradients in zip(nets, saved, strict=False):
        parameters = net.__glueball_by_path__()
        for path in gradients.keys() & parameters.keys():
            if parameters[path].grad_req != "add":
                yield f"'{path}' has a gradient that was being added up; set its grad_req to 'add' before loading"


def staged(nets: Sequence[Block], saved: Gathered) -> Commit:
    coming = {}
    for net, gradients in zip(nets, saved, strict=False):
        parameters = net.__glueball_by_path__()
        for path, parts in gradients.items():
            parameter = parameters[path]
            coming[parameter] = found = [x if isinstance(x, ndarray) else RowSparse(*x) for x in parts]
            if not found or any(
                x.dtype != parameter.dtype or not parameter.__glueball_allows__(x.shape) for x in found
            ):
                raise ValueError(f"the gradient of '{path}' does not fit its parameter")
    adding = [parameter for net in nets for parameter in net.__glueball_first_paths__() if parameter.grad_req == "add"]

    def commit() -> None:
        for parameter in adding:
            parameter.zero_grad()
            parts = coming.get(parameter, [])
            if parts and len(parts) != len(parameter.__glueball_copies__):
                parts = [replicas.total(parts, parameter.__glueball_devices__[0])]
            for copy, part in zip(parameter.__glueball_copies__, parts, strict=False):
                target = leaf_of(copy).gradient
                replicas.overwrite(target, _stored_like(target, part), "loading a checkpoint")
            for copy in parameter.__glueball_copies__:
                leaf_of(copy).fresh = bool(parts)

    return commit


def _stored_like(target: ndarray | RowSparse, gradient: ndarray | RowSparse) -> ndarray | RowSparse:
    if isinstance(gradient, RowSparse):
        return gradient if isinstance(target, RowSparse) else gradient.todense()
    return nonzero_rows(gradient) if isinstance(target, RowSparse) else gradient
