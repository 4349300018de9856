import pickle
import random
import struct

import numpy
import pytest

from glueball import gluon, recordio
from old_mxnet import SAMPLES

MARKER = struct.pack("<I", 0xCED7230A)


def writer(folder):
    return recordio.MXIndexedRecordIO(folder / "a.idx", folder / "a.rec", "w")


def test_what_mxnet_wrote_is_read():
    (first, one), (second, two) = map(recordio.unpack, gluon.data.RecordFileDataset(SAMPLES / "mx19-records.rec"))
    assert (first.label, one, second.label.tolist(), two) == (3, b"first", [1, 2], b"second record")


def test_what_is_written_has_the_bytes_that_mxnet_wrote(tmp_path):
    with writer(tmp_path) as records:
        for key, record in enumerate(gluon.data.RecordFileDataset(SAMPLES / "mx19-records.rec")):
            records.write_idx(key, recordio.pack(*recordio.unpack(record)))
    for suffix in ("rec", "idx"):
        assert (tmp_path / f"a.{suffix}").read_bytes() == (SAMPLES / f"mx19-records.{suffix}").read_bytes()


def test_records_that_hold_the_marker_are_split_and_joined(tmp_path):
    rng = random.Random(0)
    records = [
        b"".join(rng.choices([MARKER, b"abcd", b"x", b"\0"], [4, 2, 1, 1], k=rng.randrange(7))) for _ in range(200)
    ]
    with writer(tmp_path) as file:
        for key, record in enumerate(records):
            file.write_idx(key, record)
    with recordio.MXRecordIO(tmp_path / "a.rec", "r") as file:
        assert list(iter(file.read, None)) == records
        file.reset()
        assert pickle.loads(pickle.dumps(file)).read() == records[0]
    assert gluon.data.RecordFileDataset(tmp_path / "a.rec")[-3] == records[-3]
    words = numpy.fromfile(tmp_path / "a.rec", "<u4")
    assert (words[1:][words[:-1] == 0xCED7230A] >> 29 < 4).all()


@pytest.mark.parametrize("workers", [0, 2])
def test_images_come_in_the_colours_that_mxnet_gives(tmp_path, workers):
    pixels = numpy.random.default_rng(0).integers(256, size=(6, 4, 5, 3), dtype="uint8")
    with writer(tmp_path) as file:
        for key, image in enumerate(pixels):
            file.write_idx(key, recordio.pack_img(recordio.IRHeader(0, key, key, 0), image, img_fmt=".png"))
    images = gluon.data.vision.ImageRecordDataset(tmp_path / "a.rec")
    batches = list(gluon.data.DataLoader(images, 2, num_workers=workers))
    assert numpy.array_equal(numpy.concatenate([x.asnumpy() for x, _ in batches]), pixels[..., ::-1])
    assert [y.tolist() for _, y in batches] == [[0, 1], [2, 3], [4, 5]]
    assert numpy.array_equal(recordio.unpack_img(gluon.data.RecordFileDataset(tmp_path / "a.rec")[1])[1], pixels[1])
    assert gluon.data.vision.ImageRecordDataset(tmp_path / "a.rec", 0, lambda x, y: x.shape)[0] == (4, 5, 1)


@pytest.mark.parametrize(
    ("index", "encoding"),
    [("0\t0\r\n1\t40\r\n", "utf-8-sig"), ("0\t0\n\n1\t40", "utf-16"), ("0 0\r1  40 \r", "ascii")],
)
def test_an_index_from_another_editor(tmp_path, index, encoding):
    (tmp_path / "a.idx").write_bytes(index.encode(encoding))
    with recordio.MXIndexedRecordIO(tmp_path / "a.idx", SAMPLES / "mx19-records.rec", "r") as file:
        assert (file.keys, file.read_idx(1)[-6:]) == ([0, 1], b"record")


@pytest.mark.parametrize(
    ("index", "cut", "message"),
    [
        ("0\t0\n0\t40\n", None, "line 2 repeats the key 0"),
        ("zero\t0\n", None, "line 1 must be a key, a tab and an offset"),
        ("\n", None, "it is empty, but .*a.rec is not"),
        ("0\t8\n", None, "no record starts at byte 8"),
        ("0\t40\n", 60, "truncated or damaged .the record at byte 40 does not end"),
        ("0\t40\n", 40, "ends before the record 0"),
    ],
)
def test_damage_is_named(tmp_path, index, cut, message):
    (tmp_path / "a.idx").write_text(index)
    (tmp_path / "a.rec").write_bytes((SAMPLES / "mx19-records.rec").read_bytes()[:cut])
    with pytest.raises(ValueError, match=rf"cannot read .*a\.(rec|idx): .*{message}"):
        gluon.data.RecordFileDataset(tmp_path / "a.rec")[0]


def test_mistakes_are_refused(tmp_path):
    with writer(tmp_path) as file:
        file.write_idx(1, b"")
        with pytest.raises(ValueError, match="key 1 is taken"):
            file.write_idx(1, b"")
        with pytest.raises(ValueError, match="not open with the flag 'r'"):
            file.read()
    with pytest.raises(ValueError, match="too short for its header"):
        recordio.unpack(struct.pack("<IfQQ", 2, 0, 0, 0))


@pytest.mark.parametrize("label", [20240101, 20240101.0, [0.5, 20240101], numpy.int64([1, 20240101])])
def test_a_label_that_float32_would_change_is_refused(label):
    with pytest.raises(ValueError, match=r"cannot hold 20240101.*header's id"):
        recordio.pack((0, label, 0, 0), b"")
    assert recordio.unpack(recordio.pack((0, 2**30, 20240101, 0), b""))[0][1:3] == (2**30, 20240101)
