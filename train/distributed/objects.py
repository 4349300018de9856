"""Python data and arrays between ranks, in the form that checkpoints use, so that nothing is pickled."""

import io
from collections.abc import Callable
from typing import Any, TypeVar, cast

from glueball.train.distributed.world import World
from glueball.train.serialization import archive
from glueball.train.serialization.packing import Packer, unpack

Value = TypeVar("Value")


def _encoded(value: Any, name: str) -> bytes:
    packer, stream = Packer(), io.BytesIO()
    archive.write(stream, {"value": packer.pack(value, name)}, packer)
    return stream.getvalue()


def _decoded(data: bytes) -> Any:
    with archive.opened(io.BytesIO(data)) as (_, document, entries):
        return unpack(document["value"], entries)


def gathered(world: World, activity: str, value: Any) -> list[Any]:
    world.agree(activity)
    return list(map(_decoded, world.gather(_encoded(value, activity))))


def shared(world: World, activity: str, value: Any, root: int = 0) -> Any:
    world.agree(activity, f"from rank {root}")
    return _decoded(world.broadcast(_encoded(value, activity) if world.rank == root else b"", root))


def from_first(world: World | None, activity: str, function: Callable[[], Value]) -> Value:
    """Rank 0 calls the function, and all get its result or its `OSError`: hosts need not share their files."""
    if world is None:
        return function()
    result = failure = None
    try:
        result = function() if world.rank == 0 else None
    except OSError as error:
        failure = [error.errno, error.strerror, error.filename and str(error.filename)] if error.errno else [str(error)]
    result, failure = shared(world, activity, (result, failure))
    if failure:
        raise OSError(*failure)
    return cast(Value, result)
