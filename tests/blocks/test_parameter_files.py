import io
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from glueball import autograd, cpu, np
from glueball.gluon import Trainer, nn

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def make(chain):
    def make():
        net = chain(nn.Dense(3, in_units=2), nn.BatchNorm(in_channels=3), nn.Dense(1, in_units=3))
        net.initialize()
        return net

    return make


def contents(net):
    return {path: parameter.data().tolist() for path, parameter in net.collect_params().items()}


def arrays(net):
    return {path: parameter.data().asnumpy() for path, parameter in net.collect_params().items()}


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", ["net.params", "no suffix", "模型 é.npz", "x" * 250])
def test_round_trip_through_a_plain_npz(make, tmp_path, kind, name):
    net, other, path = make(), make(), tmp_path / name
    net.save_parameters(kind(path))
    assert list(tmp_path.iterdir()) == [path]
    with numpy.load(path) as opened:
        assert {key: opened[key].tolist() for key in opened} == contents(net) != contents(other)
    other.load_parameters(kind(path))
    assert contents(other) == contents(net)


def test_round_trip_through_an_open_file(make):
    net, other, file = make(), make(), io.BytesIO()
    net.save_parameters(file)
    file.seek(0)
    other.load_parameters(file)
    assert contents(other) == contents(net)
    assert not file.closed


@pytest.mark.parametrize("state", ["new", "initialized", "called"])
def test_mxnets_file_gives_mxnets_predictions(chain, hybridize, state):
    layers = nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Flatten()
    net = chain(*layers, nn.Dense(5))
    net.hybridize(hybridize)
    with numpy.load(SAMPLES / "mx20-cnn-expected.npz") as expected:
        if state != "new":
            net.initialize()
        if state == "called":
            net(np.array(expected["x"]))
        net.load_parameters(SAMPLES / "mx20-cnn.params")
        for suffix in ("", "_other"):
            assert_allclose(net(np.array(expected[f"x{suffix}"])), expected[f"y{suffix}"], rtol=1e-5, atol=1e-6)


def test_format_version_1_still_opens(chain):
    net = chain(nn.Dense(2))
    net.load_parameters(SAMPLES / "format-1.params")
    assert contents(net) == {"0.weight": [[0, 1, 2], [3, 4, 5]], "0.bias": [0.5, -1]}


def test_trainer_made_before_loading_trains_the_loaded_values(chain, hybridize):
    net = chain(nn.Dense(2))
    net.hybridize(hybridize)
    trainer = Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    for _ in range(2):
        net.load_parameters(SAMPLES / "format-1.params")
        with autograd.record():
            y = net(np.ones((1, 3)))
        y.backward()
        trainer.step(1)
        assert net[0].bias.data().tolist() == [-0.5, -2]


def test_every_mismatch_is_listed_and_nothing_changes(make, tmp_path):
    net, values = make(), arrays(make())
    values |= {"2.weight": numpy.ones((1, 4), "float32"), "2.bias": numpy.ones(1), "1.gama": values.pop("1.gamma")}
    numpy.savez(tmp_path / "bad.npz", **values)
    before = contents(net)
    with pytest.raises(ValueError, match=r"bad\.npz") as caught:
        net.load_parameters(tmp_path / "bad.npz")
    for words in ("'1.gamma' is missing", "'2.weight' has shape (1, 4)", "'2.bias' is float64", "'1.gama' is not in"):
        assert words in str(caught.value)
    assert contents(net) == before


def test_partial_load(make):
    net = make()
    before = contents(net)
    net.load_dict({"2.bias": np.ones(1), "other": np.ones(2)}, allow_missing=True, ignore_extra=True)
    assert contents(net) == before | {"2.bias": [1]}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", "<f8", ">f8"])
