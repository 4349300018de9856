"""Each family against what transformers gave for tiny random checkpoints. record_transformers.py made those."""

from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from glueball import np
from glueball.gluon import model_zoo

FOLDERS = sorted(path.parent for path in Path(__file__).with_name("recorded").glob("*/expected.npz"))
each_folder = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def recorded(folder, side):
    with numpy.load(folder / "expected.npz") as arrays:
        return {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{side}.")}


def assert_gives_the_recorded_outputs(model, folder):
    """For the real tokens. What a query of the padding gets is left open."""
    inputs, expected = recorded(folder, "in"), recorded(folder, "out")
    outputs = model(**{name: np.array(value, value.dtype) for name, value in inputs.items()})
    is_real = inputs.get("attention_mask", numpy.ones(())) != 0
    assert expected.keys() & set(outputs._fields)
    for name in expected.keys() & set(outputs._fields):
        actual, wanted = getattr(outputs, name).asnumpy(), expected[name]
        assert actual.shape == wanted.shape
        chosen = is_real if wanted.shape[:2] == is_real.shape and "decoder_input_ids" not in inputs else ...
        assert_allclose(actual[chosen], wanted[chosen], rtol=1e-5, atol=1e-4, err_msg=name)


@each_folder
def test_outputs_are_those_of_transformers(folder):
    model = model_zoo.from_pretrained(folder)
    model.hybridize(strict=True)
    assert_gives_the_recorded_outputs(model, folder)
    model.hybridize(False)
    assert_gives_the_recorded_outputs(model, folder)


@each_folder
def test_saving_writes_the_arrays_that_transformers_wrote(folder, tmp_path):
    model_zoo.from_pretrained(folder).save_pretrained(tmp_path)
    ours, theirs = (load_file(each / "model.safetensors") for each in (tmp_path, folder))
    assert ours.keys() == theirs.keys()
    for key, array in theirs.items():
        assert_array_equal(ours[key], array, strict=True)
