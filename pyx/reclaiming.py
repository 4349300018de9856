"""When freed blocks go back to the system: after a wait, and at once if it is short of memory."""

import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from glueball.pyx.system import control_groups, text_of

TICK_SECONDS = 0.5
# Touching a GiB anew takes about 0.3 s, which even the slowest training step must not notice.
_IDLE_SECONDS, _BUSY_SECONDS = 2, 10
_IDLE_SHARE = 0.05  # of one core
_MOST_RESERVED = 1 << 30

# By version: the files with a control group's limit and usage, and the key for the file cache that it can drop.
_GROUP_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
    2: ("memory.max", "memory.current", "{}_file"),
}


def ticks_to_keep(cpu_seconds: float) -> int:
    """How long a block may wait for reuse, given how much the process computed in the last tick."""
    is_idle = cpu_seconds < _IDLE_SHARE * TICK_SECONDS
    return round((_IDLE_SECONDS if is_idle else _BUSY_SECONDS) / TICK_SECONDS)


def headroom(root: Path = Path("/")) -> int:
    """The bytes that can be taken before any limit has less than a tenth or 1 GiB left. Negative if one has already."""
    return min((free - min(limit // 10, _MOST_RESERVED) for free, limit in _limits(root)), default=sys.maxsize)


def _limits(root: Path) -> Iterator[tuple[int, int]]:
    """The free and the total bytes of the machine, of each container and of the address space."""
    machine = _numbers(root / "proc/meminfo")
    if "MemAvailable:" in machine:
        yield machine["MemAvailable:"] << 10, machine["MemTotal:"] << 10
    for folder, version in control_groups("memory", root):
        limit_name, usage_name, cache_key = _GROUP_NAMES[version]
        limit, usage = (text_of(folder / name).strip() for name in (limit_name, usage_name))
        if limit.isdecimal() and usage.isdecimal():
            statistics = _numbers(folder / "memory.stat")
            cache = sum(statistics.get(cache_key.format(kind), 0) for kind in ("active", "inactive"))
            yield int(limit) - int(usage) + cache, int(limit)
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    if addresses != resource.RLIM_INFINITY and (pages := text_of(root / "proc/self/statm").split()):
        yield addresses - int(pages[0]) * resource.getpagesize(), addresses


def _numbers(path: Path) -> dict[str, int]:
    rows = map(str.split, text_of(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}
