"""Writes peft-bert/: adapters and a head for a recorded BERT, and the logits with them. It needs PEFT."""

from pathlib import Path

import numpy
import peft
import torch
import transformers

BASE, FOLDER = Path(__file__).parents[1] / "models/recorded/bert-classifier", Path(__file__).with_name("peft-bert")

torch.manual_seed(0)
settings = {"r": 2, "lora_alpha": 3, "use_rslora": True, "target_modules": ["query", "value", "output.dense"]}
base = transformers.BertForSequenceClassification.from_pretrained(BASE)
model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", lora_dropout=0.1, **settings)).eval()
ids = torch.randint(3, 29, (2, 5))
with torch.no_grad():
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.normal_(0, 0.3)
    logits = model(input_ids=ids).logits
model.peft_config["default"].base_model_name_or_path = None
model.save_pretrained(FOLDER)
(FOLDER / "README.md").unlink()
numpy.savez(FOLDER / "expected.npz", ids=ids.numpy(), logits=logits.numpy())
