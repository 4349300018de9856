"""How many threads this process should compute on."""

import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from glueball.pyx.system import control_groups, text_of


def default_thread_count() -> int:
    """`OMP_NUM_THREADS` if it is set, else the cores that affinity and the container's quota allow."""
    setting = os.environ.get("OMP_NUM_THREADS", "").strip()
    outermost = setting.split(",")[0].strip()  # OpenMP allows a list, with a count for each level of nesting
    if outermost.isdecimal() and 0 < int(outermost) < 2**31:
        return int(outermost)
    if setting:
        warnings.warn(f"ignoring OMP_NUM_THREADS={setting!r}: set it to a positive whole number", stacklevel=2)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *container_quotas(Path("/"))])


def container_quotas(root: Path) -> Iterator[int]:
    """The CPU quota, in cores rounded up, of each control group (version 1 or 2) that holds this process."""
    for folder, version in control_groups("cpu", root):
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
        limit = " ".join(text_of(folder / name) for name in files).split()
        # No limit is spelled "max" or "-1".
        if len(limit) == 2 and all(word.isdecimal() and int(word) > 0 for word in limit):
            yield math.ceil(int(limit[0]) / int(limit[1]))
