"""MXNet's binary lists, and the keys in them."""

import io
import random
import struct

import numpy
import pytest

from file_trials import mutating_old_files, outcomes_of
from glueball import np, npx
from glueball.compat.files import array_list
from glueball.gluon import nn, rnn
from old_mxnet import SAMPLES, assert_predicts

MATRIX = [[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]]


def cnn():
    net = nn.HybridSequential()
    net.add(
        nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Flatten(), nn.Dense(5)
    )
    return net


def lstm():
    net = nn.HybridSequential()
    net.add(rnn.LSTM(4, 2, layout="NTC", bidirectional=True, input_size=3))
    return net


def listing(*records, names=()):
    ending = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    return io.BytesIO(
        struct.pack("<QQQ", 0x112, 0, len(records)) + b"".join(records) + struct.pack("<Q", len(names)) + ending
    )


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("mx*-[cl]*.params")), ids=lambda path: path.name)
def test_parameters_load_under_every_key_scheme(path):
    stem = "-".join(path.stem.split("-")[:2])
    net = cnn() if "cnn" in stem else lstm()
    net.load_parameters(path)
    assert_predicts(net, stem)
    net.hybridize(strict=True)
    assert_predicts(net, stem)


def test_every_storage_and_dtype():
    arrays = npx.load(SAMPLES / "mx19-arrays.params")
    assert {"row_sparse", "csr", "float16", "uint8", "int64"} <= arrays.keys()
    for name, x in arrays.items():
        assert (x.tolist(), x.dtype.name) == (MATRIX, name if name not in ("row_sparse", "csr", "dense") else "float32")


def test_every_version_of_a_record():
    tail = struct.pack("<iii2f", 2, 3, 0, 1.5, -2)
    records = [
        struct.pack("<III", 2, 1, 2) + tail,
        struct.pack("<Iiqq", 0xF993FAC8, 2, 1, 2) + tail,
        struct.pack("<Iiiqq", 0xF993FAC9, 0, 2, 1, 2) + tail,
        struct.pack("<Iiiiii2H", 0xF993FACA, 0, 0, 1, 0, 12, 0x3FC0, 0)[:-2],
        struct.pack("<Iii", 0xF993FAC9, 0, 0),
        struct.pack("<I", 0),
    ]
    assert [x.tolist() for x in npx.load(listing(*records))] == [*[[[1.5, -2]]] * 3, 1.5, [], []]


@pytest.mark.parametrize("dtype", "f2 f4 f8 ? i1 i2 i4 i8 u1 u2 u4 u8".split())  # noqa: SIM905
def test_what_is_written_is_read(dtype):
    arrays = {
        "é": np.arange(6).reshape(2, 3).astype(dtype).T,
        "one": np.array(1, dtype),
        "none": np.ones((0, 2), dtype),
    }
    array_list.write(file := io.BytesIO(), arrays)
    found = npx.load(io.BytesIO(file.getvalue()))
    assert [(x.shape, x.dtype, x.tolist()) for x in found.values()] == [
        (x.shape, x.dtype, x.tolist()) for x in arrays.values()
    ]
    assert list(found) == list(arrays)


def test_what_is_written_has_the_bytes_that_mxnet_wrote():
    array_list.write(file := io.BytesIO(), npx.load(SAMPLES / "mx19-cnn.params"))
    assert file.getvalue() == (SAMPLES / "mx19-cnn.params").read_bytes()


def sparse_rows(shape, rows):
    head = struct.pack("<Iiiqqiqqiiiiiq", 0xF993FAC9, 1, 2, 0, 0, 2, *shape, 1, 0, 0, 6, 1, len(rows))
    return head + bytes(4 * len(rows) * shape[1]) + struct.pack(f"<{len(rows)}q", *rows)


