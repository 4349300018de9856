"""Turns measurements into tables, a chart and a list of the targets that they miss."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contest import EAGER_PYTORCH, IMPERATIVE, ONE_THREAD, OURS, Timing, is_model
from rows import ROWS
from workloads import Training

SLOWEST_IMPERATIVE = 1.2  # over eager PyTorch
FIRST_CALL_SHARE = 1 / 50  # of torch.compile's
FIRST_CALL_ALLOWANCE = 0.2  # seconds, for the small networks
LEADS_HEADER = "| Workload | Glueball | Fastest peer | Lead | Target | Imperative |\n" + "|---" * 6 + "|"
MODELS_HEADER = (
    "| Model | Imperative over eager PyTorch | First call adds | In `torch.compile` | Peak memory | In eager PyTorch "
    "| All threads over one | Share of peak FLOP/s |\n" + "|---" * 8 + "|"
)


def duration(seconds: float) -> str:
    unit, scale = ("us", 1e6) if seconds < 1e-4 else ("ms", 1e3) if seconds < 0.9995 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


@dataclass
class Result:
    name: str
    timings: Mapping[str, Timing]
    target: float | None
    memory: Mapping[str, int | None] = field(default_factory=dict)
    share_of_peak: float | None = None

    @property
    def peer(self) -> str | None:
        peers = [peer for peer in ROWS[self.name].peers if peer in self.timings]
        return min(peers, key=lambda peer: self.timings[peer].step, default=None)

    @property
    def lead(self) -> float:
        return self.timings[self.peer].step / self.timings[OURS].step if self.peer else math.nan

    @property
    def imperative_over_eager(self) -> float:
        eager = [self.timings[peer].step for peer in EAGER_PYTORCH if peer in self.timings]
        return self.timings[IMPERATIVE].step / min(eager, default=math.nan)

    def first_call_adds(self, contestant: str) -> float:
        first_call, step = self.timings.get(contestant, (math.nan, 0))
        return first_call - step

    @property
    def megabytes(self) -> tuple[float, float]:
        """Ours, and the least of PyTorch's."""
        eager = [self.memory.get(peer) for peer in EAGER_PYTORCH]
        return (self.memory.get(OURS) or math.nan) / 1e6, min(filter(None, eager), default=math.nan) / 1e6

    def among_leads(self) -> str:
        peer, imperative = self.peer, self.timings.get(IMPERATIVE)
        cells = [self.name, duration(self.timings[OURS].step)]
        cells += [f"{peer} {duration(self.timings[peer].step)}", f"{self.lead:.2f}"] if peer else ["", ""]
        return table_row(
            [*cells, f"{self.target:.2f}" if self.target else "", duration(imperative.step) if imperative else ""]
        )

    def among_models(self) -> str:
        threads = self.timings.get(ONE_THREAD, Timing(0, math.nan)).step / self.timings[OURS].step
        cells = [
            f"{self.imperative_over_eager:.2f}",
            *(duration(self.first_call_adds(x)) for x in (OURS, "torch.compile")),
        ]
        cells += [
            *(f"{size:.0f} MB" for size in self.megabytes),
            f"{threads:.2f}",
            f"{self.share_of_peak or math.nan:.0%}",
        ]
        return table_row([self.name, *("" if "nan" in cell else cell for cell in cells)])

    def misses(self) -> Iterator[str]:
        if self.lead < (self.target or 0):
            yield "the lead is below its target"
        if not is_model(self.name):
            return
        if self.imperative_over_eager > SLOWEST_IMPERATIVE:
            yield f"imperative mode takes more than {SLOWEST_IMPERATIVE} times eager PyTorch's time"
        if self.first_call_adds(OURS) >= FIRST_CALL_SHARE * self.first_call_adds("torch.compile"):
            yield f"the first call adds {FIRST_CALL_SHARE:.0%} of torch.compile's or more"
        if isinstance(ROWS[self.name].workload, Training) and self.first_call_adds(OURS) >= FIRST_CALL_ALLOWANCE:
            yield f"the first call adds {FIRST_CALL_ALLOWANCE} s or more"
        if self.megabytes[0] >= self.megabytes[1]:
            yield "peak memory is not below eager PyTorch's"


def draw_chart(results: Sequence[Result], path: Path) -> None:
    """The models' leads, or those of all rows if there is no model among them."""
    import matplotlib
    from matplotlib.figure import Figure

    shown = [result for result in results if is_model(result.name)] or results
    figure = Figure((7.5, 0.9 + 0.3 * len(shown)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([result.name for result in shown], [result.lead for result in shown], color="#2b7bba", height=0.7)
    axes.bar_label(bars, [f"{result.lead:.2f}, over {result.peer}" for result in shown], padding=4, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="The fastest peer's time over Glueball's", xlim=(0, 1.6 * max(result.lead for result in shown)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "glueball"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
