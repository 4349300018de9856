"""Files against NumPy and the safetensors library, in both directions."""

import io
import json
import math
import tracemalloc
import zipfile

import numpy
import pytest
import safetensors.numpy
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from glueball import gluon, np, npx
from glueball._command import main
from glueball.nd import files, readers

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
ARRAYS = {f"é/{dtype}": numpy.arange(15).reshape(3, 5).astype(dtype) for dtype in DTYPES}
ARRAYS |= {"scalar": numpy.array(-0.5), "empty": numpy.ones((2, 0), "i2")}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        assert_array_equal(numpy.asarray(actual[name]), values, strict=True)


def test_safetensors_in_both_directions_whatever_the_name(tmp_path, device):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "theirs.npz", {"format": "pt"})
    loaded = npx.load(tmp_path / "theirs.npz")
    assert_same(loaded, ARRAYS)
    assert {x.device for x in loaded.values()} == {device}
    npx.save_safetensors(tmp_path / "ours", {name: x.T for name, x in loaded.items()})
    assert_same(safetensors.numpy.load_file(tmp_path / "ours"), {name: x.T for name, x in ARRAYS.items()})
    assert list(npx.load(tmp_path / "ours")) == list(loaded)


def test_a_program_that_changes_values_may_keep_the_metadata(tmp_path):
    npx.save_safetensors(tmp_path / "a", {"x": np.ones(2)})
    with safetensors.safe_open(tmp_path / "a", "numpy") as opened:
        safetensors.numpy.save_file({"x": 2 * opened.get_tensor("x")}, tmp_path / "b", opened.metadata())
    assert npx.load(tmp_path / "b")["x"].tolist() == [2, 2]


@pytest.mark.parametrize("arrays", [{"x": numpy.ones(1, "c16")}, {"__metadata__": numpy.ones(1)}, {1: 2}, [1]])
def test_what_safetensors_cannot_hold(tmp_path, arrays):
    with pytest.raises((ValueError, TypeError), match=r"save as npz|strings as keys"):
        npx.save_safetensors(tmp_path / "a", arrays)
    assert list(tmp_path.iterdir()) == []


