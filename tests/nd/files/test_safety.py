"""Saves that are cut short, and files that are damaged or hostile."""

import errno
import functools
import gzip
import io
import os
import zipfile

import numpy
import pytest
from numpy.lib import format as npy

import file_trials
from file_trials import outcomes_of
from glueball import np, npx
from glueball.compat.files import array_list
from glueball.nd import files

ARRAYS = {"a": numpy.arange(300.0), "b": numpy.arange(3)}
WRITERS = [files.write_npz, files.write_safetensors]


def test_200_killed_saves_leave_the_old_file_or_the_new(tmp_path):
    counts = outcomes_of(file_trials.killing, tmp_path)
    assert counts["old"] + counts["new"] == 200
    assert min(counts["old"], counts["new"], counts["killed while writing"]) >= 5


def test_a_full_disk_is_an_error_that_leaves_the_old_file(tmp_path):
    assert outcomes_of(file_trials.filling, tmp_path) == {"EFBIG True": 48}


def test_mutated_files_give_right_data_or_clear_errors(tmp_path):
    counts = outcomes_of(file_trials.mutating, tmp_path)
    assert counts.total() == 3000
    assert sorted(outcome.rpartition(" ")[2] for outcome in counts) == ["read"] * 6 + ["refused"] * 6


def test_bombs_are_refused_in_little_memory(tmp_path):
    assert outcomes_of(file_trials.bombing, tmp_path) == {
        "it needs nesting=6": 1,
        "it needs entries=2": 2,
        "it needs header_by": 1,
        "its JSON is trunca": 1,
        "it is truncated or": 1,
        "it has a header of": 1,
        "it has a truncated": 1,
    }


@pytest.mark.parametrize(
    ("write", "limit", "needed"),
    [
        (files.write_npz, "entries", 2),
        (files.write_npz, "header_bytes", 2 * (46 + len("a.npy"))),
        (files.write_safetensors, "entries", 2),
        (files.write_safetensors, "nesting", 3),
        (lambda file, arrays: numpy.savez_compressed(file, **arrays), "decompressed_bytes", 2 * 128 + 303 * 8),
    ],
)
def test_limits_are_exact_and_can_be_changed(tmp_path, write, limit, needed):
    write(path := tmp_path / "a.npz", ARRAYS)
    previous = npx.set_file_limits(**{limit: needed - 1})
    try:
        with pytest.raises(ValueError, match=rf"a\.npz.*{limit}={needed}.*set_file_limits\({limit}="):
            npx.load(path)
        npx.set_file_limits(**{limit: needed})
        assert list(npx.load(path)) == ["a", "b"]
    finally:
        npx.set_file_limits(**previous)
    with pytest.raises(ValueError, match="negative"):
        npx.set_file_limits(**{limit: -1})


@pytest.mark.parametrize("write", WRITERS)
def test_damage_deep_in_a_large_array_is_found(write):
    values = numpy.arange(700_000, dtype="float32")
    write(file := io.BytesIO(), {"a": values})
    assert numpy.array_equal(files.read(io.BytesIO(file.getvalue()))["a"], values)
    file.getbuffer()[1_500_000] ^= 1
    with pytest.raises(ValueError, match=r"checksum of '?a"):
        files.read(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("cause", "names", "method"), [("twice", "aa", zipfile.ZIP_STORED), ("NumPy never uses", "a", zipfile.ZIP_BZIP2)]
)
def test_archives_that_numpy_never_writes(cause, names, method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name in names:
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, numpy.ones(1))
    with pytest.raises(ValueError, match=cause):
        files.read(io.BytesIO(file.getvalue()))


class Trickle(io.RawIOBase):
    """An unbuffered file that moves a few bytes a call, and fails once when it is full."""

    def __init__(self, capacity=None):
        self.inner, self.capacity = io.BytesIO(), capacity
        self.seek, self.tell = self.inner.seek, self.inner.tell
        self.readable = self.seekable = lambda: True

    def write(self, data):
        if self.capacity is not None and self.inner.tell() >= self.capacity:
            self.capacity = None
            raise OSError(errno.ENOSPC, "No space left on device")
        return self.inner.write(data[:50])

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:50])


