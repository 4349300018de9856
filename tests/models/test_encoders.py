"""What the text encoders do besides giving the recorded outputs."""

import numpy
import pytest
from numpy.testing import assert_allclose

from glueball import autograd, np
from glueball.gluon import model_zoo, nn
from sentence_folders import RECORDED


def recorded(name):
    with numpy.load(RECORDED / name / "expected.npz") as arrays:
        return np.array(arrays["in.input_ids"], "int64"), np.array(arrays["in.attention_mask"], "int64"), dict(arrays)


@pytest.mark.parametrize("name", ["distilbert-classifier", "mpnet-classifier"])
def test_a_classifier_that_skips_the_padding_has_the_same_logits_and_gradients(name):
    """One sample has holes, and in one the token that is classified is padding."""
    model, (ids, mask, arrays) = model_zoo.from_pretrained(RECORDED / name), recorded(name)
    model.hybridize(strict=True)
    gradients = []
    for call in (model, lambda *inputs: model.head(model.body(*inputs))):
        with autograd.record(train_mode=False):
            logits = call(ids, mask).logits
        logits.backward()
        assert_allclose(logits.asnumpy(), arrays["out.logits"], atol=1e-5)
        gradients.append(numpy.concatenate([x.grad().asnumpy().ravel() for x in model.collect_params().values()]))
        model.hybridize(False)
    assert gradients[0].any()
    assert_allclose(*gradients, atol=1e-5)


def test_one_proved_graph_serves_all_lengths():
    for name in ("roberta", "mpnet"):
        model = model_zoo.from_pretrained(RECORDED / name)
        for shape in [(2, 5), (3, 9)]:
            model(np.full(shape, 4, "int64"), np.ones(shape))
        assert model.explain().count("graph for") == 1
        assert "retraced" not in model.explain()


def test_given_positions_replace_the_default():
    model, (ids, mask, arrays) = model_zoo.from_pretrained(RECORDED / "bert-tagger"), recorded("bert-tagger")
    model.hybridize(False)
    logits = model(ids[:, ::-1], mask[:, ::-1], position_ids=np.arange(7, dtype="int64")[None, ::-1]).logits
    assert_allclose(logits.asnumpy()[:, ::-1], arrays["out.logits"], atol=1e-5)


def test_inputs_of_the_wrong_shape():
    model = model_zoo.from_pretrained(RECORDED / "roberta")
    with pytest.raises(ValueError, match="at most 14 tokens, not 15"):
        model(np.zeros((1, 15), "int64"))
    with pytest.raises(ValueError, match=r"axes \(batch, tokens\)"):
        model(np.zeros(3, "int64"))
    with pytest.raises(ValueError, match="attention_mask must have the shape of input_ids"):
        model(np.zeros((2, 3), "int64"), np.ones((2, 1)))
    with pytest.raises(ValueError, match=r"images of shape \(3, 8, 12\)"):
        model_zoo.from_pretrained(RECORDED / "vit")(np.zeros((1, 3, 12, 8)))


def test_images_in_float64_are_narrowed():
    model = model_zoo.from_pretrained(RECORDED / "vit-classifier")
    with numpy.load(RECORDED / "vit-classifier" / "expected.npz") as arrays:
        logits = model(np.array(arrays["in.pixel_values"], "float64")).logits
        assert_allclose(logits.asnumpy(), arrays["out.logits"], atol=1e-5, strict=True)


@pytest.mark.parametrize("drop_hidden", [True, False])
def test_dropout_after_the_activation_can_be_left_out(drop_hidden):
    layer, seen = nn.TransformerEncoderLayer(4, 2, 32, 0.5, "sigmoid", drop_hidden=drop_hidden), []
    layer.initialize()
    layer.contract.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with autograd.train_mode():
        layer(np.ones((1, 3, 4)))
    assert bool((seen[0] == 0).any()) == drop_hidden
