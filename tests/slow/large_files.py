"""Files over 4 GiB. Needs about 5 GB of memory and as much disk; LARGE_FILE_BYTES sets another size."""

import os

import numpy
import pytest
import safetensors

import glueball as mx
from exportable import Model, session_for
from glueball import gluon, np, npx

COUNT = int(os.environ.get("LARGE_FILE_BYTES", 2**32 + 2**20)) // 8
PIECE = 2**22


def pieces():
    """Every element differs, so one that is misplaced shows."""
    for start in range(0, COUNT, PIECE):
        stop = min(start + PIECE, COUNT)
        yield slice(start, stop), numpy.arange(start, stop)


def model(**lengths):
    net = gluon.Block()
    for name, length in lengths.items():
        setattr(net, name, gluon.Parameter(grad_req="null", shape=length, dtype="int64", allow_deferred_init=True))
    return net


def filled():
    net = model(large=COUNT, after=1)
    net.initialize("ones")
    for place, values in pieces():
        net.large.data()[place] = np.asarray(values)
    return net


def check(large, after):
    assert after[:].tolist() == [1]
    assert all(numpy.array_equal(large[place], values) for place, values in pieces())


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "large"
    (tmp_path / "large").unlink(missing_ok=True)


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_an_array_over_4_gib_and_one_behind_it(path, format):
    filled().save_parameters(path, format=format)
    assert path.stat().st_size > 8 * COUNT
    net = model(large=-1, after=-1)
    net.load_parameters(path)
    check(net.large.data(), net.after.data())
    del net
    if format == "npz":
        with numpy.load(path) as theirs:
            check(theirs["large"], theirs["after"])
    else:
        with safetensors.safe_open(path, "numpy") as theirs:
            check(theirs.get_slice("large"), theirs.get_tensor("after"))


def test_an_onnx_model_with_external_data(tmp_path):
    net = Model(lambda self, i: self.arrays.large.data()[i] + self.after.data()[i % 1000], arrays=filled())
    net.after = gluon.Parameter(grad_req="null", shape=1000, dtype="int64")
    net.after.initialize("ones")
    places = np.array([0, COUNT // 2, COUNT - 1], "int64")
    try:
        run = session_for(mx.onnx.export(net, tmp_path / "net.onnx", places))
        assert run([places])[0].tolist() == (places + 1).tolist()
        assert sum(file.stat().st_size for file in tmp_path.glob("net.onnx.*.data")) > 8 * COUNT
    finally:
        for file in tmp_path.iterdir():
            file.unlink()


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_numpy_s_file(path, save):
    with path.open("wb") as file:
        values = numpy.zeros(8 * COUNT, "uint8")
        values[-1] = 7
        save(file, large=values, after=[1])
    del values
    loaded = npx.load(path)
    large = numpy.asarray(loaded["large"])
    assert (large.size, numpy.count_nonzero(large), large[-1], loaded["after"].tolist()) == (8 * COUNT, 1, 7, [1])
