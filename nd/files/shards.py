"""The index of a model that is split over several files, such as model.safetensors.index.json."""

import codecs
import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from glueball.nd.files.documents import parse_json
from glueball.nd.files.limits import require_within
from glueball.nd.readers import Contents


def recognises(opening: bytes) -> bool:
    return opening.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _path_of(shard: str, folder: Path) -> Path:
    """Judged by its text, since in the Hub's cache each file is a link into another folder."""
    relative = PurePosixPath(shard)
    if relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"it names the shard {shard[:200]!r}, which lies outside its folder")
    if not (folder / relative).is_file():
        raise ValueError(f"its shard {shard[:200]!r} is missing; put that file in {folder}")
    return folder / relative


def scan(stream: IO[bytes], size: int, open_shard: Callable[[Path], Contents]) -> Contents:
    require_within("header_bytes", size)
    shard_of = parse_json(stream.read().removeprefix(codecs.BOM_UTF8)).get("weight_map")
    if not (isinstance(shard_of, dict) and all(isinstance(shard, str) for shard in shard_of.values())):
        raise ValueError("it is JSON, but has no 'weight_map' from arrays to shards, so it is no file of arrays")
    if not isinstance(path := getattr(stream, "name", None), str | bytes | os.PathLike):
        raise ValueError("it is an index of shards, which lie beside it; pass its path")
    folder = Path(os.fsdecode(path)).parent
    paths = {shard: _path_of(shard, folder) for shard in shard_of.values()}
    shards = {shard: open_shard(path).entries for shard, path in paths.items()}
    entries = {}
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            raise ValueError(f"it says that {name!r} is in {shard}, which has no such array")
        entries[name] = shards[shard][name]
    for unlisted in shards.values():
        entries |= {name: entry for name, entry in unlisted.items() if name not in entries}
    require_within("entries", len(entries))
    return Contents(f"{len(shards)} shards", entries)
