"""The heads of text encoders. A family subclasses each, to name its body and its checkpoint's keys."""

from typing import Any, ClassVar

from glueball.blocks.block import Block
from glueball.blocks.layers.activations import GELU
from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.normalization import LayerNorm
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.config import Config
from glueball.models.transformers.encoder import TextEncoder
from glueball.models.transformers.names import Names
from glueball.models.transformers.outputs import HiddenStates, Logits, SpanLogits
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.modes import is_recording


class Head(PretrainedModel):
    __glueball_body__: ClassVar[Any]

    def __init__(self, config: Config, keeps_pooler: bool = False) -> None:
        super().__init__(config)
        self.body: TextEncoder = self.__glueball_body__(config)
        if not keeps_pooler:
            self.body.pooler = None

    def forward(
        self,
        input_ids: ArrayLike,
        attention_mask: ArrayLike | None = None,
        token_type_ids: ArrayLike | None = None,
        position_ids: ArrayLike | None = None,
    ) -> Any:
        skips = self.skips_padding()
        return self.head(self.body(input_ids, attention_mask, token_type_ids, position_ids, skip_padding=skips))

    def head(self, states: HiddenStates) -> Any:
        raise NotImplementedError

    def skips_padding(self) -> bool:
        return False


def _classifier_dropout(body: TextEncoder) -> Dropout:
    return Dropout(body.config.number("classifier_dropout", body.config.number(body.keys.dropout, 0.1)))


class MaskedLM(Head):
    """Its last matrix is the table of tokens."""

    __glueball_names__: ClassVar[Names] = {
        "transform": "lm_head.dense",
        "norm": "lm_head.layer_norm",
        "decoder.weight": "lm_head.decoder.weight",
        "decoder.bias": "lm_head.bias",
    }

    def __init__(self, config: Config, activation: Block | None = None) -> None:
        super().__init__(config)
        config.choice("tie_word_embeddings", True)
        width = self.body.width
        self.transform = Dense(width, flatten=False, in_units=width)
        self.activation = GELU() if activation is None else activation
        self.norm = LayerNorm(epsilon=self.body.epsilon, in_channels=width)
        self.decoder = Dense(config.count("vocab_size"), flatten=False, in_units=width)
        self.decoder.weight = self.body.tokens.weight

    def head(self, states: HiddenStates) -> Logits:
        return Logits(self.decoder(self.norm(self.activation(self.transform(states.last_hidden_state)))))


class SequenceClassifier(Head):
    """On the first token, after the body's pooler or else a hidden layer of its own."""

    __glueball_names__: ClassVar[Names] = {"hidden": "classifier.dense", "classifier": "classifier.out_proj"}

    def __init__(self, config: Config, activation: str | None = "tanh", dropout: float | None = None) -> None:
        """Without an `activation` it uses the pooler. With a `dropout` of its own, none precedes the hidden layer."""
        super().__init__(config, keeps_pooler=activation is None)
        width, self.drops_input = self.body.width, dropout is None
        self.hidden = None if activation is None else Dense(width, activation, in_units=width)
        self.dropout = _classifier_dropout(self.body) if dropout is None else Dropout(dropout)
        self.classifier = Dense(config.num_labels, in_units=width)

    def head(self, states: HiddenStates) -> Logits:
        x = states.pooler_output
        if self.hidden is not None:
            x = states.last_hidden_state[:, 0]
            x = self.hidden(self.dropout(x) if self.drops_input else x)
        return Logits(self.classifier(self.dropout(x)))

    def skips_padding(self) -> bool:
        """The logits are the same either way. Predictions keep their batch axis, which suits ONNX better."""
        return is_recording()


class TokenClassifier(Head):
    __glueball_names__: ClassVar[Names] = {"classifier": "classifier"}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.dropout = _classifier_dropout(self.body)
        self.classifier = Dense(config.num_labels, flatten=False, in_units=self.body.width)

    def head(self, states: HiddenStates) -> Logits:
        return Logits(self.classifier(self.dropout(states.last_hidden_state)))


class QuestionAnswerer(Head):
    """Scores each token as the answer's first and as its last."""

    __glueball_names__: ClassVar[Names] = {"span": "qa_outputs"}

    def __init__(self, config: Config, dropout: float = 0.0) -> None:
        super().__init__(config)
        self.dropout = Dropout(dropout)
        self.span = Dense(2, flatten=False, in_units=self.body.width)

    def head(self, states: HiddenStates) -> SpanLogits:
        logits = self.span(self.dropout(states.last_hidden_state))
        return SpanLogits(logits[:, :, 0], logits[:, :, 1])
