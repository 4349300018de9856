"""What models return, with the Hub's names for the fields."""

from typing import Any, NamedTuple

from glueball.pyx.array import ndarray


class HiddenStates(NamedTuple):
    last_hidden_state: ndarray
    pooler_output: ndarray | None = None
    past_key_values: Any = None


class Logits(NamedTuple):
    logits: ndarray
    past_key_values: Any = None


class SpanLogits(NamedTuple):
    start_logits: ndarray
    end_logits: ndarray


class Seq2SeqStates(NamedTuple):
    last_hidden_state: ndarray
    encoder_last_hidden_state: ndarray
    past_key_values: Any = None


class Seq2SeqLogits(NamedTuple):
    logits: ndarray
    encoder_last_hidden_state: ndarray
    past_key_values: Any = None
