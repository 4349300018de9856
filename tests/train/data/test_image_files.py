"""Image folders and lists as people have them."""

import pickle
import struct
import sys
import unicodedata

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from glueball import gluon
from glueball.gluon.contrib.estimator import Estimator, ValidationHandler
from glueball.gluon.data import DataLoader
from glueball.gluon.data.vision import ImageFolderDataset, ImageListDataset, transforms

PIXELS = numpy.random.default_rng(0).integers(0, 256, (4, 6, 3), numpy.uint8)


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(PIXELS) if image is None else image).save(path, **options)
    return path


def only_image(root, flag=1):
    ((image, _),) = ImageFolderDataset(root, flag)
    return image.asnumpy()


def test_a_folder_with_clutter_and_names_in_other_scripts(tmp_path):
    decomposed = unicodedata.normalize("NFD", "été")
    wanted = [("cat/a.JPG", 0), ("cat/b c.jpeg", 0), ("cat/more/d.Png", 0), ("zebra/1.bmp", 1)]
    wanted += [(f"{decomposed}/x.webp", 2), ("猫/写真.PNG", 3)]
    for name in [*dict(wanted), ".ipynb_checkpoints/a.png", "__MACOSX/cat/a.png", "cat/.hidden.png"]:
        save(tmp_path / name)
    for name in (".DS_Store", "cat/._a.JPG", "cat/Thumbs.db", "zebra/desktop.ini"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "cat/more/up").symlink_to(tmp_path)
    data = pickle.loads(pickle.dumps(ImageFolderDataset(tmp_path)))
    assert data.synsets == ["cat", "zebra", "été", "猫"]
    assert data.items == [(str(tmp_path / name), label) for name, label in wanted]
    assert_array_equal(data[5][0].asnumpy(), PIXELS, strict=True)
    ((images, labels),) = DataLoader(data.transform_first(transforms.ToTensor()), 6)
    assert (images.shape, labels.tolist()) == ((6, 3, 4, 6), [0, 0, 0, 1, 2, 3])


def palette_image():
    image = Image.fromarray(numpy.array([[0, 1]], numpy.uint8))
    image.putpalette([10, 20, 30, 200, 100, 0])
    return image


