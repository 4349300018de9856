"""Makes one kernel of the elementwise updates of many arrays, such as an optimizer's."""

from collections.abc import Sequence

from glueball.backends.interface import PlacedKernel
from glueball.pyx import kernels


def with_updates_merged(steps: Sequence[PlacedKernel]) -> list[PlacedKernel]:
    """Neighbours merge as long as none writes to a base that another uses. Small arrays then share the threads."""
    runs: list[list[PlacedKernel]] = []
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


def _merged(run: Sequence[PlacedKernel]) -> PlacedKernel:
    operands = [address for step in run for address in (*step.reads, *step.writes)]
    return PlacedKernel(kernels.ManyTiles([step.kernel for step in run]), (), operands, run[0].label)
