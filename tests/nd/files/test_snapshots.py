"""A save holds its arrays as they were at one moment, or fails and keeps the old file."""

import contextlib
import io
import random
import threading
import time

import numpy
import pytest

from glueball import autograd, gluon, np, npx
from glueball.compat.files import array_list
from glueball.nd import files
from glueball.nd.files import encodings, snapshots
from glueball.pyx.writing import Watch

SAVES = {
    "npy": lambda file, x: npx.save(file, x),
    "npz": lambda file, x: npx.savez(file, x=x),
    "compressed": lambda file, x: files.write_npz(file, {"x": x}, compressed=True),
    "safetensors": lambda file, x: npx.save_safetensors(file, {"x": x}),
    "MXNet's list": lambda file, x: array_list.write(file, {"x": x}),
}
OWNERS = {
    "Glueball": lambda size: (x := np.zeros(size), x),
    "a NumPy view": lambda size: (numpy.asarray(x := np.zeros(size)), x),
    "NumPy": lambda size: (x := numpy.zeros(size, "float32"), x),
    "shared with NumPy": lambda size: (np.from_dlpack(x := numpy.zeros(size, "float32")), x),
}


@pytest.fixture
def nothing_copied(monkeypatch):
    monkeypatch.setattr(snapshots, "_MOST_BYTES_COPIED", 0)


def distinct_values(file):
    loaded = npx.load(file)
    return numpy.unique((loaded["x"] if isinstance(loaded, dict) else loaded).asnumpy()).tolist()


def after_first_piece(monkeypatch, action):
    def write_values(stream, pieces):
        for number, piece in enumerate(pieces):
            stream.write(piece.data)
            if number == 0:
                action()

    monkeypatch.setattr(encodings, "write_values", write_values)


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_a_write_in_mid_save_is_an_error_that_keeps_the_old_file(tmp_path, monkeypatch, nothing_copied, save, owner):
    saved, written = OWNERS[owner](300_000)
    save(path := tmp_path / "a", saved)
    after_first_piece(monkeypatch, lambda: written.__iadd__(1))
    with pytest.raises(RuntimeError, match=r"cannot save .*a: '(x|arr)' changed while it was being saved"):
        save(path, saved)
    assert (distinct_values(path), list(tmp_path.iterdir())) == ([0], [path])
    with pytest.raises(RuntimeError, match="changed"):
        save(file := io.BytesIO(), saved)
    with pytest.raises(ValueError, match="cannot read"):
        npx.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_all_arrays_are_of_one_moment(tmp_path, monkeypatch, device, format):
    first, second = np.zeros(3), np.zeros(3)
    after_first_piece(monkeypatch, lambda: second.__iadd__(1))
    files.write(tmp_path / "a", {"first": first, "x": second}, format)
    assert distinct_values(tmp_path / "a") == [0]  # small ones are copied beforehand
    monkeypatch.setattr(snapshots, "_MOST_BYTES_COPIED", 0)
    with pytest.raises(RuntimeError, match="'x' changed"):
        files.write(tmp_path / "a", {"first": first, "x": second}, format)


def trained(optimizer, sparse):
    layer = gluon.nn.Embedding(4, 2, sparse_grad=sparse)
    layer.initialize()
    trainer = gluon.Trainer(layer.collect_params(), optimizer, {"lazy_update": True} if sparse else {})

    def step():
        with autograd.record():
            loss = layer(np.array([1], "int32")).sum()
        loss.backward()
        trainer.step(1)

    return layer.weight.data(), step


def written_by(write):
    x = np.ones((200, 200))
    return x, lambda: write(x)


def hybridized(forward):
    block = gluon.nn.HybridLambda(forward)
    block.hybridize()
    return block


WRITES = {
    "element": lambda: written_by(lambda x: x.__setitem__((0, 0), 2)),
    "view": lambda: written_by(lambda x: x.T[1:].__imul__(2)),
    "overlapping": lambda: written_by(lambda x: x.__setitem__(..., x[::-1])),
    "index array": lambda: written_by(lambda x: x.__setitem__([1, 2], 2)),
    "mask": lambda: written_by(lambda x: x.__setitem__(x > 0, 2)),
    "out": lambda: written_by(lambda x: np.exp(x, out=x)),
    "add.at": lambda: written_by(lambda x: numpy.add.at(x, [0], 1)),
    "clipping": lambda: written_by(lambda x: gluon.utils.clip_global_norm([x], 1)),
    "graph": lambda: written_by(hybridized(lambda x: x.__iadd__(1))),
    "optimizer": lambda: trained("adam", sparse=False),
    "row update": lambda: trained("sgd", sparse=True),
}


@pytest.mark.parametrize("kind", WRITES)
def test_every_kind_of_write_is_seen_and_no_read_is(device, kind):
    x, write = WRITES[kind]()
    with Watch([x._storage]) as unwritten:
        (x.T @ x).sum(), x[[0]], x.copy().__iadd__(x)
        assert unwritten
        write()
        assert not unwritten


@contextlib.contextmanager
def counting_up(x, seed):
    def count():
        while not stop.is_set():
            x.__iadd__(1)
            time.sleep(rng.choice([0, 0, 0.001, 0.02]))

    stop, rng = threading.Event(), random.Random(seed)
    (thread := threading.Thread(target=count)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("most_copied", [0, 8 << 20])
@pytest.mark.parametrize("kind", ["npy", "npz", "safetensors"])
def test_saves_that_race_with_a_writing_thread_are_whole(tmp_path, monkeypatch, kind, most_copied):
    monkeypatch.setattr(snapshots, "_MOST_BYTES_COPIED", most_copied)
    SAVES[kind](path := tmp_path / "a", x := np.zeros(600_000))
    with counting_up(x, seed=most_copied):
        for _ in range(12):
            with contextlib.suppress(snapshots.ChangedError):
                SAVES[kind](path, x)
            assert len(distinct_values(path)) == 1


def test_a_write_that_began_before_the_watch_is_seen():
    """The version moves before a write, so it could not tell."""
    x, torn = np.zeros(1 << 21), 0
    with counting_up(x, seed=0):
        while torn < 5:
            with Watch([x._storage]) as unwritten:
                ends = numpy.asarray(x)[[0, -1]]
                torn += ends[0] != ends[1]
                assert ends[0] == ends[1] or not unwritten


def test_text_is_of_one_moment(tmp_path):
    class Changing(io.StringIO):
        def write(self, text):
            x.__iadd__(1)
            return super().write(text)

    np.savetxt(file := Changing(), x := np.zeros(3), "%d")
    assert file.getvalue().split() == ["0"] * 3
