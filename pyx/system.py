"""What Linux tells a process about itself in /proc and /sys. Elsewhere there is nothing to find."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def control_groups(controller: str, root: Path) -> Iterator[tuple[Path, int]]:
    """The folder and the version, 1 or 2, of each control group that holds this process."""
    for membership in text_of(root / "proc/self/cgroup").splitlines():
        controllers, _, group = membership.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            path = PurePosixPath(group.lstrip("/"))
            for ancestor in (path, *path.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor, 1 if controllers else 2