def row(mode, *pixels):
    image = Image.new(mode, (len(pixels), 1))
    image.putdata(pixels)
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("grey.png", row("L", 7, 250), {}, [[7] * 3, [250] * 3]),
        ("bits.png", row("1", 0, 1), {}, [[0] * 3, [255] * 3]),
        ("deep.png", row("I;16", 0x0700, 0xFAFF), {}, [[7] * 3, [250] * 3]),
        ("grey alpha.png", row("LA", (7, 0), (0, 51)), {}, [[255] * 3, [204] * 3]),
        ("palette.gif", palette_image(), {}, [[10, 20, 30], [200, 100, 0]]),
        ("palette alpha.png", palette_image(), {"transparency": b"\xff\x33"}, [[10, 20, 30], [244, 224, 204]]),
        ("palette key.gif", palette_image(), {"transparency": 0}, [[255] * 3, [200, 100, 0]]),
        ("grey key.png", row("L", 7, 0), {"transparency": 0}, [[7] * 3, [255] * 3]),
        ("colour key.png", row("RGB", (1, 2, 3), (4, 5, 6)), {"transparency": (1, 2, 3)}, [[255] * 3, [4, 5, 6]]),
        ("deep key.png", row("I;16", 0x0700, 0), {"transparency": 0}, [[7] * 3, [255] * 3]),
        ("ink.webp", row("RGBA", (0, 0, 0, 0), (0, 0, 0, 255)), {"lossless": True}, [[255] * 3, [0] * 3]),
        ("ink.tif", row("RGBA", (0, 0, 0, 0), (0, 0, 0, 255)), {}, [[255] * 3, [0] * 3]),
        ("12 of 16 bits.tif", row("I;16", 0x070, 0xFFF), {"tiffinfo": {281: 4095}}, [[7] * 3, [255] * 3]),
        ("negative.tif", row("I;16", 0, 0xFFFF), {"tiffinfo": {262: 0}}, [[255] * 3, [0] * 3]),
        ("dark.png", row("I;16", 0x0100, 0x0FFF), {}, [[1] * 3, [15] * 3]),
        *((f"mask.{kind}", row("I;16", 0, 1, 2), {}, [[0] * 3, [1] * 3, [2] * 3]) for kind in ("png", "tif", "pgm")),
        ("alpha.png", row("RGBA", (1, 2, 3, 0), (4, 5, 6, 255)), {}, [[255] * 3, [4, 5, 6]]),
        ("print.tif", row("CMYK", (255, 0, 0, 0), (0, 0, 0, 255)), {}, [[0, 255, 255], [0, 0, 0]]),
        ("print.jpg", row("CMYK", *[(255, 0, 0, 0)] * 2), {"quality": 100}, [[0, 255, 255]] * 2),
        ("really a png.jpg", row("RGB", (1, 2, 3), (4, 5, 6)), {"format": "PNG"}, [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_every_mode_gives_colours_or_grey(tmp_path, name, image, options, expected):
    save(tmp_path / "a" / name, image, **options)
    assert_array_equal(only_image(tmp_path), numpy.array([expected], numpy.uint8), strict=True)
    assert_allclose(only_image(tmp_path, 0), numpy.array([expected]) @ [[0.299], [0.587], [0.114]], atol=0.51)


@pytest.mark.parametrize(
    ("orientation", "upright"),
    [
        (1, PIXELS),
        (2, PIXELS[:, ::-1]),
        (3, PIXELS[::-1, ::-1]),
        (4, PIXELS[::-1]),
        (5, PIXELS.swapaxes(0, 1)),
        (7, PIXELS[::-1, ::-1].swapaxes(0, 1)),
        (6, numpy.rot90(PIXELS, -1)),
        (8, numpy.rot90(PIXELS)),
    ],
)
@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_exif_rotation_is_applied_once(tmp_path, orientation, upright, extension):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if extension == "jpg" else {}
    save(tmp_path / f"a/photo.{extension}", exif=exif, **options)
    assert_allclose(only_image(tmp_path).astype(int), upright, atol=4 if options else 0)


def tiff(*fields):
    """A header and one directory of (tag, type, count, value)."""
    return (
        struct.pack("<4sIH", b"II*\0", 8, len(fields)) + b"".join(struct.pack("<HHII", *x) for x in fields) + bytes(4)
    )


TURNED = (274, 3, 1, 6)


@pytest.mark.parametrize(
    ("exif", "upright"),
    [
        (tiff(TURNED, (282, 2, 2, ord("7")), (296, 3, 1, 2)), numpy.rot90(PIXELS, -1)),
        (tiff((271, 11, 1, 0), TURNED), numpy.rot90(PIXELS, -1)),
        (tiff(TURNED, (296, 4, 1, 2**31)), numpy.rot90(PIXELS, -1)),
        (tiff((274, 3, 1, 77)), PIXELS),
        (b"no header at all", PIXELS),
    ],
    ids=["text for a ratio", "float for text", "out of range", "no such orientation", "header"],
)
@pytest.mark.parametrize("extension", ["jpg", "png", "webp"])
def test_a_damaged_exif_field_does_not_matter(tmp_path, exif, upright, extension):
    save(tmp_path / f"a/photo.{extension}", exif=b"Exif\0\0" + exif, quality=100, subsampling=0, lossless=True)
    assert_allclose(only_image(tmp_path).astype(int), upright, atol=4 if extension == "jpg" else 0)


def test_twelve_bits_have_the_full_range(tmp_path):
    sizes = (256, 3, 1, 4), (257, 3, 1, 1), (258, 3, 1, 12), (262, 3, 1, 1)
    header = tiff(*sizes, (273, 4, 1, 86), (279, 4, 1, 6))
    (tmp_path / "a").mkdir()
    (tmp_path / "a/scan.tif").write_bytes(header + bytes.fromhex("000 010 800 fff".replace(" ", "")))
    assert only_image(tmp_path, 0).ravel().tolist() == [0, 1, 128, 255]
    deep = transforms.ToTensor()(only_image(tmp_path, 2)).asnumpy()
    assert_allclose(deep.ravel(), numpy.array([0, 16, 2048, 4095]) / 4095, atol=2e-5)


@pytest.mark.parametrize("labels", [[0, 1, 2, 65535], [0, 1000, 1001], range(300)])
def test_labels_beyond_eight_bits_are_never_merged(tmp_path, labels):
    save(tmp_path / "a/mask.png", row("I;16", *labels))
    with pytest.raises(ValueError, match=r"mask\.png with 8 bits.*flag=2"):
        only_image(tmp_path, 0)
    assert_array_equal(only_image(tmp_path, 2).ravel(), numpy.uint16(labels), strict=True)


def folders(root, names, **options):
    for name in names.split():
        save(root / name / "1.png")
    return ImageFolderDataset(root, **options)


def test_given_classes_set_the_labels(tmp_path):
    data = folders(tmp_path, "ant été", classes=[unicodedata.normalize("NFD", "été"), "bee", "ant"])
    assert (data.synsets, [label for _, label in data]) == (["été", "bee", "ant"], [2, 0])
    for classes, message in [(["ant"], "folders .'été'."), (["ant", "ant"], "more than once"), ({"ant"}, "a list")]:
        with pytest.raises((ValueError, TypeError), match=message):
            ImageFolderDataset(tmp_path, classes=classes)


@pytest.mark.parametrize("lazy", [True, False])
def test_fit_refuses_validation_with_other_classes(tmp_path, lazy):
    def batches(name, present, **options):
        data = folders(tmp_path / name, present, **options)
        return DataLoader(data.transform_first(transforms.ToTensor(), lazy).take(9), 4)

    net = gluon.nn.Dense(3)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    model, training = Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer), batches("train", "ant bee cow")
    other, refused = batches("other", "ant cow"), "label 1 is 'cow' in val_data, but 'bee' in train_data.*classes="
    with pytest.raises(ValueError, match=refused):
        model.fit(training, other, 1)
    with pytest.raises(ValueError, match=refused):
        model.fit(training, epochs=1, event_handlers=ValidationHandler(other, model.evaluate))
    with pytest.raises(ValueError, match="label 3 is 'dog' in val_data, but no class"):
        model.fit(training, batches("more", "ant bee cow dog"), 1)
    assert trainer.optimizer.num_update == 0
    model.fit(training, batches("other", "", classes=["ant", "bee", "cow"]), 1)
    model.evaluate(batches("fewer", "ant bee"))
    with pytest.raises(ValueError, match=refused):
        model.evaluate(other)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[:-20], "truncated"),
        (lambda content: b"<!DOCTYPE html>", "a web page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (lambda content: b"%!PS-Adobe-3.0 EPSF-3.0", "format is not known"),
    ],
)
def test_a_broken_image_is_named(tmp_path, damage, cause):
    path = save(tmp_path / "犬/bad one.jpg")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"犬/bad one.jpg: .*{cause}"):
        only_image(tmp_path)


