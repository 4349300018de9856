"""Every writer respects the file that it replaces, and keeps it after a failure."""

import errno
import gc
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import glueball as mx
from glueball import gluon, np, npx, recordio
from glueball.compat.files import array_list
from glueball.nd import files
from glueball.nd.files import streams

X = [[1.0, 2.0]]


def net():
    block = gluon.nn.Dense(2, in_units=2)
    block.initialize()
    return block


def write_trace(path):
    with mx.profiler.Profiler() as profiler:
        np.ones(2).sum()
    profiler.save_trace(path)


def write_records(records, index):
    with recordio.MXIndexedRecordIO(index, records, "w") as file:
        file.write_idx(0, b"new")


def export(path):
    net().export(path.with_name("net"), inputs=[np.array(X)])


WRITERS = {
    "a.npy": lambda path: npx.save(path, np.array(X)),
    "a.npz": lambda path: np.savez_compressed(path, np.array(X)),
    "a.safetensors": lambda path: net().save_parameters(path),
    "a.checkpoint": lambda path: gluon.utils.save_checkpoint(path, net()),
    "a.list": lambda path: array_list.write(path, [np.array(X)]),
    "a.txt": lambda path: np.savetxt(path, np.array(X)),
    "a.dot": lambda path: net().graph(np.array(X)).draw(path),
    "a.json": write_trace,
    "a.onnx": lambda path: mx.onnx.export(net(), path, np.array(X)),
    "net-symbol.json": export,
    "net-0000.params": export,
    "a.rec": lambda path: write_records(path, path.with_suffix(".idx")),
    "a.idx": lambda path: write_records(path.with_suffix(".rec"), path),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failing(*arguments):
    raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_file_is_refused_even_to_root(tmp_path, name):
    (path := tmp_path / name).write_bytes(b"old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=f"read-only.*{name}"):
        WRITERS[name](path)
    assert contents(tmp_path) == {name: b"old"}


@pytest.mark.parametrize("name", WRITERS)
def test_a_failure_keeps_the_old_file(tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(b"old")
    monkeypatch.setattr(streams, "_flush_to_disk", failing)
    with pytest.raises(OSError, match="Input/output"):
        WRITERS[name](tmp_path / name)
    assert contents(tmp_path) == {name: b"old"}


@pytest.mark.parametrize("missing", ["nothing", "links", "nameless files"])
def test_the_owner_group_and_mode_are_kept(tmp_path, monkeypatch, missing):
    owner, group = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    (path := tmp_path / "a").write_bytes(b"old")
    os.chown(path, owner, group)
    path.chmod(0o640)
    if missing == "links":
        monkeypatch.setattr(os, "link", lambda *arguments, **options: failing())
    elif missing == "nameless files":
        monkeypatch.setattr(streams, "_nameless", lambda folder: None)
    npx.save(path, np.array(X))
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (owner, group, 0o640)
    assert npx.load(path).tolist() == X


@pytest.mark.parametrize("old", [{}, {"a": b"old", "b": b"old"}])
@pytest.mark.parametrize(("owner", "step"), [(streams, "_flush_to_disk"), (Path, "replace")])
def test_files_that_belong_together_are_replaced_together(tmp_path, monkeypatch, owner, step, old):
    def write_both():
        with files.replacing_all(tmp_path / "a", tmp_path / "b") as both:
            for file in both:
                file.write(b"new")

    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    real = getattr(owner, step)
    calls = iter([real, failing])
    monkeypatch.setattr(owner, step, lambda *arguments: next(calls, real)(*arguments))
    with pytest.raises(OSError, match=r"Input/output.*/b'"):
        write_both()
    assert contents(tmp_path) == old
    write_both()
    assert contents(tmp_path) == {"a": b"new", "b": b"new"}


def test_records_replace_the_old_ones_only_when_all_are_written(tmp_path):
    def interrupted():
        with recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as file:
            file.write_idx(7, bytes(100_000))
            assert contents(tmp_path)["a.rec"] == old["a.rec"]
            raise KeyboardInterrupt

    write_records(tmp_path / "a.rec", tmp_path / "a.idx")
    old = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    gc.collect()
    assert contents(tmp_path) == old


@pytest.mark.parametrize(("ending", "kept"), [("pass", b"last"), ("1 / 0", b"new")])
def test_records_that_are_never_closed_count_unless_the_program_fails(tmp_path, ending, kept):
    write_records(tmp_path / "a.rec", tmp_path / "a.idx")
    program = "from glueball import recordio; file = recordio.MXIndexedRecordIO('a.idx', 'a.rec', 'w')"
    command = [sys.executable, "-c", f"{program}; file.write_idx(0, b'last'); {ending}"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "Exception ignored" not in errors
    assert list(gluon.data.RecordFileDataset(tmp_path / "a.rec")) == [kept]
