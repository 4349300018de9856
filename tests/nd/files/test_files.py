import errno
import io
import os
import stat
import zipfile

import numpy
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from glueball import cpu, np, npx
from glueball.nd.files import encodings, read, replacing, write_npz
from glueball.nd.files.npz import FORMAT_VERSION

ARRAYS = {"0.weight": numpy.arange(6, dtype="float32").reshape(2, 3)}


def written(save=write_npz, arrays=ARRAYS):
    file = io.BytesIO()
    save(file, arrays)
    return file.getvalue()


def archive(name, content, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        opened.writestr(name, content)
        opened.comment = comment
    return file.getvalue()


def header(shape):
    file = io.BytesIO()
    npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def test_round_trip_of_odd_arrays_and_names():
    arrays = {
        "scalar": numpy.array(2**62 + 1),
        "a/b é": numpy.zeros((0, 3), "float16"),
        "file": numpy.array([True, False]),
        "x.npy": numpy.arange(12.0).reshape(3, 4).T[::2],
    }
    result = read(io.BytesIO(written(arrays=arrays)))
    assert list(result) == list(arrays)
    for name, values in arrays.items():
        assert_array_equal(result[name], values, strict=True)
    assert read(io.BytesIO(written(arrays={}))) == {}


def test_pipes_work_in_both_directions():
    reader, writer = os.pipe()
    with open(reader, "rb") as source:
        with open(writer, "wb") as sink:
            write_npz(sink, ARRAYS)
        assert_array_equal(read(source)["0.weight"], ARRAYS["0.weight"])


@pytest.mark.parametrize("file", [io.StringIO(), None, ARRAYS])
def test_what_is_no_binary_file_is_refused(file):
    with pytest.raises(TypeError, match="binary mode"):
        read(file)
    with pytest.raises(TypeError, match="binary mode"):
        write_npz(file, ARRAYS)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_write_that_fails_midway_leaves_the_old_file(tmp_path, monkeypatch, error):
    def fail(member, values):
        member.write(b"half")
        raise error

    path = tmp_path / "net.params"
    path.write_bytes(b"old")
    monkeypatch.setattr(encodings, "write_values", fail)
    with pytest.raises(type(error), match=r"net\.params" if isinstance(error, OSError) else None):
        write_npz(path, ARRAYS)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"net.params": b"old"}


def test_replacing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o600)
    link.symlink_to(target)
    with replacing(link) as file:
        file.write(b"new")
        file.flush()
        assert target.read_bytes() == b"old"
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o600)


def test_wrong_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/net\.params'"):
        write_npz(tmp_path / "absent" / "net.params", ARRAYS)
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        write_npz(tmp_path, ARRAYS)