def test_mistakes_with_folders(tmp_path, monkeypatch):
    save(tmp_path / "loose.png")
    with pytest.raises(ValueError, match="a folder for each class"):
        ImageFolderDataset(tmp_path)
    with pytest.raises(FileNotFoundError, match="missing"):
        ImageFolderDataset(tmp_path / "missing")
    with pytest.raises(ValueError, match="flag must be"):
        ImageFolderDataset(tmp_path, -1)
    save(tmp_path / "a/float.tif", row("F", 0.5))
    with pytest.warns(UserWarning, match=r"ignoring 1 file.*loose\.png"), pytest.raises(ValueError, match="32 bits"):
        only_image(tmp_path)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"pip install.*vision"):
        ImageFolderDataset(tmp_path)


LIST = "0\t1\t2.5\tsub/a b.png\n1\t-3\t4\t猫.png\n"


@pytest.mark.parametrize(
    "given",
    [
        LIST.encode(),
        LIST.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        LIST.replace("\n", "\t\t\n\n").encode("utf-16"),
        LIST.replace("猫.png", '"猫.png"').rstrip().encode(),
        [[[1, 2.5], "sub/a b.png"], [-3, 4, "猫.png"]],
    ],
)
def test_a_list_in_its_usual_spellings(tmp_path, given):
    save(tmp_path / "sub/a b.png")
    save(tmp_path / "猫.png", Image.fromarray(PIXELS[::-1]))
    if isinstance(given, bytes):
        (tmp_path / "train.lst").write_bytes(given)
    ((images, labels),) = DataLoader(ImageListDataset(tmp_path, "train.lst" if isinstance(given, bytes) else given), 2)
    assert_array_equal(images.asnumpy(), [PIXELS, PIXELS[::-1]])
    assert_array_equal(labels.asnumpy(), numpy.float32([[1, 2.5], [-3, 4]]), strict=True)


@pytest.mark.parametrize(
    "line", ["id\tlabel\tpath", "2 1 a.png", "2\ta.png", "2\t1,5\ta.png", "2\t\ta.png", "2\t1\t0.5"]
)
def test_a_bad_line_is_quoted(tmp_path, line):
    (tmp_path / "train.lst").write_text(f"{LIST}{line}\n")
    with pytest.raises(ValueError, match=r"line 3 of .*train\.lst") as caught:
        ImageListDataset(tmp_path, "train.lst")
    assert repr(line) in str(caught.value)


def test_an_empty_list_is_refused(tmp_path):
    (tmp_path / "train.lst").write_text("\n")
    with pytest.raises(ValueError, match=r"train\.lst lists no image"):
        ImageListDataset(tmp_path, "train.lst")


@pytest.mark.parametrize(
    ("label", "dtype"), [(20240101, "int64"), (20240101.0, "int32"), (2**53 + 1, "int64"), (20240101, "float64")]
)
@pytest.mark.parametrize("is_file", [False, True])
def test_whole_labels_are_kept_or_refused(tmp_path, label, dtype, is_file):
    save(tmp_path / "a.png")
    (tmp_path / "train.lst").write_text(f"0\t3\t{label}\ta.png\n")
    listed = "train.lst" if is_file else [[[3, label], "a.png"]]
    with pytest.raises(ValueError, match=rf"a\.png.*cannot hold {int(label)}.*dtype="):
        ImageListDataset(tmp_path, listed)
    ((_, labels),) = DataLoader(ImageListDataset(tmp_path, listed, dtype=dtype), 1)
    assert (labels.tolist(), labels.dtype) == ([[3, label]], dtype)


def test_fractions_are_no_integer_labels(tmp_path):
    with pytest.raises(ValueError, match="not whole numbers"):
        ImageListDataset(tmp_path, [[0.5, "a.png"]], dtype="int64")
