"""ONNX models with a data file. The threshold is lowered here, and real in tests/slow/large_files.py."""

import errno
import os
import tracemalloc
from pathlib import Path

import onnx
import pytest

import glueball as mx
from exportable import assert_same, normal, ready, sequence, session_for
from glueball._command import main
from glueball.formats.onnx import files
from glueball.gluon import nn

X = normal(3, 40)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(files, "MOST_BYTES", 8000)


def network(factor=1, width=50):
    net = ready(sequence(nn.Dense(width), nn.HybridLambda(lambda x: x + normal(300, width)[:3]), nn.Dense(7)), X)
    net[0].weight.data()[...] *= factor
    return net


def export(net, name="net.onnx"):
    return mx.onnx.export(net, name, X, batch_axis=[None])


def assert_is(name, net):
    assert_same(session_for(name)([X]), net(X), 1e-4)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("name", ["net.onnx", "a [b]*.onnx"])
def test_large_weights_and_constants_lie_beside_the_model_and_move_with_it(name):
    export(net := network(), name)
    (data,) = files.data_files(name)
    assert set(contents()) == {name, data.name}
    assert Path(name).stat().st_size < 4000
    tensors = onnx.load(name, load_external_data=False).graph.initializer
    offsets = [int(entry.value) for x in tensors for entry in x.external_data if entry.key == "offset"]
    assert [offset % 4096 for offset in offsets] == [0, 0, 0]
    os.mkdir("moved")
    os.rename(name, "moved/other.onnx")
    os.rename(data, f"moved/{data.name}")
    assert_is("moved/other.onnx", net)


def test_an_export_removes_only_the_data_of_the_model_that_it_replaces(monkeypatch):
    first, second = network(), network(2)
    os.rename(export(first), "best.onnx")
    kept = contents()
    for net in (network(3), second, second):
        export(net)
        assert len(contents()) == 4
    assert_is("net.onnx", second)
    assert_is("best.onnx", first)
    monkeypatch.setattr(files, "MOST_BYTES", 2**30)
    export(first)
    assert set(contents()) == {*kept, "net.onnx"}


def test_the_old_model_is_right_between_the_renames_and_after_a_failure(monkeypatch):
    export(old := network())
    before, replace = contents(), Path.replace

    def failing(source, target):
        if target.name == "net.onnx":
            assert_is("net.onnx", old)
            raise OSError(errno.EIO, "Input/output error")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    for net in (network(2), old):
        with pytest.raises(OSError, match="Input/output"):
            export(net)
        assert contents() == before


def test_the_data_is_as_private_as_the_model():
    Path("net.onnx").touch(0o600)
    (data,) = files.data_files(export(network()))
    assert data.stat().st_mode & 0o777 == 0o600


def test_a_folder_takes_no_model():
    os.mkdir("net.onnx")
    with pytest.raises(RuntimeError, match="beside a regular file"):
        export(network())


def test_the_weights_are_not_copied():
    net = nn.Dense(2**18, in_units=40)
    net.initialize("ones")
    export(network())  # for the imports
    tracemalloc.start()
    try:
        export(net)
        assert tracemalloc.get_traced_memory()[1] < net.weight.data().nbytes / 4
    finally:
        tracemalloc.stop()


def test_the_command_names_both_files(capsys):
    (net := network()).export("net", inputs=[X], batch_axis=[None])
    assert main(["convert", "net-symbol.json", "net.onnx"]) == 0
    assert capsys.readouterr().out == f"wrote net.onnx\nwrote {files.data_files('net.onnx')[0].name}\n"
    assert_is("net.onnx", net)
