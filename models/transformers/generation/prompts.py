"""From what `generate` is given to ids, and from the new ids back to text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import is_float
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.generation.chat import ChatTemplate
from glueball.models.transformers.generation.settings import Settings
from glueball.pyx.array import ndarray

_CUT_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Reply:
    """The text of one sample's new tokens. After a `context`, it keeps the space that would go at a text's start."""

    def __init__(self, tokenizer: Any, context: Sequence[int], stops: Sequence[int]) -> None:
        self._tokenizer, self._tokens, self._stops = tokenizer, list(context), stops
        self._shown, self._has_stopped = len(tokenizer.decode(self._tokens)), False

    def add(self, token: int) -> None:
        self._has_stopped |= token in self._stops
        if not self._has_stopped:
            self._tokens.append(token)

    def take(self, is_last: bool) -> str:
        """What is new since the last call. A character that lacks some of its bytes waits for them."""
        text = self._tokenizer.decode(self._tokens)
        new: str = (text if is_last else text.rstrip(_CUT_CHARACTER))[self._shown :]
        self._shown += len(new)
        return new


class Prompts(NamedTuple):
    ids: NDArray[Any]
    mask: NDArray[Any]
    replies: list[Reply] | None = None  # if they were text
    is_batch: bool = True


def _on_host(value: Any) -> NDArray[Any]:
    return value.asnumpy() if isinstance(value, ndarray) else numpy.asarray(value)


def _from_ids(given: Any, attention_mask: Any, settings: Settings) -> Prompts:
    if isinstance(given, list | tuple) and len({numpy.shape(row) for row in given}) > 1:
        raise ValueError("generate: the rows of ids differ in length; pad them on the left, and pass an attention_mask")
    ids = _on_host(given)
    is_whole = ids.dtype.kind in "iu" or (is_float(ids.dtype) and (ids % 1 == 0).all())
    if not is_whole or ids.ndim != 2 or not ids.size:
        raise ValueError(
            "generate needs text, messages, a list of either, or whole numbers of (batch, tokens) with at least one "
            f"token, but got {ids.dtype} of shape {ids.shape}"
        )
    if attention_mask is not None:
        mask = _on_host(attention_mask)
        if mask.shape != ids.shape or not numpy.isin(mask, (0, 1)).all():
            raise ValueError(f"generate: the attention_mask needs a 0 or 1 for each id of {ids.shape}, not {mask!r}")
    elif settings.pad_token_id is None or settings.pad_token_id in settings.eos_token_id:
        mask = numpy.ones(ids.shape, bool)
    else:
        mask = ids != settings.pad_token_id
    return Prompts(ids.astype(numpy.int64), mask != 0)


def _is_chat(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def _is_text(prompt: Any) -> bool:
    return isinstance(prompt, str) or _is_chat(prompt)


def _from_texts(model: PretrainedModel, texts: Sequence[Any], settings: Settings, continues: bool) -> Prompts:
    tokenizer, template, rows, replies = model.tokenizer, None, [], []
    for text in texts:
        if isinstance(text, str):
            row = tokenizer.encode(text).ids
        elif _is_chat(text) and model.repository is not None:
            template = template or ChatTemplate(model.repository)
            row = tokenizer.encode(template(text), add_special_tokens=False).ids
        else:
            raise TypeError(f"generate: each prompt of a batch must be text or a list of messages, not {text!r}")
        if not row:
            raise ValueError(f"generate: the prompt {text!r} has no tokens")
        rows.append(row)
        replies.append(Reply(tokenizer, row if continues and isinstance(text, str) else (), settings.eos_token_id))
    width = max(map(len, rows))
    ids = numpy.array([[0] * (width - len(row)) + row for row in rows], numpy.int64)
    return Prompts(ids, numpy.array([numpy.arange(width) >= width - len(row) for row in rows]), replies)


def as_prompts(model: PretrainedModel, given: Any, attention_mask: Any, settings: Settings, continues: bool) -> Prompts:
    """A model `continues` its prompt unless it has an encoder for it."""
    is_single = _is_text(given)
    if not (is_single or (isinstance(given, list | tuple) and any(map(_is_text, given)))):
        return _from_ids(given, attention_mask, settings)
    if attention_mask is not None:
        raise TypeError("generate: an attention_mask goes with ids, not with text")
    return _from_texts(model, [given] if is_single else given, settings, continues)._replace(is_batch=not is_single)
