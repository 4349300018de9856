"""Makes one kernel of the elementwise updates of many arrays, such as an optimizer's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from glueball.pyx import kernels


class Placed(NamedTuple):
    """A step whose operands have addresses: a base and an offset in bytes."""

    kernel: Any
    reads: Sequence[tuple[int, int]]
    writes: Sequence[tuple[int, int]]
    label: Any


def with_updates_merged(steps: Sequence[Placed]) -> list[Placed]:
    """Neighbours merge as long as none writes to a base that another uses. Small arrays then share the threads."""
    runs: list[list[Placed]] = []
    read: set[int] = set()
    written: set[int] = set()
    for step in steps:
        reads, writes = ({base for base, _ in operands} for operands in (step.reads, step.writes))
        are_tiles = bool(runs) and all(isinstance(each.kernel, kernels.Tiles) for each in (runs[-1][0], step))
        if not (are_tiles and written.isdisjoint(reads | writes) and read.isdisjoint(writes)):
            runs.append([])
            read, written = set(), set()
        runs[-1].append(step)
        read |= reads
        written |= writes
    return [run[0] if len(run) == 1 else _merged(run) for run in runs]


def _merged(run: Sequence[Placed]) -> Placed:
    operands = [address for step in run for address in (*step.reads, *step.writes)]
    return Placed(kernels.ManyTiles([step.kernel for step in run]), (), operands, run[0].label)
