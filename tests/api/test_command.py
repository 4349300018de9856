"""The `glueball` command."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy
import pytest
import safetensors.numpy

import glueball as mx
from exportable import assert_same, built, normal, session_for
from glueball.__main__ import main
from glueball.backends.cuda import runtime
from glueball.gluon import nn

ARRAYS = {"dense.weight": numpy.arange(600, dtype="float32").reshape(20, 30), "step": numpy.array(7)}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the lines that the command prints, or if it `fails` its message."""
    monkeypatch.chdir(tmp_path)
    numpy.savez("a.npz", **ARRAYS)

    def command(*arguments, fails=False):
        status, (out, err) = main(arguments), capsys.readouterr()
        assert (status, out if fails else err) == (int(fails), "")
        return err if fails else out.splitlines()

    return command


def test_inspect_lists_arrays(run):
    assert run("inspect", "a.npz") == [
        "name          shape     dtype       size",
        "dense.weight  (20, 30)  float32  2.3 KiB",
        "step          ()        int64        8 B",
        "npz: 2 arrays, 601 elements, 2.4 KiB",
    ]


def test_a_name_cannot_steer_the_terminal(run):
    numpy.savez("b.npz", **{"\x1b[2J\nä": numpy.zeros(1)})
    assert run("inspect", "b.npz")[1].startswith(r"\x1b[2J\nä  (1,)")


def test_safetensors_whose_first_byte_is_a_brace_is_no_graph(run):
    Path("brace").write_bytes(b"{".ljust(8, b"\0") + b"{}".ljust(ord("{")))
    assert run("inspect", "brace")[-1].startswith("safetensors: 0 arrays")


def test_convert_between_npz_and_safetensors(run):
    assert run("convert", "a.npz", "b.safetensors") == ["wrote b.safetensors"]
    run("convert", "b.safetensors", "c.npz")
    with numpy.load("c.npz") as back:
        for arrays in (safetensors.numpy.load_file("b.safetensors"), back):
            assert_same([arrays[name] for name in ARRAYS], list(ARRAYS.values()))


def test_convert_names_what_it_leaves_out(run):
    numpy.savez("noted.npz", **ARRAYS, note="epoch 3")
    assert run("convert", "noted.npz", "b.npz") == ["wrote b.npz, without what holds no numbers: note"]


def test_inspect_shows_a_graph_as_text_and_as_a_drawing(run):
    block = nn.HybridSequential()
    block.add(nn.Dense(4, in_units=2), nn.HybridLambda(lambda x: x[:, ::-1].reshape(2 * len(x), 2)))
    block.initialize()
    block.export("net", inputs=normal(3, 2))
    lines = run("inspect", "net-symbol.json")
    assert lines[4].startswith("  %0 = npx.fully_connected(data, 0.weight, 0.bias")
    assert lines[:4] + lines[5:] == [
        "HybridSequential(data: float32[batch, 2])",
        "  parameter 0.weight: float32[4, 2], grad_req write",
        "  parameter 0.bias: float32[4], grad_req write",
        "predict, train, record-predict, record-train:",
        "  %1 = getitem(%0, (:, ::-1))  # HybridSequential.1",
        "  %2 = np.reshape(%1, (2 * %0.shape[0], 2), 'C', copy=None)  # HybridSequential.1",
        "  return %2",
    ]
    image = "net.svg" if shutil.which("dot") else "net.dot"
    run("inspect", "net-symbol.json", "--draw", image)
    assert all(text in Path(image).read_text() for text in ("npx.fully_connected", "float32[batch, 2]", "0.bias"))


def test_convert_makes_onnx_without_the_model_s_code(run):
    block, inputs = built("convolutional")
    block.export("net", 3, inputs=inputs(2))
    run("convert", "net-symbol.json", "net.onnx")
    assert_same(session_for("net.onnx")(inputs(5)), block(*inputs(5)), 2e-5)
    shutil.copy("net-0003.params", "net-0004.params")
    assert "are net-0003.params, net-0004.params; name" in run("convert", "net-symbol.json", "x.onnx", fails=True)
    assert "'0.weight' is missing" in run("convert", "net-symbol.json", "x.onnx", "--parameters", "a.npz", fails=True)
    assert "ends in .onnx" in run("convert", "net-symbol.json", "x.npz", fails=True)
    assert not list(Path().glob("x.*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect missing", "No such file"),
        ("inspect .", "directory"),
        ("inspect page", "a web page"),
        ("inspect other.json", "'format' is not 'glueball-graph'"),
        ("inspect a.npz --draw a.svg", "only an exported graph"),
        ("convert a.npz a.onnx", "no exported graph"),
        ("convert a.npz ./a.npz", "is being read"),
        ("convert a.npz nowhere/b.npz", "nowhere/b.npz"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, run):
    Path("page").write_text("<html>")
    Path("other.json").write_text('{"nodes": []}')
    (line,) = run(*arguments.split(), fails=True).splitlines()
    assert line.startswith("glueball: ")
    assert message in line


@pytest.mark.gpu
def test_info_lists_the_gpus(run):
    assert [line.split(":")[0] for line in run("info")[5:]] == [f"gpu({n})" for n in range(mx.npx.num_gpus())]


def test_info_says_why_there_is_no_gpu(run, monkeypatch):
    def missing():
        raise runtime.GpuUnavailableError("CuPy is not installed")

    monkeypatch.setattr(runtime, "cupy", missing)
    monkeypatch.setattr(runtime, "_open", set())
    assert run("info")[-1] == "gpu: none (cannot use gpu(0): CuPy is not installed)"


def test_it_runs_as_a_module_and_is_a_script():
    lines = subprocess.check_output([sys.executable, "-m", "glueball", "info"], text=True).splitlines()
    assert lines[0] == f"version: {mx.__version__}"
    assert [line.split(":")[0] for line in lines[3:5]] == ["instruction set", "threads"]
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["scripts"] == {"glueball": "glueball.__main__:main"}
