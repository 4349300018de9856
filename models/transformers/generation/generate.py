"""`generate`, for all models that predict a next token."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import INT64
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.generation.prompts import Prompts, Reply, as_prompts
from glueball.models.transformers.generation.sampling import next_tokens
from glueball.models.transformers.generation.settings import Settings, merged
from glueball.nd.core.asarray import as_array
from glueball.nd.core.modes import pause, stop_tracing
from glueball.pyx.array import ndarray

_DEFAULT_NEW_TOKENS = 20
_MOST_RESERVED = 256  # past these new tokens, the caches grow when they have to

# From the ids that the model has not yet seen to the (batch, 1, vocabulary) logits of the next.
Step: TypeAlias = Callable[[ndarray], ndarray]


def rounded_up(count: int) -> int:
    """To one of a few sizes, so that calls share their plans."""
    return max(64, 1 << (count - 1).bit_length())


class GenerativeModel(PretrainedModel):
    __glueball_has_encoder__: ClassVar[bool] = False

    def __glueball_context__(self) -> int | None:
        """The most tokens that it can read, if there is a limit."""
        return None

    def __glueball_start__(self, mask: NDArray[Any], ids: ndarray, capacity: int, total: int) -> Step:
        """The steps for these prompts, with caches of this capacity, and for `total` tokens at most."""
        raise NotImplementedError

    def generate(
        self,
        inputs: Any = None,
        attention_mask: Any = None,
        *,
        input_ids: Any = None,
        stream: bool = False,
        **settings: Any,
    ) -> Any:
        """Continue ids of (batch, tokens), a text, a list of chat messages, or a list of texts or of chats.

        Ids give ids: the prompt, or the start token of a model with an encoder, then the new tokens, and padding after
        a stop token. Text and messages give the new text alone. With `stream`, an iterator gives each step's part.

        The settings are `max_new_tokens`, `min_new_tokens`, `max_length`, `min_length`, `do_sample`, `temperature`,
        `top_k`, `top_p`, `repetition_penalty`, `eos_token_id`, `pad_token_id` and `decoder_start_token_id`. Their
        defaults come from the checkpoint's generation_config.json.
        """
        stop_tracing("it generates tokens")
        if (inputs is None) == (input_ids is None):
            raise TypeError("generate needs one prompt, as its first argument or as input_ids")
        chosen = merged(_defaults(self), settings)
        given = input_ids if inputs is None else inputs
        prompts = as_prompts(self, given, attention_mask, chosen, not self.__glueball_has_encoder__)
        first = _first_tokens(self, prompts, chosen)
        count = _new_count(self, first.shape[1], chosen, "max_new_tokens" in settings or "max_length" in settings)
        device = _device(self, given)
        steps = _tokens(self, prompts, first, count, chosen, device)
        if prompts.replies is not None:
            pieces = _texts(steps, prompts.replies, stream)
            results = (piece if prompts.is_batch else piece[0] for piece in pieces if any(piece) or not stream)
            return results if stream else next(results)
        if stream:
            return (as_array(tokens, INT64, device) for tokens in steps)
        return as_array(numpy.column_stack([first, *steps]), INT64, device)


def _defaults(model: PretrainedModel) -> dict[str, Any]:
    defaults = None if model.repository is None else model.repository.json("generation_config.json")
    if not isinstance(defaults, dict | None):
        raise ValueError(f"generation_config.json must hold settings by name, not {defaults!r}")
    return model.config.to_dict() if defaults is None else defaults


def _device(model: PretrainedModel, given: Any) -> Device:
    devices = next(iter(model.collect_params().values())).list_device()
    return given.device if isinstance(given, ndarray) and given.device in devices else devices[0]


def _first_tokens(model: GenerativeModel, prompts: Prompts, settings: Settings) -> NDArray[Any]:
    if not prompts.mask.any(1).all():
        raise ValueError("generate: a prompt is all padding; pass an attention_mask that has a 1 in each row")
    if not model.__glueball_has_encoder__:
        return prompts.ids
    if (start := settings.decoder_start_token_id) is None:
        raise ValueError("generate: the checkpoint has no decoder_start_token_id, so pass one")
    return numpy.full((len(prompts.ids), 1), start, numpy.int64)


def _new_count(model: GenerativeModel, length: int, settings: Settings, is_asked_for: bool) -> int:
    count = settings.max_new_tokens or (settings.max_length or length + _DEFAULT_NEW_TOKENS) - length
    if (context := model.__glueball_context__()) is not None:
        if length > context:
            raise ValueError(f"generate: the prompt has {length} tokens, but the model's context holds only {context}")
        room = context + 1 - length  # the last token is never read
        if is_asked_for and count > room:
            raise ValueError(
                f"generate: {count} new tokens after a prompt of {length} do not fit the model's context of {context}; "
                f"shorten the prompt, or pass max_new_tokens={room}"
            )
        if not is_asked_for:
            count = min(count, max(context - length, 1))
    if count < 1:
        raise ValueError(
            f"generate: max_length is {settings.max_length}, and the prompt has {length} tokens; pass max_new_tokens"
        )
    return int(count)


def _tokens(
    model: GenerativeModel, prompts: Prompts, first: NDArray[Any], count: int, settings: Settings, device: Device
) -> Iterator[NDArray[Any]]:
    """Each step's token for each sample. No mode is held while the caller runs."""
    batch, length = first.shape
    least = settings.min_length - length if settings.min_new_tokens is None else settings.min_new_tokens
    padding = next(iter(settings.eos_token_id), 0) if settings.pad_token_id is None else settings.pad_token_id
    with pause():
        capacity = rounded_up(length + min(count, _MOST_RESERVED))
        step = model.__glueball_start__(prompts.mask, as_array(prompts.ids, INT64, device), capacity, length + count)
    earlier, unseen, has_stopped = first, first, numpy.zeros(batch, bool)
    if not model.__glueball_has_encoder__:  # padding on the left is no repetition
        earlier = numpy.take_along_axis(first, numpy.maximum(numpy.arange(length), prompts.mask.argmax(1)[:, None]), 1)
    for number in range(count):
        with pause():
            logits = step(as_array(unseen, INT64, device)).asnumpy()[:, 0]
            tokens = next_tokens(logits, earlier, number >= least, settings)
        yield numpy.where(has_stopped, padding, tokens)
        for stop in settings.eos_token_id:
            has_stopped |= tokens == stop
        if has_stopped.all():
            return
        unseen = tokens[:, None]
        earlier = numpy.concatenate([earlier, unseen], 1)


def _texts(steps: Iterator[NDArray[Any]], replies: list[Reply], stream: bool) -> Iterator[list[str]]:
    for tokens in steps:
        for reply, token in zip(replies, tokens.tolist(), strict=True):
            reply.add(token)
        if stream:
            yield [reply.take(is_last=False) for reply in replies]
    yield [reply.take(is_last=True) for reply in replies]
