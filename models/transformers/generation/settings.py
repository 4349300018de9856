"""The settings of `generate`: a call's keywords over the checkpoint's defaults, under the Hub's names."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Mapping
from typing import Any

# Settings that would change the tokens or the result, with the values at which they do nothing.
_LACKING = {
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "token_healing": False,
    "remove_invalid_values": False,
    "return_dict_in_generate": False,
    "output_scores": False,
    "output_logits": False,
    **dict.fromkeys(("bad_words_ids", "force_words_ids", "suppress_tokens", "begin_suppress_tokens")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "sequence_bias", "constraints", "dola_layers")),
    **dict.fromkeys(("stop_strings", "max_time", "exponential_decay_length_penalty", "watermarking_config")),
}
_LACKING_IN_SAMPLING = {"min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
_WITHOUT_EFFECT = ("use_cache", "length_penalty", "early_stopping", "bos_token_id")  # the middle two are for beams
_ONLY_FOR_SAMPLING = ("temperature", "top_k", "top_p")


@dataclasses.dataclass(frozen=True)
class Settings:
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    eos_token_id: tuple[int, ...] = ()
    pad_token_id: int | None = None
    decoder_start_token_id: int | None = None


def _require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"generate: {name} must be a whole number of at least {least}, not {value!r}")


def _require_positive(name: str, value: Any, most: float = math.inf) -> None:
    if not isinstance(value, numbers.Real) or not math.isfinite(value) or not 0 < float(value) <= most:
        limit = f" and at most {most}" if math.isfinite(most) else ""
        remedy = "; for the likeliest tokens, pass do_sample=False" if name == "temperature" else ""
        raise ValueError(f"generate: {name} must be a number above 0{limit}, not {value!r}{remedy}")


def _refuse_lacking(values: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for name, neutral in (_LACKING | _LACKING_IN_SAMPLING if values.get("do_sample") else _LACKING).items():
        if values.get(name) not in (None, [], neutral):
            origin = "" if name in given else f"; the checkpoint asks for it, so pass {name}=None to do without"
            raise NotImplementedError(f"generate: {name}={values[name]!r} is not implemented{origin}")


def _check(settings: Settings) -> None:
    if not isinstance(settings.do_sample, bool):
        raise TypeError(f"generate: do_sample must be True or False, not {settings.do_sample!r}")
    for name in ("max_new_tokens", "max_length", "min_new_tokens", "min_length", "decoder_start_token_id"):
        if (value := getattr(settings, name)) is not None:
            _require_count(name, value, 1 if name.startswith("max") else 0)
    if settings.pad_token_id is not None:
        _require_count("pad_token_id", settings.pad_token_id, -1)  # which some checkpoints have for none
    for token in settings.eos_token_id:
        _require_count("eos_token_id", token, 0)
    _require_positive("repetition_penalty", settings.repetition_penalty)
    if settings.do_sample:
        _require_positive("temperature", settings.temperature)
        _require_positive("top_p", settings.top_p, 1)
        _require_count("top_k", settings.top_k, 0)


def merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """A keyword that is None turns the checkpoint's setting off."""
    names = [field.name for field in dataclasses.fields(Settings)]
    if unknown := sorted(given.keys() - {*names, *_LACKING, *_LACKING_IN_SAMPLING, *_WITHOUT_EFFECT}):
        raise TypeError(f"generate has no setting {', '.join(unknown)}; it has {', '.join(names)}")
    values = {**defaults, **given}
    _refuse_lacking(values, given)
    if "top_k" in given and given["top_k"] is None:
        values["top_k"] = 0
    if given.get("max_length") is not None and "max_new_tokens" not in given:
        values["max_new_tokens"] = None
    if (stops := values.get("eos_token_id")) is not None:
        values["eos_token_id"] = tuple(stops) if isinstance(stops, list | tuple) else (stops,)
    settings = Settings(**{name: values[name] for name in names if values.get(name) is not None})
    _check(settings)
    if not settings.do_sample and "do_sample" not in given:
        for name in _ONLY_FOR_SAMPLING:
            if given.get(name) is not None:
                warnings.warn(f"generate: {name} has no effect without do_sample=True", stacklevel=3)
    return settings