@pytest.mark.parametrize("write", WRITERS)
def test_short_reads_and_writes_are_completed(write):
    write(file := Trickle(), ARRAYS)
    file.seek(0)
    numpy.testing.assert_equal(files.read(file), ARRAYS)
    assert not file.closed


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("capacity", [0, 100, 2000, 2560])
def test_an_open_file_that_fails_never_looks_whole(write, capacity):
    with pytest.raises(OSError, match="No space"):
        write(file := Trickle(capacity), ARRAYS)
    with pytest.raises(ValueError, match="cannot read"):
        files.read(io.BytesIO(file.inner.getvalue()))


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_files_that_cannot_go_back_and_start_with_something_else(tmp_path, write, opener):
    with opener(tmp_path / "a", "ab") as file:
        file.write(b"before")
        write(file, ARRAYS)
    with opener(tmp_path / "a", "rb") as file:
        file.read(6)
        numpy.testing.assert_equal(files.read(file), ARRAYS)


@pytest.mark.parametrize("can_link", [True, False])
def test_the_file_is_flushed_before_it_is_renamed_and_the_folder_after(tmp_path, monkeypatch, can_link):
    def refuse(*args, **kwargs):
        raise PermissionError

    def note(descriptor):
        status = os.fstat(descriptor)
        flushed.append((status.st_ino, path.read_bytes()))

    (path := tmp_path / "a").write_bytes(b"old")
    flushed = []
    monkeypatch.setattr(files.streams, "_flush_to_disk", note)
    if not can_link:
        monkeypatch.setattr(os, "link", refuse)
    with files.replacing(path) as file:
        file.write(b"new")
    assert flushed[-2:] == [(path.stat().st_ino, b"old"), (tmp_path.stat().st_ino, b"new")]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["table.txt", "table.gz"])
def test_text_is_replaced_atomically_too(tmp_path, name):
    np.savetxt(tmp_path / name, np.eye(2), header="é")
    with pytest.raises(ValueError, match="fmt"):
        np.savetxt(tmp_path / name, np.ones((2, 2)), "%d %d %d")
    assert numpy.loadtxt(tmp_path / name, encoding="utf-8").tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("write", [*WRITERS, array_list.write, functools.partial(files.write_npz, compressed=True)])
@pytest.mark.parametrize("limit", ["entries", "header_bytes", "nesting", "decompressed_bytes"])
def test_what_saves_loads_under_any_limit(write, limit):
    previous = npx.set_file_limits()
    try:
        for value in [0, 1, 2, 3, *range(50, 400, 7), *range(2400, 3600, 50)]:
            npx.set_file_limits(**{limit: value})
            try:
                write(file := io.BytesIO(), ARRAYS)
            except ValueError as error:
                refusal = str(error)
            else:
                refusal = None
                numpy.testing.assert_equal(files.read(io.BytesIO(file.getvalue())), ARRAYS)
            assert refusal is None or (f"could not be loaded: it needs {limit}=" in refusal and not file.getvalue())
        assert refusal is None
    finally:
        npx.set_file_limits(**previous)


def test_100_001_arrays_load():
    files.write_safetensors(file := io.BytesIO(), dict.fromkeys(map(str, range(100_001)), numpy.ones(0)))
    assert len(files.describe(io.BytesIO(file.getvalue()))[1]) == 100_001


@pytest.mark.parametrize("write", WRITERS)
def test_odd_names_load(write):
    names = ["", "/", "../a", "a/", "a\\b", "a", "a.npy", '"data_offsets"', "[" * 200, "\n", "PK\5\6", "é\U0001f600"]
    names += [f"{number}" + "PK\1\2" * 16_000 for number in range(10)]
    write(file := io.BytesIO(), {name: numpy.array(number) for number, name in enumerate(names)})
    assert files.read(io.BytesIO(file.getvalue())) == {name: number for number, name in enumerate(names)}


@pytest.mark.parametrize(
    ("write", "name"),
    [
        *((files.write_npz, name) for name in ("a\0b", "a" * 70_000, "PK\6\7" + "a" * 12, "\ud800")),
        (files.write_safetensors, "\ud800"),
    ],
    ids=range(5),
)
def test_names_that_would_not_load_are_refused(tmp_path, write, name):
    with pytest.raises(ValueError, match=r"cannot save .*a, since it could not be loaded"):
        write(tmp_path / "a", {name: numpy.ones(1)})
    assert list(tmp_path.iterdir()) == []
