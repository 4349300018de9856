"""Graphs as people see them, explanations, summaries, the profiler, and errors on replay."""

import html
import inspect
import itertools
import json
import shutil
import sys
import xml.etree.ElementTree

import pytest

import glueball as mx
from glueball import autograd, gluon, np, npx
from glueball.gluon import nn
from helpers import Counted, falls_back, recorded, variable


def network():
    net = nn.HybridSequential()
    net.add(nn.Dense(4, "relu"), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(2))
    net.initialize()
    net.hybridize()
    return net


def test_a_graph_prints():
    block = Counted(lambda x, w: np.tanh(x[::2].T * 2 + 1).sum(0) @ w)
    assert str(block.graph(np.ones((4, 3)), np.ones((2, 5)))).splitlines() == [
        "Counted(x0: float32[4, 3], x1: float32[2, 5]):",
        "  %0: float32[2] = fused[index, transpose, multiply, add, tanh, sum](x0, 2.0, 1.0)",
        "  %1: float32[1, 2] = index(%0)",
        "  %2: float32[1, 5] = matmul(%1, x1)",
        "  %3: float32[5] = reshape(%2)",
        "  return %3",
    ]


def test_nodes_name_their_parameters_blocks_and_lines():
    net, line = network(), inspect.currentframe().f_lineno + 1
    first, second, *_ = net.graph(np.ones((3, 5))).nodes
    assert (first.name, first.inputs, first.block) == (
        "fully_connected",
        ("x0", "0.weight", "0.bias"),
        "HybridSequential.0",
    )
    assert (second.operators, second.line) == (("relu",), f"{__file__}:{line}")


def test_asking_for_a_graph_changes_no_state():
    net = network()
    net(np.ones((3, 5)))
    mx.random.seed(0)
    graph = recorded(net.graph, np.ones((3, 5)))
    assert "batch_norm_gradient" in [node.name for node in graph.backward.nodes]
    draw = np.random.uniform().item()
    mx.random.seed(0)
    assert (draw, net[1].running_var.data().tolist()) == (np.random.uniform().item(), [1] * 4)


def test_steps_that_depend_on_values_are_nodes():
    block = Counted(lambda x: npx.cond(x[x * x > 1].sum() > 0, np.exp, np.sin, x) * 2 + 1)
    graph = block.graph(np.ones(3))
    assert [node.name for node in graph.nodes] == [
        "fused(multiply, greater)", "getitem", "sum", "greater", "if", "fused(multiply, add)"
    ]  # fmt: skip
    assert "float32[?] = getitem" in str(graph)


def test_a_block_without_a_graph_says_why():
    with pytest.raises(gluon.HybridizeError, match="no graph, because Python reads"):
        Counted(lambda x: x * float(x)).graph(np.ones(1))


def test_a_graph_draws_itself(tmp_path, monkeypatch):
    graph = Counted(lambda x: np.exp(x @ x) + x).graph(np.ones((2, 2)))
    graph.draw(tmp_path / "graph.dot")
    dot = (tmp_path / "graph.dot").read_text()
    edges = [line.split("[")[0].strip() for line in dot.splitlines() if "->" in line]
    assert edges == ["input0 -> node0", "node0 -> node1", "input0 -> node1", "node1 -> output0"]
    if shutil.which("dot"):
        graph.draw(tmp_path / "graph.svg")
        assert {"matmul", "exp, add"} <= set(xml.etree.ElementTree.parse(tmp_path / "graph.svg").getroot().itertext())
    assert ("image/svg+xml" in graph._repr_mimebundle_()) == bool(shutil.which("dot"))
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[plot\]'"):
        graph.draw(tmp_path / "graph.png")
    assert "matmul" in graph._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize("name", ["R&amp;D", "R&D &x; &#0;", 'a "b" <c>', "a\\N\\l\\", "$x_1$ {a|b} -- é"])
