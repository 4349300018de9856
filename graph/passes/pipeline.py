"""The list of passes, and a graph's way through them to a plan. A new pass is a function and a line in `PASSES`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from glueball.graph.ir.graph import Fused, Graph, OpNode, Value
from glueball.graph.ir.lowering import Plan, lower, repeated_steps
from glueball.graph.passes import folding, simplify
from glueball.graph.passes.blocked_attention import with_attention_in_blocks
from glueball.graph.passes.casts import with_casts_of_logits_folded
from glueball.graph.passes.epilogues import with_epilogues
from glueball.graph.passes.fusion import fuse, with_narrowed_inputs_first
from glueball.graph.passes.prologues import with_prologues
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import Valuation

# Is shown a graph's steps after each pass, with the name of that pass.
Observer = Callable[[str, Graph, Sequence[OpNode | Fused]], None]


class Pass(NamedTuple):
    name: str
    rewrites: Sequence[Callable[[Graph], Graph]]
    keeps_bits: bool = True  # or else `exact=True` leaves it out
    chooses_kernels: bool = False  # which the graphs that users see leave out


# In the order in which they run. Fusion comes after them all, since its result is no longer a graph.
PASSES = [
    Pass("traced", []),
    Pass("dead-code", [simplify.without_dead_code]),
    Pass("constant-folding", [folding.with_constants_folded]),
    # A copy changes the layout, and with it the order in which a sum is taken.
    Pass("idle-nodes", [simplify.without_idle_nodes], keeps_bits=False),
    Pass("common-subexpressions", [simplify.without_common_subexpressions]),
    Pass("size-folding", [folding.with_sizes_folded], chooses_kernels=True),
    Pass(
        "epilogues",
        [
            with_attention_in_blocks,
            simplify.with_dropout_split,
            simplify.without_spoiling_before_cleaning,
            with_casts_of_logits_folded,
            with_epilogues,
            with_prologues,
        ],
        keeps_bits=False,
        chooses_kernels=True,
    ),
]


def _after(passes: Sequence[Pass], graph: Graph, exact: bool, observer: Observer | None = None) -> Graph:
    for each in passes:
        if each.keeps_bits or not exact:
            for rewrite in each.rewrites:
                graph = rewrite(graph)
            if observer is not None:
                observer(each.name, graph, graph.nodes)
    return graph


def simplified(graph: Graph, exact: bool = False) -> Graph:
    return _after([each for each in PASSES if not each.chooses_kernels], graph, exact)


def arranged(exact: bool, graph: Graph) -> tuple[Graph, Sequence[OpNode | Fused]]:
    """A graph and its steps as users see them."""
    simple = simplified(graph, exact)
    return simple, fuse(simple)


class Optimized(NamedTuple):
    """A graph that has been through the passes, which serves all sizes. Its last outputs are stored into inputs."""

    graph: Graph
    steps: Sequence[OpNode | Fused]
    output_count: int
    updated: Sequence[int]
    exact: bool
    repeated: Mapping[OpNode | Fused, int]

    def plan(
        self,
        inputs: Sequence[ndarray],
        valuation: Valuation | None = None,
        any_layout: Collection[int] = (),
        frozen: Collection[int] = (),
    ) -> Plan:
        """Outputs are C-ordered, unless their position is in `any_layout`.

        Packed forms of the `frozen` inputs are kept from call to call.
        """
        graph, steps, output_count, updated, exact, repeated = self
        return lower(graph, steps, inputs, output_count, any_layout, updated, exact, frozen, valuation, repeated)


def optimized(
    graph: Graph,
    updates: Mapping[int, Value] = {},
    exact: bool = False,
    observer: Observer | None = None,
    keeps_checks: bool = False,
) -> Optimized:
    """`updates` are stored into those inputs. With `keeps_checks`, an operator that may raise runs even if unused."""
    whole = Graph(graph.inputs, graph.nodes, [*graph.outputs, *updates.values()])
    rewritten = _after(PASSES, simplify.with_unused_checks(whole) if keeps_checks else whole, exact, observer)
    steps = with_narrowed_inputs_first(rewritten, fuse(rewritten))
    if observer is not None:
        observer("fusion", rewritten, steps)
    return Optimized(rewritten, steps, len(graph.outputs), list(updates), exact, repeated_steps(steps))