BAD_FILES = {
    "empty": b"",
    "truncated": written()[:-40],
    "web page": b"\n<!DOCTYPE html><html>Not found</html>",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "one unnamed array": written(numpy.save, numpy.ones(2)),
    "never unpickled": archive("a.npy", written(numpy.save, numpy.array([{}]))),
    "claims shape": archive("a.npy", header((10**6, 10**6))),
    "upgrade Glueball": archive("a.npy", header((0,)), b"glueball arrays %d" % (FORMAT_VERSION + 1)),
    "damaged": written().replace(numpy.float32(5).tobytes(), numpy.float32(6).tobytes()),
    "data.pkl is not an array": archive("model/data.pkl", b"another library's weights"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_file_is_named_with_its_cause(tmp_path, cause):
    (tmp_path / "net.params").write_bytes(BAD_FILES[cause])
    with pytest.raises(ValueError, match=rf"net\.params.*{cause}"):
        read(tmp_path / "net.params")


@pytest.mark.parametrize("save", [write_npz, lambda file, arrays: numpy.savez_compressed(file, **arrays)])
def test_no_damaged_byte_gives_wrong_values(save):
    content, refusals = written(save), []
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 0x10
        try:
            result = read(io.BytesIO(damaged))
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert {name: x.tolist() for name, x in result.items()} == {"0.weight": ARRAYS["0.weight"].tolist()}
    assert refusals
    assert not [message for message in refusals if message.endswith(": ")]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64", "complex128"])
def test_public_files_are_numpy_s(tmp_path, dtype):
    hosts = [numpy.arange(numpy.prod(shape)).astype(dtype).reshape(shape).T for shape in [(), (2, 0, 1), (2, 3)]]
    arrays, path = [np.asarray(host.T).T for host in hosts], tmp_path / "données 1"
    for host, array in zip(hosts, arrays, strict=True):
        npx.save(path, array)
        assert_array_equal(numpy.load(path), host, strict=True)
        assert_array_equal(npx.load(str(path)).asnumpy(), host, strict=True)
    npx.savez(path, *arrays[:2], weight=arrays[2])
    with numpy.load(path) as theirs:
        ours = npx.load(path)
        assert list(ours) == list(theirs) == ["arr_0", "arr_1", "weight"]
        for name, host in zip(ours, hosts, strict=True):
            assert_array_equal(theirs[name], host, strict=True)
            assert_array_equal(ours[name].asnumpy(), host, strict=True)


def test_foreign_layouts_and_several_arrays_in_one_stream():
    host, file = numpy.asfortranarray(numpy.arange(6, dtype=">f8").reshape(2, 3)), io.BytesIO()
    numpy.save(file, host)
    npx.save(file, np.ones(1))
    file.seek(0)
    first = npx.load(file, device=cpu(1))
    assert (first.tolist(), first.dtype, first.strides, first.device) == (host.tolist(), "float64", (24, 8), cpu(1))
    assert npx.load(file).tolist() == [1]


def test_np_adds_the_suffix_as_numpy_does(tmp_path):
    np.save(tmp_path / "a", np.ones(1))
    np.savez(tmp_path / "b.npz")
    assert (np.load(tmp_path / "a.npy").tolist(), np.load(tmp_path / "b.npz")) == ([1], {})


def test_what_cannot_be_saved_leaves_no_file(tmp_path):
    with pytest.raises(TypeError, match="use savez"):
        npx.save(tmp_path / "a", {"x": np.ones(1)})
    with pytest.raises(ValueError, match="arr_0"):
        npx.savez(tmp_path / "a", np.ones(1), arr_0=np.ones(1))
    assert list(tmp_path.iterdir()) == []


BAD_NPY_FILES = {
    "truncated": written(numpy.save, numpy.ones(9))[:-1],
    "claims shape": header((10**6, 10**6)),
    "never unpickled": written(numpy.save, numpy.array([{}])),
    "web page": BAD_FILES["web page"],
}


@pytest.mark.parametrize("cause", BAD_NPY_FILES)
def test_bad_npy_file_is_named_with_its_cause(tmp_path, cause):
    (tmp_path / "a.npy").write_bytes(BAD_NPY_FILES[cause])
    with pytest.raises(ValueError, match=rf"a\.npy.*{cause}"):
        npx.load(tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_is_read_as_in_numpy(save, tmp_path):
    save(tmp_path / "arrays", np.arange(2), labels=np.asarray([3]))
    with np.load(tmp_path / "arrays.npz") as archive:
        assert sorted(archive.files) == ["arr_0", "labels"]
        assert isinstance(archive, dict)
    assert (archive["arr_0"].tolist(), archive["labels"].dtype) == ([0, 1], "int64")


def test_a_table_goes_to_text_and_back(tmp_path):
    x = np.arange(6).reshape(2, 3).T / 7
    np.savetxt(tmp_path / "table.csv", x, delimiter=",")
    table = np.loadtxt(tmp_path / "table.csv", delimiter=",")
    assert [table[index].item() for index in np.ndindex(x.shape)] == x.ravel().tolist()


def test_arrays_go_to_safetensors_and_back(tmp_path):
    npx.save_safetensors(tmp_path / "a.safetensors", {"x": np.arange(6).reshape(2, 3).T, "y": numpy.float64([0.5])})
    loaded = npx.load(tmp_path / "a.safetensors")
    assert {name: x.tolist() for name, x in loaded.items()} == {"x": [[0, 3], [1, 4], [2, 5]], "y": [0.5]}
    with pytest.raises(TypeError, match="save_safetensors: expected a dict"):
        npx.save_safetensors(tmp_path / "b.safetensors", [np.ones(2)])