def test_any_name_keeps_its_text(tmp_path, name):
    net = type(name, (nn.HybridSequential,), {})()
    net.register_child(nn.Activation("tanh"), name)
    net.hybridize()
    with mx.profiler.Profiler() as profiler:
        net(np.ones(2))
    profiler.save_trace(tmp_path / "trace")
    assert json.loads((tmp_path / "trace").read_text())["traceEvents"][-1]["args"]["block"] == f"{name}.{name}"
    graph = net.graph(np.ones(2))
    assert html.unescape(graph.to_dot()).count(f"{name}.{name}".replace("\\", "\\\\").replace('"', '\\"')) == 1
    if shutil.which("dot"):
        svg = xml.etree.ElementTree.fromstring(graph._repr_mimebundle_()["image/svg+xml"])
        assert {name, f"{name}.{name}"} <= set(svg.itertext())


def test_explain():
    net = nn.HybridSequential()
    net.add(Counted(lambda x: x * net.k * (float(x) if x.size == 1 else 1)))
    assert net.explain() == "HybridSequential: not hybridized"
    net.hybridize()
    for net.k, size in ((1, 2), (1, 2), (1, 3), (2, 3)):
        net(np.ones(size))
    with falls_back("reads"):
        net(np.ones(1))
    net(np.ones(1))
    assert [line.split(" (at ")[0] for line in net.explain().splitlines()] == [
        "HybridSequential:",
        "  graph for (float32[n0]), predicting: 3 calls, 2 plans",
        "    if n0 >= 2",
        "  graph for (float32[n0]), predicting: 1 call",
        "    if n0 >= 2",
        "    traced because HybridSequential.k changed",
        "  imperative for (float32[1]), predicting: 2 calls",
        "    traced because n0 = 1 breaks n0 >= 2",
        "    imperative because Python reads an array's value",
        "HybridSequential.0 (Counted):",
        "  imperative for (float32[1]), predicting: 1 call",
        "    imperative because Python reads an array's value",
    ]


def test_summary(capsys):
    net = network()
    net.summary(np.ones((3, 5)))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["0", "Dense", "(3,", "4)", "24"] in lines
    assert lines[-3] == ["(all)", "HybridSequential", "(3,", "2)", "0"]
    assert " ".join(lines[-1]) == "50 parameters, of which 42 are trainable"
    assert not any(block.__glueball_hooks__ for block in (net, *net))


def test_the_profiler(tmp_path):
    net, x = network(), np.ones((64, 500))
    net(x)
    with mx.profiler.Profiler() as profiler:
        for _ in range(3):
            np.exp(net(x))
    net(x)
    rows = {line.split(maxsplit=4)[-1]: line.split() for line in profiler.table().splitlines()[1:]}
    assert [rows[name][0] for name in ("fully_connected + relu", "fully_connected", "exp")] == ["3", "3", "3"]
    assert sum(float(row[3].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=0.5)
    assert "HybridSequential.3" in profiler.table(by="block")

    profiler.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [event.name for event in profiler.events]
    assert all(a["ph"] == "X" and 0 < a["dur"] <= b["ts"] - a["ts"] + 1e-3 for a, b in itertools.pairwise(events))


@pytest.mark.parametrize("prefix", [lambda x: x, lambda x: x * x[x > 0].mean()], ids=["graph", "graph break"])
def test_an_error_on_replay_names_the_block_and_the_line(prefix):
    line = inspect.currentframe().f_lineno + 1
    inner = Counted(lambda x, index: x[index] + 1)
    net = Counted(lambda x, index: net.inner(prefix(x), index))
    net.inner = inner
    net(np.ones(3), np.asarray([2]))
    for _ in range(2):
        with pytest.raises(
            IndexError, match=rf"index 7 is out of range.*in Counted\.inner, traced at {__file__}:{line}\)$"
        ):
            net(np.ones(3), np.asarray([7]))


def test_an_error_in_a_replayed_backward_names_them_too():
    y = recorded(Counted(lambda x: np.linalg.slogdet(x)[1]), variable([[1, 1], [1, 1]]))
    with pytest.raises(np.linalg.LinAlgError, match=r"in Counted, traced at .*test_seeing_inside"):
        autograd.backward(y)
