import gzip
import hashlib
import http.server
import struct
import subprocess
import sys
import threading

import numpy
import pytest
from numpy.testing import assert_array_equal

from glueball.gluon.data import DataLoader
from glueball.gluon.data.vision import MNIST, FashionMNIST
from glueball.train.data import download, mnist

IMAGES = numpy.random.default_rng(0).integers(0, 256, (3, 28, 28), "uint8")
IMAGE_NAME, LABEL_NAME = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(values):
    values = numpy.asarray(values, "uint8")
    return struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape) + values.tobytes()


FILES = {IMAGE_NAME: idx(IMAGES), LABEL_NAME: idx([7, 0, 9])}
FASHION_FILES = {IMAGE_NAME: idx(IMAGES[:2]), LABEL_NAME: idx([1, 2])}


def fill(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def labels(dataset):
    return [label for _, label in dataset]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        answer = self.server.answers.get(self.path)
        if answer is None:
            self.send_error(404)
        elif isinstance(answer, threading.Event):
            answer.wait(10)
        else:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Points both data sets at small files on a local server with two mirrors, of which the first has nothing."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.answers = {f"/second/{name}.gz": gzip.compress(content) for name, content in FILES.items()}
        mirrors = [f"http://127.0.0.1:{server.server_port}/{name}/" for name in ("first", "second")]
        for cls, files, installed in ((MNIST, FILES, None), (FashionMNIST, FASHION_FILES, tmp_path / "installed")):
            digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
            digests = dict.fromkeys(cls.__glueball_source__.sha256, "") | digests
            monkeypatch.setattr(
                cls, "__glueball_source__", mnist.Source(cls.__glueball_source__.name, mirrors, digests, installed)
            )
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_samples_and_batches(tmp_path):
    dataset = MNIST(fill(tmp_path, FILES))
    image, label = dataset[2]
    assert_array_equal(image.asnumpy(), IMAGES[2, ..., None], strict=True)
    assert (len(dataset), label, label.dtype) == (3, 9, "int32")
    for source in (dataset, list(dataset)):
        ((x, y),) = DataLoader(source, batch_sampler=[[2, 0]])
        assert_array_equal(x.asnumpy(), IMAGES[[2, 0], ..., None], strict=True)
        assert (y.tolist(), y.dtype) == ([9, 7], "int32")
    (batch,) = DataLoader(MNIST(tmp_path, transform=lambda image, label: label + 1), 3)
    assert batch.tolist() == [8, 1, 10]


def test_named_folder_may_hold_test_data_of_ones_own(tmp_path, server):
    fill(tmp_path, {"t10k-images-idx3-ubyte": idx(IMAGES[:1]), "t10k-labels-idx1-ubyte": idx([200])})
    assert labels(MNIST(str(tmp_path), train=False)) == [200]
    assert server.requests == []


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize("pattern", ["{}-{}", "{}-{}.gz", "{}.{}", "{}-{} (1).gz"])
def test_names_do_not_decide_the_encoding(tmp_path, server, encode, pattern):
    fill(tmp_path, {pattern.format(name[:12], name[13:]): encode(content) for name, content in FILES.items()})
    assert labels(MNIST(tmp_path)) == [7, 0, 9]
    assert server.requests == []


BAD_IMAGES = {
    "empty": b"",
    "truncated for": FILES[IMAGE_NAME][:-1],
    "truncated or damaged": gzip.compress(FILES[IMAGE_NAME])[:-4],
    "truncated inside": FILES[IMAGE_NAME][:9],
    "too long": FILES[IMAGE_NAME] + b"\0",
    "4294967295": b"\0\0\x08\x03" + b"\xff" * 20,
    "web page": b"<html>Forbidden</html>",
    "not an idx file": b"\0\0\x0d\x03" + FILES[IMAGE_NAME][4:],
    "1-dimensional": idx([1] * 20),
    r"shape \(5, 28\)": idx(IMAGES[:, :5]),
    "2 images.*3 labels": idx(IMAGES[:2]),
}


@pytest.mark.parametrize("cause", BAD_IMAGES)
def test_bad_file_is_named_with_cause_and_remedy(tmp_path, cause):
    with pytest.raises(ValueError, match=f"{IMAGE_NAME}.*{cause}.*[Rr]eplace"):
        MNIST(fill(tmp_path, FILES | {IMAGE_NAME: BAD_IMAGES[cause]}))


def test_root_must_be_a_folder(tmp_path):
    with pytest.raises(NotADirectoryError, match="is a file"):
        MNIST(fill(tmp_path, FILES) / IMAGE_NAME)


def test_one_data_set_is_never_taken_for_the_other(tmp_path):
    with pytest.raises(ValueError, match="belongs to MNIST, not FashionMNIST"):
        FashionMNIST(fill(tmp_path, FILES))


def test_foreign_file_is_not_completed_by_a_download(tmp_path):
    with pytest.raises(ValueError, match=f"{LABEL_NAME}.*SHA-256"):
        MNIST(fill(tmp_path, {LABEL_NAME: idx([1, 2, 3])}))


def test_installed_package_comes_before_a_download(tmp_path, server):
    fill(tmp_path / "installed", {f"{name}.gz": gzip.compress(content, 1) for name, content in FASHION_FILES.items()})
    assert labels(FashionMNIST()) == labels(FashionMNIST(tmp_path / "absent")) == [1, 2]
    assert server.requests == []


@pytest.mark.parametrize("folder", ["cache/glueball/datasets/mnist", "my/folder"])
def test_download_happens_once(tmp_path, server, folder):
    for _ in range(2):
        assert labels(MNIST(None if folder.startswith("cache") else tmp_path / folder)) == [7, 0, 9]
    assert server.requests == [f"/{mirror}/{name}.gz" for name in FILES for mirror in ("first", "second")]
    assert sorted(path.name for path in (tmp_path / folder).iterdir()) == [f"{name}.gz" for name in FILES]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "404"),
        (b"<html>Sign in</html>", "web page"),
        (gzip.compress(FILES[IMAGE_NAME])[:99], "truncated"),
        (gzip.compress(idx(IMAGES[::-1])), "SHA-256"),
        (bytes(5000), "limit of 4000 bytes"),
    ],
    ids=range(5),
)
def test_bad_download_leaves_nothing(tmp_path, server, monkeypatch, answer, cause):
    monkeypatch.setattr(mnist, "_MOST_BYTES", 4000)
    server.answers[f"/second/{IMAGE_NAME}.gz"] = answer
    with pytest.raises(OSError, match=f"(?s){IMAGE_NAME}.*put a copy of it in.*/second/.*{cause}"):
        MNIST(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_silent_server_times_out(tmp_path, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    silence = server.answers[f"/second/{IMAGE_NAME}.gz"] = threading.Event()
    with pytest.raises(OSError, match="timed out"):
        MNIST(tmp_path)
    silence.set()


def test_importing_loads_nothing_for_downloads():
    check = "import sys, glueball; print({'tqdm', 'urllib3', 'urllib.request', 'http.client'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout == "set()\n"
