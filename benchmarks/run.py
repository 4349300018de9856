"""Time Glueball beside its peers, write the tables and a chart, and fail if a target is missed."""

import argparse
from pathlib import Path

import contest
import machine
import report
from rows import ROWS


def measure(name: str, arguments: argparse.Namespace, peak_flops: float) -> report.Result:
    row, contestants = ROWS[name], contest.contestants_of(name)
    contestants = [contestant for contestant in contestants if contestant not in arguments.without]
    timings = contest.timings(name, contestants, arguments.rounds)
    result = report.Result(name, timings, row.target)
    if contest.is_model(name):
        result.share_of_peak = contest.operations(name) / timings[contest.OURS].step / peak_flops
        compared = [x for x in contestants if x in (contest.OURS, *contest.EAGER_PYTORCH) and row.workload.optimizer]
        result.memory = {contestant: contest.peak_memory(contestant, name) for contestant in compared}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run only the rows whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant")
    peers = [contestant for contestant in contest.CONTESTANTS if not contestant.startswith(contest.OURS)]
    parser.add_argument("--without", action="append", default=[], choices=peers, help="leave out a peer")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="gets tables.md and leads.svg")
    arguments = parser.parse_args()
    chosen = [name for name in ROWS if any(part.lower() in name.lower() for part in arguments.rows or [""])]
    if not chosen or arguments.rounds < 1:
        parser.error(f"choose at least one round and one of the rows: {'; '.join(ROWS)}")
    arguments.output.mkdir(parents=True, exist_ok=True)

    peak_flops = machine.peak_flops()
    with (arguments.output / "tables.md").open("w", encoding="utf-8") as tables:

        def show(text: str) -> None:
            for file in (None, tables):
                print(text, file=file, flush=True)

        show(f"{machine.describe('cpu')}; peak {peak_flops / 1e9:.0f} GFLOP/s")
        show(f"\n{report.LEADS_HEADER}")
        results = []
        for name in chosen:
            results.append(measure(name, arguments, peak_flops))
            show(results[-1].among_leads())
        if models := [result.among_models() for result in results if contest.is_model(result.name)]:
            show("\n".join(["", report.MODELS_HEADER, *models]))
    report.draw_chart(results, arguments.output / "leads.svg")
    if missed := [f"{result.name}: {miss}" for result in results for miss in result.misses()]:
        raise SystemExit("\n".join(["", *missed]))


if __name__ == "__main__":
    main()
