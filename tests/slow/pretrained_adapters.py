"""Adapters go between Glueball and PEFT."""

from pathlib import Path

import numpy
import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

from glueball import gluon, np
from glueball.gluon import model_zoo

RECORDED = Path(__file__).parents[1] / "models/recorded"
IDS = numpy.array([[3, 7, 11, 5], [9, 4, 20, 6]])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def test_peft_opens_adapters_with_a_new_head(tmp_path):
    name = "BertForSequenceClassification"
    model = gluon.add_lora(model_zoo.from_pretrained(RECORDED / "bert", architecture=name), rank=2, alpha=3)
    for parameter in model.collect_params(".*lora.up").values():
        parameter.set_data(np.random.normal(0, 0.3, parameter.shape))
    gluon.save_lora(model, tmp_path)
    theirs = peft.PeftModel.from_pretrained(getattr(transformers, name).from_pretrained(RECORDED / "bert"), tmp_path)
    expected = theirs.eval()(torch.tensor(IDS)).logits.detach().numpy()
    assert_allclose(model(np.array(IDS, "int64")).logits, expected, atol=1e-6)