ONE = struct.pack("<IIiiif", 1, 1, 1, 0, 0, 7)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (listing(sparse_rows((3, 2), [3])), "outside its shape"),
        (listing(sparse_rows((3, 2), [1, 1])), "an index twice"),
        (listing(sparse_rows((1 << 40, 2), [])), "decompressed_bytes"),
        (listing(struct.pack("<Iiqiii", 0xF993FAC8, 1, 1 << 40, 1, 0, 0)), "more than it holds"),
        (listing(struct.pack("<IIiii", 1, 0, 1, 0, 13)), "unknown dtype number 13"),
        (listing(ONE, ONE, names=[b"a", b"a"]), "2 arrays, but 1 different names"),
        (io.BytesIO(listing(ONE).getvalue() + b"!"), "1 bytes follow its end"),
        (listing(*[bytes(4)] * 150_001), "entries=150001"),
    ],
)
def test_damage_is_named(file, message):
    with pytest.raises(ValueError, match=f"cannot read the file: .*{message}"):
        npx.load(file)


def test_mutated_files_are_read_or_refused(tmp_path):
    counts = outcomes_of(mutating_old_files, tmp_path)
    kinds = ("list", "sparse list", "graph", "recurrent graph", "records", "index")
    assert set(counts) == {f"{kind} {outcome}" for kind in kinds for outcome in ("read", "refused")}


def dense_stack(count):
    net = nn.HybridSequential()
    net.add(*(nn.Dense(1, in_units=1) for _ in range(count)))
    return net


def numbered(stems):
    return {
        f"{stem}_{kind}": np.full(shape, value)
        for stem, value in stems
        for kind, shape in [("weight", (1, 1)), ("bias", 1)]
    }


@pytest.mark.parametrize("order", [list, sorted, lambda names: random.Random(0).sample(names, len(names))])
def test_prefixed_names_go_by_their_counters(order):
    net, arrays = dense_stack(12), numbered((f"net3_dense{at + 4}", at) for at in range(12))
    net.load_dict({name: arrays[name] for name in order(list(arrays))})
    assert [(layer.weight.data().item(), layer.bias.data().item()) for layer in net] == [(at, at) for at in range(12)]


def test_nested_prefixes_go_by_the_order_of_the_file():
    net = dense_stack(3)
    net.load_dict(numbered([("net_dense0", 0), ("net_stage1_dense0", 1), ("net_dense1", 2)]))
    assert [layer.weight.data().item() for layer in net] == [0, 1, 2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (numbered([("dense1", 0), ("dense0", 1)]), "do not tell the order"),
        (dict(sorted(numbered([("b_dense0", 0), ("a_dense0", 1)]).items())), "do not tell the order"),
        (numbered([("right_dense0", 0), ("left_dense0", 1)]), "do not tell the order"),
        (numbered([("dense0", 0)]), "'0.weight' is missing"),
    ],
)
def test_a_doubtful_order_is_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        dense_stack(2).load_dict(arrays)


def test_the_keys_of_a_module_checkpoint():
    saved = npx.load(SAMPLES / "mx19-cnn-0000.params")
    renamed = {
        name.replace("running", "moving").replace("net_", ""): saved[name]
        for name in sorted(saved, key=lambda x: x[:3])
    }
    net = cnn()
    net.load_dict(renamed)
    assert_predicts(net, "mx19-cnn")


def test_a_recurrent_layer_with_a_part_missing_is_refused():
    saved = npx.load(SAMPLES / "mx19-lstm.params")
    del saved["0._unfused.1.r_cell.h2h_bias"]
    with pytest.raises(ValueError, match="rnn_param"):
        lstm().load_dict(saved)
    with pytest.raises(ValueError, match="rnn_param"):
        rnn.LSTM(4, 2, bidirectional=True).load_dict({name[2:]: x for name, x in saved.items()})


def test_the_parts_of_another_recurrent_layer_of_the_same_size_are_refused():
    shapes = {"i2h_weight": (4, 11), "h2h_weight": (4, 1), "i2h_bias": 4, "h2h_bias": 4}
    with pytest.raises(ValueError, match=r"has parts of the shapes .*\(4, 11\)"):
        rnn.LSTM(2, input_size=3).load_dict({f"l0_{part}": numpy.ones(shape, "f") for part, shape in shapes.items()})