def tensor_file(code, shape, data):
    text = json.dumps({"x": {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return io.BytesIO(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize(
    ("code", "data", "expected"),
    [
        ("BF16", "803f 49c0 807f c07f 0100", [1, -3.140625, math.inf, math.nan, 2.0**-133]),
        ("F8_E4M3", "38 01 7e fe 7f", [1, 2**-9, 448, -448, math.nan]),
        ("F8_E4M3FNUZ", "40 01 7f 80", [1, 2**-10, 240, math.nan]),
        ("F8_E5M2", "3c 01 7b fc 7d", [1, 2**-16, 57344, -math.inf, math.nan]),
        ("F8_E5M2FNUZ", "40 01 ff 80", [1, 2**-17, -57344, math.nan]),
        ("F8_E8M0", "7f 00 fe ff", [1, 2.0**-127, 2.0**127, math.nan]),
        ("F4", "21 f5", [0.5, 1, 3, -6]),
    ],
)
def test_small_floats_become_float32(code, data, expected):
    loaded = npx.load(tensor_file(code, [len(expected)], bytes.fromhex(data)))
    assert_same(loaded, {"x": numpy.array(expected, "float32")})


def test_any_byte_but_zero_is_true():
    assert npx.load(tensor_file("BOOL", [3], b"\0\1\x80"))["x"].tobytes() == b"\0\1\1"


@pytest.mark.parametrize("shape", [[-1, -1], [0, 2**70], [1] * 65, [True], 1, [1.0]])
def test_impossible_shapes(shape):
    with pytest.raises(ValueError, match="which no array has"):
        npx.load(tensor_file("U8", shape, b"\0"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("stored", "loaded"), [("g", "f8"), ("G", "c16"), (">c8", "c8"), (">u2", "u2"), ("?", "?")])
def test_every_npy_version_and_numpy_s_rarer_dtypes(version, stored, loaded):
    npy.write_array(file := io.BytesIO(), numpy.arange(6).astype(stored).reshape(2, 3).T, version)
    assert_array_equal(npx.load(io.BytesIO(file.getvalue())).asnumpy(), numpy.arange(6).astype(loaded).reshape(2, 3).T)


@pytest.mark.parametrize("write", [files.write_npz, files.write_safetensors, lambda f, a: numpy.savez(f, **a)])
def test_layouts_of_several_pieces(tmp_path, write):
    whole = numpy.arange(600 * 700.0).reshape(600, 700)
    arrays = {"transposed": whole.T, "strided": whole[::-1, ::2], "swapped": whole.astype(">f8")}
    write(tmp_path / "a.npz", arrays)
    assert_same(files.read(tmp_path / "a.npz"), {name: x.astype("f8") for name, x in arrays.items()})


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_values_are_never_held_twice_nor_read_for_a_listing(tmp_path, format):
    values, peaks = numpy.ones((2048, 1024)), []
    for action in (lambda path: files.write(path, {"x": values, "y": values.T}, format), files.describe, files.read):
        tracemalloc.start()
        result = action(tmp_path / "a")
        peaks.append(tracemalloc.get_traced_memory()[1] / values.nbytes)
        tracemalloc.stop()
    assert numpy.less(peaks, [0.25, 0.02, 2.1]).all()
    assert files.describe(tmp_path / "a") == (format, [(name, x.shape, "f8", "float64") for name, x in result.items()])


def test_a_higher_folder_can_add_a_format(monkeypatch):
    def scan(stream, size):
        entry = files.Entry((size,), numpy.dtype("u1"), "bytes", stream.readinto)
        return files.Contents("raw", {"all": entry})

    raw = readers.Format("raw", lambda opening: opening.startswith(b"\7"), scan)
    monkeypatch.setattr(files.formats, "OTHER_FORMATS", [*readers.OTHER_FORMATS, raw])
    assert npx.load(io.BytesIO(b"\7\1"))["all"].tolist() == [7, 1]


WEIGHTS = {"weight": numpy.arange(6, dtype="f4").reshape(2, 3), "bias": numpy.float32([7, 8])}


def loaded_into_block(path, **options):
    block = gluon.nn.Dense(2, in_units=3)
    block.load_parameters(path, **options)
    return {name: parameter.data().asnumpy() for name, parameter in block.collect_params().items()}


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_the_numbers_load_whatever_lies_beside_them(tmp_path, save):
    wide = numpy.zeros(1, [(f"column{number}", "f4") for number in range(600)])
    others = {"note": "epoch 3", "raw": b"x", "config": Trap(), "day": numpy.datetime64("2024-01-01"), "table": wide}
    save(path := tmp_path / "a.npz", **others, **WEIGHTS)
    with zipfile.ZipFile(path, "a") as archive:
        for name in ("README", "folder/", "__MACOSX/._weight.npy", "bias"):
            archive.writestr(name, "")
    assert_same(npx.load(path), WEIGHTS)
    assert_same(files.read(path), WEIGHTS)
    assert_same(loaded_into_block(path, ignore_extra=True), WEIGHTS)
    with pytest.raises(ValueError, match="'note' is not in the block; pass ignore_extra"):
        loaded_into_block(path)


def test_numbers_are_never_left_out_in_silence(tmp_path):
    numpy.savez(path := tmp_path / "a.npz", **WEIGHTS | {"bias": ["7", "8"]})
    with pytest.raises(ValueError, match="'bias' holds object"):
        loaded_into_block(path, allow_missing=True, ignore_extra=True)
    numpy.savez(path, **WEIGHTS, bfloat16=numpy.zeros(2, "V2"))
    assert_same(loaded_into_block(path, ignore_extra=True), WEIGHTS)
    with pytest.raises(ValueError, match=r"a\.npz: bfloat16.npy holds .*save bfloat16 as safetensors"):
        npx.load(path)
    numpy.savez(path, **WEIGHTS, large=numpy.zeros(10_000, "i4"))
    for right, wrong in ((b"<i4", b"<U1"), (b"NUMPY", b"NUMPX")):
        with pytest.raises(ValueError, match="damaged"):
            npx.load(io.BytesIO(wrong.join(path.read_bytes().rsplit(right, 1))))


@pytest.mark.parametrize("space", [b" ", b"\t\r\n", b" " * 100])
def test_a_header_may_start_with_white_space(tmp_path, space):
    content = safetensors.numpy.save(WEIGHTS)
    length = int.from_bytes(content[:8], "little") + len(space)
    (path := tmp_path / "a").write_bytes(length.to_bytes(8, "little") + space + content[8:])
    assert_same(npx.load(path), WEIGHTS)
    assert_same(loaded_into_block(path), WEIGHTS)


def sharded(folder, **changes):
    """As in the Hub's cache, where each file is a link."""
    (folder / "model").mkdir()
    for name, values in WEIGHTS.items():
        safetensors.numpy.save_file({name: values}, folder / name)
        (folder / "model" / f"{name}.safetensors").symlink_to(f"../{name}")
    index = {"metadata": {"total_size": 32}, "weight_map": {name: f"{name}.safetensors" for name in WEIGHTS} | changes}
    (folder / "index").write_text(json.dumps(index, indent=2))
    (path := folder / "model" / "model.safetensors.index.json").symlink_to("../index")
    return path


def test_shards_load_through_their_index(tmp_path, capsys):
    assert_same(npx.load(path := sharded(tmp_path)), WEIGHTS)
    assert_same(loaded_into_block(str(path)), WEIGHTS)
    assert main(["inspect", str(path)]) == 0
    assert "2 shards: 2 arrays" in capsys.readouterr().out
    with pytest.raises(ValueError, match="pass its path"):
        npx.load(io.BytesIO(path.read_bytes()))
    (tmp_path / "bias").write_bytes((tmp_path / "bias").read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"bias\.safetensors: it is truncated"):
        npx.load(path)


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("../bias", "outside its folder"),
        ("{folder}/bias", "outside its folder"),
        ("absent", "'absent' is missing"),
        ("weight.safetensors", "no such array"),
        ("model.safetensors.index.json", "as a file of arrays"),
        (None, "no 'weight_map'"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, shard, cause):
    with pytest.raises(ValueError, match=rf"index\.json.*{cause}"):
        npx.load(sharded(tmp_path, bias=shard and shard.format(folder=tmp_path)))
