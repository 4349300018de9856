"""Saves and loads a whole training run in one file."""

import contextlib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy

from glueball.backends.device import cpu, current_device
from glueball.backends.dtypes import UINT8
from glueball.blocks import parameter_files
from glueball.blocks.block import Block
from glueball.blocks.parameter import Parameter
from glueball.blocks.parameter_files import Commit, LoadOptions, commit_all, require_fit
from glueball.nd import files
from glueball.nd.core import seed as random
from glueball.nd.core.interrupts import saving
from glueball.nd.core.writes import assign
from glueball.nd.files import Entry, File
from glueball.nd.files.numpy_io import array_from
from glueball.train.checkpoints import gradients
from glueball.train.data.loader import DataLoader
from glueball.train.data.position import Resumable
from glueball.train.distributed.objects import from_first, gathered
from glueball.train.distributed.world import World
from glueball.train.serialization import archive, trainers
from glueball.train.serialization.packing import Packer, modelled_on, unpack
from glueball.train.trainer import Trainer

Nets: TypeAlias = Block | Sequence[Block]
Trainers: TypeAlias = Trainer | Sequence[Trainer] | None
Loaders: TypeAlias = DataLoader | Resumable | Sequence[DataLoader] | None

_KEPT = object()


def _listed(caller: str, net: Nets, trainer: Trainers, loader: Loaders) -> list[list[Any]]:
    lists = []
    for name, given, kind in (("net", net, Block), ("trainer", trainer, Trainer), ("loader", loader, Resumable)):
        items = list(given) if isinstance(given, list | tuple) else [given]
        if given is None:
            items = []
        if wrong := [item for item in items if not isinstance(item, kind)]:
            expected = "DataLoader" if kind is Resumable else kind.__name__
            raise TypeError(f"{caller}: {name} must be a {expected} or a list of them, not {type(wrong[0]).__name__}")
        lists.append(items)
    return lists


def _prefixed(items: Sequence[Any], word: str) -> list[tuple[Any, str]]:
    """Each with the start of its arrays' names: 'net', 'net1', 'net2' and so on."""
    return [(item, f"{word}{number or ''}") for number, item in enumerate(items)]


def _packed_net(net: Block, packer: Packer, prefix: str) -> dict[str, Any]:
    """Running statistics differ between devices, so their copies are kept beside the mean."""
    parameters, copies = net.__glueball_by_path__(), {}
    arrays = parameter_files.arrays_by_path(parameters, deduplicate=True)
    for path in arrays:
        parameter = parameters[path]
        if parameter.grad_req == "null" and len(parameter.__glueball_copies__) > 1:
            copies[path] = [packer.add(f"{prefix}.copies/{path}/{x.device}", x) for x in parameter.__glueball_copies__]
    return {"parameters": {path: packer.add(f"{prefix}/{path}", x) for path, x in arrays.items()}, "copies": copies}


def save_checkpoint(file: File, net: Nets, trainer: Trainers = None, loader: Loaders = None, extra: Any = None) -> None:
    """Save all that a run needs to go on: parameters, the trainer's states, random numbers and the loader's position.

    Each of the three may be a list. Inside a loop over `loader`, call it after the batch's step. `extra` is data of
    your own, such as the epoch's number. A path is replaced atomically. With a trainer over MPI every rank calls
    this, and rank 0 writes the file.
    """
    nets, all_trainers, loaders = _listed("save_checkpoint", net, trainer, loader)
    with saving("a checkpoint"):
        _save(file, nets, all_trainers, loaders, extra)


def _save(file: File, nets: list[Block], all_trainers: list[Trainer], loaders: list[Resumable], extra: Any) -> None:
    world = _world_of(all_trainers)
    added = gradients.gathered(nets, all_trainers)
    key = next(filter(None, (x.__glueball_key_before_unfinished_batch__() for x in loaders)), random.state())
    own = [x.__glueball_position__() for x in loaders], key, random.foreign_states(), added, extra
    others = gathered(world, "save_checkpoint", own)[1:] if world else []

    def write() -> None:
        packer = Packer()
        states = [trainer.__glueball_state__ for trainer in all_trainers]
        sections = {
            "nets": [_packed_net(x, packer, prefix) for x, prefix in _prefixed(nets, "net")],
            "trainers": [trainers.packed(x, packer, prefix) for x, prefix in _prefixed(states, "trainer")],
            **_packed_rank(packer, "", *own),
            "ranks": [_packed_rank(packer, f"rank{rank}/", *theirs) for rank, theirs in enumerate(others, 1)],
        }
        archive.write(file, sections, packer)

    from_first(world, "save_checkpoint", write)


def _world_of(all_trainers: list[Trainer]) -> World | None:
    return next((trainer.__glueball_world__ for trainer in all_trainers if trainer.__glueball_world__), None)