@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_other_encodings_give_the_same_values(make, tmp_path, order, dtype, save):
    net, other = make(), make()
    save(tmp_path / "a.npz", **{path: x.astype(dtype, order) for path, x in arrays(net).items()})
    other.load_parameters(tmp_path / "a.npz", cast_dtype=dtype != ">f4")
    assert contents(other) == contents(net)
    assert other[0].weight.data().dtype == "float32"


def test_saved_dtype_can_be_adopted(hybridize):
    net = nn.Dense(1, use_bias=False)
    net.initialize()
    net.hybridize(hybridize)
    net(np.ones((1, 1)))
    net.load_dict({"weight": numpy.array([[0.1]])}, cast_dtype=True, dtype_source="saved")
    assert net(np.ones((1, 1), "float64")).item() == 0.1


def test_casting_is_all_or_nothing(make):
    net = make()
    values = arrays(make()) | {"2.bias": numpy.ones(1, "complex64")}
    before = contents(net)
    with pytest.raises(ValueError, match=r"'2\.bias'.*complex64"):
        net.load_dict(values, cast_dtype=True, dtype_source="saved")
    assert contents(net) == before


@pytest.mark.parametrize("deduplicate", [False, True])
def test_shared_parameters(chain, tmp_path, deduplicate):
    net, other = (chain(*[nn.Dense(2, use_bias=False, in_units=2)] * 2) for _ in range(2))
    net.initialize()
    net.save_parameters(tmp_path / "a", deduplicate)
    with numpy.load(tmp_path / "a") as opened:
        assert list(opened) == ["0.weight", "1.weight"][: 1 if deduplicate else 2]
    other.load_parameters(tmp_path / "a")
    assert contents(other) == contents(net)
    with pytest.raises(ValueError, match="one shared parameter"):
        other.load_dict({"0.weight": np.ones((2, 2)), "1.weight": np.zeros((2, 2))})


def test_parameters_may_swap_values(make):
    net = make()
    net.load_dict({"1.gamma": net[1].beta.data(), "1.beta": net[1].gamma}, allow_missing=True)
    assert_array_equal([net[1].gamma.data(), net[1].beta.data()], [[0] * 3, [1] * 3])


@pytest.mark.parametrize("initialized", [False, True])
def test_block_without_values_leaves_the_old_file(chain, tmp_path, initialized):
    net, path = chain(nn.Dense(1)), tmp_path / "a"
    if initialized:
        net.initialize()
    path.write_bytes(b"old")
    with pytest.raises(RuntimeError, match=r"cannot save '0\.weight'"):
        net.save_parameters(path)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(("name", "format"), [("a.safetensors", None), ("a.params", "safetensors")])
def test_safetensors_by_name_or_on_request(make, tmp_path, device, name, format):
    net, other = make(), make()
    net.save_parameters(tmp_path / name, format=format)
    assert {path: x.tolist() for path, x in load_file(tmp_path / name).items()} == contents(net)
    other.load_parameters(tmp_path / name)
    assert (contents(other), other[0].weight.list_device()) == (contents(net), [device])
    with pytest.raises(ValueError, match="'npz' or 'safetensors', not 'pickle'"):
        net.save_parameters(tmp_path / name, format="pickle")


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_damage_in_the_last_array_leaves_the_first_unchanged(make, format):
    net, other, file = make(), make(), io.BytesIO()
    net[2].bias.set_data([1234.5])
    net.save_parameters(file, format=format)
    before = contents(other)
    with pytest.raises(ValueError, match=r"damaged.*2\.bias"):
        other.load_parameters(io.BytesIO(file.getvalue().replace(numpy.float32(1234.5).tobytes(), b"oops")))
    assert contents(other) == before


def test_loading_onto_several_devices_shares_no_memory_with_the_source(chain):
    net, source = chain(nn.Dense(1, use_bias=False)), np.ones((1, 2))
    net.load_dict({"0.weight": source}, [cpu(0), cpu(1)])
    net[0].weight.data(cpu(0))[...] = 5
    assert source.tolist() == net[0].weight.data(cpu(1)).tolist() == [[1, 1]]
