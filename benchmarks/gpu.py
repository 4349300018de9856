"""Time Glueball beside PyTorch on a GPU, and fail if their results differ or a target is missed."""

import argparse
import contextlib
import importlib.util
import math
import multiprocessing
import statistics
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import contest
import machine
from gpu_contestants import COMPILED, CONTESTANTS, EAGER, OURS, Bytes, serve
from gpu_rows import ROWS
from report import duration, table_row
from workloads import Host, MixedTraining

# How far 16-bit results lie from float32's depends on the model. Glueball may be twice as far as eager PyTorch is, and
# one rounding more, since PyTorch's errors may happen to cancel.
MOST_ERROR_OVER_PYTORCH, BFLOAT16_ROUNDING = 2, 2**-8
TIMES = ("Workload", "Precision", OURS, "Eager PyTorch", "Lead", "Target", "`torch.compile`", "Lead over it")
COSTS = ("Workload", "Contestant", "First call", "Peak memory alive", "Memory held", "Largest error")


class ContestError(Exception):
    pass


class Measured(NamedTuple):
    step: float
    first_call: float
    memory: Bytes
    errors: Sequence[float]  # of each result against float32, as a share of its norm


class Processes:
    """One for each contestant. One that has failed is replaced."""

    def __init__(self, names: Sequence[str], environment: Mapping[str, str]) -> None:
        self.names, self._environment = names, environment
        self._connections = {name: self._started(name) for name in names}

    def _started(self, name: str) -> Connection:
        return contest.started(serve, self._environment, name)

    def ask(self, names: Iterable[str], *call: str) -> dict[str, Any]:
        """They work side by side."""
        answers, failures = dict.fromkeys(names), []
        for name in answers:
            with contextlib.suppress(ConnectionError):  # one that could not start has said why
                self._connections[name].send(call)
        for name in answers:
            try:
                failure, answers[name] = self._connections[name].recv()
            except (EOFError, ConnectionError):
                failure = "its process ended"
            if failure:
                failures.append(f"{name} failed: {failure}")
                self._connections[name] = self._started(name)
        if failures:
            raise ContestError("\n".join(failures))
        return answers

    def ask_in_turn(self, names: Iterable[str], *call: str) -> dict[str, Any]:
        return {name: self.ask([name], *call)[name] for name in names}

    def close(self) -> None:
        for connection in self._connections.values():
            connection.send(())
        for process in multiprocessing.active_children():
            process.join()


def errors_of(results: Sequence[Host], reference: Sequence[Host] | None) -> list[float]:
    return [contest.relative_error(*pair) for pair in zip(results, reference, strict=True)] if reference else []


def measure(name: str, processes: Processes, rounds: int) -> dict[str, Measured]:
    names = [each for each in processes.names if each != COMPILED or ROWS[name].can_be_compiled]
    eager = [EAGER] if EAGER in names else []
    reference = processes.ask(names, "prepare", name).get(EAGER)
    # Eager PyTorch times cuDNN's algorithms at once, so it needs the GPU to itself. The others mostly compile.
    first = processes.ask(eager, "first_call")
    first |= processes.ask([each for each in names if each != EAGER], "first_call")
    processes.ask_in_turn(names, "warm_up")
    turns = [processes.ask_in_turn(names, "turn") for _ in range(rounds)]
    memory, measured = processes.ask(names, "memory"), {}
    for each in names:
        step, (first_call, results) = statistics.median(turn[each] for turn in turns), first[each]
        measured[each] = Measured(step, first_call, memory[each], errors_of(results, reference))
    return measured


def lead_over(peer: str, measured: Mapping[str, Measured]) -> float:
    return measured[peer].step / measured[OURS].step


def misses(name: str, measured: Mapping[str, Measured]) -> Iterable[str]:
    workload, target = ROWS[name].workload, ROWS[name].target
    for position, (ours, theirs) in enumerate(zip(measured[OURS].errors, measured[EAGER].errors, strict=True)):
        allowed = contest.tolerance(workload, position)
        if isinstance(workload, MixedTraining):
            allowed = MOST_ERROR_OVER_PYTORCH * theirs + BFLOAT16_ROUNDING
        if not ours <= allowed:
            yield f"result {position} is off by {ours:.2g} of its norm, and {allowed:.2g} is allowed"
    if target and lead_over(EAGER, measured) < target:
        yield "the lead is below its target"


def times_row(name: str, measured: Mapping[str, Measured]) -> str:
    def against(peer: str) -> list[str]:
        return [duration(measured[peer].step), f"{lead_over(peer, measured):.2f}"] if peer in measured else ["", ""]

    row, ours = ROWS[name], duration(measured[OURS].step)
    return table_row([name, row.precision, ours, *against(EAGER), str(row.target or ""), *against(COMPILED)])


def costs_row(name: str, contestant: str, measured: Measured) -> str:
    memory = [f"{nbytes / 1e9:.2f} GB" for nbytes in measured.memory]
    error = f"{max(measured.errors, key=lambda x: math.inf if math.isnan(x) else x):.1e}" if measured.errors else ""
    return table_row([name, contestant, duration(measured.first_call), *memory, error])


def header(columns: Sequence[str]) -> str:
    return f"\n{table_row(columns)}\n{'|---' * len(columns)}|"


def run(chosen: Sequence[str], processes: Processes, rounds: int) -> list[str]:
    """Prints the tables, and gives all that is wrong."""
    print(machine.describe("gpu"), header(TIMES), sep="\n", flush=True)
    costs, faults = [], []
    for name in chosen:
        try:
            measured = measure(name, processes, rounds)
        except ContestError as error:
            print(table_row([name, "failed", *[""] * (len(TIMES) - 2)]), flush=True)
            faults.append(f"{name}: {error}")
        else:
            print(times_row(name, measured), flush=True)
            costs += [costs_row(name, *pair) for pair in measured.items()]
            faults += [f"{name}: {miss}" for miss in misses(name, measured)] if EAGER in measured else []
        processes.ask(processes.names, "clear")
    print(header(COSTS), *costs, sep="\n")
    for what, reason in processes.ask([OURS], "fallbacks")[OURS].items():
        print(f"\nGlueball did without {what}: {reason}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run only the rows whose names contain one of these")
    parser.add_argument("--targets", action="store_true", help="run only the rows that have a target")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant")
    parser.add_argument("--without", choices=[COMPILED], help="leave out the peer that takes minutes to start")
    arguments = parser.parse_args()
    chosen = [name for name in ROWS if any(part.lower() in name.lower() for part in arguments.rows or [""])]
    chosen = [name for name in chosen if ROWS[name].target or not arguments.targets]
    if not chosen or arguments.rounds < 1:
        parser.error(f"choose at least one round and one of the rows: {'; '.join(ROWS)}")

    has_torch = importlib.util.find_spec("torch") is not None
    names = [name for name in CONTESTANTS if name != arguments.without] if has_torch else [OURS]
    with tempfile.TemporaryDirectory() as cold_cache:
        processes = Processes(names, {"TORCHINDUCTOR_CACHE_DIR": cold_cache})
        faults = run(chosen, processes, arguments.rounds)
        processes.close()
    if not has_torch:
        faults.append("PyTorch is not installed, so no result and no target has been checked")
    if faults:
        raise SystemExit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