def _packed_rank(
    packer: Packer, prefix: str, positions: Any, key: Any, foreign: Any, added: Any, extra: Any
) -> dict[str, Any]:
    """The sections in which ranks differ."""
    return {
        "loaders": [packer.pack(x, name) for x, name in _prefixed(positions, f"{prefix}loader")],
        "random": packer.pack((key, foreign), f"{prefix}random"),
        "gradients": packer.pack(added, f"{prefix}gradients"),
        "extra": packer.pack(extra, f"{prefix}extra"),
    }


@contextlib.contextmanager
def _opened(file: File, world: World | None) -> Iterator[archive.Saved]:
    """As this rank sees it. A rank beyond the saved ones gets rank 0's sections, but for the random numbers."""
    if world is not None:
        path, name = file, files.name_of(file)
        read = Path(path).expanduser().read_bytes if isinstance(path, str | os.PathLike) else lambda: path.read()
        file = io.BytesIO(from_first(world, "load_checkpoint", lambda: numpy.frombuffer(read(), UINT8)).tobytes())
        file.name = name
    with archive.opened(file) as (name, document, entries):
        if world is not None and world.rank:
            others = document.get("ranks", [])
            beyond = {"random": _KEPT, "gradients": []}
            document.update(others[world.rank - 1] if world.rank <= len(others) else beyond)
        yield name, document, entries


def _staged_copies(parameter: Parameter, copies: Sequence[Entry], mean: Entry) -> Commit:
    if any(entry[:2] != mean[:2] for entry in copies):
        raise ValueError("the copies of a parameter differ in shape or dtype")
    arrays = [array_from(entry, cpu()) for entry in copies]

    def commit() -> None:
        if len(arrays) == len(parameter.__glueball_copies__):  # otherwise all have got the mean
            for copy, values in zip(parameter.__glueball_copies__, arrays, strict=True):
                assign(copy, values.to_device(copy.device), "loading a checkpoint")

    return commit


def _sections(document: Mapping[str, Any], key: str, owners: list[Any], problems: list[str]) -> list[tuple[Any, Any]]:
    """Each owner with what was saved of it."""
    saved = document.get(key, [])
    if owners and len(saved) != len(owners):
        problems.append(f"it holds {len(saved)} {key.removesuffix('s')}(s), not {len(owners)}")
        return []
    return list(zip(owners, saved, strict=False))


def _extra(document: Mapping[str, Any], entries: Mapping[str, Entry]) -> Any:
    return modelled_on(None, unpack(document.get("extra"), entries), current_device())


def load_checkpoint(file: File, net: Nets, trainer: Trainers = None, loader: Loaders = None) -> Any:
    """Put back what `save_checkpoint` saved, all or nothing, and return its `extra`.

    The next loop over `loader` gives the rest of the pass that was under way. Parameters stay on their devices.
    With a trainer over MPI every rank calls this, and rank 0 reads the file.
    """
    nets, all_trainers, loaders = _listed("load_checkpoint", net, trainer, loader)
    world, options = _world_of(all_trainers), LoadOptions()
    problems: list[str] = []
    coming: dict[Parameter, Entry] = {}
    loads = []
    with _opened(file, world) as (name, document, entries):
        for block, saved in _sections(document, "nets", nets, problems):
            parameters = block.__glueball_by_path__()
            own = {path: entries[key] for path, key in saved["parameters"].items()}
            problems += parameter_files.mismatches(parameters, own, options, hints=False)
            coming |= {parameter: own[path] for path, parameter in parameters.items() if path in own}
            loads.append((parameters, own, saved["copies"]))
        states = _sections(document, "trainers", [x.__glueball_state__ for x in all_trainers], problems)
        positions = [(x, unpack(saved, entries)) for x, saved in _sections(document, "loaders", loaders, problems)]
        problems += (line for each, saved in states for line in trainers.mismatches(each, saved, coming))
        problems += (line for each, saved in positions for line in each.__glueball_mismatches__(saved))
        added = unpack(document.get("gradients", []), entries) if all_trainers else []
        problems += gradients.mismatches(nets, added, len(document.get("ranks", [])) + 1, world)
        require_fit(name, "run", problems)

        commits = []
        for parameters, own, copies in loads:
            commits.append(parameter_files.staged(parameters, own, options))
            for path, keys in copies.items():
                commits.append(_staged_copies(parameters[path], [entries[key] for key in keys], own[path]))
        commits += (trainers.staged(each, saved, entries) for each, saved in states)
        commits += [gradients.staged(nets, added)] if all_trainers else []
        commits += (each.__glueball_staged__(saved) for each, saved in positions)
        is_kept = document["random"] is _KEPT
        key, foreign = (random.state(), random.foreign_states()) if is_kept else unpack(document["random"], entries)
        seed, drawn = map(archive.count, key)
        random.check_foreign_states(foreign)
        extra = _extra(document, entries)
    commit_all([*commits, lambda: random.set_state((seed, drawn)), lambda: random.set_foreign_states(foreign)])
    return extra


def extra_of(file: File, world: World | None) -> Any:
    """What `load_checkpoint` would return."""
    with _opened(file, world) as (_, document, entries):
        return _extra(document, entries)
