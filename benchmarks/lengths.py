"""Time the first pass over inputs of many lengths, tracing included, and fail if a target is missed.

A first pass happens once in a process, so each round starts every contestant afresh.
"""

import argparse
import importlib
import multiprocessing
import statistics
import time
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from typing import NamedTuple

import contest
import machine
from contest import IMPERATIVE, OURS
from report import duration, table_row
from rows import Row
from workloads import ManyLengths

SLOWEST_FIRST_PASS = 1.2  # over a later one
HEADER = (
    "| Workload | First pass | Later pass | First over later | Imperative | Fastest peer | Lead | Target |\n"
    + "|---" * 8
    + "|"
)
ROWS = {
    "Encoder inference": Row(
        ManyLengths("encoder", (1,), batches=200, shortest=6, longest=100, layers=6, width=384, heads=12),
        ("onnxruntime", "PyTorch"),
        1.1,
    ),
    "Encoder training": Row(
        ManyLengths("encoder", (8,), "adam", batches=100, shortest=10, longest=120, layers=2), ("PyTorch",), 1.3
    ),
    "Bidirectional GRU training": Row(
        ManyLengths("gru", (32,), "adam", batches=30, shortest=10, longest=80, ragged=True),
        ("PyTorch", "PyTorch packed"),
        2.0,
    ),
}


class Passes(NamedTuple):
    first: float
    later: float


def _send_passes(connection: Connection, contestant: str, name: str) -> None:
    # Imports that a library puts off until its first step are no part of a pass.
    getattr(importlib.import_module(contest.CONTESTANTS[contestant][0]), "load_library", int)()
    entry = contest.prepare(contestant, ROWS[name].workload)

    def timed_pass() -> float:
        start = time.perf_counter()
        entry.step()
        return time.perf_counter() - start

    first, results = timed_pass(), entry.results()
    connection.send((Passes(first, timed_pass()), results))


def measure(name: str, contestants: list[str], rounds: int) -> dict[str, Passes]:
    """The median of each contestant's rounds."""
    times: dict[str, list[Passes]] = {contestant: [] for contestant in contestants}
    for _ in range(rounds):
        results = {}
        for contestant in contestants:
            connection = contest.started(_send_passes, contest.ALLOCATOR_SETTINGS, contestant, name)
            passes, results[contestant] = connection.recv()
            times[contestant].append(passes)
            for process in multiprocessing.active_children():
                process.join()
        contest.require_agreement(ROWS[name].workload, results)
    return {contestant: Passes(*map(statistics.median, zip(*each, strict=True))) for contestant, each in times.items()}


def reported(name: str, times: Mapping[str, Passes]) -> Iterator[str]:
    """Prints the row of the table, and yields the targets that it misses."""
    row, ours = ROWS[name], times[OURS]
    cells = [name, *map(duration, ours), f"{ours.first / ours.later:.2f}", duration(times[IMPERATIVE].first)]
    peer = min((peer for peer in row.peers if peer in times), key=lambda peer: times[peer].first, default=None)
    lead = times[peer].first / ours.first if peer else None
    cells += [f"{peer} {duration(times[peer].first)}", f"{lead:.2f}"] if peer else ["", ""]
    print(table_row([*cells, f"{row.target:.2f}"]), flush=True)
    if ours.first > SLOWEST_FIRST_PASS * ours.later:
        yield f"{name}: the first pass takes more than {SLOWEST_FIRST_PASS} times a later one"
    if lead is not None and lead < row.target:
        yield f"{name}: the lead is below its target"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run only the rows whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each contestant")
    peers = sorted({peer for row in ROWS.values() for peer in row.peers})
    parser.add_argument("--without", action="append", default=[], choices=peers, help="leave out a peer")
    arguments = parser.parse_args()
    chosen = [name for name in ROWS if any(part.lower() in name.lower() for part in arguments.rows or [""])]
    if not chosen or arguments.rounds < 1:
        parser.error(f"choose at least one round and one of the rows: {'; '.join(ROWS)}")

    print(f"{machine.describe('cpu')}\n\n{HEADER}", flush=True)
    missed = []
    for name in chosen:
        contestants = [OURS, IMPERATIVE, *(peer for peer in ROWS[name].peers if peer not in arguments.without)]
        missed += reported(name, measure(name, contestants, arguments.rounds))
    if missed:
        raise SystemExit("\n".join(["", *missed]))


if __name__ == "__main__":
    main()
