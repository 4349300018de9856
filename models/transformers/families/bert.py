"""BERT (Devlin et al., 2019)."""

from glueball.models.transformers.config import Config
from glueball.models.transformers.encoder import EMBEDDINGS, Keys, TextEncoder, in_each_layer
from glueball.models.transformers.encoder_heads import MaskedLM, QuestionAnswerer, SequenceClassifier, TokenClassifier

LAYER = {
    **{f"attention.{name}": f"attention.self.{name}" for name in ("query", "key", "value")},
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}


class BertModel(TextEncoder):
    __glueball_prefix__ = "bert"
    __glueball_names__ = {**EMBEDDINGS, **in_each_layer("encoder.layer", LAYER), "pooler": "pooler.dense"}

    def __init__(self, config: Config) -> None:
        super().__init__(config, Keys(), config.number("layer_norm_eps", 1e-12), config.count("type_vocab_size", 2))


class BertForMaskedLM(MaskedLM):
    __glueball_body__ = BertModel
    __glueball_names__ = {
        "transform": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
        "decoder.weight": "cls.predictions.decoder.weight",
        "decoder.bias": "cls.predictions.bias",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.activation("hidden_act", "gelu"))


class BertForSequenceClassification(SequenceClassifier):
    __glueball_body__ = BertModel
    __glueball_names__ = {"classifier": "classifier"}

    def __init__(self, config: Config) -> None:
        super().__init__(config, activation=None)


class BertForTokenClassification(TokenClassifier):
    __glueball_body__ = BertModel


class BertForQuestionAnswering(QuestionAnswerer):
    __glueball_body__ = BertModel
