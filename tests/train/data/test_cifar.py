"""CIFAR, from small files in its binary format. Its addresses are replaced by those of local files."""

import hashlib
import io
import tarfile

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball.gluon.data import DataLoader
from glueball.gluon.data.vision import CIFAR10, CIFAR100

IMAGES = numpy.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), numpy.uint8)


def record(position, *labels):
    return bytes(labels) + b"".join(IMAGES[position, :, :, channel].tobytes() for channel in range(3))


FILES = {f"data_batch_{n}.bin": record(n, n + 4) for n in (3, 1, 2, 5, 4)} | {"test_batch.bin": record(0, 2)}


def archive(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


ARCHIVE = archive(FILES)


@pytest.fixture(autouse=True)
def published(tmp_path, monkeypatch):
    path = tmp_path / "site/cifar-10-binary.tar.gz"
    path.parent.mkdir()
    path.write_bytes(ARCHIVE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for kind in (CIFAR10, CIFAR100):
        source = kind.__glueball_source__._replace(url=path.as_uri(), sha256=hashlib.sha256(ARCHIVE).hexdigest())
        monkeypatch.setattr(kind, "__glueball_source__", source)
    return path


def test_the_archive_is_fetched_once_and_checked_on_each_use(tmp_path, published):
    ((images, labels),) = DataLoader(CIFAR10(), 5)
    assert_array_equal(images.asnumpy(), IMAGES[1:], strict=True)
    assert_array_equal(labels.asnumpy(), numpy.int32([5, 6, 7, 8, 9]), strict=True)
    published.unlink()
    assert list(CIFAR10(train=False, transform=lambda image, label: label + 1)) == [3]
    (tmp_path / "cache/glueball/datasets/cifar10" / published.name).write_bytes(ARCHIVE + b"\0")
    with pytest.raises(ValueError, match="SHA-256"):
        CIFAR10()


def test_a_wrong_download_leaves_nothing(tmp_path, published):
    published.write_bytes(b"<html>")
    with pytest.raises(OSError, match=r"(?s)cannot download.*SHA-256"):
        CIFAR10(tmp_path / "root")
    assert list((tmp_path / "root").iterdir()) == []


@pytest.mark.parametrize("folder", [".", "cifar-100-binary"])
def test_unpacked_files_and_both_kinds_of_label(tmp_path, folder):
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "train.bin").write_bytes(record(0, 19, 99) + record(1, 3, 40))
    assert [label for _, label in CIFAR100(tmp_path)] == [19, 3]
    image, label = CIFAR100(tmp_path, fine_label=True)[1]
    assert_array_equal(image.asnumpy(), IMAGES[1])
    assert label == 40


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ARCHIVE[:-4], "ended before"),
        (b"<html>", "web page"),
        (archive({}), "lacks test_batch.bin"),
        (archive({"test_batch.bin": record(0, 2)[:-1]}), "not whole records"),
        (archive({"test_batch.bin": record(0, 10)}), "label 10 of 10 classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_named(published, content, cause):
    published.write_bytes(content)
    with pytest.raises(ValueError, match=f"{published.name}.*{cause}"):
        CIFAR10(published.parent, train=False)
