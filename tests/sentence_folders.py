"""Tiny sentence-transformers folders around the recorded encoders.

Run it to record what sentence-transformers makes of them, for models/test_embedding.py.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

RECORDED = Path(__file__).parent / "models" / "recorded"
EXPECTED = RECORDED / "embeddings.npz"
WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *"abcdefghijklmnopqrstuvwxy"]
TEXTS = ["a b c", "", "d E f g h i j k l m n o", "p", "q r [PAD] s T", "u v w"]
FLAGS = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
PROMPTS = {"prompts": {"query": "x y ", "document": "w "}, "default_prompt_name": "query"}
# By name: the encoder, its modules after the pooling, and the settings for tokenizing, pooling and prompts.
CASES = {
    "plain": ("distilbert-tagger", None, {}, {}, {}),
    "all-modes": ("bert", [], {"max_seq_length": 9}, {f"pooling_mode_{flag}": True for flag in FLAGS}, {}),
    "dense": ("roberta", ["Dense", "Normalize"], {"do_lower_case": True}, {"pooling_mode": "cls"}, {"truncate_dim": 3}),
    "prompt": ("mpnet", [], {}, {"pooling_mode": ["weightedmean", "mean", "cls"], "include_prompt": False}, PROMPTS),
}


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def write_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(WORDS[:4])
    tokenizer.enable_truncation(4)  # as published files have it, to no effect
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {"cls_token": "[CLS]", "pad_token": "[PAD]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": 12, **special}
    write_json(folder / "tokenizer_config.json", settings)


def write_folder(case, parent):
    encoder, stages, tokenizing, pooling, prompts = CASES[case]
    folder = shutil.copytree(RECORDED / encoder, Path(parent) / case)
    write_tokenizer(folder)
    if stages is None:
        return folder
    modules = [
        {"name": str(at), "path": f"{at}_{kind}" if at else "", "type": f"sentence_transformers.models.{kind}"}
        for at, kind in enumerate(["Transformer", "Pooling", *stages])
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", tokenizing)
    write_json(folder / "config_sentence_transformers.json", prompts)
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 8, **pooling})
    if "Dense" in stages:
        settings = {"in_features": 8, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
        write_json(folder / "2_Dense/config.json", settings)
        values = numpy.sin(numpy.arange(45, dtype="float32")) / 3
        arrays = {"linear.weight": values[:40].reshape(5, 8), "linear.bias": values[40:]}
        save_file(arrays, folder / "2_Dense/model.safetensors")
    return folder


if __name__ == "__main__":
    from sentence_transformers import SentenceTransformer

    with tempfile.TemporaryDirectory() as scratch:
        references = {case: SentenceTransformer(str(write_folder(case, scratch)), device="cpu") for case in CASES}
        numpy.savez(EXPECTED, **{case: model.encode(TEXTS) for case, model in references.items()})
